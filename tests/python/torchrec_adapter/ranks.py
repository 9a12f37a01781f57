"""Runs TorchRec on gloo ranks over loopback, beside the unsharded module that it must equal."""

import contextlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardedTensor, ShardingPlan
from torchrec.optim.optimizers import in_backward_optimizer_filter
from torchrec.streamable import Pipelineable

import sparseprep as sp

RANKS_PER_HOST = 2
LEARNING_RATE = 0.1
CPU = torch.device("cpu")
ROW_WISE = ("row_wise",)
# Only a hung collective waits this long.
COLLECTIVE_TIMEOUT = timedelta(seconds=60)

with_and_without_dedup = pytest.mark.parametrize("dedup", [False, True], ids=["fixed", "dedup"])


def _join_group(backend, store, rank, world_size):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", LOCAL_WORLD_SIZE=str(RANKS_PER_HOST))
    torch.set_num_threads(1)
    dist.init_process_group(backend, f"file://{store}", COLLECTIVE_TIMEOUT, world_size, rank)


@contextlib.contextmanager
def start_ranks(world_size, directory, backend="gloo"):
    """Yields a function that calls another on every rank, and returns each rank's result."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sparseprep.torchrec"])
    group = backend, directory / "store"
    with contextlib.ExitStack() as stack:
        executors = [
            stack.enter_context(
                ProcessPoolExecutor(1, context, _join_group, (*group, rank, world_size))
            )
            for rank in range(world_size)
        ]

        def run_on_ranks(function, *arguments, **options):
            calls = [executor.submit(function, *arguments, **options) for executor in executors]
            return [call.result() for call in calls]

        yield run_on_ranks


def define_ranks_fixture(world_size):
    """Returns a fixture whose rank processes serve all tests of a module."""

    @pytest.fixture(scope="module")
    def ranks(tmp_path_factory):
        with start_ranks(world_size, tmp_path_factory.mktemp("ranks")) as run_on_ranks:
            yield run_on_ranks

    return ranks


@dataclass
class Table:
    """`sharding` names a function of TorchRec's `sharding_plan`, then its arguments."""

    sharding: tuple
    features: list[str]
    pooling: str = "SUM"
    row_count: int = 101
    dim: int = 8


@dataclass
class Step(Pipelineable):
    features: object

    def to(self, device, non_blocking=False):
        return Step(self.features.to(device, non_blocking=non_blocking))

    def record_stream(self, stream):
        self.features.record_stream(stream)


def create_two_tables(pooling="SUM"):
    return {
        "ads": Table(("table_wise", 1), ["ad"], pooling, row_count=30, dim=4),
        "goods": Table(ROW_WISE, ["history", "item"], pooling),
    }


def create_collection(tables, *, is_weighted=False, device=CPU):
    configs = [
        EmbeddingBagConfig(
            name=name,
            num_embeddings=table.row_count,
            embedding_dim=table.dim,
            feature_names=table.features,
            pooling=PoolingType(table.pooling),
        )
        for name, table in tables.items()
    ]
    torch.manual_seed(0)
    return EmbeddingBagCollection(configs, is_weighted, device)


def plan_sharding(module, tables, world_size, compute_kernel="dense"):
    generators = {}
    for name, table in tables.items():
        # TorchRec has no generator for table-column-wise, which is column-wise within one host.
        function_name = table.sharding[0].replace("table_column_wise", "column_wise")
        generators[name] = getattr(sharding_plan, function_name)(*table.sharding[1:])
    plan = sharding_plan.construct_module_sharding_plan(
        module,
        generators,
        local_size=min(RANKS_PER_HOST, world_size),
        world_size=world_size,
        device_type="cpu",
    )
    for name, table in tables.items():
        plan[name].sharding_type = table.sharding[0]
        plan[name].compute_kernel = "dense" if is_data_parallel(table) else compute_kernel
        if not is_data_parallel(table):
            # `row_wise` with explicit sizes assigns every CPU shard to rank 0.
            for rank, shard in zip(plan[name].ranks, plan[name].sharding_spec.shards, strict=True):
                shard.placement = dist._remote_device(f"rank:{rank}/cpu")
    return plan


def is_data_parallel(table):
    return table.sharding[0] == "data_parallel"


class Model(torch.nn.Module):
    def __init__(self, bags):
        super().__init__()
        self.bags = bags

    def forward(self, features):
        return self.bags(features).to_dict()


def fuse_optimizer(collection, tables, optimizer):
    fused_weights = [
        weight
        for name, weight in collection.named_parameters()
        if not is_data_parallel(tables[name.split(".")[1]])
    ]
    _apply_optimizer_in_backward(optimizer, fused_weights, {"lr": LEARNING_RATE})


