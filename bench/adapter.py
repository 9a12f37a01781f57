"""The `adapter` section: what `Adapter.features` costs one trainer among 64.

It runs rank 0 of a real sharded model in this process, on torch's fake process group.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
from torchrec import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
)
from torchrec.distributed import sharding_plan
from torchrec.distributed.embedding import EmbeddingCollectionSharder, ShardedEmbeddingCollection
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingEnv

import sparseprep as sp
from bench.columns.logs import HASHED_ROW_COUNT, STRING_LOG
from bench.job import MismatchError
from bench.results import ADAPTER_BYTES_RATIO, ADAPTER_CPU_MILLISECONDS, Measurement
from bench.section import Cases, Context
from bench.timing import Candidate, CpuCandidate, TimingOptions, measure_interleaved
from sparseprep.torchrec import Adapter, Features

_SHARD_COUNT = 64
_KEY_COUNT, _TABLE_COUNT, _TABLE_ROW_COUNT = 1000, 20, 64_000
# Every tenth table is table-wise, so that each shard has slices for two all-to-alls.
_TABLE_WISE_PERIOD = 10
_IDS_PER_ROW = 10
_BATCH_SIZES = (32, 256)
_CHECKED_KEY_COUNT = 10


@contextmanager
def _join_fake_group() -> Iterator[None]:
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=_SHARD_COUNT)
    try:
        yield
    finally:
        dist.destroy_process_group()


def _shard_tables(
    features_by_table: list[list[str]], row_count: int, *, is_pooled: bool, has_table_wise: bool
) -> torch.nn.Module:
    config_type = EmbeddingBagConfig if is_pooled else EmbeddingConfig
    configs = [
        config_type(row_count, 4, f"table_{index}", feature_names=features)
        for index, features in enumerate(features_by_table)
    ]
    collection_type = EmbeddingBagCollection if is_pooled else EmbeddingCollection
    collection = collection_type(configs, device=torch.device("meta"))
    sharder = EmbeddingBagCollectionSharder() if is_pooled else EmbeddingCollectionSharder()
    generators = {
        config.name: sharding_plan.table_wise(index, compute_kernel="fused")
        if has_table_wise and index % _TABLE_WISE_PERIOD == 0
        else sharding_plan.row_wise(compute_kernel="fused")
        for index, config in enumerate(configs)
    }
    plan = sharding_plan.construct_module_sharding_plan(
        collection, generators, sharder, local_size=8, world_size=_SHARD_COUNT, device_type="cpu"
    )
    environment = ShardingEnv.from_process_group(dist.group.WORLD)
    # Building its state dict gathers metadata from the other ranks, which do not exist.
    with mock.patch.object(ShardedEmbeddingCollection, "_initialize_torch_state"):
        return sharder.shard(collection, plan, environment, torch.device("cpu"))


def _pack_features(features: Features) -> Features:
    """Does the work of `pin_memory`, which needs a GPU, in pageable memory."""
    return Features.empty_like(features, "cpu").copy_(features)


def _check_features(features: Features, batch: sp.Batch) -> None:
    """Compares each row's length and id sum, since a pooled row's ids are ordered by shard."""
    for key in batch.keys[:: len(batch.keys) // _CHECKED_KEY_COUNT]:
        actual, expected = features[key], batch[key]
        if not np.array_equal(actual.lengths(), expected.lengths):
            raise MismatchError(f'the lengths of features["{key}"] differ from the input')
        rows = np.arange(batch.batch_size).repeat(expected.lengths)
        if np.bincount(rows, actual.values().numpy() - expected.values).any():
            raise MismatchError(f'the ids of features["{key}"] differ from the input')


@_join_fake_group()
def _measure_bytes(engine: sp.Engine, name: str, _: TimingOptions) -> list[Measurement]:
    features_by_table = [[key] for key in STRING_LOG.tables]
    adapter = Adapter(
        _shard_tables(features_by_table, HASHED_ROW_COUNT, is_pooled=True, has_table_wise=False)
    )
    first, table = STRING_LOG.create_plan(), STRING_LOG.generate_tables()[0]
    (plain,) = engine.process(first, table)
    packed = _pack_features(adapter.features(engine.process(adapter.plan(first), table)))
    _check_features(packed, plain)
    kjt_bytes = plain.lengths.nbytes + plain.values.nbytes
    copied_bytes = packed._bundle.tensors[0].untyped_storage().nbytes()
    figures = {
        "the plain KJT, MB": kjt_bytes / 1e6,
        "copied to the device, MB": copied_bytes / 1e6,
        ADAPTER_BYTES_RATIO: copied_bytes / kjt_bytes,
    }
    return [Measurement(name, {}, figures=figures)]


@_join_fake_group()
def _measure_cpu(engine: sp.Engine, name: str, timing_options: TimingOptions) -> list[Measurement]:
    """The target applies to the slowest kind of model, at the smallest batch size."""
    keys = [f"key_{index}" for index in range(_KEY_COUNT)]
    features_by_table = [keys[index::_TABLE_COUNT] for index in range(_TABLE_COUNT)]
    rng, batches = np.random.default_rng(0), []
    for batch_size in _BATCH_SIZES:
        lengths = np.full(_KEY_COUNT * batch_size, _IDS_PER_ROW, np.int32)
        batches.append(sp.Batch(keys, lengths, rng.integers(_TABLE_ROW_COUNT, size=lengths.sum())))

    candidates, target_labels = {}, []
    for kind in ("pooled", "sequence"):
        module = _shard_tables(
            features_by_table, _TABLE_ROW_COUNT, is_pooled=kind == "pooled", has_table_wise=True
        )
        for dedup in (False, True):
            adapter = Adapter(module, dedup=dedup)
            for batch in batches:
                shards = engine.process(adapter.plan(), batch)
                _check_features(_pack_features(adapter.features(shards)), batch)
                label = f"{kind}, dedup={dedup}, {batch.batch_size} samples, CPU ms"
                candidates[label] = CpuCandidate(Candidate([partial(adapter.features, shards)]))
                if batch is batches[0]:
                    target_labels.append(label)
    seconds = measure_interleaved(list(candidates.values()), timing_options)
    figures = {label: 1e3 * each for label, each in zip(candidates, seconds, strict=True)}
    figures[ADAPTER_CPU_MILLISECONDS] = max(figures[label] for label in target_labels)
    return [Measurement(name, {}, figures=figures)]


def build_cases(context: Context) -> Cases:
    return {
        "string log on 64 shards": partial(_measure_bytes, context.backends.engine),
        "1,000 keys on 64 shards": partial(_measure_cpu, context.backends.engine),
    }
