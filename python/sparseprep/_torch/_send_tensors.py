"""The input of one all-to-all, and its conversion to a `KeyedJaggedTensor`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torchrec import KeyedJaggedTensor
from torchrec.sparse.jagged_tensor import _pin_and_move

from sparseprep._convert import Integers
from sparseprep._jagged import compute_offsets
from sparseprep._torch import _kjt
from sparseprep._torch._order import AllToAllOrder


@dataclass(frozen=True)
class SendTensors:
    """The slices of an `AllToAllOrder`. The integer tensors may have any dtype that fits.

    Attributes:
        stride: The row count of each slice of a fixed batch.
        row_counts: The row count of each slice of a variable batch, or None.
        group_id_offsets: The first id of each of the order's groups, then the id count.
    """

    lengths: torch.Tensor
    values: torch.Tensor
    weights: torch.Tensor | None
    stride: int
    row_counts: Integers | None
    group_id_offsets: Integers

    @staticmethod
    def from_kjt(kjt: KeyedJaggedTensor, order: AllToAllOrder) -> "SendTensors":
        return SendTensors(
            lengths=kjt.lengths(),
            values=kjt.values(),
            weights=kjt.weights_or_none(),
            stride=kjt.stride(),
            row_counts=np.array(kjt.stride_per_key()) if kjt.variable_stride_per_key() else None,
            group_id_offsets=compute_offsets(np.array(kjt.length_per_key()))[order.group_offsets],
        )

    def map_tensors(self, function: Callable[[Any], Any]) -> "SendTensors":
        return replace(
            self,
            lengths=function(self.lengths),
            values=function(self.values),
            weights=None if self.weights is None else function(self.weights),
        )

    @cached_property
    def slice_offsets(self) -> tuple[Integers, Integers]:
        """The first row and first id of each slice, then the totals. May synchronize the device."""
        if self.row_counts is None:
            row_offsets = np.arange(0, len(self.lengths) + 1, self.stride)
        else:
            row_offsets = compute_offsets(self.row_counts)
        if len(row_offsets) == len(self.group_id_offsets):
            return row_offsets, self.group_id_offsets
        id_offsets = torch.ops.fbgemm.asynchronous_complete_cumsum(self.lengths.int())
        return row_offsets, id_offsets[torch.from_numpy(row_offsets)].long().cpu().numpy()

    def build_kjt(self, order: AllToAllOrder, id_dtype: torch.dtype) -> KeyedJaggedTensor:
        """Widens the tensors to the same dtypes on every rank, since an all-to-all transfers bytes.

        The result owns its storage, which `clear_data_dist_inputs` frees.
        """
        fields = {
            "keys": order.slice_features,
            "lengths": self.lengths.to(torch.int32, copy=True),
            "values": self.values.to(id_dtype, copy=True),
            "weights": None if self.weights is None else self.weights.to(torch.float32, copy=True),
            "stride": self.stride,
            "stride_per_key_per_rank": _kjt.to_stride_tensor(self.row_counts),
        }
        if order.block_count == 1:
            return KeyedJaggedTensor(**fields, **_kjt.list_key_sizes(self.group_id_offsets))
        return _RowSplitKeyedJaggedTensor(self, order, fields)


class _RowSplitKeyedJaggedTensor(KeyedJaggedTensor):  # type: ignore[misc]
    """Gives an all-to-all its splits without a Python list that has an entry for each slice."""

    def __init__(self, sent: SendTensors, order: AllToAllOrder, fields: dict[str, Any]) -> None:
        super().__init__(**fields)
        self._row_counts = sent.row_counts
        self._group_offsets = order.group_offsets
        self._group_id_offsets = sent.group_id_offsets

    def dist_splits(self, key_splits: list[int]) -> list[list[int]]:
        slice_offsets = compute_offsets(np.array(key_splits))
        if self._row_counts is None:
            row_offsets = slice_offsets * self.stride()
        else:
            row_offsets = compute_offsets(self._row_counts)[slice_offsets]
        groups = np.searchsorted(self._group_offsets, slice_offsets)
        id_splits = np.diff(self._group_id_offsets[groups]).tolist()
        splits = {
            "lengths": np.diff(row_offsets).tolist(),
            "values": id_splits,
            "strides": key_splits,
            "weights": id_splits,
        }
        return [splits[label] for label in self.dist_labels()]

    def dist_tensors(self) -> list[torch.Tensor]:
        tensors = {"lengths": self._lengths, "values": self._values, "weights": self._weights}
        if self._row_counts is not None:
            strides = torch.tensor(self._row_counts, dtype=torch.int64)
            tensors["strides"] = _pin_and_move(strides, self.device())
        return [tensors[label] for label in self.dist_labels()]
