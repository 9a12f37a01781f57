"""A result's `extra` has the value that it had when the iterable yielded the item."""

import array
import collections
import dataclasses
import enum
import io
import logging
import mmap
import multiprocessing
import queue
import tempfile
import threading
import types
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import sparseprep as sp
from harness import TIMEOUT_SECONDS
from prefetch.helpers import LARGE_ID_COUNT, PLAN, get_id, make_batch


def test_extras_need_not_be_serializable_and_are_the_same_objects_unless_copied(client):
    extras = [threading.Lock(), np.arange(3), {"labels": [np.ones(2)]}, (1, 2), None, []]
    items = [(make_batch(0), extra) for extra in extras]
    results = client.map(PLAN, items, copy=False)
    assert all(result.extra is extra for result, extra in zip(results, extras, strict=True))
    assert [repr(result.extra) for result in client.map(PLAN, items)] == list(map(repr, extras))


def test_retained_extras_stay_correct_when_a_refilled_buffer_repeats_a_value(client):
    sent = [0, 1, 0, 1, 0, 1, 1, 0, 0, 1, 5]

    def refill_buffers():
        label = np.zeros(1, np.int64)
        for label[0] in sent:
            yield make_batch(0), (label, types.SimpleNamespace(label=label))

    extras = [result.extra for result in client.map(PLAN, refill_buffers(), prefetch=4)]
    assert (
        [label[0] for label, _ in extras] == [namespace.label[0] for _, namespace in extras] == sent
    )


@dataclasses.dataclass(frozen=True)
class Features:
    dense: object
    names: list


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_an_iterable_may_refill_its_buffers(client, library):
    def refill_buffers():
        ids, names = np.zeros(LARGE_ID_COUNT, np.int64), []
        labels, dense = (pytest.importorskip(library).zeros(2) for _ in range(2))
        item = (
            sp.Batch(["a"], [LARGE_ID_COUNT], ids),
            {"labels": labels, "x": (Features(dense, names),)},
        )
        for number in range(12):
            ids[:], labels[:], dense[:], names[:] = number, number, -number, ["x"] * number
            yield item

    for number, result in enumerate(client.map(PLAN, refill_buffers())):
        (features,) = result.extra["x"]
        assert get_id(result) == len(features.names) == number
        assert result.extra["labels"].tolist() == (-features.dense).tolist() == [number] * 2
    assert number == 11


class LabelContainer:
    """Has labels, a lock and a reference cycle in its `__dict__`, and weights in a slot."""

    __slots__ = ("__dict__", "weights")

    def __init__(self, labels):
        self.labels, self.weights, self.lock, self.owner = labels, labels, threading.Lock(), self


@dataclasses.dataclass
class DataclassWithExtraAttributes:
    container: dataclasses.InitVar[LabelContainer]

    def __post_init__(self, container):
        vars(self).update(vars(container), weights=container.weights)


@pytest.mark.parametrize("wrap", [lambda container: container, DataclassWithExtraAttributes])
def test_every_copyable_attribute_of_an_extra_is_copied(client, wrap):
    def refill_buffers():
        for number in range(6):
            container.labels[:] = number
            yield make_batch(0), extra

    extra = wrap(container := LabelContainer(np.zeros(1)))
    extras = [result.extra for result in client.map(PLAN, refill_buffers())]
    seen = [(*each.labels, *each.weights, *each.owner.labels, each.lock) for each in extras]
    assert seen == [(number, number, number, container.lock) for number in range(6)]


def test_queues_in_an_extra_stay_the_same_queues(client):
    sent = [queue.Queue(), threading.Event(), multiprocessing.Lock(), multiprocessing.SimpleQueue()]
    (result,) = client.map(PLAN, [(make_batch(0), sent)])
    assert list(map(id, result.extra)) == list(map(id, sent))


@pytest.mark.parametrize("named", [False, True])
def test_an_extra_survives_a_chain_of_loops(client, named):
    plan, item = ({"x": PLAN}, {"x": make_batch(0)}) if named else (PLAN, make_batch(0))
    (result,) = client.map(plan, client.map(plan, [(item, "labels")]))
    assert result.extra == "labels"


def copy_extra(client, extra):
    (result,) = client.map(PLAN, [(make_batch(0), extra)])
    return result.extra


