"""Batches to and from TorchRec's tensors, and plans from its sharding plans."""

import numpy as np
import pytest

pytest.importorskip("torchrec")

import torch
from torchrec import JaggedTensor, KeyedJaggedTensor
from torchrec.distributed.embedding_sharding import bucketize_kjt_before_all2all
from torchrec.distributed.types import ShardingPlan
from torchrec.sparse.jagged_tensor_validator import validate_keyed_jagged_tensor

import harness
import sparseprep as sp
from sparseprep.torchrec import plan_for
from torchrec_adapter.ranks import Table, create_collection, generate_kjt, plan_sharding

TABLES = {"ads": Table(("table_wise", 1), ["ad"]), "goods": Table(("row_wise",), ["history"])}
KEYS = ["history", "ad"]
FIXED = sp.Batch(KEYS, [2, 2, 1, 0], [7, 90, 7, 90, 3], weights=[1, 2, 1, 2, 3])
BROADCAST = sp.Batch(KEYS, [2, 1, 0], [7, 90, 3], weights=[1, 2, 3], strides=[1, 2])


def test_importing_sparseprep_does_not_import_torch():
    assert harness.run_python("import sys, sparseprep; print('torch' in sys.modules)") == "False\n"


def test_a_fixed_batch_round_trips_without_a_copy():
    kjt = generate_kjt(TABLES, 0, 0, is_weighted=True)
    converted = sp.Batch.from_kjt(kjt).to_kjt()

    assert (converted.keys(), converted.stride()) == (kjt.keys(), kjt.stride())
    assert not converted.variable_stride_per_key()
    for part in ("lengths", "values", "weights"):
        assert getattr(converted, part)().data_ptr() == getattr(kjt, part)().data_ptr()


@pytest.mark.parametrize("offsets", [False, True])
@pytest.mark.parametrize("plan", [sp.Plan(), sp.Plan().dedup()], ids=["fixed", "dedup"])
def test_cached_fields_equal_those_that_torchrec_computes(client, plan, offsets):
    batch = sp.Batch.from_kjt(generate_kjt(TABLES, 0, 0))
    for shard in client.process(plan.partition(2, "modulo"), batch, offsets=offsets):
        kjt = shard.to_kjt()
        uncached = KeyedJaggedTensor(
            *(kjt.keys(), kjt.values(), None, kjt.lengths()),
            stride_per_key_per_rank=kjt.stride_per_key_per_rank() or None,
            inverse_indices=kjt.inverse_indices_or_none(),
        )
        validate_keyed_jagged_tensor(kjt)
        torch.testing.assert_close(kjt.offsets_or_none(), uncached.offsets())
        assert kjt.length_per_key_or_none() == uncached.length_per_key()
        assert kjt.offset_per_key_or_none() == uncached.offset_per_key()
        assert kjt.lengths_offset_per_key() == uncached.lengths_offset_per_key()
        assert kjt.stride() == uncached.stride() == batch.batch_size


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_deduplicated_batch_has_the_same_embeddings(client, dtype):
    bags, kjt = create_collection(TABLES), generate_kjt(TABLES, 0, 0)
    batch = sp.Batch(kjt.keys(), kjt.lengths(), kjt.values().to(dtype))
    (distinct,) = client.process(sp.Plan().dedup(), batch)

    assert max(distinct.strides) < distinct.batch_size
    assert sp.Batch.from_kjt(distinct.to_kjt()) == distinct
    assert torch.equal(bags(distinct.to_kjt()).values(), bags(kjt).values())


def test_a_broadcast_key_gets_the_inverse_indices_that_it_implies():
    bags = create_collection(TABLES, is_weighted=True)
    assert BROADCAST.to_kjt().inverse_indices()[1].tolist() == [[0, 0], [0, 1]]
    assert torch.equal(bags(BROADCAST.to_kjt()).values(), bags(FIXED.to_kjt()).values())


def test_strides_by_rank_become_one_column():
    batch = sp.Batch(KEYS, [1] * 4, [1, 2, 3, 4], strides=[[1, 0], [1, 2]])
    assert batch.to_kjt().stride_per_key_per_rank() == [[1], [3]]


