"""Validates and bucketizes a `KeyedJaggedTensor` that is passed to an adapted collection."""

from typing import NamedTuple

import numpy as np
import torch
from torchrec import KeyedJaggedTensor
from torchrec.distributed.embedding_sharding import bucketize_kjt_before_all2all

from sparseprep._errors import InvalidInput
from sparseprep._jagged import check_lengths
from sparseprep._torch import _kjt, _kjt_checks
from sparseprep._torch._order import AllToAllOrder
from sparseprep._torch._send_tensors import SendTensors
from sparseprep._torch._sharding import Placement


class BucketizedKeys(NamedTuple):
    """The keys of one sharding type.

    Attributes:
        original: The keys before bucketizing.
        bucketized: The tensors to send.
        permutation: On request, each id's index in `bucketized`. None for one block.
    """

    original: KeyedJaggedTensor
    bucketized: SendTensors
    permutation: torch.Tensor | None


def check_required_weights(weights: object | None, id_count: int) -> None:
    """Checks the input of a weighted module, which may omit `weights` only if it has no ids."""
    if weights is None and id_count:
        raise InvalidInput("the batch has no weights, but the module is weighted")


def normalize_kjt(
    kjt: KeyedJaggedTensor, features: list[str], *, is_weighted: bool, is_variable: bool
) -> tuple[KeyedJaggedTensor, list[int], torch.Tensor | None]:
    """Validates `kjt`, and converts it to int64 ids, int32 lengths and float32 weights.

    Args:
        is_variable: Whether to return a variable batch, even if `kjt` is fixed.

    Returns:
        The tensor, the index of each of `features` in it, and their inverse indices if any.
    """
    indices = _kjt.find_indices(features, kjt.keys(), "the batch")
    _kjt_checks.check_cached_fields(kjt)
    values, lengths, strides = kjt.values(), kjt.lengths().flatten(), kjt.stride_per_key()
    if values.dim() != 1 or (values.numel() and values.is_floating_point()):
        raise InvalidInput(
            f"values has dtype {values.dtype} and shape {tuple(values.shape)}; "
            "expected integers in one dimension"
        )
    # An unweighted collection ignores weights, so it can share a tensor with a weighted one.
    weights = kjt.weights_or_none() if is_weighted else None
    if is_weighted:
        check_required_weights(weights, len(values))
        weights = values.float() if weights is None else weights
    check_lengths(_kjt_checks.to_numpy(lengths), sum(strides), values, weights)

    inverse_indices = _kjt.get_inverse_indices(kjt, features)
    if inverse_indices is not None:
        host_inverse, row_counts = _kjt_checks.to_numpy(inverse_indices), np.take(strides, indices)
        batch_size = inverse_indices.shape[1]
        _kjt_checks.check_inverse_indices(host_inverse, features, row_counts, batch_size)
    elif kjt.variable_stride_per_key():
        raise InvalidInput("a variable batch needs inverse indices")
    elif is_variable:
        inverse_indices = torch.arange(kjt.stride(), device=kjt.device()).repeat(len(features), 1)
    normalized = KeyedJaggedTensor(
        keys=kjt.keys(),
        values=values.long(),
        weights=None if weights is None else weights.float(),
        lengths=lengths.int(),
        stride_per_key_per_rank=None if inverse_indices is None else [[each] for each in strides],
        length_per_key=kjt.length_per_key_or_none(),
    )
    return normalized, indices, inverse_indices


def bucketize_kjt(
    kjt: KeyedJaggedTensor, key_indices: list[int], order: AllToAllOrder, *, needs_permutation: bool
) -> BucketizedKeys:
    """Partitions by the shards' boundaries. TorchRec's own input distribution uses even blocks.

    Args:
        key_indices: The index in `kjt` of each of the collection's keys. `order` selects from them.
    """
    original = kjt = kjt.permute([key_indices[index] for index in order.key_indices])
    _check_id_range(kjt, order.placements)
    permutation = None
    if order.block_count > 1:
        boundaries = torch.tensor([placement.boundaries for placement in order.placements])
        boundaries = boundaries.to(kjt.device(), non_blocking=True)
        is_even = all(placement.is_even for placement in order.placements)
        kjt, permutation = bucketize_kjt_before_all2all(
            kjt,
            order.block_count,
            # The row count divided by the block count, rounded up.
            block_sizes=-(-boundaries[:, -1] // order.block_count),
            output_permute=needs_permutation,
            block_bucketize_row_pos=None if is_even else list(boundaries),
        )
    bucketized = kjt if order.shuffle is None else kjt.permute(order.shuffle)
    return BucketizedKeys(original, SendTensors.from_kjt(bucketized, order), permutation)


def _check_id_range(kjt: KeyedJaggedTensor, placements: list[Placement]) -> None:
    """Rejects an id outside its table, for which TorchRec would read another row."""
    keys = [
        (ids, placement)
        for ids, placement in zip(kjt.values().split(kjt.length_per_key()), placements, strict=True)
        if ids.numel()
    ]
    if not keys:
        return
    # Each key's minimum and maximum id, in one transfer from the device.
    extremes = torch.stack([bound for ids, _ in keys for bound in ids.aminmax()]).tolist()
    for index, extreme in enumerate(extremes):
        _, placement = keys[index // 2]
        if not 0 <= extreme < placement.row_count:
            raise InvalidInput(
                f'key "{placement.feature}": id {extreme} is outside [0, {placement.row_count}) '
                f'of table "{placement.table}"; use a plan that has hash() or bounds()'
            )
