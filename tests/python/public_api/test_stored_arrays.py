"""A result's arrays as they arrived, and their widening when first read."""

import copy
import dataclasses
import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparseprep as sp

SAMPLE_COUNT, ROW_LENGTH, SHARD_COUNT, BLOCK_SIZE = 20_000, 4, 4, 250_000
IDS = np.random.default_rng(0).integers(0, SHARD_COUNT * BLOCK_SIZE, SAMPLE_COUNT * ROW_LENGTH)
BATCH = sp.Batch(["a"], np.full(SAMPLE_COUNT, ROW_LENGTH, np.int32), IDS)
TABLES = {"a": SHARD_COUNT * BLOCK_SIZE}
PLAN = sp.Plan(TABLES).partition(SHARD_COUNT, positions=True, permutation=True)

ORDER = np.argsort(IDS // BLOCK_SIZE, kind="stable")
OUTPUT_ROWS = IDS // BLOCK_SIZE * SAMPLE_COUNT + np.arange(IDS.size) // ROW_LENGTH
EXPECTED = {
    "lengths": np.bincount(OUTPUT_ROWS, minlength=SHARD_COUNT * SAMPLE_COUNT),
    "values": IDS[ORDER] % BLOCK_SIZE,
    "positions": ORDER % ROW_LENGTH,
    "permutation": np.argsort(ORDER),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_arrays_arrive_narrow_and_widen_once(client, name):
    result = client.process(PLAN, BATCH)
    stored, wide = getattr(result, f"stored_{name}"), getattr(result, name)
    expected_dtypes = (np.uint8, np.int32) if name == "lengths" else (np.int32, np.int64)
    assert (stored.dtype, wide.dtype) == expected_dtypes
    for array in (stored, wide):
        assert np.array_equal(array, EXPECTED[name])
        assert array.flags.writeable
        assert array.flags.aligned
    assert getattr(result, name) is wide
    assert getattr(result, f"stored_{name}") is stored


def test_reverse_indices_arrive_narrow(client):
    result = client.process(sp.Plan(TABLES).unique().partition(1), BATCH)
    assert result.stored_reverse_indices.dtype == np.int32
    assert result.reverse_indices.dtype == np.int64
    assert np.array_equal(result.values[result.reverse_indices], IDS)
    assert result.stored_permutation is result.stored_positions is None


def test_an_unchanged_batch_arrives_narrow(client):
    result = client.process(sp.Plan(), BATCH)
    assert (result.stored_lengths.dtype, result.stored_values.dtype) == (np.uint8, np.int32)
    assert result[0] == BATCH


def test_arrays_that_do_not_fit_are_stored_wide(client):
    ids = np.arange(2**16 + 256) << 24
    batch = sp.Batch(["a"], [256, *[1] * 2**16], ids)
    result = client.process(sp.Plan().partition(2, "modulo", keep_ids=True), batch)
    assert result.stored_lengths is result.lengths
    assert result.stored_values is result.values
    assert (result.lengths.dtype, result.lengths[0]) == (np.int32, 256)
    assert np.array_equal(result[0].stored_values, ids)


def test_int32_ids_are_never_widened(client):
    result = client.process(PLAN, sp.Batch(["a"], BATCH.lengths, IDS.astype(np.int32)))
    assert result.values is result.stored_values
    assert result.values.dtype == result.positions.dtype == np.int32
    assert np.array_equal(result.values, EXPECTED["values"])


def test_a_shard_widens_only_its_own_range(client):
    result = client.process(PLAN, BATCH)
    shard = result[1]
    assert np.shares_memory(shard.stored_values, result.stored_values)
    assert np.array_equal(shard.values, shard.stored_values)
    assert "80,000 int64 ids" in repr(result)
    # Only the ranges that were not yet widened can reflect this.
    result.stored_values[:] = -1
    assert [np.all(each.values == -1) for each in result] == [True, False, True, True]


def test_writes_to_a_shard_and_to_the_result_are_visible_in_both(client):
    result = client.process(PLAN, BATCH)
    result[2].lengths[:] = 1000
    expected = EXPECTED["lengths"].reshape(SHARD_COUNT, -1).copy()
    expected[2] = 1000
    assert np.array_equal(result.lengths, expected.ravel())
    result.lengths[0] = 2000
    assert result[0].lengths[0] == 2000
    assert result._get_narrowest("lengths") is result.lengths
    assert result._get_narrowest("values") is result.stored_values


def test_concurrent_widening_loses_no_write(client):
    def increment_shard(result, index):
        result[index].values[:] += 1
        return result.values

    with ThreadPoolExecutor(SHARD_COUNT) as executor:
        for _ in range(10):
            result = client.process(PLAN, BATCH)
            arrays = executor.map(increment_shard, [result] * SHARD_COUNT, range(SHARD_COUNT))
            assert len({id(array) for array in list(arrays)}) == 1
            assert np.array_equal(result.values, EXPECTED["values"] + 1)


@pytest.mark.parametrize("duplicate", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy])
def test_copies_keep_writes_and_unread_arrays_stay_narrow(client, duplicate):
    result = client.process(PLAN, BATCH)
    result[1].values[0] = 2**40
    result_copy, shard_copy = duplicate(result), duplicate(result[1])
    assert result_copy.stored_lengths.dtype == shard_copy.stored_lengths.dtype == np.uint8
    assert result_copy[1].values[0] == shard_copy.values[0] == 2**40
    assert (list(result_copy), shard_copy) == (list(result), result[1])
    assert not np.shares_memory(result_copy.lengths, result.lengths)


def test_a_pickled_shard_has_only_its_own_elements(client):
    shard = client.process(PLAN, BATCH)[0]
    arrays = shard.stored_lengths, shard.stored_values, shard.stored_positions
    assert len(pickle.dumps(shard)) < sum(array.nbytes for array in arrays) + 1024


def test_a_shallow_copy_shares_the_wide_arrays(client):
    result = client.process(PLAN, BATCH)
    assert np.shares_memory(copy.copy(result[0]).values, copy.copy(result).values)


def test_an_unread_shard_works_as_any_batch(client):
    result = client.process(PLAN, BATCH)
    weighted = dataclasses.replace(result[0], weights=np.ones(result[0].stored_values.size))
    assert weighted.stored_values is weighted.values
    assert np.array_equal(result[1]["a"].values, result[1].stored_values)
    (mapped,) = client.map(sp.Plan(), [result[2]])
    assert np.array_equal(mapped.values, result[2].stored_values)


def test_an_unread_shard_outlives_its_result_and_its_client(unix_server):
    with sp.Client(unix_server.listen) as client:
        shard = client.process(PLAN, BATCH)[0]
        for _ in range(3):
            client.process(PLAN, sp.Batch(["a"], BATCH.lengths, np.zeros_like(IDS)))
    gc.collect()
    assert np.array_equal(shard.values, IDS[IDS < BLOCK_SIZE])
    assert not client._buffers._blocks


@pytest.mark.parametrize("is_placed", [False, True])
def test_shards_allocate_nothing_for_each_key_until_keys_are_read(client, is_placed):
    keys = [f"key{index}" for index in range(3000)]
    placement = {key: [index % 2] for index, key in enumerate(keys)} if is_placed else None
    plan = sp.Plan(dict.fromkeys(keys, 64)).partition(64, placement=placement)
    result = client.process(plan, sp.Batch(keys, np.ones(3000, np.int32), np.zeros(3000, np.int64)))
    tracemalloc.start()
    try:
        shard = result[0]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4096
    assert shard.keys == (keys[::2] if is_placed else keys)
    shard.keys.clear()
    assert result[0].keys


def test_int32_ids_are_never_stored_in_one_byte(client):
    batch = sp.Batch(["a"], np.int32([2, 2]), np.int32([3, 1, 2, 0]))
    plan = sp.Plan().partition(2, by="modulo", positions=True, permutation=True)
    result = client.process(plan, batch)
    for name in ("values", "positions", "permutation"):
        assert getattr(result, f"stored_{name}").dtype == np.int32
    assert result.stored_values.tolist() == [1, 0, 1, 0]


def test_a_data_loader_turns_a_result_into_a_list(client):
    torch = pytest.importorskip("torch")
    result = client.process(PLAN, BATCH)
    (item,) = torch.utils.data.DataLoader([result], batch_size=None)
    assert type(item) is list
    assert [shard.values.tolist() for shard in item] == [shard.values.tolist() for shard in result]
