"""The `sparseprep-reject-reason` trailer, as a stub that protoc generates receives it."""

import contextlib

import grpc
import pytest

import harness
from harness import TIMEOUT_SECONDS, wait_until
from server.helpers import (
    MIB,
    declare_size,
    exhaust_memory_budget,
    get_metric,
    make_broadcast_request,
    make_request,
    start_limited_server,
)
from sparseprep._shared_memory._registration import Registration
from sparseprep._shared_memory._segment import Segment

Code = grpc.StatusCode


def get_code_and_reason(call):
    return call.code(), dict(call.trailing_metadata()).get("sparseprep-reject-reason")


def test_a_rejection_for_memory_has_the_reason_overloaded(generated_stubs):
    request = make_request(generated_stubs.pb, id_count=MIB)
    with start_limited_server() as server, exhaust_memory_budget(server):
        process = generated_stubs.Stub(server.channel).Process
        for metadata in None, declare_size(request.ByteSize()):
            call = process.future(request, TIMEOUT_SECONDS, metadata)
            assert get_code_and_reason(call) == (Code.UNAVAILABLE, "overloaded")


def test_a_rejection_for_a_full_queue_has_the_reason_overloaded(generated_stubs):
    request, outcomes = make_request(generated_stubs.pb, id_count=MIB // 4), set()

    def overflow_queue():
        calls = [process.future(request, TIMEOUT_SECONDS) for _ in range(16)]
        outcomes.update(map(get_code_and_reason, calls))
        return get_metric(server, 'refusals_total{reason="queue"}') > 0

    with start_limited_server("--max-queued-requests=1") as server:
        process = generated_stubs.Stub(server.channel).Process
        wait_until(overflow_queue)
    assert outcomes == {(Code.OK, None), (Code.UNAVAILABLE, "overloaded")}


@pytest.mark.parametrize(
    ("shared_bytes", "expected"),
    [(MIB, (Code.OK, None)), (MIB + 4, (Code.RESOURCE_EXHAUSTED, "shared-tensors-too-large"))],
)
def test_shared_tensors_above_the_limit_have_their_own_reason(
    generated_stubs, tmp_path, shared_bytes, expected
):
    pb, path, segment = generated_stubs.pb, f"{tmp_path}/s", Segment(shared_bytes)
    values = pb.Tensor(dtype=pb.DTYPE_INT32, shared={"size": shared_bytes})
    batch = pb.Batch(keys=["a"], lengths={"int32s": [shared_bytes // 4]}, values=values)
    with (
        harness.start_server(f"--listen=unix:{path}", "--metrics=off", "--max-request-bytes=1MiB"),
        contextlib.closing(Registration(path, TIMEOUT_SECONDS)) as registration,
        grpc.insecure_channel(f"unix:{path}") as channel,
    ):
        token = registration.register_segment(segment.fd, TIMEOUT_SECONDS)
        request = pb.ProcessRequest(batches=[batch], input_segment=token)
        call = generated_stubs.Stub(channel).Process.future(request, TIMEOUT_SECONDS)
        assert get_code_and_reason(call) == expected


def test_other_failures_have_no_reason(generated_stubs, pb):
    with start_limited_server() as server:
        process = generated_stubs.Stub(server.channel).Process
        for request, code in [
            (make_request(pb, batch_count=2), Code.INVALID_ARGUMENT),
            (make_broadcast_request(pb, 2**31 - 1, id_count=1000), Code.RESOURCE_EXHAUSTED),
        ]:
            assert get_code_and_reason(process.future(request, TIMEOUT_SECONDS)) == (code, None)
