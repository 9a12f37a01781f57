"""Reads a `ProcessResponse`, and checks that its tensors can be split by shard."""

from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

from sparseprep import _messages_pb2 as pb
from sparseprep._buffers import view_as_writable
from sparseprep._codec import _wire
from sparseprep._codec._tensor_decoder import LargeFields, TensorDecoder, make_malformed_error
from sparseprep._narrow_array import Allocate
from sparseprep._result import Result, ShardOffsets

# Below this size, protobuf's copies cost less than iterating over the fields in Python.
_MIN_LARGE_FIELD_BYTES = 256 * 1024
_NO_MEMORY: NDArray[np.uint8] = np.empty(0, np.uint8)
_UINT32_RANGE = range(2**32)

# For each message, the fields that are a tensor's bytes or may contain them.
_TENSOR_PATHS: dict[type[Message], dict[int, str]] = {
    message: {
        field.number: field.name
        for field in message.DESCRIPTOR.fields
        if field.type == field.TYPE_BYTES
        or field.message_type in (pb.Batch.DESCRIPTOR, pb.Tensor.DESCRIPTOR)
    }
    for message in (pb.ProcessResponse, pb.Batch, pb.Tensor)
}
# Without these fields, a reply has only its statistics, such as the timings and health.
_NON_STATS_FIELDS = ("shards", *_TENSOR_PATHS[pb.ProcessResponse].values())


class Reply:
    """A parsed reply, whose tensors are not yet decoded into arrays.

    The constructor and `decode_result` raise `Error` with code INTERNAL if the reply is malformed.

    Args:
        may_overwrite: Whether nothing else will read `data`. The result's large arrays then use
            its memory instead of a copy.
    """

    def __init__(self, data: bytes, *, may_overwrite: bool = False) -> None:
        if not data:
            raise make_malformed_error("it is empty")
        self._message = pb.ProcessResponse()
        self._large_fields: LargeFields = {}
        if len(data) < _MIN_LARGE_FIELD_BYTES:
            self._received = _NO_MEMORY
            merge_message(self._message, data)
        else:
            self._received = (
                view_as_writable(data) if may_overwrite else np.frombuffer(data, np.uint8)
            )
            _merge_large_message(self._message, "", data, 0, len(data), self._large_fields)

    def get_shared_size(self) -> int:
        """The tensors' end offset in the output segment. Only `decode_result` validates it."""
        ranges = [tensor.shared for tensor in _list_tensors(self._message)]
        return max([extent.offset + extent.size for extent in ranges], default=0)

    def decode_result(
        self, shared: NDArray[np.uint8] = _NO_MEMORY, allocate: Allocate = np.empty
    ) -> Result:
        """Moves the tensors out of the reply, so call this method only once.

        Args:
            shared: The contents of the output segment, which the arrays of shared tensors view.
            allocate: Allocates the large arrays that are not in shared memory.
        """
        reply = self._message
        decoder = TensorDecoder(self._received, self._large_fields, shared, allocate)
        fields = _decode_shape(reply.batch, decoder)
        fields |= _decode_shards(reply, fields, decoder)
        fields |= _decode_tensors(reply, fields, decoder)

        # A submessage would retain the whole reply, so the timings and health are serialized.
        for name in _NON_STATS_FIELDS:
            reply.ClearField(name)
        fields["_serialized_stats"] = reply.SerializeToString()
        return Result(fields, allocate)


def merge_message(message: Message, data: bytes) -> None:
    """Parses bytes that a server sent."""
    try:
        message.MergeFromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise make_malformed_error(f"it is not valid protobuf: {error}") from None


