"""A malformed reply raises `sp.Error` with code INTERNAL, and never yields inconsistent shards."""

import random

import grpc
import numpy as np
import pytest

import sparseprep as sp
from mock_servers import start_mock_server
from sparseprep import _messages_pb2 as pb
from sparseprep._codec._reply import Reply

# With the larger count, tensors bypass protobuf's parser.
ID_COUNTS = [4, 40_000]
DTYPES = {"<i4": pb.DTYPE_INT32, "<i8": pb.DTYPE_INT64, "<f4": pb.DTYPE_FLOAT32}


def make_tensor(elements, dtype="<i4", **fields):
    return pb.Tensor(dtype=DTYPES[dtype], raw=np.asarray(elements, dtype).tobytes(), **fields)


def make_reply(id_count=4):
    """A valid reply with every field. Shard 0 has both keys, and shard 1 only the second."""
    first_shard_id_count = id_count - 1
    batch = pb.Batch(
        keys=["a", "b"],
        batch_size=2,
        lengths=make_tensor([first_shard_id_count, 1], gaps=bytes([0, 4])),
        values=make_tensor(np.arange(id_count), "<i8"),
        weights=make_tensor(np.ones(id_count), "<f4"),
        strides=make_tensor([1, 2]),
        inverse_indices=make_tensor([0, 0, 0, 1], "<i8"),
    )
    return pb.ProcessResponse(
        batch=batch,
        shards=[
            pb.Shard(rows=3, ids=first_shard_id_count),
            pb.Shard(rows=2, ids=1, keys=make_tensor([1])),
        ],
        positions=make_tensor(np.zeros(id_count), "<i8"),
        permutation=make_tensor(np.arange(id_count), "<i8"),
        offsets=make_tensor(
            [0, first_shard_id_count, first_shard_id_count, first_shard_id_count, 0, 0, 1]
        ),
        ids_per_key=make_tensor([first_shard_id_count, 0, 1]),
        reverse_indices=make_tensor([0, 0], "<i8"),
        original_lengths=make_tensor([1, 1]),
        timings=[pb.Timing(stage="decode", seconds=1)],
    )


@pytest.fixture(scope="module")
def receive_result():
    """A function that returns the client's result when a mock server sends these bytes."""
    replies = []

    def receive_reply(data):
        replies.append(data)
        return client.process(sp.Plan(), sp.Batch(["a"], [1], [1]))

    with start_mock_server(lambda *_: replies.pop()) as address, sp.Client(address) as client:
        yield receive_reply


def assert_malformed(receive_result, data, cause):
    with pytest.raises(sp.Error, match=f"reply is malformed: .*{cause}") as failure:
        receive_result(data)
    assert failure.value.code is grpc.StatusCode.INTERNAL


@pytest.mark.parametrize("id_count", ID_COUNTS)
def test_a_valid_reply_is_accepted(receive_result, id_count):
    first, second = receive_result(make_reply(id_count).SerializeToString())
    assert (first.keys, first.lengths.tolist()) == (["a", "b"], [id_count - 1, 0, 0])
    assert (second.keys, second.lengths.tolist()) == (["b"], [0, 1])
    assert (second.values.tolist(), second.offsets.tolist()) == ([id_count - 1], [0, 0, 1])


def set_field(message, path, value):
    """Replaces the field at a dotted path, or clears it if `value` is None."""
    *parents, name = path.split(".")
    for parent in parents:
        message = message[int(parent)] if parent.isdigit() else getattr(message, parent)
    message.ClearField(name)
    message.MergeFrom(type(message)(**{name: value}))


