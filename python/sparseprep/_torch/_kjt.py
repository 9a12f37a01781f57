"""Converts between arrays and TorchRec's `KeyedJaggedTensor`. This module imports torch."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torchrec import KeyedJaggedTensor

from sparseprep._convert import Floats, Integers
from sparseprep._errors import InvalidInput
from sparseprep._jagged import check_lengths, compute_offsets, compute_row_counts
from sparseprep._torch._kjt_checks import check_cached_fields, check_inverse_indices


def read_batch_fields(kjt: KeyedJaggedTensor) -> dict[str, Any]:
    """Returns the arguments of the `Batch` that equals `kjt`."""
    if not isinstance(kjt, KeyedJaggedTensor):
        raise InvalidInput(f"kjt has type {type(kjt).__name__}; expected a KeyedJaggedTensor")
    check_cached_fields(kjt)
    inverse = get_inverse_indices(kjt, kjt.keys())
    is_variable = kjt.variable_stride_per_key() or inverse is not None
    return {
        "keys": kjt.keys(),
        "lengths": kjt.lengths(),
        "values": kjt.values(),
        "weights": kjt.weights_or_none(),
        "batch_size": kjt.stride() if inverse is None else inverse.shape[1],
        "strides": kjt.stride_per_key() if is_variable else None,
        "inverse_indices": inverse,
    }


def build_kjt(
    *,
    keys: list[str],
    lengths: Integers,
    values: Integers,
    weights: Floats | None,
    batch_size: int,
    strides: Integers | None,
    inverse_indices: Integers | None,
    offsets: Integers | None,
) -> KeyedJaggedTensor:
    """Takes the fields of a `Batch`. Validates `lengths` unless a server supplied `offsets`."""
    row_counts = compute_row_counts(strides, len(keys), batch_size)
    row_offsets = compute_offsets(row_counts)
    if offsets is None:
        check_lengths(lengths, int(row_offsets[-1]), values, weights)
        # FBGEMM's prefix sum is several times faster than NumPy's.
        summands = to_tensor(lengths if len(values) < 2**31 else lengths.astype(np.int64))
        offsets = torch.ops.fbgemm.asynchronous_complete_cumsum.default(summands).numpy()
    if inverse_indices is not None:
        check_inverse_indices(inverse_indices, keys, row_counts, batch_size)
    elif strides is not None and ((row_counts == 1) | (row_counts == batch_size)).all():
        # A key with one row is broadcast to all samples.
        inverse_indices = np.outer(row_counts == batch_size, np.arange(batch_size))
    is_variable = strides is not None or inverse_indices is not None
    return KeyedJaggedTensor(
        keys=list(keys),
        lengths=to_tensor(lengths),
        values=to_tensor(values),
        weights=None if weights is None else to_tensor(weights),
        offsets=to_tensor(offsets),
        stride=batch_size,
        stride_per_key_per_rank=to_stride_tensor(row_counts if is_variable else None),
        inverse_indices=None
        if inverse_indices is None
        else _label_inverse_indices(inverse_indices, keys),
        **list_key_sizes(offsets[row_offsets]),
    )


def list_key_sizes(id_offsets: Integers) -> dict[str, list[int]]:
    """Returns each key's id count and offset, which would cost TorchRec a GPU sync."""
    return {
        "length_per_key": (id_offsets[1:] - id_offsets[:-1]).tolist(),
        "offset_per_key": id_offsets.tolist(),
    }


def to_stride_tensor(row_counts: Integers | None) -> torch.Tensor | None:
    """Returns `stride_per_key_per_rank`. Its columns are ranks, and these rows are of one rank."""
    return None if row_counts is None else to_tensor(row_counts).int().view(-1, 1)


def get_inverse_indices(kjt: KeyedJaggedTensor, keys: list[str]) -> torch.Tensor | None:
    """Returns the rows of the inverse indices that are labeled with `keys`, in that order."""
    if (named_indices := kjt.inverse_indices_or_none()) is None:
        return None
    names, indices = named_indices
    if indices.dim() != 2 or len(indices) != len(names):
        raise InvalidInput(
            f"inverse_indices has shape {tuple(indices.shape)}; "
            f"expected one row for each of its {len(names)} names"
        )
    if names == keys:
        return indices
    known_names = set(names)
    row_names = [key if key in known_names else _strip_suffix(key) for key in keys]
    return indices[find_indices(row_names, names, "inverse_indices")]


def find_indices(requested_keys: list[str], keys: list[str], container_name: str) -> list[int]:
    """Returns the index in `keys` of each requested key. `container_name` is for the error."""
    index_by_key = {key: index for index, key in enumerate(keys)}
    try:
        return [index_by_key[key] for key in requested_keys]
    except KeyError as error:
        raise InvalidInput(
            f'{container_name} has no key "{error.args[0]}"', key=error.args[0]
        ) from None


def to_tensor(array: NDArray[Any]) -> torch.Tensor:
    # torch has no read-only tensors.
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def _strip_suffix(key: str) -> str:
    """Returns the name under which TorchRec's modules look up the inverse indices of `key`."""
    return key.partition("@")[0]


def _label_inverse_indices(
    inverse_indices: Integers, keys: list[str]
) -> tuple[list[str], torch.Tensor]:
    """Labels each row with its key, and repeats it under the key without its "@" suffix."""
    if "@" not in "".join(keys):
        return list(keys), to_tensor(inverse_indices).long()
    index_by_name = {key: index for index, key in enumerate(keys)}
    names, row_indices = list(keys), list(range(len(keys)))
    for index, name in enumerate(map(_strip_suffix, keys)):
        if name not in index_by_name:
            index_by_name[name] = index
            names.append(name)
            row_indices.append(index)
        other_index = index_by_name[name]
        if other_index != index and not np.array_equal(
            inverse_indices[index], inverse_indices[other_index]
        ):
            raise InvalidInput(
                f'keys "{keys[other_index]}" and "{keys[index]}" have different inverse indices, '
                'but TorchRec ignores what follows "@" and would use the same for both; '
                "put them in one group of dedup(), or end the plan in expand()"
            )
    if len(names) > len(keys):
        inverse_indices = inverse_indices[row_indices]
    return names, to_tensor(inverse_indices).long()
