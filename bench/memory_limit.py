"""The memory limit of a case: the time that libc takes to read and write as many bytes."""

import ctypes
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bench.job import Plan
from bench.timing import Candidate
from bench.workloads import Batch, Request

_libc = ctypes.CDLL(None)
_libc.memchr.argtypes = _libc.memset.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t)
_libc.memcpy.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def _count_batch_read_bytes(plan: Plan, batch: Batch) -> int:
    lengths, weights = batch.lengths, batch.weights
    for stage in plan.stages:
        if stage["op"] == "select":
            is_selected = np.isin(list(plan.tables), stage["keys"])
            lengths = lengths.reshape(len(plan.tables), -1)[is_selected]
        elif stage["op"] == "truncate":
            lengths = np.minimum(lengths, stage["limit"])
        elif stage["op"] == "partition" and stage["shards"] == 1:
            weights = None  # The result shares them.
    id_bytes = sum(each.itemsize for each in (batch.values, weights) if each is not None)
    row_tensors = (batch.lengths, batch.strides, batch.inverse_indices)
    return int(lengths.sum()) * id_bytes + sum(t.nbytes for t in row_tensors if t is not None)


def count_read_bytes(plan: Plan, request: Request) -> int:
    """Returns the size of `request`, without the ids and weights that the plan never reads."""
    return sum(_count_batch_read_bytes(plan, batch) for batch in request)


def _allocate(size: int) -> tuple[NDArray[np.uint8], int]:
    """Returns a buffer with no zero byte, so that memchr reads all of it, and its address."""
    buffer = np.ones(size, np.uint8)
    return buffer, buffer.ctypes.data


def create_candidate(read_bytes: int, written_bytes: int, input_count: int) -> Candidate:
    """Copies the smaller of the two sizes, and reads or writes the remainder of the larger.

    Like the engine, it cycles through `input_count` inputs and reuses one output buffer.
    """
    copied_bytes, destination = min(read_bytes, written_bytes), _allocate(written_bytes)

    def transfer(source: tuple[NDArray[np.uint8], int]) -> None:
        if copied_bytes:
            _libc.memcpy(destination[1], source[1], copied_bytes)
        if read_bytes > copied_bytes:
            _libc.memchr(source[1] + copied_bytes, 0, read_bytes - copied_bytes)
        elif written_bytes > copied_bytes:
            _libc.memset(destination[1] + copied_bytes, 1, written_bytes - copied_bytes)

    return Candidate([partial(transfer, _allocate(read_bytes)) for _ in range(input_count)])