@pytest.mark.parametrize("id_count", ID_COUNTS)
@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("batch", None, "no batch"),
        ("batch.batch_size", None, "batch_size"),
        ("batch.batch_size", -1, "batch_size is -1"),
        ("batch.batch_size", 2**62, "batch_size is"),
        ("batch.ranks", -1, "ranks is -1"),
        ("batch.ranks", 2, "strides has 2 elements; expected 4"),
        ("batch.strides", None, "shard 0 has 3 rows .* expected the 4 rows"),
        ("batch.inverse_indices", make_tensor([0], "<i8"), "inverse_indices has 1 elements"),
        ("shards", None, "no shards"),
        ("shards.0.rows", 4, "shard 0 has 4 rows"),
        ("shards.1.ids", -1, "shard 1 has 2 rows and -1 ids"),
        ("shards.1.ids", 2, "values has .* elements"),
        ("shards.1.keys", make_tensor([2]), "keys are not ascending indices below 2"),
        ("shards.1.keys", make_tensor([-1]), "keys are not ascending"),
        ("shards.1.keys", make_tensor([1, 1]), "keys are not ascending"),
        ("shards.1.keys", make_tensor([1], gaps=b"\xff"), "256 elements; expected at most 2"),
        ("batch.unsigned_keys", [2], "unsigned_keys are not ascending indices below 2"),
        ("original_lengths", make_tensor([1] * 5), "5 elements; expected at most 4"),
        ("original_lengths", make_tensor([1, 2]), "reverse_indices has 2 elements; expected 3"),
        ("reverse_indices", None, "reverse_indices has dtype 0"),
        ("batch.lengths", None, "lengths has dtype 0"),
        ("batch.lengths", make_tensor([1] * 4), "lengths has 4 elements; expected 5"),
        ("batch.lengths.gaps", b"\0\5", "lengths has 6 elements; expected 5"),
        ("batch.lengths.gaps", b"\4", "lengths has 1 gaps for 2 elements"),
        ("batch.lengths", make_tensor([-1] * 5, encoding=pb.ENCODING_UINT32), "fit in int32"),
        ("batch.values.dtype", pb.DTYPE_FLOAT32, "values has dtype 3"),
        ("batch.values.encoding", pb.ENCODING_SPARSE, "values has encoding 7"),
        ("batch.values.raw", b"123", "values has 3 bytes; expected a multiple of 8"),
        ("batch.values.gaps", b"\1", "values has gaps"),
        ("batch.values.int64s", [1], "values has typed elements"),
        ("batch.values.shared", pb.SharedRange(size=8), "values is shared, but has raw"),
        ("batch.weights.encoding", pb.ENCODING_INT32, "weights has encoding 5"),
        ("batch.weights.raw", bytes(4), "weights has 1 elements"),
        ("positions.dtype", pb.DTYPE_INT32, "positions has dtype 1; expected DTYPE_INT64"),
        ("positions.raw", bytes(8), "positions has 1 elements"),
        ("permutation.raw", bytes(8), "permutation has 1 elements"),
        ("offsets.raw", bytes(4), "offsets has 1 elements; expected 7"),
        ("ids_per_key", None, "ids_per_key has dtype 0"),
    ],
)
def test_inconsistent_fields_are_rejected_with_the_cause(
    receive_result, id_count, path, value, cause
):
    reply = make_reply(id_count)
    set_field(reply, path, value)
    assert_malformed(receive_result, reply.SerializeToString(), cause)


@pytest.mark.parametrize("id_count", ID_COUNTS)
@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda data: data[:-1], id="last byte missing"),
        pytest.param(lambda data: data[: len(data) // 3], id="truncated"),
        pytest.param(lambda data: b"\x0f" + data, id="wire type 7"),
        pytest.param(lambda data: b"\xff" * len(data), id="unterminated varint"),
        pytest.param(lambda data: data.replace(b"\n\1a", b"\n\1\xff", 1), id="invalid UTF-8"),
    ],
)
def test_invalid_protobuf_is_rejected(receive_result, id_count, corrupt):
    data = corrupt(make_reply(id_count).SerializeToString())
    assert_malformed(receive_result, data, "not valid protobuf")


def test_an_empty_reply_is_rejected(receive_result):
    assert_malformed(receive_result, b"", "empty")


@pytest.mark.parametrize("offset", [4, 40, 2**64 - 8])
def test_a_shared_range_must_be_aligned_and_within_the_segment(offset):
    reply = make_reply()
    shared = pb.SharedRange(offset=offset, size=32)
    set_field(reply, "batch.values", pb.Tensor(dtype=pb.DTYPE_INT64, shared=shared))
    assert_malformed(
        lambda data: Reply(data).decode_result(np.zeros(64, np.uint8)),
        reply.SerializeToString(),
        f"values is at bytes {offset} to",
    )


def test_large_arrays_come_from_the_allocator_and_are_overwritten():
    allocated = []

    def allocate(count, dtype):
        allocated.append(np.full(count, 77, dtype))
        return allocated[-1]

    result = Reply(make_reply(40_000).SerializeToString()).decode_result(allocate=allocate)
    arrays = result.lengths, result.values, result.weights, result.positions, result.permutation
    assert list(map(id, arrays)) == list(map(id, allocated))
    assert result.lengths.tolist() == [39_999, 0, 0, 0, 1]
    assert np.array_equal(result.values, np.arange(40_000))


