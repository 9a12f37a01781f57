"""Reuses the memory of large results, because a page fault costs more than filling the page."""

import os
import threading
import weakref
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

# malloc reuses smaller blocks by itself.
_MIN_POOLED_BYTES = 128 * 1024
_MAX_POOL_BYTES = 256 * 2**20
# A block that this many consecutive allocations have not used is evicted.
_MAX_IDLE_ALLOCATIONS = 128


def view_as_writable(data: bytes) -> NDArray[np.uint8]:
    """Takes over the memory of `data`, which nothing else may read afterwards.

    grpcio returns a message only as `bytes`. NumPy reuses the `bytes` of a pickle in the same way.
    """
    interface = np.frombuffer(data, np.uint8).__array_interface__
    address, _ = interface["data"]
    owner = SimpleNamespace(data=data, __array_interface__=interface | {"data": (address, False)})
    return np.asarray(owner)


@dataclass(eq=False)
class _Block:
    memory: memoryview
    # Every view of this array keeps the array alive, so the block is free once it is collected.
    array: weakref.ref[NDArray[Any]]
    # The pool's allocation count when the block was last used.
    last_allocation: int


class BufferPool:
    """A thread-safe pool of array memory. An evicted block is freed with its last array."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks: list[_Block] = []  # The most recently used is last.
        self._allocation_count = 0
        # A result allocates when it widens an array, which may be after `clear`, or in a forked
        # child whose copy of the lock is held. Neither uses the pool.
        self._active_pid: int | None = os.getpid()

    def allocate(self, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Like `numpy.empty`."""
        size = count * dtype.itemsize
        if not _MIN_POOLED_BYTES <= size <= _MAX_POOL_BYTES or self._active_pid != os.getpid():
            return np.empty(count, dtype)
        with self._lock:
            # The margin lets slightly larger results reuse the block.
            memory = self._take_free_block(size) or np.empty(size + size // 8, np.uint8).data
            array = np.frombuffer(memory, dtype, count)
            self._allocation_count += 1
            self._blocks.append(_Block(memory, weakref.ref(array), self._allocation_count))
            self._evict_blocks()
        return array

    def clear(self) -> None:
        """Frees the unused blocks, and stops pooling."""
        self._active_pid = None
        self._blocks = []

    def _take_free_block(self, size: int) -> memoryview | None:
        blocks = self._blocks
        for block in reversed(blocks):
            # A block over 1.5 times `size` would waste too much memory.
            if size <= len(block.memory) <= size + size // 2 and block.array() is None:
                blocks.remove(block)
                return block.memory
        return None

    def _evict_blocks(self) -> None:
        blocks = self._blocks
        pool_bytes = sum(len(block.memory) for block in blocks)
        while blocks and (
            pool_bytes > _MAX_POOL_BYTES
            or self._allocation_count - blocks[0].last_allocation > _MAX_IDLE_ALLOCATIONS
        ):
            pool_bytes -= len(blocks.pop(0).memory)
