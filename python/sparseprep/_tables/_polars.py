"""Imports the columns of a Polars frame.

It uses the objects behind `DataFrame` and `Series`, because the public accessors take several
microseconds for each column.
"""

import os
import re
import threading
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import polars as pl

from sparseprep import _messages_pb2 as pb
from sparseprep._errors import InvalidInput

if TYPE_CHECKING:
    from sparseprep import _native

_LIBRARY = pb.Table.LIBRARY_POLARS
_CATEGORICAL_DTYPE = re.compile(r"(?:list\[|array\[)*(cat|enum)")
_HAS_CATEGORIES_API = int(pl.__version__.partition(".")[0]) >= 2
_CACHE_LIFETIME_SECONDS = 30.0
# Costs, in units of the time that exporting one category takes.
_DICTIONARY_COST = 16_384
_REENCODED_COLUMN_COST = 512
_REENCODED_ROW_COST = 2


class _CacheEntry(NamedTuple):
    # The exported categories, in the order of their codes.
    dictionary: "_native.Table | None" = None
    # An empty column of the dtype. Polars reassigns codes once no column uses a `Categories`.
    empty_column: Any = None
    categories: Any = None
    category_count: int = 0
    # What Polars' own export has cost since `category_count` last changed.
    reencoding_cost: int = 0


def import_frame(
    native: Any, frame: Any, indices: list[int], names: list[str]
) -> "_native.Table | _native.Failure":
    """Imports the columns at `indices`. Categorical ones are passed as codes and a dictionary."""
    row_count, columns, dtypes = frame.height, frame._df.get_columns(), frame._df.dtype_strings()
    if len(indices) < len(columns):
        columns, dtypes = [columns[i] for i in indices], [dtypes[i] for i in indices]
    if "object" in dtypes:
        key = names[dtypes.index("object")]
        # Polars would export the objects' addresses.
        raise InvalidInput(
            f'column "{key}" has dtype Object; expected numbers, strings or lists of them: '
            "convert it with map_elements(..., return_dtype=...)",
            key=key,
        )
    frame_type = type(frame._df)
    dictionaries = []
    for group, categories in _group_categorical_columns(columns, dtypes):
        name, first_column = names[group[0]], columns[group[0]]
        if categories is None:
            dictionary = _get_enum_dictionary(native, name, first_column)
        else:
            cost = len(group) * (_REENCODED_COLUMN_COST + row_count * _REENCODED_ROW_COST)
            dictionary = _get_categorical_dictionary(native, name, categories, cost)
        if dictionary is not None:
            dictionaries.append((group, dictionary))
            continue
        for index in group:
            if dtypes[index].startswith("list"):
                columns[index] = _compact_list_column(columns[index])
    if coded_indices := [index for group, _ in dictionaries for index in group]:
        # One struct converts faster than an expression for each column does.
        struct = pl.DataFrame._from_pydf(
            frame_type([columns[i] for i in coded_indices])
        ).to_struct()
        codes = struct.to_physical()._s.struct_unnest().get_columns()
        for index, column in zip(coded_indices, codes, strict=True):
            columns[index] = column

    if {column.n_chunks() for column in columns} == {1}:
        outcome = native.import_stream(frame_type(columns).__arrow_c_stream__(None), _LIBRARY)
    else:
        # The frame's stream would join the chunks on Polars' thread pool, which hangs after a fork.
        streams = [column.__arrow_c_stream__(None) for column in columns]
        outcome = native.import_columns(names, streams, row_count, _LIBRARY)
    if not isinstance(outcome, tuple):
        for group, dictionary in dictionaries:
            outcome.attach_dictionary(group, dictionary)
    return cast("_native.Table | _native.Failure", outcome)


@cache
def _get_cache() -> dict[str, _CacheEntry]:
    """Returns the entries by column name. They expire so that Polars can free their categories."""
    timer = threading.Timer(_CACHE_LIFETIME_SECONDS, _get_cache.cache_clear)
    timer.daemon = True
    timer.start()
    return {}


