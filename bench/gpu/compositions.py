"""The gather and the partition, composed of PyTorch's own operators.

Inputs and outputs are in device memory. The compositions validate nothing and receive every size in
advance, so they synchronize with the device only where an operator requires it.
"""

import itertools
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from bench.gpu.baseline import Baseline, Baselines
from bench.job import Plan
from bench.workloads import Batch


def prepare_expand(_plan: Plan, batch: Batch, device: str) -> Baselines:
    """Requires the same row count for all keys, and equal row lengths within each key."""
    assert batch.inverse_indices is not None
    physical_lengths, values, inverse = (
        torch.from_numpy(array).to(device)
        for array in (batch.lengths, batch.values, batch.inverse_indices)
    )
    key_count, sample_count = inverse.shape
    rows_per_key = len(physical_lengths) // key_count
    widths = batch.lengths[::rows_per_key].tolist()
    id_count = sum(widths) * sample_count
    first_rows = torch.arange(
        0, len(physical_lengths), rows_per_key, dtype=torch.int32, device=device
    )
    id_indices = torch.arange(id_count, dtype=torch.int32, device=device)

    def compute_row_map() -> Tensor:
        return (inverse + first_rows[:, None]).view(-1)

    def gather_jagged(
        broadcast_shifts: Callable[[Tensor, Tensor, Tensor], Tensor],
    ) -> tuple[Tensor, Tensor]:
        rows = compute_row_map()
        lengths = physical_lengths.index_select(0, rows)
        ends = lengths.cumsum(0, dtype=torch.int32)
        shifts = physical_lengths.cumsum(0, dtype=torch.int32).index_select(0, rows) - ends
        return lengths, values.index_select(0, id_indices + broadcast_shifts(shifts, lengths, ends))

    def repeat_shifts(shifts: Tensor, lengths: Tensor, _ends: Tensor) -> Tensor:
        return shifts.repeat_interleave(lengths, output_size=id_count)

    def search_shifts(shifts: Tensor, _lengths: Tensor, ends: Tensor) -> Tensor:
        return shifts.index_select(
            0, torch.searchsorted(ends, id_indices, right=True, out_int32=True)
        )

    tables = [
        table.view(rows_per_key, -1)
        for table in values.split([rows_per_key * width for width in widths])
    ]
    sizes = [sample_count * width for width in widths]

    def gather_dense() -> tuple[Tensor, Tensor]:
        result = values.new_empty(id_count)
        for table, rows, out in zip(tables, inverse, result.split(sizes), strict=True):
            torch.index_select(table, 0, rows, out=out.view(sample_count, -1))
        return physical_lengths.index_select(0, compute_row_map()), result

    return {
        "repeat_interleave": Baseline(partial(gather_jagged, repeat_shifts)),
        "searchsorted": Baseline(partial(gather_jagged, search_shifts)),
        "index_select by key": Baseline(gather_dense),
    }


def _order_by_sort(ids: Tensor, shard_indices: Tensor, _shard_count: int) -> Tensor:
    return ids[shard_indices.to(torch.uint8).sort(stable=True).indices]


def _order_by_masks(ids: Tensor, shard_indices: Tensor, shard_count: int) -> Tensor:
    shard_bytes = shard_indices.to(torch.uint8)
    return torch.cat([ids[shard_bytes == shard] for shard in range(shard_count)])


def _count_by_bincount(rows: Tensor, count: int) -> Tensor:
    return torch.bincount(rows, minlength=count)


def _count_by_index_add(rows: Tensor, count: int) -> Tensor:
    return rows.new_zeros(count).index_add_(0, rows, rows.new_ones(1).expand(len(rows)))


def prepare_block_partition(plan: Plan, batch: Batch, device: str) -> Baselines:
    (stage,) = plan.stages
    shard_count = stage["shards"]
    lengths, values = (
        torch.from_numpy(array).to(device) for array in (batch.lengths, batch.values)
    )
    block_size_by_key = values.new_tensor(
        [-(-table_size // shard_count) for table_size in plan.tables.values()]
    )
    block_size_by_row = block_size_by_key.repeat_interleave(batch.batch_size)

    def run(
        order: Callable[[Tensor, Tensor, int], Tensor], count: Callable[[Tensor, int], Tensor]
    ) -> tuple[Tensor, Tensor]:
        row = torch.repeat_interleave(lengths, output_size=len(values))
        block = block_size_by_row.index_select(0, row)
        shard = values.div(block, rounding_mode="trunc")
        new_lengths = count(row.add(shard, alpha=len(lengths)), shard_count * len(lengths))
        return new_lengths, order(values.fmod(block), shard, shard_count)

    orders = {"stable sort": _order_by_sort, "masks": _order_by_masks}
    counts = {"bincount": _count_by_bincount, "index_add": _count_by_index_add}
    return {
        f"{order} and {count}": Baseline(partial(run, orders[order], counts[count]))
        for order, count in itertools.product(orders, counts)
    }
