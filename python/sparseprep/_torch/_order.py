"""The order in which TorchRec's all-to-all sends the keys of one sharding type."""

from collections.abc import Mapping

import numpy as np

from sparseprep._convert import Integers
from sparseprep._torch import _kjt
from sparseprep._torch._sharding import Placement


class AllToAllOrder:
    """The slices that one sharding type's all-to-all sends. A slice is one key of one shard.

    Args:
        placements: The placement of each of the module's keys.
        keys: The keys that this sharding type reads, in its order. They may repeat.
        shuffle: The send order, as indices into the slices listed by block and then by key.
            Default: no permutation.

    Attributes:
        placements: The placement of each of `keys`.
        key_indices: The index of each of `keys` among the module's keys.
        block_count: The number of row ranges that each key's table is split into.
        first_rows: [keys][blocks], the first row of each block.
        key_slices: [keys][blocks], the index in send order of each block's slice.
        slice_keys: The index in `keys` of each slice's key, in send order.
        slice_features: The feature of each slice.
        slice_shards: The shard of each slice.
        group_offsets: The first slice of each group, then the slice count. Ids are counted for each
            group: the slices for one rank if the tables are split by row, and otherwise one slice.
    """

    def __init__(
        self, placements: Mapping[str, Placement], keys: list[str], shuffle: list[int] | None
    ) -> None:
        self.keys = keys
        self.shuffle = shuffle
        self.placements = [placements[key] for key in keys]
        self.key_indices = _kjt.find_indices(keys, list(placements), "the module")
        self.block_count = len(self.placements[0].ranks)
        self.first_rows = np.array([placement.boundaries[:-1] for placement in self.placements])

        slices: Integers = np.array(shuffle or range(self.block_count * len(keys)))
        blocks, self.slice_keys = np.divmod(slices, len(keys))
        self.key_slices = np.argsort(slices).reshape(self.block_count, -1).T
        self.slice_features = [self.placements[index].feature for index in self.slice_keys.tolist()]
        ranks = np.array([placement.ranks for placement in self.placements])
        self.slice_shards = ranks[self.slice_keys, blocks]
        # Consecutive ranks get different blocks.
        is_group_start = (np.diff(blocks, prepend=-1) != 0) | (self.block_count == 1)
        self.group_offsets = np.append(np.flatnonzero(is_group_start), len(slices))
