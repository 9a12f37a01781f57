"""The rows and gradients of sequence tables on one rank, and the configs that would change them."""

from unittest import mock

import pytest

pytest.importorskip("torchrec")

import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.types import ShardingPlan

import sparseprep as sp
from sparseprep.torchrec import Adapter
from torchrec_adapter import ranks
from torchrec_adapter.models import Model, ModelPair, PooledCollectionSpec, SequenceCollectionSpec
from torchrec_adapter.ranks import ROW_WISE, Table, with_and_without_dedup

one_rank = ranks.define_ranks_fixture(1)

SHARED_TABLE = SequenceCollectionSpec({"goods": Table(ROW_WISE, ["history", "candidate"])})
RAW_IDS = list(range(10**6, 10**6 + 20))
BATCH = sp.Batch(["history", "candidate"], [len(RAW_IDS)] * 2, RAW_IDS * 2)


def create_model(spec_type, small_table_features):
    small_table = Table(ROW_WISE, small_table_features, row_count=10)
    return ModelPair({"large": SHARED_TABLE, "small": spec_type({"tastes": small_table})}).sharded


def process_batch(plan, batch=BATCH):
    with sp.Engine(threads=1) as engine:
        return engine.process(plan, batch)


def hash_raw_ids(row_count):
    plan = sp.Plan({"history": row_count}).select(["history"]).hash()
    return process_batch(plan).values.tolist()


def hash_into_different_row_counts(spec_type):
    adapter = Adapter(create_model(spec_type, ["history"]))
    message = '"history" and "candidate" .* "goods".* 10 and 101 rows.*"tastes".*"history_copy"'
    for first in (sp.Plan().hash(), sp.Plan().hash(["history"]).bounds()):
        with pytest.raises(sp.InvalidInput, match=message):
            adapter.plan(first)
    # `features` also checks a plan that the adapter did not build.
    keys = {"history": "history", "history@goods": "history", "candidate": "candidate"}
    plan = sp.Plan({"history": 10, "history@goods": 101, "candidate": 101}).hash().select(keys)
    with pytest.raises(sp.InvalidInput, match=message):
        adapter.features(process_batch(plan.partition(1)))

    adapter = Adapter(create_model(spec_type, ["history", "candidate"]))
    features = adapter.features(process_batch(adapter.plan(sp.Plan().hash())))
    for key in BATCH.keys:
        assert features[key].values().tolist() == hash_raw_ids(10)


@pytest.mark.parametrize("spec_type", [PooledCollectionSpec, SequenceCollectionSpec])
def test_features_of_a_sequence_table_need_equal_hash_row_counts(one_rank, spec_type):
    one_rank(hash_into_different_row_counts, spec_type)


def hash_renamed_copy(dedup):
    model = create_model(PooledCollectionSpec, ["history_copy"])
    adapter = Adapter(model, dedup=dedup)
    keys = {"history_copy": "history", "history": "history", "candidate": "candidate"}
    features = adapter.features(process_batch(adapter.plan(sp.Plan().select(keys).hash())))
    outputs = model(features)
    assert torch.equal(outputs["large.history"], outputs["large.candidate"])
    assert features["history"].values().tolist() == hash_raw_ids(101)
    assert features["history_copy"].values().tolist() == hash_raw_ids(10)


@with_and_without_dedup
def test_a_renamed_copy_is_hashed_into_its_own_table(one_rank, dedup):
    one_rank(hash_renamed_copy, dedup)


def adapt_with_gradient_clipping():
    options = {"fused_params": {"gradient_clipping": True}}
    model = ModelPair({"sequences": SHARED_TABLE}, **options).sharded
    with pytest.raises(sp.InvalidInput, match='"goods" has gradient_clipping=True'):
        Adapter(model, dedup=True)
    assert "input_dist" not in vars(model.module["sequences"])
    Adapter(model, dedup=False)
    # The dense kernel has no fused optimizer, so it ignores the option.
    dense_pair = ModelPair({"sequences": SHARED_TABLE}, compute_kernel="dense", **options)
    Adapter(dense_pair.sharded, dedup=True)


def test_dedup_with_gradient_clipping_is_rejected(one_rank):
    one_rank(adapt_with_gradient_clipping)


def compute_repeated_id_gradient(id_count):
    fused_params = {"output_dtype": SparseType.FP16}
    pair = ModelPair({"sequences": SHARED_TABLE}, compute_kernel="dense", fused_params=fused_params)
    adapter = Adapter(pair.sharded, dedup=True)
    batch = sp.Batch(["history", "candidate"], [id_count, 0], [7] * id_count)
    features = adapter.features(process_batch(adapter.plan(), batch))
    with mock.patch("torch.index_select", wraps=torch.index_select) as index_select:
        outputs = pair.sharded(features)
    # The gradient alone is no evidence on the CPU, where the float16 backward pass is also exact.
    assert index_select.call_args.args[0].dtype == torch.float32
    assert outputs["sequences.history"].dtype == torch.float16
    outputs["sequences.history"].float().sum().backward()
    (weights,) = pair.sharded.parameters()
    return weights.grad.max().item()


def test_dedup_sums_float16_gradients_in_float32(one_rank):
    assert one_rank(compute_repeated_id_gradient, 3000) == [3000]


def adapt_with_repeated_feature():
    spec = SequenceCollectionSpec({"goods": Table(ROW_WISE, ["history", "history", "candidate"])})
    module = spec.create_module(torch.device("meta"))
    plan = ShardingPlan({"sequences": ranks.plan_sharding(module, spec.tables, 1)})
    model = DistributedModelParallel(Model({"sequences": module}), device=ranks.CPU, plan=plan)
    with pytest.raises(sp.InvalidInput, match='"goods" has feature "history" 2 times'):
        Adapter(model)


def test_a_feature_listed_twice_in_a_sequence_table_is_rejected(one_rank):
    one_rank(adapt_with_repeated_feature)
