"""Reads the columns of a pyarrow, pandas or Polars table as a batch's fields."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparseprep import _convert
from sparseprep._convert import Floats, Integers
from sparseprep._errors import InvalidInput
from sparseprep._tables._import import find_index_columns

try:
    import pyarrow as pa
    import pyarrow.compute as pc
except ImportError as error:
    raise ImportError("Batch.from_arrow needs pyarrow: install sparseprep[arrow]") from error

_LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)

_CAST_HINT = "cast it with pyarrow.compute.cast, pandas' astype or Polars' cast"
_FLOAT_HINT = (
    "pandas turns integers that have nulls into floats, which changes ids above 2**53: keep them "
    "with read_parquet(dtype_backend='pyarrow') or to_pandas(types_mapper=pandas.ArrowDtype). "
    "An empty np.array([]) among lists makes them floats too. "
    "A plan that starts with extract takes the table itself, with Ids for whole floats and Buckets "
    "for others. If it is a dense feature, leave it out of keys"
)
_TEXT_HINT = (
    "pass the table itself to a plan that starts with extract, whose Text, Hex and Vocabulary "
    f"features take text; if the text spells decimal ids, {_CAST_HINT}"
)
_NESTED_HINT = (
    "flatten it to one list a row, or make a column of each field; a plan that starts with extract "
    "also takes maps"
)
_EXTRACT_HINT = f"pass the table itself to a plan that starts with extract, or {_CAST_HINT}"
_NULL_ID_CAUSE = (
    "the list contains a null; drop or fill it, or pass the table itself to a plan that starts "
    "with extract, which skips nulls"
)
_NULL_WEIGHT_CAUSE = "the list contains a null weight; expected a weight for each id"


class _Rows(NamedTuple):
    """A column as the number of elements in each row, and the elements in chunks."""

    lengths: NDArray[Any]
    chunks: list[NDArray[Any]]


def read_table(
    table: Any,
    keys: Iterable[str] | None,
    weights: Mapping[str, str] | None,
    dtype: DTypeLike | None,
) -> dict[str, Any]:
    """The arguments of a `Batch`, which share no memory with the table."""
    names = Counter(_get_column_names(table))
    if weights is not None and not (
        isinstance(weights, Mapping) and all(isinstance(name, str) for name in weights.values())
    ):
        raise InvalidInput(f"weights is {weights!r}; expected {{key: the column of its weights}}")
    weights = weights or {}
    if keys is None:
        non_key_columns = {*weights.values(), *find_index_columns(table, names)}
        keys = [name for name in names if name not in non_key_columns]
    keys = _convert.parse_ordered_names("keys", keys)
    if unknown := [key for key in weights if key not in keys]:
        raise InvalidInput(
            f"weights names {unknown[0]!r}, which is not among the keys", key=unknown[0]
        )

    ids: dict[str, _Rows] = {}
    weighted: dict[str, list[Floats]] = {}
    dtypes: list[DTypeLike] = []
    unsigned_keys = []
    is_typed = dtype is not None
    for key in keys:
        with _add_key_to_errors(key):
            column = _read_column(table, names, key, "integers")
            ids[key] = _read_rows(key, column, _NULL_ID_CAUSE)
            if key in weights:
                weight_column = _read_column(table, names, weights[key], "real numbers")
                weighted[key] = _read_weights(
                    weights[key], weight_column, key, column, ids[key].lengths
                )
        is_typed |= pa.types.is_integer(element := _get_element_type(column.type))
        if element == pa.uint64():
            unsigned_keys.append(key)
        # pyarrow infers an object column's type from its rows, so it can vary between batches.
        if str(getattr(table[key], "dtype", "")) == "object":
            dtypes.append(np.int64)
        elif pa.types.is_integer(element):
            dtypes.append(element.to_pandas_dtype())

    values = _join_ids([(key, ids[key]) for key in keys], _select_id_dtype(dtype, dtypes))
    lengths_dtype = np.int32 if values.size < 2**31 else np.int64
    return {
        "keys": keys,
        "lengths": _concatenate([ids[key].lengths for key in keys], lengths_dtype),
        "values": values if is_typed else [],
        "weights": _join_weights(keys, ids, weighted) if weights else None,
        "batch_size": len(table),
        "unsigned_keys": unsigned_keys if values.dtype == np.int64 else (),
    }


@contextlib.contextmanager
def _add_key_to_errors(key: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        error.key = key
        raise


def _get_column_names(table: Any) -> list[Any]:
    if isinstance(table, pa.Table | pa.RecordBatch):
        return list(table.schema.names)
    for library in filter(None, map(sys.modules.get, ("pandas", "polars"))):
        if isinstance(table, library.DataFrame):
            return list(table.columns)
    raise InvalidInput(
        f"table has type {type(table).__name__}; expected a pyarrow Table or RecordBatch, or a "
        "pandas or Polars DataFrame: read or collect it first, or wrap it with pyarrow.table"
    )


def _read_column(table: Any, names: Counter[Any], name: str, expected: str) -> Any:
    """The column as a chunked array, whose type has been checked."""
    if names[name] != 1:
        raise InvalidInput(
            f"the table has {names[name] or 'no'} columns named {name!r}; "
            f"its columns are {list(names)[:50]}"
        )
    source = table[name]
    try:
        # Polars and Arrow export their chunks without a copy.
        is_chunked = hasattr(source, "n_chunks") or isinstance(source, pa.ChunkedArray)
        column = source if is_chunked or isinstance(source, pa.Array) else _convert_series(source)
        if not isinstance(column, pa.ChunkedArray):
            column = pa.chunked_array(column if is_chunked else [column])
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise InvalidInput(
            f"column {name!r} has type {source.dtype}, which pyarrow cannot read ({error}); "
            f"expected {expected} of up to 64 bits in every row, or lists of them in every row: "
            f"{_CAST_HINT}"
        ) from None

    element = _get_element_type(column.type)
    is_float = pa.types.is_floating(element)
    # pandas and NumPy infer a float dtype for a column that has no ids.
    if is_float and not _has_elements(column):
        return column
    if (
        pa.types.is_integer(element)
        or element == pa.null()
        or (is_float and expected != "integers")
    ):
        return column
    is_extractable = pa.types.is_boolean(element) or pa.types.is_decimal(element)
    hint = _EXTRACT_HINT if is_extractable else _CAST_HINT
    if is_float:
        hint = _FLOAT_HINT
    elif pa.types.is_nested(element):
        hint = _NESTED_HINT
    elif expected == "integers" and ("string" in str(element) or "binary" in str(element)):
        hint = _TEXT_HINT
    raise InvalidInput(
        f"column {name!r} has type {column.type}; expected {expected} or lists of them: {hint}"
    )


def _convert_series(series: Any) -> Any:
    from sparseprep._tables import _pandas  # Its import error would not name `from_arrow`.

    return _pandas.convert_to_arrow(series)


def _has_elements(column: Any) -> bool:
    elements = pc.list_flatten(column) if isinstance(column.type, _LIST_TYPES) else column
    return bool(elements.null_count < len(elements))


def _get_element_type(column_type: Any) -> Any:
    is_list = isinstance(column_type, _LIST_TYPES) and not pa.types.is_map(column_type)
    element = column_type.value_type if is_list else column_type
    return element.value_type if pa.types.is_dictionary(element) else element


def _read_rows(
    name: str, column: Any, null_cause: str, row_indices: NDArray[Any] | None = None
) -> _Rows:
    """`row_indices` are the indices in the table of a filtered column's rows."""
    if isinstance(column.type, _LIST_TYPES):
        counts = pc.list_value_length(column)
        lengths = (counts.fill_null(0) if counts.null_count else counts).to_numpy()
        elements = _decode_dictionary(pc.list_flatten(column))
        if elements.null_count:
            row = _find_row(lengths, int(elements.is_null().to_numpy().argmax()))
            raise _make_row_error(
                name,
                row if row_indices is None else row_indices[row],
                null_cause,
            )
    else:
        elements = _decode_dictionary(column)
        if elements.null_count:
            lengths, elements = elements.is_valid().to_numpy(), elements.drop_null()
        else:
            lengths = np.ones(len(column), np.int32)
    return _Rows(lengths, [chunk.to_numpy() for chunk in elements.chunks if len(chunk)])


