"""Another library's implementation of a case, and the comparison of results with the CPU's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.job import MismatchError, Output, Plan, find_differences
from bench.workloads import Batch


@dataclass(frozen=True)
class Baseline:
    # Returns lengths, values and, if the plan requests it, the permutation.
    run: Callable[[], Sequence[Tensor]]
    # Whether the ids of each row keep their input order.
    ordered: bool = True


Baselines = dict[str, Baseline]
# Copies the batch to the named PyTorch device, and returns the baselines by name.
PrepareBaselines = Callable[[Plan, Batch, str], Baselines]


def check_output(name: str, actual: Output, expected: Output) -> None:
    if mismatched := find_differences(actual, expected):
        raise MismatchError(f"{name} differs from the CPU in {' and '.join(mismatched)}")


def _sort_within_rows(output: Output, device: str) -> Output:
    lengths, values = (torch.tensor(output[name], device=device) for name in ("lengths", "values"))
    sorted_values, order = values.sort()
    row_indices = torch.repeat_interleave(lengths)[order]
    return {**output, "values": sorted_values[row_indices.argsort(stable=True)].cpu().numpy()}


def check_baseline(name: str, baseline: Baseline, expected: Output, device: str) -> None:
    """Compares the rows of an unordered baseline as multisets."""
    arrays = (tensor.cpu().numpy() for tensor in baseline.run())
    actual: Output = dict(zip(("lengths", "values", "permutation"), arrays, strict=False))
    if not baseline.ordered:
        actual, expected = (_sort_within_rows(output, device) for output in (actual, expected))
    check_output(name, actual, expected)
