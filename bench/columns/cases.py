"""The cases of the section. A baseline starts from Polars' own frame unless its name says not."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import torch

import sparseprep as sp
from bench import memory_limit, results
from bench.backends import Backends
from bench.baselines.baseline import Jagged
from bench.baselines.partition import BLOCK, PartitionFunction, make_block_partitioner
from bench.client import read_arrays
from bench.columns.checks import check_equal, check_equivalent
from bench.columns.logs import STRING_LOG, Log, generate_logs
from bench.columns.pipelines import Pipeline, create_pipelines
from bench.results import BASELINE, Measurement, Tag
from bench.section import Cases, Context
from bench.timing import (
    Candidate,
    CpuCandidate,
    Measurable,
    TimingOptions,
    create_candidate,
    find_fastest,
    measure_by_name,
)
from bench.workloads import Batch

_SHARD_COUNT = 8


class _Comparison:
    """Checks and times the candidates on one log. `shard_count` is None for no partition."""

    def __init__(
        self, log: Log, engine: sp.Engine, timing_options: TimingOptions, shard_count: int | None
    ) -> None:
        self._log, self._timing_options = log, timing_options
        self.tables = log.generate_tables()
        self.frames = [pl.from_arrow(table) for table in self.tables]
        self._plan = log.create_plan()
        self._expected = ids = engine.process(self._plan, self.tables[0])
        if shard_count:
            self._plan = self._plan.partition(shard_count)
            self._expected = engine.process(self._plan, self.tables[0])
            partition, length_type = self._tune_partition(ids, shard_count)
            name, pipeline = self._choose_pipeline(ids, length_type)
            self._baseline_name = f"{name}, FBGEMM"
            self.run_baseline: Pipeline = lambda frame: partition(pipeline(frame))
        else:
            self._baseline_name, self.run_baseline = self._choose_pipeline(ids, torch.int32)
        self.baseline = create_candidate(self.run_baseline, self.frames)

    def create_candidate(
        self, preprocessor: sp.Client | sp.Engine, inputs: list[Any], full_width: bool = False
    ) -> Candidate:
        actual = preprocessor.process(self._plan, inputs[0])
        check_equal(f"{preprocessor!r} and the engine", actual, self._expected)
        return create_candidate(
            lambda table: read_arrays(preprocessor.process(self._plan, table), full_width), inputs
        )

    def create_memory_limit(self) -> Candidate:
        written_bytes = sum(array.nbytes for array in read_arrays(self._expected))
        return memory_limit.create_candidate(self.tables[0].nbytes, written_bytes, len(self.tables))

    def measure_candidates(
        self, name: str, candidates: Mapping[str, Measurable], tags: Sequence[Tag] = ()
    ) -> Measurement:
        seconds = measure_by_name({BASELINE: self.baseline, **candidates}, self._timing_options)
        return Measurement(name, seconds, self._baseline_name, tags)

    def _choose_pipeline(self, ids: sp.Result, length_type: torch.dtype) -> tuple[str, Pipeline]:
        pipelines = create_pipelines(self._log, length_type)
        for name, pipeline in pipelines.items():
            check_equivalent(f"the engine and {name}", self._log, ids, pipeline(self.frames[0]))
        candidates = {name: create_candidate(run, self.frames) for name, run in pipelines.items()}
        name = find_fastest(candidates, self._timing_options)
        return name, pipelines[name]

    def _tune_partition(
        self, ids: sp.Result, shard_count: int
    ) -> tuple[PartitionFunction, torch.dtype]:
        """Returns FBGEMM's block partition, and the length type that it is fastest with."""
        batch = Batch(ids.lengths.astype(np.int32), ids.values, self._log.sample_count)
        partition = make_block_partitioner(self._log.tables.values(), shard_count, [batch])
        rows = {
            dtype: Jagged(torch.tensor(ids.lengths, dtype=dtype), torch.tensor(ids.values))
            for dtype in BLOCK.length_types
        }
        shards = Jagged(*partition(rows[torch.int32])[:2])
        check_equal("the engine and FBGEMM", self._expected, shards)
        candidates = {dtype: create_candidate(partition, [each]) for dtype, each in rows.items()}
        return partition, find_fastest(candidates, self._timing_options)


