"""Checks one case's results against each other and its baselines, then times every candidate."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from bench import memory_limit
from bench.engine import BoundRequest
from bench.job import ArrowTable, Job, MismatchError, Output, Plan, Stage, find_differences
from bench.results import BASELINE, CPP, INPUT_READ, MEMORY_LIMIT, Measurement, Tag
from bench.section import Cases, Context
from bench.timing import Candidate, TimingOptions, find_fastest, measure_by_name
from bench.workloads import Request, Workload, reorder_keys

if TYPE_CHECKING:  # It imports torch, which a case without baselines does not need.
    from bench.baselines.baseline import Baseline


@dataclass(frozen=True)
class Case:
    operation: str
    workload: Workload
    stages: Sequence[Stage]
    # sparseprep is compared with the fastest of them.
    baselines: Sequence["Baseline"] = ()
    tags: Sequence[Tag] = ()
    # The candidates that are timed in addition to the C++ engine.
    backend_names: Sequence[str] = ()
    # The number of key orders among sparseprep's batches. The baselines get a single order.
    key_order_count: int = 1

    @property
    def name(self) -> str:
        orders = f" in {self.key_order_count} key orders" if self.key_order_count > 1 else ""
        return f"{self.operation}{orders}: {self.workload.name}"


def check_output(candidate_name: str, actual: Output, expected: Output) -> None:
    if mismatched := find_differences(actual, expected):
        raise MismatchError(f"the engine and {candidate_name} differ in {', '.join(mismatched)}")


def _create_job_candidate(jobs: Iterable[Job]) -> Candidate:
    return Candidate([job.run for job in jobs])


def create_sparseprep_candidates(
    context: Context,
    backend_names: Sequence[str],
    plan: Plan,
    requests: Sequence[Request] | Sequence[ArrowTable],
    read_bytes: int,
) -> tuple[dict[str, Candidate], Output]:
    """Returns the checked candidates with their memory limit, and the first request's result."""
    engine_request = BoundRequest(context.backends.cpp_engine, plan, requests[0])
    expected, candidates = engine_request.compute_output(), {}
    for name in (CPP, *(() if context.engine_only else backend_names)):
        jobs = [context.backends.get_backend(name).bind(plan, request) for request in requests]
        check_output(name, jobs[0].compute_output(), expected)
        candidates[name] = _create_job_candidate(jobs)
    candidates[MEMORY_LIMIT] = memory_limit.create_candidate(
        read_bytes, engine_request.count_written_bytes(), len(requests)
    )
    return candidates, expected


def _create_baseline_candidates(
    case: Case, plan: Plan, requests: Sequence[Request], engine_output: Output
) -> Mapping[str, Candidate]:
    candidates = {}
    for baseline in case.baselines:
        for length_type in baseline.length_types:
            jobs = [baseline.bind(plan, request, length_type) for request in requests]
            check_output(baseline.name, engine_output, jobs[0].compute_output())
            suffix = f", i{8 * length_type.itemsize}" if len(baseline.length_types) > 1 else ""
            candidates[baseline.name + suffix] = _create_job_candidate(jobs)
    return candidates


def _measure_case(
    context: Context, case: Case, name: str, timing_options: TimingOptions
) -> list[Measurement]:
    plan, requests = Plan(case.workload.tables, case.stages), case.workload.generate_requests()
    read_bytes = memory_limit.count_read_bytes(plan, requests[0])
    reordered = [reorder_keys(each, list(plan.tables), case.key_order_count) for each in requests]
    candidates, output = create_sparseprep_candidates(
        context, case.backend_names, plan, reordered, read_bytes
    )
    if Tag.ONE_SHARD in case.tags:
        input_bytes = memory_limit.count_read_bytes(Plan(plan.tables, stages=()), requests[0])
        candidates[INPUT_READ] = memory_limit.create_candidate(input_bytes, 0, len(requests))
    baseline_name = ""
    if baselines := _create_baseline_candidates(case, plan, requests, output):
        baseline_name = find_fastest(baselines, timing_options)
        candidates[BASELINE] = baselines[baseline_name]
    return [
        Measurement(name, measure_by_name(candidates, timing_options), baseline_name, case.tags)
    ]


def bind_cases(context: Context, cases: Iterable[Case]) -> Cases:
    return {case.name: partial(_measure_case, context, case) for case in cases}
