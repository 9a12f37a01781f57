"""The gRPC channel to one address, and the conversion of its errors."""

import contextlib
import threading
import time
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

import grpc

from sparseprep import _tls
from sparseprep._codec._status_details import decode_status_details
from sparseprep._errors import Error, InvalidInput, make_closed_error, make_timeout_error
from sparseprep._transport import _workers
from sparseprep._transport._deferred_request import DeferredRequestMethod

Method: TypeAlias = "grpc.UnaryUnaryMultiCallable[bytes, bytes] | DeferredRequestMethod"

_SERVICE = "/sparseprep.v1.Preprocessor"

# The server disconnects a client that pings at half this interval.
_PING_MILLISECONDS = 10_000

# A rejection takes a round trip, and the bytes sent meanwhile are wasted. So for this long after a
# rejection, large requests are deferred until the server admits them.
_DEFERRAL_SECONDS = 5.0
_MAX_UNDEFERRED_BYTES = 2**20
_MAX_BYTES_WHILE_STALLED = 16 * 1024

_CLOSE_TIMEOUT_SECONDS = 1.0

CHANNEL_OPTIONS: list[tuple[str, int | str]] = [
    # The server sets the limits; gRPC's default is 4 MiB.
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    # The largest frame size that HTTP/2 allows. Fewer frames take less CPU.
    ("grpc.http2.max_frame_size", 2**24 - 1),
    # The service is on the trainers' network, so their HTTP proxy does not apply.
    ("grpc.enable_http_proxy", 0),
    # A separate connection, so that a new client does not inherit another client's backoff.
    ("grpc.use_local_subchannel_pool", 1),
    # The default backoff grows to two minutes, so calls would fail that long after an outage.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Despite its name, this is the timeout of one connection attempt.
    ("grpc.min_reconnect_backoff_ms", 5000),
    # A host name is resolved again when a connection ends, but by default only every 30 s.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # A crashed host does not close its connections. Newer gRPC uses `ping_timeout_ms`.
    ("grpc.keepalive_time_ms", _PING_MILLISECONDS),
    ("grpc.keepalive_timeout_ms", _PING_MILLISECONDS),
    ("grpc.http2.ping_timeout_ms", _PING_MILLISECONDS),
    ("grpc.http2.max_pings_without_data", 0),
    # Nothing reads these statistics, which every call would update.
    ("grpc.enable_channelz", 0),
]

# gRPC uses one status code for all connection errors, so only the message identifies them.
_DNS_ERROR_PATTERNS = ("DNS resolution failed", "errors resolving", "empty address list")
_CONNECT_ERROR_PATTERNS = ("last error", "failed to connect", *_DNS_ERROR_PATTERNS)
_TLS_ERRORS = {
    "not in peer certificate": "its certificate is for another name",
    "Hostname Verification": "its certificate is for another name",
    "handshake failed": "its certificate is untrusted or expired, or it does not use TLS",
}
_CLOSED_BY_SERVER = "it closed the connection; it may need TLS, or a trusted client certificate"
_CONNECT_ERRORS = {
    "Connection refused": "connection refused",
    "No such file": "no such socket",
    **dict.fromkeys(_DNS_ERROR_PATTERNS, "the name does not resolve"),
    "Socket closed": _CLOSED_BY_SERVER,
    "reset": _CLOSED_BY_SERVER,
}


class _Stub:
    """A gRPC channel and its methods."""

    def __init__(self, channel: grpc.Channel) -> None:
        self.close = channel.close
        self.methods: dict[str, Method] = {
            name: channel.unary_unary(f"{_SERVICE}/{name}") for name in ("Process", "Describe")
        }
        self.deferred_process = DeferredRequestMethod(channel.stream_unary(f"{_SERVICE}/Process"))


