"""Valid inputs of sharded collections on two ranks, against the unsharded collection."""

import pytest

pytest.importorskip("torchrec")

import numpy as np
import torch
import torch.distributed as dist
from tensordict import TensorDict
from torch.distributed.utils import _cast_forward_inputs
from torchrec import KeyedJaggedTensor

import sparseprep as sp
from sparseprep.torchrec import Adapter, plan_for
from torchrec_adapter import ranks
from torchrec_adapter.ranks import (
    ROW_WISE,
    Table,
    assert_close,
    check_training,
    check_training_step,
    create_two_tables,
    generate_kjt,
    shard_tables,
    with_and_without_dedup,
)

two_ranks = ranks.define_ranks_fixture(2)

KEYS = ["history", "item", "ad"]


def train(address, tables, dedup, step_kinds=("result", "kjt", "result"), *, plan=None, **options):
    models = shard_tables(tables, **options)
    check_training(address, models, Adapter(models[0], dedup=dedup), tables, step_kinds, plan=plan)


@with_and_without_dedup
@pytest.mark.parametrize("compute_kernel", ["fused", "dense"])
def test_training_equals_the_unsharded_collection(two_ranks, server, compute_kernel, dedup):
    two_ranks(train, server.listen, create_two_tables("MEAN"), dedup, compute_kernel=compute_kernel)


@with_and_without_dedup
def test_weighted_training_equals_the_unsharded_collection(two_ranks, unix_server, dedup):
    two_ranks(train, unix_server.listen, create_two_tables(), dedup, is_weighted=True)


def test_gloo_may_be_the_backend_of_one_device(server, tmp_path):
    with ranks.start_ranks(2, tmp_path, "cpu:gloo") as run_on_ranks:
        run_on_ranks(train, server.listen, create_two_tables(), True)


@with_and_without_dedup
def test_feature_names_may_contain_an_at_sign(two_ranks, server, dedup):
    tables = {
        "users": Table(ROW_WISE, ["user", "user@7d", "city@1d"], "MEAN"),
        "cities": Table(("table_wise", 0), ["city@1d", "user@users"]),
    }
    two_ranks(train, server.listen, tables, dedup)


SHARED_FEATURE_TABLES = {
    "large": Table(ROW_WISE, ["item"], "MEAN", row_count=30),
    "small": Table(ROW_WISE, ["item"], row_count=20),
    "unsplit": Table(("table_wise", 1), ["item"], row_count=20),
    "unsplit_too": Table(("table_wise", 0), ["item"], row_count=20),
}


@with_and_without_dedup
def test_plan_for_equals_the_adapters_plan_in_effect(two_ranks, server, dedup):
    tables = create_two_tables("MEAN") | SHARED_FEATURE_TABLES
    bags = ranks.create_collection(tables)
    sharding = ranks.plan_sharding(bags, tables, 2)
    plan = plan_for(sharding, bags.embedding_bag_configs()[::-1], 2, dedup=dedup)
    two_ranks(train, server.listen, tables, dedup, plan=plan)


def hash_shared_feature(address):
    model, unsharded = shard_tables(SHARED_FEATURE_TABLES)
    adapter = Adapter(model)
    batch = sp.Batch(["item"], [3] * 20, np.arange(60) * 10**9)
    with sp.Client(address) as client:
        features = adapter.features(client.process(adapter.plan(sp.Plan().hash()), batch))
        (hashed,) = client.process(sp.Plan({"item": 20}).hash(), batch)
    assert_close(model(features), unsharded(hashed.to_kjt()).to_dict())


def test_a_shared_feature_is_hashed_into_its_smallest_table(two_ranks, server):
    two_ranks(hash_shared_feature, server.listen)


def pass_tensor_dict(dedup):
    tables = create_two_tables("MEAN")
    model, unsharded = shard_tables(tables)
    Adapter(model, dedup=dedup)
    kjt = generate_kjt(tables, 0, dist.get_rank())
    nested = {
        key: torch.nested.nested_tensor_from_jagged(rows.values(), rows.offsets())
        for key, rows in kjt.to_dict().items()
    }
    assert_close(model(TensorDict(nested)), unsharded(kjt).to_dict())


@with_and_without_dedup
def test_the_module_accepts_a_tensor_dict(two_ranks, dedup):
    two_ranks(pass_tensor_dict, dedup)


def pass_deduplicated_weighted_kjt(address):
    tables = create_two_tables("MEAN")
    model, unsharded = shard_tables(tables)
    Adapter(model, dedup=True)
    kjt = generate_kjt(tables, 0, dist.get_rank(), is_weighted=True)
    with sp.Client(address) as client:
        (batch,) = client.process(sp.Plan().dedup(), sp.Batch.from_kjt(kjt))
    assert_close(model(batch.to_kjt()), unsharded(kjt).to_dict())


def test_an_unweighted_module_ignores_the_weights_of_a_variable_kjt(two_ranks, server):
    two_ranks(pass_deduplicated_weighted_kjt, server.listen)


def adapt_after_first_batch(address, tables, dedup, is_weighted):
    model, _ = shard_tables(tables, is_weighted=is_weighted)
    kjt = generate_kjt(tables, 0, dist.get_rank(), is_weighted=is_weighted)
    expected = model(kjt)
    Adapter(model, dedup=not dedup)
    adapter = Adapter(model, dedup=dedup)
    with sp.Client(address) as client:
        shards = client.process(adapter.plan(), sp.Batch.from_kjt(kjt))
    assert_close(model(adapter.features(shards)), expected)


