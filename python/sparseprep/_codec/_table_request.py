"""Writes a `ProcessRequest` of tables. The native module serializes them, without the GIL."""

from typing import TYPE_CHECKING

from sparseprep._codec import _message
from sparseprep._codec._base_request import NO_SEGMENT, BaseRequest, encode_tokens
from sparseprep._errors import convert_failure
from sparseprep._installation import load_native_module
from sparseprep._plan import Plan
from sparseprep._shared_memory._segment import Memory, Segment

if TYPE_CHECKING:
    from sparseprep import _native

# A cell of one byte or less, such as a dictionary index, still gives an id and a length.
_RESULT_BYTES_PER_CELL = 12


class TableRequest(BaseRequest):
    """Takes tables that `trim_tables` returned."""

    def __init__(
        self, plan: Plan, tables: list["_native.Table"], *, offsets: bool, key_health: bool
    ) -> None:
        super().__init__(plan, offsets, key_health)
        self._tables = tables
        self._buffer_bytes = sum(table.count_bytes() for table in tables)
        self._segment_bytes = sum(table.count_shared_bytes() for table in tables)
        cell_count = sum(table.count_cells() for table in tables)
        self.initial_size_ratio += _RESULT_BYTES_PER_CELL * cell_count / self.shared_size

    @property
    def shared_size(self) -> int:
        # Small buffers stay inline, but the result's size is estimated from theirs too.
        return max(self._segment_bytes, self._buffer_bytes, 1)

    def compute_min_shared_bytes(self) -> int:
        return min(self._segment_bytes, self._buffer_bytes)

    def compute_min_inline_bytes(self, limit: int) -> int:
        return self._buffer_bytes

    def encode_shared(self, source: Segment, target: Segment) -> bytes:
        source.written_bytes = max(source.written_bytes, self._segment_bytes)
        return self._encode(source.memory, encode_tokens(source, target))

    def _encode_inline(self) -> bytes:
        return self._encode(NO_SEGMENT, b"")

    def _encode(self, segment: Memory, tokens: bytes) -> bytes:
        module = load_native_module()
        fields = module.encode_tables(self._tables, segment)
        if isinstance(fields, tuple):
            raise convert_failure(fields)
        return _message.join_pieces([self.settings, fields, tokens], module.allocate_bytes)
