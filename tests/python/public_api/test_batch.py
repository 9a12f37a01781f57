"""A batch takes input in any form, and rejects conversions that would change it."""

import dataclasses
import pickle

import numpy as np
import pytest

import sparseprep as sp

IDS = [5, 0, 127, 9]


class ArrayLike:
    """An array of another library, which implements only `__array__`."""

    def __array__(self, dtype=None, copy=None):
        return np.array(IDS, np.int32)


def make_batch(**fields):
    return sp.Batch(**{"keys": ["a", "b"], "lengths": [1, 0, 2, 1], "values": IDS} | fields)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        pytest.param(IDS, np.int64, id="list"),
        pytest.param(tuple(IDS), np.int64, id="tuple"),
        pytest.param(list(np.array(IDS, np.int32)), np.int64, id="list of int32"),
        pytest.param([np.uint64(5), 0, np.int8(127), 9], np.int64, id="mixed list"),
        pytest.param(ArrayLike(), np.int32, id="__array__"),
        pytest.param(np.repeat(IDS, 2)[::2], np.int64, id="strided"),
        pytest.param(np.array(IDS[::-1])[::-1], np.int64, id="reversed"),
        pytest.param(
            np.frombuffer(b"\0" + np.array(IDS).tobytes(), np.int64, offset=1),
            np.int64,
            id="misaligned and read-only",
        ),
        *(pytest.param(np.array(IDS, d), np.int32, id=d) for d in ("i1", "u1", ">i2", "u2", ">i4")),
        *(pytest.param(np.array(IDS, d), np.int64, id=d) for d in ("u4", "u8", ">i8", "q", "O")),
    ],
)
def test_ids_in_any_form_round_trip(client, values, dtype):
    result = client.process(sp.Plan(), make_batch(values=values))
    assert result.values.tolist() == IDS
    assert result.values.dtype == dtype


@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(lambda ids: ids.repeat_interleave(2)[::2], id="strided"),
        pytest.param(lambda ids: ids.repeat(3, 1).T[:, 1], id="column"),
        pytest.param(lambda ids: ids.to_sparse(), id="sparse"),
    ],
)
def test_torch_tensors_of_any_layout_are_accepted(layout):
    torch = pytest.importorskip("torch")
    batch = make_batch(
        lengths=torch.tensor([[1, 2], [0, 1]], dtype=torch.uint8).T,
        values=layout(torch.tensor(IDS)),
        weights=layout(torch.tensor(IDS, dtype=torch.bfloat16)),
    )
    assert batch == make_batch(weights=IDS)


def test_torch_tensors_that_need_a_lossy_conversion_are_rejected():
    torch = pytest.importorskip("torch")
    with pytest.raises(sp.InvalidInput, match="values has dtype float32"):
        make_batch(values=torch.ones(4))
    with pytest.raises(sp.InvalidInput, match=r"weights .* no gradient .* \.detach\(\)"):
        make_batch(weights=torch.ones(4, requires_grad=True))


def test_native_arrays_are_not_copied():
    values = np.array(IDS, np.int32)
    assert np.shares_memory(make_batch(values=values).values, values)


def test_two_dimensional_fields_are_read_by_key_whatever_their_layout():
    table = np.asfortranarray([[1, 0], [2, 1]])
    assert make_batch(lengths=table).lengths.tolist() == [1, 0, 2, 1]


def test_flat_inverse_indices_get_a_row_per_key():
    batch = make_batch(strides=[2, 2], inverse_indices=[0, 1, 1, 1, 0, 0])
    assert batch.inverse_indices.tolist() == [[0, 1, 1], [1, 0, 0]]


def test_weights_become_float32():
    weights = make_batch(weights=np.array([0.1, 2, -np.inf, 1e-60])).weights
    assert weights.dtype == np.float32
    assert weights.tolist() == [float(np.float32(0.1)), 2, -np.inf, 0]


