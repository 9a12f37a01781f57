"""Times kernels, copies, transfers and whole requests."""

import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median

import torch

from bench.gpu.device import DeviceEngine, Report
from bench.job import Job


@dataclass(frozen=True)
class RunConfig:
    device: str
    sample_count: int
    # Calls per round. They are issued back to back, which hides the launch overhead.
    call_count: int
    # The measured rounds, which follow one warm-up round.
    round_count: int

    @property
    def on_host(self) -> bool:
        return self.device == "cpu"


GPU_CONFIG = RunConfig("cuda", sample_count=65536, call_count=20, round_count=5)
REHEARSAL_CONFIG = RunConfig("cpu", sample_count=256, call_count=1, round_count=1)


def _measure_round_seconds(run_round: Callable[[], object], config: RunConfig) -> float:
    return median(timeit.repeat(run_round, number=1, repeat=1 + config.round_count)[1:])


def measure_device_seconds(call: Callable[[], object], config: RunConfig) -> float:
    """Returns the median time of a call that starts work on PyTorch's device."""

    def run_round() -> None:
        for _ in range(config.call_count):
            call()
        getattr(torch, config.device).synchronize()

    return _measure_round_seconds(run_round, config) / config.call_count


def _allocate_bytes(byte_count: int, device: str, pinned: bool = False) -> torch.Tensor:
    return torch.ones(byte_count, dtype=torch.uint8, device=device, pin_memory=pinned)


def measure_copy_seconds(byte_count: int, config: RunConfig) -> float:
    source, destination = (_allocate_bytes(byte_count, config.device) for _ in range(2))
    return measure_device_seconds(lambda: destination.copy_(source), config)


def measure_bus_seconds(report: Report, config: RunConfig) -> float:
    """Times one request's transfers to and from pinned memory, in both directions at once."""
    module, pinned = getattr(torch, config.device), not config.on_host
    upload_bytes, download_bytes = report.bytes_to_device, report.bytes_from_device
    transfers = [
        (
            module.Stream(),
            _allocate_bytes(upload_bytes, "cpu", pinned),
            _allocate_bytes(upload_bytes, config.device),
        ),
        (
            module.Stream(),
            _allocate_bytes(download_bytes, config.device),
            _allocate_bytes(download_bytes, "cpu", pinned),
        ),
    ]

    def start_transfers() -> None:
        for stream, source, destination in transfers:
            with module.stream(stream):
                destination.copy_(source, non_blocking=True)

    return measure_device_seconds(start_transfers, config)


def measure_latency_seconds(job: Job, config: RunConfig) -> float:
    return _measure_round_seconds(job.run, config)


def measure_interval_seconds(job: Job, caller_count: int, config: RunConfig) -> float:
    """Returns the time between results while `caller_count` threads run `job` concurrently."""
    # A multiple of `caller_count`, so that no caller is idle at the end of a round.
    call_count = caller_count * -(-3 * config.call_count // caller_count)
    with ThreadPoolExecutor(caller_count) as pool:

        def run_round() -> None:
            list(pool.map(lambda _: job.run(), range(call_count)))

        return _measure_round_seconds(run_round, config) / call_count


def measure_median_report(gpu: DeviceEngine, job: Job, config: RunConfig) -> Report:
    """Returns the report with the median kernel time."""
    reports = [gpu.run_with_report(job) for _ in range(config.call_count)]
    return sorted(reports, key=lambda report: report.kernel_seconds)[len(reports) // 2]
