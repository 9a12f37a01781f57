"""Checks sparseprep's results against a Polars pipeline's, whose hash function differs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import sparseprep as sp
from bench.baselines.baseline import Jagged
from bench.columns.logs import Log
from bench.job import MismatchError

# Of each hashed key. So few distinct ids rarely collide in a table.
_COMPARED_ID_COUNT = 10_000


def _have_equal_repeats(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Returns whether two hashes of one sequence repeat at the same indices, up to collisions."""
    first, second = first[:_COMPARED_ID_COUNT], second[:_COMPARED_ID_COUNT]
    first_count, second_count, pair_count = (
        len(np.unique(ids)) for ids in (first, second, first << 32 | second)
    )
    return pair_count - min(first_count, second_count) <= 2 + pair_count // 200


def check_equal(description: str, actual: sp.Result, expected: sp.Result | Jagged) -> None:
    for field in ("lengths", "values"):
        if not np.array_equal(getattr(actual, field), getattr(expected, field)):
            raise MismatchError(f"{description} differ in {field}")


def check_equivalent(description: str, log: Log, actual: sp.Result, expected: Jagged) -> None:
    """Requires equal lengths, and equal ids in the keys that are not hashed."""
    if not np.array_equal(actual.lengths, expected.lengths):
        raise MismatchError(f"{description} differ in lengths")
    key_ends = actual.lengths.reshape(-1, log.sample_count).sum(axis=1).cumsum()[:-1]
    for (group, key), actual_ids, expected_ids in zip(
        log.columns,
        np.split(actual.values, key_ends),
        np.split(expected.values.numpy(), key_ends),
        strict=True,
    ):
        compare = _have_equal_repeats if group.is_hashed else np.array_equal
        if not compare(actual_ids, expected_ids):
            raise MismatchError(f"{description} differ in the ids of key {key!r}")
