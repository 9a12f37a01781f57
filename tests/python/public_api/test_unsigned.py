"""Unsigned ids, and batches from padded arrays."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparseprep as sp

IDS = [2**63 + 9, 2**64 - 1]
MODULO = sp.Plan({"user": 1000, "ad": 1000}).hash(method="modulo")
MIXED = sp.Batch.from_dense({"ad": np.array([-1, 5]), "user": np.array(IDS, np.uint64)})
MIXED_REMAINDERS = [999, 5, 817, 615]


@pytest.mark.parametrize(
    "batch",
    [
        sp.Batch(["user"], [1, 1], np.array(IDS, np.uint64)),
        sp.Batch(["user"], [1, 1], np.array(IDS, ">u8")),
        sp.Batch(["user"], [1, 1], IDS),
        sp.Batch(["user"], [1, 1], [9 - 2**63, -1], unsigned_keys=["user"]),
        sp.Batch.from_arrow(pa.table({"user": pa.array(IDS, "uint64")})),
        sp.Batch.from_arrow(pd.DataFrame({"user": IDS}, dtype=object)),
    ],
)
def test_modulo_of_uint64_is_the_true_remainder(client, batch):
    assert (batch.values.dtype, batch.unsigned_keys) == (np.int64, ("user",))
    (hashed,) = client.process(MODULO, batch)
    assert (hashed.values.tolist(), hashed.unsigned_keys) == ([817, 615], ())


def test_from_kjt_takes_uint64():
    torch, torchrec = pytest.importorskip("torch"), pytest.importorskip("torchrec")
    values = torch.from_numpy(np.array(IDS, np.uint64))
    kjt = torchrec.KeyedJaggedTensor(["user"], values, lengths=torch.tensor([1, 1]))
    assert sp.Batch.from_kjt(kjt) == sp.Batch(["user"], [1, 1], IDS)


def test_the_marks_survive_copies_and_calls(client):
    result = client.process(sp.Plan(), MIXED)
    (mapped,) = client.map(sp.Plan(), [(MIXED, [MIXED])])
    unpickled = pickle.loads(pickle.dumps((MIXED, result)))
    copies = [dataclasses.replace(MIXED), mapped[0], mapped.extra[0], unpickled[0], unpickled[1][0]]
    for batch in result[0], *copies:
        assert batch == MIXED != dataclasses.replace(MIXED, unsigned_keys=())
        assert client.process(MODULO, batch).values.tolist() == MIXED_REMAINDERS
    assert [batch.unsigned_keys for batch in MIXED.to_dict().values()] == [(), ("user",)]


def test_a_shard_has_the_marks_of_its_own_keys(client):
    plan = sp.Plan().partition(2, "modulo", placement={"user": [1]})
    assert [shard.unsigned_keys for shard in client.process(plan, MIXED)] == [(), ("user",)]


def test_merging_signed_with_unsigned_ids_needs_clear_top_bits(client):
    signed, small, large = (
        sp.Batch(["user"], [1], np.array(ids, dtype))
        for ids, dtype in (([1], np.int64), ([2], np.uint64), (IDS[:1], np.uint64))
    )
    assert client.process(sp.Plan().merge(), [signed, small]).values.tolist() == [1, 2]
    with pytest.raises(sp.InvalidInput, match="top bit set"):
        client.process(sp.Plan().merge(), [signed, large])


def test_an_empty_unsigned_batch_merges_with_int32(client):
    batches = [
        sp.Batch(["a"], [0], np.array([], np.uint64)),
        sp.Batch(["a"], [1], np.array([7], np.int32)),
    ]
    assert client.process(sp.Plan().merge(), batches).values.tolist() == [7]


def test_unsigned_keys_must_be_keys():
    with pytest.raises(sp.InvalidInput, match="unsigned_keys names 'b'"):
        sp.Batch(["a"], [1], [1], unsigned_keys=["b"])


def test_from_dense_gives_each_sample_a_row_of_its_array():
    history = np.array([[7, 4], [8, 5], [0, 6]], np.int16).T
    batch = sp.Batch.from_dense({"history": history, "ad": np.array([1, 2], np.int32)})
    assert batch == sp.Batch(["history", "ad"], [3, 3, 1, 1], [7, 8, 0, 4, 5, 6, 1, 2])
    assert batch.values.dtype == np.int32
    assert sp.Batch.from_dense({"a": np.zeros((2, 0), int)}) == sp.Batch(["a"], [0, 0], [])


def test_from_dense_takes_tensors():
    tensor = pytest.importorskip("torch").tensor([[1, 2], [3, 4]])
    assert sp.Batch.from_dense({"a": tensor.T}) == sp.Batch(["a"], [2, 2], [1, 3, 2, 4])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([[1]], "arrays has type list"),
        ({"a": [[1]], "b": [[1], [2]]}, r"arrays\['b'\] has 2 rows; expected the 1 of 'a'"),
        ({"a": np.ones((1, 1))}, r"arrays\['a'\] has dtype float64"),
        ({"a": [[[1]]]}, r"has shape \(1, 1, 1\); expected \[B, L\]"),
        ({"a": [[1], [1, 2]]}, "is not usable as an array"),
    ],
)
def test_from_dense_rejects_an_unusable_array_by_name(arrays, message):
    with pytest.raises(sp.InvalidInput, match=message):
        sp.Batch.from_dense(arrays)
