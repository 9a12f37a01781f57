"""Writes a `ProcessRequest` of batches, with its tensors in the message or in shared memory.

Encoding proceeds field by field rather than batch by batch, so that hundreds of small batches share
each NumPy call. With the native module, `NativeRequest` replaces this encoding.
"""

import struct
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache, partial
from itertools import accumulate, pairwise, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparseprep import _messages_pb2 as pb
from sparseprep._batch import Batch
from sparseprep._codec import _message, _narrow, _wire
from sparseprep._codec._base_request import UNSIGNED_KEYS_REVISION, BaseRequest, encode_tokens
from sparseprep._codec._message import Cast, Piece
from sparseprep._codec._scalar_fields import encode_scalar_fields, encode_scalars
from sparseprep._plan import Plan
from sparseprep._shared_memory._segment import Memory, Segment

_TENSOR_NAMES = ("lengths", "values", "weights", "strides", "inverse_indices")
# The getter of each of a batch's arrays, by its protobuf field number.
_TENSOR_FIELDS = {
    pb.Batch.DESCRIPTOR.fields_by_name[name].number: attrgetter(name) for name in _TENSOR_NAMES
}
_get_tensors = attrgetter(*_TENSOR_NAMES)
_get_unsigned_keys = attrgetter("unsigned_keys")
_WIRE_DTYPES = {dtype: wire_dtype for wire_dtype, dtype in _wire.DTYPES.items()}
_BATCHES = pb.ProcessRequest.BATCHES_FIELD_NUMBER
_RAW, _SHARED = pb.Tensor.RAW_FIELD_NUMBER, pb.Tensor.SHARED_FIELD_NUMBER
_SHARED_ALIGNMENT_BYTES = 64

# A `SharedRange`: each field's tag, then its value.
_RANGE = struct.Struct("<BQBQ")
_OFFSET_TAG = _wire.make_fixed64_tag(pb.SharedRange.OFFSET_FIELD_NUMBER)
_SIZE_TAG = _wire.make_fixed64_tag(pb.SharedRange.SIZE_FIELD_NUMBER)

# Arrays with fewer elements are concatenated first: that costs less than a NumPy call for each.
_MIN_LARGE_ARRAY_SIZE = 32768
# `_Column.min_width` reads at most this many elements.
_WIDTH_SAMPLE_COUNT = 256


