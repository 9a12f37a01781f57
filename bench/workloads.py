"""Generated batches of the shapes that trainers and rankers send."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.int32] | NDArray[np.int64]
Rng = np.random.Generator


@dataclass(frozen=True)
class Batch:
    lengths: NDArray[np.int32]
    values: IntArray
    batch_size: int
    weights: NDArray[np.float32] | None = None
    strides: NDArray[np.int32] | None = None
    inverse_indices: NDArray[np.int32] | None = None
    # Default: the keys of the plan's tables, in order.
    keys: Sequence[str] | None = None


Request = Sequence[Batch]
# Takes a key count and a row count, and returns lengths of shape [key_count, row_count].
LengthGenerator = Callable[[Rng, int, int], IntArray]
# Returns one random id for each of the given table sizes.
IdGenerator = Callable[[Rng, IntArray], IntArray]


def make_constant_lengths(length_per_key: Sequence[int]) -> LengthGenerator:
    return lambda _rng, _key_count, row_count: np.repeat(
        np.array(length_per_key, np.int64)[:, None], row_count, axis=1
    )


def make_geometric_lengths(mean: float) -> LengthGenerator:
    """Returns a generator of geometrically distributed lengths, starting at 0."""
    return lambda rng, key_count, row_count: (
        rng.geometric(1 / (mean + 1), (key_count, row_count)) - 1
    )


def make_session_lengths(history_key_count: int, mean: float) -> LengthGenerator:
    """Returns a generator of long rows for the first keys, and one id per row for the rest."""

    def generate_lengths(rng: Rng, key_count: int, row_count: int) -> IntArray:
        lengths = np.ones((key_count, row_count), np.int64)
        lengths[:history_key_count] = make_geometric_lengths(mean)(
            rng, history_key_count, row_count
        )
        return lengths

    return generate_lengths


def generate_uniform_ids(rng: Rng, table_sizes: IntArray) -> IntArray:
    return rng.integers(table_sizes, dtype=np.int64)


def generate_zipf_ids(rng: Rng, table_sizes: IntArray) -> IntArray:
    """Id x has a probability proportional to 1 / (x + 1), as in a frequency-sorted vocabulary."""
    ids = ((table_sizes + 1.0) ** rng.random(len(table_sizes))).astype(np.int64) - 1
    return np.minimum(ids, table_sizes - 1)


def generate_raw_ids(rng: Rng, table_sizes: IntArray) -> IntArray:
    """Returns arbitrary 64-bit ids, as logged before hashing."""
    return rng.integers(-(2**63), 2**63, len(table_sizes), dtype=np.int64)


def generate_out_of_range_ids(rng: Rng, table_sizes: IntArray) -> IntArray:
    """Returns ids of which about 1% exceed their table's size."""
    return generate_uniform_ids(rng, table_sizes + table_sizes // 100)


@dataclass(frozen=True)
class Workload:
    name: str
    table_sizes: Sequence[int]
    sample_count: int
    length_generator: LengthGenerator
    batch_count: int = 1
    # The row count of all keys, or of each key, if samples share rows. The batch has inverse
    # indices, unless each key has either one row, which is broadcast, or one row per sample.
    distinct_row_count: int | Sequence[int] | None = None
    # The number of requests to cycle through, so that none stays in caches or branch predictors.
    input_count: int = 4
    id_generator: IdGenerator = generate_uniform_ids
    id_type: type[np.int32] | type[np.int64] = np.int64
    weighted: bool = False
    # The samples that share a row are consecutive, as in a log of sessions.
    in_sessions: bool = False
    # Every sample has a copy of its row, so that the batch is fixed-size with duplicate rows.
    expanded: bool = False
    seed: int = 0

    @property
    def tables(self) -> dict[str, int]:
        return {f"f{key}": size for key, size in enumerate(self.table_sizes)}

    def share_rows(self, samples_per_row: int = 8) -> "Workload":
        """Returns this workload as a variable batch, with that many samples for each row."""
        return replace(self, distinct_row_count=max(1, self.sample_count // samples_per_row))

    def generate_requests(self) -> list[Request]:
        rng = np.random.default_rng(self.seed)
        return [
            [self._generate_batch(rng) for _ in range(self.batch_count)]
            for _ in range(self.input_count)
        ]

    def _generate_batch(self, rng: Rng) -> Batch:
        key_count = len(self.table_sizes)
        strides = np.full(key_count, self.distinct_row_count or self.sample_count, np.int32)
        max_stride = int(strides.max())
        lengths = self.length_generator(rng, key_count, max_stride)[
            np.arange(max_stride) < strides[:, None]
        ]
        values = self.id_generator(rng, np.repeat(np.repeat(self.table_sizes, strides), lengths))
        variable = self.distinct_row_count is not None
        batch = Batch(
            lengths=lengths.astype(np.int32),
            values=cast(IntArray, values.astype(self.id_type)),
            batch_size=self.sample_count,
            weights=rng.random(len(values), np.float32) if self.weighted else None,
            strides=strides if variable else None,
            inverse_indices=self._generate_inverse_indices(rng, strides)
            if not np.isin(strides, (1, self.sample_count)).all()
            else None,
        )
        return _expand_batch(batch) if self.expanded else batch

    def _generate_inverse_indices(self, rng: Rng, strides: NDArray[np.int32]) -> NDArray[np.int32]:
        if not self.in_sessions:
            return rng.integers(
                strides[:, None], size=(len(strides), self.sample_count), dtype=np.int32
            )
        # Every row is used, and keys with equal row counts change row at the same samples.
        change_order = rng.permutation(self.sample_count - 1)
        changes = np.insert(change_order < strides[:, None] - 1, 0, False, axis=1)
        return changes.cumsum(axis=1, dtype=np.int32)


def _gather_rows(batch: Batch, row_indices: IntArray) -> Batch:
    lengths = batch.lengths[row_indices]
    shifts = batch.lengths.cumsum()[row_indices] - lengths.cumsum()
    id_indices = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
    weights = None if batch.weights is None else batch.weights[id_indices]
    return Batch(lengths, batch.values[id_indices], batch.batch_size, weights)


def get_inverse_indices(batch: Batch) -> NDArray[np.int32]:
    """A variable batch without them has, for each key, one row or one row per sample."""
    assert batch.strides is not None
    if batch.inverse_indices is not None:
        return batch.inverse_indices
    return np.arange(batch.batch_size, dtype=np.int32) % batch.strides[:, None]


def _expand_batch(batch: Batch) -> Batch:
    assert batch.strides is not None
    first_rows = (batch.strides.cumsum() - batch.strides)[:, None]
    return _gather_rows(batch, (get_inverse_indices(batch) + first_rows).ravel())


def reorder_keys(request: Request, keys: Sequence[str], order_count: int) -> Request:
    """Makes the fixed batches cycle through `order_count` key orders. The first order is `keys`."""
    rng, batches = np.random.default_rng(0), list(request)
    for order_index in range(1, order_count):
        order = rng.permutation(len(keys))
        names = [keys[key] for key in order]
        for index in range(order_index, len(batches), order_count):
            row_indices = np.arange(len(batches[index].lengths)).reshape(len(keys), -1)[order]
            batches[index] = replace(_gather_rows(batches[index], row_indices.ravel()), keys=names)
    return batches


# MLPerf's DLRM-DCNv2: each key's table size and row length.
_DLRM_TABLE_SIZES = (
    40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10,
    2209, 11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36,
)  # fmt: skip
_DLRM_LENGTHS = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)
_LARGE_TABLE_SIZE = 10_000_000
_ONE_HOT_LENGTHS = make_constant_lengths([1] * len(_DLRM_TABLE_SIZES))

ONE_HOT = Workload(
    "one-hot", _DLRM_TABLE_SIZES, sample_count=8192, length_generator=_ONE_HOT_LENGTHS
)
MULTI_HOT = Workload(
    "multi-hot",
    _DLRM_TABLE_SIZES,
    sample_count=8192,
    length_generator=make_constant_lengths(_DLRM_LENGTHS),
)
UNEVEN_ROWS = replace(
    MULTI_HOT, name="multi-hot, uneven rows", length_generator=make_geometric_lengths(8)
)
RAGGED = Workload(
    "ragged",
    [_LARGE_TABLE_SIZE] * 200,
    sample_count=2048,
    length_generator=make_geometric_lengths(10),
)
SMALL = Workload(
    "small",
    _DLRM_TABLE_SIZES,
    sample_count=64,
    length_generator=make_constant_lengths(_DLRM_LENGTHS),
    input_count=16,
)
MANY_REQUESTS = Workload(
    "many requests",
    [_LARGE_TABLE_SIZE] * 100,
    sample_count=2,
    length_generator=make_geometric_lengths(3),
    batch_count=512,
)
ADS = Workload(
    "ads",
    [_LARGE_TABLE_SIZE] * 20,
    sample_count=100,
    length_generator=make_geometric_lengths(50),
    batch_count=128,
    distinct_row_count=1,
)
# 6 keys contain a user's histories, which about 8 samples repeat; 10 describe each sample's item.
LOGGED_SESSIONS = Workload(
    "logged sessions",
    [_LARGE_TABLE_SIZE] * 16,
    sample_count=4096,
    length_generator=make_session_lengths(6, mean=100),
    distinct_row_count=[512] * 6 + [4096] * 10,
    id_generator=generate_raw_ids,
    in_sessions=True,
    expanded=True,
)
ONE_KEY = Workload(
    "one key",
    [_LARGE_TABLE_SIZE],
    sample_count=65536,
    length_generator=make_geometric_lengths(30),
    distinct_row_count=8192,
    expanded=True,
)
