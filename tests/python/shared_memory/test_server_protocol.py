"""The server's side of shared memory, driven as docs/wire.md describes it.

A client sends the packet "R" with a memfd to register a segment, and receives a status byte and a
token that identifies the segment. The packet "F" followed by a token unregisters it.
"""

import contextlib
import fcntl
import mmap
import os
import socket
import stat
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest

import harness
from harness import wait_until
from sparseprep import _messages_pb2 as pb

OK, INVALID_ARGUMENT, RESOURCE_EXHAUSTED = 0, 3, 8  # gRPC status codes.
IDS = np.arange(1000)
SEGMENT_BYTES = 2**16


@pytest.fixture
def server(tmp_path_factory):
    address = f"unix:{tmp_path_factory.mktemp('unix')}/socket"
    with harness.start_server("--listen", address, "--metrics", "off") as server:
        yield server


@pytest.fixture
def exit_stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(server, exit_stack):
    def connect():
        connection = exit_stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        connection.connect(get_registry_path(server))
        connection.settimeout(harness.TIMEOUT_SECONDS)
        return connection

    return connect


@pytest.fixture
def create_memfd(exit_stack):
    def create_memfd(size=SEGMENT_BYTES, seals=fcntl.F_SEAL_SHRINK, flags=0):
        fd = os.memfd_create("test", os.MFD_ALLOW_SEALING | flags)
        exit_stack.callback(os.close, fd)
        os.ftruncate(fd, size)
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, seals)
        return fd

    return create_memfd


@pytest.fixture
def process(server, exit_stack):
    """A function that sends one row of ids in a segment, with a plan that has no stages."""
    channel = exit_stack.enter_context(grpc.insecure_channel(server.listen))
    method = channel.unary_unary("/sparseprep.v1.Preprocessor/Process")

    def process(token, offset=0, size=IDS.nbytes, **fields):
        values = pb.Tensor(dtype=pb.DTYPE_INT64, shared=pb.SharedRange(offset=offset, size=size))
        batch = pb.Batch(keys=["a"], lengths=pb.Tensor(int32s=[IDS.size]), values=values)
        request = pb.ProcessRequest(batches=[batch], input_segment=token, **fields)
        try:
            return pb.ProcessResponse.FromString(method(request.SerializeToString())).batch.values
        except grpc.RpcError as error:
            return error.code()

    return process


def get_registry_path(server):
    return server.listen.removeprefix("unix:") + ".shm"


def exchange_packet(connection, fds, packet=b"R"):
    """Returns the response's status code, and its token or error message."""
    socket.send_fds(connection, [packet], fds)
    reply = connection.recv(256)
    return reply[0], reply[1:]


def register_segment(connection, fd):
    code, token = exchange_packet(connection, [fd])
    assert (code, len(token)) == (OK, 16)
    return token


def count_mappings(server):
    return Path(f"/proc/{server.process.pid}/maps").read_text().count("memfd:")


def count_descriptors(server):
    """Excludes /proc/self/statm, which the server opens periodically to read its memory use."""
    count = 0
    for link in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            count += link.readlink().name != "statm"
    return count


def test_the_socket_is_private_and_is_removed_on_exit(server):
    path = Path(get_registry_path(server))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    server.process.terminate()
    assert server.process.wait(harness.TIMEOUT_SECONDS) == 0
    assert not path.exists()


def test_a_regular_file_at_the_sockets_path_is_not_replaced(tmp_path_factory):
    path = tmp_path_factory.mktemp("unix") / "socket.shm"
    path.write_text("unrelated")
    completed = harness.run_sparseprep(
        "serve", f"--listen=unix:{path.with_suffix('')}", "--metrics=off"
    )
    assert completed.returncode == 1
    assert path.read_text() == "unrelated"


@pytest.mark.parametrize("offset", [0, 3])
def test_ids_are_read_at_any_offset_and_written_to_the_output_segment(
    connect, create_memfd, process, offset
):
    connection, source, target = connect(), create_memfd(), create_memfd()
    os.pwrite(source, IDS.tobytes(), offset)
    values = process(
        register_segment(connection, source),
        offset,
        output_segment=register_segment(connection, target),
    )
    assert os.pread(target, values.shared.size, values.shared.offset) == IDS.tobytes()


@pytest.mark.parametrize(
    ("is_narrow", "accepted", "expected"),
    [
        (True, pb.ENCODING_INT32, (pb.ENCODING_INT32, np.int32)),
        (True, pb.ENCODING_UINT16, (pb.ENCODING_PLAIN, np.int64)),
        (False, pb.ENCODING_INT32, (pb.ENCODING_PLAIN, np.int64)),
    ],
)
def test_the_output_segment_is_narrow_only_on_request(
    connect, create_memfd, process, is_narrow, accepted, expected
):
    connection, source, target = connect(), create_memfd(), create_memfd()
    os.pwrite(source, IDS.tobytes(), 0)
    values = process(
        register_segment(connection, source),
        output_segment=register_segment(connection, target),
        accept_encodings=[accepted],
        narrow_output_segment=is_narrow,
    )
    encoding, dtype = expected
    assert values.encoding == encoding
    assert os.pread(target, values.shared.size, values.shared.offset) == IDS.astype(dtype).tobytes()


def test_a_tensor_larger_than_the_output_segment_is_returned_inline(connect, create_memfd, process):
    connection, source, target = connect(), create_memfd(), create_memfd(IDS.nbytes - 1)
    os.pwrite(source, IDS.tobytes(), 0)
    values = process(
        register_segment(connection, source), output_segment=register_segment(connection, target)
    )
    assert values.raw == IDS.tobytes()


