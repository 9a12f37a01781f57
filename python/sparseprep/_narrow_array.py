"""Arrays that arrive narrower than their documented dtype, and are widened when first read."""

import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Takes an element count and a dtype, and returns an uninitialized array.
Allocate: TypeAlias = Callable[[int, np.dtype[Any]], NDArray[Any]]

# The narrow dtype of lengths, which are int32, and of int64 ids, each with its wide dtype.
WIDE_DTYPES: dict[np.dtype[Any], np.dtype[Any]] = {
    np.dtype(np.uint8): np.dtype(np.int32),
    np.dtype(np.int32): np.dtype(np.int64),
}

# An array with fewer elements is widened in one step, which costs less than one step per shard.
_MIN_PARTLY_WIDENED_ELEMENTS = 16384


class NarrowArray:
    """A result's array. Its shards and the result itself share one wide copy. Thread-safe.

    Each element is widened at most once, so a caller's writes to the wide copy are never lost.
    """

    __slots__ = ("_allocate", "_is_complete", "_locks", "_wide", "_widened_ranges", "stored")

    def __init__(self, stored: NDArray[Any], allocate: Allocate = np.empty) -> None:
        self.stored = stored
        self._allocate = allocate
        self._locks: dict[int, threading.Lock] = {}
        self._wide: NDArray[Any] | None = None
        self._widened_ranges: set[tuple[int, int]] = set()
        self._is_complete = False

    def widen(self) -> NDArray[Any]:
        with self._get_lock():
            wide = self._allocate_once()
            if not self._is_complete:
                offset = 0
                for start, end in sorted(self._widened_ranges):
                    wide[offset:start] = self.stored[offset:start]
                    offset = end
                wide[offset:] = self.stored[offset:]
                self._is_complete = True
            return wide

    def widen_range(self, start: int, end: int) -> NDArray[Any]:
        """Returns a view of the wide copy. Any two ranges must be equal or disjoint."""
        if self._is_complete and self._wide is not None:
            return self._wide[start:end]
        if self.stored.size < _MIN_PARTLY_WIDENED_ELEMENTS:
            return self.widen()[start:end]
        with self._get_lock():
            view = self._allocate_once()[start:end]
            if not self.is_range_widened(start, end):
                view[:] = self.stored[start:end]
                self._widened_ranges.add((start, end))
            return view

    def is_range_widened(self, start: int, end: int) -> bool:
        return self._is_complete or (start, end) in self._widened_ranges

    def is_widened(self) -> bool:
        """Whether any part was widened. The caller may have modified that part since."""
        return self._wide is not None

    def _get_lock(self) -> threading.Lock:
        """A forked child has its own, because another thread may have held the parent's."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _allocate_once(self) -> NDArray[Any]:
        """Requires the lock. Pages that no shard writes use no memory."""
        if self._wide is None:
            stored = self.stored
            wide = self._allocate(stored.size, WIDE_DTYPES[stored.dtype])
            self._wide = wide.reshape(stored.shape)
        return self._wide


class NarrowSlice(NamedTuple):
    """One shard's range of a `NarrowArray`."""

    array: NarrowArray
    start: int
    end: int

    @property
    def stored(self) -> NDArray[Any]:
        return self.array.stored[self.start : self.end]

    def widen(self) -> NDArray[Any]:
        return self.array.widen_range(self.start, self.end)

    def is_widened(self) -> bool:
        return self.array.is_range_widened(self.start, self.end)
