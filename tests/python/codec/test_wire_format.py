"""Requests and replies are standard protobuf, compatible with stubs that protoc generates."""

import grpc
import numpy as np
import pytest

import harness
import sparseprep as sp
from sparseprep._codec._reply import Reply
from sparseprep._codec._request import Request


@pytest.fixture
def stub(server, generated_stubs):
    with grpc.insecure_channel(server.listen, [("grpc.enable_http_proxy", 0)]) as channel:
        yield generated_stubs.Stub(channel)


def make_typed_request(pb, **fields):
    """Returns a request whose elements are in repeated fields, such as `int32s`, not in `raw`."""
    batch = pb.Batch(
        keys=["a"],
        lengths=pb.Tensor(int32s=[2, 1]),
        values=pb.Tensor(int64s=[1, 7, 3]),
        weights=pb.Tensor(floats=[0.5, 1.5, 2.5]),
    )
    plan = pb.Plan(tables={"a": 10}, stages=[pb.Stage(partition=pb.Partition(shards=2))])
    return pb.ProcessRequest(plan=plan, batches=[batch], **fields)


def test_a_generated_stub_reads_raw_replies(stub, generated_stubs):
    reply = stub.Process(make_typed_request(generated_stubs.pb))
    assert reply.batch.values.dtype == generated_stubs.pb.DTYPE_INT64
    assert reply.batch.values.encoding == generated_stubs.pb.ENCODING_PLAIN
    assert np.frombuffer(reply.batch.values.raw, "<i8").tolist() == [1, 3, 2]
    assert np.frombuffer(reply.batch.lengths.raw, "<i4").tolist() == [1, 1, 1, 0]
    assert np.frombuffer(reply.batch.weights.raw, "<f4").tolist() == [0.5, 2.5, 1.5]
    assert [(shard.rows, shard.ids) for shard in reply.shards] == [(2, 2), (2, 1)]


def test_a_generated_stub_reads_typed_replies(stub, generated_stubs):
    batch = stub.Process(make_typed_request(generated_stubs.pb, typed_reply=True)).batch
    assert list(batch.values.int64s) == [1, 3, 2]
    assert list(batch.lengths.int32s) == [1, 1, 1, 0]
    assert list(batch.weights.floats) == [0.5, 2.5, 1.5]


def test_a_generated_stub_imports_beside_the_client(generated_stubs):
    source = "from sparseprep.v1 import preprocessor_pb2 as pb; print(pb.Plan.DESCRIPTOR.full_name)"
    output = harness.run_python(source, env={"PYTHONPATH": str(generated_stubs.directory)})
    assert output == "sparseprep.v1.Plan\n"


# Small arrays and large ones are written and read by different code.
@pytest.mark.parametrize("repeat_count", [1, 150_000])
@pytest.mark.parametrize(
    ("ids", "stored_dtype"),
    [
        ([0, 255], "<u1"),
        ([-128, 127], "<i1"),
        ([0, 256], "<u2"),
        ([0, 65_535], "<u2"),
        ([-1, 128], "<i2"),
        ([-129, 0], "<i2"),
        ([0, 65_536], "<i4"),
        ([-1, 32_768], "<i4"),
        ([-(2**31), 2**31 - 1], "<i4"),
        ([0, 2**32 - 1], "<u4"),
        ([-1, 2**31], "<i8"),
        ([0, 2**32], "<i8"),
        ([-(2**63), 2**63 - 1], "<i8"),
    ],
    ids=str,
)
def test_ids_are_sent_in_the_narrowest_encoding_and_round_trip(
    client, generated_stubs, ids, stored_dtype, repeat_count
):
    batches = [sp.Batch(["a"], [repeat_count], np.full(repeat_count, id_)) for id_ in ids]
    plan = sp.Plan().merge()

    request = generated_stubs.pb.ProcessRequest.FromString(
        Request(plan, batches, offsets=False).encode_inline()
    )

    for sent, batch in zip(request.batches, batches, strict=True):
        assert sent.values.raw == batch.values.astype(stored_dtype).tobytes()
    assert np.array_equal(client.process(plan, batches).values, np.repeat(ids, repeat_count))


def test_a_request_above_32_mib_contains_its_complete_tensors(generated_stubs):
    ids = np.arange(5_000_000) << 32
    request = Request(sp.Plan(), [sp.Batch(["a"], [ids.size], ids)], offsets=False)

    (sent,) = generated_stubs.pb.ProcessRequest.FromString(request.encode_inline()).batches

    assert np.array_equal(np.frombuffer(sent.values.raw, "<i8"), ids)


def test_a_large_reply_may_contain_unknown_fields(generated_stubs):
    pb, ids = generated_stubs.pb, np.arange(40_000)
    batch = pb.Batch(
        keys=["k" * 300_000],
        lengths=pb.Tensor(dtype=pb.DTYPE_INT32, raw=np.array([ids.size], "<i4").tobytes()),
        values=pb.Tensor(dtype=pb.DTYPE_INT64, raw=ids.astype("<i8").tobytes()),
        batch_size=1,
    )
    reply = pb.ProcessResponse(batch=batch, shards=[pb.Shard(rows=1, ids=ids.size)])
    # Field 15 as a varint, a fixed64, a fixed32 and 256 KiB.
    unknown = b"\x78\x81\x01" + b"\x79" + bytes(8) + b"\x7d" + bytes(4)
    unknown += b"\x7a\x80\x80\x10" + bytes(2**18)

    result = Reply(unknown + reply.SerializeToString() + unknown).decode_result()

    assert list(result) == [sp.Batch(["k" * 300_000], [ids.size], ids)]


@pytest.mark.parametrize("max_length", [1, 100_000])
def test_mostly_zero_lengths_use_the_sparse_encoding_and_round_trip(
    server, generated_stubs, max_length
):
    lengths = np.array([max_length, *[1] * 50_000, *[0] * 999])
    ids = np.concatenate([np.zeros(max_length, np.int64), np.arange(50_000) * 7])
    plan, batch = sp.Plan().partition(64, "modulo"), sp.Batch(["a"], lengths, ids)
    with grpc.insecure_channel(server.listen) as channel:
        process = channel.unary_unary("/sparseprep.v1.Preprocessor/Process")
        reply = process(Request(plan, [batch], offsets=False).encode_inline())

    expected = np.zeros((64, lengths.size), np.int32)
    np.add.at(expected, (ids % 64, np.repeat(np.arange(lengths.size), lengths)), 1)
    assert (
        generated_stubs.pb.ProcessResponse.FromString(reply).batch.lengths.ByteSize()
        < expected.size / 8
    )
    assert np.array_equal(Reply(reply).decode_result().lengths, expected.ravel())
