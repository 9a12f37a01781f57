"""Encodes the fields of a request's batches that are not tensors."""

from collections.abc import Sequence
from functools import lru_cache

from sparseprep import _messages_pb2 as pb
from sparseprep._batch import Batch
from sparseprep._errors import InvalidInput


def encode_scalar_fields(batches: Sequence[Batch], omit_keys: bool) -> list[bytes]:
    """With `omit_keys`, omits keys that the server can take from the previous batch."""
    fields = []
    previous_keys: list[str] = []
    previous_scalars, serialized = None, b""
    for index, batch in enumerate(batches):
        keys = batch.keys
        can_inherit_keys = 0 < len(previous_keys) <= batch.lengths.size
        if can_inherit_keys and not keys:
            message = f"batch {index}: has {batch.lengths.size} lengths, but no keys"
            raise InvalidInput(message, batch=index)
        has_keys = not (omit_keys and can_inherit_keys and keys == previous_keys)
        # Comparing the keys with the last batch's is much cheaper than hashing them.
        scalars = (keys, has_keys, batch.batch_size, _get_rank_count(batch), batch.unsigned_keys)
        if scalars != previous_scalars:
            previous_scalars, serialized = scalars, encode_scalars(batch, has_keys)
        fields.append(serialized)
        previous_keys = keys
    return fields


def encode_scalars(batch: Batch, has_keys: bool = True) -> bytes:
    keys = tuple(batch.keys) if has_keys else ()
    unsigned = tuple(batch._list_unsigned_key_indices()) if batch.unsigned_keys else ()
    return _serialize_scalars(keys, batch.batch_size, _get_rank_count(batch), unsigned)


def _get_rank_count(batch: Batch) -> int:
    strides = batch.strides
    return strides.shape[1] if strides is not None and strides.ndim == 2 else 0


@lru_cache(maxsize=256)
def _serialize_scalars(
    keys: tuple[str, ...], batch_size: int, ranks: int, unsigned_keys: tuple[int, ...]
) -> bytes:
    scalars = pb.Batch(keys=keys, batch_size=batch_size, ranks=ranks, unsigned_keys=unsigned_keys)
    return scalars.SerializeToString()
