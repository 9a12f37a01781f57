"""The modules, options and inputs that the adapter rejects."""

import pickle
from unittest import mock

import pytest

pytest.importorskip("torchrec")

import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import SparseType
from torchrec import KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.types import ShardingPlan
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection

import sparseprep as sp
from sparseprep.torchrec import Adapter
from torchrec_adapter import ranks
from torchrec_adapter.ranks import (
    ROW_WISE,
    Table,
    assert_close,
    create_two_tables,
    generate_kjt,
    shard_tables,
)

two_ranks = ranks.define_ranks_fixture(2)

TABLES = {
    "goods": Table(ROW_WISE, ["item"], row_count=10),
    "ads": Table(("table_wise", 1), ["ad"], row_count=6),
}
BATCH = sp.Batch(["item", "ad"], [3, 2, 1, 1], [0, 4, 5, 6, 8, 0, 4])
SIZED = sp.Plan({"item": 10, "ad": 6})


def partition(plan=SIZED, shard_count=2, **options):
    return plan.partition(shard_count, **{"placement": {"ad": [1]}} | options)


def assert_all_rejected(call_by_message):
    for message, call in call_by_message.items():
        with pytest.raises(sp.InvalidInput, match=message):
            call()


def pass_result_of_plan(address, plan, message):
    model, unsharded = shard_tables(TABLES)
    adapter = Adapter(model)
    with sp.Client(address) as client:
        # A plan that was accepted must not hide a later one that is wrong.
        adapter.features(client.process(adapter.plan(), BATCH))
        shards = client.process(plan, BATCH)
    if message is None:
        assert_close(model(adapter.features(shards)), unsharded(BATCH.to_kjt()).to_dict())
    else:
        assert_all_rejected({message: lambda: adapter.features(shards)})


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (SIZED, '"goods".*no partition stage'),
        (partition(shard_count=3), '"goods".*3 shards, but the world size is 2'),
        (partition(sp.Plan({"item": 9, "ad": 6})), '"goods".*9 rows, not 10'),
        (partition(sp.Plan({"item": 10, "ad": 7})), '"ads".*7 rows, not 6'),
        (partition(by="modulo"), '"goods".*by="modulo"'),
        (partition(sp.Plan(), by="modulo"), '"goods".*no table size'),
        (partition(boundaries={"item": [0, 4, 10]}), r'"goods".*\[0, 4, 10\], not \[0, 5, 10\]'),
        (partition(total_blocks={"item": 4}), r'"goods".*\[0, 6, 10\], not \[0, 5, 10\]'),
        (partition(placement={"ad": [1], "item": [1, 0]}), r'"goods".*shards \[1, 0\]'),
        (partition(placement={}), r'"ads".*shards \[0, 1\], not \[1\]'),
        (partition(keep_ids=True), '"goods".*keep_ids'),
        (partition(keep_ids=["item"]), '"goods".*keep_ids'),
        (partition(out_of_range="spread"), '"goods".*spread'),
        (partition(SIZED.hash(["item"]), out_of_range="spread"), '"ads".*spread'),
        (partition(SIZED.select(["ad"])), 'the result has no key "item"'),
    ],
)
def test_a_result_of_another_partition_rule_is_rejected(two_ranks, server, plan, message):
    two_ranks(pass_result_of_plan, server.listen, plan, message)


@pytest.mark.parametrize(
    "plan",
    [
        partition(positions=True, permutation=True),
        partition(sp.Plan({"ad": 6}), boundaries={"item": [0, 5, 10]}),
        partition(total_blocks={"item": 10}),
        partition(placement={"ad": [1], "item": [0, 1]}, keep_ids=["ad"]),
        partition(SIZED.bounds(), out_of_range="spread"),
    ],
)
def test_a_partition_rule_with_the_same_effect_is_accepted(two_ranks, server, plan):
    two_ranks(pass_result_of_plan, server.listen, plan, None)


def pass_kjt_after_plan(address, first, stage):
    model, unsharded = shard_tables(TABLES)
    kjt = BATCH.to_kjt()
    expected = unsharded(kjt).to_dict()

    def check_kjt_outcome():
        if stage is None:
            assert_close(model(kjt), expected)
        else:
            message = f"skip the plan's {stage} stage.*adapter.features.*kjt_is_preprocessed=True"
            assert_all_rejected({message: lambda: model(kjt)})

    plan = Adapter(model).plan(first)
    check_kjt_outcome()

    with sp.Client(address) as client:
        shards = client.process(plan, BATCH)
    features = Adapter(model).features(shards)
    check_kjt_outcome()

    # As if a loader process had built the features.
    Adapter(model)
    assert_close(model(kjt), expected)
    model(pickle.loads(pickle.dumps(features)))
    check_kjt_outcome()

    Adapter(model, kjt_is_preprocessed=True).plan(first)
    model(features)
    assert_close(model(kjt), expected)


@pytest.mark.parametrize(
    ("first", "stage"),
    [
        (sp.Plan().hash(), "hash"),
        (sp.Plan().truncate(1), "truncate"),
        (sp.Plan().bounds("drop"), "bounds"),
        (sp.Plan().select({"item": "ad", "ad": "ad"}), "select"),
        (sp.Plan().merge().select(["ad", "item"]).bounds("reject"), None),
    ],
)
def test_a_kjt_is_rejected_once_a_plan_rewrites_ids(two_ranks, server, first, stage):
    two_ranks(pass_kjt_after_plan, server.listen, first, stage)


