"""Each feature's ids. Checkpoints depend on them, so never change an expected value."""

import itertools
import math
import pickle
import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import xxhash

import sparseprep as sp
from extract.helpers import convert_rows, extract_rows, hash_text, list_rows

NAN = math.nan


@pytest.mark.parametrize(
    ("feature", "column", "expected"),
    [
        (
            sp.Text(),
            ["a", None, "", "música"],
            [[0xE6C632B61E964E1F], [], [], [0x7A4CFE5327E025E7]],
        ),
        (sp.Text(), [[b"item_123456789", None], None], [[0xB0F70D17700B87A1], []]),
        (sp.Text(), ["x" * 200, "x" * 300], [[0x50EF124FB1E4DE53], [0xA5D1B4607DC83554]]),
        (
            sp.Text("|"),
            ["jazz|a", "|jazz|"],
            [[0xD508DA6136A5B2F2, 0xE6C632B61E964E1F], [0xD508DA6136A5B2F2]],
        ),
        (sp.Hex(), ["00C0ffee", "0x1f", "", "f" * 16], [[0xC0FFEE], [31], [], [2**64 - 1]]),
        (sp.Hex(), [NAN], [[]]),
        (sp.Ids(), pa.array([2**63 + 9, None], pa.uint64()), [[2**63 + 9], []]),
        (sp.Ids(), pa.array([Decimal(2**64 - 1)], pa.decimal128(20, 0)), [[2**64 - 1]]),
        (sp.Ids(), [[1, None, -2], []], [[1, 2**64 - 2], []]),
        (sp.Ids(), [True, False], [[1], [0]]),
        (sp.Ids(), [196.0, NAN], [[196], []]),
        (sp.Buckets([1, 10]), [0.5, 1.0, 10.0, NAN], [[0], [1], [2], []]),
        (sp.Vocabulary(["m", "f"]), ["f", "x", None], [[1], [2], []]),
        (sp.Vocabulary([2**64 - 1, 7]), pa.array([7, 2**64 - 1, 8], "uint64"), [[1], [0], [2]]),
    ],
)
def test_a_feature_gives_its_pinned_ids(client, feature, column, expected):
    assert extract_rows(client, feature, column) == expected


def test_a_cross_gives_its_pinned_ids(client):
    table = pa.table({"u": [5], "i": [-9]} | {name: [n] for n, name in enumerate("abcde", 1)})
    plan = sp.Plan().extract({"ui": sp.Cross(["u", "i"], salt=3), "all": sp.Cross(list("abcde"))})
    assert list_rows(client.process(plan, table)) == [[0x52AD63DEB64BDB2D], [0xBC50EBD6BC8FA148]]


def test_text_equals_xxhash_at_every_length(client):
    rng = np.random.default_rng(0)
    values = [rng.bytes(size) for size in [*range(1, 300), 1024, 1025, 5000]]
    expected = [[xxhash.xxh3_64_intdigest(value)] for value in values]
    assert extract_rows(client, sp.Text(), values) == expected


@pytest.mark.parametrize("separator", ["|", "ab", "é"])
def test_a_separator_splits_as_python_does(client, separator):
    rng = np.random.default_rng(0)
    values = ["".join(rng.choice(list("ab|é"), size)) for size in rng.integers(40, size=200)]
    expected = convert_rows([value.split(separator) for value in values], hash_text)
    assert extract_rows(client, sp.Text(separator), values) == expected


def test_hex_equals_the_rule_of_torchrecs_criteo_loader(client):
    rng = np.random.default_rng(0)
    digits = list("0123456789abcdefABCDEF")
    values = ["".join(rng.choice(digits, size)) for size in list(range(1, 17)) * 20]
    assert extract_rows(client, sp.Hex(), values) == [[int(value, 16)] for value in values]


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int64", "uint8"])
@pytest.mark.parametrize("boundary_count", [0, 1, 7, 100])
def test_buckets_equal_searchsorted(client, dtype, boundary_count):
    rng = np.random.default_rng(0)
    boundaries = np.sort(rng.integers(500, size=boundary_count) / 10)
    values = np.concatenate([rng.random(200) * 60, boundaries]).astype(dtype)
    expected = np.searchsorted(boundaries, values, side="right")
    assert extract_rows(client, sp.Buckets(boundaries), values) == expected[:, None].tolist()


