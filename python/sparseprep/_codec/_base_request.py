"""What the transports need of a `ProcessRequest`, whether it has batches or tables."""

from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np

from sparseprep import _messages_pb2 as pb
from sparseprep._codec import _wire
from sparseprep._plan import Plan
from sparseprep._shared_memory._segment import Memory, Segment

# The `ProcessResponse.plan_revision` that added unsigned keys and `key_health`.
UNSIGNED_KEYS_REVISION = KEY_HEALTH_REVISION = 2
# Makes the native module's encoders write every buffer inline.
NO_SEGMENT: Memory = np.empty(0, np.uint8)


class BaseRequest(ABC):
    """The message of one call. An inline buffer is one whose bytes are in the message.

    Attributes:
        settings: The serialized fields that do not depend on the batches or tables.
        plan_revision: The lowest `ProcessResponse.plan_revision` that runs the call correctly.
        initial_size_ratio: The assumed ratio of the result's size to `shared_size`, until the plan
            has run. An overestimate is harmless, because unwritten pages use no memory.
        omits_keys: Whether a batch omits keys that the server can take from the previous batch.
    """

    initial_size_ratio = 2.0
    omits_keys = False

    def __init__(self, plan: Plan, offsets: bool, key_health: bool) -> None:
        self.settings = _encode_settings(plan.serialized, offsets, key_health)
        self.plan_revision = KEY_HEALTH_REVISION if key_health else plan._revision
        self._inline_message: bytes | None = None

    @property
    @abstractmethod
    def shared_size(self) -> int:
        """A positive upper bound on the bytes that its buffers need in shared memory."""

    @abstractmethod
    def compute_min_shared_bytes(self) -> int:
        """A lower bound on the bytes that `encode_shared` writes."""

    @abstractmethod
    def compute_min_inline_bytes(self, limit: int) -> int:
        """A lower bound on the size of `encode_inline`, exact enough to compare with `limit`."""

    @abstractmethod
    def encode_shared(self, source: Segment, target: Segment) -> bytes:
        """Copies the buffers into `source`, and returns a message whose output is `target`."""

    def encode_inline(self) -> bytes:
        """Returns the message with inline buffers, cached for retries until `release_inline`."""
        message = self._inline_message = self._inline_message or self._encode_inline()
        return message

    def release_inline(self) -> None:
        self._inline_message = None

    def repeat_keys(self) -> None:
        """Makes later messages list the keys in every batch, as servers below revision 2 need."""
        if self.omits_keys:
            self.omits_keys = False
            self.release_inline()

    @abstractmethod
    def _encode_inline(self) -> bytes: ...


def encode_plan_field(plan: bytes) -> bytes:
    return _wire.encode_field_header(pb.ProcessRequest.PLAN_FIELD_NUMBER, len(plan)) + plan


def encode_tokens(source: Segment, target: Segment) -> bytes:
    """Encodes the server's identifiers of the input and output segments."""
    tokens = pb.ProcessRequest(
        input_segment=source.token, output_segment=target.token, narrow_output_segment=True
    )
    return tokens.SerializeToString()


@lru_cache(maxsize=32)
def _encode_settings(plan: bytes, offsets: bool, key_health: bool) -> bytes:
    options = pb.ProcessRequest(
        accept_encodings=[*_wire.ENCODINGS, pb.ENCODING_SPARSE],
        offsets=offsets,
        key_health=key_health,
    )
    return encode_plan_field(plan) + options.SerializeToString()
