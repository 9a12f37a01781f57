"""Requests without a performance target, which reveal input shapes that are slow on a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bench.job import Plan, Stage, make_partition_stage
from bench.workloads import (
    ADS,
    LOGGED_SESSIONS,
    MULTI_HOT,
    ONE_HOT,
    RAGGED,
    SMALL,
    IntArray,
    Request,
    Rng,
    Workload,
    generate_out_of_range_ids,
    generate_raw_ids,
    generate_uniform_ids,
    generate_zipf_ids,
    make_constant_lengths,
)

_PADDING_ID = -1


@dataclass(frozen=True)
class _AlignedPlan(Plan):
    aligned: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Shape:
    name: str
    workload: Workload
    stages: Sequence[Stage]
    # Whether all keys form one aligned group.
    aligned: bool = False

    @property
    def plan(self) -> Plan:
        tables = self.workload.tables
        return _AlignedPlan(tables, self.stages, [list(tables)] if self.aligned else [])

    def generate_request(self) -> Request:
        return replace(self.workload, input_count=1).generate_requests()[0]


def _generate_padded_ids(rng: Rng, table_sizes: IntArray) -> IntArray:
    """Returns ids of which about a quarter are `_PADDING_ID`."""
    ids = generate_uniform_ids(rng, table_sizes)
    ids[rng.random(len(ids)) < 0.25] = _PADDING_ID
    return ids


def build_shapes(sample_count: int) -> list[Shape]:
    """Returns shapes with 64-bit ids, most about as large as `sample_count` multi-hot samples."""
    multi_hot = replace(MULTI_HOT, sample_count=sample_count)
    ragged = replace(RAGGED, sample_count=sample_count // 8)
    one_row = Workload(
        "one row",
        [1 << 30],
        sample_count=1,
        length_generator=make_constant_lengths([200 * sample_count]),
    )
    sessions = replace(
        LOGGED_SESSIONS,
        sample_count=sample_count // 4,
        distinct_row_count=[sample_count // 32] * 6 + [sample_count // 4] * 10,
    )
    histories = Workload(
        "histories",
        [10_000_000] * 4,
        sample_count=sample_count // 64,
        length_generator=make_constant_lengths([3000] * 4),
    )
    padded_histories = replace(histories, id_generator=_generate_padded_ids)
    merge, expand, unique = {"op": "merge"}, {"op": "expand"}, {"op": "unique"}
    drop, bounds = {"op": "drop", "ids": [_PADDING_ID]}, {"op": "bounds", "on_error": "drop"}
    return [
        Shape("multi-hot into 8", multi_hot, [make_partition_stage(8)]),
        Shape("multi-hot into 64", multi_hot, [make_partition_stage(64)]),
        Shape(
            "hash, into 8",
            replace(multi_hot, id_generator=generate_raw_ids),
            [{"op": "hash"}, make_partition_stage(8)],
        ),
        Shape(
            "skewed ids into 8",
            replace(multi_hot, id_generator=generate_zipf_ids),
            [make_partition_stage(8)],
        ),
        Shape(
            "one-hot into 8", replace(ONE_HOT, sample_count=sample_count), [make_partition_stage(8)]
        ),
        Shape("ragged into 8", ragged, [make_partition_stage(8)]),
        Shape("ragged into 64", ragged, [make_partition_stage(64)]),
        Shape("histories: drop, into 8", padded_histories, [drop, make_partition_stage(8)]),
        Shape(
            "aligned: drop, into 8", padded_histories, [drop, make_partition_stage(8)], aligned=True
        ),
        Shape(
            "aligned: bounds, into 8",
            replace(histories, id_generator=generate_out_of_range_ids),
            [bounds, make_partition_stage(8)],
            aligned=True,
        ),
        Shape("uniform ids: unique, into 8", histories, [unique, make_partition_stage(8)]),
        Shape(
            "skewed ids: unique, into 8",
            replace(histories, id_generator=generate_zipf_ids),
            [unique, make_partition_stage(8)],
        ),
        Shape(
            "weighted, modulo 7",
            replace(ragged, weighted=True),
            [make_partition_stage(7, by="modulo")],
        ),
        Shape("ragged, expanded", replace(ragged, distinct_row_count=sample_count // 64), [expand]),
        Shape(
            "ads: merge, expand, into 8",
            replace(ADS, batch_count=sample_count // 512 + 1),
            [merge, expand, make_partition_stage(8)],
        ),
        Shape("one huge row into 8", one_row, [make_partition_stage(8)]),
        Shape("one huge row into 256", one_row, [make_partition_stage(256)]),
        Shape("one huge row into 5,000", one_row, [make_partition_stage(5000)]),
        Shape(
            "sessions: dedup, hash, into 8",
            sessions,
            [{"op": "dedup"}, {"op": "hash"}, make_partition_stage(8)],
        ),
        Shape("64 samples into 8", SMALL, [make_partition_stage(8)]),
    ]
