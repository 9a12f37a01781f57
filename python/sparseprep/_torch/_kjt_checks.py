"""Validates jagged tensors. TorchRec does not, and FBGEMM does not bounds-check offsets."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torchrec import KeyedJaggedTensor

from sparseprep._convert import Integers
from sparseprep._errors import InvalidInput
from sparseprep._jagged import (
    check_inverse_indices_shape,
    check_row_count,
    compute_offsets,
    sum_segments,
)


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    """`Tensor.numpy` would make the storage non-resizable, and a train pipeline may free it."""
    return np.from_dlpack(tensor.detach().cpu())


def check_inverse_indices(
    inverse_indices: Integers, keys: list[str], row_counts: Integers, batch_size: int
) -> None:
    check_inverse_indices_shape(inverse_indices, len(keys), batch_size)
    if not inverse_indices.size:
        return
    if inverse_indices.min() < 0 or (inverse_indices.max(axis=1) >= row_counts).any():
        is_out_of_range = (inverse_indices < 0) | (inverse_indices >= row_counts[:, None])
        key, sample = np.argwhere(is_out_of_range)[0]
        raise InvalidInput(
            f'key "{keys[key]}", sample {sample}: inverse index {inverse_indices[key, sample]} '
            f"is outside the key's [0, {row_counts[key]})",
            key=keys[key],
            row=int(sample),
        )


def check_cached_fields(kjt: KeyedJaggedTensor) -> None:
    """Checks that each field that `kjt` caches equals what its lengths and strides imply."""
    if kjt.lengths_or_none() is None and kjt.offsets_or_none() is None:
        raise InvalidInput("the KeyedJaggedTensor has neither lengths nor offsets")
    keys = kjt.keys()
    row_counts = [kjt.stride()] * len(keys)
    if kjt.variable_stride_per_key():
        row_counts = list(map(sum, kjt.stride_per_key_per_rank()))
    if len(row_counts) != len(keys) or min(row_counts, default=0) < 0:
        raise InvalidInput(
            f"the KeyedJaggedTensor has the strides {row_counts}; "
            f"expected a row count for each of its {len(keys)} keys"
        )
    row_offsets = compute_offsets(np.array(row_counts, np.int64))
    check_row_count(kjt.lengths().numel(), int(row_offsets[-1]))
    _check_field("stride_per_key", kjt._stride_per_key, row_counts)
    _check_field("lengths_offset_per_key", kjt._lengths_offset_per_key, row_offsets)
    index_by_key = {key: index for index, key in enumerate(keys)}
    if kjt._index_per_key not in (None, index_by_key):
        raise InvalidInput("the KeyedJaggedTensor's index_per_key contradicts its keys")

    cached_offsets = kjt.offsets_or_none()
    id_fields = (cached_offsets, kjt._length_per_key, kjt._offset_per_key, kjt._jt_dict)
    if not row_offsets[-1] + kjt.values().numel() or all(field is None for field in id_fields):
        return
    lengths = to_numpy(kjt.lengths()).ravel()
    if cached_offsets is not None:
        offsets = to_numpy(cached_offsets)
        # Differences are several times faster to compute than the prefix sums.
        if offsets[:1].tolist() != [0] or not np.array_equal(np.diff(offsets), lengths):
            _check_field("offsets", offsets, compute_offsets(lengths))
    id_counts = sum_segments(lengths, row_offsets)
    _check_field("length_per_key", kjt._length_per_key, id_counts)
    _check_field("offset_per_key", kjt._offset_per_key, compute_offsets(id_counts))
    if kjt._jt_dict is not None:
        if kjt._jt_dict.keys() != index_by_key.keys():
            raise InvalidInput("the KeyedJaggedTensor's jt_dict contradicts its keys")
        for key, index in index_by_key.items():
            cached = to_numpy(kjt._jt_dict[key].lengths())
            expected = lengths[row_offsets[index] : row_offsets[index + 1]]
            _check_field(f'jt_dict["{key}"].lengths', cached, expected, key)


def _check_field(
    name: str,
    cached: list[int] | Integers | None,
    expected: list[int] | Integers,
    key: str | None = None,
) -> None:
    if cached is None or np.array_equal(cached, expected):
        return
    if np.shape(cached) != np.shape(expected):
        found, implied = f"{name} has shape {np.shape(cached)}", f"{np.shape(expected)}"
    else:
        index = np.flatnonzero(np.not_equal(cached, expected))[0]
        found, implied = f"{name}[{index}] is {cached[index]}", f"{expected[index]}"
    raise InvalidInput(
        f"the KeyedJaggedTensor's {found}, but its lengths and strides imply {implied}", key=key
    )
