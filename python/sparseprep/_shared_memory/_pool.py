"""One client's shared-memory segments, and the rules for reusing them."""

import os
import threading
import weakref

from sparseprep._buffers import BufferPool
from sparseprep._shared_memory._registration import Registration
from sparseprep._shared_memory._segment import Memory, Segment

# The C++ client has the same constants. The segment count and the pool's size are below the
# server's limits for one connection.
_MAX_SEGMENTS = 48
_MAX_POOL_BYTES = 12 * 2**30
_MAX_SEGMENT_BYTES = _MAX_POOL_BYTES // 2
# Added to a new segment's size, so that larger calls can reuse it.
_SEGMENT_SLACK_BYTES = 2**20
# Limits a headroom of three times the size, so that `_MAX_SEGMENTS` segments fit in the pool.
_MAX_TRIPLE_HEADROOM_BYTES = 64 * 2**20

# A segment that this many consecutive calls have not used is evicted.
_MAX_IDLE_CALLS = 64

# Copying a smaller result costs less than dedicating a segment to it.
_MIN_ZERO_COPY_BYTES = 2**20

# Results are copied once this process holds this many bytes of them in shared memory. The server
# wrote those pages, so they are charged to its cgroup.
_MAX_EXPORTED_BYTES = 256 * 2**20

# A server that takes longer to register a segment is treated as unresponsive.
_REGISTRATION_TIMEOUT_SECONDS = 1.0


class _Export:
    """A result in shared memory that the caller may still hold."""

    def __init__(self, array: Memory) -> None:
        self.array = weakref.ref(array)


