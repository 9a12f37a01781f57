"""The server under overload, with stalled clients, and during shutdown.

A deferred request's message is sent only after the server admits the call. Pushback is the retry
delay that a rejection requests. A stalled client has stopped sending or reading mid-call.
"""

import contextlib
import signal
import subprocess
import sys

import grpc
import pytest

import harness
from harness import wait_until
from server.helpers import (
    BUDGET_BYTES,
    MIB,
    PROCESS_METHOD,
    call_process,
    call_with_cpu_limit,
    declare_size,
    exhaust_memory_budget,
    get_metric,
    make_broadcast_request,
    make_request,
    start_limited_server,
    start_stalled_sender,
)
from sparseprep._transport._deferred_request import DeferredRequestMethod

Code = grpc.StatusCode


def test_overload_rejects_only_large_requests_and_the_server_recovers(pb):
    large_request = make_request(pb, id_count=MIB)
    with start_limited_server() as server:
        with exhaust_memory_budget(server):
            metadata = declare_size(large_request.ByteSize())
            assert call_with_cpu_limit(server, large_request, metadata)[0] == Code.UNAVAILABLE
            assert call_process(server, large_request)[0] == Code.UNAVAILABLE
            assert call_process(server, make_request(pb), declare_size(30))[0] == Code.OK
            assert get_metric(server, 'refusals_total{reason="memory"}') == 2
        wait_until(lambda: get_metric(server, "memory_used_bytes") == 0)
        assert call_process(server, large_request)[0] == Code.OK


def test_a_deferred_request_is_admitted_or_rejected_before_it_is_sent(pb):
    message = make_request(pb, id_count=MIB).SerializeToString()

    def call_deferred():
        method = DeferredRequestMethod(server.channel.stream_unary(PROCESS_METHOD))
        return method.future(message, harness.TIMEOUT_SECONDS, tuple(declare_size(len(message))))

    with start_limited_server() as server:
        with exhaust_memory_budget(server):
            assert call_deferred().code() == Code.UNAVAILABLE
        wait_until(lambda: get_metric(server, "memory_used_bytes") == 0)
        assert pb.ProcessResponse.FromString(call_deferred().result()).batch.keys == ["a"]


def test_pushback_starts_at_zero_and_grows_during_an_overload():
    def get_pushback(size=MIB):
        rejected = server.channel.unary_unary(PROCESS_METHOD).future(
            b"", metadata=declare_size(size)
        )
        return dict(rejected.trailing_metadata()).get("grpc-retry-pushback-ms")

    with start_limited_server() as server, exhaust_memory_budget(server):
        assert get_pushback() == "0"
        wait_until(lambda: int(get_pushback()) >= 20)
        assert get_pushback(size=BUDGET_BYTES) is None


def test_a_stalled_sender_is_cancelled():
    with (
        start_limited_server("--transfer-timeout=0.2") as server,
        start_stalled_sender(server, MIB) as sender,
    ):
        assert sender.code() == Code.UNAVAILABLE
        wait_until(lambda: get_metric(server, 'refusals_total{reason="stalled"}') == 1)


def test_a_stalled_reader_counts_towards_memory_until_it_is_cancelled(pb):
    message = make_broadcast_request(pb, 16 * MIB).SerializeToString()
    with start_limited_server("--transfer-timeout=3") as server:
        unread_replies = server.channel.stream_stream(PROCESS_METHOD)(
            iter([message]), harness.TIMEOUT_SECONDS
        )
        wait_until(lambda: get_metric(server, "memory_used_bytes") > 100 * MIB)
        wait_until(lambda: get_metric(server, 'refusals_total{reason="stalled"}') == 1)
        wait_until(lambda: get_metric(server, "memory_used_bytes") == 0)
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            next(unread_replies)


def test_sigterm_rejects_new_calls_and_completes_an_admitted_call(pb):
    message = make_request(pb).SerializeToString()
    with (
        start_limited_server() as server,
        start_stalled_sender(server, len(message), message) as admitted,
    ):
        server.process.terminate()
        wait_until(
            lambda: call_process(server, message) == (Code.UNAVAILABLE, "the server is stopping")
        )
        assert "NOT_SERVING" in harness.run_sparseprep("health", "--address", server.listen).stderr
        admitted.resume()
        assert pb.ProcessResponse.FromString(admitted.result()).batch.keys == ["a"]
        assert server.process.wait(harness.TIMEOUT_SECONDS) == 0


SUSPENDED_CLIENT = """
import grpc, os, signal, sys
channel = grpc.insecure_channel(sys.argv[1], [("grpc.max_receive_message_length", -1)])
reply = channel.stream_stream(sys.argv[2])(iter([bytes.fromhex(sys.argv[3])]))
reply.initial_metadata()
os.kill(os.getpid(), signal.SIGSTOP)
"""


@contextlib.contextmanager
def start_suspended_reader(server, pb):
    """Starts a client process that suspends itself while the server writes it a large reply."""
    message = make_broadcast_request(pb, 16 * MIB).SerializeToString()
    command = (sys.executable, "-c", SUSPENDED_CLIENT, server.listen, PROCESS_METHOD, message.hex())
    with subprocess.Popen(command) as client:
        try:
            wait_until(lambda: get_metric(server, 'requests_total{status="OK"}') >= 1)
            yield
        finally:
            client.kill()


def test_a_suspended_reader_on_a_unix_socket_releases_its_memory(pb, tmp_path):
    flags = ("--listen", f"unix:{tmp_path}/s", "--metrics", "127.0.0.1:0", "--transfer-timeout=1")
    with (
        harness.start_server(*flags) as server,
        grpc.insecure_channel(server.listen) as healthy_channel,
    ):
        states = []
        healthy_channel.subscribe(states.append, try_to_connect=True)
        with start_suspended_reader(server, pb):
            wait_until(lambda: get_metric(server, "memory_used_bytes") == 0)
        assert get_metric(server, 'refusals_total{reason="stalled"}') == 1
        # The other connection stayed READY.
        assert states.index(grpc.ChannelConnectivity.READY) == len(states) - 1


def test_a_suspended_client_does_not_block_shutdown(pb, tmp_path):
    flags = ("--listen", f"unix:{tmp_path}/s", "--metrics", "127.0.0.1:0", "--grace", "0.1")
    with harness.start_server(*flags) as server, start_suspended_reader(server, pb):
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(harness.TIMEOUT_SECONDS) == 0