@with_and_without_dedup
def test_a_module_that_has_run_or_been_adapted_can_be_adapted(two_ranks, server, dedup):
    two_ranks(adapt_after_first_batch, server.listen, create_two_tables(), dedup, False)


@with_and_without_dedup
def test_a_weighted_mean_divides_by_the_weights_as_torchrec_does(two_ranks, server, dedup):
    tables = {"goods": Table(ROW_WISE, ["history", "item"], "MEAN")}
    two_ranks(adapt_after_first_batch, server.listen, tables, dedup, True)


def pass_different_batch_kinds(address, dedup):
    """Rank 0 broadcasts one history, and rank 1 has only empty rows in a fixed batch."""
    model, unsharded = shard_tables(create_two_tables("MEAN"))
    adapter = Adapter(model, dedup=dedup)
    batch = [
        sp.Batch(KEYS, [3, 1, 1, 1, 1], [1, 99, 60, 5, 70, 0, 29], strides=[1, 2, 2]),
        sp.Batch(KEYS, [0] * 9, []),
    ][dist.get_rank()]
    with sp.Client(address) as client:
        features = adapter.features(client.process(adapter.plan(), batch))
    assert_close(model(features), unsharded(batch.to_kjt()).to_dict())


@with_and_without_dedup
def test_ranks_may_differ_in_whether_their_batches_are_variable(two_ranks, server, dedup):
    two_ranks(pass_different_batch_kinds, server.listen, dedup)


def create_typed_kjt(id_dtype, length_dtype, weight_dtype):
    return KeyedJaggedTensor(
        keys=KEYS,
        values=torch.tensor([3, 99, 60, 4, 70, 15, 29], dtype=id_dtype),
        weights=torch.arange(1, 8, dtype=weight_dtype),
        lengths=torch.tensor([2, 1, 1, 1, 0, 2], dtype=length_dtype),
    )


def train_on_mismatched_dtypes(address, dedup):
    model, unsharded = shard_tables(create_two_tables(), is_weighted=True)
    adapter = Adapter(model, dedup=dedup)
    narrow = create_typed_kjt(torch.int32, torch.int32, torch.float32)
    wide = create_typed_kjt(torch.int64, torch.int64, torch.float64)
    half = create_typed_kjt(torch.int64, torch.int32, torch.bfloat16)
    no_ids = KeyedJaggedTensor(KEYS, torch.tensor([]), lengths=torch.zeros(6, dtype=torch.int64))
    typed_no_ids = sp.Batch(KEYS, [0] * 6, [], weights=[]).to_kjt()
    with sp.Client(address) as client:
        for other, reference in [(wide, narrow), (half, narrow), (no_ids, typed_no_ids)]:
            kjt = [narrow, other][dist.get_rank()]
            features = adapter.features(client.process(adapter.plan(), sp.Batch.from_kjt(kjt)))
            for model_input in (features, kjt, [features, kjt][dist.get_rank()]):
                check_training_step(model, unsharded, model_input, [narrow, reference])


@with_and_without_dedup
def test_ranks_may_differ_in_dtypes_and_one_may_have_no_ids(two_ranks, server, dedup):
    two_ranks(train_on_mismatched_dtypes, server.listen, dedup)


def train_without_samples(address, dedup, pooling):
    tables = create_two_tables(pooling) | {"replicated": Table(("data_parallel",), ["ad"])}
    model, unsharded = shard_tables(tables)
    adapter = Adapter(model, dedup=dedup)
    populated = generate_kjt(tables, 0, 0)
    with sp.Client(address) as client:
        for kjts in ([populated, None], [None, None], [None, populated]):
            kjt = kjts[dist.get_rank()]
            batch = sp.Batch(KEYS, [], []) if kjt is None else sp.Batch.from_kjt(kjt)
            for model_input in (
                adapter.features(client.process(adapter.plan(), batch)),
                batch.to_kjt(),
            ):
                check_training_step(model, unsharded, model_input, kjts)


@with_and_without_dedup
@pytest.mark.parametrize("pooling", ["SUM", "MEAN"])
def test_a_rank_may_have_no_samples(two_ranks, server, dedup, pooling):
    two_ranks(train_without_samples, server.listen, dedup, pooling)


def cast_inputs_to_bfloat16(address):
    model, unsharded = shard_tables({"goods": Table(ROW_WISE, ["item"], "MEAN")})
    adapter = Adapter(model)
    # bfloat16 rounds 257 to 256.
    batch = sp.Batch(["item"], [257], [7] * 257)
    with sp.Client(address) as client:
        features = adapter.features(client.process(adapter.plan(), batch))
    # The cast that DistributedDataParallel and FSDP apply under mixed precision.
    arguments, _ = _cast_forward_inputs(torch.bfloat16, features)
    with torch.autocast("cpu", torch.bfloat16):
        actual = model(*arguments)
    assert_close(actual, unsharded(batch.to_kjt()).to_dict())


def test_mixed_precision_does_not_round_the_divisors(two_ranks, server):
    two_ranks(cast_inputs_to_bfloat16, server.listen)
