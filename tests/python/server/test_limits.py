"""The server rejects a request that exceeds a limit, using little CPU time and memory."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import harness
import sparseprep as sp
from harness import wait_until
from server.helpers import (
    BUDGET_BYTES,
    MIB,
    PROCESS_METHOD,
    call_process,
    call_with_cpu_limit,
    declare_size,
    get_metric,
    make_broadcast_request,
    make_request,
    start_limited_server,
)

Code = grpc.StatusCode


def get_peak_resident_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


def make_partition_stage(shard_count):
    return {"partition": {"shards": shard_count, "by": "BY_MODULO"}}


def make_key_names(count):
    return [str(number) for number in range(count)]


# For each limit, a function that returns a request of exactly `n` in the unit of that limit.
REQUEST_FACTORIES = {
    "max-keys": lambda pb, n: make_request(pb, keys=make_key_names(n)),
    "max-batches": lambda pb, n: make_request(pb, batch_count=n, stages=[{"merge": {}}]),
    "max-shards": lambda pb, n: make_request(pb, stages=[make_partition_stage(n)]),
    "max-stages": lambda pb, n: make_request(pb, stages=[{"expand": {}}] * n),
    "max-name-bytes": lambda pb, n: make_request(pb, keys=["k" * n]),
}


@pytest.fixture(scope="module")
def default_server():
    with start_limited_server() as server:
        yield server
        assert get_peak_resident_bytes(server) < BUDGET_BYTES


@pytest.fixture(scope="module")
def strict_server():
    with start_limited_server(*(f"--{flag}=5" for flag in REQUEST_FACTORIES)) as server:
        yield server


@pytest.mark.parametrize("flag", REQUEST_FACTORIES)
def test_a_limit_can_be_set_and_is_exact(strict_server, default_server, generated_stubs, pb, flag):
    expected_code = Code.INVALID_ARGUMENT if flag == "max-shards" else Code.RESOURCE_EXHAUSTED
    field_name = flag.replace("-", "_")
    for server in strict_server, default_server:
        limits = generated_stubs.Stub(server.channel).Describe(pb.DescribeRequest()).limits
        limit = getattr(limits, field_name)
        assert (limit == 5) == (server is strict_server)
        assert call_process(server, REQUEST_FACTORIES[flag](pb, limit)) == (Code.OK, "")
        code, message = call_with_cpu_limit(server, REQUEST_FACTORIES[flag](pb, limit + 1))
        assert code == expected_code
        assert str(limit) in message


@pytest.mark.parametrize(
    "build_request",
    [
        lambda pb: make_broadcast_request(pb, 2**31 - 1, id_count=1000),
        lambda pb: make_broadcast_request(pb, 2**20, later_stages=[make_partition_stage(65536)]),
        lambda pb: make_request(
            pb, keys=make_key_names(1000), stages=[{"merge": {"pad_to": 2**31 - 1}}]
        ),
        lambda pb: make_broadcast_request(pb, 1000, id_count=200_000),
    ],
    ids=["expansion", "rows x shards", "padding", "within the output limit but not the budget"],
)
def test_a_small_request_for_an_oversized_result_is_rejected(default_server, pb, build_request):
    assert call_with_cpu_limit(default_server, build_request(pb))[0] == Code.RESOURCE_EXHAUSTED
    assert call_process(default_server, make_request(pb))[0] == Code.OK


def test_typed_ids_count_at_their_decoded_size(default_server, pb):
    def encode_field(number, payload):
        # The length prefix is a varint of 4 bytes, and 2 is the length-delimited wire type.
        size = bytes(len(payload) >> 7 * i & 0x7F | 0x80 * (i < 3) for i in range(4))
        return bytes([number << 3 | 2]) + size + payload

    # Each zero byte in the repeated field `int64s` decodes to 8 bytes.
    int64s = pb.Tensor.INT64S_FIELD_NUMBER
    message = encode_field(
        pb.ProcessRequest.BATCHES_FIELD_NUMBER,
        encode_field(pb.Batch.VALUES_FIELD_NUMBER, encode_field(int64s, bytes(40 * MIB))),
    )
    assert call_process(default_server, message)[0] == Code.RESOURCE_EXHAUSTED


def test_requests_and_results_above_their_limits_are_rejected(pb):
    with start_limited_server("--max-request-bytes=1MiB", "--max-output-bytes=2MiB") as server:
        large_request = make_request(pb, id_count=MIB // 4)
        for metadata in None, declare_size(1), declare_size(large_request.ByteSize()):
            assert (
                call_with_cpu_limit(server, large_request, metadata)[0] == Code.RESOURCE_EXHAUSTED
            )
        assert call_process(server, make_broadcast_request(pb, MIB // 4))[0] == Code.OK
        assert (
            call_with_cpu_limit(server, make_broadcast_request(pb, MIB))[0]
            == Code.RESOURCE_EXHAUSTED
        )


def test_the_plan_cache_and_idle_buffers_can_be_turned_off(pb):
    with start_limited_server("--plan-cache-bytes=0", "--max-idle-bytes=0") as server:
        for _ in range(2):
            assert call_process(server, make_broadcast_request(pb, MIB))[0] == Code.OK
        wait_until(lambda: get_metric(server, "memory_used_bytes") == 0)
        assert get_metric(server, 'plan_cache_lookups_total{result="miss"}') == 2
        assert get_metric(server, "memory_idle_bytes") == 0


@pytest.mark.parametrize("size", ["", "-1", "lots", "9" * 30, "0"])
def test_an_incorrect_declared_size_does_not_fail_the_call(default_server, pb, size):
    assert (
        call_process(default_server, make_request(pb, id_count=MIB), declare_size(size))[0]
        == Code.OK
    )


def test_a_request_larger_than_the_budget_is_cancelled_during_its_transfer():
    with start_limited_server() as server:
        assert call_process(server, bytes(3 * BUDGET_BYTES))[0] == Code.RESOURCE_EXHAUSTED
        assert get_peak_resident_bytes(server) < 1.5 * BUDGET_BYTES


def test_memory_freed_by_many_threads_does_not_exhaust_the_budget():
    flags = ("--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--threads", "32")
    batch = sp.Batch(["a"], [3 * MIB], np.arange(3 * MIB, dtype=np.int32))
    with harness.start_server(*flags, "--memory-budget", str(128 * MIB)) as server:
        with sp.Client(server.listen) as client, ThreadPoolExecutor(6) as callers:
            sizes = callers.map(lambda _: client.process(sp.Plan(), batch).values.size, range(60))
            assert set(sizes) == {3 * MIB}
        wait_until(lambda: get_metric(server, "memory_resident_bytes") < 112 * MIB)


def test_other_methods_are_unimplemented(default_server):
    with pytest.raises(grpc.RpcError) as failure:
        default_server.channel.unary_unary(PROCESS_METHOD + "2")(b"")
    assert failure.value.code() == Code.UNIMPLEMENTED