class SegmentPool:
    """Segments that are registered with the server at a Unix socket. Thread-safe.

    A segment is busy from `acquire` to `release`, and exported while a result views it. It is
    reused only when it is neither.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._lock = threading.RLock()
        self._registration: Registration | None = None
        self._segments: list[Segment] = []  # The most recently acquired is last.
        self._call_count = 0
        self._is_closed = False
        with _pools_lock:
            _pools.add(self)

    def count_call(self) -> None:
        """Evicts idle segments. Calls that use no shared memory count too."""
        with self._lock:
            self._call_count += 1
            while self._segments:
                oldest = self._segments[0]
                if oldest.is_busy or self._call_count - oldest.last_call <= _MAX_IDLE_CALLS:
                    break
                self._evict_segment(oldest)

    def acquire(self, purpose: str, size: int, timeout: float) -> Segment | None:
        """Returns a segment of at least `size` bytes, or None if none is available.

        `purpose` is "request" or "result", and a segment is reused only for the same purpose.

        Raises:
            TimeoutError: The server did not respond.
        """
        with self._lock:
            if self._registration and not self._registration.is_usable():
                self._disconnect()
            segment = self._take_free_segment(purpose, size) or self._create_segment(
                size, min(timeout, _REGISTRATION_TIMEOUT_SECONDS)
            )
            if segment:
                segment.purpose, segment.last_call = purpose, self._call_count
                segment.is_busy = True
                self._segments.append(segment)
            return segment

    def export_or_copy(self, segment: Segment, size: int, buffers: BufferPool) -> Memory:
        """Returns the first `size` bytes of a busy segment, as memory that the caller may keep."""
        segment.written_bytes = max(segment.written_bytes, size)
        with self._lock:
            # An export retains all of the segment's written pages, so the result must fill a third
            # of them. `_take_free_segment` requires about half, so a reused segment qualifies.
            is_worth_exporting = size >= max(_MIN_ZERO_COPY_BYTES, segment.written_bytes // 3)
            if is_worth_exporting and segment in self._segments and _can_export():
                memory = segment.export_view()
                _exported_bytes[_Export(memory)] = segment.written_bytes
                return memory
        memory = buffers.allocate(size, segment.memory.dtype)
        memory[:] = segment.memory[:size]
        return memory

    def release(self, segment: Segment, *, is_reusable: bool) -> None:
        """`is_reusable` must be false if the server may still access the segment."""
        with self._lock:
            segment.is_busy = False
            if not is_reusable and segment in self._segments:
                self._evict_segment(segment)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._disconnect()

    def _take_free_segment(self, purpose: str, size: int) -> Segment | None:
        # Skip a segment that uses far more memory than this call needs.
        max_written_bytes = size + max(size, _MIN_ZERO_COPY_BYTES)
        # The most recently used segment is the most likely to be in a CPU cache.
        for segment in reversed(self._segments):
            fits = segment.size >= size and segment.written_bytes <= max_written_bytes
            is_free = not segment.is_busy and not segment.is_exported
            if fits and is_free and segment.purpose == purpose:
                self._segments.remove(segment)
                return segment
        return None

    def _create_segment(self, size: int, timeout: float) -> Segment | None:
        # Unwritten pages use no memory. A result's one-byte lengths may need four in the next call.
        size += max(size // 4, min(3 * size, _MAX_TRIPLE_HEADROOM_BYTES)) + _SEGMENT_SLACK_BYTES
        if self._is_closed or timeout <= 0 or not self._reserve_capacity(size):
            return None
        try:
            self._registration = self._registration or Registration(self._path, timeout)
            segment = Segment(size)
            segment.token = self._registration.register_segment(segment.fd, timeout) or b""
        except BaseException as error:
            self._disconnect()  # The server's next response could belong to this failed request.
            if isinstance(error, TimeoutError) or not isinstance(error, OSError):
                raise
            return None
        return segment if segment.token else None

    def _reserve_capacity(self, size: int) -> bool:
        """Evicts segments until a new one of `size` bytes fits. Returns False on failure."""
        if size > _MAX_SEGMENT_BYTES:
            return False
        evictable = [segment for segment in self._segments if not segment.is_busy]
        while (
            len(self._segments) >= _MAX_SEGMENTS
            or sum(segment.size for segment in self._segments) + size > _MAX_POOL_BYTES
        ):
            if not evictable:
                return False
            self._evict_segment(evictable.pop(0))
        return True

    def _evict_segment(self, segment: Segment) -> None:
        self._segments.remove(segment)
        segment.close()
        if self._registration:
            self._registration.unregister_segment(segment.token)

    def _disconnect(self) -> None:
        if self._registration:
            self._registration.close()
            self._registration = None
        for segment in self._segments[:]:
            self._evict_segment(segment)

    def _prepare_for_fork(self) -> None:
        """Makes results copy-on-write, so that neither process can change the other's."""
        self._lock.acquire()
        for segment in [segment for segment in self._segments if segment.is_exported]:
            self._evict_segment(segment)

    def _resume_after_fork(self, *, is_child: bool) -> None:
        if is_child:
            self._lock = threading.RLock()
            self._disconnect()
        else:
            self._lock.release()


def _can_export() -> bool:
    """Whether the exports that callers still hold total less than `_MAX_EXPORTED_BYTES`."""
    for export in [entry for entry in _exported_bytes.copy() if entry.array() is None]:
        _exported_bytes.pop(export, None)
    return sum(_exported_bytes.copy().values()) < _MAX_EXPORTED_BYTES


def _lock_pools_before_fork() -> None:
    _pools_lock.acquire()
    _locked_pools[:] = _pools
    for pool in _locked_pools:
        pool._prepare_for_fork()


def _unlock_pools_after_fork(*, is_child: bool) -> None:
    while _locked_pools:
        _locked_pools.pop()._resume_after_fork(is_child=is_child)
    _pools_lock.release()


# Shared by all pools, since results outlive their client.
_exported_bytes: dict[_Export, int] = {}
_pools: weakref.WeakSet[SegmentPool] = weakref.WeakSet()
_pools_lock = threading.Lock()
_locked_pools: list[SegmentPool] = []
os.register_at_fork(
    before=_lock_pools_before_fork,
    after_in_parent=lambda: _unlock_pools_after_fork(is_child=False),
    after_in_child=lambda: _unlock_pools_after_fork(is_child=True),
)
