"""Runs one section of the GPU benchmark.

An incorrect result is a failure; a missed target is only reported.
"""

import argparse
import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch

from bench.engine import Engine, EngineError, Library
from bench.gpu.cases import build_cases
from bench.gpu.context import Context
from bench.gpu.device import DeviceEngine
from bench.gpu.kernel_times import SHAPE_HEADER, measure_kernels, measure_shape
from bench.gpu.request_times import measure_requests
from bench.gpu.shapes import build_shapes
from bench.gpu.timing import GPU_CONFIG, REHEARSAL_CONFIG, RunConfig
from bench.job import MismatchError

_Measurements = Mapping[str, Callable[[Context], None]]


def _build_measurements(section: str, sample_count: int) -> _Measurements:
    if section == "shapes":
        return {shape.name: partial(measure_shape, shape) for shape in build_shapes(sample_count)}
    measure = measure_kernels if section == "kernels" else measure_requests
    return {case.shape.name: partial(measure, case) for case in build_cases(sample_count)}


def _create_context(library: Library, config: RunConfig, fbgemm_directory: Path | None) -> Context:
    core_count = len(os.sched_getaffinity(0))
    if fbgemm_directory:
        torch.ops.load_library(fbgemm_directory / "fbgemm_gpu_py.so")
    return Context(
        config=config,
        core_count=core_count,
        cpu=Engine(library, core_count),
        gpu=DeviceEngine(library, config.on_host, core_count, force_sort=False),
        sort_gpu=DeviceEngine(library, config.on_host, core_count, force_sort=True),
        has_fbgemm=fbgemm_directory is not None,
    )


def _try_measure(name: str, measure: Callable[[Context], None], context: Context) -> bool:
    """Prints a failure and returns false, so that later cases still run."""
    try:
        measure(context)
    # PyTorch's and FBGEMM's operators raise RuntimeError.
    except (EngineError, MismatchError, RuntimeError) as error:
        print(f"FAILED, {name}: {error}")
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("library", type=Path, help="libsparseprep_bench_device.so")
    add("section", choices=["kernels", "requests", "shapes"])
    add("--filter", action="append", default=[], help="text that a case's name must contain")
    add("--fbgemm", type=Path, help="the directory of fbgemm_gpu_py.so")
    add("--rehearse", action="store_true", help="on the host, at a small size")
    arguments = parser.parse_args()
    config = REHEARSAL_CONFIG if arguments.rehearse else GPU_CONFIG
    measurements = _build_measurements(arguments.section, config.sample_count)
    selected = {
        name: measure
        for name, measure in measurements.items()
        if any(text in name for text in arguments.filter or [""])
    }
    if not selected:
        sys.exit(f"no name contains any of {arguments.filter}; the cases are {list(measurements)}")
    fbgemm_directory = arguments.fbgemm if arguments.section == "kernels" else None
    try:
        context = _create_context(Library(arguments.library.resolve()), config, fbgemm_directory)
    except EngineError as error:
        sys.exit(str(error))
    device_name = "the host" if arguments.rehearse else torch.cuda.get_device_name()
    print(f"On {device_name}, with {context.core_count} CPU cores and PyTorch {torch.__version__}")
    if arguments.section == "shapes":
        print(SHAPE_HEADER)
    passed = [_try_measure(name, measure, context) for name, measure in selected.items()]
    if failure_count := passed.count(False):
        sys.exit(f"{failure_count} of {len(selected)} cases failed")


if __name__ == "__main__":
    main()
