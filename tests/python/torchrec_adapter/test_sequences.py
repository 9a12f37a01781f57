"""Sequence tables and whole models on two and three ranks, against the unsharded model."""

import pickle

import pytest

pytest.importorskip("torchrec")

import torch
import torch.distributed as dist
from torchrec.distributed import TrainPipelineSparseDist

import sparseprep as sp
from sparseprep.torchrec import Adapter, Features
from torchrec_adapter import models, ranks
from torchrec_adapter.models import (
    MIXED,
    ModelPair,
    PooledCollectionSpec,
    SequenceCollectionSpec,
    prepare_features,
)
from torchrec_adapter.ranks import CPU, ROW_WISE, Step, Table, with_and_without_dedup

SHARDINGS = {
    "row_wise": (),
    "table_wise": (1,),
    "column_wise": ([1, 0, 1, 0],),
    "data_parallel": (),
}


@pytest.fixture(scope="module", params=[2, 3], ids=lambda count: f"{count}_ranks")
def all_ranks(request, tmp_path_factory):
    with ranks.start_ranks(request.param, tmp_path_factory.mktemp("ranks")) as run_on_ranks:
        yield run_on_ranks


def train(client, collections, dedup, **options):
    pair, rank = ModelPair(collections, **options), dist.get_rank()
    adapter = Adapter(pair.sharded, dedup=dedup)
    steps = pair.generate_edge_steps()
    with client:
        for kjts in steps:
            pair.check_step(prepare_features(client, adapter, kjts[rank]), kjts)
        (variable,) = client.process(sp.Plan().dedup(), sp.Batch.from_kjt(steps[0][rank]))
    # Plain tensors: one rank has no samples, and then all have a variable batch.
    pair.check_step(steps[2][rank], steps[2])
    if dedup or all(isinstance(each, SequenceCollectionSpec) for each in collections.values()):
        pair.check_step(variable.to_kjt(), steps[0])


@with_and_without_dedup
@pytest.mark.parametrize("sharding_type", SHARDINGS)
def test_each_sharding_type_equals_the_unsharded_model(all_ranks, sharding_type, dedup):
    sharding = (sharding_type, *SHARDINGS[sharding_type])
    tables = {
        "goods": Table(sharding, ["history", "candidate"], row_count=23, dim=16),
        "shops": Table(sharding, ["shop", "history"], dim=16),
    }
    with sp.Engine(threads=1) as engine:
        all_ranks(
            train, engine, {"sequences": SequenceCollectionSpec(tables, need_indices=True)}, dedup
        )


@with_and_without_dedup
@pytest.mark.parametrize("compute_kernel", ["fused", "dense"])
def test_a_mixed_model_equals_the_unsharded_model(all_ranks, unix_server, compute_kernel, dedup):
    with sp.Client(unix_server.listen) as client:
        all_ranks(train, client, MIXED, dedup, compute_kernel=compute_kernel)


def train_with_empty_shard(client, dedup):
    row_counts = [20, 0, 3][: dist.get_world_size()]
    table = Table(("row_wise", (row_counts, "cpu")), ["a", "b"], row_count=sum(row_counts))
    train(
        client,
        {
            "sequences": SequenceCollectionSpec({"t": table}),
            "bags": PooledCollectionSpec({"t": table}),
        },
        dedup,
    )


@with_and_without_dedup
def test_a_rank_may_store_no_row_of_an_uneven_table(all_ranks, server, dedup):
    with sp.Client(server.listen) as client:
        all_ranks(train_with_empty_shard, client, dedup)


def count_sent_ids():
    tables = {"goods": Table(ROW_WISE, ["history", "candidate"])}
    # TorchRec's own option has no CPU kernel, so the adapter must replace it.
    pair = ModelPair({"sequences": SequenceCollectionSpec(tables)}, use_index_dedup=True)
    adapter = Adapter(pair.sharded, dedup=True)
    module = pair.sharded.module["sequences"]
    batch = sp.Batch(["history", "candidate"], [4, 2, 1, 1], [7, 99, 7, 7, 99, 3, 99, 4])
    with sp.Engine(threads=1) as engine:
        features = adapter.features(engine.process(adapter.plan(), batch))
    (received,) = module.input_dist(module.create_context(), features).wait().wait()
    return len(received.values())


def test_dedup_sends_each_id_of_a_shared_table_once(all_ranks):
    received_counts = all_ranks(count_sent_ids)
    assert sum(received_counts) == len({3, 4, 7, 99}) * len(received_counts)