@pytest.mark.parametrize(
    ("fields", "batch_size"),
    [
        ({}, 2),
        ({"strides": [1, 3]}, 3),
        ({"strides": [[1, 0], [1, 2]]}, 3),
        ({"strides": [2, 2], "inverse_indices": [[0] * 5, [1] * 5]}, 5),
        ({"lengths": [], "values": []}, 0),
        ({"keys": [], "lengths": [], "values": []}, 0),
    ],
)
def test_batch_size_is_derived(fields, batch_size):
    assert make_batch(**fields).batch_size == batch_size


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"values": np.array(IDS, float)}, "values has dtype float64"),
        ({"values": [5, 0.5, 1, 2]}, r"values\[1\] is 0.5"),
        ({"values": [5, None, 1, 2]}, r"values\[1\] is None"),
        ({"values": ["5"]}, r"values\[0\] is '5'"),
        ({"values": [0, 2**64]}, rf"values\[1\] is {2**64}"),
        ({"values": [-1, 2**63]}, r"values\[0\] is -1, which does not fit in uint64"),
        ({"values": [2**70]}, rf"values\[0\] is {2**70}"),
        ({"values": [[5, 0], [1, 2]]}, r"values has shape \(2, 2\)"),
        ({"values": None}, "values has type NoneType"),
        ({"lengths": [[1], [2, 1]]}, "lengths is not usable"),
        ({"lengths": np.ones((3, 2), int)}, r"lengths has shape \(3, 2\).* 2 keys"),
        ({"strides": [1.5, 2]}, r"strides\[0\] is 1.5"),
        ({"weights": [1e300] * 4}, "weights .* float32"),
        ({"weights": [1j] * 4}, "weights has dtype complex"),
        ({"batch_size": 2.5}, "batch_size is 2.5"),
        ({"batch_size": True}, "batch_size is True"),
        ({"keys": "ab"}, "keys is 'ab'"),
        ({"keys": ["a", 7]}, "keys must be names"),
    ],
)
def test_unusable_input_is_rejected_by_field(fields, message):
    with pytest.raises(sp.InvalidInput, match=message):
        make_batch(**fields)


def test_batches_pickle_and_compare_by_value():
    batch = make_batch(weights=[1, 2, 3, 4], strides=[1, 3])
    assert pickle.loads(pickle.dumps(batch)) == batch
    assert batch != make_batch(strides=[1, 3])
    assert make_batch() != make_batch(keys=["b", "a"])


def test_replace_makes_a_changed_copy():
    assert dataclasses.replace(make_batch(), weights=[1, 2, 3, 4]) == make_batch(
        weights=[1, 2, 3, 4]
    )


def test_a_batch_prints_its_fields_and_truncates_long_ones():
    assert repr(sp.Batch(["a"], [1000], range(1000))) == (
        "Batch(keys=['a'], lengths=[1000], values=[0, 1, 2, 3, 4, 5, 6, 7, ... 992 more], "
        "batch_size=1)"
    )


def test_a_set_of_keys_is_rejected_where_order_matters():
    with pytest.raises(sp.InvalidInput, match="keys is a set"):
        sp.Batch({"a", "b"}, [0, 0], [])
    with pytest.raises(sp.InvalidInput, match="keys is a set"):
        sp.Plan().select(frozenset("ab"))
    assert sp.Batch({"b": 1, "a": 2}.keys(), [0, 0], []).keys == ["b", "a"]


@pytest.mark.parametrize("field", ["lengths", "values", "weights"])
def test_masked_elements_are_rejected(field):
    fields = {"keys": ["a"], "lengths": [1, 1], "values": [1, 1], "weights": [1, 1]}
    assert sp.Batch(**fields | {field: np.ma.array([1, 1], mask=False)}) == sp.Batch(**fields)
    with pytest.raises(sp.InvalidInput, match=f"{field} has masked elements"):
        sp.Batch(**fields | {field: np.ma.array([1, 1], mask=[False, True])})


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("empty_dtype", [None, "float32", "float64", "object", "int32", "int64"])
@pytest.mark.parametrize("index", [0, 1])
def test_a_batch_without_ids_merges_with_ids_of_either_dtype(client, dtype, empty_dtype, index):
    batches = [sp.Batch(["a"], [1], np.array([4], dtype))]
    batches.insert(index, sp.Batch(["a"], [0], np.array([], empty_dtype) if empty_dtype else []))
    result = client.process(sp.Plan().merge(), batches)
    assert (result.values.dtype, result.values.tolist()) == (dtype, [4])
    assert result.lengths.tolist() == [index, 1 - index]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_an_empty_tensor_merges_with_int32_ids(client, dtype):
    torch = pytest.importorskip("torch")
    empty = sp.Batch(["a"], [0], torch.tensor([], dtype=getattr(torch, dtype)))
    (result,) = client.map(sp.Plan().merge(), [[empty, sp.Batch(["a"], [1], np.int32([4]))]])
    assert result.values.dtype == np.int32


