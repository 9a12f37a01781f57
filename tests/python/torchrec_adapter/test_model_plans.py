"""The plans of whole models: the stages in `first`, passthrough keys, and what is rejected."""

import runpy
import subprocess
import sys

import pytest

pytest.importorskip("torchrec")
pytest.importorskip("pyarrow")

import pyarrow as pa
import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import SparseType

import harness
import sparseprep as sp
from sparseprep.torchrec import Adapter, plan_for
from torchrec_adapter import ranks
from torchrec_adapter.models import (
    ModelPair,
    PooledCollectionSpec,
    SequenceCollectionSpec,
    prepare_features,
)
from torchrec_adapter.ranks import CPU, ROW_WISE, Table, with_and_without_dedup

two_ranks = ranks.define_ranks_fixture(2)

EXAMPLE = harness.ROOT / "examples/train_sequence.py"
COLLECTIONS = {
    "sequences": SequenceCollectionSpec({"goods": Table(ROW_WISE, ["history", "candidate"])}),
    "bags": PooledCollectionSpec(
        {
            "tastes": Table(ROW_WISE, ["history"], "MEAN", row_count=200),
            "cities": Table(("table_wise", 1), ["city"], row_count=30),
        }
    ),
}
TIME = 2**62 + 1
FEATURES = {
    "history": sp.Text(separator="|"),
    "candidate": sp.Text(),
    "city": sp.Ids(),
    "time": sp.Ids(column="played_at"),
    "unused": sp.Hex(),
}
LOG = {
    "history": ["a|b||a|c", "", "d|a|b", "d|a|b"],
    "played_at": [[TIME, -5, 3, 4, 0], [], [6, None, 8], [6, 7, 8]],
    "candidate": ["a", "e", None, "b"],
    "city": [[3, 99], [0, 3], [3, 99], None],
    "unused": ["ff", "0", "1", "2"],
}


def train_from_text(client, dedup):
    pair = ModelPair(COLLECTIONS)
    adapter = Adapter(pair.sharded, dedup=dedup, passthrough=["time"])

    def create_first_stages(tables, bounds_keys):
        return (
            sp.Plan(tables, aligned=[["history", "time"]])
            .extract(FEATURES)
            .drop([0], keys=["city", "time"])
            .hash(["history", "candidate"], salt={"history": 5, "candidate": 5}, reserve=1)
            .bounds("drop", keys=bounds_keys)
        )

    # The size of "time" must be ignored.
    plan = adapter.plan(create_first_stages({"time": 10}, None))
    sizes = {"history": 101, "candidate": 101, "city": 30}
    logs = [pa.table(LOG), pa.table(LOG).slice(2)]
    with client:
        features = adapter.features(client.process(plan, logs[dist.get_rank()]))
        batches = [client.process(create_first_stages(sizes, sizes), log)[0] for log in logs]
    pair.check_step(features, [batch.to_kjt() for batch in batches])
    with pytest.raises(sp.InvalidInput, match="would skip the plan's extract stage"):
        pair.sharded(batches[0].to_kjt())
    return [features["time"].values().tolist(), features["history"].lengths().tolist()]


@with_and_without_dedup
def test_first_may_extract_drop_and_hash_aligned_keys(two_ranks, server, dedup):
    with sp.Client(server.listen) as client:
        assert two_ranks(train_from_text, client, dedup) == [
            [[TIME, -5, 4, 6, 8, 6, 7, 8], [3, 0, 2, 3]],
            [[6, 8, 6, 7, 8], [2, 3]],
        ]


def hash_all_keys(dedup):
    adapter = Adapter(ModelPair(COLLECTIONS).sharded, dedup=dedup, passthrough=["time"])
    # Every sample uses the one row of "time" and "city".
    ids = [TIME, -1, 10**9, 5, 6, 10**12, 10**12]
    keys = ["time", "city", "history", "candidate"]
    batch = sp.Batch(keys, [2, 1, 1, 1, 1, 1], ids, strides=[1, 1, 2, 2])
    with sp.Engine(threads=1) as engine:
        features = adapter.features(engine.process(adapter.plan(sp.Plan().hash()), batch))
        expected = engine.process(sp.Plan({"candidate": 101}).select(["candidate"]).hash(), batch)
    assert features["time"].values().tolist() == [TIME, -1] * 2
    assert features["candidate"].values().tolist() == expected.values.tolist()


@with_and_without_dedup
def test_hash_skips_passthrough_keys(two_ranks, dedup):
    two_ranks(hash_all_keys, dedup)


def create_plan(**options):
    modules = {name: each.create_module(CPU) for name, each in COLLECTIONS.items()}
    sharding = {}
    for name, module in modules.items():
        sharding |= ranks.plan_sharding(module, COLLECTIONS[name].tables, 2)
    configs = [*modules["bags"].embedding_bag_configs(), *modules["sequences"].embedding_configs()]
    return plan_for(sharding, configs, 2, **options)


def train_with_plan(plan, dedup):
    pair = ModelPair(COLLECTIONS)
    adapter, kjts = (
        Adapter(pair.sharded, dedup=dedup, passthrough=["unused"]),
        pair.generate_kjts(1),
    )
    with sp.Engine(threads=1) as engine:
        pair.check_step(prepare_features(engine, adapter, kjts[dist.get_rank()], plan), kjts)


@with_and_without_dedup
def test_plan_for_accepts_the_tables_of_several_collections(two_ranks, dedup):
    two_ranks(train_with_plan, create_plan(dedup=dedup, passthrough=["unused"]), dedup)


