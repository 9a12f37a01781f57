"""Compares whole requests on the GPU with the bus, and with the CPU engine on all cores."""

from collections.abc import Sequence

from bench.gpu.baseline import check_output
from bench.gpu.cases import Case
from bench.gpu.context import Context
from bench.gpu.printing import print_heading, print_ratio, print_time
from bench.gpu.timing import (
    RunConfig,
    measure_bus_seconds,
    measure_interval_seconds,
    measure_latency_seconds,
)
from bench.job import Job

_GPU_CALLER_COUNTS = (2, 4, 6)


def _measure_job(
    name: str, job: Job, caller_counts: Sequence[int], config: RunConfig
) -> tuple[float, float]:
    """Prints each time, and returns the latency and the shortest interval between results."""
    latency = measure_latency_seconds(job, config)
    print_time(f"{name}: latency of one request", latency)
    intervals = []
    for caller_count in caller_counts:
        intervals.append(measure_interval_seconds(job, caller_count, config))
        print_time(f"{name}: per request, {caller_count} concurrent", intervals[-1])
    return latency, min(latency, *intervals)


def measure_requests(case: Case, context: Context) -> None:
    shape, config, library = case.shape, context.config, context.cpu.library
    request = shape.generate_request()
    cpu_job, gpu_job = (engine.bind(shape.plan, request) for engine in (context.cpu, context.gpu))
    expected = cpu_job.compute_output()
    check_output("the GPU", gpu_job.compute_output(), expected)
    report = context.gpu.run_with_report(gpu_job)
    print_heading(shape, expected, report)
    bus_seconds = measure_bus_seconds(report, config)
    print_time("the bus, for a request's bytes", bus_seconds)
    gpu_latency, gpu_interval = _measure_job("GPU", gpu_job, _GPU_CALLER_COUNTS, config)
    print_ratio(
        "GPU throughput over the bus's",
        bus_seconds / gpu_interval,
        config,
        minimum=case.min_bus_utilization,
    )

    cpu_times, default_target = [], library.vector_target
    cpu_caller_counts = sorted({min(4, context.core_count), context.core_count})
    try:
        for target in library.list_vector_targets():
            library.use_vector_target(target)
            check_output(f"vector target {target}", cpu_job.compute_output(), expected)
            cpu_times.append(_measure_job(f"CPU, {target}", cpu_job, cpu_caller_counts, config))
    finally:
        library.use_vector_target(default_target)
    cpu_latency, cpu_interval = map(min, zip(*cpu_times, strict=True))
    print_ratio("GPU speed-up over the CPU, in latency", cpu_latency / gpu_latency, config)
    print_ratio("GPU speed-up over the CPU, in throughput", cpu_interval / gpu_interval, config)
