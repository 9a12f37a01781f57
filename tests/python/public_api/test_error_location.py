"""The `batch`, `key` and `row` of `InvalidInput`, and the status details that carry them."""

import pickle

import grpc
import pyarrow as pa
import pytest
from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory, text_format

import harness
import mock_servers
import sparseprep as sp

PLAN = sp.Plan(tables={"user": 100, "ad": 10}).merge().partition(2)
DETAILS_TRAILER = "grpc-status-details-bin"

# The fields of google/rpc/status.proto and error_details.proto that the trailer uses.
RICH_STATUS_SCHEMA = """
name: "rich_status.proto" package: "google.rpc" syntax: "proto3"
dependency: "google/protobuf/any.proto"
message_type {
  name: "Status"
  field {name: "code" number: 1 type: TYPE_INT32}
  field {name: "message" number: 2 type: TYPE_STRING}
  field {name: "details" number: 3 label: LABEL_REPEATED type_name: ".google.protobuf.Any"}
}
message_type {
  name: "ErrorInfo"
  field {name: "reason" number: 1 type: TYPE_STRING}
  field {name: "domain" number: 2 type: TYPE_STRING}
  field {name: "metadata" number: 3 label: LABEL_REPEATED type_name: "MetadataEntry"}
  nested_type {
    name: "MetadataEntry" options {map_entry: true}
    field {name: "key" number: 1 type: TYPE_STRING}
    field {name: "value" number: 2 type: TYPE_STRING}
  }
}
"""


def create_rich_status_classes():
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(text_format.Parse(RICH_STATUS_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    classes = message_factory.GetMessageClassesForFiles(["rich_status.proto"], pool)
    return classes["google.rpc.Status"], classes["google.rpc.ErrorInfo"]


Status, ErrorInfo = create_rich_status_classes()


def encode_details(*infos):
    status = Status(code=3, message="invalid")
    for info in infos:
        status.details.add().Pack(info)
    return status.SerializeToString()


def make_batch(**changes):
    fields = {"keys": ["user", "ad"], "lengths": [1, 1, 1, 1, 0, 1], "values": [7, 8, 9, 1, 2]}
    return sp.Batch(**fields | changes)


def get_location(error):
    return error.batch, error.key, error.row


def capture_error(function, *args, **kwargs):
    with pytest.raises(sp.InvalidInput) as caught:
        function(*args, **kwargs)
    return caught.value


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"values": [7, 8, 9, 1, 10]}, (1, "ad", 2)),
        ({"lengths": [-1, 3, 1, 1, 0, 1]}, (1, "user", 0)),
        ({"lengths": [1, 1, 1, 1, 2**32, 1]}, (1, "ad", 1)),
        ({"strides": [3, 3], "inverse_indices": [[0, 1, 2, 2], [0, 1, 2, 3]]}, (1, "ad", 3)),
        ({"keys": ["user", "page"]}, (1, "page", None)),
        ({"values": [7]}, (1, None, None)),
    ],
)
def test_invalid_batch_has_its_location(client, changes, expected):
    error = capture_error(client.process, PLAN, [make_batch(), make_batch(**changes)])
    assert get_location(error) == expected


def test_invalid_plan_has_only_the_key_that_it_names(client):
    error = capture_error(client.process, sp.Plan().select(["page"]), make_batch())
    assert get_location(error) == (None, "page", None)
    error = capture_error(client.process, sp.Plan(), [make_batch(), make_batch()])
    assert get_location(error) == (None, None, None)


@pytest.mark.parametrize("key", ["", 'a "b"\n\0%', "é" * 512], ids=["empty", "escapes", "long"])
def test_key_is_neither_escaped_nor_truncated(client, key):
    error = capture_error(client.process, sp.Plan(), sp.Batch([key], [0, -1], []))
    assert get_location(error) == (0, key, 1)


def test_object_that_is_not_a_batch_has_its_index(client):
    error = capture_error(client.process, PLAN, [make_batch(), make_batch(), "text"])
    assert get_location(error) == (2, None, None)


def test_location_survives_map_and_pickling(client):
    items = [make_batch(), [make_batch(), make_batch(values=[7, 8, 9, 1, 10])]]
    error = capture_error(list, client.map(PLAN, items))
    for each in error, pickle.loads(pickle.dumps(error)):
        assert str(each).startswith('item 1: batch 1, key "ad", row 2: ')
        assert each.code is grpc.StatusCode.INVALID_ARGUMENT
        assert get_location(each) == (1, "ad", 2)


def read_table_with_null(_):
    return sp.Batch.from_arrow(pa.table({"ad": [[1], [None]]}))


def test_data_loader_reraises_the_type_and_message_from_a_worker():
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=read_table_with_null)
    error = capture_error(list, loader)
    assert "column 'ad', row 1" in str(error)
    assert get_location(error) == (None, None, None)  # torch sends only the text.


