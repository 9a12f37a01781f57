"""Mock gRPC and DNS servers, on loopback or on a Unix socket."""

import contextlib
import socket
import socketserver
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

_SERVING_REPLY = b"\x08\x01"


@contextlib.contextmanager
def start_mock_server(process, *, unix_address=None, is_streaming=False):
    """Serves health checks, and Process with `process(request, context)`. Yields the address.

    With `is_streaming`, `process` runs before the request arrives, and receives an iterator.
    """
    unary = grpc.unary_unary_rpc_method_handler
    make_handler = grpc.stream_unary_rpc_method_handler if is_streaming else unary
    services = {
        "sparseprep.v1.Preprocessor": {"Process": make_handler(process)},
        "grpc.health.v1.Health": {"Check": unary(lambda *_: _SERVING_REPLY)},
    }
    handlers = [grpc.method_handlers_generic_handler(*service) for service in services.items()]
    with ThreadPoolExecutor(16) as pool:
        server = grpc.server(pool, handlers)
        port = server.add_insecure_port(unix_address or "127.0.0.1:0")
        server.start()
        try:
            yield unix_address or f"127.0.0.1:{port}"
        finally:
            server.stop(None).wait()


@contextlib.contextmanager
def start_failing_server(*codes):
    """Fails Process with each of `codes` in order, then repeats the last.

    Yields the address, and a list of each attempt's declared and actual request size.
    """
    sizes = []

    def fail_call(request, context):
        declared_size = dict(context.invocation_metadata())["sparseprep-request-bytes"]
        sizes.append((int(declared_size), len(request)))
        context.abort(codes[min(len(sizes), len(codes)) - 1], "rejected")

    with start_mock_server(fail_call) as address:
        yield address, sizes


def reject_as_overloaded(context, pushback_ms):
    context.set_trailing_metadata(
        [("sparseprep-reject-reason", "overloaded"), ("grpc-retry-pushback-ms", str(pushback_ms))]
    )
    context.abort(grpc.StatusCode.UNAVAILABLE, "overloaded")


@contextlib.contextmanager
def start_dns_server(hosts):
    """Answers every A query with the current contents of `hosts`. Yields its address."""

    class QueryHandler(socketserver.BaseRequestHandler):
        def handle(self):
            query, connection = self.request
            question = query[12 : query.index(0, 12) + 5]
            addresses = list(hosts) if question.endswith(b"\0\1\0\1") else []
            header = query[:2] + struct.pack(">5H", 0x8180, 1, len(addresses), 0, 0)
            record = struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4)
            answers = b"".join(record + socket.inet_aton(host) for host in addresses)
            connection.sendto(header + question + answers, self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), QueryHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
