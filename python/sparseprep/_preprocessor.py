"""The interface that `Client` and `Engine` share."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar, overload

from sparseprep import _convert, _items
from sparseprep._errors import InvalidInput
from sparseprep._plan import Plan
from sparseprep._prefetch import _iterator
from sparseprep._result import Result, Step

_Group = TypeVar("_Group", bound=_iterator.CancellableCalls)
_Self = TypeVar("_Self", bound="Preprocessor[Any]")


class WeakGroupSet:
    """The call groups that `close` cancels. Unlike a `WeakSet`, it can be copied atomically."""

    def __init__(self, group: _iterator.CancellableCalls) -> None:
        self._references: set[weakref.ref[_iterator.CancellableCalls]] = set()
        self.add(group)

    def add(self, group: _iterator.CancellableCalls) -> None:
        self._references.add(weakref.ref(group, self._references.discard))

    def cancel_all(self) -> None:
        for reference in self._references.copy():
            if (group := reference()) is not None:
                group.cancel()


class Preprocessor(ABC, Generic[_Group]):
    """Runs plans on batches or tables. A subclass decides where they run."""

    def process(
        self,
        plan: Plan,
        batches: _items.Data,
        *,
        offsets: bool = False,
        key_health: bool = False,
        timeout: float | None = None,
    ) -> Result:
        """Runs the plan on one batch or table, or on a list of them if it has `merge`.

        Args:
            plan: It takes tables if it starts with `extract`, and otherwise batches.
            batches: A table is a pyarrow Table or RecordBatch, a pandas or Polars DataFrame, or
                any object with `__arrow_c_stream__`.
            offsets: Adds `offsets` and `ids_per_key` to each shard.
            key_health: Fills in the result's `health.keys`.
            timeout: The limit in seconds for the call.

        Raises:
            InvalidInput: The plan, a batch or a table is invalid.
            Error: The call timed out, or the request exceeds a limit.
        """
        data, offsets, key_health = _items.parse_process_arguments(
            plan, batches, offsets, key_health
        )
        seconds = self._prepare_call(timeout)
        return self._run_plan(plan, _items.read_inputs(plan, data), offsets, key_health, seconds)

    @overload
    def map(
        self,
        plan: Plan,
        iterable: Iterable[Any],
        *,
        prefetch: int = ...,
        copy: bool = ...,
        offsets: bool = ...,
        key_health: bool = ...,
        timeout: float | None = ...,
    ) -> _iterator.ResultIterator[Result]: ...
    @overload
    def map(
        self,
        plan: Mapping[str, Plan],
        iterable: Iterable[Any],
        *,
        prefetch: int = ...,
        copy: bool = ...,
        offsets: bool = ...,
        key_health: bool = ...,
        timeout: float | None = ...,
    ) -> _iterator.ResultIterator[Step]: ...
    def map(
        self,
        plan: Plan | Mapping[str, Plan],
        iterable: Iterable[Any],
        *,
        prefetch: int = 4,
        copy: bool = True,
        offsets: bool = False,
        key_health: bool = False,
        timeout: float | None = None,
    ) -> _iterator.ResultIterator[Result | Step]:
        """Yields each item's result in order, and prefetches the following results.

        An error is raised instead of its item's result, and ends the iteration. Dropping or
        closing the generator cancels the calls in flight.

        Args:
            plan: A plan; or a dict of them, for items that are dicts with the same names.
            iterable: Yields `batches` as for `process`, or `(batches, extra)` pairs. The extra,
                such as labels, stays in this process and becomes the result's `extra`.
            prefetch: How many items to read ahead of the last result yielded.
            copy: Whether to copy each item. False is safe if the iterable never modifies an item.
            offsets: As for `process`.
            key_health: As for `process`.
            timeout: The limit in seconds for each call.
        """
        plans = _items.parse_plans(plan)
        if (prefetch := _convert.parse_integer("prefetch", prefetch)) < 0:
            raise InvalidInput(f"prefetch is {prefetch}; expected 0 or more")
        copy, offsets, key_health = (
            _convert.parse_boolean("copy", copy),
            _convert.parse_boolean("offsets", offsets),
            _convert.parse_boolean("key_health", key_health),
        )
        seconds = self._prepare_call(timeout)
        calls = self._create_call_group()

        def process(plan: Plan, inputs: _items.Inputs) -> Result:
            return self._run_plan(plan, inputs, offsets, key_health, seconds, calls)

        job = _iterator.Job(plans=plans, prefetch=prefetch, copy=copy, calls=calls, process=process)
        return _iterator.start_iteration(job, iterable)

    @abstractmethod
    def close(self) -> None:
        """Cancels the calls in flight, and makes later calls fail. Results stay valid."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _prepare_call(self, timeout: float | None) -> float:
        """Checks that this process can make a call, and returns the call's timeout in seconds."""

    @abstractmethod
    def _create_call_group(self) -> _Group:
        """Returns a group of calls that can be cancelled together, and that `close` cancels."""

    @abstractmethod
    def _run_plan(
        self,
        plan: Plan,
        inputs: _items.Inputs,
        offsets: bool,
        key_health: bool,
        timeout: float,
        calls: _Group | None = None,
    ) -> Result:
        """Runs one call, after `_prepare_call`. Without `calls`, only `close` cancels it."""
