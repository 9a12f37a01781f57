"""Each stage through the client, with small batches and literal expected results."""

import numpy as np
import pytest

import sparseprep as sp

TABLES = {"user": 100, "ad": 10}
BATCH = sp.Batch(
    keys=["user", "ad"],
    lengths=[[3, 3, 3], [1, 1, 1]],
    values=[1, 60, 99, 1, 60, 99, 1, 60, 99, 4, 7, 4],
)
OUT_OF_RANGE_BATCH = sp.Batch(["user", "ad"], [2, 3], [100, 5, -1, 9, 23], weights=[1, 2, 3, 4, 5])


@pytest.fixture
def run_plan(client):
    """A function that runs a plan without `partition`, and returns its only batch."""
    return lambda plan, batch=BATCH: client.process(plan, batch)[0]


def test_dedup_stores_each_row_once(run_plan):
    deduplicated = run_plan(sp.Plan().dedup())
    assert deduplicated.values.tolist() == [1, 60, 99, 4, 7]
    assert deduplicated.strides.tolist() == [1, 2]
    assert deduplicated.inverse_indices.tolist() == [[0, 0, 0], [0, 1, 0]]
    assert run_plan(sp.Plan().expand(), deduplicated) == BATCH


def test_keys_of_a_group_share_inverse_indices(run_plan):
    deduplicated = run_plan(sp.Plan().dedup(groups=[("ad", "user")]))
    assert deduplicated.values.tolist() == [1, 60, 99, 1, 60, 99, 4, 7]
    assert deduplicated.inverse_indices.tolist() == [[0, 1, 0], [0, 1, 0]]


def test_select_reorders_keys_with_their_strides_and_inverse_indices(run_plan):
    selected = run_plan(sp.Plan().dedup().select(["ad", "user"]))
    assert selected == sp.Batch(
        keys=["ad", "user"],
        lengths=[1, 1, 3],
        values=[4, 7, 1, 60, 99],
        strides=[2, 1],
        inverse_indices=[[0, 1, 0], [0, 0, 0]],
    )


def test_select_renames_and_repeats_a_key_with_a_table_for_each_name(run_plan):
    plan = sp.Plan({"small": 3, "large": 5}).select({"small": "ad", "large": "ad"})
    assert run_plan(
        plan.truncate({"small": 2}).hash(method="modulo"), OUT_OF_RANGE_BATCH
    ) == sp.Batch(["small", "large"], [2, 3], [2, 0, 4, 4, 3], weights=[3, 4, 3, 4, 5])


def test_hashed_ids_are_checked_against_the_table_of_their_new_name(run_plan):
    plan = sp.Plan({"ad": 10, "small": 5}).hash(["ad"], "modulo").select({"small": "ad"})
    assert run_plan(plan.bounds("drop"), OUT_OF_RANGE_BATCH).values.tolist() == [3]
    with pytest.raises(sp.InvalidInput, match=r'key "ad", row 0: id 9 .* \[0, 5\)'):
        run_plan(plan.partition(2), OUT_OF_RANGE_BATCH)


def test_keep_ids_applies_only_to_the_listed_keys(client):
    shards = client.process(sp.Plan(TABLES).partition(2, keep_ids=["user"]), BATCH)
    assert shards[1].values.tolist() == [60, 99] * 3 + [2]


def test_shard_imbalance_excludes_data_parallel_keys(client):
    def compute_imbalance(**options):
        plan = sp.Plan(TABLES).partition(2, placement={"user": [0]}, **options)
        return client.process(plan, BATCH).health.shard_imbalance

    assert compute_imbalance() == pytest.approx(11 / 6)
    assert compute_imbalance(data_parallel=["user"]) == pytest.approx(2 / 1.5)


def test_selecting_no_keys_keeps_the_batch_size(run_plan):
    empty = run_plan(sp.Plan().dedup().select([]))
    assert (empty.keys, empty.batch_size, empty.inverse_indices.shape) == ([], 3, (0, 3))


