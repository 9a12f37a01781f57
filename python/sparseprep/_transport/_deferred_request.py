"""Calls that send their request only after the server has admitted them."""

from collections.abc import Iterator
from queue import SimpleQueue
from typing import TypeAlias

import grpc

Metadata: TypeAlias = tuple[tuple[str, str], ...]


class DeferredRequestMethod:
    """Replaces a unary method. On the wire, a stream of one request is a unary call."""

    def __init__(self, method: "grpc.StreamUnaryMultiCallable[bytes, bytes]") -> None:
        self._method = method

    def future(self, request: bytes, timeout: float, metadata: Metadata) -> "grpc.Future[bytes]":
        # Passes the RPC to its own request generator, which is created before the RPC.
        rpc_queue: SimpleQueue[grpc.Call] = SimpleQueue()

        # gRPC runs this generator on a separate thread, and drops the request if the call ended.
        def yield_after_admission() -> Iterator[bytes]:
            # Blocks until the server admits the call, which it signals with initial metadata.
            rpc_queue.get().initial_metadata()
            yield request

        metadata += (("sparseprep-ask-first", "1"),)
        rpc = self._method.future(yield_after_admission(), timeout, metadata)
        rpc_queue.put(rpc)
        return rpc
