"""Baselines that deduplicate a fixed, unweighted batch with NumPy, torch and Polars.

All return exact results, even if fingerprints collide.
They find the first occurrence of each row, and then use FBGEMM's gather.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import torch
from numpy.typing import NDArray

from bench.baselines.baseline import Baseline, Call, ops
from bench.baselines.rows import permute_rows, to_offsets
from bench.job import Plan
from bench.workloads import Batch, Request

Array = NDArray[Any]
# Takes fingerprints of shape [keys, samples], and returns the flat index of each fingerprint's
# first occurrence.
Matcher = Callable[[Array], Array]

_MAX_ROW_LENGTH = 1 << 16
_ODD_MULTIPLIERS = (
    np.random.default_rng(0).integers(2**63, size=_MAX_ROW_LENGTH, dtype=np.uint64) * 2 + 1
)


def _compute_offsets(batch: Batch) -> Array:
    return np.asarray(to_offsets(torch.from_numpy(batch.lengths)))


def _gather_rows(batch: Batch, rows: Array) -> tuple[Array, Array]:
    tensors = (rows.astype(np.int32, copy=False), batch.lengths, batch.values)
    lengths, values, _ = permute_rows(*map(torch.from_numpy, tensors))
    return lengths.numpy(), values.numpy()


def _compute_fingerprints(batch: Batch) -> Array:
    """Returns a random linear function of each row's key, length and ids."""
    lengths, offsets = batch.lengths.reshape(-1, batch.batch_size), _compute_offsets(batch)
    widths, is_uniform = lengths[:, 0], lengths.min(axis=1) == lengths.max(axis=1)
    fingerprints = np.empty(lengths.shape, np.uint64)
    for key, out in enumerate(fingerprints):
        starts = offsets[key * batch.batch_size : (key + 1) * batch.batch_size + 1]
        ids = batch.values[starts[0] : starts[-1]].view(np.uint64)
        if is_uniform[key] and widths[key] == 1:
            np.multiply(ids, _ODD_MULTIPLIERS[0], out=out)
        elif is_uniform[key]:
            np.einsum(
                "ij,j->i",
                ids.reshape(len(out), widths[key]),
                _ODD_MULTIPLIERS[: widths[key]],
                out=out,
            )
        else:
            starts = starts[:-1] - starts[0]
            positions = ops.offsets_range.default(torch.from_numpy(starts), len(ids)).numpy()
            terms = np.empty(len(ids) + 1, np.uint64)
            np.multiply(ids, _ODD_MULTIPLIERS.take(positions), out=terms[:-1])
            terms[-1] = 0
            np.add.reduceat(terms, starts, out=out)
            out *= lengths[key] > 0
            out += _ODD_MULTIPLIERS.take(lengths[key] + 1)
        out += _ODD_MULTIPLIERS[-1 - key]
    return fingerprints


def _match_by_hash_table(fingerprints: Array) -> Array:
    """Fills a hash table by scattering. Fingerprints that collide are rehashed in the next pass."""
    bits = (4 * fingerprints.shape[1]).bit_length()
    table, first_indices = np.empty(1 << bits, np.int32), np.empty(fingerprints.shape, np.int32)
    samples = np.arange(fingerprints.shape[1], dtype=np.int32)
    for key, (key_fingerprints, key_first_indices) in enumerate(
        zip(fingerprints, first_indices, strict=True)
    ):
        sample_indices, pending = samples, key_fingerprints
        for multiplier in _ODD_MULTIPLIERS:
            slots = (pending * multiplier >> 64 - bits).view(np.int64)
            table[slots[::-1]] = sample_indices[::-1]
            slot_samples = table.take(slots)
            key_first_indices[slice(None) if sample_indices is samples else sample_indices] = (
                slot_samples
            )
            collisions = np.flatnonzero(key_fingerprints.take(slot_samples) != pending)
            if not len(collisions):
                break
            sample_indices, pending = sample_indices.take(collisions), pending.take(collisions)
        key_first_indices += key * len(samples)
    return first_indices.ravel()


def _match_by_sorting(fingerprints: Array) -> Array:
    order = fingerprints.argsort(axis=1)
    order += np.arange(0, fingerprints.size, fingerprints.shape[1])[:, None]
    order = order.ravel()
    sorted_fingerprints = fingerprints.take(order)
    starts = np.flatnonzero(
        np.concatenate([[True], sorted_fingerprints[1:] != sorted_fingerprints[:-1]])
    )
    first_indices = np.empty(fingerprints.size, np.int32)
    first_indices[order] = np.minimum.reduceat(order, starts).repeat(
        np.diff(starts, append=fingerprints.size)
    )
    return first_indices


