"""Generated tables of logged columns, and the plans that convert them to ids."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import sparseprep as sp
from bench.shapes import sample_log_uniform
from bench.workloads import Rng, generate_zipf_ids

HASHED_ROW_COUNT = 10_000_000
BOUNDARIES = [2.0**exponent for exponent in range(-8, 8)]
SEPARATOR = "|"
# The column that every cross has as its first input.
USER_COLUMN = "user"

_DISTINCT_VALUE_COUNT = 200_000
# The token limits of one vocabulary, and of all of a log's vocabularies together.
_MAX_TOKEN_COUNT, _MAX_TOTAL_TOKEN_COUNT = 1000, 30_000
# A table is generated several times, up to about this many values in total, so that none stays in
# caches or branch predictors.
_ROTATED_VALUE_COUNT = 4_000_000
_MAX_TABLE_COUNT = 4
# The limits of a generated shape: samples times columns, and the values in lists.
_MAX_CELL_COUNT = 2_500_000
_MAX_LIST_VALUE_COUNT = 2_000_000
_SAMPLE_COUNTS, _COLUMN_COUNTS = (64, 81_920), (5, 3000)
# Samples and columns, at the extremes of those ranges.
_EXTREME_SIZES = ((64, 5), (64, 3000), (81_920, 5), (81_920, 30), (512, 3000))


class Content(Enum):
    HEX = "hex"
    TEXT = "text"
    DICTIONARY = "dictionary"
    SEPARATED = "separated"
    INTEGER = "integer"
    BUCKETS = "buckets"
    VOCABULARY = "vocabulary"
    CROSS = "cross"


@dataclass(frozen=True)
class ColumnGroup:
    """Adjacent columns that have the same type and feature. Each gives the key of its name."""

    content: Content
    column_count: int
    # The mean length of a list or of a separated string, or None for scalars.
    mean_length: int | None = None
    null_fraction: float = 0

    @property
    def name(self) -> str:
        is_list = self.mean_length and self.content is not Content.SEPARATED
        return self.content.value + ("_list" if is_list else "")

    @property
    def keys(self) -> list[str]:
        return [f"{self.name}_{index}" for index in range(self.column_count)]

    @property
    def is_hashed(self) -> bool:
        return self.content not in (Content.BUCKETS, Content.VOCABULARY)

    @property
    def table_row_count(self) -> int:
        if self.is_hashed:
            return HASHED_ROW_COUNT
        return 1 + (len(BOUNDARIES) if self.content is Content.BUCKETS else self.token_count)

    @property
    def token_count(self) -> int:
        return min(_MAX_TOKEN_COUNT, _MAX_TOTAL_TOKEN_COUNT // self.column_count)


@dataclass(frozen=True)
class Log:
    name: str
    sample_count: int
    groups: Sequence[ColumnGroup]
    # If set, each row keeps only this many last ids.
    max_length: int | None = None
    seed: int = 0

    @property
    def columns(self) -> list[tuple[ColumnGroup, str]]:
        return [(group, key) for group in self.groups for key in group.keys]

    @property
    def tables(self) -> dict[str, int]:
        return {key: group.table_row_count for group, key in self.columns}

    def create_features(self) -> dict[str, sp.Feature]:
        return {key: _create_feature(group, key) for group, key in self.columns}

    def create_plan(self) -> sp.Plan:
        """Returns the stages that give each key's rows in its embedding table."""
        plan = sp.Plan(self.tables).extract(self.create_features())
        if self.max_length:
            plan = plan.truncate(self.max_length, keep="last")
        hashed_keys = [key for group, key in self.columns if group.is_hashed]
        return plan.hash(hashed_keys) if hashed_keys else plan

    def generate_tables(self) -> list[pa.Table]:
        rng = np.random.default_rng(self.seed)
        row_length = sum(group.column_count * (group.mean_length or 1) for group in self.groups)
        table_count = _ROTATED_VALUE_COUNT // (self.sample_count * row_length)
        return [self._generate_table(rng) for _ in range(np.clip(table_count, 1, _MAX_TABLE_COUNT))]

    def _generate_table(self, rng: Rng) -> pa.Table:
        columns = {
            key: _generate_column(rng, group, self.sample_count) for group, key in self.columns
        }
        if any(group.content is Content.CROSS for group in self.groups):
            columns[USER_COLUMN] = _generate_values(
                rng, ColumnGroup(Content.INTEGER, 1), self.sample_count
            )
        return pa.table(columns)


@cache
def _generate_distinct_values() -> dict[Content, pa.Array]:
    """Returns the values that a column of each content draws from, most frequent first."""
    rng = np.random.default_rng(0)
    numbers = 10**8 + rng.choice(9 * 10**8, _DISTINCT_VALUE_COUNT, replace=False)
    text = pc.binary_join_element_wise("item_", pa.array(numbers).cast(pa.string()), "")
    integers = pa.array(rng.integers(2**63, size=_DISTINCT_VALUE_COUNT))
    return dict.fromkeys(Content, text) | {
        Content.HEX: pa.array(rng.bytes(4 * _DISTINCT_VALUE_COUNT).hex(" ", 4).split()),
        Content.INTEGER: integers,
        Content.CROSS: integers,
        Content.BUCKETS: pa.array(rng.lognormal(0, 2, _DISTINCT_VALUE_COUNT), pa.float32()),
    }


