"""Defines the performance targets, and evaluates a run against them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import NamedTuple

from bench import results
from bench.results import BASELINE, CPP, Measurement, RunResults, Tag


class Score(NamedTuple):
    value: float
    case: str


@dataclass(frozen=True)
class Target:
    """`min_mean` bounds the scores' geometric mean; `minimum` and `maximum` bound every score."""

    name: str
    scores: Sequence[Score]
    min_mean: float | None = None
    minimum: float | None = None
    maximum: float | None = None
    unit: str = "x"

    @property
    def mean(self) -> float:
        return geometric_mean(score.value for score in self.scores)

    @property
    def worst_score(self) -> Score:
        return max(self.scores) if self.maximum else min(self.scores)

    @property
    def missed_scores(self) -> list[Score]:
        return [
            score
            for score in sorted(self.scores, reverse=bool(self.maximum))
            if not (self.minimum or 0) <= score.value <= (self.maximum or score.value)
        ]

    @property
    def is_met(self) -> bool:
        return not self.missed_scores and self.mean >= (self.min_mean or 0)


def _generate_targets(measurements: Sequence[Measurement]) -> Iterator[Target]:
    def compute_ratios(tag: Tag, numerator: str, denominator: str) -> list[Score]:
        return [
            Score(each.seconds[numerator] / each.seconds[denominator], each.case)
            for each in measurements
            if tag in each.tags and {numerator, denominator} <= each.seconds.keys()
        ]

    def compute_speedups(tag: Tag, candidate: str = CPP) -> list[Score]:
        return compute_ratios(tag, BASELINE, candidate)

    def get_figures(label: str) -> list[Score]:
        return [Score(row.figures[label], row.case) for row in measurements if label in row.figures]

    sources = {"pyarrow": results.ENGINE, "Polars": results.ENGINE_FROM_POLARS}
    for tag, minimum in ((Tag.STRING_LOG, 5), (Tag.GENERATED_LOG, 3)):
        for source, candidate in sources.items():
            name = f"{tag.value} from {source} to 8 shards, over Polars and FBGEMM"
            yield Target(name, compute_speedups(tag, candidate), minimum=minimum)

    yield Target("block partition, over FBGEMM", compute_speedups(Tag.BLOCK), 10, minimum=5)
    yield Target("the same into 64 shards or more", compute_speedups(Tag.MANY_SHARDS), 15)
    yield Target("modulo partition, over FBGEMM", compute_speedups(Tag.MODULO), 6, minimum=3.5)
    yield Target("dedup, over NumPy, torch and Polars", compute_speedups(Tag.DEDUP), 4)
    for suffix, candidate in (("", CPP), (" at full width", results.CPP_FULL_WIDTH)):
        scores = compute_ratios(Tag.ONE_SHARD, candidate, results.INPUT_READ)
        yield Target(f"one shard{suffix}, time / a read of the input", scores, maximum=1.5)
    scores = compute_ratios(Tag.COPY, CPP, results.MEMORY_LIMIT)
    yield Target("stages that only copy, time / the memory limit", scores, maximum=1.25)

    for suffix, candidate in (("", results.LOCAL), (", prebuilt", results.LOCAL_PREBUILT)):
        scores = compute_speedups(Tag.MANY_BATCHES, candidate)
        yield Target(f"512 batches{suffix}, Client.local() over FBGEMM", scores, minimum=0.7)
    scores = compute_speedups(Tag.TRAINER_SIZED, results.TCP)
    yield Target("trainer-sized, Python over TCP, over FBGEMM", scores, min_mean=3)

    scores = get_figures(results.ADAPTER_BYTES_RATIO)
    yield Target(results.ADAPTER_BYTES_RATIO, scores, maximum=1.5)
    scores = get_figures(results.ADAPTER_CPU_MILLISECONDS)
    yield Target(results.ADAPTER_CPU_MILLISECONDS, scores, maximum=3, unit=" ms")


def evaluate_targets(run: RunResults) -> list[Target]:
    """Returns the targets for which `run` has measurements."""
    measurements = [each for section in run.sections.values() for each in section]
    return [target for target in _generate_targets(measurements) if target.scores]