def collect_refilled_extras(client, extra, refill):
    """Returns the extras of four items, all of which are `extra` after `refill(index)`."""

    def generate_items():
        for index in range(4):
            refill(index)
            yield make_batch(index), extra

    return [result.extra for result in client.map(PLAN, generate_items())]


class ContainerWithGetstate(LabelContainer):
    def __getstate__(self):
        return self.labels, self.lock

    def __setstate__(self, state):
        self.labels, self.lock = state
        self.first_label = self.labels[0]


Pair = collections.namedtuple("Pair", "labels lock")


def wrap_in_object_array(labels):
    return np.fromiter([labels, threading.Lock()], object)


def wrap_in_dictionary_list(labels):
    return pa.ListArray.from_arrays([0, 1], pa.DictionaryArray.from_arrays([0], labels))


def wrap_in_string_view(labels):
    views = np.array([16, 0, 0, 0], np.int32)
    return pa.Array.from_buffers(pa.binary_view(), 1, [None, *map(pa.py_buffer, [views, labels])])


# Each has a function that wraps an array without copying it, and one that reads its first element.
WRAPPERS = {
    "memoryview": (memoryview, lambda view: view[0]),
    "strided memoryview": (lambda labels: memoryview(labels)[::2], lambda view: view[0]),
    "mapping proxy": (lambda labels: types.MappingProxyType({0: labels}), lambda x: x[0][0]),
    "dict view": (lambda labels: {0: labels}.values(), lambda view: next(iter(view))[0]),
    "deque": (lambda labels: collections.deque([labels, threading.Lock()]), lambda x: x[0][0]),
    "ordered dict": (lambda labels: collections.OrderedDict(a=labels), lambda x: x["a"][0]),
    "user dict": (lambda x: collections.UserDict(a=x, b=threading.Lock()), lambda x: x["a"][0]),
    "named tuple": (lambda labels: Pair(labels, threading.Lock()), lambda pair: pair.labels[0]),
    "object array": (wrap_in_object_array, lambda cells: cells[0][0]),
    "masked array": (np.ma.array, lambda labels: labels[0]),
    "state with a lock": (ContainerWithGetstate, lambda container: container.first_label),
    "iterator": (iter, next),
    "arrow array": (pa.array, lambda column: column[0].as_py()),
    "arrow chunks": (lambda labels: pa.chunked_array([labels]), lambda column: column[0].as_py()),
    "arrow table": (lambda labels: pa.table({"a": labels}), lambda x: x["a"][0].as_py()),
    "arrow batch": (lambda labels: pa.record_batch({"a": labels}), lambda x: x["a"][0].as_py()),
    "arrow dictionary": (wrap_in_dictionary_list, lambda column: column[0].as_py()[0]),
    "arrow view": (wrap_in_string_view, lambda column: column[0].as_py()[0]),
    "pandas": (lambda labels: pd.DataFrame({"a": labels}, copy=False), lambda x: x["a"][0]),
    "pandas index": (lambda x: pd.Series(0, pd.Index(x, copy=False)), lambda x: x.index[0]),
    "pandas cell": (lambda labels: pd.Series([labels]), lambda series: series[0][0]),
    "pandas arrow": (
        lambda labels: pa.table({"a": labels}).to_pandas(types_mapper=pd.ArrowDtype),
        lambda frame: frame["a"][0],
    ),
    "polars": (lambda labels: pl.DataFrame({"a": labels}), lambda frame: frame["a"][0]),
    "polars series": (pl.Series, lambda series: series[0]),
}


# Large arrays are copied on another thread.
@pytest.mark.parametrize("size", [4, 20_000])
@pytest.mark.parametrize("name", WRAPPERS)
def test_a_view_of_a_refilled_buffer_keeps_its_items_labels(client, name, size):
    wrap, read = WRAPPERS[name]
    labels = np.zeros(size, np.int64)
    extras = collect_refilled_extras(client, extra := wrap(labels), labels.fill)
    assert list(map(read, extras)) == [0, 1, 2, 3]
    assert type(extras[0]) is type(extra)


def test_standard_library_buffers_are_copied(client):
    extra = bytearray(1), array.array("b", [0]), io.BytesIO(b"0")

    def refill(index):
        extra[0][0] = extra[1][0] = extra[2].getbuffer()[0] = index

    extras = collect_refilled_extras(client, extra, refill)
    assert [(a[0], b[0], c.getvalue()[0]) for a, b, c in extras] == [(i, i, i) for i in range(4)]