@pytest.mark.parametrize(
    ("plan", "values", "weights"),
    [
        (sp.Plan().truncate(1), [100, -1], [1, 3]),
        (sp.Plan().truncate(0), [], []),
        (sp.Plan().truncate({"ad": 1}, keep="last"), [100, 5, 23], [1, 2, 5]),
        (sp.Plan().truncate({}), [100, 5, -1, 9, 23], [1, 2, 3, 4, 5]),
        (sp.Plan(TABLES).hash(method="modulo"), [0, 5, 9, 9, 3], [1, 2, 3, 4, 5]),
        (sp.Plan(TABLES).hash(["ad"], "modulo"), [100, 5, 9, 9, 3], [1, 2, 3, 4, 5]),
        (sp.Plan(TABLES).hash([]), [100, 5, -1, 9, 23], [1, 2, 3, 4, 5]),
        (sp.Plan(TABLES).bounds("drop"), [5, 9], [2, 4]),
        (sp.Plan(TABLES).bounds("zero"), [0, 5, 0, 9, 0], [1, 2, 3, 4, 5]),
    ],
    ids=repr,
)
def test_weights_stay_aligned_with_the_remaining_ids(run_plan, plan, values, weights):
    batch = run_plan(plan, OUT_OF_RANGE_BATCH)
    assert (batch.values.tolist(), batch.weights.tolist()) == (values, weights)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_hash_accepts_any_salt_and_keeps_the_dtype(run_plan, dtype):
    batch = sp.Batch(["a"], [4], np.array([0, 1, -1, 123456789], dtype))
    hashed = run_plan(sp.Plan({"a": 7}).hash(salt=2**64 - 1), batch)
    assert (hashed.values.tolist(), hashed.values.dtype) == ([1, 3, 5, 5], dtype)


def test_hashed_ids_may_be_wider_than_the_request_encoding(run_plan):
    hashed = run_plan(sp.Plan({"a": 2**63 - 1}).hash(), sp.Batch(["a"], [2], [0, 1]))
    assert hashed.values.tolist() == [7187073606193763947, 1719861150632230038]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (sp.Plan(TABLES).select(["ad"]).truncate(1).bounds(), 'batch 0, key "ad", row 0: id -1 '),
        (sp.Plan().expand().dedup([["ad", "typo"]]), r'stage 1 \(dedup\): .*"typo"'),
        (sp.Plan().select(["ad", "ad"]), r'stage 0 \(select\): .*"ad"'),
        (sp.Plan().truncate(-1), r"stage 0 \(truncate\): .*-1"),
        (sp.Plan().hash(), r'stage 0 \(hash\): .*"user"'),
        (sp.Plan(TABLES).partition(2, placement={"ad": []}), r'stage 0 \(partition\): .*"ad"'),
    ],
    ids=repr,
)
def test_an_error_names_the_stage_or_the_key_and_row(run_plan, plan, message):
    with pytest.raises(sp.InvalidInput, match=message):
        run_plan(plan, OUT_OF_RANGE_BATCH)


@pytest.fixture(scope="module")
def placed_shards(client):
    plan = sp.Plan(TABLES).dedup().partition(4, placement={"user": [3, 0], "ad": [3]})
    return client.process(plan, BATCH, offsets=True)


def test_a_shard_contains_only_the_keys_placed_on_it(placed_shards):
    assert [shard.keys for shard in placed_shards] == [["user"], [], [], ["user", "ad"]]
    assert [shard.values.tolist() for shard in placed_shards] == [[10, 49], [], [], [1, 4, 7]]
    assert [shard.lengths.tolist() for shard in placed_shards] == [[2], [], [], [1, 1, 1]]


def test_a_shard_has_the_strides_and_inverse_indices_of_its_keys(placed_shards):
    assert [shard.strides.tolist() for shard in placed_shards] == [[1], [], [], [1, 2]]
    assert placed_shards[0].inverse_indices.tolist() == [[0, 0, 0]]
    assert placed_shards[3].inverse_indices.tolist() == [[0, 0, 0], [0, 1, 0]]


def test_a_shard_has_its_own_offsets_and_ids_per_key(placed_shards):
    assert [shard.offsets.tolist() for shard in placed_shards] == [[0, 2], [0], [0], [0, 1, 2, 3]]
    assert [shard.ids_per_key.tolist() for shard in placed_shards] == [[2], [], [], [1, 2]]
    assert placed_shards[3].offsets.dtype == placed_shards[3].ids_per_key.dtype == np.int32


def test_a_shard_with_no_keys_is_still_a_batch(client, placed_shards):
    assert (placed_shards[1].batch_size, placed_shards[1].inverse_indices.shape) == (3, (0, 3))
    assert client.process(sp.Plan().expand(), placed_shards[1])[0].batch_size == 3


def test_strides_by_rank_are_split_by_key(client):
    batch = sp.Batch(["user", "ad"], [1, 1, 1], [1, 2, 3], strides=[[1, 0], [1, 1]])
    plan = sp.Plan(TABLES).partition(3, placement={"user": [1], "ad": [0]})
    strides = [shard.strides.tolist() for shard in client.process(plan, batch)]
    assert strides == [[[1, 1]], [[1, 0]], []]


def test_offsets_are_returned_only_on_request(client):
    (without_offsets,) = client.process(sp.Plan(), BATCH)
    assert (without_offsets.offsets, without_offsets.ids_per_key) == (None, None)
    (with_offsets,) = client.process(sp.Plan(), BATCH, offsets=True)
    assert with_offsets.offsets.tolist() == [0, 3, 6, 9, 10, 11, 12]
    assert with_offsets.ids_per_key.tolist() == [9, 3]


