"""Workload shapes generated from a seed, so that the engine cannot be tuned to a fixed set."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bench import workloads
from bench.workloads import IntArray, LengthGenerator, Rng, Workload

MANY_SHARDS = 64
_MAX_SHARD_COUNT = 256
_MAX_ROW_LENGTH, _MAX_TINY_ROW_LENGTH = 1000, 6
# The size of a shape after partitioning, at full width.
_MAX_OUTPUT_BYTES = 64 << 20
# Cycling through more input bytes than this would only slow down the result checks.
_MAX_TOTAL_INPUT_BYTES = 64 << 20
# Each group of this many consecutive shapes has every trait.
_GROUP_SIZE = 8


class _Traits(NamedTuple):
    has_int32_ids: bool
    has_wide_tables: bool
    has_many_shards: bool
    has_tiny_keys: bool
    is_skewed: bool
    is_weighted: bool
    has_differing_key_orders: bool


@dataclass(frozen=True)
class Shape:
    workload: Workload
    shard_count: int
    # For `merge`, the number of batches that the samples are split into.
    batch_count: int
    # For `merge`, the number of distinct key orders among the batches.
    key_order_count: int
    # For `expand` and `dedup`, the number of samples that share a row.
    samples_per_row: int

    @property
    def batched_workload(self) -> Workload:
        return replace(
            self.workload,
            batch_count=self.batch_count,
            sample_count=self.workload.sample_count // self.batch_count,
            input_count=min(self.workload.input_count, 4),
        )

    @property
    def repeated_workload(self) -> Workload:
        """A fixed batch with duplicate rows. The baselines take only unweighted int64 ids."""
        shared_rows = self.workload.share_rows(self.samples_per_row)
        name = shared_rows.name.replace("i32", "i64").removesuffix(", weights")
        return replace(shared_rows, name=name, expanded=True, id_type=np.int64, weighted=False)


def sample_log_uniform(rng: Rng, low: int, high: int) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _make_equal_lengths(length: int) -> LengthGenerator:
    return lambda _rng, key_count, row_count: np.full((key_count, row_count), length)


def _make_zipf_lengths(max_length: int) -> LengthGenerator:
    def generate_lengths(rng: Rng, key_count: int, row_count: int) -> IntArray:
        return workloads.generate_zipf_ids(
            rng, np.full(key_count * row_count, max_length + 1)
        ).reshape(key_count, row_count)

    return generate_lengths


def _make_uniform_lengths(max_length: int) -> LengthGenerator:
    return lambda rng, key_count, row_count: rng.integers(
        max_length + 1, size=(key_count, row_count)
    )


def _choose_length_generator(rng: Rng, number: int, limit: int) -> tuple[str, LengthGenerator]:
    """Selects the distribution round-robin by `number`, so that a few shapes cover them all."""
    max_length = sample_log_uniform(rng, 2, limit)
    distributions = [
        ("one-hot", _make_equal_lengths(1)),
        (f"0-{max_length} Zipf", _make_zipf_lengths(max_length)),
        (f"={max_length}", _make_equal_lengths(max_length)),
        (f"0-{max_length}", _make_uniform_lengths(max_length)),
    ]
    return distributions[number % len(distributions)]


def _sample_shard_count(rng: Rng, low: int, high: int) -> int:
    """Half of the counts are rounded down to a power of two."""
    count = sample_log_uniform(rng, low, high)
    return 1 << (count.bit_length() - 1) if rng.random() < 0.5 else count


def _sample_sizes(rng: Rng, traits: _Traits, row_bytes: float) -> tuple[int, int, int, float]:
    """Returns the sample, key and shard counts, and the size in bytes after partitioning."""
    sample_range, key_range = (
        ((16, 256), (500, 3000)) if traits.has_tiny_keys else ((64, 65536), (1, 499))
    )
    shard_range = (
        (MANY_SHARDS, _MAX_SHARD_COUNT) if traits.has_many_shards else (2, MANY_SHARDS - 1)
    )
    while True:
        sample_count = sample_log_uniform(rng, *sample_range)
        key_count = sample_log_uniform(rng, *key_range)
        shard_count = _sample_shard_count(rng, *shard_range)
        output_bytes = sample_count * key_count * (row_bytes + 4 * shard_count)
        if output_bytes <= _MAX_OUTPUT_BYTES:
            return sample_count, key_count, shard_count, output_bytes


def _sample_table_sizes(rng: Rng, traits: _Traits, key_count: int) -> list[int]:
    """The first table is the largest."""
    if traits.has_wide_tables:
        min_size, max_size = 2**32 + 1, sample_log_uniform(rng, 2**33, 2**40)
    else:
        min_size, max_size = 10, sample_log_uniform(rng, 1000, 2**30)
    return [max_size, *(sample_log_uniform(rng, min_size, max_size) for _ in range(key_count - 1))]


def _generate_shape(rng: Rng, number: int, traits: _Traits) -> Shape:
    length_limit = _MAX_TINY_ROW_LENGTH if traits.has_tiny_keys else _MAX_ROW_LENGTH
    length_label, length_generator = _choose_length_generator(rng, number, length_limit)
    id_bytes = 4 if traits.has_int32_ids else 8
    row_bytes = float(length_generator(rng, 1, 4096).mean()) * (id_bytes + 4 * traits.is_weighted)
    sample_count, key_count, shard_count, output_bytes = _sample_sizes(rng, traits, row_bytes)
    table_sizes = _sample_table_sizes(rng, traits, key_count)
    table_label = re.sub(r"e\+0?", "e", f"{table_sizes[0]:.0e}")
    labels = [
        f"{key_count}x{sample_count}",
        length_label,
        f"i{8 * id_bytes}{' Zipf' * traits.is_skewed}<{table_label}",
        *["weights"] * traits.is_weighted,
    ]
    workload = Workload(
        f"#{number} {', '.join(labels)}",
        table_sizes,
        sample_count,
        length_generator,
        input_count=int(np.clip(_MAX_TOTAL_INPUT_BYTES // output_bytes, 2, 16)),
        id_generator=workloads.generate_zipf_ids
        if traits.is_skewed
        else workloads.generate_uniform_ids,
        id_type=np.int32 if traits.has_int32_ids else np.int64,
        weighted=traits.is_weighted,
        seed=int(rng.integers(2**32)),
    )
    batch_count = sample_log_uniform(rng, 2, min(256, sample_count // 2))
    key_order_count = (
        sample_log_uniform(rng, 2, batch_count) if traits.has_differing_key_orders else 1
    )
    samples_per_row = sample_log_uniform(rng, 2, 32)
    return Shape(workload, shard_count, batch_count, key_order_count, samples_per_row)


def _generate_traits(rng: Rng) -> Iterator[_Traits]:
    """Gives each trait to a fixed number of each group's shapes, chosen at random."""
    while True:
        rankings = [rng.permutation(_GROUP_SIZE).tolist() for _ in range(6)]
        for ids, shards, keys, skew, weights, orders in zip(*rankings, strict=True):
            yield _Traits(
                has_int32_ids=ids < 3,
                has_wide_tables=ids >= _GROUP_SIZE - 2,
                has_many_shards=shards < 3,
                has_tiny_keys=keys < 2,
                is_skewed=skew < 4,
                is_weighted=weights < 2,
                has_differing_key_orders=orders < 4,
            )


def generate_shapes(seed: int) -> Iterator[Shape]:
    """Yields shapes indefinitely, named by keys x samples, ids per row, and id type and limit."""
    rng = np.random.default_rng(seed)
    for number, traits in enumerate(_generate_traits(rng), 1):
        yield _generate_shape(rng, number, traits)