@pytest.mark.parametrize("key_length", range(1, 9))
def test_large_arrays_are_aligned_in_the_received_bytes(key_length):
    reply = make_reply(70_000)
    reply.batch.keys[0] = "k" * key_length
    narrow = make_tensor(np.arange(70_000), encoding=pb.ENCODING_INT32)
    narrow.dtype = pb.DTYPE_INT64
    set_field(reply, "positions", narrow)
    data = reply.SerializeToString()
    result = Reply(data, may_overwrite=True).decode_result()
    id_arrays = result.values, result.stored_positions, result.permutation
    assert all(np.array_equal(array, np.arange(70_000)) for array in id_arrays)
    assert np.all(result.weights == 1)
    for array in (*id_arrays, result.weights):
        assert np.shares_memory(array, np.frombuffer(data, np.uint8))
        assert array.flags.aligned
        assert array.flags.writeable


@pytest.mark.parametrize(
    ("encoding", "wire_dtype", "stored_dtype"),
    [
        (pb.ENCODING_INT8, "<i1", np.int32),
        (pb.ENCODING_UINT16, "<u2", np.int32),
        (pb.ENCODING_INT32, "<i4", np.int32),
        (pb.ENCODING_UINT32, "<u4", np.int64),
    ],
)
@pytest.mark.parametrize("is_shared", [False, True])
def test_ids_are_stored_in_32_bits_if_their_encoding_fits(
    encoding, wire_dtype, stored_dtype, is_shared
):
    ids = np.array([0, 1, np.iinfo(wire_dtype).min, np.iinfo(wire_dtype).max], wire_dtype)
    elements = {"shared": pb.SharedRange(size=ids.nbytes)} if is_shared else {"raw": ids.tobytes()}
    reply = make_reply()
    set_field(reply, "batch.values", pb.Tensor(dtype=pb.DTYPE_INT64, encoding=encoding, **elements))
    result = Reply(reply.SerializeToString()).decode_result(ids.view(np.uint8))
    assert (result.stored_values.dtype, result.values.dtype) == (stored_dtype, np.int64)
    assert result.values.tolist() == ids.tolist()


def test_sparse_bytes_are_expanded_to_bytes(receive_result):
    reply = make_reply()
    sparse = pb.Tensor(dtype=pb.DTYPE_INT32, encoding=pb.ENCODING_UINT8, raw=b"\3\1", gaps=b"\0\4")
    set_field(reply, "batch.lengths", sparse)
    stored = receive_result(reply.SerializeToString()).stored_lengths
    assert (stored.dtype, stored.tolist()) == (np.uint8, [3, 0, 0, 0, 1])


def mutate_byte(data, generator):
    # Most bytes of a large reply are elements, so mutations target the bytes near tensor headers.
    # 8 and 26 are the protobuf tags of `Tensor.dtype` and `Tensor.raw`.
    anchors = [0, len(data), *(data.find(bytes([8, dtype, 26])) for dtype in DTYPES.values())]
    index = generator.choice(anchors) + generator.randrange(-120, 120)
    index %= len(data)
    replacement = generator.choice([generator.randbytes(1), bytes([data[index] ^ 1]), b"", b"\0\0"])
    return data[:index] + replacement + data[index + 1 :]


@pytest.mark.parametrize(("id_count", "trial_count"), [(4, 1000), (40_000, 200)])
def test_a_mutated_reply_is_rejected_or_has_consistent_shards(
    receive_result, id_count, trial_count
):
    generator, data = random.Random(0), make_reply(id_count).SerializeToString()
    codes = []
    for _ in range(trial_count):
        try:
            result = receive_result(mutate_byte(data, generator))
        except sp.Error as error:
            codes.append(error.code)
            continue
        assert sum(shard.values.size for shard in result) == result.values.size
        assert sum(shard.lengths.size for shard in result) == result.lengths.size
        for shard in result:
            assert shard.weights is None or shard.weights.size == shard.values.size
            assert shard.offsets is None or shard.offsets.size == shard.lengths.size + 1
            assert shard.strides.sum() == shard.lengths.size
        assert isinstance(result.timings, dict)
    assert set(codes) == {grpc.StatusCode.INTERNAL}
    assert 0 < len(codes) < trial_count
