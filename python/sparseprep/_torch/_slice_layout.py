"""Locates the slices of each all-to-all in the results of one plan.

A slice is one key of one shard, and 1,000 keys on 64 shards have 64,000. So this module runs once
for each plan, and merges the slices into *segments*: the longest ranges that nothing needs to
split. A step then computes the offsets of segments only, of which a shard usually has a few.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparseprep._convert import Integers
from sparseprep._jagged import compute_offsets
from sparseprep._result import Result
from sparseprep._torch import _kjt
from sparseprep._torch._order import AllToAllOrder
from sparseprep._torch._plan_analysis import find_unique_stage, list_unique_keys
from sparseprep._torch._runs import Runs


@dataclass(frozen=True)
class Selection:
    """A sequence of a result's slices.

    Attributes:
        keys: The index in the result of each key. The slices are the blocks of these keys.
        block_count: The slice count of each key.
        segments: The index of each of its segments among those of the result.
        group_offsets: The index in `segments` at which each group starts, then their count.
    """

    keys: Integers
    block_count: int
    segments: Integers
    group_offsets: Integers

    @cached_property
    def runs(self) -> Runs:
        return Runs(self.segments)

    @cached_property
    def first_copies(self) -> Integers:
        """The first index in `segments` of each entry. Column-wise sharding repeats segments."""
        _, first_indices, classes = np.unique(self.segments, return_index=True, return_inverse=True)
        first_copies: Integers = first_indices[classes]
        return first_copies


class SliceLayout:
    """The segments of every result that has the plan and the keys of `result`.

    Attributes:
        keys: The result's keys.
        selections: The slices that each of `orders` sends.
        block_selections: For each block count, all keys that have it, by block and then by key.
        slice_keys: The index in the result of each slice's key.
        segment_offsets: The first slice of each segment, then the slice count.
        shard_offsets: The first segment of each shard, then the segment count.
        largest_segments: For each shard that has keys, its segment with the most slices.
        other_segments: The remaining segments, in ascending order.
        other_runs: The runs of `other_segments`.
        unique_keys: The indices in the result of the keys that the plan's `unique` processes.
    """

    def __init__(self, result: Result, orders: Iterable[AllToAllOrder]) -> None:
        self.keys = list(result._keys)
        self._key_indices: dict[tuple[str, ...], Integers] = {}
        has_key = np.ones((len(result), len(self.keys)), bool)
        for shard, key_indices in result._key_indices.items():
            has_key[shard] = False
            has_key[shard, key_indices] = True
        slice_indices = has_key.cumsum().reshape(has_key.shape) - 1
        self.slice_keys = has_key.nonzero()[1]

        # The keys, slices and group offsets of each selection.
        sends = {}
        for order in orders:
            keys = self.find_keys(order.keys)
            slices = slice_indices[order.slice_shards, keys[order.slice_keys]]
            sends[order] = keys, slices, order.group_offsets
        blocks = []
        block_counts = has_key.sum(axis=0)
        for block_count in np.unique(block_counts):
            keys = np.flatnonzero(block_counts == block_count)
            slices = slice_indices.T[keys][has_key.T[keys]].reshape(len(keys), -1).T.ravel()
            blocks.append((keys, slices, np.array([0, len(slices)])))

        shard_slice_offsets = compute_offsets(has_key.sum(axis=1))
        self._is_boundary = np.zeros(len(self.slice_keys) + 1, bool)
        self._is_boundary[shard_slice_offsets] = True
        for _, slices, group_offsets in (*sends.values(), *blocks):
            offsets = np.union1d(group_offsets, np.flatnonzero(np.diff(slices) != 1) + 1)
            self._is_boundary[slices[offsets[:-1]]] = True
            self._is_boundary[slices[offsets[1:] - 1] + 1] = True
        self.segment_offsets = np.flatnonzero(self._is_boundary)
        self.selections = {order: self._build_selection(*each) for order, each in sends.items()}
        self.block_selections = [self._build_selection(*each) for each in blocks]

        self.shard_offsets = np.searchsorted(self.segment_offsets, shard_slice_offsets)
        sizes = np.split(np.diff(self.segment_offsets), self.shard_offsets[1:-1])
        shards = zip(self.shard_offsets[:-1], sizes, strict=True)
        self.largest_segments = np.array(
            [first + each.argmax() for first, each in shards if each.size]
        )
        self.other_segments = np.delete(np.arange(self.shard_offsets[-1]), self.largest_segments)
        self.other_runs = Runs(self.other_segments)
        unique = find_unique_stage(result._plan._message)
        self.unique_keys = self.find_keys(list_unique_keys(unique, self.keys))

    def find_keys(self, keys: list[str]) -> Integers:
        """Returns the index in the result of each of `keys`."""
        if (indices := self._key_indices.get(names := tuple(keys))) is None:
            indices = np.array(_kjt.find_indices(keys, self.keys, "the result"), np.int64)
            self._key_indices[names] = indices
        return indices

    def _build_selection(
        self, keys: Integers, slices: Integers, group_offsets: Integers
    ) -> Selection:
        starts = np.flatnonzero(self._is_boundary[slices])
        segments = np.searchsorted(self.segment_offsets, slices[starts])
        block_count = len(slices) // len(keys)
        return Selection(keys, block_count, segments, np.searchsorted(starts, group_offsets))