def test_handles_stay_the_same_objects(client, tmp_path):
    with (tmp_path / "log").open("w") as file, tempfile.NamedTemporaryFile() as temporary:
        sent = [file, temporary, threading.RLock(), queue.SimpleQueue(), threading.main_thread()]
        sent += [
            np,
            np.ones,
            np.add,
            len,
            LabelContainer,
            copy_extra,
            logging.getLogger(),
            object(),
        ]
        sent += [enum.Enum("Split", "TRAIN").TRAIN]
        assert list(map(id, copy_extra(client, sent))) == list(map(id, sent))


@pytest.mark.parametrize("kind", ["generator", "mmap", "SharedMemory"])
def test_a_part_that_cannot_be_copied_is_rejected_by_its_path(client, kind, request):
    shared = SharedMemory(create=True, size=1)
    request.addfinalizer(shared.unlink)
    part = {"generator": (x for x in [1]), "mmap": mmap.mmap(-1, 1), "SharedMemory": shared}[kind]
    items = [(make_batch(0), 0), (make_batch(1), {"a": [types.SimpleNamespace(labels=part)]})]
    results = client.map(PLAN, items)
    assert next(results).extra == 0
    message = rf"item 1: extra\['a'\]\[0\]\.labels has type {kind}, .* copy=False"
    with pytest.raises(sp.InvalidInput, match=message):
        next(results)
    assert list(client.map(PLAN, items, copy=False))[1].extra["a"][0].labels is part


@pytest.fixture(scope="module")
def parent_table():
    numbers = pa.array(np.arange(50_000), mask=np.arange(50_000) % 7 == 0)
    text = pa.array([f"a string that is not inlined {index}" for index in range(50_000)])
    offsets = np.arange(50_001, dtype=np.int32)
    return pa.table(
        {
            "numbers": numbers,
            "text": text,
            "views": text.cast(pa.string_view()),
            "lists": pa.ListArray.from_arrays(offsets, numbers),
            "view lists": pa.ListArray.from_arrays(offsets, text.cast(pa.string_view())),
            "categories": pa.array(["a", "b"] * 25_000).dictionary_encode(),
            "structs": pa.StructArray.from_arrays(
                [numbers, text.cast(pa.string_view())], ["a", "b"], mask=numbers.is_null()
            ),
        },
        metadata={"source": "test"},
    )


@pytest.mark.parametrize(
    "select",
    [
        pytest.param(lambda table: table, id="table"),
        pytest.param(lambda table: table.to_batches()[0], id="record batch"),
        pytest.param(lambda table: table["lists"], id="chunked array"),
        pytest.param(lambda table: table["text"].chunk(0), id="array"),
    ],
)
def test_an_arrow_slice_is_copied_without_its_parent(client, parent_table, select):
    sent = select(parent_table).slice(1001, 20)
    copied = copy_extra(client, sent)
    copied.validate(full=True)
    assert copied.equals(sent)
    assert copied.get_total_buffer_size() < 20_000


def test_a_pandas_slice_is_copied_without_its_parent(client, parent_table):
    frame = parent_table.select(["numbers", "text", "lists"]).to_pandas(types_mapper=pd.ArrowDtype)
    sent = frame.iloc[1001:1021]
    copied = copy_extra(client, sent)
    pd.testing.assert_frame_equal(copied, sent)
    assert pa.table(copied).get_total_buffer_size() < 20_000


def test_a_polars_slice_is_copied_without_its_parent(client, parent_table):
    sent = pl.from_arrow(parent_table).slice(1001, 20)
    copied = copy_extra(client, sent)
    assert copied.equals(sent)
    assert copied.to_arrow(compat_level=pl.CompatLevel.newest()).get_total_buffer_size() < 20_000


