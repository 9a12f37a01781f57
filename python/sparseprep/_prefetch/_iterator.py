"""Prefetches the results of the next items while the caller uses the current result.

The iterable is read on the caller's thread and only inside `next()`, so its use of random number
generators, thread-local state and `fork` is deterministic. Each item has a task thread, which
copies the item's large arrays and runs its calls.
"""

import atexit
import itertools
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from sparseprep import _items
from sparseprep._errors import Error, InvalidInput, copy_with_message
from sparseprep._plan import Plan
from sparseprep._prefetch import _loader_state, _snapshot
from sparseprep._prefetch._loader_state import LoaderState
from sparseprep._result import Result, Step
from sparseprep._tables._import import TableBuffers

# A call uses up to two shared-memory segments, one for its request and one for its result. 14 calls
# use 28 of the pool's 48, and leave the rest for results that the caller retains. Beyond the pool's
# capacity, each call would incur page faults on a new segment.
_MAX_PREFETCHED_CALLS = 14

# Cancelled task threads normally exit immediately. The timeout prevents a deadlock when garbage
# collection closes the iterator on a thread that holds a lock that a task thread needs.
_JOIN_TIMEOUT_SECONDS = 5.0

# Weak references, so that a window is still freed if Ctrl-C interrupts its `close`.
_open_windows: "weakref.WeakSet[_Window]" = weakref.WeakSet()

_T_co = TypeVar("_T_co", covariant=True)


