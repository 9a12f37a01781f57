"""`Result` and its shards."""

import pickle

import numpy as np
import pytest

import sparseprep as sp

BATCH = sp.Batch(["a", "b"], [2, 1, 0, 3], [0, 5, 7, 1, 2, 8], weights=[1, 2, 3, 4, 5, 6])
PLAN = sp.Plan({"a": 9, "b": 9}).partition(3, positions=True, permutation=True)


@pytest.fixture(scope="module")
def shards(client):
    return client.process(PLAN, BATCH)


def test_a_result_is_a_sequence_of_batches(shards):
    assert [shard.values.tolist() for shard in shards] == [[0, 1, 2], [2], [1, 2]]
    assert len(shards) == 3
    assert shards[-1] == shards[np.int64(2)]
    assert shards[1:] == [shards[1], shards[2]]
    with pytest.raises(IndexError):
        shards[3]


@pytest.mark.parametrize("field", ["lengths", "values", "weights", "positions"])
def test_shards_are_views_of_arrays_that_concatenate_them(shards, field):
    concatenated, parts = getattr(shards, field), [getattr(shard, field) for shard in shards]
    assert np.concatenate(parts).tolist() == concatenated.tolist()
    assert all(np.shares_memory(part, concatenated) for part in parts)
    assert concatenated.flags.writeable
    assert concatenated.flags.aligned


def test_timings_name_the_stages_that_ran(client, shards):
    assert {"validate", "partition"} <= shards.timings.keys()
    server_stages = set() if isinstance(client, sp.Engine) else {"decode", "queue"}
    assert shards.timings.keys() & {"decode", "queue"} == server_stages
    assert "encode" not in shards.timings


def test_a_result_pickles(shards):
    assert list(pickle.loads(pickle.dumps(shards))) == list(shards)


def test_a_shard_can_be_sent_again(client, shards):
    merged = client.process(sp.Plan().merge(), [shards[0], shards[2]])
    assert merged.values.tolist() == [0, 1, 1, 2, 2]
    assert merged[0].batch_size == 4


def test_shards_of_a_variable_batch_keep_its_strides_and_inverse_indices(client):
    strides, inverse_indices = [[1, 0], [1, 1]], [[0, 0, 0], [1, 0, 1]]
    batch = sp.Batch(
        ["a", "b"], [1, 1, 1], [0, 1, 2], strides=strides, inverse_indices=inverse_indices
    )
    shard = client.process(sp.Plan().partition(2, "modulo"), batch)[1]
    assert (shard.strides.dtype, shard.strides.tolist()) == (np.int32, strides)
    assert shard.inverse_indices.dtype == np.int64
    assert shard.inverse_indices.tolist() == inverse_indices
    assert shard.batch_size == 3


def test_a_batch_without_ids_keeps_its_weights(client):
    result = client.process(sp.Plan(), sp.Batch(["a"], [0], np.array([], np.int32), weights=[]))
    assert (result.values.dtype, result.weights.dtype) == (np.int32, np.float32)
