"""Runs plans in this process, on the engine that the server uses."""

import math
import os
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import grpc

from sparseprep import _convert, _environment
from sparseprep._buffers import BufferPool
from sparseprep._errors import Error, InvalidInput, convert_failure
from sparseprep._installation import load_native_module
from sparseprep._items import Inputs
from sparseprep._plan import Plan
from sparseprep._preprocessor import Preprocessor, WeakGroupSet
from sparseprep._result import Result

if TYPE_CHECKING:
    from sparseprep import _native

_DEADLINE_EXCEEDED: object = grpc.StatusCode.DEADLINE_EXCEEDED.value[0]


class _CallGroup:
    """Calls that any thread can cancel together. Each stops at the start of its next task."""

    def __init__(self) -> None:
        self.flag: _native.CancellationFlag = load_native_module().CancellationFlag()

    def cancel(self) -> None:
        self.flag.set()

    def raise_if_cancelled(self) -> None:
        if self.flag.is_set():
            raise Error("the engine is closed", grpc.StatusCode.CANCELLED)


class Engine(Preprocessor[_CallGroup]):
    """Runs plans in this process, with the results and errors of a `Client`. Threads may share it.

    It reads arrays and columns in place with the GIL released, so they must not change during a
    call. It can be pickled, and used in a forked process.

    Args:
        threads: How many threads may work on large calls, including the calling thread. Default:
            the usable cores divided by $LOCAL_WORLD_SIZE, or 1 in a `DataLoader` worker.
        max_output_bytes: A larger result is rejected before it is allocated. Default: 1 GiB.
    """

    def __init__(self, threads: int | None = None, *, max_output_bytes: int | None = None) -> None:
        native = load_native_module()
        self._threads = _parse_limit("threads", threads, native.MAX_THREADS)
        self._max_output_bytes = _parse_limit(
            "max_output_bytes", max_output_bytes, _convert.INT64[-1]
        )
        self._calls = _CallGroup()
        self._groups = WeakGroupSet(self._calls)
        self._runner: _native.Runner | None = None
        self._buffers = BufferPool()  # For the wide copies of narrow arrays.
        _engines.add(self)

    def close(self) -> None:
        """Cancels running calls, and frees the cache. Results stay valid."""
        self._groups.cancel_all()
        self._buffers.clear()
        self._runner = None

    def __repr__(self) -> str:
        return f"Engine(threads={self._threads})"

    def __reduce__(self) -> tuple[Callable[[int | None], "Engine"], tuple[int | None]]:
        return partial(type(self), max_output_bytes=self._max_output_bytes), (self._threads,)

    def _prepare_call(self, timeout: float | None) -> float:
        self._calls.raise_if_cancelled()
        return math.inf if timeout is None else _convert.parse_timeout(timeout)

    def _create_call_group(self) -> _CallGroup:
        calls = _CallGroup()
        self._groups.add(calls)
        self._calls.raise_if_cancelled()  # After `add`, or a concurrent `close` could miss it.
        return calls

    def _run_plan(
        self,
        plan: Plan,
        inputs: Inputs,
        offsets: bool,
        key_health: bool,
        timeout: float,
        calls: _CallGroup | None = None,
    ) -> Result:
        calls = calls or self._calls
        runner = self._runner or self._create_runner()
        run = runner.run_tables if plan._takes_tables and inputs else runner.run_batches
        outcome = run(plan.serialized, inputs, offsets, key_health, calls.flag, timeout)
        if isinstance(outcome, dict):
            outcome["_plan"] = plan
            return Result(outcome, self._buffers.allocate)
        calls.raise_if_cancelled()
        if outcome[0] == _DEADLINE_EXCEEDED:
            message = f"the engine did not finish within {timeout:g} s"
            raise Error(message, grpc.StatusCode.DEADLINE_EXCEEDED)
        raise convert_failure(outcome)

    def _create_runner(self) -> "_native.Runner":
        """Waits for the first call, when an unpickled engine can tell if it is in a DataLoader."""
        self._calls.raise_if_cancelled()
        native = load_native_module()
        runner: _native.Runner = native.Runner(
            self._threads or min(_choose_thread_count(), native.MAX_THREADS),
            self._max_output_bytes or native.DEFAULT_MAX_OUTPUT_BYTES,
        )
        self._runner = runner
        return runner


def _parse_limit(field: str, value: int | None, maximum: int) -> int | None:
    if value is not None and not 1 <= (value := _convert.parse_integer(field, value)) <= maximum:
        raise InvalidInput(f"{field} is {value}; expected 1 to {maximum}")
    return value


def _choose_thread_count() -> int:
    if _environment.is_data_loader_worker():
        return 1
    cpu_count: int = load_native_module().count_usable_cpus()
    return max(cpu_count // _environment.read_local_rank_count(), 1)


def _drop_runners_after_fork() -> None:
    for engine in _engines:
        engine._runner = None
        engine._buffers = BufferPool()


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
os.register_at_fork(after_in_child=_drop_runners_after_fork)
