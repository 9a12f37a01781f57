"""Writes a `ProcessRequest` of batches with the native module, if the installation has it."""

from functools import cache
from typing import TYPE_CHECKING

from sparseprep._batch import Batch
from sparseprep._codec import _message
from sparseprep._codec._base_request import NO_SEGMENT, encode_tokens
from sparseprep._codec._request import Request
from sparseprep._errors import Error, convert_failure
from sparseprep._installation import load_native_module
from sparseprep._plan import Plan
from sparseprep._shared_memory._segment import Memory, Segment

if TYPE_CHECKING:
    from sparseprep import _native


@cache
def has_native_module() -> bool:
    try:
        load_native_module()
    except Error:
        return False
    return True


class NativeRequest(Request):
    """Encodes each tensor in one pass, with no Python code for each batch."""

    def __init__(
        self,
        plan: Plan,
        batches: list[Batch],
        pool: "_native.BufferPool",
        *,
        offsets: bool,
        key_health: bool = False,
    ) -> None:
        super().__init__(plan, batches, offsets=offsets, key_health=key_health)
        self._pool = pool
        self._module = load_native_module()
        self._batch_list: _native.BatchList = self._module.BatchList(batches)

    @property
    def shared_size(self) -> int:
        return max(self._batch_list.shared_bytes, 1)

    def compute_min_shared_bytes(self) -> int:
        return sum(
            column.offsets[-1] * max(column.min_width, 4 if column.holds_ids else 1)
            for column in self._columns
        )

    def encode_shared(self, source: Segment, target: Segment) -> bytes:
        fields = self._encode_batches(source.memory)
        source.written_bytes = max(source.written_bytes, fields.written_bytes)
        return _message.join_pieces([self.settings, fields, encode_tokens(source, target)])

    def _encode_inline(self) -> bytes:
        def encode(*, defer_narrowing: bool) -> bytes:
            fields = self._encode_batches(NO_SEGMENT, defer_narrowing)
            return _message.join_pieces([self.settings, fields], self._module.allocate_bytes)

        try:
            return encode(defer_narrowing=True)
        except OverflowError:  # A sample of the ids fits in 32 bits, but another id does not.
            pass
        return encode(defer_narrowing=False)

    def _encode_batches(
        self, segment: Memory, defer_narrowing: bool = False
    ) -> "_native.InputFields":
        fields = self._batch_list.encode(segment, not self.omits_keys, defer_narrowing, self._pool)
        if isinstance(fields, tuple):
            raise convert_failure(fields)
        return fields