def _decode_dictionary(elements: Any) -> Any:
    is_encoded = pa.types.is_dictionary(elements.type)
    return elements.cast(elements.type.value_type) if is_encoded else elements


def _find_row(lengths: NDArray[Any], element: int) -> int:
    return int(np.searchsorted(np.cumsum(lengths), element, side="right"))


def _make_row_error(name: str, row: int, cause: str, key: str | None = None) -> InvalidInput:
    return InvalidInput(f"column {name!r}, row {row}: {cause}", key=key, row=int(row))


def _read_weights(
    name: str, column: Any, key: str, ids: Any, id_lengths: NDArray[Any]
) -> list[Floats]:
    both_typed = pa.null() not in (column.type, ids.type)
    if both_typed and isinstance(column.type, _LIST_TYPES) != isinstance(ids.type, _LIST_TYPES):
        raise InvalidInput(
            f"column {name!r} has type {column.type} and key {key!r} has type {ids.type}; "
            "expected one weight for each id, so both are lists or neither is"
        )
    row_indices = None
    if ids.null_count:  # The weight of a null id is often a placeholder.
        present = ids.is_valid()
        row_indices = np.flatnonzero(present.to_numpy())
        column, id_lengths = column.filter(present), id_lengths[row_indices]
    lengths, chunks = _read_rows(name, column, _NULL_WEIGHT_CAUSE, row_indices)
    if not np.array_equal(lengths, id_lengths):
        row = int((lengths != id_lengths).argmax())
        cause = f"{int(lengths[row])} weights for the {int(id_lengths[row])} ids of key {key!r}"
        if not _decode_dictionary(column.slice(row, 1))[0].is_valid:
            cause = f"the weight is null, but key {key!r} has an id; expected a weight for each id"
        raise _make_row_error(name, row if row_indices is None else row_indices[row], cause)
    return [_convert.to_float_array(f"column {name!r}", chunk) for chunk in chunks]


