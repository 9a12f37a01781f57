"""The engines and settings that all measurements share."""

from dataclasses import dataclass

from bench.engine import Engine
from bench.gpu.device import DeviceEngine
from bench.gpu.timing import RunConfig


@dataclass(frozen=True)
class Context:
    config: RunConfig
    # The thread count of each engine.
    core_count: int
    cpu: Engine
    gpu: DeviceEngine
    # The same device, on which every partition uses the sort instead of the tiles.
    sort_gpu: DeviceEngine
    # Whether `torch.ops.fbgemm` is loaded.
    has_fbgemm: bool