def test_a_cross_equals_xxh64_of_each_combination(client):
    users, sites, tags = [5, -6, None], ["ff", "0x10", "1"], ["a|b|c", "d", "e"]
    items = [[8, None, -9], [], [1]]
    cross = sp.Cross(["user", "site", "items", sp.Text("|", column="tags")], salt=2**64 - 1)
    table = pa.table({"user": users, "site": sites, "items": items, "tags": tags})

    result = client.process(sp.Plan().extract({"site": sp.Hex(), "cross": cross}), table)

    inputs = zip(
        convert_rows(users, lambda value: value % 2**64),
        convert_rows(sites, lambda value: int(value, 16)),
        convert_rows(items, lambda value: value % 2**64),
        convert_rows([row.split("|") for row in tags], hash_text),
        strict=True,
    )
    assert list_rows([result[0]["cross"]]) == [
        [
            xxhash.xxh64_intdigest(struct.pack("<4Q", *ids), seed=2**64 - 1)
            for ids in itertools.product(*row)
        ]
        for row in inputs
    ]


def test_features_default_to_the_column_of_their_key(client):
    table = pa.table({"a": [1], "b": ["f"], "c": [3]})
    features = {"first": "c", "a": sp.Ids(), "second": sp.Hex(column="b")}
    assert list_rows(client.process(sp.Plan().extract(features), table)) == [[3], [1], [15]]
    assert list_rows(client.process(sp.Plan().extract(["c", "a"]), table)) == [[3], [1]]
    implicit, explicit = (
        client.process(sp.Plan().extract({"b": sp.Cross(["a", sp.Hex(column=name)])}), table)
        for name in (None, "b")
    )
    assert implicit[0] == explicit[0]


def test_weights_come_from_a_map_or_a_column(client):
    scores = pa.array([[(7, 0.5), (9, 2.0)], []], pa.map_(pa.int64(), pa.float32()))
    table = pa.table({"map": scores, "ad": [None, 4], "bid": [None, 3], "user": [1, 2]})
    result = client.process(sp.Plan().extract(weights={"ad": "bid"}), table)
    assert list_rows(result) == [[7, 9], [], [], [4], [1], [2]]
    assert result.weights.tolist() == [0.5, 2, 3, 1, 1]


def test_a_null_removes_its_position_from_aligned_keys(client):
    table = pa.table({"item": [[1, None, 3]], "time": [[10, 20, None]]})
    plan = sp.Plan(aligned=[["item", "time"]]).extract()
    assert list_rows(client.process(plan, table)) == [[1], [10]]


def test_key_health_is_reported_on_request(client):
    table = pa.table({"tags": [["a", "x", None, "b"], None], "items": [[0, 1, 2, 3], [0, 0]]})
    plan = sp.Plan().extract({"tags": sp.Vocabulary(["a", "b"]), "items": sp.Ids()})
    plan = plan.drop([0], ["items"]).truncate(2)
    assert client.process(plan, table).health.keys == {}
    (mapped,) = client.map(plan, [table], key_health=True)
    for result in client.process(plan, table, key_health=True), mapped:
        assert result.health.keys == {
            "tags": sp.KeyHealth(ids=2, nulls=2, unknown_tokens=1, ids_dropped=0, ids_truncated=1),
            "items": sp.KeyHealth(ids=2, nulls=0, unknown_tokens=0, ids_dropped=3, ids_truncated=1),
        }


@pytest.mark.parametrize(
    ("feature", "column", "value"),
    [
        (sp.Hex(), ["ff", "zz"], "zz"),
        (sp.Hex(), [None, 9929967.0], "9929967"),
        (sp.Text(), [None, 9929967], "9929967"),
        (sp.Ids(), [1.0, float(2**60)], "1.?152921504606"),
        (sp.Ids(), ["", "09929967"], "09929967"),
    ],
)
def test_an_invalid_value_is_rejected_with_its_column_and_row(client, feature, column, value):
    with pytest.raises(sp.InvalidInput, match=f'table 0, column "x", row 1: .*{value}') as failure:
        extract_rows(client, feature, column)
    assert (failure.value.batch, failure.value.key, failure.value.row) == (0, "x", 1)