def _join_weights(
    keys: list[str], ids: dict[str, _Rows], weighted: dict[str, list[Floats]]
) -> Floats:
    chunks: list[NDArray[Any]] = []
    for key in keys:
        count = sum(chunk.size for chunk in ids[key].chunks)
        chunks += weighted.get(key) or [np.broadcast_to(np.float32(1), count)]
    return _concatenate(chunks, np.float32)


def _select_id_dtype(requested: DTypeLike | None, dtypes: list[DTypeLike]) -> np.dtype[Any]:
    """Depends on the column types but not their contents, so all batches get the same dtype."""
    if requested is None:
        return np.dtype(np.int32 if all(np.can_cast(d, np.int32) for d in dtypes) else np.int64)
    for dtype in np.dtype(np.int32), np.dtype(np.int64):
        if isinstance(requested, str | type | np.dtype) and requested in (dtype.name, dtype.type):
            return dtype
    raise InvalidInput(f"dtype is {requested!r}; expected 'int32' or 'int64'")


def _join_ids(columns: list[tuple[str, _Rows]], dtype: np.dtype[Any]) -> Integers:
    limits = np.iinfo(dtype)
    for key, (lengths, chunks) in columns:
        # int64 holds any integer, or its bit pattern.
        if not chunks or dtype == np.int64 or np.can_cast(chunks[0].dtype, dtype):
            continue
        start = 0
        for chunk in chunks:
            for index in chunk.argmax(), chunk.argmin():
                if not limits.min <= (value := int(chunk[index])) <= limits.max:
                    row = _find_row(lengths, start + int(index))
                    cause = f"id {value} does not fit in {dtype}"
                    raise _make_row_error(key, row, cause, key=key)
            start += chunk.size
    return _concatenate([chunk for _, rows in columns for chunk in rows.chunks], dtype)


def _concatenate(chunks: list[NDArray[Any]], dtype: DTypeLike) -> NDArray[Any]:
    return np.concatenate(chunks, dtype=dtype, casting="unsafe") if chunks else np.empty(0, dtype)
