"""A server with a small memory budget, and calls to it through plain grpcio."""

import contextlib
import os
import resource
import threading
from pathlib import Path

import grpc

import harness
from harness import wait_until

MIB = 1 << 20
BUDGET_BYTES = 256 * MIB
PROCESS_METHOD = "/sparseprep.v1.Preprocessor/Process"


@contextlib.contextmanager
def start_limited_server(*flags):
    """Yields a server with a grpcio `channel`. RLIMIT_DATA limits its data and stacks to 1 GiB."""
    flags += ("--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--threads", "1")
    with harness.start_server(*flags, "--memory-budget", str(BUDGET_BYTES)) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        with grpc.insecure_channel(server.listen, options) as server.channel:
            yield server


def get_metric(server, name):
    return harness.scrape_metrics(server)[f"sparseprep_{name}"]


def declare_size(size):
    """Returns the metadata that declares a request's size in bytes, for admission."""
    return [("sparseprep-request-bytes", str(size))]


def call_process(server, request, metadata=None):
    message = request if isinstance(request, bytes) else request.SerializeToString()
    try:
        server.channel.unary_unary(PROCESS_METHOD)(message, harness.TIMEOUT_SECONDS, metadata)
    except grpc.RpcError as error:
        return error.code(), error.details()
    return grpc.StatusCode.OK, ""


def call_with_cpu_limit(server, request, metadata=None):
    """Asserts that the server uses under 1 s of CPU time, which is independent of machine load."""

    def get_cpu_seconds():
        fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
        # utime and stime, in clock ticks.
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before = get_cpu_seconds()
    status = call_process(server, request, metadata)
    assert get_cpu_seconds() - before < 1
    return status


def make_request(pb, keys=("a",), id_count=1, batch_count=1, stages=(), **fields):
    """Each key has one row, and the first has all the ids."""
    batch = pb.Batch(
        keys=keys,
        lengths=pb.Tensor(int32s=[id_count] + [0] * (len(keys) - 1)),
        values=pb.Tensor(dtype=pb.DTYPE_INT32, raw=bytes(4 * id_count)),
        **fields,
    )
    return pb.ProcessRequest(plan={"stages": stages}, batches=[batch] * batch_count)


def make_broadcast_request(pb, sample_count, id_count=1, later_stages=()):
    """Returns a small request whose one row is expanded to `sample_count` samples."""
    stages = [{"expand": {}}, *later_stages]
    return make_request(
        pb, id_count=id_count, stages=stages, strides={"int32s": [1]}, batch_size=sample_count
    )


@contextlib.contextmanager
def start_stalled_sender(server, size, message=b""):
    """Yields an admitted call that sends its request only once `resume` is called."""
    resumed = threading.Event()

    def yield_after_resume():
        resumed.wait()
        yield message

    used_bytes = get_metric(server, "memory_used_bytes")
    future = server.channel.stream_unary(PROCESS_METHOD).future(
        yield_after_resume(), metadata=declare_size(size)
    )
    future.resume = resumed.set
    try:
        wait_until(
            lambda: get_metric(server, "memory_used_bytes") >= used_bytes + size or future.done()
        )
        yield future
    finally:
        future.cancel()
        resumed.set()


@contextlib.contextmanager
def exhaust_memory_budget(server):
    """Reserves so much of the budget that the server rejects requests of 1 MiB or more."""
    with start_stalled_sender(server, 80 * MIB), start_stalled_sender(server, 35 * MIB):
        yield
