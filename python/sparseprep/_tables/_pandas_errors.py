"""Explains why pyarrow cannot convert a pandas column, and finds the row that is the cause."""

import numbers
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from sparseprep._errors import InvalidInput

LIST_TYPES = (list, tuple, np.ndarray)
_RANGE_ADVICE = "expected integers that all fit in int64, or all in uint64"


def check_no_map_entries(name: str, values: Any) -> None:
    """Rejects lists of pairs, which is how pandas represents an Arrow map by default."""
    if values.dtype != object:
        return
    for row, entries in enumerate(values):
        if isinstance(entries, list) and entries:
            if isinstance(entries[0], tuple) and len(entries[0]) == 2:
                raise InvalidInput(
                    f'column "{name}", row {row}: a list of tuples; expected an Arrow map: '
                    'read the file with dtype_backend="pyarrow"',
                    key=name,
                    row=row,
                ) from None
            return


def explain_failure(name: str, values: Any, error: Exception) -> InvalidInput:
    if conflict := _find_conflict(name, np.asarray(values, object)):
        row, message = conflict
        return InvalidInput(f'column "{name}", row {row}: {message}', key=name, row=row)
    return InvalidInput(
        f'column "{name}": pyarrow cannot convert its dtype {values.dtype} ({error}); '
        "expected numbers, strings or lists of them, with one type in all rows",
        key=name,
    )


def _find_conflict(name: str, objects: Any) -> tuple[int, str] | None:
    """Returns the first row that no Arrow type can hold with the rows before it, and the cause."""
    first_by_depth: dict[int, tuple[int, Any]] = {}
    # The first number that only uint64 holds, under True, and the first that it does not hold.
    first_by_sign: dict[bool, tuple[int, Any]] = {}
    for row, depth, value in _iterate_values(objects):
        first = first_by_depth.setdefault(depth, (row, value))
        kind, first_kind = _classify_value(value), _classify_value(first[1])
        if kind is not first_kind:
            advice = "expected one type in all rows"
            if depth == 0 and {kind, first_kind} in ({str, numbers.Real}, {str, bool}):
                advice += (
                    ". read_csv infers a type for each part of a large file: "
                    f"pass it dtype={{{name!r}: str}} to keep the text"
                )
            return row, f"{_describe_conflict(value, *first)}; {advice}"
        if kind is not numbers.Real:
            continue
        is_integer = isinstance(value, numbers.Integral)
        if is_integer and not -(2**63) <= value < 2**64:
            return row, f"{_describe_value(value)}; {_RANGE_ADVICE}"
        if not is_integer or not 0 <= value < 2**63:
            needs_uint64 = bool(is_integer and value > 0)
            first_by_sign.setdefault(needs_uint64, (row, value))
            if other := first_by_sign.get(not needs_uint64):
                return row, f"{_describe_conflict(value, *other)}; {_RANGE_ADVICE}"
    return None


def _iterate_values(objects: Any) -> Iterator[tuple[int, int, Any]]:
    """Yields the row, the depth and the value of each row and list element that is not null."""
    import pandas as pd

    for row in np.flatnonzero(~pd.isna(objects)).tolist():
        value = objects[row]
        yield row, 0, value
        if isinstance(value, LIST_TYPES) and getattr(value, "ndim", 1) > 0:
            yield from ((row, 1, each) for each in value if pd.isna(each) is not True)


def _classify_value(value: object) -> type:
    if isinstance(value, LIST_TYPES):
        return list
    if isinstance(value, (str, bytes)):
        return str
    if isinstance(value, (bool, np.bool_)):
        return bool
    return numbers.Real if isinstance(value, (int, float, np.number)) else type(value)


def _describe_conflict(value: object, other_row: int, other_value: object) -> str:
    return f"{_describe_value(value)}, but row {other_row} has {_describe_value(other_value)}"


def _describe_value(value: object) -> str:
    return f"the {type(value).__name__} {reprlib.repr(value)}"