def assert_same_rows(actual, expected, *, is_ordered):
    assert (actual.values().dtype, actual.lengths().dtype) == (torch.int64, torch.int32)
    assert actual.lengths().tolist() == expected.lengths().tolist()

    def list_rows(jagged):
        fields = [jagged.values()]
        if actual.weights_or_none() is not None:
            fields.append(jagged.weights())
        rows = torch.stack([each.double() for each in fields], 1).split(jagged.lengths().tolist())
        return [row.tolist() if is_ordered else sorted(row.tolist()) for row in rows]

    assert list_rows(actual) == list_rows(expected)


def read_features(dedup):
    pair = ModelPair(MIXED)
    adapter = Adapter(pair.sharded, dedup=dedup, passthrough=["unused"])
    kjt = pair.generate_kjts(1)[dist.get_rank()]
    with sp.Engine(threads=1) as engine:
        features = prepare_features(engine, adapter, kjt)
        no_ids, no_samples = (
            prepare_features(engine, adapter, models.create_empty_kjt(kjt.keys(), batch_size))
            for batch_size in (3, 0)
        )
    copied = Features.empty_like(features, CPU).copy_(features)
    for each in (features, copied, pickle.loads(pickle.dumps(features.to(CPU)))):
        assert (sorted(each.keys()), each.stride()) == (sorted(kjt.keys()), kjt.stride())
        for key, rows in each.to_dict().items():
            # Only row-wise pooled tables read these two keys.
            assert_same_rows(rows, kjt[key], is_ordered=key not in ("basket", "topic"))
    assert features.to("meta")._inputs[0].sequences[0].indices.is_meta
    for each in (features, no_ids, no_samples):
        rows_by_key = each.to_dict().items()
        weighted_keys = {key for key, rows in rows_by_key if rows.weights_or_none() is not None}
        assert weighted_keys == {"topic", "basket", "hour", "unused"}
    for each, batch_size in [(no_ids, 3), (no_samples, 0)]:
        assert each.stride() == batch_size
        for rows in each.to_dict().values():
            assert rows.offsets().tolist() == [0] * (batch_size + 1)
    assert "time" not in features
    with pytest.raises(KeyError, match="passthrough"):
        features["time"]


@with_and_without_dedup
def test_features_have_each_keys_rows_from_before_partitioning(all_ranks, dedup):
    all_ranks(read_features, dedup)


class Trainer(models.Model):
    def forward(self, step):
        features = step.features
        sequences = self["sequences"](features)
        bags, weighted = self["bags"](features).values(), self["weighted"](features).values()
        embeddings = [bags, weighted, *(sequences[name].values() for name in SEQUENCE_OUTPUTS)]
        loss = sum(each.sin().sum() for each in embeddings)
        return loss, (loss.detach(), features["unused"].values(), features["history"].lengths())


SEQUENCE_OUTPUTS = [
    *("history@goods", "candidate", "shop", "last_shop", "tag"),
    *("brand", "history@brands", "action", "last_action"),
]


def train_in_pipeline(dedup):
    pair, rank = ModelPair(MIXED, model_type=Trainer), dist.get_rank()
    adapter = Adapter(pair.sharded, dedup=dedup, passthrough=["unused"])
    steps = pair.generate_edge_steps()
    with sp.Engine(threads=1) as engine:
        inputs = iter([Step(prepare_features(engine, adapter, kjts[rank])) for kjts in steps])
    optimizer = ranks.create_dense_optimizer(pair.sharded)
    pipeline = TrainPipelineSparseDist(pair.sharded, optimizer, CPU, clear_data_dist_inputs=True)
    for kjts in steps:
        loss, passthrough_ids, lengths = pipeline.progress(inputs)
        if (expected := pair.step_unsharded(kjts)) is None:
            assert loss == len(passthrough_ids) == len(lengths) == 0
            continue
        torch.testing.assert_close(loss, models.compute_loss(expected), rtol=1e-5, atol=1e-3)
        assert passthrough_ids.tolist() == kjts[rank]["unused"].values().tolist()
        assert lengths.tolist() == kjts[rank]["history"].lengths().tolist()
    assert len(pipeline._pipelined_modules) == len(MIXED)
    pair.assert_same_weights()


@with_and_without_dedup
def test_the_train_pipeline_accepts_unequal_and_empty_batches(all_ranks, dedup):
    all_ranks(train_in_pipeline, dedup)
