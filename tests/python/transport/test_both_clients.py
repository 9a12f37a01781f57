"""One table of scenarios, in which the Python client and the C++ client must behave identically."""

import contextlib
import re
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from harness import TIMEOUT_SECONDS, reserve_port, scrape_metrics, suspend_process, wait_until
from mock_servers import (
    reject_as_overloaded,
    start_dns_server,
    start_failing_server,
    start_mock_server,
)
from sparseprep import _messages_pb2 as pb
from transport.client_drivers import CppDriver, PythonDriver
from transport.helpers import SUCCESS_METRIC, start_replica

Code = grpc.StatusCode


def make_wide_ids(id_count):
    """Returns ids that take 8 bytes each in every encoding."""
    return [2**60 + index for index in range(id_count)]


def is_deferred(context):
    """Whether the client withholds the request's message until the server admits the call."""
    return "sparseprep-ask-first" in dict(context.invocation_metadata())


@contextlib.contextmanager
def start_unix_server(*flags):
    with (
        tempfile.TemporaryDirectory() as directory,
        start_replica(f"unix:{directory}/socket", *flags) as server,
    ):
        yield server


def check_shared_call_count(driver, id_count, expected_count):
    """Checks that `expected_count` of two equal calls use shared memory.

    A call uses it if its request and estimated result total at least 64 KiB. The estimate is twice
    the request in the first call, and equal to it in the second. Scenario names give both totals.
    """
    with start_unix_server() as server:
        assert driver.run_calls(server.listen, make_wide_ids(id_count), call_count=2) == []
        metrics = scrape_metrics(server)
    shared_bytes = metrics['sparseprep_bytes_total{direction="in",path="shared"}']
    assert shared_bytes // (8 * id_count) == expected_count


def check_inline_fallback(driver):
    """Each id takes 4 bytes in shared memory and 1 inline, so only the inline request fits."""
    with start_unix_server("--max-request-bytes=200000") as server:
        assert driver.run_calls(server.listen, [index % 100 for index in range(100_000)]) == []
        metrics = scrape_metrics(server)
    assert metrics['sparseprep_requests_total{status="RESOURCE_EXHAUSTED"}'] == 1
    assert metrics[SUCCESS_METRIC] == 1


def check_attempt_after_rejection(driver, code, message, reason, expected):
    """A mock rejects a call that uses shared memory. `expected` describes the next attempt."""
    tokens_by_attempt = []

    def reject_call(data, context):
        request = pb.ProcessRequest.FromString(data)
        tokens_by_attempt.append({request.input_segment, request.output_segment} - {b""})
        if len(tokens_by_attempt) > 1:
            context.abort(Code.INTERNAL, "final error")
        if reason:
            context.set_trailing_metadata([("sparseprep-reject-reason", reason)])
        context.abort(code, message)

    with start_unix_server() as server:
        # The real server registers the segments on behalf of the mock.
        path = Path(server.listen.removeprefix("unix:"))
        path.with_name("mock.shm").symlink_to(path.with_suffix(".shm"))
        with start_mock_server(reject_call, unix_address=f"unix:{path.with_name('mock')}") as mock:
            (error,) = driver.run_calls(mock, make_wide_ids(10_000))

    def classify_attempt(tokens):
        if tokens == tokens_by_attempt[0]:
            return "same segments"
        assert tokens.isdisjoint(tokens_by_attempt[0])
        return "new segments" if tokens else "inline"

    assert len(tokens_by_attempt[0]) == 2
    assert list(map(classify_attempt, tokens_by_attempt[1:])) == ([expected] if expected else [])
    assert ("final error" if expected else message) in error


def check_retries_end_at_code(driver, code):
    """UNAVAILABLE and CANCELLED are retried, and every attempt declares its size."""
    codes = Code.UNAVAILABLE, Code.CANCELLED, code
    with start_failing_server(*codes) as (address, received_request_sizes):
        assert code.name in driver.get_call_error(address, key_bytes=300_000)
    assert len(received_request_sizes) == 3
    # gRPC's own retry buffer contains at most 256 KiB by default.
    assert all(declared == actual > 256 * 1024 for declared, actual in received_request_sizes)


def check_pushback_delays_retry(driver):
    attempt_times = []

    def reject_call(_request, context):
        attempt_times.append(time.monotonic())
        if len(attempt_times) == 1:
            reject_as_overloaded(context, pushback_ms=400)
        context.abort(Code.INTERNAL, "final error")

    with start_mock_server(reject_call) as address:
        assert "final error" in driver.get_call_error(address)
    assert attempt_times[1] - attempt_times[0] >= 0.2  # Jitter halves the delay at most.


def check_deferral_after_overload(driver, key_bytes, expects_deferral):
    is_deferred_by_attempt, request_arrived = [], threading.Event()

    def admit_third_attempt(requests, context):
        is_deferred_by_attempt.append(is_deferred(context))
        if len(is_deferred_by_attempt) < 3:
            reject_as_overloaded(context, pushback_ms=0)
        threading.Thread(
            target=lambda: len(next(requests)) > key_bytes and request_arrived.set()
        ).start()
        before_admission = request_arrived.wait(0.2 if expects_deferral else TIMEOUT_SECONDS)
        context.send_initial_metadata([])
        after_admission = request_arrived.wait(TIMEOUT_SECONDS)
        context.abort(Code.INTERNAL, f"{before_admission=}, {after_admission=}")

    with start_mock_server(admit_third_attempt, is_streaming=True) as address:
        error = driver.get_call_error(address, key_bytes)
    assert f"before_admission={not expects_deferral}, after_admission=True" in error
    assert is_deferred_by_attempt == [False, expects_deferral, expects_deferral]