def test_batches_without_ids_keep_an_explicit_dtype_and_weights(client):
    batches = [sp.Batch(["a"], [0], []), sp.Batch(["a"], [0], np.int32([]), weights=[])]
    result = client.process(sp.Plan().merge(), batches)
    assert (result.values.dtype, result.weights.dtype) == (np.int32, np.float32)


@pytest.mark.parametrize(("empty_weights", "weights"), [(None, [0.5]), ([], None)])
def test_a_batch_without_ids_has_weights_only_if_the_others_do(client, empty_weights, weights):
    batches = [sp.Batch(["a"], [0], [], empty_weights), sp.Batch(["a"], [1], [4], weights)]
    assert client.process(sp.Plan().merge(), batches)[0] == sp.Batch(["a"], [0, 1], [4], weights)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (sp.Batch(["a"], [1], np.int32([4]), [1]), "int32"),
        (sp.Batch(["a"], [1], [4]), "no weights"),
        (sp.Batch(["a"], [0], [], [1]), "1 weights"),
    ],
)
def test_nonempty_batches_that_differ_in_dtype_or_weights_are_rejected(client, other, message):
    batches = [sp.Batch(["a"], [1], [4], [1]), sp.Batch(["a"], [0], []), other]
    with pytest.raises(sp.InvalidInput, match=message):
        client.process(sp.Plan().merge(), batches)


def test_a_key_selects_views_of_its_rows():
    batch = make_batch(weights=[1, 2, 3, 4])
    assert batch["a"] == sp.Batch(["a"], [1, 0], [5], [1])
    assert batch[np.str_("b")] == sp.Batch(["b"], [2, 1], [0, 127, 9], [2, 3, 4])
    for field in ("lengths", "values", "weights"):
        assert np.shares_memory(getattr(batch["b"], field), getattr(batch, field))
    assert repr(batch["a"]) == (
        "Batch(keys=['a'], lengths=[1, 0], values=[5], weights=[1.0], batch_size=2)"
    )


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({}, id="fixed"),
        pytest.param({"strides": [1, 3]}, id="broadcast"),
        pytest.param({"strides": [[1, 0], [1, 2]]}, id="ranks"),
        pytest.param({"strides": [0, 4]}, id="no rows"),
        pytest.param({"strides": [3, 1], "inverse_indices": [[2, 0], [0, 0]]}, id="inverse"),
        pytest.param({"inverse_indices": [[1, 1], [1, 0]]}, id="inverse without strides"),
        pytest.param({"lengths": [], "values": [], "weights": []}, id="no samples"),
    ],
)
def test_a_key_equals_the_select_stage(client, fields):
    batch = make_batch(**{"weights": [1, 2, 3, 4]} | fields)
    (shard,) = client.process(sp.Plan(), batch, offsets=True)
    for key in batch.keys:
        (expected,) = client.process(sp.Plan().select([key]), batch, offsets=True)
        assert client.process(sp.Plan(), batch[key], offsets=True)[0] == expected
        assert shard[key] == shard.to_dict()[key] == expected


def test_a_broadcast_key_keeps_the_batch_size(client):
    key = make_batch(strides=[1, 3])["a"]
    assert client.process(sp.Plan().expand(), key)[0] == sp.Batch(["a"], [1, 1, 1], [5, 5, 5])


@pytest.mark.parametrize("offsets", [False, True])
def test_a_key_of_a_shard_has_its_positions(client, offsets):
    plan = sp.Plan({"a": 200, "b": 200}).partition(2, positions=True, placement={"a": [0]})
    first, second = client.process(plan, make_batch(), offsets=offsets)
    assert (first["b"].values.tolist(), first["b"].positions.tolist()) == ([0, 9], [0, 0])
    assert (second["b"].values.tolist(), second["b"].positions.tolist()) == ([27], [1])
    assert ("a" in first, "a" in second) == (True, False)


def test_a_lookup_sees_changes_to_the_arrays():
    batch = make_batch()
    assert batch["a"].values.tolist() == [5]
    batch.lengths[:] = [2, 1, 1, 0]
    assert batch["a"].values.tolist() == [5, 0, 127]


