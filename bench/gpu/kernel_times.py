"""Compares the kernels' time with a device copy, the sort, FBGEMM and PyTorch."""

from bench.gpu.baseline import Baselines, check_baseline, check_output
from bench.gpu.cases import Case
from bench.gpu.context import Context
from bench.gpu.printing import LABEL_WIDTH, print_heading, print_ratio, print_time
from bench.gpu.shapes import Shape
from bench.gpu.timing import (
    RunConfig,
    measure_copy_seconds,
    measure_device_seconds,
    measure_latency_seconds,
    measure_median_report,
)
from bench.job import Output
from bench.workloads import Request

SHAPE_HEADER = f"  {'shape, with times in ms':<{LABEL_WIDTH}}" + "".join(
    f"{column:>10}" for column in ("kernels", "by sort", "a copy", "on GPU", "on CPU")
)


def _measure_sort_seconds(
    shape: Shape, request: Request, expected: Output, context: Context
) -> float | None:
    """Returns the kernel time with the sort instead of the tiles, or None without a partition."""
    if all(stage["op"] != "partition" for stage in shape.stages):
        return None
    job = context.sort_gpu.bind(shape.plan, request)
    check_output("the GPU's sort", job.compute_output(), expected)
    return float(measure_median_report(context.sort_gpu, job, context.config).kernel_seconds)


def _measure_fastest_baseline(
    library_name: str, baselines: Baselines, expected: Output, config: RunConfig
) -> float:
    """Checks and prints each baseline, and returns the time of the fastest in seconds."""
    times = []
    for name, baseline in baselines.items():
        label = f"{library_name}: {name}"
        check_baseline(label, baseline, expected, config.device)
        times.append(measure_device_seconds(baseline.run, config))
        print_time(label, times[-1])
    return min(times)


def measure_kernels(case: Case, context: Context) -> None:
    shape, config = case.shape, context.config
    request = shape.generate_request()
    expected = context.cpu.bind(shape.plan, request).compute_output()
    job = context.gpu.bind(shape.plan, request)
    check_output("the GPU", job.compute_output(), expected)
    report = measure_median_report(context.gpu, job, config)
    print_heading(shape, expected, report)
    kernel_seconds = report.kernel_seconds
    print_time("sparseprep's kernels", kernel_seconds)
    copy_seconds = measure_copy_seconds(report.bytes_from_device, config)
    print_time("a device-to-device copy of the result", copy_seconds)
    print_ratio(
        "kernel time over the copy's",
        kernel_seconds / copy_seconds,
        config,
        maximum=case.max_copy_ratio,
    )
    if sort_seconds := _measure_sort_seconds(shape, request, expected, context):
        print_time("sparseprep's sort", sort_seconds)
    for library_name, prepare, min_speedup in (
        ("FBGEMM", case.prepare_fbgemm if context.has_fbgemm else None, case.min_fbgemm_speedup),
        ("PyTorch", case.prepare_pytorch, None),
    ):
        if prepare:
            baselines = prepare(shape.plan, request[0], config.device)
            seconds = _measure_fastest_baseline(library_name, baselines, expected, config)
            label = f"speed-up over {library_name}'s fastest"
            print_ratio(label, seconds / kernel_seconds, config, minimum=min_speedup)


def measure_shape(shape: Shape, context: Context) -> None:
    """Prints one row under SHAPE_HEADER."""
    request, config = shape.generate_request(), context.config
    cpu_job, gpu_job = (engine.bind(shape.plan, request) for engine in (context.cpu, context.gpu))
    expected = cpu_job.compute_output()
    check_output("the GPU", gpu_job.compute_output(), expected)
    report = measure_median_report(context.gpu, gpu_job, config)
    times = (
        report.kernel_seconds,
        _measure_sort_seconds(shape, request, expected, context),
        measure_copy_seconds(max(report.bytes_to_device, report.bytes_from_device), config),
        measure_latency_seconds(gpu_job, config),
        measure_latency_seconds(cpu_job, config),
    )
    cells = ("-" if seconds is None else f"{seconds * 1e3:.3f}" for seconds in times)
    print(f"  {shape.name:<{LABEL_WIDTH}}" + "".join(f"{cell:>10}" for cell in cells))
