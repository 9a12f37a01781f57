"""The interface between the runner and the modules that define its sections."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from bench.backends import Backends
from bench.results import Measurement
from bench.shapes import Shape, generate_shapes
from bench.timing import TimingOptions


@dataclass(frozen=True)
class Context:
    backends: Backends
    seed: int
    shape_count: int
    quick: bool
    engine_only: bool

    def generate_shapes(self) -> Iterator[Shape]:
        return islice(generate_shapes(self.seed), self.shape_count)


# Each function takes its case's name. It generates the data, checks the results and times them.
Cases = Mapping[str, Callable[[str, TimingOptions], Iterable[Measurement]]]