@cache
def get_tokens(count: int) -> list[str]:
    return list(_generate_distinct_values()[Content.VOCABULARY][:count].to_pylist())


def _create_feature(group: ColumnGroup, key: str) -> sp.Feature:
    match group.content:
        case Content.HEX:
            return sp.Hex()
        case Content.TEXT | Content.DICTIONARY:
            return sp.Text()
        case Content.SEPARATED:
            return sp.Text(separator=SEPARATOR)
        case Content.INTEGER:
            return sp.Ids()
        case Content.BUCKETS:
            return sp.Buckets(BOUNDARIES)
        case Content.VOCABULARY:
            return sp.Vocabulary(get_tokens(group.token_count))
        case Content.CROSS:
            return sp.Cross([USER_COLUMN, key])


def _generate_values(
    rng: Rng, group: ColumnGroup, count: int, is_null: np.ndarray | None = None
) -> pa.Array:
    distinct_values = _generate_distinct_values()[group.content]
    if group.content is Content.VOCABULARY:
        # A few percent of the values are not in the vocabulary.
        distinct_values = distinct_values[: 5 * group.token_count // 4]
    indices = generate_zipf_ids(rng, np.full(count, len(distinct_values)))
    return distinct_values.take(pa.array(indices, mask=is_null))


def _generate_column(rng: Rng, group: ColumnGroup, sample_count: int) -> pa.Array:
    is_null = rng.random(sample_count) < group.null_fraction
    if group.mean_length is None:
        values = _generate_values(rng, group, sample_count, is_null)
        return values.dictionary_encode() if group.content is Content.DICTIONARY else values
    lengths = rng.integers(1, 2 * group.mean_length, sample_count) * ~is_null
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    values = _generate_values(rng, group, offsets[-1])
    lists = pa.ListArray.from_arrays(offsets, values, mask=pa.array(is_null))
    return pc.binary_join(lists, SEPARATOR) if group.content is Content.SEPARATED else lists


# 26 columns of 8 hex digits, and 4 lists of ids such as "item_123456789": 1.85 M strings.
STRING_LOG = Log(
    "string log", 8192, (ColumnGroup(Content.HEX, 26), ColumnGroup(Content.TEXT, 4, mean_length=50))
)

# Each content, and whether a row has several values.
_COLUMN_TYPES = (
    *((content, False) for content in Content if content is not Content.SEPARATED),
    *((content, True) for content in (Content.TEXT, Content.SEPARATED, Content.INTEGER)),
    (Content.CROSS, True),
)


def _sample_sizes(rng: Rng) -> tuple[int, int]:
    while True:
        sample_count = sample_log_uniform(rng, *_SAMPLE_COUNTS)
        column_count = sample_log_uniform(rng, *_COLUMN_COUNTS)
        if sample_count * column_count <= _MAX_CELL_COUNT:
            return sample_count, column_count


def _generate_log(rng: Rng, number: int, sample_count: int, column_count: int) -> Log:
    # The first type is chosen round-robin by `number`, so that a few shapes cover them all.
    first_index = number % len(_COLUMN_TYPES)
    indices = sorted({first_index, *rng.choice(len(_COLUMN_TYPES), 2).tolist()})
    shares = rng.dirichlet(np.full(len(indices), 2))
    counts = 1 + rng.multinomial(column_count - len(indices), shares)
    null_fraction = 0.1 if rng.random() < 0.5 else 0
    groups = []
    for index, count in zip(indices, counts.tolist(), strict=True):
        content, is_list = _COLUMN_TYPES[index]
        length_limit = int(np.clip(_MAX_LIST_VALUE_COUNT // (sample_count * count), 2, 100))
        mean_length = sample_log_uniform(rng, 2, length_limit) if is_list else None
        groups.append(ColumnGroup(content, count, mean_length, null_fraction))
    longest_mean = max(group.mean_length or 0 for group in groups)
    max_length = longest_mean // 2 if longest_mean and rng.random() < 0.5 else None
    traits = [
        f"{column_count}x{sample_count}",
        *(
            f"{group.column_count} {group.content.value}"
            + (f"[{group.mean_length}]" if group.mean_length else "")
            for group in groups
        ),
        *(["nulls"] if null_fraction else []),
        *([f"last {max_length}"] if max_length else []),
    ]
    seed = int(rng.integers(2**32))
    return Log(f"#{number} {', '.join(traits)}", sample_count, groups, max_length, seed)


def generate_logs(seed: int, random_size_count: int) -> Iterator[Log]:
    """Yields logs of the extreme sizes and then of random ones, named by columns x samples."""
    rng = np.random.default_rng(seed)
    sizes = itertools.chain(_EXTREME_SIZES, (_sample_sizes(rng) for _ in range(random_size_count)))
    return (_generate_log(rng, number, *size) for number, size in enumerate(sizes, 1))
