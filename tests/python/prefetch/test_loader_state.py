"""The iterator that `Client.map` returns: its `state_dict` and its generator methods."""

import contextlib
import gc
import itertools
import pickle
import weakref

import numpy as np
import pytest

import sparseprep as sp
from prefetch.helpers import PLAN, get_id, list_map_threads, make_batch


class CountingLoader:
    """Returns the same state objects at every step, and updates them in place."""

    def __init__(self, ids):
        self.ids = ids
        self.state = {"seen": [], "count": np.zeros(20_000, np.int64), "finished": False}

    def __iter__(self):
        for id_ in self.ids:
            self.state["seen"].append(id_)
            self.state["count"] += 1
            yield make_batch(id_)
        self.state["finished"] = True

    def state_dict(self):
        return self.state


def summarize_state(results):
    state = results.state_dict()
    assert set(state["count"].tolist()) == {len(state["seen"])}
    return state["seen"], state["finished"]


@pytest.mark.parametrize("options", [{"prefetch": 0}, {}, {"prefetch": 100, "copy": False}])
@pytest.mark.parametrize("is_chained", [False, True])
def test_state_follows_the_results_yielded(client, options, is_chained):
    results = client.map(PLAN, CountingLoader(range(6)), **options)
    if is_chained:
        results = client.map(PLAN, results, **options)
    assert summarize_state(results) == ([], False)
    for result in results:
        results.state_dict()["seen"].clear()
        assert summarize_state(results) == ([*range(get_id(result) + 1)], False)
    assert summarize_state(results) == ([*range(6)], True)


def test_state_survives_close(client):
    results = client.map(PLAN, CountingLoader(range(3)))
    next(results)
    results.close()
    assert (list(results), summarize_state(results)) == ([], ([0], False))


@pytest.mark.parametrize("invalid_id", [10, "text"], ids=["call", "loader"])
def test_state_excludes_the_item_that_failed(client, invalid_id):
    results = client.map(sp.Plan({"a": 10}).bounds(), CountingLoader([0, 1, invalid_id, 3]))
    with pytest.raises(sp.InvalidInput):
        list(results)
    assert summarize_state(results) == ([0, 1], False)


def test_the_iterators_state_is_used_if_the_iterable_has_none(client):
    class Dataset:
        def __iter__(self):
            return client.map(PLAN, CountingLoader(range(9)))

    results = client.map(PLAN, Dataset())
    next(results)
    assert summarize_state(results) == ([0], False)


class LoaderWithArguments(list):
    def state_dict(self, sample_count):
        return {"sample_count": sample_count}


@pytest.mark.parametrize(
    ("kind", "message"),
    [(list, "type list, .* state_dict"), (LoaderWithArguments, "TypeError: .*sample_count")],
)
def test_a_loader_without_usable_state_fails_only_in_state_dict(client, kind, message):
    results = client.map(PLAN, kind([make_batch(7)]))
    assert list(map(get_id, results)) == [7]
    with pytest.raises(sp.InvalidInput, match=message):
        results.state_dict()


# The last step count includes the end of the epoch, after which the next one starts.
@pytest.mark.parametrize(
    ("worker_count", "step_count"), [(0, 0), (0, 3), (0, 10), (0, 11), (2, 0), (2, 3), (2, 11)]
)
def test_a_stateful_data_loader_resumes_as_after_a_plain_loop(server, worker_count, step_count):
    torch = pytest.importorskip("torch")
    stateful = pytest.importorskip("torchdata.stateful_dataloader")

    def make_loader():
        return stateful.StatefulDataLoader(
            list(map(make_batch, range(10))),
            batch_size=1,
            collate_fn=list,
            shuffle=True,
            generator=torch.Generator().manual_seed(0),
            num_workers=worker_count,
        )

    def resume(state):
        loader = make_loader()
        loader.load_state_dict(pickle.loads(pickle.dumps(state)))
        return [get_id(batch) for (batch,) in loader]

    plain = make_loader()
    expected = [get_id(batch) for (batch,) in itertools.islice(plain, step_count)]
    with sp.Client(server.listen) as client:
        results = client.map(PLAN, make_loader())
        assert list(map(get_id, itertools.islice(results, step_count))) == expected
    remaining = resume(results.state_dict())
    assert remaining == resume(plain.state_dict())
    assert sorted(remaining + (expected if step_count <= 10 else [])) == list(range(10))


def test_throw_and_closing_work_as_for_a_generator(client):
    with contextlib.closing(client.map(PLAN, map(make_batch, itertools.count()))) as results:
        assert iter(results) is results
        assert get_id(results.send(None)) == 0
        with pytest.raises(KeyError):
            results.throw(KeyError())
        assert (list(results), list_map_threads()) == ([], [])


@pytest.mark.parametrize("last_id", [2, "text"], ids=["valid", "pending error"])
def test_dropping_the_results_cancels_without_a_garbage_collection(client, last_id, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    results = client.map(PLAN, CountingLoader([0, 1, last_id]))
    next(results)
    generator = weakref.ref(results._results)
    del results
    assert (generator(), list_map_threads()) == (None, [])
