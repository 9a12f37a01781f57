"""`Client` with large, concurrent and invalid calls, and with an unresponsive server."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import harness
import sparseprep as sp

VALID_FIELDS = {"keys": ["user", "ad"], "lengths": [1, 1, 1, 1], "values": [1, 2, 3, 4]}
VALID_BATCH = sp.Batch(**VALID_FIELDS)
PLAN = sp.Plan({"user": 100, "ad": 10}).merge().expand().partition(2)


def assert_still_serving(client):
    assert client.process(PLAN, VALID_BATCH).values.tolist() == [1, 2, 3, 4]


def assert_split_by_parity(client, ids):
    batch = sp.Batch(["a"], np.full(ids.size // 10, 10), ids, weights=np.arange(ids.size))
    shards = client.process(sp.Plan().partition(2, "modulo"), batch)
    for parity, shard in zip((0, 1), shards, strict=True):
        is_in_shard = ids % 2 == parity
        assert np.array_equal(shard.lengths, is_in_shard.reshape(-1, 10).sum(axis=1))
        assert np.array_equal(shard.values, ids[is_in_shard] // 2)
        assert np.array_equal(shard.weights, batch.weights[is_in_shard])


def test_requests_and_replies_may_exceed_grpcs_4_mib(client):
    assert_split_by_parity(client, np.random.default_rng(0).integers(2**62, size=2_000_000))


def test_hundreds_of_small_batches_merge_in_order(client):
    batches = [sp.Batch(["a", "b"], [1, 1], [i, -i]) for i in range(512)]
    merged = client.process(sp.Plan().merge(), batches)
    assert merged.values.tolist() == [*range(512), *range(0, -512, -1)]


def test_concurrent_callers_each_get_their_own_result(client):
    def check_call(seed):
        size = 10 ** (1 + seed % 5)
        assert_split_by_parity(client, np.random.default_rng(seed).integers(2**31, size=size))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check_call, range(80)))


@pytest.mark.parametrize("plan", [sp.Plan(), sp.Plan({"a": 9, "b": 9}).bounds().partition(1)])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_result_that_equals_its_input_shares_no_memory_with_it(client, plan, dtype):
    arrays = {
        "lengths": np.array([1, 2, 1], dtype),
        "values": np.array([1, 2, 3, 4], dtype),
        "weights": np.ones(4, np.float32),
        "strides": np.array([2, 1], dtype),
        "inverse_indices": np.array([[1, 0], [0, 0]], dtype),
    }
    batch = sp.Batch(["a", "b"], **arrays)
    (shard,) = client.process(plan, batch)
    assert shard == batch
    for name, array in arrays.items():
        assert getattr(shard, name).flags.writeable
        assert not np.shares_memory(getattr(shard, name), array)


def test_misaligned_and_read_only_arrays_are_accepted(client):
    def misalign(elements, dtype):
        return np.frombuffer(b"x" + np.array(elements, dtype).tobytes(), dtype, offset=1)

    ids = list(range(300))
    batch = sp.Batch(
        ["a"], misalign([100] * 3, np.int32), misalign(ids, np.int64), misalign(ids, np.float32)
    )
    (shard,) = client.process(sp.Plan().truncate(100), batch)
    assert shard == sp.Batch(["a"], [100] * 3, ids, ids)


def test_result_keys_are_plain_strings(client):
    result = client.process(sp.Plan(), sp.Batch(np.array(["a"]), [1], [1]))
    assert [type(key) for key in result[0].keys] == [str]


def test_a_timeout_that_has_expired_fails_only_its_call(client):
    with pytest.raises(sp.Error, match="within 0 s") as failure:
        client.process(PLAN, VALID_BATCH, timeout=0)
    assert failure.value.code is grpc.StatusCode.DEADLINE_EXCEEDED
    assert len(client.process(PLAN, VALID_BATCH, timeout=harness.TIMEOUT_SECONDS)) == 2


def test_describe_reports_the_version_device_and_limits(server):
    with sp.Client(server.listen) as client:
        description = client.describe()
    assert description.version == sp.__version__
    assert [device.name for device in description.devices] == ["cpu"]
    assert description.limits.max_output_bytes > 0


@pytest.mark.parametrize(
    ("fields", "expected_texts"),
    [
        ({"values": [1, 2, 3, 77]}, ["batch 1", '"ad"', "row 1", "77"]),
        ({"values": [-5, 2, 3, 4]}, ["batch 1", '"user"', "row 0", "-5"]),
        ({"lengths": [1, 1, -3, 5]}, ["batch 1", '"ad"', "row 0", "-3"]),
        ({"lengths": [1, 1, 1, 2**40]}, ["batch 1", "lengths", str(2**40)]),
        ({"lengths": [1, 1, 1, 9]}, ["batch 1", "lengths", "12", "4"]),
        ({"weights": [1.0]}, ["batch 1", "weights"]),
        ({"keys": ["user", "item"]}, ["batch 1", "key"]),
        ({"strides": [2, 2], "inverse_indices": [[0, 1], [0, 6]]}, ["batch 1", '"ad"', "6"]),
    ],
)
def test_invalid_input_is_named_and_affects_no_later_call(client, fields, expected_texts):
    with pytest.raises(sp.InvalidInput) as failure:
        client.process(PLAN, [VALID_BATCH, sp.Batch(**VALID_FIELDS | {"batch_size": 2} | fields)])
    assert [text for text in expected_texts if text not in str(failure.value)] == [], failure.value
    assert failure.value.code is grpc.StatusCode.INVALID_ARGUMENT
    assert_still_serving(client)


@pytest.mark.parametrize(
    ("plan", "batches", "message"),
    [
        (sp.Plan(), [VALID_BATCH, VALID_BATCH], "merge"),
        (sp.Plan().merge(), [], "batch"),
        (sp.Plan().partition(0, "modulo"), VALID_BATCH, "shards"),
        (sp.Plan().partition(2, "modulo").expand(), VALID_BATCH, "partition"),
        (sp.Plan({"user": 100}).partition(2), VALID_BATCH, '"ad"'),
        (sp.Plan(), [VALID_BATCH, None], "batch 1 has type NoneType"),
        (VALID_BATCH, PLAN, "plan has type Batch"),
    ],
)
def test_an_invalid_request_is_rejected_with_the_reason(client, plan, batches, message):
    with pytest.raises(sp.InvalidInput, match=message):
        client.process(plan, batches)


@pytest.mark.parametrize(
    ("plan", "batch"),
    [
        (sp.Plan().merge(pad_to=10**9), VALID_BATCH),
        (sp.Plan().expand(), sp.Batch(["a"], [1000], range(1000), strides=[1], batch_size=10**6)),
    ],
    ids=["padding", "broadcast"],
)
def test_a_small_request_for_an_oversized_result_is_rejected(client, plan, batch):
    with pytest.raises(sp.Error) as failure:
        client.process(plan, batch)
    assert failure.value.code is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert not isinstance(failure.value, sp.InvalidInput)
    assert_still_serving(client)


def test_an_unreachable_server_is_reported_with_its_address(reserved_port):
    with (
        sp.Client(reserved_port.address, connect_timeout=0.02) as client,
        pytest.raises(sp.Error, match=f"^sparseprep at {reserved_port.address} is unavailable"),
    ):
        client.describe()


def test_a_call_to_an_unresponsive_server_times_out(reserved_port):
    reserved_port.listen()
    with sp.Client(reserved_port.address, timeout=0.05) as client:
        with pytest.raises(sp.Error, match=r"within 0\.05 s"):
            client.process(PLAN, VALID_BATCH)
        with pytest.raises(sp.Error, match=r"within 0\.01 s"):
            client.process(PLAN, VALID_BATCH, timeout=0.01)


@pytest.mark.parametrize("timeout", [math.inf, 1e10, 10**400], ids=["inf", "1e10", "1e400"])
def test_a_timeout_may_be_infinite(server, timeout):
    with sp.Client(server.listen, timeout=timeout) as client:
        assert_still_serving(client)
        assert client.describe(timeout=timeout).version


@pytest.mark.parametrize("timeout", [None, math.nan, "1"])
def test_a_timeout_that_is_not_a_number_is_rejected(reserved_port, timeout):
    with pytest.raises(sp.InvalidInput, match=f"timeout is {timeout!r}"):
        sp.Client(reserved_port.address, timeout=timeout)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda client: sp.Client(client.address, retry="no"), "retry is 'no'"),
        (lambda client: sp.Client(client.address, tls=sp.Tls(server_ca=3)), "server_ca is 3"),
        (lambda client: sp.Client(client.address, tls=sp.Tls(server_name=3)), "server_name is 3"),
        (lambda client: sp.Client.local(threads=1.5), "threads is 1.5"),
        (lambda client: client.process(PLAN, VALID_BATCH, offsets=["ad"]), "offsets is"),
        (lambda client: client.map(PLAN, [VALID_BATCH], offsets="no"), "offsets is 'no'"),
        (lambda client: client.map(PLAN, [VALID_BATCH], copy=None), "copy is None"),
    ],
)
def test_option_of_the_wrong_type_is_rejected_by_name(server, call, message):
    with sp.Client(server.listen) as client, pytest.raises(sp.InvalidInput, match=message):
        call(client)


def test_a_call_that_races_with_close_raises_a_sparseprep_error(server):
    client = sp.Client(server.listen)
    call = client._calls.start(harness.TIMEOUT_SECONDS)
    client.close()
    with pytest.raises(sp.Error, match="is closed"):
        client._replicas.members[0].describe(call)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_ids_given_as_an_empty_list_take_the_other_batches_dtype(client, dtype):
    empty, nonempty = sp.Batch(["a"], [0], []), sp.Batch(["a"], [1], np.array([5], dtype))
    merged = client.process(sp.Plan().merge(), [empty, nonempty, empty])
    assert (merged.lengths.tolist(), merged.values.dtype) == ([0, 1, 0], dtype)


def test_a_proxy_in_the_environment_is_ignored(server, reserved_port):
    source = (
        f"import sparseprep as sp; print(sp.Client({server.listen!r}).describe().devices[0].name)"
    )
    proxy = {"grpc_proxy": f"http://{reserved_port.address}", "no_grpc_proxy": "", "no_proxy": ""}
    assert harness.run_python(source, env=proxy) == "cpu\n"


def test_errors_pickle_with_their_code():
    error = pickle.loads(pickle.dumps(sp.Error("overloaded", grpc.StatusCode.UNAVAILABLE)))
    assert (str(error), error.code) == ("overloaded", grpc.StatusCode.UNAVAILABLE)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"lengths": [0, 0, 0, 2**40]}, f'lengths.*{2**40}.*key "b", row 1'),
        ({"lengths": [0, 0, 0, -(2**40)], "strides": [1, 3]}, 'key "b", row 2'),
        ({"lengths": [0] * 4, "inverse_indices": [[0, 1], [2**31, 0]]}, 'key "b", sample 0'),
    ],
)
def test_a_value_outside_int32_is_named_by_key_and_row(client, fields, message):
    with pytest.raises(sp.InvalidInput, match=f"batch 0.*{message}"):
        client.process(sp.Plan(), sp.Batch(keys=["a", "b"], values=[], **fields))