def test_to_dict_has_every_key_in_order():
    keys = [f"key{index}" for index in range(3000, 0, -1)]
    lengths = np.arange(6000) % 5
    batch = sp.Batch(keys, lengths, np.repeat(np.arange(6000) // 2, lengths))
    by_key = batch.to_dict()
    assert list(by_key) == keys
    for index, each in enumerate(by_key.values()):
        assert each.values.tolist() == [index] * lengths[2 * index : 2 * index + 2].sum()
    assert sp.Batch([], [], []).to_dict() == {}


def test_a_missing_key_is_named():
    with pytest.raises(KeyError, match=r"no key 'c'; its keys are \['a', 'b'\]"):
        make_batch()["c"]
    assert [key in make_batch() for key in ("a", "c", 0, np.zeros(2))] == [True] + [False] * 3


@pytest.mark.parametrize("index", [0, slice(1), ["a"], b"a"])
def test_an_index_that_is_not_a_name_is_rejected(index):
    with pytest.raises(TypeError, match="indexed by a key's name"):
        make_batch()[index]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"lengths": [1, 0, 3]}, "lengths has 3 entries; expected 2"),
        ({"lengths": [1, 0, 2, 2]}, "lengths add up to 5, but values has 4"),
        ({"lengths": [3, -2, 2, 1]}, r"lengths\[1\] is negative"),
        ({"weights": [1]}, "lengths add up to 4, but weights has 1"),
        ({"strides": [1, 2]}, "lengths has 4 entries; expected 3"),
        ({"strides": [4]}, "strides has 1 entries; expected 2"),
        ({"strides": [-1, 5]}, "strides has the negative row count -1"),
        ({"inverse_indices": [0, 0, 0]}, r"inverse_indices has shape \(3,\)"),
        ({"keys": ["a", "a"]}, "keys has 'a' more than once"),
    ],
)
def test_a_lookup_in_an_inconsistent_batch_is_rejected(fields, message):
    with pytest.raises(sp.InvalidInput, match=message):
        make_batch(**fields)["a"]
    with pytest.raises(sp.InvalidInput, match=message):
        make_batch(**fields).to_dict()


def test_a_batch_is_not_a_sequence(client):
    batch = make_batch()
    with pytest.raises(TypeError, match="not iterable"):
        iter(batch)
    array = np.array([batch, batch])
    assert array.shape == (2,)
    assert array[0] is batch
    with pytest.raises(sp.InvalidInput, match="iterable has type Batch"):
        client.map(sp.Plan(), batch)
    (result,) = client.map(sp.Plan(), [(batch, {"raw": batch})])
    assert result.extra["raw"] == batch
    assert not np.shares_memory(result.extra["raw"].values, batch.values)


def test_torch_does_not_take_a_batch_apart():
    data = pytest.importorskip("torch.utils.data")
    batch = make_batch()
    assert data.default_convert([batch])[0] is batch
    assert data._utils.pin_memory.pin_memory([batch])[0] is batch
    with pytest.raises(TypeError, match="default_collate: batch must contain"):
        data.default_collate([batch])


def test_pin_memory_must_be_a_boolean():
    pytest.importorskip("torchrec")
    with pytest.raises(sp.InvalidInput, match="pin_memory is 'no'"):
        make_batch().to_kjt(pin_memory="no")


def test_consecutive_batches_with_equal_keys_have_independent_lists():
    first = sp.Batch(["a", "b"], [], [])
    first.keys.reverse()
    second = sp.Batch(["a", "b"], [], [])
    second.keys.clear()
    assert sp.Batch(["a", "b"], [], []).keys == ["a", "b"]
    assert first.keys == ["b", "a"]
    with pytest.raises(sp.InvalidInput, match="keys must be names"):
        sp.Batch([np.array(["a", "a"]), "b"], [], [])


def test_keys_are_plain_strings_whatever_batch_came_before():
    class Key(str):
        pass

    for keys in (["a", Key("b")], ["a", "b"], [Key("a"), Key("b")], [Key("c"), "d"]):
        batch = sp.Batch(keys, [0, 0], [])
        assert batch.keys == keys
        assert [type(key) for key in batch.keys] == [str, str]
