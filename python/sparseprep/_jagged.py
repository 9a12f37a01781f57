"""Offsets and consistency checks of jagged arrays, in NumPy."""

from collections.abc import Sized

import numpy as np

from sparseprep._convert import Integers
from sparseprep._errors import InvalidInput


def compute_offsets(sizes: Integers) -> Integers:
    """Returns the prefix sums of `sizes`, from 0 to their total."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def sum_segments(lengths: Integers, offsets: Integers) -> Integers:
    """Returns the sum of `lengths` between consecutive `offsets`, which span the array."""
    sums = np.zeros(len(offsets) - 1, np.int64)
    is_nonempty = np.diff(offsets) > 0  # reduceat cannot sum an empty range.
    dtype = np.promote_types(lengths.dtype, np.int32)
    sums[is_nonempty] = np.add.reduceat(lengths, offsets[:-1][is_nonempty], dtype=dtype)
    return sums


def compute_row_counts(strides: Integers | None, key_count: int, batch_size: int) -> Integers:
    if strides is None:
        return np.full(key_count, batch_size)
    if len(strides) != key_count:
        raise InvalidInput(f"strides has {len(strides)} entries; expected {key_count}, one per key")
    row_counts: Integers = strides.sum(axis=1) if strides.ndim == 2 else strides
    return row_counts


def check_row_count(length_count: int, row_count: int) -> None:
    if length_count != row_count:
        raise InvalidInput(f"lengths has {length_count} entries; expected {row_count}, one per row")


def check_lengths(lengths: Integers, row_count: int, values: Sized, weights: Sized | None) -> None:
    check_row_count(lengths.size, row_count)
    if lengths.min(initial=0) < 0:
        raise InvalidInput(f"lengths[{lengths.argmin()}] is negative")
    id_count = lengths.sum(dtype=np.int64)
    for name, array in {"values": values, "weights": weights}.items():
        if array is not None and len(array) != id_count:
            raise InvalidInput(f"lengths add up to {id_count}, but {name} has {len(array)}")


def check_inverse_indices_shape(inverse_indices: Integers, key_count: int, batch_size: int) -> None:
    if inverse_indices.shape != (expected := (key_count, batch_size)):
        raise InvalidInput(
            f"inverse_indices has shape {inverse_indices.shape}; expected {expected}"
        )
