"""The size of the segment that a plan's next result needs."""

from typing import NamedTuple

# A peak halves in 44 calls. The C++ client has the same rules.
_PEAK_DECAY = 63 / 64


class ResultSizeEstimate(NamedTuple):
    """The peaks of a plan's recent results, since `expand`'s fan-out can change with each request.

    Overestimates are cheap: unwritten pages use no memory. A ratio is a result's size divided by
    its request's.
    """

    last_ratio: float = 0.0
    peak_ratio: float = 0.0
    peak_bytes: float = 0.0

    def estimate_ratio(self, request_bytes: int) -> float:
        # A small request's ratio would overestimate a large request's result without limit.
        return min(max(self.peak_bytes / request_bytes, self.last_ratio), self.peak_ratio)

    def add_result(self, request_bytes: int, result_bytes: int) -> "ResultSizeEstimate":
        ratio = result_bytes / request_bytes
        return ResultSizeEstimate(
            last_ratio=ratio,
            peak_ratio=max(ratio, self.peak_ratio * _PEAK_DECAY),
            peak_bytes=max(result_bytes, self.peak_bytes * _PEAK_DECAY),
        )
