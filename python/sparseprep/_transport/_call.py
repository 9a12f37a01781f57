"""The timeout and the cancellation of one call, which may take several attempts."""

import math
import time
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeVar

import grpc

from sparseprep._errors import make_closed_error, make_timeout_error
from sparseprep._transport import _fork, _workers
from sparseprep._transport._channel import Channel, Method
from sparseprep._transport._deferred_request import DeferredRequestMethod, Metadata

_T = TypeVar("_T")

_WAIT_SLICE_SECONDS = 0.1
# A wait that lasts this much longer than requested means that this process was suspended.
_SUSPENSION_THRESHOLD_SECONDS = 0.25

# grpcio starts a thread for a cancellable RPC. To avoid that overhead, an RPC with a smaller
# request is not cancellable, unless its group sets `cancels_small_rpcs`.
_MIN_CANCELLABLE_BYTES = 64 * 1024


class CallGroup:
    """Calls that any thread can cancel together.

    Args:
        cancels_small_rpcs: Whether RPCs below `_MIN_CANCELLABLE_BYTES` are cancellable too.
    """

    def __init__(self, address: str, *, cancels_small_rpcs: bool = True) -> None:
        self.cancels_small_rpcs = cancels_small_rpcs
        # Weak references, so that an entry that Ctrl-C leaves behind keeps no request alive.
        self.waiters: set[weakref.ref[_workers.Completions]] = set()
        self.last_abandoned_attempt: weakref.ref[_workers.Completions] | None = None
        self._address = address
        self._is_cancelled = False

    def start(self, timeout: float) -> "Call":
        self.raise_if_cancelled()
        return Call(timeout, self)

    def cancel(self) -> None:
        self._is_cancelled = True
        for waiter in self.waiters.copy():
            if (completions := waiter()) is not None:
                completions.put(None)

    def raise_if_cancelled(self) -> None:
        if self._is_cancelled:
            raise make_closed_error(self._address)

    def wait_for_abandoned_attempt(self) -> None:
        """Blocks until the last attempt that timed out or was cancelled has left its thread."""
        attempt, self.last_abandoned_attempt = self.last_abandoned_attempt, None
        # The attempt's thread refers to its queue until it has delivered the outcome.
        if attempt and (completions := attempt()) is not None:
            while completions.get() is None:
                pass