def test_a_polars_frame_is_copied_in_a_forked_worker(server, parent_table):
    """The worker has none of the threads of the pool that the sort starts."""
    frame = pl.from_arrow(parent_table).sort("text")
    sent = pl.concat([frame, frame], rechunk=False).slice(frame.height - 10, 20)

    def run_worker():
        with sp.Client(server.listen) as client:
            assert copy_extra(client, sent).rows() == expected

    expected = sent.rows()
    worker = multiprocessing.get_context("fork").Process(target=run_worker, daemon=True)
    worker.start()
    worker.join(TIMEOUT_SECONDS)
    assert worker.exitcode == 0


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "int64", "complex128"])
@pytest.mark.parametrize("shape", [(), (0,), (300, 300)])
def test_a_refilled_tensor_keeps_its_items_labels(client, torch, dtype, shape):
    labels = torch.zeros(shape, dtype=getattr(torch, dtype)).t()
    extras = collect_refilled_extras(client, labels, labels.fill_)
    assert all(torch.equal(extra, labels.fill_(index)) for index, extra in enumerate(extras))


def test_a_tensor_view_is_copied_without_its_storage(client, torch):
    copied = copy_extra(client, types.SimpleNamespace(view=torch.zeros(1000)[:2]))
    assert copied.view.untyped_storage().nbytes() == 8


def test_a_refilled_tensor_that_requires_a_gradient_is_copied_within_its_graph(client, torch):
    leaf = torch.zeros((), requires_grad=True)
    with torch.no_grad():
        extras = collect_refilled_extras(client, leaf, leaf.fill_)
    assert [extra.item() for extra in extras] == [0, 1, 2, 3]
    (3 * extras[0] + copy_extra(client, 2 * leaf)).backward()
    assert (leaf.grad.item(), extras[0].grad.item()) == (5, 3)


@pytest.mark.parametrize("is_initialized", [False, True])
def test_a_forked_worker_never_calls_is_pinned(server, torch, monkeypatch, is_initialized):
    class Dataset(torch.utils.data.IterableDataset):
        def __iter__(self):
            monkeypatch.setattr(torch.cuda, "is_initialized", lambda: is_initialized)
            monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: 1 / 0)
            with sp.Client(server.listen) as client:
                yield copy_extra(client, torch.arange(3)).tolist()

    loader = torch.utils.data.DataLoader(
        Dataset(), batch_size=None, num_workers=1, multiprocessing_context="fork", timeout=60
    )
    assert list(loader) == [[0, 1, 2]]


@pytest.fixture
def cuda(torch):
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    torch.cuda.init()
    return torch.cuda


def test_cuda_tensor_is_copied_in_the_order_of_the_loaders_stream(client, torch, cuda):
    def refill(index):
        cuda._sleep(50_000_000)  # A copy on any other stream would run before the fill.
        labels.fill_(index)

    with cuda.stream(cuda.Stream()):
        labels = torch.full((1000,), -1, device="cuda")
        extras = collect_refilled_extras(client, labels, refill)
        assert [extra.unique().tolist() for extra in extras] == [[0], [1], [2], [3]]


def test_cuda_pinned_tensor_stays_pinned(client, torch, cuda):
    labels = torch.zeros(20_000, pin_memory=True)
    extras = collect_refilled_extras(client, labels, labels.fill_)
    assert [(each.is_pinned(), each[0].item()) for each in extras] == [(True, i) for i in range(4)]


def test_callable_that_captures_a_buffer_is_rejected(client):
    labels = np.zeros(2)
    for extra in labels.tolist, lambda: labels, lambda buffer=labels: buffer:
        with pytest.raises(sp.InvalidInput, match="captures a ndarray"):
            next(client.map(PLAN, [(make_batch(0), extra)]))


def test_model_and_its_parameters_are_shared(client):
    model = pytest.importorskip("torch").nn.Linear(1, 1)
    (result,) = client.map(PLAN, [(make_batch(0), (model, model.weight))])
    assert result.extra[0] is model
    assert result.extra[1] is model.weight


def test_slice_of_a_dense_union_does_not_copy_its_parent(client):
    offsets = np.arange(100_000, dtype=np.int32)
    union = pa.UnionArray.from_dense(
        pa.array(np.zeros(offsets.size, np.int8)), pa.array(offsets), [pa.array(offsets)]
    )
    for parent in union, pa.StructArray.from_arrays([union], ["label"]):
        (result,) = client.map(PLAN, [(make_batch(0), parent.slice(5, 4))])
        assert result.extra.to_pylist() == parent.slice(5, 4).to_pylist()
        assert result.extra.get_total_buffer_size() < 1000