def shard_tables(
    tables,
    *,
    is_weighted=False,
    optimizer=torch.optim.SGD,
    compute_kernel="fused",
    fused_params=None,
    model_type=Model,
):
    """Returns a sharded model, and an unsharded collection with the same weights."""
    unsharded = create_collection(tables, is_weighted=is_weighted)
    bags = create_collection(tables, is_weighted=is_weighted, device=torch.device("meta"))
    if compute_kernel == "fused":
        fuse_optimizer(bags, tables, optimizer)
    plan = plan_sharding(bags, tables, dist.get_world_size(), compute_kernel)
    model = DistributedModelParallel(
        model_type(bags),
        device=CPU,
        plan=ShardingPlan({"bags": plan}),
        sharders=[EmbeddingBagCollectionSharder(fused_params)],
    )
    for local, expected in iterate_local_weights(model, unsharded):
        local.detach().copy_(expected)
    return model, unsharded


def iterate_local_weights(model, unsharded, prefix="bags."):
    """Yields each table shard of this rank, with the same slice of the unsharded table."""
    state = model.state_dict()
    for name, full_table in unsharded.state_dict().items():
        table = state[prefix + name]
        if not isinstance(table, ShardedTensor):
            yield table, full_table
            continue
        for shard in table.local_shards():
            row, column = shard.metadata.shard_offsets
            row_count, column_count = shard.metadata.shard_sizes
            yield shard.tensor, full_table[row : row + row_count, column : column + column_count]


def generate_kjt(tables, step, rank, *, is_weighted=False):
    """Rows repeat in every key, and some are empty. The key order and the batch size vary."""
    rng = np.random.default_rng([step, rank])
    limits = {"unused": 10**9}
    for table in tables.values():
        for key in table.features:
            limits[key] = min(table.row_count, limits.get(key, table.row_count))
    keys = rng.permutation(list(limits)).tolist()
    rows = []
    for key in keys:
        distinct = [rng.integers(limits[key], size=size) for size in (0, *rng.integers(1, 7, 4))]
        rows += [distinct[i] for i in rng.integers(len(distinct), size=12 + step % 2 * rank)]
    values = torch.from_numpy(np.concatenate(rows))
    return KeyedJaggedTensor(
        keys=keys,
        values=values,
        weights=values % 5 / 4 + 0.5 if is_weighted else None,
        lengths=torch.tensor(list(map(len, rows)), dtype=torch.int32),
    )


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def assert_same_weights(model, unsharded):
    for local, expected in iterate_local_weights(model, unsharded):
        assert_close(local, expected)


def check_training_step(model, unsharded, features, reference_kjts):
    """Trains both models. `reference_kjts` has every rank's input, and None for an empty batch."""
    embeddings = model(features)
    compute_loss(embeddings).backward()
    step_dense_tables(model)

    expected = step_unsharded(unsharded, reference_kjts)[dist.get_rank()]
    if expected is None:
        assert {len(each) for each in embeddings.values()} == {0}
    else:
        assert_close(embeddings, expected)
    assert_same_weights(model, unsharded)


def check_training(address, models, adapter, tables, step_kinds, *, plan=None):
    """Trains one step for each of `step_kinds`, which is "result" or "kjt"."""
    model, unsharded = models
    rank, is_weighted = dist.get_rank(), unsharded.is_weighted()
    with sp.Client(address) as client:
        for step, kind in enumerate(step_kinds):
            kjts = [
                generate_kjt(tables, step, each, is_weighted=is_weighted)
                for each in range(dist.get_world_size())
            ]
            if kind == "kjt":
                check_training_step(model, unsharded, kjts[rank], kjts)
                continue
            shards = client.process(plan or adapter.plan(), sp.Batch.from_kjt(kjts[rank]))
            assert not adapter._dedup or shards.health.dedup_ratio > 1
            with mock.patch.object(
                torch.ops.fbgemm, "block_bucketize_sparse_features", side_effect=AssertionError
            ):
                check_training_step(model, unsharded, adapter.features(shards), kjts)


def compute_loss(embeddings):
    return sum(each.sin().sum() for each in embeddings.values())


def step_unsharded(unsharded, kjts):
    """Applies the update that the ranks apply together, and returns each rank's embeddings."""
    embeddings = [None if kjt is None else unsharded(kjt).to_dict() for kjt in kjts]
    if losses := [compute_loss(each) for each in embeddings if each is not None]:
        (sum(losses) / len(kjts)).backward()
        step_dense_tables(unsharded)
    return embeddings


def create_dense_optimizer(model):
    """Returns an optimizer for the tables that have no fused one, or None if there are none."""
    parameters = dict(in_backward_optimizer_filter(model.named_parameters()))
    return torch.optim.SGD(parameters.values(), LEARNING_RATE) if parameters else None


def step_dense_tables(model):
    if optimizer := create_dense_optimizer(model):
        optimizer.step()
        optimizer.zero_grad()