def test_features_take_arrays_and_compare_by_value():
    assert sp.Buckets(np.array([1, 2.5], np.float32)) == sp.Buckets(iter([1, Decimal("2.5")]))
    assert sp.Vocabulary(np.array(["a", "b"])) == sp.Vocabulary(pa.array(["a", "b"]))
    assert sp.Vocabulary(np.array([2**64 - 1], np.uint64)) == sp.Vocabulary([-1])
    assert sp.Text() != sp.Text(column="a") != sp.Hex(column="a")
    assert pickle.loads(pickle.dumps(sp.Cross(["a", "b"]))) in {sp.Cross(["a", "b"])}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sp.Text(""), "separator is ''"),
        (lambda: sp.Text(b"|"), "separator is b'|'; expected a str"),
        (lambda: sp.Ids(column=0), "column is 0; expected a str"),
        (lambda: sp.Buckets(3), "boundaries is 3; expected a list"),
        (lambda: sp.Buckets([1, "2"]), r"boundaries\[1\] is '2'"),
        (lambda: sp.Buckets([10**400]), r"boundaries\[0\] is .*; expected a float64"),
        (lambda: sp.Buckets(np.eye(2)), r"boundaries has shape \(2, 2\)"),
        (lambda: sp.Vocabulary({"a", "b"}), "tokens is a set, whose order is undefined"),
        (lambda: sp.Vocabulary({"a": 1}), "tokens is {'a': 1}; expected a list"),
        (lambda: sp.Vocabulary("ab"), "tokens is 'ab'; expected a list"),
        (lambda: sp.Vocabulary([1, "a"]), r"tokens\[1\] is 'a'; expected an integer"),
        (lambda: sp.Vocabulary(["a", None]), "tokens must be names"),
        (lambda: sp.Vocabulary([2**64]), r"tokens\[0\] is .* int64 or uint64"),
        (lambda: sp.Cross(["a"]), "a cross needs at least 2"),
        (lambda: sp.Cross({"a", "b"}), "keys is a set"),
        (lambda: sp.Cross(["a", 1]), r"keys\[1\] is 1; expected a name, or a feature"),
        (lambda: sp.Plan().extract({"a": sp.Hex}), r"features\['a'\] is <class"),
        (lambda: sp.Plan().extract({"a", "b"}), "features is a set"),
        (lambda: sp.Plan().extract([]), "features is empty"),
        (lambda: sp.Plan().extract(weights={"a": 1}), r"weights\['a'\] is 1"),
    ],
)
def test_an_invalid_argument_is_rejected_by_name(build, message):
    with pytest.raises(sp.InvalidInput, match=message):
        build()


@pytest.mark.parametrize("size", [3, 8, 9, 12, 13, 16, 17])
@pytest.mark.parametrize("string_type", [pa.string(), pa.large_string(), pa.string_view()])
def test_text_of_one_size_equals_xxh3(client, size, string_type):
    rng = np.random.default_rng(size)
    strings = [rng.bytes(size).hex()[:size] for _ in range(1100)]
    rows = extract_rows(client, sp.Text(), pa.array(strings, string_type))
    assert rows == convert_rows(strings, hash_text)


def test_an_unsigned_input_without_ids_leaves_a_merged_key_signed(client):
    tables = [pa.table({"a": [-1]}), pa.table({"a": pa.array([None], pa.uint64())})]
    batches = [sp.Batch(["a"], [1], [-1]), sp.Batch(["a"], [0], np.array([], np.uint64))]
    plan = sp.Plan({"a": 1000})
    for merged, inputs in ((plan.extract().merge(), tables), (plan.merge(), batches)):
        for prefix in (merged, merged.drop([5])):
            assert client.process(prefix.hash(method="modulo"), inputs).values.tolist() == [999]


def test_the_fields_of_map_entries_may_be_in_either_order(client):
    table = pa.table({"x": [[{"value": 0.5, "key": 7}]]})
    result = client.process(sp.Plan().extract(), table)
    assert (result.values.tolist(), result.weights.tolist()) == ([7], [0.5])


def test_a_cross_with_an_all_null_column_aligns_with_empty_lists(client):
    table = pa.table({"user": [1], "history": [None], "time": pa.array([[]], pa.list_(pa.int64()))})
    features = {"cross": sp.Cross(["user", "history"]), "time": sp.Ids()}
    plan = sp.Plan(aligned=[["cross", "time"]]).extract(features)
    assert list_rows(client.process(plan, table)) == [[], []]
