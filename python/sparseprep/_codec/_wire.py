"""The subset of the wire format that lets tensors bypass protobuf's message objects.

A message object copies a bytes field when it is set and again when it is serialized. For a
trainer's batch, that takes longer than the server's processing.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np

from sparseprep import _messages_pb2 as pb

DTYPES: dict[pb.DType, np.dtype[Any]] = {
    pb.DTYPE_INT32: np.dtype(np.int32),
    pb.DTYPE_INT64: np.dtype(np.int64),
    pb.DTYPE_FLOAT32: np.dtype(np.float32),
}

# Narrowest first.
ENCODINGS: dict[pb.Encoding, np.dtype[Any]] = {
    pb.ENCODING_UINT8: np.dtype("<u1"),
    pb.ENCODING_INT8: np.dtype("<i1"),
    pb.ENCODING_UINT16: np.dtype("<u2"),
    pb.ENCODING_INT16: np.dtype("<i2"),
    pb.ENCODING_INT32: np.dtype("<i4"),
    pb.ENCODING_UINT32: np.dtype("<u4"),
}

_MAX_VARINT_BYTES = 10
# Protobuf's wire types, which are a tag's low 3 bits. The other bits are the field number.
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = {_FIXED64: 8, _FIXED32: 4}


@cache
def get_stored_dtype(dtype: pb.DType, encoding: pb.Encoding) -> np.dtype[Any]:
    """Returns the dtype of the elements in `Tensor.raw`."""
    if encoding == pb.ENCODING_PLAIN:
        return DTYPES[dtype].newbyteorder("<")
    return ENCODINGS[encoding]


@lru_cache(maxsize=4096)
def encode_field_header(number: int, size: int) -> bytes:
    """Returns the tag and length prefix for the `size` bytes of a message or bytes field."""
    header = bytearray()
    for value in (number << 3 | _DELIMITED, size):
        while value > 0x7F:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header)


def make_fixed64_tag(number: int) -> int:
    return number << 3 | _FIXED64


def read_field(data: bytes, offset: int, limit: int) -> tuple[int, int, int] | None:
    """Returns the number of the field at `offset`, and its contents' start and end offsets.

    Returns None for a group, an unknown wire type or a field that does not end by `limit`.
    """
    tag, start = _read_varint(data, offset, limit)
    wire_type = tag & 7
    if wire_type == _DELIMITED:
        size, start = _read_varint(data, start, limit)
    elif wire_type == _VARINT:
        size = _read_varint(data, start, limit)[1] - start
    elif wire_type in _FIXED_SIZES:
        size = _FIXED_SIZES[wire_type]
    else:
        return None
    return (tag >> 3, start, start + size) if start + size <= limit else None


def _read_varint(data: bytes, offset: int, limit: int) -> tuple[int, int]:
    """Returns the value and its end offset, which exceeds `limit` if the varint is invalid."""
    if offset < limit and data[offset] <= 0x7F:
        return data[offset], offset + 1
    value = 0
    for index, byte in enumerate(data[offset : min(offset + _MAX_VARINT_BYTES, limit)]):
        value |= (byte & 0x7F) << 7 * index
        if byte <= 0x7F:
            return value, offset + index + 1
    return 0, limit + 1
