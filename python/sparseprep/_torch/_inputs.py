"""The tensors of one collection's step, and the reconstruction of a feature from them.

An integer tensor may have any dtype that fits its elements, so each use converts it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torchrec import JaggedTensor

from sparseprep._convert import Integers
from sparseprep._jagged import compute_offsets
from sparseprep._torch._send_tensors import SendTensors

# On the CPU, a binary search costs about as much as filling this many entries of a lookup table.
_SEARCH_COST = 16


@dataclass(frozen=True)
class SequenceLayout:
    """One sharding type's sequence keys, as they were before `unique` and `partition`.

    Attributes:
        lengths: [K][B].
        id_counts: The id count of each key.
        indices: For each id, its index before `shifts`. None if the ids are sent unchanged.
        shifts: [2][segments]: the id count of each segment of the result, and what to add to an
            index into that segment. The additions then run on the trainer's device.
        result_id_count: The sum of those id counts.
    """

    lengths: torch.Tensor
    id_counts: list[int]
    indices: torch.Tensor | None
    shifts: torch.Tensor | None = None
    result_id_count: int = 0

    def compute_indices(self, id_range: slice = slice(None)) -> torch.Tensor | None:
        """Returns each id's int64 index among the sent ids, and so among their embeddings."""
        if self.indices is None:
            return None
        indices = self.indices[id_range].long()
        if self.shifts is None:
            return indices
        id_counts, shifts = self.shifts.long()
        if len(indices) * _SEARCH_COST < self.result_id_count:
            segments = torch.bucketize(indices, id_counts.cumsum(0), right=True)
            return shifts.index_select(0, segments).add_(indices)
        shift_by_id = shifts.repeat_interleave(id_counts, output_size=self.result_id_count)
        return shift_by_id.index_select(0, indices).add_(indices)

    def map_tensors(self, function: Callable[[Any], Any]) -> "SequenceLayout":
        return replace(
            self,
            lengths=function(self.lengths),
            indices=None if self.indices is None else function(self.indices),
            shifts=None if self.shifts is None else function(self.shifts),
        )

    def restore_ids(self, sent: SendTensors, first_key: int, first_rows: Integers) -> torch.Tensor:
        """Returns the int64 ids of consecutive keys, from the tensors that are sent.

        `first_rows` is [keys][blocks]: the first row of each block of each key's table.
        """
        key_count, block_count = first_rows.shape
        id_counts = self.id_counts[first_key : first_key + key_count]
        start = sum(self.id_counts[:first_key])
        id_range = slice(start, start + sum(id_counts))
        if (indices := self.compute_indices(id_range)) is None:
            return sent.values[id_range].long()
        ids = sent.values[indices].long()
        if block_count > 1:
            blocks = torch.bucketize(indices, ids.new_tensor(sent.group_id_offsets[1:]), right=True)
            keys = torch.repeat_interleave(ids.new_tensor(id_counts), output_size=len(ids))
            ids += ids.new_tensor(first_rows)[keys, blocks]
        return ids


@dataclass(frozen=True)
class CollectionInput:
    """The input of one collection, or the passthrough keys.

    Attributes:
        batch_size: The sample count. A collection's tensors contain one empty sample if it is 0.
        sends: The input of each sharding type's all-to-all.
        row_counts: The row count of each key of a pooled collection.
        inverse_indices: With dedup, [K][B]: the row of each sample.
        divisors: The divisors that turn pooled sums into means, with one column per sample: a row
            of ones, then a row for each key of a mean-pooled table whose rows are split over ranks.
        sequences: For a sequence collection, one entry for each of `sends`.
    """

    batch_size: int
    sends: list[SendTensors]
    row_counts: list[int] = field(default_factory=list)
    inverse_indices: torch.Tensor | None = None
    divisors: torch.Tensor | None = None
    sequences: list[SequenceLayout] = field(default_factory=list)

    def map_tensors(self, function: Callable[[Any], Any]) -> "CollectionInput":
        """Applies `function` to each tensor, in a fixed order."""

        def map_optional(tensor: torch.Tensor | None) -> Any:
            return None if tensor is None else function(tensor)

        return replace(
            self,
            sends=[each.map_tensors(function) for each in self.sends],
            inverse_indices=map_optional(self.inverse_indices),
            divisors=map_optional(self.divisors),
            sequences=[each.map_tensors(function) for each in self.sequences],
        )


@dataclass(frozen=True)
class FeatureSource:
    """The location of one feature's ids in a list of `CollectionInput`.

    Attributes:
        input_index: The index in that list.
        send_index: The index in the input's `sends`.
        key_index: The index in the input's `inverse_indices`.
        slices: For each block of the feature's table, the index of its slice in those tensors.
        first_rows: The first row of each block.
    """

    input_index: int
    send_index: int
    key_index: int
    slices: Integers
    first_rows: Integers

    def read_feature(self, inputs: list[CollectionInput]) -> JaggedTensor:
        """Returns one row for each sample, with int32 lengths and int64 ids."""
        source = inputs[self.input_index]
        sent = source.sends[self.send_index]
        if not source.batch_size:
            return JaggedTensor(sent.values.long(), sent.weights, sent.lengths[:0].int())
        if source.sequences:
            # The slices of the first block are in key order.
            sequences, key_index = source.sequences[self.send_index], int(self.slices[0])
            ids = sequences.restore_ids(sent, key_index, self.first_rows[None])
            return JaggedTensor(ids, lengths=sequences.lengths[key_index].int())

        lengths, ids, weights = self._gather_blocks(sent)
        block_count, row_count = lengths.shape
        if source.inverse_indices is not None or block_count > 1:
            # Concatenates the blocks of each sample's row.
            gather_map = torch.arange(lengths.numel(), dtype=torch.int32, device=ids.device)
            gather_map = gather_map.view(block_count, row_count).T
            if source.inverse_indices is not None:
                gather_map = gather_map[source.inverse_indices[self.key_index].long()]
            lengths, ids, weights = torch.ops.fbgemm.permute_1D_sparse_data(
                gather_map.flatten(), lengths.flatten(), ids, weights
            )
        return JaggedTensor(ids, weights, lengths.view(-1, block_count).sum(1, dtype=torch.int32))

    def _gather_blocks(
        self, sent: SendTensors
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        """Returns the feature's lengths as [blocks][rows], and its ids and weights by block."""
        row_offsets, id_offsets = sent.slice_offsets
        row_starts, id_starts = row_offsets[self.slices], id_offsets[self.slices]
        row_count = int(row_offsets[self.slices[0] + 1] - row_starts[0])
        id_counts = id_offsets[self.slices + 1] - id_starts
        block_offsets, device = compute_offsets(id_counts), sent.values.device
        if len(self.slices) == 1:
            lengths = sent.lengths[None, row_starts[0] : row_starts[0] + row_count]
            id_indices = slice(id_starts[0], id_starts[0] + id_counts[0])
            ids = sent.values[id_indices].to(torch.int64, copy=True)
        else:
            by_block = [row_starts, id_counts, id_starts - block_offsets[:-1], self.first_rows]
            starts, counts, shifts, first_rows = torch.as_tensor(np.stack(by_block), device=device)
            lengths = sent.lengths[starts[:, None] + torch.arange(row_count, device=device)]
            blocks = torch.repeat_interleave(counts, output_size=int(block_offsets[-1]))
            id_indices = torch.arange(len(blocks), device=device) + shifts[blocks]
            ids = sent.values[id_indices] + first_rows[blocks]
        return lengths.int(), ids, None if sent.weights is None else sent.weights[id_indices]
