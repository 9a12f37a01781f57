"""The sections that compare sparseprep with other libraries on batches of integer ids."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bench import results, workloads
from bench.baselines import dedup, partition, rows
from bench.compare import Case, bind_cases, check_output
from bench.job import Plan, Stage, make_partition_stage
from bench.results import Measurement, Tag
from bench.section import Cases, Context
from bench.shapes import MANY_SHARDS
from bench.timing import Candidate, TimingOptions, measure_by_name
from bench.workloads import MULTI_HOT, Workload

_MERGE: Stage = {"op": "merge"}
_EXPAND: Stage = {"op": "expand"}
_PARTITION_WORKLOADS = (workloads.ONE_HOT, MULTI_HOT, workloads.RAGGED, workloads.SMALL)
_TRAINER_SIZED_VARIANTS = (
    replace(MULTI_HOT, name="multi-hot, 4,096 samples", sample_count=4096),
    replace(MULTI_HOT, name="multi-hot, 32,768 samples", sample_count=32768, input_count=2),
    replace(MULTI_HOT, name="multi-hot, Zipf ids", id_generator=workloads.generate_zipf_ids),
    replace(MULTI_HOT, name="multi-hot, int32", id_type=np.int32),
    replace(MULTI_HOT, name="multi-hot, weights", weighted=True),
    workloads.UNEVEN_ROWS,
)
_NAMED_BACKENDS = (results.CPP_FULL_WIDTH, results.CPP_TWO_THREADS)
_ROUTES = (results.ENGINE, results.LOCAL, results.TCP)
_FULL_WIDTH_ROUTES = (
    results.ENGINE_FULL_WIDTH,
    results.LOCAL_FULL_WIDTH,
    results.TCP_FULL_WIDTH,
    results.CPP_TCP,
)
# The samples that each row is broadcast to, in successive requests.
_VARYING_FAN_OUTS = (10, 200, 20, 100, 400, 50, 15, 5)


def _make_block_case(workload: Workload, shard_count: int) -> Case:
    tags = [Tag.BLOCK if shard_count > 1 else Tag.ONE_SHARD]
    tags += [Tag.MANY_SHARDS] if shard_count >= MANY_SHARDS else []
    stages = [make_partition_stage(shard_count)]
    return Case(f"block into {shard_count}", workload, stages, [partition.BLOCK], tags)


def _make_modulo_case(workload: Workload, shard_count: int) -> Case:
    stages = [make_partition_stage(shard_count, by="modulo")]
    return Case(f"modulo into {shard_count}", workload, stages, [partition.MODULO], [Tag.MODULO])


def _make_merge_case(workload: Workload, key_order_count: int = 1) -> Case:
    operation = f"merge {workload.batch_count}"
    return Case(operation, workload, [_MERGE], [rows.MERGE], key_order_count=key_order_count)


def _make_expand_case(workload: Workload) -> Case:
    return Case("expand", workload, [_EXPAND], [rows.EXPAND])


def _make_ads_case() -> Case:
    stages = [_MERGE, _EXPAND, make_partition_stage(8)]
    workload = replace(workloads.ADS, input_count=2)
    return Case("merge, expand, block into 8", workload, stages, [rows.MERGE_THEN_PARTITION])


def _make_dedup_case(workload: Workload) -> Case:
    return Case("dedup", workload, [{"op": "dedup"}], dedup.BASELINES, [Tag.DEDUP])


def _add_backends(backend_names: Sequence[str], *cases: Case) -> Iterator[Case]:
    return (replace(case, backend_names=backend_names) for case in cases)


def build_partition_cases(context: Context) -> Cases:
    cases: list[Case] = []
    for workload in _PARTITION_WORKLOADS:
        blocks = [_make_block_case(workload, shard_count) for shard_count in (1, 8, MANY_SHARDS)]
        cases += _add_backends(_NAMED_BACKENDS, *blocks, _make_modulo_case(workload, 8))
    for shape in context.generate_shapes():
        cases += [
            # At full width, one shard shares the input's ids instead of narrowing them.
            *_add_backends([results.CPP_FULL_WIDTH], _make_block_case(shape.workload, 1)),
            _make_block_case(shape.workload, shape.shard_count),
            _make_modulo_case(shape.workload, shape.shard_count),
        ]
    return bind_cases(context, cases)


def build_merge_cases(context: Context) -> Cases:
    cases = list(
        _add_backends(
            _NAMED_BACKENDS,
            *(_make_merge_case(workloads.MANY_REQUESTS, count) for count in (1, 4, 512)),
            _make_expand_case(workloads.ONE_HOT.share_rows()),
            _make_expand_case(MULTI_HOT.share_rows()),
            _make_ads_case(),
        )
    )
    for shape in context.generate_shapes():
        cases += [
            _make_merge_case(shape.batched_workload, shape.key_order_count),
            _make_expand_case(shape.workload.share_rows(shape.samples_per_row)),
        ]
    return bind_cases(context, cases)


def build_dedup_cases(context: Context) -> Cases:
    named_workloads = (
        workloads.LOGGED_SESSIONS,
        replace(MULTI_HOT.share_rows(), name="multi-hot with repeats", expanded=True),
        workloads.ONE_HOT,
        replace(MULTI_HOT, name="no repeats", id_generator=workloads.generate_raw_ids),
        workloads.ONE_KEY,
    )
    cases = list(_add_backends(_NAMED_BACKENDS, *map(_make_dedup_case, named_workloads)))
    cases += [_make_dedup_case(shape.repeated_workload) for shape in context.generate_shapes()]
    return bind_cases(context, cases)


def _measure_varying_fan_out(
    context: Context, name: str, timing_options: TimingOptions
) -> list[Measurement]:
    """Times a sequence of requests, and the same requests with the mean of their fan-outs."""
    request_count = len(_VARYING_FAN_OUTS)
    workload = replace(workloads.ADS, batch_count=32, input_count=request_count)
    plan = Plan(workload.tables, [_MERGE, _EXPAND, make_partition_stage(8)])
    requests, client = workload.generate_requests(), context.backends.get_backend(results.LOCAL)

    def create_sequence(fan_outs: Sequence[int]) -> Candidate:
        jobs = []
        for request, fan_out in zip(requests, fan_outs, strict=True):
            resized = [replace(batch, batch_size=fan_out) for batch in request]
            jobs.append(client.bind(plan, resized))
            expected = context.backends.cpp_engine.bind(plan, resized).compute_output()
            check_output(results.LOCAL, jobs[-1].compute_output(), expected)

        def run_sequence() -> None:
            for job in jobs:
                job.run()

        return Candidate([run_sequence])

    mean_fan_out = sum(_VARYING_FAN_OUTS) // request_count
    candidates = {
        results.LOCAL: create_sequence(_VARYING_FAN_OUTS),
        results.BASELINE: create_sequence([mean_fan_out] * request_count),
    }
    # A round has several sequences, so that the client adapts to each candidate's result sizes.
    seconds = measure_by_name(candidates, replace(timing_options, round_seconds=0.25))
    per_request = {candidate: total / request_count for candidate, total in seconds.items()}
    return [Measurement(name, per_request, f"local, with a constant fan-out of {mean_fan_out}")]


def build_service_cases(context: Context) -> Cases:
    def make_case(workload: Workload, shard_count: int, *tags: Tag) -> Case:
        return replace(_make_block_case(workload, shard_count), tags=tags)

    many_batches = replace(_make_merge_case(workloads.MANY_REQUESTS), tags=[Tag.MANY_BATCHES])
    cases = [
        *_add_backends(
            _ROUTES + _FULL_WIDTH_ROUTES,
            make_case(workloads.SMALL, 8),
            make_case(workloads.ONE_HOT, 8),
            make_case(MULTI_HOT, 8, Tag.TRAINER_SIZED),
            make_case(MULTI_HOT, MANY_SHARDS),
            make_case(workloads.RAGGED, 8),
            _make_ads_case(),
        ),
        *_add_backends(
            _ROUTES, *(make_case(each, 8, Tag.TRAINER_SIZED) for each in _TRAINER_SIZED_VARIANTS)
        ),
        *_add_backends((*_ROUTES, results.ENGINE_PREBUILT, results.LOCAL_PREBUILT), many_batches),
    ]
    fan_out_name = f"fan-out from {min(_VARYING_FAN_OUTS)} to {max(_VARYING_FAN_OUTS)}: ads"
    return {**bind_cases(context, cases), fan_out_name: partial(_measure_varying_fan_out, context)}