def test_inverse_indices_are_matched_to_keys_by_name():
    kjt = KeyedJaggedTensor(
        keys=KEYS,
        values=torch.tensor([7, 90, 3]),
        weights=torch.tensor([1, 2, 3], dtype=torch.bfloat16),
        offsets=torch.tensor([0, 2, 3, 3]),
        stride_per_key_per_rank=[[1], [2]],
        inverse_indices=(["other", "ad", "history"], torch.tensor([[2] * 3, [1, 0, 1], [0] * 3])),
    )
    assert sp.Batch.from_kjt(kjt) == sp.Batch(
        KEYS, [2, 1, 0], [7, 90, 3], [1, 2, 3], 3, [1, 2], [[0, 0, 0], [1, 0, 1]]
    )


@pytest.mark.parametrize("keys", [[], KEYS])
def test_an_empty_batch_round_trips(keys):
    batch = sp.Batch(keys, [], [])
    assert sp.Batch.from_kjt(batch.to_kjt()) == batch


def test_read_only_arrays_are_copied():
    values = np.frombuffer(bytes(16), np.int64)
    sp.Batch(["ad"], [2], values).to_kjt().values().fill_(1)
    assert values.tolist() == [0, 0]


def test_pinning_covers_every_tensor(monkeypatch):
    # Pinning requires a GPU, so the mock fills the tensor with a sentinel.
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: torch.full_like(tensor, 77))
    kjt = BROADCAST.to_kjt(pin_memory=True)
    tensors = [kjt.lengths(), kjt.offsets(), kjt.values(), kjt.weights(), kjt.inverse_indices()[1]]
    assert all((tensor == 77).all() for tensor in tensors)
    assert kjt.length_per_key_or_none() == [2, 1]


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (sp.Batch(KEYS, [1, 1, 1], [1, 2, 3]), "lengths has 3 entries; expected 2"),
        (sp.Batch(KEYS, [2, -1], [1]), r"lengths\[1\] is negative"),
        (sp.Batch(KEYS, [2, 1], [1]), "add up to 3, but values has 1"),
        (sp.Batch(KEYS, [1, 0], [1], weights=[1, 2]), "add up to 1, but weights has 2"),
        (sp.Batch(KEYS, [0], [], strides=[1]), "strides has 1 entries; expected 2"),
        (sp.Batch(KEYS, [0] * 3, [], None, 1, [1, 2], [1, 1]), '"history", sample 0: inverse ind'),
        (sp.Batch(KEYS, [0] * 3, [], None, 2, [1, 2], [0, 1]), r"has shape \(2, 1\)"),
    ],
)
def test_a_malformed_batch_never_reaches_fbgemm(batch, message):
    with pytest.raises(sp.InvalidInput, match=message):
        batch.to_kjt()


def test_a_variable_kjt_without_inverse_indices_round_trips():
    kjt = KeyedJaggedTensor(
        KEYS, torch.arange(5), None, torch.ones(5).int(), stride_per_key_per_rank=[[2], [3]]
    )
    converted = sp.Batch.from_kjt(kjt).to_kjt()
    assert converted.stride_per_key_per_rank() == [[2], [3]]
    assert converted.inverse_indices_or_none() is None
    assert converted["ad"].values().tolist() == [2, 3, 4]


def test_inverse_indices_are_named_as_torchrec_looks_up_a_key_with_an_at_sign(client):
    tables = {"users": Table(("row_wise",), ["user@1d", "user@7d", "ad"])}
    bags, kjt = create_collection(tables), generate_kjt(tables, 0, 0)
    (grouped,) = client.process(sp.Plan().dedup([["user@1d", "user@7d"]]), sp.Batch.from_kjt(kjt))
    assert torch.equal(bags(grouped.to_kjt()).values(), bags(kjt).values())
    assert sp.Batch.from_kjt(grouped.to_kjt()) == grouped

    (ungrouped,) = client.process(sp.Plan().dedup(), sp.Batch.from_kjt(kjt))
    with pytest.raises(sp.InvalidInput, match="different inverse indices"):
        ungrouped.to_kjt()


