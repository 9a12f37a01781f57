"""Finds the narrowest encoding for an array's elements."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparseprep import _messages_pb2 as pb
from sparseprep._codec import _wire

# This many elements stay in the L2 cache from one NumPy call to the next.
_CHUNK_SIZE = 65536


def find_narrowest_encoding(arrays: Sequence[NDArray[Any]]) -> pb.Encoding:
    """Returns the narrowest encoding for all elements of `arrays`, which have one dtype."""
    dtype = arrays[0].dtype
    if dtype.kind == "f":
        return pb.ENCODING_PLAIN
    magnitude_mask, has_negative = 0, False
    for array in arrays:
        # Each encoding's limit is a power of two, so a bitwise OR bounds nonnegative elements.
        if (magnitude := _reduce_bitwise_or(array)) < 0:
            magnitude, has_negative = max(~int(array.min()), int(array.max())), True
        magnitude_mask |= magnitude
    return _select_encoding(magnitude_mask.bit_length(), has_negative, dtype.itemsize)


@cache
def _select_encoding(bit_count: int, has_negative: bool, plain_width: int) -> pb.Encoding:
    """`bit_count` excludes the sign bit. `plain_width` is the bytes of an unencoded element."""
    for encoding, stored_dtype in _wire.ENCODINGS.items():
        is_signed = stored_dtype.kind == "i"
        value_bit_count = 8 * stored_dtype.itemsize - (1 if is_signed else 0)
        fits = bit_count <= value_bit_count and (is_signed or not has_negative)
        if fits and stored_dtype.itemsize < plain_width:
            return encoding
    return pb.ENCODING_PLAIN


def copy_as_int32(arrays: Sequence[NDArray[Any]], out: NDArray[np.int32]) -> bool:
    """Concatenates the arrays into `out`. Returns False if an element is outside [0, 2**31)."""
    offset = 0
    for array in map(np.ravel, arrays):
        for start in range(0, array.size, _CHUNK_SIZE):
            chunk = array[start : start + _CHUNK_SIZE]
            if _reduce_bitwise_or(chunk) >> 31:
                return False
            out[offset : offset + chunk.size] = chunk
            offset += chunk.size
    return True


def _reduce_bitwise_or(array: NDArray[Any]) -> int:
    return int(np.bitwise_or.reduce(array, None))
