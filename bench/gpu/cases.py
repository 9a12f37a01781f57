"""The requests that are compared with other libraries, and their performance targets."""

from dataclasses import dataclass, replace

import numpy as np

from bench.gpu import compositions, fbgemm
from bench.gpu.baseline import PrepareBaselines
from bench.gpu.shapes import Shape
from bench.job import make_partition_stage
from bench.workloads import MULTI_HOT, IntArray, Rng, Workload, make_geometric_lengths

_SAMPLES_PER_ROW = 8


@dataclass(frozen=True)
class Case:
    shape: Shape
    prepare_fbgemm: PrepareBaselines
    prepare_pytorch: PrepareBaselines | None = None
    # A figure without a target is still printed.
    max_copy_ratio: float | None = None
    min_fbgemm_speedup: float | None = None
    min_bus_utilization: float | None = None


def _generate_ragged_lengths(rng: Rng, key_count: int, row_count: int) -> IntArray:
    """Returns geometric lengths, with each key's multi-hot length as their mean."""
    means = MULTI_HOT.length_generator(rng, key_count, row_count)
    return rng.geometric(1 / (means + 1)) - 1


def build_cases(sample_count: int) -> list[Case]:
    """Returns cases with 32-bit ids."""
    multi_hot = replace(MULTI_HOT, sample_count=sample_count, id_type=np.int32)
    ragged = replace(multi_hot, length_generator=_generate_ragged_lengths)
    sequences = Workload(
        "sequences",
        [10_000_000] * 4,
        sample_count=sample_count // 64,
        length_generator=make_geometric_lengths(2000),
        id_type=np.int32,
    )

    def make_gather_shape(name: str, workload: Workload) -> Shape:
        deduplicated = replace(workload, distinct_row_count=sample_count // _SAMPLES_PER_ROW)
        return Shape(name, deduplicated, [{"op": "expand"}])

    return [
        Case(
            Shape("multi-hot partition", multi_hot, [make_partition_stage(8)]),
            fbgemm.prepare_block_partition,
            compositions.prepare_block_partition,
            max_copy_ratio=2,
            min_fbgemm_speedup=2,
            min_bus_utilization=0.8,
        ),
        Case(
            make_gather_shape("multi-hot gather", multi_hot),
            fbgemm.prepare_expand,
            compositions.prepare_expand,
            max_copy_ratio=1.5,
            min_bus_utilization=0.8,
        ),
        Case(
            Shape("sequence partition", sequences, [make_partition_stage(8, permutation=True)]),
            fbgemm.prepare_block_partition,
            min_fbgemm_speedup=5,
        ),
        Case(
            Shape("ragged partition", ragged, [make_partition_stage(8)]),
            fbgemm.prepare_block_partition,
        ),
        Case(make_gather_shape("ragged gather", ragged), fbgemm.prepare_expand),
    ]
