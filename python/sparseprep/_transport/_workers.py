"""Threads that run the blocking part of each call, so that the caller only waits.

grpcio is unsafe to call on the main thread: an exception from a signal handler, such as Ctrl-C,
can leave its locks held. grpcio also ignores a call's deadline while a write is blocked. The
caller's thread uses only `SimpleQueue` and list operations, which an exception cannot interrupt.
"""

import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeAlias

# A function's return value and exception.
Outcome: TypeAlias = tuple[Any, BaseException | None]
# A None entry wakes the waiting thread without delivering an outcome.
Completions: TypeAlias = "SimpleQueue[Outcome | None]"


class OutcomeReceiver(Protocol):
    def put(self, outcome: Outcome, /) -> None: ...


_IDLE_TIMEOUT_SECONDS = 10.0

_jobs: SimpleQueue[tuple[Callable[[], Any], OutcomeReceiver]] = SimpleQueue()
# One entry for each thread that no queued job has claimed.
_idle_tokens: list[None] = []


def submit(function: Callable[[], Any], completions: OutcomeReceiver) -> None:
    """Runs `function` on a worker thread, and puts its outcome in `completions`."""
    if not _claim_idle_thread():
        try:
            threading.Thread(target=_run_jobs, name="sparseprep-worker", daemon=True).start()
        except RuntimeError:  # Python starts no thread in an exit handler.
            completions.put(capture_outcome(function))
            return
    _jobs.put((function, completions))


def _claim_idle_thread() -> bool:
    try:
        _idle_tokens.pop()
    except IndexError:
        return False
    return True


def _run_jobs() -> None:
    while True:
        try:
            function, completions = _jobs.get(timeout=_IDLE_TIMEOUT_SECONDS)
        except Empty:
            if _claim_idle_thread():
                return
            continue
        # Once the caller wakes, this thread must hold no reference to the request or result.
        outcomes = [capture_outcome(function)]
        del function
        _idle_tokens.append(None)
        completions.put(outcomes.pop())
        del completions


def capture_outcome(function: Callable[[], Any]) -> Outcome:
    try:
        return function(), None
    except BaseException as error:
        return None, error


def _reset_after_fork() -> None:
    global _jobs
    _jobs = SimpleQueue()
    _idle_tokens.clear()


os.register_at_fork(after_in_child=_reset_after_fork)