def test_large_offsets_match_the_lengths(client):
    rng = np.random.default_rng(0)
    lengths = rng.integers(4, size=(2, 60_000))
    batch = sp.Batch(["user", "ad"], lengths, rng.integers(10, size=lengths.sum()))
    for shard in client.process(sp.Plan().partition(2, "modulo"), batch, offsets=True):
        assert np.array_equal(shard.offsets, np.cumsum(np.append(0, shard.lengths)))
        assert np.array_equal(shard.ids_per_key, shard.lengths.reshape(2, -1).sum(axis=1))


@pytest.mark.parametrize(
    ("plan", "batch", "health"),
    [
        (sp.Plan(), OUT_OF_RANGE_BATCH, sp.Health(0, 0, 0, None, None)),
        (sp.Plan(TABLES).bounds("drop"), OUT_OF_RANGE_BATCH, sp.Health(3, 0, 0, None, None)),
        (
            sp.Plan(TABLES).truncate(2).bounds("zero"),
            OUT_OF_RANGE_BATCH,
            sp.Health(0, 2, 1, None, None),
        ),
        (sp.Plan(TABLES).dedup().partition(2), BATCH, sp.Health(0, 0, 0, 12 / 5, 3 / 2.5)),
        (sp.Plan(TABLES).truncate(0).dedup().partition(2), BATCH, sp.Health(0, 0, 12, 1, 1)),
    ],
)
def test_health_reports_the_statistics_of_each_stage(client, plan, batch, health):
    assert client.process(plan, batch).health == health


def test_drop_removes_padding_before_truncation(client):
    batch = sp.Batch.from_dense({"history": [[7, 8, 0, 0], [0, 0, 0, 0], [4, 5, 6, -1]]})
    result = client.process(sp.Plan().drop([0, 2**64 - 1]).truncate(2, keep="last"), batch)
    assert result[0] == sp.Batch(["history"], [2, 0, 2], [7, 8, 5, 6])
    assert result.health.ids_dropped == 7


def test_aligned_keys_lose_the_same_positions(client):
    plan = sp.Plan({"item": 10}, aligned=[["item", "time"]]).bounds("drop", keys=["item"])
    batch = sp.Batch(["item", "time"], [3, 3], [1, 99, 2, 1700000001, 1700000002, 1700000003])
    assert client.process(plan, batch).values.tolist() == [1, 2, 1700000001, 1700000003]


def test_hash_reserves_rows_and_takes_a_salt_for_each_key(client):
    batch = sp.Batch(["a", "b"], [4, 1], [0, 1, 2, 3, 0])
    plan = sp.Plan({"a": 4, "b": 10**9})
    reserved = client.process(plan.hash(method="modulo", reserve=1), batch)
    assert reserved.values.tolist() == [1, 2, 3, 1, 1]
    (salted,) = client.process(plan.hash(salt={"b": 5}), batch)
    assert salted["a"] == client.process(plan.hash(), batch)[0]["a"]
    assert salted["b"] == client.process(plan.hash(salt=5), batch)[0]["b"]


def test_dedup_leaves_other_keys_a_row_per_sample(client):
    (result,) = client.process(sp.Plan().dedup(keys=["a"]), sp.Batch(["a", "b"], [1] * 4, [7] * 4))
    assert (result.strides.tolist(), result.inverse_indices.tolist()) == ([1, 2], [[0, 0], [0, 1]])


def test_unique_then_partition(client):
    batch = sp.Batch(["a", "b", "c"], [2, 2, 1, 2, 2, 1], [7, 2, 7, 5, 9, 2, 4, 3, 3, 7])
    plan = sp.Plan({"a": 10, "b": 10, "c": 10}).unique([["a", "b"]]).partition(2)
    result = client.process(plan, batch)
    assert [shard.lengths.tolist() for shard in result] == [[1, 0, 0, 1, 1, 0], [1, 1, 1, 0, 0, 1]]
    assert [shard.values.tolist() for shard in result] == [[2, 4, 3], [2, 0, 4, 2]]
    assert result.reverse_indices.tolist() == [3, 0, 3, 4, 5, 0, 1, 2, 2, 6]
    assert result.original_lengths.tolist() == batch.lengths.tolist()
    assert result.health.unique_ratio == pytest.approx(10 / 7)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("length", [0, 100])
def test_reverse_indices_restore_the_ids(client, dtype, length):
    ids = np.random.default_rng(0).integers(50_000, size=2000 * length).astype(dtype)
    batch = sp.Batch(["a"], np.full(2000, length, np.int32), ids)
    result = client.process(sp.Plan().unique(), batch)
    assert result.reverse_indices.dtype == dtype
    assert np.array_equal(result.values[result.reverse_indices], ids)
    assert np.array_equal(result.original_lengths, batch.lengths)
    assert not np.shares_memory(result.original_lengths, batch.lengths)
