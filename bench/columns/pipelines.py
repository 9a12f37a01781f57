"""Polars pipelines from a log's frame to the lengths and ids of a KeyedJaggedTensor.

The comparison favors them. They rely on the log's schema, validate nothing, build their expressions
before the timing starts, and use Polars' own hash, which may change between its releases. They hash
hex digits as text, which is faster than parsing them.
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
import torch

from bench.baselines.baseline import Jagged
from bench.columns import logs
from bench.columns.logs import ColumnGroup, Content, Log

Pipeline = Callable[[pl.DataFrame], Jagged]

# Combines a cross's inputs before one hash, which is faster than hashing a struct.
_CROSS_MULTIPLIER = 0x2545F4914F6CDD1D


def _build_rows_expression(log: Log, group: ColumnGroup, column: str) -> pl.Expr | None:
    """Returns the work that both lengths and ids need, or None if there is none."""
    rows = None
    if group.content is Content.SEPARATED:
        rows = pl.col(column).str.split(logs.SEPARATOR)
    elif group.content is Content.CROSS:
        rows = pl.col(column) + pl.col(logs.USER_COLUMN) * _CROSS_MULTIPLIER
    if log.max_length and group.mean_length:
        rows = (pl.col(column) if rows is None else rows).list.tail(log.max_length)
    return rows


def _build_lengths_expression(
    group: ColumnGroup, column: str, length_type: pl.DataType
) -> pl.Expr | None:
    """Returns None if every length is 1."""
    if group.mean_length:
        lengths = pl.col(column).list.len()
        return (lengths.fill_null(0) if group.null_fraction else lengths).cast(length_type)
    return pl.col(column).is_not_null().cast(length_type) if group.null_fraction else None


def _build_ids_expression(group: ColumnGroup, column: str) -> pl.Expr:
    values = pl.col(column)
    if group.mean_length:
        values = values.explode(empty_as_null=False, keep_nulls=False)
    elif group.null_fraction:
        values = values.drop_nulls()
    if group.content is Content.BUCKETS:
        boundaries = pl.lit(pl.Series(logs.BOUNDARIES, dtype=pl.Float32))
        return boundaries.search_sorted(values, side="right").cast(pl.UInt64).alias(column)
    if group.content is Content.VOCABULARY:
        tokens = logs.get_tokens(group.token_count)
        indices = values.cast(pl.Enum(tokens), strict=False).to_physical()
        return indices.fill_null(len(tokens)).cast(pl.UInt64)
    return values.hash() % group.table_row_count


def _create_ones(log: Log, group: ColumnGroup, length_type: pl.DataType) -> pl.Series:
    return pl.Series(np.ones(log.sample_count * group.column_count), dtype=length_type)


def _to_jagged(lengths: Sequence[pl.Series], ids: Sequence[pl.Series]) -> Jagged:
    """Copies each series once."""
    return Jagged(
        torch.from_numpy(pl.concat(lengths).to_numpy(writable=True)),
        torch.from_numpy(pl.concat(ids).to_numpy(writable=True).view(np.int64)),
    )


def _create_by_column(log: Log, length_type: pl.DataType) -> Pipeline:
    """Has an expression for each column, and one query for all of them."""
    columns = log.columns
    rows = [
        each for column in columns if (each := _build_rows_expression(log, *column)) is not None
    ]
    lengths = [
        each
        for column in columns
        if (each := _build_lengths_expression(*column, length_type)) is not None
    ]
    # A frame's columns need equal heights, so each one's ids become a single list.
    ids = [_build_ids_expression(*column).implode() for column in columns]
    length_sources: list[pl.Series | str] = []
    for group in log.groups:
        is_constant = _build_lengths_expression(group, group.name, length_type) is None
        length_sources += [_create_ones(log, group, length_type)] if is_constant else group.keys

    def run_pipeline(frame: pl.DataFrame) -> Jagged:
        frame = frame.with_columns(rows) if rows else frame
        computed = frame.select(lengths)
        return _to_jagged(
            [
                computed.get_column(each) if isinstance(each, str) else each
                for each in length_sources
            ],
            [imploded[0] for imploded in frame.select(ids).get_columns()],
        )

    return run_pipeline


def _create_group_query(
    log: Log, group: ColumnGroup, length_type: pl.DataType
) -> Callable[[pl.DataFrame], tuple[pl.Series, pl.Series]]:
    inputs = {group.name: group.keys}
    if group.content is Content.CROSS:
        inputs[logs.USER_COLUMN] = [logs.USER_COLUMN] * group.column_count
    rows, ids = (
        _build_rows_expression(log, group, group.name),
        _build_ids_expression(group, group.name),
    )
    lengths, ones = (
        _build_lengths_expression(group, group.name, length_type),
        _create_ones(log, group, length_type),
    )

    def run_query(frame: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        stacked = pl.DataFrame(
            {name: pl.concat(map(frame.get_column, columns)) for name, columns in inputs.items()}
        )
        stacked = stacked if rows is None else stacked.select(rows)
        return (
            ones if lengths is None else stacked.select(lengths).to_series(),
            stacked.select(ids).to_series(),
        )

    return run_query


def _create_stacked(log: Log, length_type: pl.DataType) -> Pipeline:
    """Concatenates each group's columns without a copy, and has one expression for the group."""
    queries = [_create_group_query(log, group, length_type) for group in log.groups]
    return lambda frame: _to_jagged(*zip(*(query(frame) for query in queries), strict=True))


def create_pipelines(log: Log, length_type: torch.dtype) -> dict[str, Pipeline]:
    polars_type = {torch.int32: pl.Int32(), torch.int64: pl.Int64()}[length_type]
    return {
        "Polars by column": _create_by_column(log, polars_type),
        "Polars stacked": _create_stacked(log, polars_type),
    }
