"""The Python client's allocations and buffer reuse."""

import tracemalloc

import grpc
import numpy as np
import pytest

import harness
import sparseprep as sp
from sparseprep import _buffers

FRAGMENTING_PROGRAM = """
import numpy as np, sparseprep as sp
get_resident_mib = lambda: int(open("/proc/self/statm").read().split()[1]) // 256
client = sp.Client("unix:/nonexistent")
before, chunks, summaries = get_resident_mib(), [], []
for size in np.random.default_rng(0).integers(2**20, 2**23, 100):
    chunks.append(np.ones(size, np.uint8))
    summaries.append(chunks[-1][:4096].copy())
del chunks
print(get_resident_mib() - before)
"""


def test_creating_a_client_does_not_change_what_malloc_retains():
    assert int(harness.run_python(FRAGMENTING_PROGRAM)) < 50


def test_result_buffer_is_reused_only_after_its_last_view_is_released(server):
    def echo_ids(first_id):
        batch = sp.Batch(["a"], [2**17], np.arange(first_id, first_id + 2**17))
        return client.process(sp.Plan(), batch).values

    with sp.Client(server.listen) as client:
        view = echo_ids(0)[5:][::2]
        address = view.ctypes.data - 5 * 8
        second = echo_ids(1)
        assert view.tolist() == list(range(5, 2**17, 2))
        del view
        assert echo_ids(2).ctypes.data == address
    assert second.tolist() == list(range(1, 2**17 + 1))


def test_buffer_pool_is_bounded_and_evicts_idle_blocks():
    pool, dtype = _buffers.BufferPool(), np.dtype(np.uint8)
    arrays = [pool.allocate(2**26, dtype) for _ in range(8)]
    assert 2**26 < sum(len(block.memory) for block in pool._blocks) <= _buffers._MAX_POOL_BYTES
    del arrays
    for _ in range(_buffers._MAX_IDLE_ALLOCATIONS + 1):
        pool.allocate(2**20, dtype)
    assert len(pool._blocks) == 1


def make_ids(kind):
    ids = np.zeros(3 * 2**20, np.int64)
    ids[slice(None) if kind == "wide" else -2] = 2**40
    return ids


@pytest.mark.parametrize("address", ["127.0.0.1:0", "unix:{}/socket"])
@pytest.mark.parametrize(
    ("kind", "batch_count"), [("wide", 1), ("one_outlier", 1), ("one_outlier", 100)]
)
def test_oversized_request_is_rejected_before_it_is_encoded(tmp_path, address, kind, batch_count):
    ids = make_ids(kind)
    batches = [sp.Batch(["a"], [ids.size], ids)] * batch_count
    flags = ("--metrics", "127.0.0.1:0", "--max-request-bytes", "8MiB")
    with (
        harness.start_server("--listen", address.format(tmp_path), *flags) as server,
        sp.Client(server.listen) as client,
    ):
        tracemalloc.start()
        try:
            with pytest.raises(sp.Error, match=rf"has at least \d+ bytes.* is {2**23}$") as failure:
                client.process(sp.Plan().merge(), batches)
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert failure.value.code is grpc.StatusCode.RESOURCE_EXHAUSTED
        assert peak_bytes < 2**20
        assert (
            harness.scrape_metrics(server)['sparseprep_requests_total{status="RESOURCE_EXHAUSTED"}']
            == 0
        )

        narrow = sp.Batch(["a"], [ids.size], ids % 251)
        assert client.process(sp.Plan(), narrow)[0] == narrow


def test_request_is_sent_after_a_restart_raises_the_limit(tmp_path):
    ids = make_ids("wide")
    batch = sp.Batch(["a"], [ids.size], ids)
    flags = ("--listen", f"unix:{tmp_path}/socket", "--metrics", "off")
    with sp.Client(flags[1]) as client:
        with harness.start_server(*flags, "--max-request-bytes", "1MiB"), pytest.raises(sp.Error):
            client.process(sp.Plan(), batch)
        with harness.start_server(*flags):
            assert client.process(sp.Plan(), batch)[0] == batch


def test_shared_memory_serves_a_request_above_the_message_limit():
    ids = np.arange(6 * 2**20) << 40
    with sp.Client.local(memory_budget="128MiB") as client:
        assert client.describe().limits.max_request_bytes < ids.nbytes
        result = client.process(sp.Plan().truncate(1, "last"), sp.Batch(["a"], [ids.size], ids))
    assert result.values.tolist() == [ids[-1]]