class _Column(NamedTuple):
    """The arrays of one dtype that the batches at `batch_indices` have in one field."""

    field_number: int
    dtype: np.dtype[Any]
    batch_indices: Sequence[int]
    arrays: list[NDArray[Any]]
    # Each array's offset in their concatenation, then the total size.
    offsets: list[int]

    @property
    def is_small(self) -> bool:
        """Whether the arrays are small on average."""
        return self.offsets[-1] < _MIN_LARGE_ARRAY_SIZE * len(self.arrays)

    @property
    def holds_ids(self) -> bool:
        return self.field_number == pb.Batch.VALUES_FIELD_NUMBER

    @property
    def min_width(self) -> int:
        """A lower bound on the bytes of each encoded element, from a sample of the elements."""
        elements = max(self.arrays, key=len).ravel()
        return _compute_encoded_itemsize([elements[:: elements.size // _WIDTH_SAMPLE_COUNT + 1]])


class Request(BaseRequest):
    """A request of batches."""

    def __init__(
        self, plan: Plan, batches: Sequence[Batch], *, offsets: bool, key_health: bool = False
    ) -> None:
        super().__init__(plan, offsets, key_health)
        self._batches = batches
        self.omits_keys = len(batches) > 1
        if any(map(_get_unsigned_keys, batches)):
            self.plan_revision = max(self.plan_revision, UNSIGNED_KEYS_REVISION)

    @property
    def shared_size(self) -> int:
        return self._plain_size

    @cached_property
    def _plain_size(self) -> int:
        if len(self._batches) == 1:  # A small request may never need its columns.
            arrays = _get_tensors(self._batches[0])
            return _SHARED_ALIGNMENT_BYTES + sum(
                [array.nbytes + _SHARED_ALIGNMENT_BYTES for array in arrays if array is not None]
            )
        return _SHARED_ALIGNMENT_BYTES + sum(
            [
                column.offsets[-1] * column.dtype.itemsize + _SHARED_ALIGNMENT_BYTES
                for column in self._columns
            ]
        )

    @cached_property
    def _columns(self) -> list[_Column]:
        return _group_columns(self._batches)

    def compute_min_shared_bytes(self) -> int:
        """A lower bound on the bytes that `encode_shared` writes. It reads few elements."""
        # Shared memory narrows only large arrays, and only to int32, which has 4 bytes.
        return sum(
            column.offsets[-1]
            * (column.dtype.itemsize if column.is_small else max(column.min_width, 4))
            for column in self._columns
        )

    def compute_min_inline_bytes(self, limit: int) -> int:
        """A lower bound on the size of `encode_inline`, computed without copying elements.

        It reads every element only if needed to decide whether the tensors exceed `limit`.
        """
        size = sum(column.offsets[-1] * column.min_width for column in self._columns)
        if size > limit or self.shared_size <= limit:
            return size
        return sum(
            column.offsets[-1] * _compute_encoded_itemsize(column.arrays)
            for column in self._columns
        )

    def _encode_inline(self) -> bytes:
        if len(self._batches) == 1:
            batch = self._batches[0]
            if (
                batch.values.size < _MIN_LARGE_ARRAY_SIZE
                and batch.lengths.size < _MIN_LARGE_ARRAY_SIZE
            ):
                return self._encode_small_batch(batch)
        parts = [
            (column.batch_indices, part)
            for column in self._columns
            for part in _encode_inline_column(column)
        ]
        pieces = self._order_pieces(parts)
        if all(column.is_small for column in self._columns):
            return b"".join(pieces)  # type: ignore[arg-type]
        return _message.join_pieces(pieces)

    def encode_shared(self, source: Segment, target: Segment) -> bytes:
        parts = []
        end = 0
        for column in self._columns:
            aligned_offset = end + -end % _SHARED_ALIGNMENT_BYTES
            part, end = _copy_shared_column(column, source.memory, aligned_offset)
            parts.append((column.batch_indices, part))
        source.written_bytes = max(source.written_bytes, end)
        pieces = [*self._order_pieces(parts), encode_tokens(source, target)]
        return b"".join(pieces)  # type: ignore[arg-type]

    def _encode_small_batch(self, batch: Batch) -> bytes:
        """Encodes one small batch directly, since grouping it into columns would cost more."""
        scalars = encode_scalars(batch)
        pieces: list[Any] = [scalars]  # Bytes and contiguous arrays.
        size = len(scalars)
        for field_number, get_array in _TENSOR_FIELDS.items():
            if (array := get_array(batch)) is not None:
                dtype, encoding = (
                    _WIRE_DTYPES[array.dtype],
                    _narrow.find_narrowest_encoding([array]),
                )
                raw = array.astype(_wire.get_stored_dtype(dtype, encoding), copy=False)
                header = _encode_tensor_header(field_number, dtype, encoding, _RAW, raw.nbytes)
                pieces += header, raw
                size += len(header) + raw.nbytes
        return b"".join([self.settings, _wire.encode_field_header(_BATCHES, size), *pieces])

    def _order_pieces(self, parts: Sequence[tuple[Sequence[int], Sequence[Piece]]]) -> list[Piece]:
        """Returns the message's pieces, batch by batch.

        Each of `parts` has the indices of some batches, and one piece for each of those batches.
        """
        # One row for each part and one column for each batch. The message is its transpose.
        table: list[Sequence[Piece]] = [encode_scalar_fields(self._batches, self.omits_keys)]
        for batch_indices, pieces in parts:
            if len(batch_indices) < len(self._batches):
                by_batch = dict(zip(batch_indices, pieces, strict=True))
                pieces = [by_batch.get(index, b"") for index in range(len(self._batches))]
            table.append(pieces)
        sizes = map(sum, zip(*[map(len, pieces) for pieces in table], strict=True))
        table.insert(0, list(map(_wire.encode_field_header, repeat(_BATCHES), sizes)))
        # The loop overwrites every element but the first.
        message: list[Piece] = [self.settings] * (1 + len(table) * len(self._batches))
        for slot, pieces in enumerate(table, 1):
            message[slot :: len(table)] = pieces
        return message


def _group_columns(batches: Sequence[Batch]) -> list[_Column]:
    columns = []
    for field_number, get_array in _TENSOR_FIELDS.items():
        arrays = list(map(get_array, batches))
        batch_indices: Sequence[int] = range(len(arrays))
        dtypes = {None if array is None else array.dtype for array in arrays}
        for dtype in dtypes - {None}:
            selected = arrays
            if len(dtypes) > 1:
                batch_indices = [
                    i for i, a in enumerate(arrays) if a is not None and a.dtype == dtype
                ]
                selected = [arrays[i] for i in batch_indices]
            offsets = [0, *accumulate([array.size for array in selected])]
            columns.append(
                _Column(field_number, selected[0].dtype, batch_indices, selected, offsets)
            )
    return columns


def _compute_encoded_itemsize(arrays: Sequence[NDArray[Any]]) -> int:
    return _wire.get_stored_dtype(
        _WIRE_DTYPES[arrays[0].dtype], _narrow.find_narrowest_encoding(arrays)
    ).itemsize


def _encode_inline_column(column: _Column) -> tuple[Sequence[Piece], Sequence[Piece]]:
    """Returns each array's field header, and its elements in the narrowest encoding."""
    arrays = column.arrays
    if column.is_small and len(arrays) > 1:
        # This has less overhead per array than np.concatenate.
        arrays = [np.frombuffer(b"".join(arrays), column.dtype)]  # type: ignore[arg-type]
    encoding = _narrow.find_narrowest_encoding(arrays)
    stored_dtype = _wire.get_stored_dtype(_WIRE_DTYPES[column.dtype], encoding)
    elements: Sequence[Piece]
    if column.is_small:
        joined = arrays[0].astype(stored_dtype, copy=False).ravel().view(np.uint8).data
        width = stored_dtype.itemsize
        elements = [joined[start * width : end * width] for start, end in pairwise(column.offsets)]
    else:
        elements = [Cast(array, stored_dtype) for array in arrays]
    header = partial(
        _encode_tensor_header, column.field_number, _WIRE_DTYPES[column.dtype], encoding, _RAW
    )
    return list(map(header, map(len, elements))), elements


def _copy_shared_column(column: _Column, memory: Memory, offset: int) -> tuple[list[bytes], int]:
    """Copies the arrays to `memory[offset:]`. Returns the encoded fields and the end offset."""
    count = column.offsets[-1]
    wire_dtype = _WIRE_DTYPES[column.dtype]
    # Narrowing a large array takes no longer than copying it, and the server then reads less.
    if (
        not column.is_small
        and column.dtype == np.int64
        and _narrow.copy_as_int32(column.arrays, memory[offset : offset + 4 * count].view(np.int32))
    ):
        encoding, width = pb.ENCODING_INT32, 4
    else:
        encoding, width = pb.ENCODING_PLAIN, column.dtype.itemsize
        target = memory[offset : offset + width * count].view(column.dtype)
        np.concatenate(column.arrays, axis=None, out=target)
    header = _encode_tensor_header(column.field_number, wire_dtype, encoding, _SHARED, _RANGE.size)
    fields = [
        header + _RANGE.pack(_OFFSET_TAG, offset + start * width, _SIZE_TAG, (end - start) * width)
        for start, end in pairwise(column.offsets)
    ]
    return fields, offset + count * width


@lru_cache(maxsize=4096)
def _encode_tensor_header(
    field_number: int, dtype: pb.DType, encoding: pb.Encoding, last_field: int, size: int
) -> bytes:
    """Encodes a batch's tensor field, up to the `size` bytes of the tensor's `last_field`."""
    header = _encode_format(dtype, encoding) + _wire.encode_field_header(last_field, size)
    return _wire.encode_field_header(field_number, len(header) + size) + header


@cache
def _encode_format(dtype: pb.DType, encoding: pb.Encoding) -> bytes:
    return pb.Tensor(dtype=dtype, encoding=encoding).SerializeToString()
