"""Reads padded arrays as a batch's fields."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparseprep import _convert
from sparseprep._convert import Integers
from sparseprep._errors import InvalidInput


def read_arrays(arrays: Mapping[str, ArrayLike]) -> dict[str, Any]:
    """The arguments of a `Batch`, which share no memory with `arrays`."""
    if not isinstance(arrays, Mapping):
        raise InvalidInput(f"arrays has type {type(arrays).__name__}; expected a dict by key")
    keys = _convert.parse_names("the keys of arrays", arrays)
    ids: list[Integers] = []
    unsigned_keys = []
    for key in keys:
        array, is_unsigned = _read_array(key, arrays[key])
        if ids and len(array) != len(ids[0]):
            raise InvalidInput(
                f"arrays[{key!r}] has {len(array)} rows; expected the {len(ids[0])} of {keys[0]!r}",
                key=key,
            )
        ids.append(array)
        if is_unsigned:
            unsigned_keys.append(key)
    batch_size = len(ids[0]) if ids else 0
    return {
        "keys": keys,
        "lengths": np.array([array.shape[1] for array in ids], np.int32).repeat(batch_size),
        "values": np.concatenate(ids, axis=None) if ids else [],
        "batch_size": batch_size,
        "unsigned_keys": unsigned_keys,
    }


def _read_array(key: str, data: ArrayLike) -> tuple[Integers, bool]:
    """Returns the ids in two dimensions, and whether they are unsigned."""
    field = f"arrays[{key!r}]"
    try:
        array, is_unsigned = _convert.to_id_array(field, data)
    except InvalidInput as error:
        error.key = key
        raise
    if array.ndim > 2:
        raise InvalidInput(f"{field} has shape {array.shape}; expected [B, L] or [B]", key=key)
    return (array if array.ndim == 2 else array[:, None]), is_unsigned
