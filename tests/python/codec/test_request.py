"""The native and the pure-Python encoder of batches, and the keys that both omit."""

import contextlib

import grpc
import numpy as np
import pytest

import sparseprep as sp
from mock_servers import start_mock_server
from sparseprep import _client
from sparseprep import _messages_pb2 as pb

MERGE = sp.Plan().merge()


@pytest.fixture(autouse=True, params=["native", "python"])
def encoder(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(_client, "has_native_module", lambda: False)


@pytest.fixture(params=["server", "unix_server"])
def remote_client(request):
    with sp.Client(request.getfixturevalue(request.param).listen) as client:
        if shared_memory := client._replicas.members[0].shared_memory:
            shared_memory.min_shared_bytes = 0
        yield client


@contextlib.contextmanager
def start_proxy(server, *, is_old=False):
    """Yields a client, and each request's lists of keys. An old server rejects omitted keys."""
    key_lists = []

    def forward(message, context):
        key_lists.append(
            [list(batch.keys) for batch in pb.ProcessRequest.FromString(message).batches]
        )
        if is_old and [] in key_lists[-1]:
            error = 'batch 1: lacks key "a", which the first batch has'
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, error)
        return channel.unary_unary("/sparseprep.v1.Preprocessor/Process")(message)

    with (
        grpc.insecure_channel(server.listen, [("grpc.enable_http_proxy", 0)]) as channel,
        start_mock_server(forward) as address,
        sp.Client(address) as client,
    ):
        yield client, key_lists


def generate_batches(rng):
    """Returns runs of batches with equal key orders, some of them empty or variable."""
    keys, batches = ["a", "b", "c"], []
    is_weighted, id_dtype = rng.random() < 0.5, rng.choice([np.int32, np.int64])
    for _ in range(rng.integers(1, 30)):
        if rng.random() < 0.2:
            keys = rng.permutation(keys).tolist()
        sample_count = rng.choice([0, 1, 2, 40])
        is_variable = sample_count > 0 and rng.random() < 0.3
        strides = rng.integers(1, 30, size=3) if is_variable else np.full(3, sample_count)
        lengths = rng.integers(rng.choice([1, 4, 300]), size=strides.sum())
        bit_count = rng.choice([7, 15, np.iinfo(id_dtype).bits - 1])
        values = rng.integers(rng.choice([0, -1]), 2 ** int(bit_count) - 1, lengths.sum(), id_dtype)
        inverse_indices = rng.integers(strides[:, None] + (strides[:, None] == 0), size=(3, 40))
        batches.append(
            sp.Batch(
                keys,
                lengths.astype(rng.choice([np.int32, np.int64])),
                values,
                weights=rng.random(values.size) if is_weighted else None,
                strides=strides if is_variable else None,
                inverse_indices=inverse_indices if is_variable else None,
            )
        )
    return batches


def test_random_requests_give_the_engines_result(remote_client):
    with sp.Engine(threads=1) as engine:
        for seed in range(25):
            batches = generate_batches(np.random.default_rng(seed))
            expected, actual = engine.process(MERGE, batches), remote_client.process(MERGE, batches)
            assert list(actual) == list(expected), seed
            assert actual.values.dtype == expected.values.dtype, seed


@pytest.mark.parametrize("outlier", [None, -1, 2**31, -(2**40)])
def test_one_outlier_among_many_32_bit_ids_is_preserved(remote_client, outlier):
    ids = np.arange(100_003) + 2**20
    ids[-2] = outlier or ids[-2]
    batch = sp.Batch(["a"], [ids.size], ids)
    assert np.array_equal(remote_client.process(MERGE, [batch] * 2).values, np.tile(ids, 2))


def test_keys_are_sent_once_for_each_run_of_batches(server):
    forward, backward = sp.Batch(["a", "b"], [1, 1], [1, 2]), sp.Batch(["b", "a"], [1, 1], [3, 4])
    empty = sp.Batch(["b", "a"], [], [])
    with start_proxy(server) as (client, key_lists):
        result = client.process(MERGE, [forward, forward, backward, backward, empty, backward])
    assert key_lists == [[["a", "b"], [], ["b", "a"], [], ["b", "a"], []]]
    assert result.values.tolist() == [1, 1, 4, 4, 4, 2, 2, 3, 3, 3]


def test_an_older_server_gets_the_keys_of_every_batch_after_one_rejection(server):
    batches = [sp.Batch(["a"], [1], [id_]) for id_ in (7, 8)]
    with start_proxy(server, is_old=True) as (client, key_lists):
        for _ in range(2):
            assert client.process(MERGE, batches).values.tolist() == [7, 8]
    assert key_lists == [[["a"], []], [["a"], ["a"]], [["a"], ["a"]]]


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (sp.Batch([], [1, 1], [7, 8], batch_size=1), "has 2 lengths, but no keys"),
        (sp.Batch([], [], []), 'lacks key "a"'),
        (sp.Batch(["a"], [1], [7]), 'lacks key "b"'),
    ],
)
def test_a_batch_that_lacks_keys_is_rejected(remote_client, batch, message):
    first = sp.Batch(["a", "b"], [1, 1], [1, 2])
    with pytest.raises(sp.InvalidInput, match=f"batch 2: {message}") as failure:
        remote_client.process(MERGE, [first, first, batch])
    assert failure.value.batch == 2
