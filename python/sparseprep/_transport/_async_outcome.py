"""Passes a function's outcome, its (result, exception), from a worker thread to a coroutine."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from sparseprep._transport import _workers

_T = TypeVar("_T")


class AsyncOutcome:
    """A single outcome, for the event loop that is running when it is constructed."""

    def __init__(self) -> None:
        # An error's traceback refers to this object. To avoid a reference cycle that would retain
        # the request, the future's result is a list, from which `get_result` removes the outcome.
        self._future: asyncio.Future[list[_workers.Outcome]]
        self._future = asyncio.get_running_loop().create_future()

    def put(self, outcome: _workers.Outcome, /) -> None:
        """Thread-safe. Discards `outcome` if the waiting task is cancelled or its loop closed."""
        with contextlib.suppress(RuntimeError):
            self._future.get_loop().call_soon_threadsafe(self._resolve_future, [outcome])

    async def get_result(self) -> Any:
        """Returns the function's return value, or raises its exception."""
        result, error = (await self._future).pop()
        if error is None:
            return result
        try:
            raise error
        finally:
            del error

    def _resolve_future(self, outcomes: list[_workers.Outcome]) -> None:
        if not self._future.done():
            self._future.set_result(outcomes)


async def run_in_thread(function: Callable[[], _T]) -> _T:
    """Like `asyncio.to_thread`, without the loop's default executor."""
    outcome = AsyncOutcome()
    _workers.submit(function, outcome)
    result: _T = await outcome.get_result()
    return result
