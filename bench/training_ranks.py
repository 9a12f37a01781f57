"""Times the training steps of one model on two gloo ranks, with each of several input pipelines."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torchrec import KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.optim.optimizers import in_backward_optimizer_filter

import sparseprep as sp
from bench.environment import CORE_COUNT, disable_heap_trimming
from bench.job import MismatchError
from bench.results import BASELINE, Measurement
from bench.server import run_server
from sparseprep.torchrec import Adapter

WORLD_SIZE = 2
LEARNING_RATE = 0.01
_PREFETCH = 2


@dataclass(frozen=True)
class Step:
    ids: sp.Batch
    dense: torch.Tensor
    labels: torch.Tensor


@dataclass(frozen=True)
class TrainingWorkload:
    """A model and its data.

    Attributes:
        create_model: Returns a sharded model that maps dense and sparse features to [B][1] logits.
        generate_step: Returns in-range ids, so that the TorchRec baseline needs no hashing.
        steps_per_round: Also the number of distinct steps.
        counts_bytes: Whether to count the bytes exchanged. The model must use only
            `all_to_all_single` and `all_reduce`.
    """

    create_model: Callable[[], DistributedModelParallel]
    generate_step: Callable[[np.random.Generator], Step]
    steps_per_round: int
    round_count: int
    counts_bytes: bool = False


@dataclass
class _Measurements:
    """One rank's results with one input pipeline."""

    losses: list[float]
    seconds: list[float]  # per step, for each round
    sent_bytes: int = 0  # in the first round


def measure_pipelines(case_name: str, workload: TrainingWorkload) -> Measurement:
    """The baseline is TorchRec alone, whose loss at each step the others must match."""
    result_queue = torch.multiprocessing.get_context("spawn").SimpleQueue()
    with TemporaryDirectory() as directory, run_server(1, f"unix:{directory}/socket") as address:
        arguments = (workload, directory, address, result_queue)
        torch.multiprocessing.spawn(_run_rank, arguments, WORLD_SIZE)
    by_rank: list[dict[str, _Measurements]] = [result_queue.get() for _ in range(WORLD_SIZE)]
    for by_name in by_rank:
        expected = by_name[BASELINE].losses
        for name, actual in by_name.items():
            if not np.allclose(actual.losses, expected, rtol=0, atol=1e-5):
                raise MismatchError(
                    f"training with {name}: losses {actual.losses}; expected {expected}"
                )
    # The first round is a warm-up.
    seconds = {name: max(median(each[name].seconds[1:]) for each in by_rank) for name in by_rank[0]}
    figures = {
        f"MB exchanged per step, {name}": sent_bytes / workload.steps_per_round / 1e6
        for name in seconds
        if (sent_bytes := sum(each[name].sent_bytes for each in by_rank))
    }
    return Measurement(case_name, seconds, "TorchRec alone", figures=figures)


def _run_rank(
    rank: int, workload: TrainingWorkload, directory: str, address: str, result_queue: Any
) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(max(1, CORE_COUNT // WORLD_SIZE))
    # Page faults would cost the most to the pipelines that allocate the most.
    disable_heap_trimming()
    dist.init_process_group(
        "gloo", Path(directory, "store").as_uri(), world_size=WORLD_SIZE, rank=rank
    )
    rng, step_count = np.random.default_rng(rank), workload.steps_per_round
    steps = [workload.generate_step(rng) for _ in range(step_count)]
    with sp.Client(address) as client:
        trainers = {
            BASELINE: _start_training(workload, steps, None, dedup=False),
            "sparseprep": _start_training(workload, steps, client, dedup=False),
            "sparseprep, dedup": _start_training(workload, steps, client, dedup=True),
        }
        results = {name: _Measurements([], []) for name in trainers}
        # Each round consumes as many prefetched batches as it prefetches, so the timing is fair.
        for round_index in range(1 + workload.round_count):
            counts_bytes = workload.counts_bytes and round_index == 0
            for name, losses in trainers.items():
                with _count_sent_bytes(results[name]) if counts_bytes else nullcontext():
                    dist.barrier()
                    start = time.perf_counter()
                    results[name].losses += islice(losses, step_count)
                    dist.barrier()
                    results[name].seconds.append((time.perf_counter() - start) / step_count)
    result_queue.put(results)
    dist.destroy_process_group()


def _start_training(
    workload: TrainingWorkload,
    steps: list[Step],
    preprocessor: sp.Client | None,
    dedup: bool,
) -> Iterator[float]:
    """Creates a model, and returns an infinite iterator that trains a step for each loss."""
    torch.manual_seed(0)
    model = workload.create_model()
    if workload.counts_bytes:
        # Otherwise the dense gradients' all-reduce is called from C++, and is not counted.
        model._dmp_wrapped_module.register_comm_hook(None, allreduce_hook)
    parameters = dict(in_backward_optimizer_filter(model.named_parameters()))
    optimizer = torch.optim.SGD(parameters.values(), LEARNING_RATE)

    def train_step(features: object, step: Step) -> float:
        logits = model(step.dense, features).squeeze(1)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, step.labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    if preprocessor is None:
        return (train_step(_to_plain_kjt(step.ids), step) for step in cycle(steps))
    adapter = Adapter(model, dedup=dedup)
    items = ((step.ids, step) for step in cycle(steps))
    results = preprocessor.map(adapter.plan(), items, prefetch=_PREFETCH)
    return (train_step(adapter.features(shards), shards.extra) for shards in results)


def _to_plain_kjt(batch: sp.Batch) -> KeyedJaggedTensor:
    lengths, values = map(torch.from_numpy, (batch.lengths, batch.values))
    return KeyedJaggedTensor(batch.keys, values, lengths=lengths)


@contextmanager
def _count_sent_bytes(measurements: _Measurements) -> Iterator[None]:
    """Adds the bytes that this rank's collectives send to other ranks."""
    all_to_all_single, all_reduce = dist.all_to_all_single, dist.all_reduce

    def count_all_to_all(
        output: torch.Tensor,
        input: torch.Tensor,
        output_split_sizes: Sequence[int] | None = None,
        input_split_sizes: Sequence[int] | None = None,
        **options: Any,
    ) -> Any:
        splits = input_split_sizes or [len(input) // WORLD_SIZE] * WORLD_SIZE
        own_part = input.split(splits)[dist.get_rank()]
        measurements.sent_bytes += input.nbytes - own_part.nbytes
        return all_to_all_single(output, input, output_split_sizes, input_split_sizes, **options)

    def count_all_reduce(tensor: torch.Tensor, **options: Any) -> Any:
        # A ring all-reduce is a reduce-scatter, then an all-gather.
        measurements.sent_bytes += 2 * tensor.nbytes * (WORLD_SIZE - 1) // WORLD_SIZE
        return all_reduce(tensor, **options)

    with mock.patch.multiple(dist, all_to_all_single=count_all_to_all, all_reduce=count_all_reduce):
        yield
