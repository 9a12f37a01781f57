"""Views the buffers of the columns that a plan reads, with no work for each row."""

import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from sparseprep import _messages_pb2 as pb
from sparseprep._codec._base_request import encode_plan_field
from sparseprep._errors import InvalidInput, convert_failure
from sparseprep._installation import load_native_module
from sparseprep._plan import Plan

if TYPE_CHECKING:
    from sparseprep import _native

# The names of the columns to import, or None for all.
_Required: TypeAlias = frozenset[str] | None
_Outcome: TypeAlias = "_native.Table | _native.Failure"
_Importer: TypeAlias = Callable[[Any, Any, _Required], _Outcome]

# These types export an Arrow stream, but it is of one column.
_COLUMN_TYPES = (("pyarrow", "ChunkedArray"), ("pandas", "Series"), ("polars", "Series"))
# pyarrow's column name prefix for an unnamed pandas index. It remains if the metadata is dropped.
_PANDAS_INDEX_PREFIX = "__index_level_"
_MAX_IDLE_POOL_BYTES = 256 * 2**20


def is_table(value: object) -> bool:
    value_type: type = type(value)
    return _select_importer(value_type) is not None


def import_tables(plan: Plan, tables: Iterable[Any]) -> list["_native.Table"]:
    """Reads each stream to its end. The results view the memory of `tables`."""
    native = load_native_module("A table")
    required = _find_required_columns(plan.serialized)
    imported = []
    for index, table in enumerate(tables):
        table_type: type = type(table)
        importer = _select_importer(table_type)
        assert importer is not None
        try:
            outcome = importer(native, table, required)
        except InvalidInput as error:
            raise InvalidInput(
                f"table {index}, {error}", batch=index, key=error.key, row=error.row
            ) from None
        imported.append(_get_table(outcome, index))
    return imported


class TableBuffers:
    """Reuses the memory of trimmed tables, because a page fault costs more than filling a page."""

    def __init__(self) -> None:
        self._pool: _native.BufferPool | None = None  # A client-only installation cannot make one.

    def trim_tables(
        self, tables: Iterable["_native.Table"], *, copy: bool
    ) -> list["_native.Table"]:
        """Reduces each slice's buffers to its rows. With `copy`, the results share no memory."""
        pool = self.get_pool()
        return [_get_table(table.trim(pool, copy), index) for index, table in enumerate(tables)]

    def get_pool(self) -> "_native.BufferPool":
        pool = self._pool = self._pool or load_native_module().BufferPool(_MAX_IDLE_POOL_BYTES)
        return pool

    def clear(self) -> None:
        self._pool = None


def find_index_columns(table: Any, names: Iterable[Any]) -> set[Any]:
    """Returns those of `names` that were a pandas frame's index, in a table of any library."""
    metadata = table.schema.pandas_metadata if _is_pyarrow(type(table)) else None
    index_columns = (metadata or {}).get("index_columns", [])
    return {
        name
        for name in names
        if name in index_columns or str(name).startswith(_PANDAS_INDEX_PREFIX)
    }


def _get_table(outcome: _Outcome, index: int) -> "_native.Table":
    if not isinstance(outcome, tuple):
        return outcome
    code, message, _, key, row = outcome
    separator = ", " if message.startswith("column ") else ": "
    raise convert_failure((code, f"table {index}{separator}{message}", index, key, row))


@lru_cache(maxsize=32)
def _find_required_columns(serialized_plan: bytes) -> _Required:
    names = load_native_module().list_required_columns(encode_plan_field(serialized_plan))
    return None if names is None else frozenset(names)


def _is_subclass(value_type: type, module_name: str, class_name: str) -> bool:
    module = sys.modules.get(module_name)  # No library is imported only to test a type.
    return module is not None and issubclass(value_type, getattr(module, class_name))


def _is_pyarrow(value_type: type) -> bool:
    return any(_is_subclass(value_type, "pyarrow", name) for name in ("Table", "RecordBatch"))


@lru_cache(maxsize=256)
def _select_importer(value_type: type) -> _Importer | None:
    if _is_pyarrow(value_type):
        return _import_pyarrow
    if _is_subclass(value_type, "pandas", "DataFrame"):
        return _import_pandas
    if _is_subclass(value_type, "polars", "DataFrame"):
        return _import_polars
    is_column = any(_is_subclass(value_type, *each) for each in _COLUMN_TYPES)
    return _import_stream if hasattr(value_type, "__arrow_c_stream__") and not is_column else None


def _select_indices(names: list[str], required: _Required, table: Any) -> list[int]:
    if required is not None:
        return [index for index, name in enumerate(names) if name in required]
    excluded = find_index_columns(table, names)
    return [index for index, name in enumerate(names) if name not in excluded]


def _import_stream(native: Any, table: Any, required: _Required) -> _Outcome:
    arguments = [] if required is None else [list(required)]
    stream = table.__arrow_c_stream__()
    outcome: _Outcome = native.import_stream(stream, pb.Table.LIBRARY_UNSPECIFIED, *arguments)
    return outcome


def _import_pyarrow(native: Any, table: Any, required: _Required) -> _Outcome:
    labels, library = table.schema.names, pb.Table.LIBRARY_PYARROW
    indices = _select_indices(labels, required, table)
    selected = table if len(indices) == len(labels) else table.select(indices)
    batches = _list_batches(selected)
    if not batches:
        streams = [column.__arrow_c_stream__() for column in selected.columns]
        names = [labels[index] for index in indices]
        outcome = native.import_columns(names, streams, table.num_rows, library)
    elif len(batches) == 1:
        outcome = native.import_batch(*batches[0].__arrow_c_array__(), library)
    else:
        reader = sys.modules["pyarrow"].RecordBatchReader.from_batches(selected.schema, batches)
        outcome = native.import_stream(reader.__arrow_c_stream__(), library)
    return cast(_Outcome, outcome)


def _list_batches(table: Any) -> list[Any]:
    """Returns no batches if they would outnumber the chunks of the first or the last column.

    Batches split every column at the chunk boundaries of all the others, which is quadratic.
    """
    if _is_subclass(type(table), "pyarrow", "RecordBatch"):
        return [table]
    if table.num_columns == 0:
        return []
    chunk_count = min(table.column(0).num_chunks, table.column(-1).num_chunks)
    batches = list(islice(table.to_reader(), chunk_count + 1))
    return batches if len(batches) <= chunk_count else []


def _import_pandas(native: Any, frame: Any, required: _Required) -> _Outcome:
    from sparseprep._tables import _pandas  # It imports pyarrow.

    labels = list(map(str, frame.columns.tolist()))
    indices = _select_indices(labels, required, frame)
    names = [labels[index] for index in indices]
    columns = _pandas.export_columns(frame, indices, names)
    outcome: _Outcome = native.import_columns(names, columns, len(frame), pb.Table.LIBRARY_PANDAS)
    return outcome


def _import_polars(native: Any, frame: Any, required: _Required) -> _Outcome:
    from sparseprep._tables import _polars  # It imports Polars.

    labels = frame.columns
    indices = _select_indices(labels, required, frame)
    return _polars.import_frame(native, frame, indices, [labels[index] for index in indices])