@pytest.mark.parametrize(
    "offset",
    [SEGMENT_BYTES - IDS.nbytes + 1, SEGMENT_BYTES + 8, 2**63, 2**64 - IDS.nbytes, 2**64 - 8],
)
def test_a_range_outside_the_segment_is_rejected(connect, create_memfd, process, offset):
    assert (
        process(register_segment(connect(), create_memfd()), offset)
        is grpc.StatusCode.INVALID_ARGUMENT
    )


def test_a_hole_reads_as_zeros(connect, create_memfd, process):
    fd = create_memfd()
    os.pwrite(fd, IDS.tobytes(), 0)
    token = register_segment(connect(), fd)
    assert process(token).raw == IDS.tobytes()
    with mmap.mmap(fd, SEGMENT_BYTES) as mapping:
        mapping.madvise(mmap.MADV_REMOVE)
    assert process(token).raw == bytes(IDS.nbytes)


def test_only_a_writable_memfd_sealed_against_shrinking_is_accepted(
    server, connect, create_memfd, exit_stack, tmp_path
):
    (tmp_path / "file").write_bytes(bytes(SEGMENT_BYTES))
    files = [
        (tmp_path / "file").open("r+b"),
        Path(f"/proc/self/fd/{create_memfd()}").open("rb"),  # noqa: SIM115
        socket.socket(socket.AF_UNIX),
    ]
    fds = [exit_stack.enter_context(file).fileno() for file in files]
    fds += [create_memfd(seals=0), create_memfd(seals=fcntl.F_SEAL_GROW), create_memfd(size=0)]
    fds += [create_memfd(seals=fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE)]
    connection = connect()
    for fd in fds:
        assert exchange_packet(connection, [fd])[0] != OK
    assert count_mappings(server) == 0


def test_huge_pages_are_rejected(connect, create_memfd):
    try:
        fd = create_memfd(2**21, flags=os.MFD_HUGETLB)
    except OSError:
        pytest.skip("this kernel has no huge pages of 2 MiB")
    assert b"huge pages" in exchange_packet(connect(), [fd])[1]


def test_invalid_packets_leak_no_descriptor(server, connect, create_memfd):
    connection, fd = connect(), create_memfd()
    register_segment(connection, fd)
    before = count_descriptors(server)
    for packet, count in [(b"R", 0), (b"R", 2), (b"R", 100), (b"X", 1), (b"R" * 1000, 1)]:
        assert exchange_packet(connection, [fd] * count, packet)[0] == INVALID_ARGUMENT
    socket.send_fds(connection, [b"F"], [fd])
    other = connect()
    socket.send_fds(other, [b""], [fd])
    assert other.recv(1) == b""
    register_segment(connection, fd)
    wait_until(lambda: count_descriptors(server) == before)


def test_only_the_owning_connection_can_unregister_a_token(connect, create_memfd, process):
    owner, other = connect(), connect()
    token = register_segment(owner, create_memfd())
    for connection, stays_valid in [(other, True), (owner, False)]:
        connection.send(b"F" + token)
        register_segment(connection, create_memfd())  # Packets are handled in order.
        assert isinstance(process(token), pb.Tensor) == stays_valid


def test_a_token_that_differs_by_one_byte_is_unknown(connect, create_memfd, process):
    token = register_segment(connect(), create_memfd())
    for invalid_token in (token[:-1], token + b"\0", token[:-1] + bytes([token[-1] ^ 1])):
        assert process(invalid_token) is grpc.StatusCode.FAILED_PRECONDITION


def test_a_token_expires_when_its_connection_closes(server, connect, create_memfd, process):
    connection = connect()
    token = register_segment(connection, create_memfd())
    assert count_mappings(server) == 1
    connection.close()
    wait_until(lambda: count_mappings(server) == 0)
    assert process(token) is grpc.StatusCode.FAILED_PRECONDITION


def test_segments_and_bytes_are_bounded_for_each_connection(connect, create_memfd):
    connection, fd = connect(), create_memfd()
    # A connection may have 64 segments, and 16 GiB in total.
    tokens = {register_segment(connection, fd) for _ in range(64)}
    assert len(tokens) == 64
    assert exchange_packet(connection, [fd])[0] == RESOURCE_EXHAUSTED
    connection.send(b"F" + tokens.pop())
    assert exchange_packet(connection, [create_memfd(16 * 2**30)])[0] == RESOURCE_EXHAUSTED
    register_segment(connection, fd)


def test_idle_connections_block_no_other_and_are_limited_in_count(connect, create_memfd):
    # The server accepts 256 connections, and closes the next one.
    connections = [connect() for _ in range(257)]
    assert connections[-1].recv(1) == b""
    register_segment(connections[-2], create_memfd())


def test_a_client_that_never_reads_is_disconnected(connect, create_memfd):
    connection = connect()
    with pytest.raises(ConnectionError):
        all(connection.send(b"?") for _ in range(100_000))
    register_segment(connect(), create_memfd())


BUSY_CLIENT = """
import sys, numpy as np, sparseprep as sp
client, plan = sp.Client(sys.argv[1]), sp.Plan().partition(8, "modulo")
batch = sp.Batch(["a"], np.full(2**17, 8), np.arange(2**20))
for _ in range(1000):
    client.process(plan, batch)
    print(flush=True)
"""


def test_a_client_killed_during_a_call_leaks_no_mapping(server, connect, create_memfd, process):
    command = [sys.executable, "-c", BUSY_CLIENT, server.listen]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        assert client.stdout.read(3) == b"\n\n\n"
        assert count_mappings(server) > 0
        client.kill()
    wait_until(lambda: count_mappings(server) == 0)
    assert process(register_segment(connect(), create_memfd())).raw == bytes(IDS.nbytes)
