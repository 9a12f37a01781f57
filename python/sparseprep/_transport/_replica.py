"""One attempt at a call, on one of a client's addresses."""

from collections.abc import Callable

import grpc

from sparseprep import _messages_pb2 as pb
from sparseprep._buffers import BufferPool
from sparseprep._codec._base_request import BaseRequest
from sparseprep._codec._reply import Reply, merge_message
from sparseprep._errors import Error, InvalidInput
from sparseprep._result import Result
from sparseprep._tls import Tls
from sparseprep._transport._call import Call
from sparseprep._transport._channel import Channel
from sparseprep._transport._shared_memory_transport import SharedMemoryTransport, get_socket_path

# A smaller request is cheap to encode, so it is not checked against the server's limits first.
_MIN_CHECKED_BYTES = 16 * 2**20
# glibc maps a larger block separately, outside its heap.
_MAX_HEAP_BLOCK_BYTES = 32 * 2**20
# How an older server rejects tables, whose field it ignores, and a stage that it lacks.
_OLD_SERVER_MESSAGES = (
    "the request has no batches; expected at least one",
    "has no op, or one that this server does not know",
)
# How an older server rejects a batch that omits its keys.
_MISSING_KEY_MESSAGE = ", which the first batch has"


class Replica:
    """The channel and shared-memory transport of one address. Thread-safe."""

    def __init__(self, address: str, tls: Tls | None, buffers: BufferPool) -> None:
        self.channel = Channel(address, tls)
        path = get_socket_path(address)
        self.shared_memory = SharedMemoryTransport(path, self.channel, buffers) if path else None
        self._buffers = buffers
        self._limits: pb.Limits | None = None
        self._needs_repeated_keys = False
        # grpcio copies each message several times. If all copies are freed together, glibc trims
        # its heap, and the next call incurs page faults. Retaining the last request and reply
        # prevents that.
        self._last_messages: list[bytes] = []

    def process(self, call: Call, request: BaseRequest) -> Result:
        if self._needs_repeated_keys:
            request.repeat_keys()
        try:
            return self._send_request(call, request)
        except InvalidInput as error:
            if not (request.omits_keys and str(error).endswith(_MISSING_KEY_MESSAGE)):
                raise
        request.repeat_keys()
        result = self._send_request(call, request)
        self._needs_repeated_keys = True
        return result

    def describe(self, call: Call) -> pb.DescribeResponse:
        description = pb.DescribeResponse()
        merge_message(description, call.run_rpc(self.channel, "Describe", b""))
        self._limits = description.limits
        return description

    def close(self) -> None:
        self.channel.close()
        self._last_messages = []
        if self.shared_memory:
            self.shared_memory.close()

    def _send_request(self, call: Call, request: BaseRequest) -> Result:
        shared_memory = self.shared_memory
        result = None
        try:
            if shared_memory and self._fits_shared_memory(call, request):
                result = shared_memory.process(call, request)
            if result is None:
                result = self._process_inline(call, request)
        except InvalidInput as error:
            if request.plan_revision and str(error).endswith(_OLD_SERVER_MESSAGES):
                raise self._make_old_server_error("does not know a stage") from None
            raise
        # A plan revision is a version number of the set of plan options.
        if request.plan_revision and result._get_plan_revision() < request.plan_revision:
            raise self._make_old_server_error("ignores an option")
        if shared_memory:
            shared_memory.record_result_size(request, result)
        return result

    def _make_old_server_error(self, limitation: str) -> Error:
        return Error(
            f"sparseprep at {self.channel.address} {limitation} of this plan, because it is an "
            "older release; upgrade the server",
            grpc.StatusCode.UNIMPLEMENTED,
        )

    def _process_inline(self, call: Call, request: BaseRequest) -> Result:
        """Sends the tensors in the gRPC message, instead of in shared memory."""
        call.raise_if_abandoned(self.channel.address)
        if request.shared_size > _MIN_CHECKED_BYTES:
            self._check_inline_size(call, request)
        message = request.encode_inline()
        reply_bytes = call.run_rpc(self.channel, "Process", message)
        request.release_inline()
        self._last_messages = [
            buffer for buffer in (message, reply_bytes) if len(buffer) < _MAX_HEAP_BLOCK_BYTES
        ]
        del message  # If the message was too large to retain, the result can reuse its memory.
        return Reply(reply_bytes, may_overwrite=True).decode_result(allocate=self._buffers.allocate)

    def _fits_shared_memory(self, call: Call, request: BaseRequest) -> bool:
        def fits(limits: pb.Limits) -> bool:
            limit = limits.max_shared_bytes
            return not limit or request.compute_min_shared_bytes() <= limit

        return request.shared_size <= _MIN_CHECKED_BYTES or self._satisfies_limits(call, fits)

    def _check_inline_size(self, call: Call, request: BaseRequest) -> None:
        def fits(limits: pb.Limits) -> bool:
            limit = limits.max_request_bytes
            return not limit or request.compute_min_inline_bytes(limit) <= limit

        if not self._satisfies_limits(call, fits) and self._limits:
            limit = self._limits.max_request_bytes
            raise Error(
                f"the request has at least {request.compute_min_inline_bytes(limit)} bytes; the "
                f"limit of sparseprep at {self.channel.address} is {limit}",
                grpc.StatusCode.RESOURCE_EXHAUSTED,
            )

    def _satisfies_limits(self, call: Call, predicate: Callable[[pb.Limits], bool]) -> bool:
        """Refetches the limits before returning False, since a restart may have raised them."""
        if self._limits is not None and predicate(self._limits):
            return True
        return predicate(self.describe(call).limits)