class CancellableCalls(Protocol):
    """A group of calls that any thread can cancel together."""

    def cancel(self) -> None: ...
    def raise_if_cancelled(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Job:
    plans: _items.Plans
    prefetch: int
    copy: bool
    calls: CancellableCalls
    process: Callable[[Plan, _items.Inputs], Result]
    table_buffers: TableBuffers = field(default_factory=TableBuffers)


@dataclass
class _Checkpoint:
    """The loader state, shared by a `ResultIterator` and its `_Window`.

    A reference from the window to the iterator would form a cycle, and delay cancellation when the
    caller drops the iterator.
    """

    state: LoaderState


class ResultIterator(Generator[_T_co, None, None]):
    """The results of `map`. Closing or dropping it cancels the calls in flight."""

    def __init__(self, results: Generator[_T_co, None, None], checkpoint: _Checkpoint) -> None:
        self._results = results
        self._checkpoint = checkpoint

    def __next__(self) -> _T_co:
        return next(self._results)

    def send(self, value: None, /) -> _T_co:
        return self._results.send(value)

    def throw(self, *exception: Any) -> _T_co:
        return self._results.throw(*exception)

    def close(self) -> None:
        self._results.close()

    def state_dict(self) -> Any:
        """The loader's `state_dict()` as of the last result yielded, for its `load_state_dict`.

        Raises:
            InvalidInput: The loader has no `state_dict`, the method raised, or its result
                cannot be copied.
        """
        return self._checkpoint.state.get_copy()


def start_iteration(job: Job, iterable: Iterable[Any]) -> ResultIterator[Any]:
    try:
        source = iter(iterable)
    except TypeError:
        if isinstance(iterable, Iterable):
            raise
        kind = type(iterable).__name__
        raise InvalidInput(f"iterable has type {kind}; expected an iterable of batches") from None
    window = _Window(job, source, _loader_state.make_recorder(iterable, source))
    return ResultIterator(_generate_results(window), window.checkpoint)


def _generate_results(window: "_Window") -> Generator[Any, None, None]:
    _open_windows.add(window)
    try:
        while window.read_ahead():
            yield window.take_result()
    finally:
        window.close()


@atexit.register
def _close_open_windows() -> None:
    for window in list(_open_windows):
        window.close()


class _Window:
    """The items that have been read and not yet delivered, in order."""

    def __init__(
        self, job: Job, source: Iterator[Any], record_state: Callable[[], LoaderState]
    ) -> None:
        self._job = job
        self._source: Iterator[Any] | None = source
        self._record_state = record_state
        self._indices = itertools.count()
        self._tasks: deque[_Task] = deque()
        self._max_started_tasks = max(_MAX_PREFETCHED_CALLS // len(job.plans), 2)
        self._source_error: Exception | None = None
        self._final_state: LoaderState | None = None
        self._pid = 0  # The process that first calls `read_ahead`.
        self.checkpoint = _Checkpoint(record_state())
        self.checkpoint.state.complete_deferred_copies()

    def read_ahead(self) -> bool:
        """Fills the window from the iterable. Returns False if no result remains."""
        self._pid = self._pid or os.getpid()
        if self._pid != os.getpid():
            raise Error("this loop was started before a fork; call map in the worker itself")
        self._job.calls.raise_if_cancelled()
        while self._source is not None and len(self._tasks) <= self._job.prefetch:
            if self._tasks:
                # This rarely blocks: the copy runs while the caller uses the previous result.
                self._tasks[-1].copied.wait()
            try:
                item = next(self._source)
            except StopIteration:
                self._source, self._final_state = None, self._record_state()
                self._final_state.complete_deferred_copies()
            except Exception as error:
                self._source, self._source_error = None, error
            else:
                task = _Task(self._job, next(self._indices), item, self._record_state())
                self._tasks.append(task)
                # Start after `append`, so that `close` finds the thread even after Ctrl-C.
                task.thread.start()
                self._unblock_next_task()
        if self._tasks:
            return True
        if self._source_error:
            raise self._source_error
        self.checkpoint.state = self._final_state or self.checkpoint.state
        return False

    def take_result(self) -> Result | Step:
        # If Ctrl-C interrupted `join`, Python would mark the running thread as stopped.
        self._tasks[0].done.wait()
        task = self._tasks.popleft()
        task.thread.join()
        self._unblock_next_task()
        result = task.get_result()
        self.checkpoint.state = task.loader_state
        return result

    def close(self) -> None:
        if self._pid != os.getpid():
            return  # In a forked child, the calls and threads belong to the parent process.
        self._job.calls.cancel()
        for task in self._tasks:
            task.may_call.set()
        deadline = time.monotonic() + _JOIN_TIMEOUT_SECONDS
        while self._tasks:
            task = self._tasks.popleft()
            if not task.thread.is_alive():
                task.release_item()  # Ctrl-C in `Thread.start` can block the new thread for ever.
            elif task.thread is not threading.current_thread():
                task.thread.join(max(deadline - time.monotonic(), 0))
        self._source = None
        self._job.table_buffers.clear()

    def _unblock_next_task(self) -> None:
        """Lets the last of the first `_max_started_tasks` tasks start its calls.

        Each append or pop moves at most one task into that range, so one signal suffices.
        """
        if self._tasks:
            self._tasks[min(len(self._tasks), self._max_started_tasks) - 1].may_call.set()


class _Event:
    """An event that supports a single waiting thread.

    It replaces `threading.Event`, whose lock can remain held if Ctrl-C interrupts a method.
    """

    def __init__(self) -> None:
        self._is_set = False
        self._wakeups: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        self._is_set = True
        self._wakeups.put(None)

    def wait(self) -> None:
        if not self._is_set:
            self._wakeups.get()


class _Task:
    """One item's calls. Once `copied` is set, the iterable may overwrite the item."""

    def __init__(self, job: Job, index: int, item: Any, loader_state: LoaderState) -> None:
        self.loader_state = loader_state
        self.copied = _Event()
        self.may_call = _Event()
        self.done = _Event()
        self._label = f"item {index}"
        self._inputs: dict[Any, _items.Inputs] = {}
        self._results: dict[Any, Result] = {}
        self._extra: Any = None  # The item's other data, such as labels, for `Result.extra`.
        self._snapshot: _snapshot.Snapshot | None = None
        self._error: BaseException | None = None
        try:
            self._inputs, self._extra = _items.split_item(item, job.plans)
            if job.copy and self._extra is not None:
                self._snapshot = _snapshot_extra(self._extra)
                self._extra = self._snapshot.value
        except Exception as error:
            self._set_error(self._label, error)
        # Python joins non-daemon threads before the `atexit` handler that cancels their calls.
        self.thread = threading.Thread(
            target=self._run, args=(job,), name="sparseprep-map", daemon=True
        )

    def release_item(self) -> None:
        self._inputs, self._extra, self._snapshot = {}, None, None

    def get_result(self) -> Result | Step:
        if self._error:
            raise self._error
        extra = self._extra
        for result in self._results.values():
            vars(result)["extra"] = extra
        return self._results[None] if None in self._results else Step(self._results, extra)

    def _run(self, job: Job) -> None:
        label = self._label
        try:
            self._complete_copies(job)
            if self._error:
                return
            self.may_call.wait()
            for name, plan in job.plans.items():
                label = self._label if name is None else f"{self._label}, plan {name!r}"
                self._results[name] = job.process(plan, self._inputs.pop(name))
        except BaseException as error:
            self._set_error(label, error)
        finally:
            self._inputs.clear()
            self.done.set()

    def _complete_copies(self, job: Job) -> None:
        try:
            self.loader_state.complete_deferred_copies()
            if self._snapshot:
                self._snapshot.complete_deferred_copies()
            if job.copy:
                for name, inputs in self._inputs.items():
                    self._inputs[name] = (
                        job.table_buffers.trim_tables(inputs, copy=True)
                        if job.plans[name]._takes_tables
                        else list(map(_snapshot.copy_batch, inputs))
                    )
        finally:
            self.copied.set()

    def _set_error(self, label: str, error: BaseException) -> None:
        if isinstance(error, Error):
            # Drop the traceback, which would retain the batches until the next garbage collection.
            error = copy_with_message(error, f"{label}: {error}")
        self._error = error


def _snapshot_extra(extra: Any) -> _snapshot.Snapshot:
    try:
        return _snapshot.Snapshot("extra", extra)
    except InvalidInput as error:
        raise InvalidInput(
            f"{error}; yield its data as an array or a list instead, or pass copy=False if the "
            "iterable never modifies what it has yielded"
        ) from None