def test_a_key_with_an_at_sign_may_use_the_inverse_indices_of_its_prefix():
    kjt = KeyedJaggedTensor(
        *(["user@7d"], torch.arange(2), None, torch.tensor([1, 1])),
        stride_per_key_per_rank=[[2]],
        inverse_indices=(["user"], torch.tensor([[1, 0, 1]])),
    )
    assert sp.Batch.from_kjt(kjt).inverse_indices.tolist() == [[1, 0, 1]]


SINGLE_ROW = JaggedTensor(torch.arange(1), lengths=torch.tensor([1]))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"offsets": torch.tensor([0, 2, 3])}, r"offsets\[1\] is 2, but .* imply 1"),
        ({"offsets": torch.tensor([0, 3]), "stride": 1}, r"offsets has shape \(2,\)"),
        ({"lengths": None, "offsets": torch.tensor([1, 2, 4])}, r"offsets\[0\] is 1"),
        ({"lengths": None}, "neither lengths nor offsets"),
        ({"length_per_key": [2, 1]}, r"length_per_key\[0\] is 2"),
        ({"offset_per_key": [0, 2, 3]}, r"offset_per_key\[1\] is 2"),
        ({"lengths_offset_per_key": [0, 2, 2]}, r"lengths_offset_per_key\[1\] is 2"),
        ({"stride": 2}, "lengths has 2 entries; expected 4"),
        ({"stride_per_key": [2, 0]}, r"stride_per_key\[0\] is 2"),
        ({"stride_per_key_per_rank": [[2]]}, "a row count for each of its 2 keys"),
        ({"index_per_key": {"history": 1, "ad": 0}}, "index_per_key contradicts"),
        ({"jt_dict": {"ad": SINGLE_ROW}}, "jt_dict contradicts"),
        ({"jt_dict": dict.fromkeys(KEYS, SINGLE_ROW)}, r'jt_dict\["ad"\].lengths\[0\] is 1'),
        ({"inverse_indices": (KEYS, torch.tensor([[0]]))}, "one row for each of its 2 names"),
    ],
)
def test_a_kjt_whose_fields_contradict_its_lengths_is_rejected(fields, message):
    kjt = KeyedJaggedTensor(KEYS, torch.arange(3), **{"lengths": torch.tensor([1, 2])} | fields)
    with pytest.raises(sp.InvalidInput, match=message):
        sp.Batch.from_kjt(kjt)


def test_fields_that_torchrec_has_cached_are_accepted():
    kjt = generate_kjt(TABLES, 0, 0)
    expected = sp.Batch.from_kjt(kjt)
    kjt.sync().to_dict()
    assert sp.Batch.from_kjt(kjt) == expected
    assert [sp.Batch.from_kjt(part).keys for part in kjt.split([0, 3])] == [[], kjt.keys()]


def test_from_kjt_rejects_other_types():
    with pytest.raises(sp.InvalidInput, match="expected a KeyedJaggedTensor"):
        sp.Batch.from_kjt({"ad": torch.tensor([1])})


def create_plan(tables, world_size, **options):
    bags = create_collection(tables)
    sharding = plan_sharding(bags, tables, world_size)
    return plan_for(sharding, bags.embedding_bag_configs(), world_size, **options)


def test_row_wise_shards_are_those_of_torchrec(client):
    tables = {
        "big": Table(("row_wise",), ["a", "b"]),
        "tiny": Table(("row_wise",), ["c"], row_count=5),
    }
    kjt = generate_kjt(tables, 0, 0)
    shards = client.process(create_plan(tables, 4), sp.Batch.from_kjt(kjt))

    kjt = kjt.permute([kjt.keys().index(key) for key in "abc"])
    expected, _ = bucketize_kjt_before_all2all(kjt, 4, torch.tensor([26, 26, 2]))
    assert shards.lengths.tolist() == expected.lengths().tolist()
    assert shards.values.tolist() == expected.values().tolist()


