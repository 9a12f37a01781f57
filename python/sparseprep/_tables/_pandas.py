"""Exports the columns of a pandas frame. Only those that hold Python objects cost time per row."""

from typing import Any

import numpy as np

from sparseprep._errors import InvalidInput
from sparseprep._tables._pandas_errors import LIST_TYPES, check_no_map_entries, explain_failure

try:
    import pyarrow as pa
except ImportError as error:
    raise ImportError("a pandas frame needs pyarrow: install sparseprep[arrow]") from error

_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def export_columns(frame: Any, indices: list[int], names: list[str]) -> list[Any]:
    """Returns a NumPy array of numbers, or an Arrow stream, for each column at `indices`."""
    # The public accessors build a Series for each column, which takes over ten times as long.
    return list(map(_export_column, names, map(frame._get_column_array, indices)))


def _export_column(name: str, values: Any) -> Any:
    if type(values) is np.ndarray and values.dtype.kind in "iuf" and values.itemsize <= 8:
        return values
    categories = getattr(values, "categories", None)
    value_dtype = values.dtype if categories is None else categories.dtype
    if value_dtype.type.__name__ == "Period":  # pyarrow would export its ordinals as int64.
        raise InvalidInput(
            f'column "{name}" has dtype {value_dtype}; expected numbers, strings or lists of them: '
            "convert it with astype",
            key=name,
        )
    if categories is not None and len(categories) > len(values) and _holds_objects(value_dtype):
        values = values.remove_unused_categories()
    try:
        column = convert_to_arrow(values)
    except _CONVERSION_ERRORS as error:
        check_no_map_entries(name, values)
        raise explain_failure(name, values, error) from None
    if pa.types.is_list(column.type) and pa.types.is_list(column.type.value_type):
        check_no_map_entries(name, values)
    if not isinstance(column, pa.ChunkedArray):
        column = pa.chunked_array([column])
    return column.__arrow_c_stream__()


def _holds_objects(dtype: Any) -> bool:
    return dtype.name == "object" or getattr(dtype, "storage", None) == "python"


def convert_to_arrow(values: Any) -> Any:
    """Takes a Series, or the array that holds one's values."""
    if hasattr(type(values), "__arrow_array__"):
        return values.__arrow_array__()
    if hasattr(type(values), "sp_index"):  # Arrow has no sparse layout.
        values = values.to_dense()
    try:
        return pa.array(values, from_pandas=True)
    except OverflowError:  # pyarrow infers int64 for every Python int.
        is_list = any(isinstance(each, LIST_TYPES) for each in values)
        return pa.array(values, pa.list_(pa.uint64()) if is_list else pa.uint64(), from_pandas=True)