@pytest.mark.parametrize(
    ("columns", "options", "row"),
    [
        ({"ad": [[1], [], [2, None]]}, {}, 2),
        ({"ad": [[1], [2**40]]}, {"dtype": "int32"}, 1),
        ({"ad": [None, [1], [2]], "w": [None, [1.0], []]}, {"weights": {"ad": "w"}}, 2),
        ({"ad": [None, [1]], "w": [[1.0], [None]]}, {"weights": {"ad": "w"}}, 1),
        ({"ad": ["text"]}, {}, None),
        ({"user": [1]}, {"keys": ["ad"]}, None),
        ({"user": [1], "w": [1.0]}, {"weights": {"ad": "w"}}, None),
    ],
)
def test_from_arrow_error_has_the_key_and_table_row(columns, options, row):
    error = capture_error(sp.Batch.from_arrow, pa.table(columns), **options)
    assert get_location(error) == (None, "ad", row)
    assert type(error.row) is type(row)


def test_to_kjt_error_has_the_key_and_sample():
    pytest.importorskip("torchrec")
    batch = make_batch(strides=[3, 3], inverse_indices=[[0, 1], [0, 3]])
    assert get_location(capture_error(batch.to_kjt)) == (None, "ad", 1)


def test_from_kjt_error_has_the_key_of_a_stale_cache_entry():
    pytest.importorskip("torchrec")
    kjt = make_batch().to_kjt()
    cached = kjt.to_dict()["ad"]
    cached._lengths = cached.lengths() + 1
    assert get_location(capture_error(sp.Batch.from_kjt, kjt)) == (None, "ad", None)


def test_generated_stub_receives_standard_status_details(server, generated_stubs):
    batch = {"keys": ["ad"], "lengths": {"int32s": [0, 0, -1]}}
    with grpc.insecure_channel(server.listen) as channel, pytest.raises(grpc.RpcError) as caught:
        generated_stubs.Stub(channel).Process(generated_stubs.pb.ProcessRequest(batches=[batch]))
    status = Status.FromString(dict(caught.value.trailing_metadata())[DETAILS_TRAILER])
    assert (status.code, status.message) == (caught.value.code().value[0], caught.value.details())
    (detail,) = status.details
    assert detail.Unpack(info := ErrorInfo())
    metadata = {"batch": "0", "key": "ad", "row": "2"}
    assert info == ErrorInfo(reason="INVALID_INPUT", domain="sparseprep", metadata=metadata)


def test_trailers_fit_in_8_kib_for_any_key_length():
    options = [("grpc.max_metadata_size", 8192), ("grpc.absolute_max_metadata_size", 8192)]
    with (
        harness.start_server("--listen", "127.0.0.1:0", "--max-name-bytes", "100000") as server,
        sp.Client(server.listen) as client,
    ):
        client._replicas.members[0].channel._options += options
        # A control character takes the most space in the message.
        for size, has_key in (2048, True), (2049, False), (100_000, False):
            key = "\1" * size
            error = capture_error(client.process, sp.Plan(), sp.Batch([key], [-1], []))
            assert get_location(error) == (0, key if has_key else None, 0)


def get_location_after_retry(details):
    """Calls a mock server that is overloaded once, and then fails the call with `details`."""
    requests = []

    def fail_call(request, context):
        requests.append(request)
        if len(requests) == 1:
            mock_servers.reject_as_overloaded(context, pushback_ms=1)
        context.set_trailing_metadata([(DETAILS_TRAILER, details)])
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "invalid")

    with mock_servers.start_mock_server(fail_call) as address, sp.Client(address) as client:
        return get_location(capture_error(client.process, PLAN, make_batch()))


VALID_INFO = ErrorInfo(domain="sparseprep", metadata={"batch": "3", "key": "ad", "row": "0"})


def test_details_from_other_domains_are_skipped():
    proxy_info = ErrorInfo(domain="proxy", metadata={"batch": "9"})
    assert get_location_after_retry(encode_details(proxy_info, VALID_INFO)) == (3, "ad", 0)


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        (b"\xff" * 20, (None, None, None)),
        (encode_details(VALID_INFO)[:-1], (None, None, None)),
        (encode_details(VALID_INFO).replace(b"\2ad", b"\2\xff\xff"), (3, None, 0)),
        (
            encode_details(ErrorInfo(domain="sparseprep", metadata={"batch": "-1", "row": "x"})),
            (None, None, None),
        ),
    ],
    ids=["not_protobuf", "truncated", "invalid_utf8", "invalid_indices"],
)
def test_malformed_details_are_ignored(details, expected):
    assert get_location_after_retry(details) == expected
