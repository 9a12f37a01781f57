"""Prints the benchmark's figures and targets in aligned columns."""

from bench.gpu.device import Report
from bench.gpu.shapes import Shape
from bench.gpu.timing import RunConfig
from bench.job import Output

LABEL_WIDTH = 44


def print_heading(shape: Shape, output: Output, report: Report) -> None:
    print(
        f"{shape.name}: {shape.workload.sample_count:,} samples, {len(output['values']):,} ids, "
        f"{report.bytes_to_device:,} bytes up and {report.bytes_from_device:,} down"
    )


def print_time(label: str, seconds: float) -> None:
    print(f"  {label:<{LABEL_WIDTH}}{seconds * 1e3:9.3f} ms")


def print_ratio(
    label: str,
    ratio: float,
    config: RunConfig,
    minimum: float | None = None,
    maximum: float | None = None,
) -> None:
    """Prints `ratio`, and whether it meets its target, if it has one."""
    line = f"  {label:<{LABEL_WIDTH}}{ratio:9.2f} x"
    if minimum or maximum:
        target = f">= {minimum}" if minimum else f"<= {maximum}"
        met = (minimum or ratio) <= ratio <= (maximum or ratio)
        status = "not applicable" if config.on_host else "met" if met else "MISSED"
        line += f"    target {target}: {status}"
    print(line)