def _decode_shape(batch: pb.Batch, decoder: TensorDecoder) -> dict[str, Any]:
    """The fields of a `Result` that are the same for every shard."""
    keys, batch_size = batch.keys[:], batch.batch_size
    if not batch.HasField("batch_size"):
        raise make_malformed_error("it has no batch with a batch_size")
    if batch_size < 0:
        raise make_malformed_error(f"batch_size is {batch_size}")
    fields: dict[str, Any] = {"_keys": keys, "_batch_size": batch_size, "_narrow_arrays": {}}
    if indices := batch.unsigned_keys[:]:
        _check_key_indices("unsigned_keys", np.array(indices), len(keys))
        fields["_unsigned_keys"] = tuple(map(keys.__getitem__, indices))
    if batch.HasField("strides"):
        if (rank_count := batch.ranks or 1) not in _UINT32_RANGE:
            raise make_malformed_error(f"ranks is {rank_count}")
        strides = decoder.decode(batch.strides, "strides", pb.DTYPE_INT32, len(keys) * rank_count)
        fields["_strides"] = strides.reshape(len(keys), rank_count) if rank_count > 1 else strides
    if batch.HasField("inverse_indices"):
        if batch_size not in _UINT32_RANGE:
            raise make_malformed_error(f"batch_size is {batch_size}")
        size = len(keys) * batch_size
        inverse = decoder.decode(
            batch.inverse_indices, "inverse_indices", pb.DTYPE_INT64, size, keep_narrow=True
        )
        inverse = inverse.reshape(len(keys), batch_size)
        _set_lazy_field(fields, "_inverse_indices", inverse, pb.DTYPE_INT64)
    return fields


def _set_lazy_field(
    fields: dict[str, Any], name: str, array: NDArray[Any], dtype: pb.DType
) -> None:
    """An `array` that is narrower than `dtype` is widened when the field is first read."""
    (fields if array.dtype == _wire.DTYPES[dtype] else fields["_narrow_arrays"])[name] = array


def _decode_shards(
    reply: pb.ProcessResponse, shape: dict[str, Any], decoder: TensorDecoder
) -> dict[str, Any]:
    """The fields of a `Result` that locate each shard in the tensors."""
    shards = reply.shards[:]
    if not shards:
        raise make_malformed_error("it has no shards")
    batch_key_count, batch_size = len(shape["_keys"]), shape["_batch_size"]
    strides = shape.get("_strides")
    batch_row_count = batch_key_count * batch_size if strides is None else int(strides.sum())

    row_offset = id_offset = key_offset = 0
    shard_offsets: list[ShardOffsets] = [(0, 0, 0)]
    key_indices = {}
    for index, shard in enumerate(shards):
        key_count, row_count, id_count = batch_key_count, batch_row_count, shard.ids
        if shard.HasField("keys"):
            indices = key_indices[index] = _decode_key_indices(shard.keys, key_count, decoder)
            key_count = indices.size
            row_count = key_count * batch_size if strides is None else int(strides[indices].sum())
        if shard.rows != row_count or row_count < 0 or id_count < 0:
            raise make_malformed_error(
                f"shard {index} has {shard.rows} rows and {id_count} ids; expected the "
                f"{row_count} rows of its keys, and no negative count"
            )
        row_offset += row_count
        id_offset += id_count
        key_offset += key_count
        shard_offsets.append((row_offset, id_offset, key_offset))
    return {"_shard_offsets": shard_offsets, "_key_indices": key_indices}


def _decode_key_indices(tensor: pb.Tensor, key_count: int, decoder: TensorDecoder) -> NDArray[Any]:
    indices = decoder.decode(tensor, "a shard's keys", pb.DTYPE_INT32, key_count, exact=False)
    _check_key_indices("a shard's keys", indices, key_count)
    return indices


def _check_key_indices(name: str, indices: NDArray[Any], key_count: int) -> None:
    if indices.size and (
        indices.item(0) < 0
        or indices.item(-1) >= key_count
        or np.count_nonzero(indices[1:] <= indices[:-1])
    ):
        raise make_malformed_error(f"{name} are not ascending indices below {key_count}")