class Channel:
    """Connections to every endpoint that `address` resolves to, used round-robin. Thread-safe.

    Attributes:
        was_reached: Whether a server has ever responded to a call, even with a rejection.
        is_stalled: Whether a call has timed out since the last successful call.
        pushback: The retry delay in seconds that came with the last failure, or 0.
    """

    def __init__(self, address: str, tls: _tls.Tls | None) -> None:
        self.address = address
        self.was_reached = False
        self.is_stalled = False
        self.pushback = 0.0
        self._defer_until = 0.0
        self._credentials = None if tls is None else _tls.load_credentials(tls)
        self._options = list(CHANNEL_OPTIONS)
        if tls and tls.server_name:
            self._options.append(("grpc.ssl_target_name_override", tls.server_name))
        self._lock = threading.Lock()
        self._stub: _Stub | None = None
        self._is_closed = False

    def get_method(self, name: str, request_bytes: int) -> Method:
        stub = self._stub or self._connect()
        if request_bytes > _MAX_UNDEFERRED_BYTES and time.monotonic() < self._defer_until:
            return stub.deferred_process
        # gRPC would retain each timed-out request that is queued behind a blocked write.
        if self.is_stalled and request_bytes > _MAX_BYTES_WHILE_STALLED:
            return stub.deferred_process
        return stub.methods[name]

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            stub, self._stub = self._stub, None
        if stub:
            # grpcio's close waits for blocked writes, which an unresponsive server never completes.
            completions: _workers.Completions = SimpleQueue()
            _workers.submit(stub.close, completions)
            with contextlib.suppress(Empty):
                completions.get(timeout=_CLOSE_TIMEOUT_SECONDS)

    def _connect(self) -> _Stub:
        """Starts gRPC only for the first RPC, so that a process can fork safely until then."""
        with self._lock:
            if self._is_closed:
                raise make_closed_error(self.address)
            self._stub = self._stub or _Stub(
                grpc.insecure_channel(self.address, self._options)
                if self._credentials is None
                else grpc.secure_channel(self.address, self._credentials, self._options)
            )
            return self._stub

    def convert_error(self, failure: grpc.RpcError, timeout: float) -> Error:
        """The error is UNAVAILABLE if and only if another attempt might succeed."""
        entries: Any = failure.trailing_metadata() or ()
        trailers = dict(entries)  # The value is bytes if the key ends in "-bin", and otherwise str.
        pushback = trailers.get("grpc-retry-pushback-ms", "")
        self.pushback = int(pushback) / 1000 if pushback.isdecimal() else 0
        if pushback:
            self._defer_until = time.monotonic() + _DEFERRAL_SECONDS
        error = self._convert_status(failure, timeout)
        error._reject_reason = trailers.get("sparseprep-reject-reason")
        if isinstance(error, InvalidInput):
            details = trailers.get("grpc-status-details-bin", b"")
            error.batch, error.key, error.row = decode_status_details(details)
        return error

    def _convert_status(self, failure: grpc.RpcError, timeout: float) -> Error:
        code, details = failure.code(), failure.details() or ""
        server = f"sparseprep at {self.address}"
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            self.is_stalled = True
            return make_timeout_error(self.address, timeout)
        if code is grpc.StatusCode.UNAVAILABLE and any(
            text in details for text in _CONNECT_ERROR_PATTERNS
        ):
            if tls_error := _find_cause(_TLS_ERRORS, details):
                # If these TLS settings have connected before, the error may be transient.
                code = code if self.was_reached else grpc.StatusCode.UNAUTHENTICATED
                return Error(f"TLS with {server} failed: {tls_error}", code)
            cause = _find_cause(_CONNECT_ERRORS, details) or details.rpartition(": ")[2]
            return Error(f"{server} is unavailable: cannot connect ({cause})", code)
        self.was_reached = True
        if code is grpc.StatusCode.INVALID_ARGUMENT:
            return InvalidInput(details, code)
        if code is grpc.StatusCode.UNAVAILABLE or _was_aborted_by_server(code, details):
            message = f"{server} is unavailable: {details or code.name}"
            return Error(message, grpc.StatusCode.UNAVAILABLE)
        return Error(f"{server} failed the call with {code.name}: {details}", code)


def _was_aborted_by_server(code: grpc.StatusCode, details: str) -> bool:
    """Whether the server stopped, crashed or cancelled the call to free memory."""
    may_be_reset = code in (grpc.StatusCode.INTERNAL, grpc.StatusCode.RESOURCE_EXHAUSTED)
    return (
        code is grpc.StatusCode.CANCELLED
        or (may_be_reset and "RST_STREAM" in details)
        or (code is grpc.StatusCode.UNKNOWN and "Stream removed" in details)
    )


def _find_cause(causes: dict[str, str], details: str) -> str | None:
    return next((cause for pattern, cause in causes.items() if pattern in details), None)
