"""The gather and the partition by FBGEMM's operators, with each type of lengths that they accept.

Inputs and outputs are in device memory. Row indices, offsets and output sizes are computed before
the timed call.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from bench.gpu.baseline import Baseline, Baselines
from bench.job import Plan
from bench.workloads import Batch

_LENGTH_TYPES = {"int32 lengths": torch.int32, "int64 lengths": torch.int64}


def prepare_expand(_plan: Plan, batch: Batch, device: str) -> Baselines:
    assert batch.strides is not None
    assert batch.inverse_indices is not None
    first_rows = batch.strides.cumsum() - batch.strides
    host_row_indices = (batch.inverse_indices + first_rows[:, None]).ravel().astype(np.int32)
    id_count = int(batch.lengths[host_row_indices].sum())
    row_indices, values = (
        torch.tensor(array, device=device) for array in (host_row_indices, batch.values)
    )
    permute = torch.ops.fbgemm.permute_1D_sparse_data.default
    select = torch.ops.fbgemm.keyed_jagged_index_select_dim1.default

    def run_permute(lengths: Tensor) -> list[Tensor]:
        return list(permute(row_indices, lengths, values, None, id_count)[:2])

    def run_select(lengths: Tensor, offsets: Tensor) -> list[Tensor]:
        # The operator applies the same indices to every key, so all rows are passed as one key.
        result = select(values, lengths, offsets, row_indices, len(lengths), None, id_count)
        return [result[1], result[0]]

    baselines = {}
    for name, dtype in _LENGTH_TYPES.items():
        lengths = torch.tensor(batch.lengths, dtype=dtype, device=device)
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=dtype)])
        baselines[f"permute_1D, {name}"] = Baseline(partial(run_permute, lengths))
        if device == "cuda":  # This operator has no CPU implementation.
            baselines[f"index_select_dim1, {name}"] = Baseline(
                partial(run_select, lengths, offsets)
            )
    return baselines


def prepare_block_partition(plan: Plan, batch: Batch, device: str) -> Baselines:
    """Uses the ordered operator if the plan requests `permutation`, and otherwise the unordered."""
    (stage,) = plan.stages
    shard_count, ordered = stage["shards"], stage.get("permutation", False)
    values = torch.tensor(batch.values, device=device)
    block_sizes = values.new_tensor([-(-size // shard_count) for size in plan.tables.values()])
    bucketize = torch.ops.fbgemm.block_bucketize_sparse_features.default

    def run_bucketize(lengths: Tensor) -> list[Tensor]:
        result = bucketize(lengths, values, False, ordered, block_sizes, shard_count, None)
        return [result[index] for index in ((0, 1, 4) if ordered else (0, 1))]

    return {
        f"{'ordered' if ordered else 'unordered'}, {name}": Baseline(
            partial(run_bucketize, torch.tensor(batch.lengths, dtype=dtype, device=device)), ordered
        )
        for name, dtype in _LENGTH_TYPES.items()
    }