def _compare_engine(
    backends: Backends,
    log: Log,
    shard_count: int | None,
    tags: Sequence[Tag],
    name: str,
    timing_options: TimingOptions,
) -> list[Measurement]:
    comparison = _Comparison(log, backends.engine, timing_options, shard_count)
    create, tables = comparison.create_candidate, comparison.tables
    candidates = {
        results.ENGINE: create(backends.engine, tables),
        results.ENGINE_FROM_POLARS: create(backends.engine, comparison.frames),
        results.MEMORY_LIMIT: comparison.create_memory_limit(),
    }
    if log is STRING_LOG:
        candidates[results.ENGINE_FULL_WIDTH] = create(backends.engine, tables, full_width=True)
        candidates[results.ENGINE_TWO_THREADS] = create(backends.two_thread_engine, tables)
    return [comparison.measure_candidates(name, candidates, tags)]


def _compare_pandas(
    backends: Backends, name: str, timing_options: TimingOptions
) -> Iterator[Measurement]:
    """Both sides start from a pandas frame."""
    comparison = _Comparison(STRING_LOG, backends.engine, timing_options, _SHARD_COUNT)
    # By default pandas holds each list as a Python object, which both sides must convert.
    for dtypes, types_mapper in (("Arrow dtypes", pd.ArrowDtype), ("default dtypes", None)):
        frames = [table.to_pandas(types_mapper=types_mapper) for table in comparison.tables]
        candidates = {
            results.ENGINE: comparison.create_candidate(backends.engine, frames),
            BASELINE: create_candidate(
                lambda frame: comparison.run_baseline(pl.from_pandas(frame)), frames
            ),
        }
        yield comparison.measure_candidates(f"{name}, {dtypes}", candidates)


def _compare_service(
    backends: Backends, name: str, timing_options: TimingOptions
) -> Iterator[Measurement]:
    # A round has several calls, so that the CPU time includes the work between them.
    timing_options = replace(timing_options, round_seconds=0.1)
    comparison = _Comparison(STRING_LOG, backends.engine, timing_options, _SHARD_COUNT)
    candidates = {
        results.LOCAL: comparison.create_candidate(backends.local_client, comparison.tables),
        "local, from Polars": comparison.create_candidate(backends.local_client, comparison.frames),
        results.TCP: comparison.create_candidate(backends.tcp_client, comparison.tables),
        BASELINE: comparison.baseline,
    }
    yield comparison.measure_candidates(name, candidates)
    cpu_candidates = {route: CpuCandidate(candidate) for route, candidate in candidates.items()}
    yield comparison.measure_candidates(f"{name}, the trainer's CPU time", cpu_candidates)


def build_cases(context: Context) -> Cases:
    def bind_log(log: Log, shard_count: int | None, *tags: Tag) -> Callable[..., list[Measurement]]:
        return partial(_compare_engine, context.backends, log, shard_count, tags)

    into_shards, logs = f"into {_SHARD_COUNT}", generate_logs(context.seed, context.shape_count)
    return {
        f"string log {into_shards}": bind_log(STRING_LOG, _SHARD_COUNT, Tag.STRING_LOG),
        "string log into 64": bind_log(STRING_LOG, 64),
        "string log, no partition": bind_log(STRING_LOG, None),
        f"string log {into_shards} from pandas": partial(_compare_pandas, context.backends),
        f"string log {into_shards} through a server": partial(_compare_service, context.backends),
        **{log.name: bind_log(log, _SHARD_COUNT, Tag.GENERATED_LOG) for log in logs},
    }