def pass_invalid_inputs(address):
    tables = create_two_tables()
    model, _ = shard_tables(tables)
    adapter = Adapter(model)
    batch = sp.Batch.from_kjt(generate_kjt(tables, 0, 0))
    weighted_batch = sp.Batch.from_kjt(generate_kjt(tables, 0, 0, is_weighted=True))
    out_of_range = sp.Batch(["history", "item", "ad"], [1, 1, 1], [101, 0, 0])
    dedup_model, _ = shard_tables(tables)
    dedup_adapter = Adapter(dedup_model, dedup=True)
    weighted_model, _ = shard_tables(tables, is_weighted=True)
    weighted_adapter = Adapter(weighted_model)
    resized = Adapter(
        shard_tables(tables | {"goods": Table(ROW_WISE, ["history", "item"], row_count=200)})[0]
    )

    def create_kjt(values=(1, 2, 3), **fields):
        lengths = torch.tensor([1, 1, 1])
        return KeyedJaggedTensor(out_of_range.keys, torch.tensor(values), None, lengths, **fields)

    invalid_inverse = create_kjt(
        stride_per_key_per_rank=[[1]] * 3,
        inverse_indices=(out_of_range.keys, torch.ones(3, 1, dtype=torch.int64)),
    )
    with sp.Client(address) as client:
        process = client.process
        shards = process(adapter.plan(), batch)
        assert_all_rejected(
            {
                "id 101 is outside": lambda: process(adapter.plan(), out_of_range),
                "does not match dedup=True": lambda: dedup_adapter.features(shards),
                "is not weighted": lambda: adapter.features(
                    process(adapter.plan(), weighted_batch)
                ),
                "has no weights": lambda: weighted_adapter.features(shards),
                "the module is weighted": lambda: weighted_model(batch.to_kjt()),
                "expected a Result": lambda: adapter.features(batch),
                "pin_memory is 'no'": lambda: adapter.features(shards, pin_memory="no"),
                "another adapter": lambda: dedup_model(adapter.features(shards)),
                "whose sharding": lambda: model(resized.features(process(resized.plan(), batch))),
                "has type Result": lambda: model(shards),
                "a variable batch needs": lambda: model(invalid_inverse),
                "inverse index 1 is outside": lambda: dedup_model(invalid_inverse),
                r"length_per_key\[0\] is 2": lambda: model(create_kjt(length_per_key=[2, 0, 1])),
                'id 101 is outside .* table "goods"': lambda: model(create_kjt([1, 101, 3])),
                'id -1 is outside .* table "ads"': lambda: model(create_kjt([1, 2, -1])),
                "id 4294967297 is outside": lambda: model(create_kjt([2**32 + 1, 2, 3])),
                "add up to 3, but values has 2": lambda: model(create_kjt([1, 2])),
                "values has dtype torch.float32": lambda: model(create_kjt([1.5, 2, 3])),
            }
        )


def test_invalid_inputs_are_rejected_before_any_collective(two_ranks, server):
    two_ranks(pass_invalid_inputs, server.listen)


def enable_dedup_on_one_rank():
    model, _ = shard_tables(TABLES)
    Adapter(model, dedup=dist.get_rank() == 0)
    assert_all_rejected({"dedup is True on 1 of 2 ranks": lambda: model(BATCH.to_kjt())})


def test_ranks_that_differ_in_dedup_all_raise(two_ranks):
    two_ranks(enable_dedup_on_one_rank)


def shard_row_wise(module):
    plan = sharding_plan.construct_module_sharding_plan(
        module, {"goods": sharding_plan.row_wise()}, device_type="cpu"
    )
    return DistributedModelParallel(
        ranks.Model(module), device=ranks.CPU, plan=ShardingPlan({"bags": plan})
    )


def pass_unsupported_modules():
    tables = {"goods": TABLES["goods"]}
    processed = FeatureProcessedEmbeddingBagCollection(
        ranks.create_collection(tables, is_weighted=True),
        PositionWeightedModuleCollection({"item": 4}),
    )
    adagrad, _ = shard_tables(tables, optimizer=torch.optim.Adagrad)
    bfloat16, _ = shard_tables(tables, fused_params={"output_dtype": SparseType.BF16})
    assert_all_rejected(
        {
            "expected a torch.nn.Module": lambda: Adapter("model"),
            "has no sharded module": lambda: Adapter(ranks.create_collection(tables)),
            "has ShardedFeatureProcessed": lambda: Adapter(
                torch.nn.ModuleList([adagrad, shard_row_wise(processed)])
            ),
            "has EmbeddingBagCollection;": lambda: Adapter(
                torch.nn.ModuleList([adagrad, ranks.create_collection(tables)])
            ),
            '"item", which table "goods" reads': lambda: Adapter(adagrad, passthrough=["item"]),
            "passthrough is 'time'": lambda: Adapter(adagrad, passthrough="time"),
            '"goods" has the fused optimizer EXACT_ADAGRAD': lambda: Adapter(adagrad, dedup=True),
            '"goods" has bfloat16 output': lambda: Adapter(bfloat16, dedup=True),
            "dedup is 'false'": lambda: Adapter(adagrad, dedup="false"),
            "kjt_is_preprocessed is 'no'": lambda: Adapter(adagrad, kjt_is_preprocessed="no"),
        }
    )
    with (
        mock.patch("sparseprep.torchrec.TESTED_VERSIONS", ("0.1",)),
        pytest.warns(UserWarning, match=r"tested with TorchRec 0\.1, not"),
    ):
        Adapter(adagrad)


def test_unsupported_modules_and_options_are_rejected(two_ranks):
    two_ranks(pass_unsupported_modules)