class Call:
    """One call. Its timeout covers every attempt, but not time while the process is suspended.

    The caller's thread uses `run_attempt` and `sleep`, and the attempt's thread uses `run_rpc`.

    Args:
        elapsed_seconds: The part of `timeout` that the call has already spent in a queue.

    Attributes:
        suspension_count: How many times this process was suspended during the call.
    """

    def __init__(self, timeout: float, group: CallGroup, elapsed_seconds: float = 0.0) -> None:
        self.suspension_count = 0
        self._timeout = timeout
        self._group = group
        self._last_wake_time = time.monotonic()
        self._start_time = self._last_wake_time - elapsed_seconds
        self._last_cpu_seconds = time.process_time()
        self._is_abandoned = False
        self._rpc: grpc.Future[bytes] | None = None

    def get_elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def get_remaining_seconds(self) -> float:
        return self._timeout - self.get_elapsed_seconds()

    def run_attempt(self, attempt: Callable[[], _T], channel: Channel) -> _T:
        """Runs `attempt` on a worker thread, and raises at the timeout even if it is blocked."""
        completions: _workers.Completions = SimpleQueue()
        outcome = None
        try:
            _workers.submit(attempt, completions)
            outcome = self._wait(completions, math.inf)
        finally:
            if outcome is None:
                self._abandon()
                self._group.last_abandoned_attempt = weakref.ref(completions)
        if outcome is None:
            channel.is_stalled = True
            raise make_timeout_error(channel.address, self._timeout)
        result: _T
        result, error = outcome
        if error is None:
            return result
        try:
            raise error
        finally:
            # The traceback refers to this frame. That reference cycle would retain the request.
            del outcome, error

    def sleep(self, seconds: float) -> None:
        self._wait(SimpleQueue(), seconds)

    def raise_if_abandoned(self, address: str) -> None:
        self._group.raise_if_cancelled()
        if self._is_abandoned:
            raise make_timeout_error(address, self._timeout)

    def run_rpc(self, channel: Channel, method_name: str, message: bytes) -> bytes:
        """Sends `message` and returns the serialized reply. Raises gRPC failures as `Error`."""
        # The declared size lets an overloaded server reject the request before reading it.
        metadata = (("sparseprep-request-bytes", str(len(message))),)
        self.raise_if_abandoned(channel.address)
        token = _fork.register_rpc()
        try:
            reply = self.invoke_grpc_method(
                channel.get_method(method_name, len(message)), message, metadata
            )
        except (grpc.RpcError, grpc.FutureCancelledError, ValueError) as failure:
            if isinstance(failure, grpc.RpcError):
                # A failed gRPC future is also the exception, and its traceback refers back to it.
                # That reference cycle would retain the request.
                failure.__traceback__ = None
            self.raise_if_abandoned(channel.address)  # A closed channel raises ValueError.
            if not isinstance(failure, grpc.RpcError):
                raise
            raise channel.convert_error(failure, self._timeout) from None
        finally:
            _fork.unregister_rpc(token)
        channel.was_reached, channel.is_stalled = True, False
        return reply

    def invoke_grpc_method(self, method: Method, message: bytes, metadata: Metadata) -> bytes:
        timeout = self.get_remaining_seconds()
        is_cancellable = self._group.cancels_small_rpcs or len(message) >= _MIN_CANCELLABLE_BYTES
        if not is_cancellable and not isinstance(method, DeferredRequestMethod):
            return method(message, timeout=timeout, metadata=metadata)
        rpc = self._rpc = method.future(message, timeout=timeout, metadata=metadata)
        # After `cancel`, `result` raises while grpcio's thread is still processing the RPC. This
        # second registration blocks forks until that thread runs the done callback.
        token = _fork.register_rpc(is_nested=True)
        rpc.add_done_callback(lambda _: _fork.unregister_rpc(token))
        try:
            if self._is_abandoned:  # `_abandon` may have run before `_rpc` was set.
                rpc.cancel()
            return rpc.result()
        finally:
            self._rpc = None

    def _abandon(self) -> None:
        self._is_abandoned = True
        if (rpc := self._rpc) is not None:
            _workers.submit(rpc.cancel, SimpleQueue())

    def _wait(self, completions: _workers.Completions, seconds: float) -> _workers.Outcome | None:
        """Returns None after `seconds`, or at the call's timeout."""
        waiter = weakref.ref(completions)
        self._group.waiters.add(waiter)
        try:
            end_elapsed_seconds = min(self._update_elapsed_time(0) + seconds, self._timeout)
            while True:
                self._group.raise_if_cancelled()
                wait_seconds = min(
                    end_elapsed_seconds - (self._last_wake_time - self._start_time),
                    _WAIT_SLICE_SECONDS,
                )
                if wait_seconds <= 0:
                    return None
                try:
                    outcome = completions.get(timeout=wait_seconds)
                except Empty:
                    outcome = None
                self._update_elapsed_time(wait_seconds)
                if outcome is not None:
                    return outcome
        finally:
            self._group.waiters.discard(waiter)

    def _update_elapsed_time(self, expected_seconds: float) -> float:
        """Returns the call's elapsed seconds, excluding time while the process was suspended.

        `expected_seconds` is the timeout of the wait since the previous update.
        """
        now = time.monotonic()
        cpu_seconds = time.process_time()
        # Subtract CPU time, so that waiting for the GIL is not mistaken for a suspension.
        idle_seconds = now - self._last_wake_time - (cpu_seconds - self._last_cpu_seconds)
        if idle_seconds > expected_seconds + _SUSPENSION_THRESHOLD_SECONDS:
            self._start_time += idle_seconds
            self.suspension_count += 1
        self._last_wake_time, self._last_cpu_seconds = now, cpu_seconds
        return now - self._start_time
