"""A block of memory that this process shares with the server."""

import ctypes
import fcntl
import mmap
import os
import weakref
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from sparseprep._libc import load_libc

Memory: TypeAlias = NDArray[np.uint8]

# Many Python builds lack these Linux constants, and `os.memfd_create`.
_MAP_FIXED = 0x10
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK = 1033, 2


class _Memfd:
    """Closes its descriptor when it is collected, even after an interrupt in the constructor."""

    def __init__(self) -> None:
        self._fds: list[int] = []
        self.close = weakref.finalize(self, _close_descriptors, self._fds)
        self.close.atexit = False  # Other exit handlers may still use the descriptor.
        # Python raises an interrupt only between bytecodes, and `extend(map())` runs none between
        # creating the descriptor and storing it, so the descriptor cannot leak.
        flags = _MFD_CLOEXEC | _MFD_ALLOW_SEALING
        self._fds.extend(map(load_libc().memfd_create, [b"sparseprep"], [flags]))
        if self.fd < 0:
            raise OSError(ctypes.get_errno(), "cannot create shared memory")

    @property
    def fd(self) -> int:
        return self._fds[0]


def _close_descriptors(fds: list[int]) -> None:
    for fd in fds:
        if fd >= 0:
            os.close(fd)


class Segment:
    """A mapped memfd. The mapping lasts as long as this object or any array that views it.

    Attributes:
        token: The server's identifier for the segment, once it is registered.
        written_bytes: The highest end offset written. Pages beyond that offset use no memory.
        purpose: "request" or "result". Reuse for one purpose keeps `written_bytes` close to the
            size that each call needs.
        is_busy: Whether a call is using it.
        last_call: The pool's call count when the segment was last acquired.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.token = b""
        self.written_bytes = 0
        self.purpose = ""
        self.is_busy = False
        self.last_call = 0
        self._exported_view: weakref.ref[Memory] | None = None
        self._file = _Memfd()
        os.ftruncate(self.fd, size)
        fcntl.fcntl(self.fd, _F_ADD_SEALS, _F_SEAL_SHRINK)
        # `mmap.mmap(fd)` would duplicate the descriptor. Instead, an anonymous mapping reserves the
        # address range, and `_map_file` maps the memfd over it.
        self.mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE)
        self.memory: Memory = np.frombuffer(self.mapping, np.uint8)
        self._map_file(mmap.MAP_SHARED)

    @property
    def fd(self) -> int:
        return self._file.fd

    @property
    def is_exported(self) -> bool:
        return self._exported_view is not None and self._exported_view() is not None

    def export_view(self) -> Memory:
        """Returns a new array over the memory. `is_exported` is true while any view of it lives."""
        memory = np.frombuffer(self.mapping, np.uint8)
        self._exported_view = weakref.ref(memory)
        return memory

    def close(self) -> None:
        """Closes the descriptor. Exported arrays become copy-on-write, with no copy."""
        if self.is_exported:
            self._map_file(mmap.MAP_PRIVATE)
        self._file.close()

    def _map_file(self, sharing: int) -> None:
        start = self.memory.ctypes.data
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        if (
            load_libc().mmap(start, self.size, protection, sharing | _MAP_FIXED, self.fd, 0)
            != start
        ):
            raise OSError(ctypes.get_errno(), "cannot map shared memory")
