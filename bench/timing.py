"""Times candidates in interleaved rounds, so that changes in machine speed affect them equally."""

import itertools
import resource
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median, median_low
from typing import Protocol, TypeVar


@dataclass(frozen=True)
class TimingOptions:
    # The duration of one candidate's measurement in one round.
    round_seconds: float
    min_rounds: int
    # Rounds are repeated until this duration has elapsed.
    total_seconds: float


FULL = TimingOptions(round_seconds=0.02, min_rounds=3, total_seconds=2)
QUICK = TimingOptions(round_seconds=0.005, min_rounds=2, total_seconds=0.2)

_PAGE_FAULT_THRESHOLD = 64
_MAX_PAGE_FAULT_RETRIES = 3
# A candidate that is this many times slower than the best in one round is not measured again.
_PRUNING_RATIO = 1.5

_Input = TypeVar("_Input")
_Name = TypeVar("_Name")


class Measurable(Protocol):
    def measure_round(self, seconds: float) -> float: ...


class Candidate:
    """One implementation to time, given as one call per input.

    A round that causes page faults is repeated, because an untrimmed heap needs several large
    allocations before it stops growing.
    """

    def __init__(self, calls: Sequence[Callable[[], object]]) -> None:
        self._calls = itertools.cycle(calls)

    def measure_round(self, seconds: float) -> float:
        """Returns the median time of a call, including freeing its result."""
        for _ in range(1 + _MAX_PAGE_FAULT_RETRIES):
            before = _get_page_fault_count()
            wait_for_idle_threads()
            call_seconds = median(self.time_calls(seconds))
            if _get_page_fault_count() - before < _PAGE_FAULT_THRESHOLD:
                break
        return call_seconds

    def time_calls(self, seconds: float) -> list[float]:
        """Makes calls for that duration, and returns the time of each."""
        samples: list[float] = []
        deadline = time.perf_counter() + seconds
        for call in self._calls:
            start = time.perf_counter()
            call()
            end = time.perf_counter()
            samples.append(end - start)
            if end >= deadline:
                break
        return samples


def create_candidate(function: Callable[[_Input], object], inputs: Iterable[_Input]) -> Candidate:
    return Candidate([partial(function, each) for each in inputs])


class CpuCandidate:
    """Measures the CPU time of all threads of this process, in place of a candidate's wall time."""

    def __init__(self, candidate: Candidate) -> None:
        self._candidate = candidate

    def measure_round(self, seconds: float) -> float:
        """Returns the mean CPU time of a call, including work that continues after it returns."""
        wait_for_idle_threads()
        start = time.process_time()
        call_count = len(self._candidate.time_calls(seconds))
        wait_for_idle_threads()
        return (time.process_time() - start) / call_count


def _get_page_fault_count() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def wait_for_idle_threads() -> None:
    """Waits until thread pools stop spinning, so that the next candidate has every core."""
    poll_seconds = 0.005
    for _ in range(20):
        before = time.process_time()
        time.sleep(poll_seconds)
        if time.process_time() - before < poll_seconds / 10:
            return


def measure_interleaved(
    candidates: Sequence[Measurable], timing_options: TimingOptions
) -> list[float]:
    """Returns each candidate's seconds per call: the median over its rounds."""
    deadline = time.perf_counter() + timing_options.total_seconds
    rounds: list[list[float]] = []
    while len(rounds) < timing_options.min_rounds or time.perf_counter() < deadline:
        rounds.append(
            [candidate.measure_round(timing_options.round_seconds) for candidate in candidates]
        )
    return [median_low(times) for times in zip(*rounds, strict=True)]


def measure_by_name(
    candidates: Mapping[_Name, Measurable], timing_options: TimingOptions
) -> dict[_Name, float]:
    seconds = measure_interleaved(list(candidates.values()), timing_options)
    return dict(zip(candidates, seconds, strict=True))


def find_fastest(candidates: Mapping[_Name, Measurable], timing_options: TimingOptions) -> _Name:
    """Times each candidate for one round, and those close to the fastest for a second round."""
    seconds = dict.fromkeys(candidates, float("inf"))
    for _ in range(2):
        if len(seconds) > 1:
            seconds = {
                name: min(previous, candidates[name].measure_round(timing_options.round_seconds))
                for name, previous in seconds.items()
            }
            cutoff = _PRUNING_RATIO * min(seconds.values())
            seconds = {name: elapsed for name, elapsed in seconds.items() if elapsed < cutoff}
    return min(seconds, key=seconds.__getitem__)
