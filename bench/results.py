"""The results of a run, which --json saves."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path

# The names of candidates. A result is narrow (32-bit ids and 8-bit lengths where they fit) unless
# the name says "full width".
CPP = "C++"
CPP_FULL_WIDTH = "C++, full width"
CPP_TWO_THREADS = "C++, 2 threads"
CPP_TCP = "C++ client, TCP, full width"
ENGINE = "Engine"
ENGINE_FULL_WIDTH = "Engine, full width"
ENGINE_TWO_THREADS = "Engine, 2 threads"
ENGINE_FROM_POLARS = "Engine, from Polars"
LOCAL = "local"
LOCAL_FULL_WIDTH = "local, full width"
TCP = "TCP"
TCP_FULL_WIDTH = "TCP, full width"
# The same as ENGINE and LOCAL, except that constructing the `sp.Batch` objects is not timed.
ENGINE_PREBUILT = "Engine, prebuilt batches"
LOCAL_PREBUILT = "local, prebuilt batches"

# The names of the reference times that candidates are compared with.
BASELINE = "baseline"
MEMORY_LIMIT = "memory limit"
INPUT_READ = "input read"

# The labels of the figures of bench/adapter.py that have targets.
ADAPTER_BYTES_RATIO = "bytes to the device / the plain KJT's, string log on 64 shards"
ADAPTER_CPU_MILLISECONDS = "CPU ms of adapter.features, 1,000 keys on 64 shards"


class Tag(str, Enum):
    """Selects the targets that apply to a measurement."""

    STRING_LOG = "string log"
    GENERATED_LOG = "generated log"
    BLOCK = "block partition"
    MANY_SHARDS = "64 shards or more"
    MODULO = "modulo partition"
    ONE_SHARD = "one shard"
    DEDUP = "dedup"
    COPY = "a stage that only copies"
    MANY_BATCHES = "512 batches"
    TRAINER_SIZED = "trainer-sized"


@dataclass(frozen=True)
class Measurement:
    """The times of one case, which were measured in interleaved rounds.

    Attributes:
        seconds: The time of one call, by the name of the candidate or reference.
        baseline_name: What `seconds[BASELINE]` timed.
        figures: Values other than times, by a label that includes the unit.
    """

    case: str
    seconds: dict[str, float]
    baseline_name: str = ""
    tags: Sequence[Tag] = ()
    figures: dict[str, float] = field(default_factory=dict)

    def compute_speedup(self, candidate: str) -> float:
        return self.seconds[BASELINE] / self.seconds[candidate]


@dataclass(frozen=True)
class RunResults:
    environment: dict[str, str]
    sections: dict[str, list[Measurement]] = field(default_factory=dict)
    failed_cases: list[str] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=2) + "\n")

    @staticmethod
    def load(path: Path) -> "RunResults":
        try:
            saved = json.loads(path.read_text())
            sections = {
                name: [Measurement(**row | {"tags": list(map(Tag, row["tags"]))}) for row in rows]
                for name, rows in saved["sections"].items()
            }
            return RunResults(**saved | {"sections": sections})
        except (KeyError, TypeError, ValueError) as error:
            raise SystemExit(f"bench: {path} is not in the format of --json: {error!r}") from None