def _decode_tensors(
    reply: pb.ProcessResponse, shape: dict[str, Any], decoder: TensorDecoder
) -> dict[str, Any]:
    """The fields of a `Result` that concatenate the shards."""
    batch, decode, shard_offsets = reply.batch, decoder.decode, shape["_shard_offsets"]
    row_count, id_count, key_count = shard_offsets[-1]
    id_dtype = pb.DTYPE_INT32 if batch.values.dtype == pb.DTYPE_INT32 else pb.DTYPE_INT64
    fields: dict[str, Any] = {"_narrow_arrays": shape["_narrow_arrays"]}

    def add_lazy_field(tensor: pb.Tensor, name: str, dtype: pb.DType, size: int) -> None:
        # Ids are never stored in one byte: torch would read such indices as a mask.
        keep_narrow = name == "lengths" or dtype == pb.DTYPE_INT64
        array = decode(tensor, name, dtype, size, keep_narrow=keep_narrow)
        _set_lazy_field(fields, name, array, dtype)

    add_lazy_field(batch.lengths, "lengths", pb.DTYPE_INT32, row_count)
    add_lazy_field(batch.values, "values", id_dtype, id_count)
    if batch.HasField("weights"):
        fields["weights"] = decode(batch.weights, "weights", pb.DTYPE_FLOAT32, id_count)
    if reply.HasField("positions"):
        add_lazy_field(reply.positions, "positions", id_dtype, id_count)
    if reply.HasField("permutation"):
        add_lazy_field(reply.permutation, "permutation", id_dtype, id_count)
    if reply.HasField("reverse_indices") or reply.HasField("original_lengths"):
        max_row_count = len(shape["_keys"]) * shape["_batch_size"]
        lengths = fields["original_lengths"] = decode(
            reply.original_lengths, "original_lengths", pb.DTYPE_INT32, max_row_count, exact=False
        )
        original_id_count = int(lengths.sum(dtype=np.int64))
        add_lazy_field(reply.reverse_indices, "reverse_indices", id_dtype, original_id_count)
    if reply.HasField("offsets") or reply.HasField("ids_per_key"):
        # Each shard has one more offset than it has rows.
        offset_count = row_count + len(shard_offsets) - 1
        fields["_offsets"] = decode(reply.offsets, "offsets", pb.DTYPE_INT32, offset_count)
        fields["_ids_per_key"] = decode(reply.ids_per_key, "ids_per_key", pb.DTYPE_INT32, key_count)
    return fields


def _list_tensors(reply: pb.ProcessResponse) -> list[pb.Tensor]:
    fields = [*reply.ListFields(), *reply.batch.ListFields()]
    tensors = [value for _, value in fields if isinstance(value, pb.Tensor)]
    return tensors + [shard.keys for shard in reply.shards if shard.HasField("keys")]


def _merge_large_message(
    message: Message, name: str, data: bytes, start: int, end: int, large_fields: LargeFields
) -> None:
    """Merges data[start:end] into `message`, the field called `name`.

    Large bytes fields go into `large_fields` as ranges instead. Protobuf parses everything else,
    including any field that `read_field` rejects, so protobuf reports the parse errors.
    """
    field_names = _TENSOR_PATHS[type(message)]
    offset = start
    while end - offset >= _MIN_LARGE_FIELD_BYTES and (field := _wire.read_field(data, offset, end)):
        number, field_start, field_end = field
        if field_end - field_start >= _MIN_LARGE_FIELD_BYTES and number in field_names:
            field_name = field_names[number]
            merge_message(message, data[start:offset])
            start = field_end
            if isinstance(message, pb.Tensor):
                message.ClearField(field_name)  # The last occurrence of a field wins.
                large_fields[name, field_name] = slice(field_start, field_end)
            else:
                child = getattr(message, field_name)
                _merge_large_message(child, field_name, data, field_start, field_end, large_fields)
        offset = field_end
    merge_message(message, data[start:end])
