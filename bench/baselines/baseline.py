"""The Baseline type, and helpers that convert requests to FBGEMM's tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import fbgemm_gpu  # noqa: F401 (registers the operators)
import numpy as np
import torch
from numpy.typing import NDArray

from bench.job import Job, Output, Plan
from bench.workloads import Request

ops = torch.ops.fbgemm

# Computes the result, and returns it in the format that is cheapest for the baseline.
Call = Callable[[], Any]


class Jagged(NamedTuple):
    lengths: torch.Tensor
    values: torch.Tensor
    weights: torch.Tensor | None = None


def _flatten(result: Any) -> Output:
    """Accepts a dict of tensors by name, or a tuple whose first fields are those of Jagged."""
    named_tensors = (
        result.items() if isinstance(result, dict) else zip(Jagged._fields, result, strict=False)
    )
    return {
        name: np.asarray(tensor).ravel() for name, tensor in named_tensors if tensor is not None
    }


@dataclass(frozen=True)
class Baseline:
    name: str
    prepare: Callable[[Plan, Request, torch.dtype], Call]
    # The supported dtypes of lengths. The fastest one is reported.
    length_types: Sequence[torch.dtype] = (torch.int32, torch.int64)

    def bind(self, plan: Plan, request: Request, length_type: torch.dtype) -> Job:
        call = self.prepare(plan, request, length_type)
        return Job(call, lambda: _flatten(call()))


def to_tensor(array: NDArray[Any] | None) -> torch.Tensor:
    assert array is not None, "the batch lacks a tensor that this baseline needs"
    return torch.from_numpy(array)


def get_single_batch(request: Request, length_type: torch.dtype) -> Jagged:
    (batch,) = request
    weights = None if batch.weights is None else torch.from_numpy(batch.weights)
    return Jagged(
        concatenate_lengths(request, length_type), torch.from_numpy(batch.values), weights
    )


def concatenate_lengths(request: Request, length_type: torch.dtype) -> torch.Tensor:
    return torch.tensor(np.concatenate([batch.lengths for batch in request]), dtype=length_type)


def get_stage(plan: Plan, op: str) -> dict[str, Any]:
    (matching_stage,) = (candidate for candidate in plan.stages if candidate["op"] == op)
    return dict(matching_stage)
