"""Baselines for `partition`."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from bench.baselines.baseline import Baseline, Call, Jagged, get_single_batch, get_stage, ops
from bench.job import Plan
from bench.workloads import Request

PartitionFunction = Callable[[Jagged], Any]


def make_block_partitioner(
    table_sizes: Iterable[int], shard_count: int, request: Request
) -> PartitionFunction:
    sizes = np.array([-(-size // shard_count) for size in table_sizes], request[0].values.dtype)
    block_sizes = torch.from_numpy(sizes)
    bucketize = ops.block_bucketize_sparse_features.default
    return lambda rows: bucketize(rows[0], rows[1], False, False, block_sizes, shard_count, rows[2])


def make_plan_partitioner(plan: Plan, request: Request) -> PartitionFunction:
    return make_block_partitioner(
        plan.tables.values(), get_stage(plan, "partition")["shards"], request
    )


def _prepare_block(plan: Plan, request: Request, length_type: torch.dtype) -> Call:
    rows, partition_rows = (
        get_single_batch(request, length_type),
        make_plan_partitioner(plan, request),
    )
    return lambda: partition_rows(rows)


def _prepare_modulo(plan: Plan, request: Request, _length_type: torch.dtype) -> Call:
    # The operator requires lengths with the same dtype as the ids.
    lengths, values, weights = get_single_batch(request, torch.from_numpy(request[0].values).dtype)
    shard_count = get_stage(plan, "partition")["shards"]
    bucketize = ops.bucketize_sparse_features.default
    return lambda: bucketize(lengths, values, False, shard_count, weights)


BLOCK = Baseline("block_bucketize_sparse_features", _prepare_block)
MODULO = Baseline("bucketize_sparse_features", _prepare_modulo, [torch.int64])
