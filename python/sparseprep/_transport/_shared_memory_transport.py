"""Calls whose tensors are transferred through shared memory, and other fields through gRPC."""

import sys
import weakref

import grpc

from sparseprep._buffers import BufferPool
from sparseprep._codec._base_request import BaseRequest
from sparseprep._codec._reply import Reply
from sparseprep._errors import Error, InvalidInput
from sparseprep._result import Result
from sparseprep._shared_memory._pool import SegmentPool
from sparseprep._shared_memory._segment import Segment
from sparseprep._shared_memory._size_estimate import ResultSizeEstimate
from sparseprep._transport._call import Call
from sparseprep._transport._channel import Channel

# A call whose request and result together are smaller is faster without shared memory.
_MIN_SHARED_BYTES = 64 * 1024

_MAX_TRACKED_PLANS = 256
_MAX_RESULT_SEGMENT_BYTES = 2**31

# Values of the reject-reason trailer. With either, the server has released the segments.
_OVERLOADED = "overloaded"
_SHARED_TENSORS_TOO_LARGE = "shared-tensors-too-large"


def get_socket_path(address: str) -> str | None:
    """Returns the path in a `unix:` address, if this system can share memory with the server."""
    if sys.platform != "linux" or not address.startswith("unix:"):
        return None
    return address.removeprefix("unix:").removeprefix("//")


class SharedMemoryTransport:
    """Sends requests to the server at a Unix socket. Thread-safe.

    A result's segment is sized from the plan's recent results. Tensors that exceed the segment are
    returned inline in the reply, so an underestimate only costs time.
    """

    def __init__(self, path: str, channel: Channel, buffers: BufferPool) -> None:
        self._channel = channel
        self._pool = SegmentPool(path)
        self._buffers = buffers
        self._estimates_by_settings: dict[bytes, ResultSizeEstimate] = {}
        self.min_shared_bytes = _MIN_SHARED_BYTES
        self.close = weakref.finalize(self, self._pool.close)

    def process(self, call: Call, request: BaseRequest) -> Result | None:
        """Returns None if the request must be sent without shared memory."""
        estimate = self._estimates_by_settings.get(request.settings)
        request_bytes = request.shared_size
        ratio = estimate.estimate_ratio(request_bytes) if estimate else request.initial_size_ratio
        expected_result_bytes = int(request_bytes * ratio)
        self._pool.count_call()
        if request_bytes + expected_result_bytes < self.min_shared_bytes:
            return None
        return self._process_shared(call, request, expected_result_bytes)

    def record_result_size(self, request: BaseRequest, result: Result) -> None:
        estimates = self._estimates_by_settings
        if len(estimates) >= _MAX_TRACKED_PLANS:
            estimates.clear()
        estimate = estimates.get(request.settings) or ResultSizeEstimate()
        estimates[request.settings] = estimate.add_result(
            request.shared_size, result._count_bytes()
        )

    def _process_shared(
        self, call: Call, request: BaseRequest, expected_result_bytes: int
    ) -> Result | None:
        pool = self._pool
        segments: list[Segment] = []
        has_server_released_segments = True
        try:
            # The margin of an eighth lets a slightly larger result fit.
            result_bytes = min(
                expected_result_bytes + expected_result_bytes // 8, _MAX_RESULT_SEGMENT_BYTES
            )
            for purpose, size in (("request", request.shared_size), ("result", result_bytes)):
                segment = pool.acquire(purpose, size, call.get_remaining_seconds())
                if segment is None:
                    return None
                segments.append(segment)
            source, target = segments
            message = request.encode_shared(source, target)
            has_server_released_segments = False
            data = call.run_rpc(self._channel, "Process", message)
            has_server_released_segments = True
            reply = Reply(data)
            # `decode_result` rejects a range beyond the segment.
            used_bytes = min(reply.get_shared_size(), target.size)
            memory = pool.export_or_copy(target, used_bytes, self._buffers)
            return reply.decode_result(memory, allocate=self._buffers.allocate)
        except TimeoutError:
            # Sending the tensors inline would only block on the unresponsive server's socket.
            cause = f"sparseprep at {self._channel.address} is unavailable: it does not answer"
            raise Error(cause, grpc.StatusCode.UNAVAILABLE) from None
        except Error as error:
            reason = error._reject_reason
            if isinstance(error, InvalidInput) or reason in (
                _OVERLOADED,
                _SHARED_TENSORS_TOO_LARGE,
            ):
                has_server_released_segments = True
            # Resend inline if the tensors are too large, since inline encodings are narrower, or
            # if the server no longer knows the segments' tokens, as after a restart.
            is_token_unknown = error.code is grpc.StatusCode.FAILED_PRECONDITION
            if reason == _SHARED_TENSORS_TOO_LARGE or is_token_unknown:
                return None
            raise
        finally:
            for segment in segments:
                pool.release(segment, is_reusable=has_server_released_segments)
