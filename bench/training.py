"""Training steps per second on a sharded, fused DLRM, with and without sparseprep."""

import numpy as np
import torch
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.types import ShardingPlan
from torchrec.models.dlrm import DLRM

import sparseprep as sp
from bench.section import Cases, Context
from bench.training_ranks import (
    LEARNING_RATE,
    WORLD_SIZE,
    Step,
    TrainingWorkload,
    measure_pipelines,
)

_BATCH_SIZE = 1024  # on each rank
_SAMPLES_PER_USER = 8
_HISTORY_KEYS = [f"history_{number}" for number in range(6)]
_SINGLE_ID_KEYS = [f"single_{number}" for number in range(10)]
_HISTORY_LENGTH = 100
_TABLE_ROW_COUNT = 100_000
_DIMENSION = 64
_DENSE_FEATURE_COUNT = 13


def _generate_step(rng: np.random.Generator) -> Step:
    user_count = _BATCH_SIZE // _SAMPLES_PER_USER
    user_of_sample = np.sort(rng.integers(user_count, size=_BATCH_SIZE))
    rows = []
    for _ in _HISTORY_KEYS:
        lengths = rng.integers(2 * _HISTORY_LENGTH + 1, size=user_count)
        histories = [rng.integers(_TABLE_ROW_COUNT, size=length) for length in lengths]
        rows += [histories[user] for user in user_of_sample]
    rows += list(rng.integers(_TABLE_ROW_COUNT, size=(len(_SINGLE_ID_KEYS) * _BATCH_SIZE, 1)))
    return Step(
        sp.Batch(
            _HISTORY_KEYS + _SINGLE_ID_KEYS,
            np.array(list(map(len, rows)), np.int32),
            np.hstack(rows),
        ),
        dense=torch.from_numpy(rng.random((_BATCH_SIZE, _DENSE_FEATURE_COUNT), np.float32)),
        labels=torch.from_numpy(rng.integers(2, size=_BATCH_SIZE)).float(),
    )


def _create_model() -> DistributedModelParallel:
    shardings = {key: sharding_plan.row_wise() for key in _HISTORY_KEYS}
    shardings |= {
        key: sharding_plan.table_wise(i % WORLD_SIZE) for i, key in enumerate(_SINGLE_ID_KEYS)
    }
    tables = [EmbeddingBagConfig(_TABLE_ROW_COUNT, _DIMENSION, key) for key in shardings]
    bags = EmbeddingBagCollection(tables, device=torch.device("meta"))
    _apply_optimizer_in_backward(torch.optim.SGD, bags.parameters(), {"lr": LEARNING_RATE})
    plan = sharding_plan.construct_module_sharding_plan(
        bags, shardings, local_size=WORLD_SIZE, device_type="cpu"
    )
    return DistributedModelParallel(
        DLRM(bags, _DENSE_FEATURE_COUNT, [128, _DIMENSION], [256, 128, 1]),
        device=torch.device("cpu"),
        plan=ShardingPlan({"sparse_arch.embedding_bag_collection": plan}),
    )


def build_cases(context: Context) -> Cases:
    round_count = 1 if context.quick else 5
    workload = TrainingWorkload(_create_model, _generate_step, 8, round_count)
    return {"DLRM training step": lambda name, _: [measure_pipelines(name, workload)]}
