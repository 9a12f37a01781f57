"""Joins a large message's pieces, writing each of its bytes once."""

import io
import mmap
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sparseprep._libc import load_libc

# glibc maps a block of this size separately each time, whatever its dynamic thresholds are.
_ALWAYS_MAPPED_BYTES = 32 * 2**20
# From Linux's <sys/mman.h>.
_MADV_HUGEPAGE = 14


@dataclass
class Cast:
    """An array that is converted directly into the message's buffer."""

    array: NDArray[Any]
    stored_dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.array.size * self.stored_dtype.itemsize

    def copy_to(self, destination: NDArray[np.uint8], /) -> None:
        destination.view(self.stored_dtype)[:] = self.array.ravel()


class DeferredPiece(Protocol):
    """Bytes that are produced directly in the message's buffer."""

    def __len__(self) -> int: ...
    def copy_to(self, destination: NDArray[np.uint8], /) -> None: ...


# A consecutive range of a message's bytes.
Piece: TypeAlias = bytes | memoryview | DeferredPiece


def join_pieces(pieces: Sequence[Piece], allocate: Callable[[int], bytes] = bytes) -> bytes:
    """`allocate` returns a new object of the given size, whose contents do not matter."""
    # grpcio sends only `bytes`. BytesIO can fill a `bytes` in place: it adopts the object
    # passed to it, and getvalue() returns that same object.
    size = sum(map(len, pieces))
    out = io.BytesIO(allocate(size))
    if size >= _ALWAYS_MAPPED_BYTES and sys.platform == "linux":
        _request_huge_pages(out.getbuffer())
    for piece in pieces:
        if isinstance(piece, bytes | memoryview):
            out.write(piece)
        else:
            size = len(piece)
            piece.copy_to(np.frombuffer(out.getbuffer(), np.uint8, size, out.tell()))
            out.seek(size, io.SEEK_CUR)
    return out.getvalue()


def _request_huge_pages(buffer: memoryview) -> None:
    """Advises huge pages for `buffer`, since a small page's fault takes longer than filling it."""
    start = np.frombuffer(buffer, np.uint8).ctypes.data
    page_offset = start % mmap.PAGESIZE
    load_libc().madvise(start - page_offset, page_offset + len(buffer), _MADV_HUGEPAGE)
