"""The Python client's retries against one server. See also test_both_clients.py.

A deferred request is one whose message the client sends only after the server has admitted the
call. The client defers large requests for a few seconds after a server rejects one as overloaded.
Pushback is the retry delay that an overloaded server requests.
"""

import contextlib
import gc
import json
import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import harness
import sparseprep as sp
from harness import run_sparseprep
from mock_servers import reject_as_overloaded, start_failing_server, start_mock_server
from sparseprep import _messages_pb2 as pb
from sparseprep._shared_memory import _pool
from sparseprep._shared_memory._segment import Segment
from sparseprep._transport._call import Call
from transport.helpers import LARGE_BATCH, PLAN, assert_echoes, start_replica

Code = grpc.StatusCode


def test_retry_delays_double_up_to_a_second_with_jitter(retry_delays):
    with (
        start_failing_server(*[Code.UNAVAILABLE] * 12, Code.INTERNAL) as (address, _),
        sp.Client(address, connect_timeout=0) as client,
        pytest.raises(sp.Error, match="INTERNAL"),
    ):
        client.process(PLAN, LARGE_BATCH)
    # Before jitter, the delay starts at 0.005 s and doubles up to 1 s.
    jitter_factors = {delay / min(0.005 * 2**index, 1) for index, delay in enumerate(retry_delays)}
    assert len(jitter_factors) == 12
    assert 0.5 <= min(jitter_factors) < max(jitter_factors) <= 1


def test_pushback_is_limited_to_half_of_the_remaining_time(retry_delays):
    def fail_call(_request, context):
        if not retry_delays:
            reject_as_overloaded(context, pushback_ms=3_600_000)
        context.abort(Code.INTERNAL, "final error")

    with (
        start_mock_server(fail_call) as address,
        sp.Client(address) as client,
        pytest.raises(sp.Error, match="final error"),
    ):
        client.process(PLAN, sp.Batch(["a"], [1], [1]))
    assert 1 < retry_delays[0] <= 30  # Half of the default timeout.


def test_a_failed_deferred_request_frees_its_batch_without_garbage_collection():
    # The overload rejection makes the client defer the second attempt.
    codes = iter([Code.UNAVAILABLE, Code.INTERNAL])

    def fail_call(_requests, context):
        if (code := next(codes)) is Code.UNAVAILABLE:
            reject_as_overloaded(context, pushback_ms=0)
        context.abort(code, "final error")

    ids = LARGE_BATCH.values.copy()
    ids_reference = weakref.ref(ids)
    gc.disable()
    try:
        with (
            start_mock_server(fail_call, is_streaming=True) as address,
            sp.Client(address) as client,
            contextlib.suppress(sp.Error),
        ):
            client.process(PLAN, sp.Batch(["a"], [ids.size], ids))
        del ids
        assert (ids_reference(), list(codes)) == (None, [])
    finally:
        gc.enable()


def test_retries_end_with_the_deadline_and_keep_the_cause():
    with (
        start_failing_server(Code.UNAVAILABLE) as (address, _),
        sp.Client(address, timeout=1) as client,
        pytest.raises(sp.Error, match=f"{address} is unavailable: rejected"),
    ):
        client.process(PLAN, LARGE_BATCH)


def test_plan_with_an_option_that_an_older_server_ignores_fails():
    reply = pb.ProcessResponse(shards=[{}], batch={"batch_size": 0})
    reply.batch.lengths.dtype, reply.batch.values.dtype = pb.DTYPE_INT32, pb.DTYPE_INT64
    with (
        start_mock_server(lambda *_: reply.SerializeToString()) as address,
        sp.Client(address) as client,
    ):
        assert len(client.process(sp.Plan().select(["a"]), LARGE_BATCH)) == 1
        for plan in sp.Plan().select({"b": "a"}), sp.Plan().partition(2, keep_ids=["a"]):
            with pytest.raises(sp.Error, match="upgrade the server") as failure:
                client.process(plan, LARGE_BATCH)
            assert failure.value.code is Code.UNIMPLEMENTED


def test_retries_can_be_turned_off():
    with (
        start_failing_server(Code.UNAVAILABLE) as (address, received_request_sizes),
        sp.Client(address, retry=False) as client,
        pytest.raises(sp.Error, match="rejected"),
    ):
        client.process(PLAN, LARGE_BATCH)
    assert len(received_request_sizes) == 1


def test_closing_ends_a_call_that_is_retrying(monkeypatch):
    is_sleeping, sleep = threading.Event(), Call.sleep
    monkeypatch.setattr(Call, "sleep", lambda call, _: (is_sleeping.set(), sleep(call, 3600)))
    with (
        start_failing_server(Code.UNAVAILABLE) as (address, received_request_sizes),
        ThreadPoolExecutor(1) as pool,
    ):
        with sp.Client(address) as client:
            future = pool.submit(client.process, PLAN, LARGE_BATCH)
            assert is_sleeping.wait(harness.TIMEOUT_SECONDS)
        assert "is closed" in str(future.exception(harness.TIMEOUT_SECONDS))
    assert len(received_request_sizes) == 1


def test_every_call_to_an_overloaded_server_succeeds_after_retries():
    """The requests are large enough that, after a rejection, they wait for admission."""
    with (
        start_replica("127.0.0.1:0", "--threads", "1", "--max-queued-requests", "1") as server,
        sp.Client(server.listen) as client,
        ThreadPoolExecutor(16) as pool,
    ):
        list(pool.map(assert_echoes, [client] * 100))
        flags = ("--retry", "--requests", "100", "--concurrency", "16", "--timeout", "60", "--json")
        flags += ("--samples", "2048", "--duration", "60")
        completed = run_sparseprep("load", "--address", server.listen, *flags)
    summary = json.loads(completed.stdout)
    assert (summary["succeeded"], summary["retries"] > 0) == (100, True)


def test_a_call_rejected_for_overload_reuses_its_segments(tmp_path, monkeypatch):
    created_segment_sizes, retries, sleep = [], [], Call.sleep
    monkeypatch.setattr(
        _pool, "Segment", lambda size: created_segment_sizes.append(size) or Segment(size)
    )
    monkeypatch.setattr(_pool, "_MAX_IDLE_CALLS", math.inf)
    monkeypatch.setattr(Call, "sleep", lambda *arguments: retries.append(sleep(*arguments)))
    slow_plan = sp.Plan({"a": 1000}).hash().partition(64)
    with (
        start_replica(
            f"unix:{tmp_path}/s", "--threads", "1", "--max-queued-requests", "1"
        ) as server,
        sp.Client(server.listen) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        # The client records the result's size, so that later calls need no larger segment.
        client.process(slow_plan, LARGE_BATCH)
        created_segment_sizes.clear()
        for _ in range(1000):
            if len(retries) >= 20:
                break
            list(pool.map(lambda _: len(client.process(slow_plan, LARGE_BATCH)), range(8)))
    # Each of the 8 threads needs one request segment and one result segment.
    assert len(created_segment_sizes) <= 2 * 8 < len(retries)
