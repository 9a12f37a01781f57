"""The `stages` section: each stage alone, on every route, beside the memory limit."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bench import results, workloads
from bench.columns.logs import STRING_LOG, Log
from bench.compare import Case, bind_cases, create_sparseprep_candidates
from bench.job import Plan, make_partition_stage
from bench.results import Measurement, Tag
from bench.section import Cases, Context
from bench.timing import TimingOptions, measure_by_name
from bench.workloads import Workload

_SAMPLE_COUNTS = {"small": 64, "large": 8192}
_ROUTES = (results.ENGINE, results.LOCAL, results.TCP)
_MERGED_BATCH_COUNT = 8


def _measure_extract(
    context: Context, log: Log, name: str, timing_options: TimingOptions
) -> list[Measurement]:
    features = [
        {"key": key, "kind": type(feature).__name__}
        for key, feature in log.create_features().items()
    ]
    plan, tables = (
        Plan(log.tables, [{"op": "extract", "features": features}]),
        log.generate_tables(),
    )
    candidates, _ = create_sparseprep_candidates(context, _ROUTES, plan, tables, tables[0].nbytes)
    return [Measurement(name, measure_by_name(candidates, timing_options))]


def _generate_cases(workload: Workload, is_large: bool) -> Iterator[Case]:
    def make_case(op: str, workload: Workload, copies: bool = False, **options: object) -> Case:
        # A small request's time is the fixed cost of a call, which no memory limit describes.
        tags = [Tag.COPY] if copies and is_large else []
        return Case(op, workload, [{"op": op, **options}], tags=tags, backend_names=_ROUTES)

    batch_size = workload.sample_count // _MERGED_BATCH_COUNT
    batched = replace(workload, batch_count=_MERGED_BATCH_COUNT, sample_count=batch_size)
    out_of_range = replace(workload, id_generator=workloads.generate_out_of_range_ids)
    skewed = replace(workload, id_generator=workloads.generate_zipf_ids)
    yield make_case("merge", batched, copies=True)
    yield make_case("expand", workload.share_rows(), copies=True)
    yield make_case("select", workload, copies=True, keys=list(workload.tables)[-2::-2])
    yield make_case("truncate", workload, copies=True, limit=8, keep="last")
    for on_error in ("zero", "drop"):
        case = make_case("bounds", out_of_range, on_error=on_error)
        yield replace(case, operation=f"bounds, {on_error}")
    yield make_case("hash", replace(workload, id_generator=workloads.generate_raw_ids))
    yield make_case("drop", skewed, ids=[0])
    yield make_case("dedup", replace(workload.share_rows(), expanded=True))
    yield make_case("unique", skewed)
    yield Case("partition", workload, [make_partition_stage(8)], backend_names=_ROUTES)


def build_cases(context: Context) -> Cases:
    cases: Cases = {}
    for size, sample_count in _SAMPLE_COUNTS.items():
        log = replace(STRING_LOG, sample_count=sample_count)
        workload = replace(workloads.UNEVEN_ROWS, name=size, sample_count=sample_count)
        cases = {
            **cases,
            f"extract: {size}": partial(_measure_extract, context, log),
            **bind_cases(context, _generate_cases(workload, is_large=size == "large")),
        }
    return cases