def test_a_plan_partitions_keys_to_their_ranks_after_the_first_stages():
    tables = TABLES | {
        "host": Table(("table_row_wise", 1), ["tag"], row_count=9),
        "uneven": Table(("row_wise", ([1, 4, 0, 2], "cpu")), ["city"], row_count=7),
    }
    assert create_plan(tables, 4, first=sp.Plan({"unused": 5}).hash(), dedup=True) == (
        sp.Plan({"unused": 5, "ad": 101, "history": 101, "tag": 9, "city": 7})
        .select(["ad", "history", "tag", "city"])
        .hash()
        .dedup()
        .partition(4, placement={"ad": [1], "tag": [2, 3]}, boundaries={"city": [0, 1, 5, 5, 7]})
    )


def test_data_parallel_ids_do_not_count_towards_the_imbalance(client):
    tables = TABLES | {"replicated": Table(("data_parallel",), ["city", "ad"], row_count=50)}
    batch = sp.Batch(["history", "ad", "city"], [4, 2, 9], [0, 1, 2, 99, 3, 4, *range(9)])
    # Rank 0 gets three ids of "history". Rank 1 gets the fourth, and the two of "ad".
    assert client.process(create_plan(tables, 2), batch).health.shard_imbalance == 1


@pytest.mark.parametrize("stage", [sp.Plan.hash, sp.Plan.bounds])
def test_a_key_that_no_table_uses_needs_no_size(client, stage):
    batch = sp.Batch.from_kjt(generate_kjt(TABLES, 0, 0))
    (used,) = client.process(sp.Plan().select(KEYS), batch)
    first = stage(sp.Plan().merge().truncate({"unused": 1}))

    shards = client.process(create_plan(TABLES, 2, first=first), [batch, batch])

    expected = client.process(create_plan(TABLES, 2, first=stage(sp.Plan().merge())), [used, used])
    assert list(shards) == list(expected)


def test_plan_for_rejects_invalid_arguments():
    bags = create_collection(TABLES)
    configs, sharding = bags.embedding_bag_configs(), plan_sharding(bags, TABLES, 2)

    def expect_rejection(message):
        return pytest.raises(sp.InvalidInput, match=message)

    with expect_rejection('"history@goods", which also names another feature'):
        create_plan(TABLES | {"more": Table(("table_wise", 0), ["history", "history@goods"])}, 2)
    with expect_rejection("world_size is '2'; expected an integer"):
        plan_for(sharding, configs, "2")
    with expect_rejection("dedup is 'no'"):
        plan_for(sharding, configs, 2, dedup="no")
    with expect_rejection("expected a list of EmbeddingBagConfig"):
        plan_for(sharding, list(TABLES), 2)
    with expect_rejection("first has type str"):
        plan_for(sharding, configs, 2, first="hash")
    with expect_rejection('gives key "ad" 5 rows, but its table "ads" has 101'):
        plan_for(sharding, configs, 2, first=sp.Plan({"ad": 5}))
    with expect_rejection(r'stage 1 \(truncate\) names key "z", which no table uses'):
        plan_for(sharding, configs, 2, first=sp.Plan().hash().truncate({"z": 1}))
    with expect_rejection("is on rank 1, but world_size is 1"):
        plan_for(sharding, configs, 1)
    with expect_rejection('has no table "ads"'):
        plan_for({}, configs, 2)
    with expect_rejection("get_plan_for_module"):
        plan_for(ShardingPlan({"bags": sharding}), configs, 2)
    sharding["goods"].sharding_type = "diagonal"
    with expect_rejection('"goods" has sharding type "diagonal"'):
        plan_for(sharding, configs, 2)
    configs[0].use_virtual_table = True
    with expect_rejection('"ads" is virtual or pruned'):
        plan_for(sharding, configs, 2)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16])
def test_narrow_lengths_are_summed_without_overflow(dtype):
    lengths = torch.full([400], 100, dtype=dtype)
    kjt = KeyedJaggedTensor(["a"], torch.arange(40_000), lengths=lengths, length_per_key=[40_000])
    assert sp.Batch.from_kjt(kjt).lengths.sum() == 40_000
