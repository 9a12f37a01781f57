"""Runs the blocking calls of coroutines on a bounded number of threads.

`ThreadPoolExecutor` is unsuitable: at exit it runs its whole queue before any `atexit` handler can
cancel a call, it retains a cancelled call's request, and it does not survive `fork`.
"""

import asyncio
import atexit
import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from sparseprep._errors import Error, make_closed_error, make_timeout_error
from sparseprep._transport import _workers
from sparseprep._transport._async_outcome import AsyncOutcome
from sparseprep._transport._call import Call, CallGroup

_T = TypeVar("_T")

# How long interpreter exit waits for cancelled calls, which normally end immediately.
_EXIT_TIMEOUT_SECONDS = 5.0

_queues: "weakref.WeakSet[CallQueue]" = weakref.WeakSet()


class _QueuedCall(CallGroup):
    """A `CallGroup`, the unit of cancellation, for one call. Its timeout includes time queued."""

    def __init__(self, address: str) -> None:
        super().__init__(address)
        self.outcome = AsyncOutcome()
        self._enqueue_time = time.monotonic()

    def start(self, timeout: float) -> Call:
        self.raise_if_cancelled()
        elapsed_seconds = time.monotonic() - self._enqueue_time
        if elapsed_seconds >= timeout:
            raise make_timeout_error(self._address, timeout)
        return Call(timeout, self, elapsed_seconds)


class CallQueue:
    """Starts calls in FIFO order, at most `max_concurrent_calls` at a time. Thread-safe."""

    def __init__(self, address: str, max_concurrent_calls: int) -> None:
        self.max_concurrent_calls = max_concurrent_calls
        self._address = address
        self._is_closed = False
        self._initialize_process_state()
        _queues.add(self)

    async def run(self, function: Callable[[CallGroup], _T], timeout: float) -> _T:
        """Returns `function(group)`. Cancelling the task cancels the group.

        The function must start its call in that group, with `timeout`.
        """
        call = _QueuedCall(self._address)
        # Once the call has started, it enforces its own timeout.
        timer = asyncio.get_running_loop().call_later(timeout, self._expire_call, call, timeout)
        try:
            self._enqueue_call(call, partial(function, call))
            result: _T = await call.outcome.get_result()
            return result
        finally:
            timer.cancel()
            self._remove_if_queued(call)
            call.cancel()

    def close(self) -> None:
        """Fails queued, running and later calls, without waiting."""
        self._is_closed = True
        self._cancel_calls()

    def _initialize_process_state(self) -> None:
        # Reentrant, because garbage collection can run the `finally` block of an abandoned `run`.
        self._lock = threading.RLock()
        self._all_threads_idle = threading.Condition(self._lock)
        self._queued: OrderedDict[_QueuedCall, Callable[[], Any]] = OrderedDict()
        self._running: set[_QueuedCall] = set()
        self._thread_count = 0

    def _enqueue_call(self, call: _QueuedCall, function: Callable[[], Any]) -> None:
        with self._lock:
            if self._is_closed:
                raise make_closed_error(self._address)
            self._queued[call] = function
            if self._thread_count == self.max_concurrent_calls:
                return
            self._thread_count += 1
        # The queue receives the function's outcome, which nothing reads.
        _workers.submit(self._run_queued_calls, SimpleQueue())

    def _remove_if_queued(self, call: _QueuedCall) -> bool:
        with self._lock:
            return self._queued.pop(call, None) is not None

    def _expire_call(self, call: _QueuedCall, timeout: float) -> None:
        if self._remove_if_queued(call):
            error = make_timeout_error(self._address, timeout)
            cause = f"the call was still queued (max_concurrent_calls={self.max_concurrent_calls})"
            call.outcome.put((None, Error(f"{error}; {cause}", error.code)))

    def _run_queued_calls(self) -> None:
        while self._run_next_call():
            pass

    def _run_next_call(self) -> bool:
        """Returns False, and releases this thread's slot, if the queue is empty."""
        with self._lock:
            if not self._queued:
                self._thread_count -= 1
                if not self._thread_count:
                    self._all_threads_idle.notify_all()
                return False
            call, function = self._queued.popitem(last=False)
            self._running.add(call)
        # Once the task wakes, this thread must hold no reference to the request.
        outcomes = [_workers.capture_outcome(function)]
        del function
        call.outcome.put(outcomes.pop())
        # A cancelled call's RPC may still be running on another thread. Waiting for it keeps that
        # thread within `max_concurrent_calls`.
        call.wait_for_abandoned_attempt()
        with self._lock:
            self._running.remove(call)
        return True

    def _cancel_calls(self) -> None:
        with self._lock:
            queued, self._queued = self._queued, OrderedDict()
            for call in self._running:
                call.cancel()
        for call in queued:
            call.outcome.put((None, make_closed_error(self._address)))

    def _wait_until_idle(self, timeout: float) -> None:
        with self._lock:
            self._all_threads_idle.wait_for(lambda: not self._thread_count, timeout)


@atexit.register
def _cancel_calls_at_exit() -> None:
    """Ends the calls while their threads can still run, before the interpreter finalizes gRPC."""
    queues = list(_queues)
    for queue in queues:
        queue._cancel_calls()
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    for queue in queues:
        queue._wait_until_idle(deadline - time.monotonic())


def _reset_after_fork() -> None:
    for queue in _queues:
        queue._initialize_process_state()


os.register_at_fork(after_in_child=_reset_after_fork)
