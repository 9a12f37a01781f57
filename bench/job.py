"""Types that all candidates share. A job is a request bound to the code that processes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from bench.workloads import Request

# Uses the format of tests/conformance: `op` names the stage, and other keys are its arguments.
Stage = Mapping[str, Any]
# A result's tensors by field name, each flattened, with all shards concatenated.
Output = Mapping[str, NDArray[Any]]


@runtime_checkable
class ArrowTable(Protocol):
    """The input of a plan that starts with `extract`."""

    def __arrow_c_stream__(self) -> object: ...


class MismatchError(Exception):
    pass


@dataclass(frozen=True)
class Plan:
    tables: Mapping[str, int]
    stages: Sequence[Stage]


@dataclass(frozen=True)
class Job:
    # The timed operation. All marshalling is done before it is called.
    run: Callable[[], object]
    # Runs the same operation, and returns its tensors for checking.
    compute_output: Callable[[], Output]


class Backend(Protocol):
    """A way to run sparseprep: an in-process engine or a client."""

    def bind(self, plan: Plan, request: Request | ArrowTable) -> Job:
        """Creates a job. The first batch's keys must be those of the plan's tables, in order."""
        ...


def make_partition_stage(shard_count: int, **options: object) -> Stage:
    return {"op": "partition", "shards": shard_count, **options}


def find_differences(actual: Output, expected: Output) -> list[str]:
    """Returns the names of the `expected` tensors that are missing or different in `actual`."""
    return [
        name
        for name, tensor in expected.items()
        if name not in actual or not np.array_equal(actual[name], tensor)
    ]
