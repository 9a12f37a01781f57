#!/usr/bin/env python3
"""Checks and times sparseprep on this machine's first GPU, most informative step first."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_REHEARSAL_NOTE = "This is a rehearsal: nothing runs on a GPU, and its timings are not meaningful."
_SANITIZER = "compute-sanitizer"


@dataclass(frozen=True)
class Step:
    timeout_seconds: int
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)


def _build_steps(rehearse: bool, benchmark_options: Sequence[str]) -> dict[str, Step]:
    """Returns the steps by name, in their default order."""
    mode, device = (["--rehearse"], "Host") if rehearse else ([], "Gpu")
    python = [sys.executable, "-B", "-u", "-m"]

    def make_test_command(*patterns: str) -> list[str]:
        test_filter = f"--gtest_filter={':'.join(patterns)}"
        return ["bin/sparseprep_gpu_test", "--gtest_brief=1", test_filter, *mode]

    def make_sanitizer_step(tool: str, patterns: Sequence[str], *options: str) -> Step:
        # Opening the device runs its self-check, so every subset launches every kernel.
        prefix = [_SANITIZER, "--tool", tool, "--error-exitcode", "1", "--print-limit", "20"]
        tests = make_test_command(*patterns)
        return Step(90, tests if rehearse else [*prefix, *options, *tests])

    def make_benchmark_step(section: str) -> Step:
        library = "lib/libsparseprep_bench_device.so"
        command = [*python, "bench.gpu.benchmark", library, section, *mode, *benchmark_options]
        # PyTorch would load the machine's C++ runtime first, which may be older than the bundle's.
        return Step(150, command, {"LD_PRELOAD": "lib/libgcc_s.so.1:lib/libstdc++.so.6"})

    conformance = ["ConformanceTest.Engine*/Fbgemm", "ConformanceTest.Engine*/Caffe2"]
    shard_tests, size_tests = f"DeviceTest.*Shards/{device}", f"DeviceTest.*PowersOfTwo/{device}"
    memory_tests = ["ConformanceTest.EngineMatchesBaseline/Fbgemm", shard_tests]
    properties = "PropertyTest.*/Tiny*" if rehearse else "*-ConformanceTest.*:DeviceTest.*"
    # Keep the existing LD_LIBRARY_PATH, which may contain the driver's library.
    libraries = [str(Path(__file__).resolve().parent / "lib"), os.getenv("LD_LIBRARY_PATH")]
    return {
        "tests": Step(90, make_test_command(*conformance, f"DeviceTest.*/{device}")),
        "kernels": make_benchmark_step("kernels"),
        "requests": make_benchmark_step("requests"),
        "memcheck": make_sanitizer_step(
            "memcheck", memory_tests, "--track-stream-ordered-races", "all"
        ),
        "initcheck": make_sanitizer_step("initcheck", memory_tests),
        "synccheck": make_sanitizer_step("synccheck", [shard_tests, size_tests]),
        "racecheck": make_sanitizer_step("racecheck", [size_tests]),
        "rpc": Step(
            25,
            [*python, "bench.gpu.round_trip", "bin/sparseprep", "cpu" if rehearse else "cuda"],
            {"LD_LIBRARY_PATH": ":".join(filter(None, libraries))},
        ),
        "shapes": make_benchmark_step("shapes"),
        "properties": Step(240, make_test_command(properties)),
    }


def _run_step(step: Step) -> str | None:
    """Runs `step` and kills its remaining processes. Returns the reason if it failed."""
    if not shutil.which(step.command[0]):
        return f"{step.command[0]} was not found"
    environment = {**os.environ, **step.environment}
    with subprocess.Popen(step.command, env=environment, start_new_session=True) as process:
        try:
            status = process.wait(step.timeout_seconds)
        except subprocess.TimeoutExpired:
            return f"timed out after {step.timeout_seconds} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return f"exit status {status}" if status else None


def _parse_arguments() -> argparse.Namespace:
    step_names = list(_build_steps(rehearse=False, benchmark_options=[]))
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", metavar="STEP", help=f"default: {' '.join(step_names)}")
    add(
        "-k",
        dest="filters",
        action="append",
        default=[],
        metavar="TEXT",
        help="time only the cases whose name contains TEXT; may be repeated",
    )
    add(
        "--fbgemm",
        type=Path,
        metavar="DIRECTORY",
        help="also time FBGEMM's operators, from DIRECTORY/fbgemm_gpu_py.so",
    )
    add("--rehearse", action="store_true", help="run without a GPU, at a small size")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.steps if name not in step_names]:
        parser.error(f"unknown step {unknown[0]}; the steps are {', '.join(step_names)}")
    if arguments.rehearse and not arguments.fbgemm:
        arguments.fbgemm = Path(sysconfig.get_path("platlib"), "fbgemm_gpu")
    if arguments.fbgemm and not (arguments.fbgemm / "fbgemm_gpu_py.so").is_file():
        parser.error(f"--fbgemm: {arguments.fbgemm} does not contain fbgemm_gpu_py.so")
    return arguments


def main() -> int:
    arguments = _parse_arguments()
    benchmark_options = [f"--filter={text}" for text in arguments.filters]
    if arguments.fbgemm:
        benchmark_options.append(f"--fbgemm={arguments.fbgemm.resolve()}")
    steps = _build_steps(arguments.rehearse, benchmark_options)
    os.chdir(Path(__file__).resolve().parent)
    if arguments.rehearse:
        print(_REHEARSAL_NOTE)

    # Later steps run even after a failure, because access to a GPU may be scarce.
    summary, failed = [], False
    for name in arguments.steps or steps:
        print(f"\n==> {name}", flush=True)
        start = time.monotonic()
        if (
            not arguments.steps
            and _SANITIZER in steps[name].command
            and not shutil.which(_SANITIZER)
        ):
            status = f"skipped, {_SANITIZER} is not on PATH"
        else:
            failure = _run_step(steps[name])
            failed |= failure is not None
            status = f"FAILED, {failure}" if failure else "passed"
        summary.append(f"{name:<12}{time.monotonic() - start:4.0f} s  {status}")
        print(summary[-1], flush=True)
    if arguments.rehearse:
        summary.append(_REHEARSAL_NOTE)
    print("\n==> summary", *summary, sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
