"""Training steps per second on a sharded sequence model, and the bytes that its ranks exchange.

A batch of MLPerf's DLRMv4 has 2.69 million ids of one table, of which 2.4% are distinct. Each rank
here has an eighth of that, with the same fraction distinct.
"""

import numpy as np
import torch
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingCollection, EmbeddingConfig
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.types import ShardingPlan

import sparseprep as sp
from bench.section import Cases, Context
from bench.training_ranks import (
    LEARNING_RATE,
    WORLD_SIZE,
    Step,
    TrainingWorkload,
    measure_pipelines,
)

_BATCH_SIZE = 128  # on each rank
_HISTORY_ID_COUNT = 2_690_000 // 8
_DISTINCT_FRACTION = 0.024
_TABLE_ROW_COUNT = 500_000
_DIMENSION = 64
_DENSE_FEATURE_COUNT = 13


class _Ranker(torch.nn.Module):  # type: ignore[misc]
    """Each sample's candidate attends to its history. Both read the same table."""

    def __init__(self, items: EmbeddingCollection) -> None:
        super().__init__()
        self.items = items
        self.query = torch.nn.Linear(_DIMENSION, _DIMENSION)
        self.top = torch.nn.Sequential(
            torch.nn.Linear(2 * _DIMENSION + _DENSE_FEATURE_COUNT, 256),
            torch.nn.ReLU(),
            torch.nn.Linear(256, 1),
        )

    def forward(self, dense: torch.Tensor, features: object) -> torch.Tensor:
        embeddings = self.items(features)
        candidates, history = embeddings["candidate"].values(), embeddings["history"]
        histories = history.values().split(history.lengths().tolist())
        contexts = [
            (items @ query).softmax(0) @ items
            for items, query in zip(histories, self.query(candidates), strict=True)
        ]
        return self.top(torch.cat([candidates, torch.stack(contexts), dense], dim=1))


def _generate_step(rng: np.random.Generator) -> Step:
    id_count = _HISTORY_ID_COUNT + _BATCH_SIZE
    distinct_ids = rng.choice(_TABLE_ROW_COUNT, round(_DISTINCT_FRACTION * id_count), replace=False)
    repeats = rng.choice(distinct_ids, id_count - len(distinct_ids))
    history_lengths = rng.multinomial(_HISTORY_ID_COUNT, rng.dirichlet([8] * _BATCH_SIZE))
    return Step(
        sp.Batch(
            ["history", "candidate"],
            np.array([history_lengths, [1] * _BATCH_SIZE], np.int32),
            rng.permutation(np.concatenate([distinct_ids, repeats])),
        ),
        dense=torch.from_numpy(rng.random((_BATCH_SIZE, _DENSE_FEATURE_COUNT), np.float32)),
        labels=torch.from_numpy(rng.integers(2, size=_BATCH_SIZE)).float(),
    )


def _create_model() -> DistributedModelParallel:
    table = EmbeddingConfig(
        _TABLE_ROW_COUNT,
        _DIMENSION,
        "goods",
        feature_names=["history", "candidate"],
        # With the default range, a wrong row would change the loss by less than the tolerance.
        weight_init_min=-0.5,
        weight_init_max=0.5,
    )
    items = EmbeddingCollection([table], device=torch.device("meta"))
    _apply_optimizer_in_backward(torch.optim.SGD, items.parameters(), {"lr": LEARNING_RATE})
    plan = sharding_plan.construct_module_sharding_plan(
        items, {"goods": sharding_plan.row_wise()}, local_size=WORLD_SIZE, device_type="cpu"
    )
    # TorchRec alone cannot run the CPU's default, the dense kernel, on sequences.
    plan["goods"].compute_kernel = "fused"
    return DistributedModelParallel(
        _Ranker(items), device=torch.device("cpu"), plan=ShardingPlan({"items": plan})
    )


def build_cases(context: Context) -> Cases:
    round_count = 1 if context.quick else 3
    workload = TrainingWorkload(_create_model, _generate_step, 4, round_count, counts_bytes=True)
    return {"sequence training step": lambda name, _: [measure_pipelines(name, workload)]}
