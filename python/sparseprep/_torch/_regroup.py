"""Reads a partitioned result in the orders that TorchRec's all-to-alls require."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from sparseprep._convert import Integers
from sparseprep._jagged import compute_offsets, compute_row_counts, sum_segments
from sparseprep._result import Result
from sparseprep._torch import _kjt
from sparseprep._torch._inputs import SequenceLayout
from sparseprep._torch._order import AllToAllOrder
from sparseprep._torch._runs import Runs
from sparseprep._torch._send_tensors import SendTensors
from sparseprep._torch._slice_layout import Selection, SliceLayout


class ShardKeySlices:
    """Gathers slices from a result whose plan has been checked, without widening its arrays.

    Attributes:
        row_counts: The row count of each key of the result.
    """

    def __init__(self, result: Result, layout: SliceLayout) -> None:
        self._result = result
        self._lengths = result._get_narrowest("lengths")
        self._inverse_indices = result._get_narrowest("_inverse_indices")
        self._gathered_lengths: dict[bytes, Integers] = {}
        self.layout = layout
        self.batch_size = result._batch_size
        self.row_counts = compute_row_counts(result._strides, len(result._keys), self.batch_size)
        # The offsets of each segment.
        if result._strides is None:
            self._row_offsets = layout.segment_offsets * self.batch_size
        else:
            slice_row_counts = self.row_counts.take(layout.slice_keys)
            self._row_offsets = compute_offsets(
                sum_segments(slice_row_counts, layout.segment_offsets)
            )
        self._id_counts = self._count_segment_ids()
        self._id_offsets = compute_offsets(self._id_counts)

    def gather_inverse_indices(self, key_indices: Integers) -> torch.Tensor | None:
        if (inverse := self._inverse_indices) is None:
            return None
        return _kjt.to_tensor(Runs(key_indices).gather_ranges(inverse, np.arange(len(inverse) + 1)))

    def gather_tensors(
        self, order: AllToAllOrder, *, is_pooled: bool, is_weighted: bool
    ) -> SendTensors:
        """Only a pooled module gets a variable batch, and only a weighted one gets weights."""
        selection = self.layout.selections[order]
        values = self._result._get_narrowest("values")
        row_counts = None
        if is_pooled and self._inverse_indices is not None:
            row_counts = self.row_counts[selection.keys].take(order.slice_keys)
        return SendTensors(
            lengths=_kjt.to_tensor(self._gather_lengths(selection)),
            values=_kjt.to_tensor(selection.runs.gather_ranges(values, self._id_offsets)),
            weights=self._gather_weights(selection) if is_weighted else None,
            stride=self.batch_size,
            row_counts=row_counts,
            group_id_offsets=self._compute_send_offsets(selection)[selection.group_offsets],
        )

    def gather_sequences(self, order: AllToAllOrder, sent: SendTensors) -> SequenceLayout:
        """Returns what restores the sequences from `sent`, which `gather_tensors` has returned."""
        result, selection = self._result, self.layout.selections[order]
        if result.original_lengths is not None:
            keys = np.searchsorted(self.layout.unique_keys, selection.keys)
            all_lengths = result.original_lengths.reshape(-1, self.batch_size)
            source = result._get_narrowest("reverse_indices")
        elif order.block_count > 1:
            totals, key_offsets = self._total_lengths
            keys = selection.keys
            all_lengths = totals.reshape(-1, self.batch_size)[key_offsets // self.batch_size]
            source = result._get_narrowest("permutation")
        else:
            lengths = sent.lengths.view(-1, self.batch_size)
            return SequenceLayout(lengths, np.diff(sent.group_id_offsets).tolist(), None)
        id_counts = all_lengths.sum(axis=1, dtype=np.int64)
        indices = Runs(keys).gather_ranges(source, compute_offsets(id_counts))
        sequences = SequenceLayout(
            _kjt.to_tensor(all_lengths[keys]), id_counts[keys].tolist(), _kjt.to_tensor(indices)
        )
        return self._add_shifts(sequences, selection)

    def compute_row_totals(self, is_weighted: bool) -> tuple[torch.Tensor, Integers]:
        """Returns `compute_row_sizes` summed over the shards, and each key's offset in the sum."""
        if not is_weighted:
            totals, key_offsets = self._total_lengths
            return torch.from_numpy(totals).float(), key_offsets
        sums = []
        for selection in self.layout.block_selections:
            lengths = _kjt.to_tensor(self._gather_lengths(selection))
            sizes = compute_row_sizes(lengths, self._gather_weights(selection))
            sums.append(sizes.view(selection.block_count, -1).sum(0))
        return torch.cat(sums), self._compute_total_offsets()

    @cached_property
    def _total_lengths(self) -> tuple[Integers, Integers]:
        """The int32 lengths summed over the shards, and each key's offset in them."""
        sums = []
        for selection in self.layout.block_selections:
            lengths = self._gather_lengths(selection).reshape(selection.block_count, -1)
            # A sum in 16 bits is about twice as fast.
            fits_uint16 = np.iinfo(lengths.dtype).max * selection.block_count < 2**16
            sums.append(lengths.sum(axis=0, dtype=np.uint16 if fits_uint16 else np.int32))
        return np.concatenate(sums, dtype=np.int32), self._compute_total_offsets()

    def _compute_total_offsets(self) -> Integers:
        """Returns each key's first row, if the keys are in the order of `block_selections`."""
        keys = np.concatenate([selection.keys for selection in self.layout.block_selections])
        offsets = np.empty_like(keys)
        offsets[keys] = compute_offsets(self.row_counts[keys])[:-1]
        return offsets

    def _count_segment_ids(self) -> Integers:
        """Reads few lengths, because a shard's largest segment has the rest of the shard's ids."""
        layout = self.layout
        counts = np.zeros(len(self._row_offsets) - 1, np.int64)
        if (segments := layout.other_segments).size:
            lengths = layout.other_runs.gather_ranges(self._lengths, self._row_offsets)
            offsets = compute_offsets(np.diff(self._row_offsets)[segments])
            counts[segments] = sum_segments(lengths, offsets)
        shard_id_offsets = np.array([first_id for _, first_id, _ in self._result._shard_offsets])
        remainders = np.diff(shard_id_offsets - compute_offsets(counts)[layout.shard_offsets])
        counts[layout.largest_segments] = remainders[np.diff(layout.shard_offsets) > 0]
        return counts

    def _compute_send_offsets(self, selection: Selection) -> Integers:
        return compute_offsets(self._id_counts[selection.segments])

    def _gather_lengths(self, selection: Selection) -> Integers:
        # The selection of an order often equals that of its block count.
        cache_key = selection.segments.tobytes()
        if (lengths := self._gathered_lengths.get(cache_key)) is not None:
            return lengths
        if self._result._strides is None:
            # A gather by index then needs one index for each slice, instead of for each row.
            by_slice = self._lengths.reshape(len(self.layout.slice_keys), self.batch_size)
            lengths = selection.runs.gather_ranges(by_slice, self.layout.segment_offsets).reshape(
                -1
            )
        else:
            lengths = selection.runs.gather_ranges(self._lengths, self._row_offsets)
        self._gathered_lengths[cache_key] = lengths
        return lengths

    def _gather_weights(self, selection: Selection) -> torch.Tensor:
        # A batch with no ids needs no weights.
        weights = np.empty(0, np.float32) if self._result.weights is None else self._result.weights
        return _kjt.to_tensor(selection.runs.gather_ranges(weights, self._id_offsets))

    def _add_shifts(self, sequences: SequenceLayout, selection: Selection) -> SequenceLayout:
        """Adds what converts indices into the result's values to indices into the sent ids."""
        send_offsets = self._compute_send_offsets(selection)
        first_copy_offsets = send_offsets[selection.first_copies]
        shifts = np.zeros(len(self._id_counts), np.int64)
        shifts[selection.segments] = first_copy_offsets - self._id_offsets[selection.segments]
        if shifts.any():
            table = torch.from_numpy(np.stack([self._id_counts, shifts]))
            sequences = replace(sequences, shifts=table, result_id_count=int(self._id_offsets[-1]))
        # Each column shard gets all keys of its table in the same order, so one shift applies to
        # all ids of a copy, even those that `unique` kept in another key.
        copy_shifts = send_offsets[:-1] - first_copy_offsets
        if not copy_shifts.any():
            return sequences
        shift_by_id = torch.from_numpy(copy_shifts.repeat(sequences.id_counts))
        return replace(
            sequences, indices=shift_by_id.add_(sequences.compute_indices()), shifts=None
        )


def compute_row_sizes(lengths: torch.Tensor, weights: torch.Tensor | None) -> torch.Tensor:
    """Returns what mean pooling divides each row by: its length, or the sum of its weights."""
    if weights is None:
        return lengths.float()
    offsets = torch.ops.fbgemm.asynchronous_complete_cumsum(lengths.int())
    return torch.ops.fbgemm.segment_sum_csr(1, offsets, weights.detach())
