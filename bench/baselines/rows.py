"""Baselines for `merge` and `expand`."""

from collections.abc import Sequence

import numpy as np
import torch

from bench.baselines.baseline import (
    Baseline,
    Call,
    Jagged,
    concatenate_lengths,
    get_single_batch,
    ops,
    to_tensor,
)
from bench.baselines.partition import make_plan_partitioner
from bench.job import Plan
from bench.workloads import Request, get_inverse_indices

permute_rows = ops.permute_1D_sparse_data.default
to_offsets = ops.asynchronous_complete_cumsum.default


def _compute_batch_offsets(request: Request) -> torch.Tensor:
    """Returns the index of each batch's first sample, followed by the total sample count."""
    return torch.tensor(np.cumsum([0, *(batch.batch_size for batch in request)]), dtype=torch.int32)


def _prepare_merge(_plan: Plan, request: Request, length_type: torch.dtype) -> Call:
    lengths, starts = concatenate_lengths(request, length_type), _compute_batch_offsets(request)
    sample_count = int(starts[-1])
    payloads: list[Sequence[torch.Tensor]] = [[to_tensor(batch.values) for batch in request]]
    if request[0].weights is not None:
        payloads.append([to_tensor(batch.weights) for batch in request])
    broadcast = request[0].strides is not None
    id_count = sum(len(batch.values) * (batch.batch_size if broadcast else 1) for batch in request)
    reorder_lengths = ops.reorder_batched_ad_lengths.default
    reorder = ops.cat_reorder_batched_ad_indices.default

    def call() -> Jagged:
        merged = reorder_lengths(lengths, starts, sample_count, broadcast)
        input_offsets, output_offsets = to_offsets(lengths), to_offsets(merged)
        reordered = [
            reorder(
                input_offsets, payload, output_offsets, starts, sample_count, broadcast, id_count
            )
            for payload in payloads
        ]
        return Jagged(merged, *reordered)

    return call


def _prepare_merge_then_partition(plan: Plan, request: Request, length_type: torch.dtype) -> Call:
    merge = _prepare_merge(plan, request, length_type)
    partition_rows = make_plan_partitioner(plan, request)
    return lambda: partition_rows(merge())


def _prepare_expand(_plan: Plan, request: Request, length_type: torch.dtype) -> Call:
    lengths, values, weights = get_single_batch(request, length_type)
    strides = to_tensor(request[0].strides)
    first_rows = strides.cumsum(0) - strides
    rows = (torch.from_numpy(get_inverse_indices(request[0])) + first_rows[:, None]).ravel().int()
    return lambda: permute_rows(rows, lengths, values, weights)


MERGE = Baseline("cat_reorder_batched_ad_indices", _prepare_merge)
MERGE_THEN_PARTITION = Baseline(f"{MERGE.name}, block_bucketize", _prepare_merge_then_partition)
EXPAND = Baseline("permute_1D_sparse_data", _prepare_expand)