os.register_at_fork(after_in_child=_get_cache.cache_clear)  # The timer does not survive a fork.


def _have_same_dtype(empty_column: Any, other: Any) -> bool:
    """Takes constant time, unlike `dtype`, which copies and validates an Enum's categories."""
    return bool(empty_column.equals(other, check_dtypes=True, check_names=False, null_equal=True))


def _get_element_dtype(column: Any) -> Any:
    dtype = column.dtype()
    while dtype.is_nested():
        dtype = dtype.inner
    return dtype


def _group_categorical_columns(
    columns: list[Any], dtypes: list[str]
) -> list[tuple[list[int], Any]]:
    """Returns the indices of columns that share codes, with their `Categories` or None for Enum."""
    kinds = {dtype: match[1] for dtype in set(dtypes) if (match := _CATEGORICAL_DTYPE.match(dtype))}
    if not kinds or not _HAS_CATEGORIES_API:
        return []
    enum_groups: list[list[int]] = []
    categorical_groups: dict[Any, list[int]] = {}
    latest_groups: dict[str, tuple[Any, list[int]]] = {}
    for index, dtype in enumerate(dtypes):
        if dtype not in kinds:
            continue
        empty_column, latest = columns[index].clear(), latest_groups.get(dtype)
        if latest is None or not _have_same_dtype(empty_column, latest[0]):
            group: list[int] = []
            if kinds[dtype] == "enum":
                enum_groups.append(group)
            else:
                categories = _get_element_dtype(empty_column).categories
                group = categorical_groups.setdefault(categories, group)
            latest = latest_groups[dtype] = empty_column, group
        latest[1].append(index)
    return [
        *((group, None) for group in enum_groups),
        *((group, categories) for categories, group in categorical_groups.items()),
    ]


def _import_dictionary(native: Any, strings: Any) -> "_native.Table":
    stream = strings.rechunk().__arrow_c_stream__()
    table: _native.Table = native.import_columns(["categories"], [stream], len(strings), _LIBRARY)
    return table


def _get_enum_dictionary(native: Any, name: str, column: Any) -> "_native.Table | None":
    entries, empty_column = _get_cache(), column.clear()
    entry = entries.get(name, _CacheEntry())
    if entry.empty_column is None or not _have_same_dtype(empty_column, entry.empty_column):
        dictionary = _import_dictionary(native, _get_element_dtype(column).categories)
        entry = entries[name] = _CacheEntry(dictionary, empty_column)
    return entry.dictionary


def _get_categorical_dictionary(
    native: Any, name: str, categories: Any, reencoding_cost: int
) -> "_native.Table | None":
    """Returns None until Polars' own export has cost as much as exporting `categories` would.

    That keeps the time linear in the rows, even if `categories` is large and grows between calls.
    """
    entries, category_count = _get_cache(), categories._categories.num_cats_upper_bound()
    entry = entries.get(name, _CacheEntry())
    if (entry.categories, entry.category_count) == (categories, category_count):
        if entry.dictionary is not None:
            return entry.dictionary
        reencoding_cost += entry.reencoding_cost
    entry = entries[name] = _CacheEntry(None, None, categories, category_count, reencoding_cost)
    if reencoding_cost < _DICTIONARY_COST + category_count:
        return None
    dtype = pl.Categorical(categories)
    codes = pl.Series(np.arange(category_count, dtype=np.uint32)).cast(categories.physical())
    column = codes.cat.to(dtype, strict=False)
    if column.has_nulls():  # Another thread has reserved a code, but not yet stored its string.
        return None
    dictionary = _import_dictionary(native, column.cast(pl.String))
    # A cached column would keep unused categories, which could exhaust 8-bit or 16-bit codes.
    if categories.physical() == pl.UInt32:
        entries[name] = entry._replace(dictionary=dictionary, empty_column=column._s.clear())
    return dictionary


def _compact_list_column(column: Any) -> Any:
    """Copies a slice's rows, because Polars would re-encode all the elements of its parent."""
    return column.gather_with_series(
        pl.Series(np.arange(column.len()), dtype=pl.get_index_type())._s
    )
