"""The Python client's segments: their reuse and limits, and that they never change a result."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import harness
import sparseprep as sp
from sparseprep._shared_memory import _pool
from sparseprep._shared_memory._registration import Registration

ID_COUNT = 2**18
# Ids that need 64 bits are not narrowed, so a result's `values` view its segment.
BASE_ID = 2**40
PLAN = sp.Plan().partition(1, "modulo")


def make_range_batch(first_id, id_count=ID_COUNT):
    return sp.Batch(["a"], [id_count], BASE_ID + np.arange(first_id, first_id + id_count))


def is_range_from(values, first_id):
    return np.array_equal(values, BASE_ID + np.arange(first_id, first_id + len(values)))


def get_segments(client):
    return client._replicas.members[0].shared_memory._pool._segments


def is_shared(client, array):
    segments = get_segments(client)
    return any(np.shares_memory(array, segment.memory) for segment in segments)


def count_descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


@pytest.fixture
def unix_client(unix_server, monkeypatch):
    monkeypatch.setattr(_pool, "_exported_bytes", {})  # Other tests may still hold results.
    with sp.Client(unix_server.listen) as client:
        yield client


@pytest.fixture
def address(tmp_path_factory):
    return f"unix:{tmp_path_factory.mktemp('unix')}/socket"


def generate_batch(rng, row_count, dtype, id_limit):
    lengths = rng.integers(4, size=2 * row_count)
    return sp.Batch(
        ["a", "b"],
        lengths,
        rng.integers(id_limit, size=lengths.sum(), dtype=dtype),
        weights=rng.random(lengths.sum()),
        strides=[row_count, row_count],
        inverse_indices=rng.integers(row_count, size=(2, 2 * row_count)),
    )


@pytest.mark.parametrize(
    ("dtype", "id_limit"), [(np.int32, 1200), (np.int64, 1200), (np.int64, 2**40)]
)
@pytest.mark.parametrize(("batch_count", "row_count"), [(1, 30_000), (3, 12_000), (100, 50)])
def test_every_stage_returns_the_same_result_as_over_tcp(
    server, unix_client, dtype, id_limit, batch_count, row_count
):
    rng = np.random.default_rng(0)
    batches = [generate_batch(rng, row_count, dtype, id_limit) for _ in range(batch_count)]
    merged = sp.Plan({"a": 1000, "b": 1000}).merge()
    plans = [
        merged,
        merged.select(["b"]).truncate(2).dedup(),
        merged.expand().hash().partition(64, positions=True, permutation=True),
        merged.bounds("drop").partition(3, placement={"a": [2]}),
    ]
    with sp.Client(server.listen) as tcp_client:
        for plan in plans:
            expected = tcp_client.process(plan, batches, offsets=True)
            for _ in range(2):  # The first call estimates the result's size.
                actual = unix_client.process(plan, batches, offsets=True)
                assert list(actual) == list(expected)
                assert actual.values.dtype == dtype
                assert np.array_equal(actual.permutation, expected.permutation)


def test_metrics_distinguish_shared_bytes_from_grpc_bytes(unix_server, unix_client):
    def measure_transferred_bytes(batch):
        before = harness.scrape_metrics(unix_server)
        unix_client.process(PLAN, batch)
        after = harness.scrape_metrics(unix_server)
        names = [
            f'sparseprep_bytes_total{{direction="{direction}",path="{path}"}}'
            for path in ("shared", "grpc")
            for direction in ("in", "out")
        ]
        return [after[name] - before[name] for name in names]

    shared_in, shared_out, *grpc_bytes = measure_transferred_bytes(make_range_batch(0))
    assert shared_in >= 8 * ID_COUNT
    assert shared_out >= 8 * ID_COUNT
    assert max(grpc_bytes) < 1000
    assert measure_transferred_bytes(make_range_batch(0, 10))[:2] == [0, 0]


def test_a_segment_is_reused_only_after_its_last_view_is_released(unix_client):
    view = memoryview(unix_client.process(PLAN, make_range_batch(0))[0].values[5:][::2])
    address = np.asarray(view).ctypes.data - 5 * 8  # The view starts at int64 element 5.
    assert is_shared(unix_client, np.asarray(view))
    second = unix_client.process(PLAN, make_range_batch(1))
    assert view.tolist() == list(range(BASE_ID + 5, BASE_ID + ID_COUNT, 2))
    del view
    assert unix_client.process(PLAN, make_range_batch(2)).values.ctypes.data == address
    assert is_range_from(second.values, 1)


def test_a_torch_tensor_prevents_reuse_of_its_segment(unix_client):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(unix_client.process(PLAN, make_range_batch(0)).values)[1:]
    unix_client.process(PLAN, make_range_batch(7))
    assert is_range_from(tensor.numpy(), 1)


def test_results_beyond_the_pool_size_stay_valid_and_use_no_descriptors(unix_client):
    unix_client.describe()
    before = count_descriptors()
    results = [
        unix_client.process(PLAN, make_range_batch(first_id)).values for first_id in range(100)
    ]
    assert is_shared(unix_client, results[-1])
    assert count_descriptors() <= before + _pool._MAX_SEGMENTS + 1  # 1: the registration socket.
    unix_client.close()
    assert count_descriptors() <= before
    assert all(is_range_from(values, first_id) for first_id, values in enumerate(results))
    assert all(values.flags.writeable for values in results)


def test_idle_segments_are_evicted(unix_client):
    kept, *dropped = [
        unix_client.process(PLAN, make_range_batch(first_id)) for first_id in range(10)
    ]
    del dropped
    for _ in range(_pool._MAX_IDLE_CALLS + 1):
        unix_client.process(PLAN, make_range_batch(1))
    assert len(get_segments(unix_client)) == 2  # One for requests and one for results.
    assert is_range_from(kept.values, 0)


def test_kept_results_are_copied_out_above_the_shared_memory_limit(unix_client):
    id_count = 2**22
    result_bytes = 8 * id_count
    kept = [
        unix_client.process(PLAN, make_range_batch(first_id, id_count)).values
        for first_id in range(12)
    ]
    shared_count = _pool._MAX_EXPORTED_BYTES // result_bytes
    assert [is_shared(unix_client, values) for values in kept] == [
        index < shared_count for index in range(12)
    ]
    assert all(is_range_from(values, first_id) for first_id, values in enumerate(kept))
    del kept[0]
    assert is_shared(unix_client, unix_client.process(PLAN, make_range_batch(0, id_count)).values)


def test_results_of_a_closed_client_count_towards_the_limit(unix_client, monkeypatch):
    monkeypatch.setattr(_pool, "_MAX_EXPORTED_BYTES", 8 * ID_COUNT)
    with sp.Client(unix_client.address) as other:
        kept = other.process(PLAN, make_range_batch(0)).values
    assert not is_shared(unix_client, unix_client.process(PLAN, make_range_batch(1)).values)
    del kept
    assert is_shared(unix_client, unix_client.process(PLAN, make_range_batch(1)).values)


def test_results_whose_segments_were_evicted_count_towards_the_limit(unix_client, monkeypatch):
    monkeypatch.setattr(_pool, "_MAX_EXPORTED_BYTES", 8 * ID_COUNT)
    kept = unix_client.process(PLAN, make_range_batch(0)).values
    for _ in range(_pool._MAX_IDLE_CALLS + 1):
        unix_client.process(PLAN, make_range_batch(0, 1))
    assert not is_shared(unix_client, kept)
    assert not is_shared(unix_client, unix_client.process(PLAN, make_range_batch(1)).values)


def test_a_small_result_does_not_retain_a_large_segment(unix_client):
    plan = sp.Plan().truncate(ID_COUNT)
    batch = sp.Batch(["a"], [ID_COUNT] * 4, BASE_ID + np.arange(4 * ID_COUNT))
    assert is_shared(unix_client, unix_client.process(plan, batch).values)
    assert not is_shared(
        unix_client, unix_client.process(plan, make_range_batch(0, 4 * ID_COUNT)).values
    )


def test_threads_may_share_a_client(unix_client):
    with ThreadPoolExecutor(8) as threads:
        results = list(
            threads.map(
                lambda first_id: unix_client.process(PLAN, make_range_batch(first_id)), range(48)
            )
        )
    assert all(is_range_from(result.values, first_id) for first_id, result in enumerate(results))


def test_segments_that_the_server_may_still_use_are_never_reused(address):
    with (
        harness.start_server("--listen", address, "--metrics", "off") as server,
        sp.Client(address) as client,
    ):
        client.process(PLAN, make_range_batch(0))
        abandoned_segments = set(get_segments(client))
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)
        with pytest.raises(sp.Error) as failure:
            client.process(PLAN, make_range_batch(1), timeout=0.2)
        deadline = time.monotonic() + harness.TIMEOUT_SECONDS
        while (
            any(segment.is_busy for segment in abandoned_segments) and time.monotonic() < deadline
        ):
            time.sleep(0.01)  # The attempt's thread ends just after the call does.
        server.process.send_signal(signal.SIGCONT)

        assert failure.value.code is grpc.StatusCode.DEADLINE_EXCEEDED
        assert is_range_from(client.process(PLAN, make_range_batch(2)).values, 2)
        assert len(abandoned_segments) == 2
        assert abandoned_segments.isdisjoint(get_segments(client))


def test_a_result_under_half_the_previous_size_is_not_copied(unix_client):
    for id_count in (1_000_000, 470_000):
        result = unix_client.process(PLAN, make_range_batch(0, id_count))
        assert is_shared(unix_client, result.values)
        del result


@pytest.mark.parametrize("detects_restart", [True, False])
def test_segments_are_registered_again_after_a_server_restart(
    address, monkeypatch, detects_restart
):
    with sp.Client(address) as client:
        with harness.start_server("--listen", address, "--metrics", "off"):
            first = client.process(PLAN, make_range_batch(0)).values
            client.process(PLAN, make_range_batch(0))
        with harness.start_server("--listen", address, "--metrics", "off"):
            if not detects_restart:
                with monkeypatch.context() as patch:
                    patch.setattr(Registration, "is_usable", lambda _: True)
                    assert is_range_from(client.process(PLAN, make_range_batch(1)).values, 1)
            last = client.process(PLAN, make_range_batch(2)).values
            assert is_shared(client, last)
    assert is_range_from(first, 0)
    assert is_range_from(last, 2)


def test_calls_succeed_if_the_server_has_no_registry_socket(address):
    with (
        harness.start_server("--listen", address, "--metrics", "off"),
        sp.Client(address) as client,
    ):
        Path(address.removeprefix("unix:") + ".shm").unlink()
        assert is_range_from(client.process(PLAN, make_range_batch(0)).values, 0)


FORK_SCRIPT = """
import os, numpy as np, sparseprep as sp
client, plan, ids = sp.Client.local(), sp.Plan(), np.arange(2**18) + 2**40
kept, dropped = (client.process(plan, sp.Batch(["a"], [ids.size], ids)).values for _ in range(2))
reader, writer = os.pipe()
if not os.fork():
    os.read(reader, 1)
    kept[:] = -1
    os._exit(0 if np.array_equal(dropped, ids) else 1)
dropped[:] = -1
del dropped
client.process(plan, sp.Batch(["a"], [ids.size], ids + 1))
os.write(writer, b"!")
print(os.wait()[1], np.array_equal(kept, ids))
"""


def test_a_forked_child_and_its_parent_cannot_change_each_others_results():
    assert harness.run_python(FORK_SCRIPT) == "0 True\n"