def test_pooled_keys_are_deduplicated_unless_aligned_with_a_sequence():
    def list_deduplicated_keys(aligned):
        first = sp.Plan(aligned=aligned).select({"history": "raw", "candidate": "raw", "city": "c"})
        (stage,) = (
            stage
            for stage in create_plan(first=first, dedup=True)._message.stages
            if stage.HasField("dedup")
        )
        return sorted(stage.dedup.keys.keys)

    assert list_deduplicated_keys([]) == ["city", "history@tastes"]
    assert list_deduplicated_keys([["raw", "other"]]) == ["city"]
    assert list_deduplicated_keys([["raw", "c"]]) == []


@pytest.mark.parametrize(
    ("first", "message"),
    [
        (sp.Plan().hash(["time"]), r'\(hash\) names key "time", which no table uses'),
        (sp.Plan().hash(salt={"time": 1}), r'\(hash\) names key "time"'),
        (sp.Plan().bounds(keys=["other"]), r'\(bounds\) names key "other"'),
        (sp.Plan().hash().drop([0], keys=["other"]), r'\(drop\) names key "other"'),
        (sp.Plan().unique(), "stage 0 of first is unique"),
        (sp.Plan().hash().partition(2), "stage 1 of first is partition"),
    ],
)
def test_invalid_first_stages_are_rejected(first, message):
    with pytest.raises(sp.InvalidInput, match=message):
        create_plan(first=first, passthrough=["time"])


def pass_results_of_other_plans():
    collections = {
        "sequences": SequenceCollectionSpec(
            {"x": Table(ROW_WISE, ["a"]), "y": Table(ROW_WISE, ["b"])}
        ),
        "bags": PooledCollectionSpec({"z": Table(ROW_WISE, ["c"])}),
    }
    model = ModelPair(collections).sharded
    batch = sp.Batch(["a", "b", "c", "time"], [1] * 4, [1, 2, 3, 4])
    sized = sp.Plan(dict.fromkeys(batch.keys, 101))
    deduplicated = sized.dedup(keys=["c"])

    def partition(plan, **options):
        return plan.partition(2, **{"placement": {"time": [0]}} | options)

    spread = {"out_of_range": "spread", "permutation": True}
    cases = [
        (False, partition(sized), r'"x" needs partition\(permutation=True\)'),
        (False, partition(sized, placement={}), '"time" is not partitioned as passthrough'),
        (False, partition(sized.unique(keys=["a"])), 'includes unique for the sequence key "a"'),
        (False, partition(sized.bounds(keys=["a", "c"]), **spread), '"y".*spread'),
        (True, partition(deduplicated), 'omits unique for the sequence key "a"'),
        (True, partition(sized.unique()), 'includes unique for the pooled key "c"'),
        (True, partition(deduplicated.unique([["a", "b"]], ["a", "b"])), "do not share a table"),
        (True, partition(sized.unique(keys=["a", "b"])), "does not match dedup=True"),
    ]
    with sp.Engine(threads=1) as engine:
        for dedup, plan, message in cases:
            adapter, shards = (
                Adapter(model, dedup=dedup, passthrough=["time"]),
                engine.process(plan, batch),
            )
            with pytest.raises(sp.InvalidInput, match=message):
                adapter.features(shards)


def test_a_result_that_cannot_restore_the_sequences_is_rejected(two_ranks):
    two_ranks(pass_results_of_other_plans)


def adapt_unsupported_sequences():
    unequal_columns = {
        "halves": Table(("column_wise", [0, 0]), ["a"]),
        "whole": Table(("column_wise", [1]), ["b"]),
    }
    pair = ModelPair(
        {"bags": COLLECTIONS["bags"], "sequences": SequenceCollectionSpec(unequal_columns)}
    )
    with pytest.raises(sp.InvalidInput, match='"whole" has a shard of 8 columns'):
        Adapter(pair.sharded)
    assert "input_dist" not in vars(pair.sharded.module["bags"])

    pair = ModelPair(COLLECTIONS, fused_params={"output_dtype": SparseType.BF16})
    with pytest.raises(sp.InvalidInput, match='"goods" has bfloat16 output'):
        Adapter(pair.sharded)
    # The other collection can still be adapted alone.
    assert Adapter(torch.nn.ModuleList([pair.sharded.module["bags"]])).plan() != sp.Plan()


def test_unsupported_sequence_tables_are_rejected_when_the_adapter_is_created(two_ranks):
    two_ranks(adapt_unsupported_sequences)


def run_example_epochs(directory, epoch_count):
    return runpy.run_path(str(EXAMPLE))["run_epochs"](directory, epoch_count)


def test_the_example_learns_and_resumes_exactly(two_ranks, tmp_path_factory):
    interrupted, uninterrupted = map(tmp_path_factory.mktemp, ["interrupted", "uninterrupted"])
    command = [sys.executable, EXAMPLE, interrupted, "--epochs", "1"]
    # Three processes import torch, which can exceed the usual timeout on a loaded machine.
    output = subprocess.check_output(command, text=True, timeout=5 * harness.TIMEOUT_SECONDS)

    resumed_losses, _ = two_ranks(run_example_epochs, interrupted, 2)

    losses, _ = two_ranks(run_example_epochs, uninterrupted, 2)
    assert output == f"epoch 1  evaluation loss {losses[1]:.4f}\n"
    assert resumed_losses == {2: pytest.approx(losses[2], abs=1e-6)}
    # Ignoring the history gives 0.69, and the labels' noise alone gives 0.33.
    assert losses[2] < 0.6