def check_deferral_after_timeout(driver, id_count, expects_deferral):
    is_deferred_by_attempt = []

    def stall_first_call(_requests, context):
        is_deferred_by_attempt.append(is_deferred(context))
        ended = threading.Event()
        if len(is_deferred_by_attempt) == 1 and context.add_callback(ended.set):
            ended.wait(TIMEOUT_SECONDS)
        context.abort(Code.DEADLINE_EXCEEDED, "final error")

    with start_mock_server(stall_first_call, is_streaming=True) as address:
        assert len(driver.run_calls(address, make_wide_ids(id_count), call_count=2, timeout=1)) == 2
    assert is_deferred_by_attempt == [False, expects_deferral]


def assert_connect_error(driver, address, cause):
    """Retries must end at the connect timeout, long before the call's timeout."""
    error = driver.get_call_error(address, timeout=3600)
    assert re.search(rf"{re.escape(address)}.* \({cause}\); gave up after", error), error


def check_connection_refused(driver):
    with reserve_port() as port:
        assert_connect_error(driver, port.address, "connection refused")


def check_unresolvable_name(driver):
    with start_dns_server(hosts=[]) as dns:
        assert_connect_error(driver, f"dns://{dns}/absent.test.:1", "the name does not resolve")


def check_unresponsive_port(driver):
    with reserve_port() as port:
        port.listen()
        error = driver.get_call_error(port.address, timeout=0.2)
    assert "DEADLINE_EXCEEDED" in error
    assert port.address in error


def check_frozen_server(driver, start_server):
    """With the server suspended, each call ends at its timeout, even after the first failure."""
    ids = make_wide_ids(2**16)
    with start_server() as server, ThreadPoolExecutor(1) as pool:
        calls = pool.submit(driver.run_calls, server.listen, ids, 10**8, duration=2, timeout=0.3)
        wait_until(lambda: scrape_metrics(server)[SUCCESS_METRIC] or calls.done())
        with suspend_process(server.process):
            errors = calls.result(TIMEOUT_SECONDS)
    assert len(errors) >= 3
    assert all(re.search(driver.timeout_pattern, error) for error in errors), errors


# Each scenario has a function, and its arguments after the driver.
SCENARIOS = {
    "61 KiB, then 41 KiB: inline": (check_shared_call_count, 2600, 0),
    "67 KiB, then 45 KiB: shared once": (check_shared_call_count, 2850, 1),
    "91 KiB, then 61 KiB: shared once": (check_shared_call_count, 3900, 1),
    "101 KiB, then 67 KiB: shared twice": (check_shared_call_count, 4300, 2),
    "oversized shared tensors are sent inline": (check_inline_fallback,),
    "too-large trailer with another message": (
        check_attempt_after_rejection,
        Code.RESOURCE_EXHAUSTED,
        "unrelated",
        "shared-tensors-too-large",
        "inline",
    ),
    "too-large message without the trailer": (
        check_attempt_after_rejection,
        Code.RESOURCE_EXHAUSTED,
        "shared tensors are larger than the limit",
        None,
        None,
    ),
    "overloaded trailer with another message": (
        check_attempt_after_rejection,
        Code.UNAVAILABLE,
        "unrelated",
        "overloaded",
        "same segments",
    ),
    "overloaded message without the trailer": (
        check_attempt_after_rejection,
        Code.UNAVAILABLE,
        "the server is full",
        None,
        "new segments",
    ),
    "RESOURCE_EXHAUSTED is not retried": (check_retries_end_at_code, Code.RESOURCE_EXHAUSTED),
    "INVALID_ARGUMENT is not retried": (check_retries_end_at_code, Code.INVALID_ARGUMENT),
    "INTERNAL is not retried": (check_retries_end_at_code, Code.INTERNAL),
    "pushback delays the retry": (check_pushback_delays_retry,),
    "under 1 MiB is not deferred after overload": (check_deferral_after_overload, 1_000_000, False),
    "over 1 MiB is deferred after overload": (check_deferral_after_overload, 1_100_000, True),
    "under 16 KiB is not deferred after a timeout": (check_deferral_after_timeout, 2000, False),
    "over 16 KiB is deferred after a timeout": (check_deferral_after_timeout, 2100, True),
    "connection refused": (check_connection_refused,),
    "unresolvable name": (check_unresolvable_name,),
    "unresponsive port": (check_unresponsive_port,),
    "frozen server over TCP": (check_frozen_server, start_replica),
    "frozen server with shared memory": (check_frozen_server, start_unix_server),
}


@pytest.mark.parametrize("driver", [PythonDriver(), CppDriver()], ids=["python", "c++"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(scenario, driver):
    check, *arguments = SCENARIOS[scenario]
    check(driver, *arguments)