def _match_by_torch(fingerprints: Array) -> Array:
    distinct, groups = torch.unique(
        torch.from_numpy(fingerprints.view(np.int64).ravel()), False, True
    )
    indices = torch.arange(fingerprints.size, dtype=torch.int32)
    first_indices = torch.empty(len(distinct), dtype=torch.int32)
    return np.asarray(
        first_indices.scatter_reduce_(0, groups, indices, "amin", include_self=False)[groups]
    )


def _match_by_polars(columns: Any) -> Array:
    frame = pl.DataFrame({str(key): column for key, column in enumerate(columns)})
    first_expressions = (pl.col("sample").first().over(key).alias(key) for key in frame.columns)
    sample_indices = (
        frame.with_row_index("sample").select(first_expressions).to_numpy().T.view(np.int32)
    )
    return np.ravel(
        sample_indices + np.arange(0, sample_indices.size, frame.height, dtype=np.int32)[:, None]
    )


def _view_rows_as_bytes(batch: Batch) -> Iterator[Any]:
    """Yields a zero-copy Arrow view of each key's rows."""
    offsets = _compute_offsets(batch) * np.int32(batch.values.itemsize)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(batch.values)]
    rows = pa.Array.from_buffers(pa.binary(), len(batch.lengths), buffers)
    for start in range(0, len(rows), batch.batch_size):
        ids = batch.values[offsets[start] // batch.values.itemsize :][: batch.batch_size]
        one_hot = (batch.lengths[start : start + batch.batch_size] == 1).all()
        yield pa.array(ids) if one_hot else rows.slice(start, batch.batch_size)


def _find_first_by_bytes(batch: Batch) -> Array:
    return _match_by_polars(map(pl.from_arrow, _view_rows_as_bytes(batch)))


def _find_first_by_fingerprints(match: Matcher, batch: Batch) -> Array:
    fingerprints = _compute_fingerprints(batch)
    first_indices = match(fingerprints)
    by_key = first_indices.reshape(fingerprints.shape)
    if (by_key.min(axis=1) < np.arange(0, first_indices.size, batch.batch_size)).any():
        return _find_first_by_bytes(batch)
    # Fingerprints of single ids cannot collide, and rows with unique fingerprints need no check.
    one_hot = len(batch.values) == first_indices.size and batch.lengths.max() == 1
    if one_hot or np.array_equal(first_indices, np.arange(first_indices.size, dtype=np.int32)):
        return first_indices
    lengths, values = _gather_rows(batch, first_indices)
    exact = np.array_equal(lengths, batch.lengths) and np.array_equal(values, batch.values)
    return first_indices if exact else _find_first_by_bytes(batch)


def _keep_first_occurrences(batch: Batch, first_indices: Array) -> dict[str, Array]:
    kept = np.flatnonzero(first_indices == np.arange(first_indices.size, dtype=np.int32))
    starts = kept.searchsorted(np.arange(0, first_indices.size + 1, batch.batch_size)).astype(
        np.int32
    )
    ranks = np.empty(first_indices.size, np.int32)
    ranks[kept] = np.arange(len(kept), dtype=np.int32)
    inverse = ranks.take(first_indices).reshape(-1, batch.batch_size)
    inverse -= starts[:-1, None]
    unchanged = len(kept) == first_indices.size
    lengths, values = (batch.lengths, batch.values) if unchanged else _gather_rows(batch, kept)
    strides = np.diff(starts)
    return {"lengths": lengths, "values": values, "strides": strides, "inverse_indices": inverse}


def _make_baseline(name: str, dedup: Callable[[Batch], dict[str, Array]]) -> Baseline:
    def prepare(_plan: Plan, request: Request, _length_type: torch.dtype) -> Call:
        return partial(dedup, *request)

    return Baseline(name, prepare, [torch.int32])


def _make_fingerprint_baseline(name: str, match: Matcher) -> Baseline:
    return _make_baseline(
        name,
        lambda batch: _keep_first_occurrences(batch, _find_first_by_fingerprints(match, batch)),
    )


BASELINES = (
    _make_fingerprint_baseline("NumPy hash table", _match_by_hash_table),
    _make_fingerprint_baseline("NumPy sort", _match_by_sorting),
    _make_fingerprint_baseline("torch.unique", _match_by_torch),
    _make_fingerprint_baseline("Polars on fingerprints", _match_by_polars),
    _make_baseline(
        "Polars on bytes", lambda batch: _keep_first_occurrences(batch, _find_first_by_bytes(batch))
    ),
)
