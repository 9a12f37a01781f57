"""Runs the requested sections within their time budgets, and reports each as it ends."""

import argparse
import gc
import importlib
import sys
import time
import traceback
from dataclasses import dataclass, replace

from bench import environment, report, timing
from bench.backends import Backends
from bench.engine import Library
from bench.results import RunResults
from bench.section import Cases, Context


@dataclass(frozen=True)
class Section:
    # "module:function". It is imported on first use, because torch takes seconds to load.
    case_builder: str
    budget_seconds: int
    description: str

    def build_cases(self, context: Context) -> Cases:
        module, function = self.case_builder.split(":")
        cases: Cases = getattr(importlib.import_module(f"bench.{module}"), function)(context)
        return cases


SECTIONS = {
    "columns": Section(
        "columns.cases:build_cases", 110, "logged columns to shards, against Polars and FBGEMM"
    ),
    "partition": Section(
        "cases:build_partition_cases", 100, "block and modulo partition, against FBGEMM"
    ),
    "service": Section(
        "cases:build_service_cases", 60, "Engine, Client.local() and TCP, against FBGEMM"
    ),
    "dedup": Section("cases:build_dedup_cases", 35, "dedup, against NumPy, torch and Polars"),
    "merge": Section("cases:build_merge_cases", 40, "merge and expand, against FBGEMM"),
    "stages": Section(
        "stages:build_cases", 55, "every stage on every route, against the memory limit"
    ),
    "adapter": Section(
        "adapter:build_cases", 15, "the TorchRec adapter's CPU time and bytes to the device"
    ),
    "unique": Section("unique:build_cases", 30, "unique, against Arrow, pandas, Polars and torch"),
    "training": Section("training:build_cases", 50, "a step of a sharded TorchRec DLRM"),
    "sequence-training": Section(
        "sequence_training:build_cases", 55, "a step of a sharded sequence model"
    ),
}
# The fraction of a case's time that goes to timing. The rest generates data and checks results.
_TIMED_FRACTION = 0.6


def _choose_timing_options(available_seconds: float, quick: bool) -> timing.TimingOptions:
    """A section that is over its budget still times each case for the minimum round count."""
    if quick:
        return timing.QUICK
    total_seconds = min(timing.FULL.total_seconds, _TIMED_FRACTION * available_seconds)
    return replace(timing.FULL, total_seconds=total_seconds)


def _run_section(name: str, cases: Cases, run: RunResults, quick: bool) -> None:
    """A case that fails is recorded in `run.failed_cases`, and the others still run."""
    section, start = SECTIONS[name], time.perf_counter()
    measurements = run.sections[name] = []
    gc.collect()
    gc.freeze()  # Excludes the libraries' many objects from later garbage collections.
    for index, (case_name, measure_case) in enumerate(cases.items()):
        elapsed = time.perf_counter() - start
        print(f"[{name} {index + 1}/{len(cases)}, {elapsed:.0f} s] {case_name}", file=sys.stderr)
        available_seconds = (section.budget_seconds - elapsed) / (len(cases) - index)
        try:
            measurements += measure_case(
                case_name, _choose_timing_options(available_seconds, quick)
            )
        except Exception:
            traceback.print_exc()
            run.failed_cases.append(f"{name}, {case_name}")
    report.print_section(name, section.description, measurements)
    elapsed = time.perf_counter() - start
    print(f"\n{name} took {elapsed:.0f} s; its budget is {section.budget_seconds} s", flush=True)


def run_sections(arguments: argparse.Namespace) -> RunResults:
    environment.configure_libraries()
    library = Library(environment.get_library_path("engine"))
    if arguments.vector_target:
        library.use_vector_target(arguments.vector_target)
    run = RunResults(environment.describe_environment(library.vector_target, arguments.seed))
    report.print_environment(run)
    available_names: list[str] = []
    for name in arguments.section:
        with Backends(library) as backends:
            context = Context(
                backends, arguments.seed, arguments.shapes, arguments.quick, arguments.engine_only
            )
            available = SECTIONS[name].build_cases(context)
            available_names += available
            cases = {key: case for key, case in available.items() if arguments.pattern.search(key)}
            if cases:
                _run_section(name, cases, run, arguments.quick)
        environment.release_heap()
        if arguments.json:
            run.save(arguments.json)
    if not run.sections:
        sys.exit("No case matches. Available cases:\n" + "\n".join(available_names))
    return run
