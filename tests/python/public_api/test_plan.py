"""Building, comparing, printing and storing a `Plan`."""

import json
import math
import pickle

import numpy as np
import pyarrow as pa
import pytest

import harness
import sparseprep as sp
from sparseprep import _messages_pb2 as pb

# Users keep such documents with their checkpoints, so never change this file or its results.
STORED_PLAN_PATH = harness.ROOT / "tests/stored/plan_v1.json"
STORED_PLAN = (
    sp.Plan({"history": 1000, "广告": 10, "user": 2**63 - 1})
    .merge(pad_to=3)
    .select({"history": "clicks", "广告": "ad", "user": "user"})
    .truncate({"history": 2}, "last")
    .hash(["history"], salt=2**64 - 1)
    .bounds("drop")
    .dedup([["history", "user"]])
    .expand()
    .partition(2, boundaries={"广告": [0, 4, 10]}, keep_ids=["user"], positions=True)
)
STORED_PLAN_BATCH = sp.Batch(
    ["user", "clicks", "ad"], [1, 3, 2, 1], [2**62 + 1, 7, 8, 9, 3, 10, 6], strides=[1, 1, 2]
)
STORED_TABLE_PLAN_PATH = harness.ROOT / "tests/stored/plan_v2.json"
STORED_TABLE_PLAN = (
    sp.Plan({"site": 1000, "items": 1000, "price": 5, "cross": 1000}, aligned=[["items", "time"]])
    .extract(
        {
            "site": sp.Hex(column="host"),
            "items": sp.Text("|"),
            "time": sp.Ids(),
            "price": sp.Buckets([-math.inf, 0.1, 1e300]),
            "genre": sp.Vocabulary(["drama", "喜剧"]),
            "device": sp.Vocabulary([2**64 - 1, 7]),
            "cross": sp.Cross(["site", sp.Ids(column="device")], salt=2**64 - 1),
        },
        weights={"site": "price"},
    )
    .merge()
    .drop([0, 2**63], keys=["time"])
    .hash(["site", "items", "cross"], salt={"items": 2**63}, reserve=1)
    .bounds(keys=["price"])
    .dedup(keys=["genre"])
    .unique([["site", "items"]], keys=["site", "items"])
)

PLANS = [
    sp.Plan(),
    sp.Plan({"": 0, 'é"\\\n\0😀': -(2**63), "padTo": 2**53 + 1}),
    sp.Plan().merge().expand().dedup().hash().bounds().truncate({}).select([]).partition(0),
    sp.Plan().merge(pad_to=0).truncate(0).hash([]).dedup([[]]),
    sp.Plan().select(["b", "a"]).hash(["b", "a"], "modulo").bounds("zero"),
    sp.Plan().partition(2, keep_ids=["b", "a"], boundaries={"a": []}),
    sp.Plan().partition(
        4,
        "modulo",
        out_of_range="spread",
        total_blocks={"b": 8, "a": 4},
        placement={"a": [3, 0]},
        keep_ids=True,
        permutation=True,
        data_parallel=["b", "a"],
    ),
    STORED_PLAN,
    STORED_TABLE_PLAN,
]


def test_adding_a_stage_leaves_the_plan_unchanged():
    base = sp.Plan({"a": 10}).merge()
    assert base.partition(2) != base
    assert base.expand() == sp.Plan({"a": 10}).merge().expand()


def test_equal_plans_serialize_identically_for_any_dict_order():
    tables = {f"key{i}": 100 + i for i in range(50)}
    assert sp.Plan(tables).serialized == sp.Plan(dict(reversed(tables.items()))).serialized


def test_numpy_numbers_and_arrays_are_accepted():
    plan = sp.Plan({"a": np.int32(9)}).partition(np.int64(2), boundaries={"a": np.array([0, 4, 9])})
    assert plan == sp.Plan({"a": 9}).partition(2, boundaries={"a": [0, 4, 9]})


def test_names_may_be_any_iterable():
    names = np.array(["a", "b"])
    plan = sp.Plan().select(iter(names)).hash(names).dedup(np.array([names]))
    assert plan == sp.Plan().select(["a", "b"]).hash(["a", "b"]).dedup([["a", "b"]])


def test_plans_pickle_and_hash():
    plan = sp.Plan({"a": 10}).merge(pad_to=0).partition(2, "modulo")
    assert pickle.loads(pickle.dumps(plan)) in {plan}


def test_a_plan_unpickles_in_another_interpreter():
    source = f"import pickle; print(ascii(pickle.loads({pickle.dumps(STORED_PLAN)}).to_json()))"
    assert harness.run_python(source).strip() == ascii(STORED_PLAN.to_json())


def test_a_plan_prints_its_stages():
    plan = sp.Plan({"a": 10, "b": 5}).expand().partition(2)
    assert repr(plan) == "<Plan for 2 tables: expand(), partition(shards: 2)>"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sp.Plan({"a": 1e6}), r"tables\['a'\] is 1000000.0"),
        (lambda: sp.Plan({"a": 2**63}), r"tables\['a'\] is .* int64"),
        (lambda: sp.Plan([10]), "tables has type list"),
        (lambda: sp.Plan().merge(pad_to="8"), "pad_to is '8'"),
        (lambda: sp.Plan().partition(2.0), "shards is 2.0"),
        (lambda: sp.Plan().partition(2, by="hash"), "by is 'hash'; expected 'block' or 'modulo'"),
        (lambda: sp.Plan().partition(2, out_of_range="drop"), "out_of_range is 'drop'"),
        (lambda: sp.Plan().partition(2, boundaries={"a": [0, 0.5]}), r"boundaries\['a'\]\[1\]"),
        (lambda: sp.Plan().partition(2, placement={"a": 1}), r"placement\['a'\] has type int"),
        (lambda: sp.Plan().partition(2, placement=[0]), "placement has type list"),
        (lambda: sp.Plan().partition(2, keep_ids="ad"), "keep_ids is 'ad'; expected a list"),
        (lambda: sp.Plan().partition(2, keep_ids={"a": False}), "keep_ids is a dict"),
        (lambda: sp.Plan().partition(2, keep_ids=2), "keep_ids is 2"),
        (lambda: sp.Plan().partition(2, positions=["a"]), r"positions is \['a'\]"),
        (lambda: sp.Plan().partition(2, permutation="no"), "permutation is 'no'"),
        (lambda: sp.Plan().partition(2, data_parallel=True), "data_parallel is True"),
        (lambda: sp.Plan().select({"a": 1}), "the values of keys must be names"),
        (lambda: sp.Plan().dedup(["a", "b"]), "each of groups is 'a'; expected a list of names"),
        (lambda: sp.Plan().dedup(2), "groups is 2"),
        (lambda: sp.Plan().select("ad"), "keys is 'ad'; expected a list of names"),
        (lambda: sp.Plan().select([1]), "keys must be names"),
        (lambda: sp.Plan().truncate(2.5), "limit is 2.5"),
        (lambda: sp.Plan().truncate({"a": None}), r"limit\['a'\] is None"),
        (lambda: sp.Plan().truncate(2, "end"), "keep is 'end'; expected 'first' or 'last'"),
        (lambda: sp.Plan().hash("ad"), "keys is 'ad'"),
        (lambda: sp.Plan().hash(method="md5"), "method is 'md5'"),
        (lambda: sp.Plan().hash(salt=-1), "salt is -1, .* uint64"),
        (lambda: sp.Plan().hash(salt=2**64), "salt is .* uint64"),
        (lambda: sp.Plan().hash(salt={"a": -1}), r"salt\['a'\] is -1"),
        (lambda: sp.Plan().drop(0), "ids is 0; expected a list"),
        (lambda: sp.Plan().drop([2**64]), r"ids\[0\] is .* int64 or uint64"),
        (lambda: sp.Plan(aligned=["a", "b"]), "each of aligned is 'a'"),
        (lambda: sp.Plan().unique(keys="ad"), "keys is 'ad'"),
        (lambda: sp.Plan().bounds("clip"), "on_error is 'clip'"),
        (lambda: sp.Plan().bounds(["drop"]), r"on_error is \['drop'\]"),
    ],
)
def test_an_invalid_option_is_rejected_by_name(build, message):
    with pytest.raises(sp.InvalidInput, match=message):
        build()


@pytest.mark.parametrize("plan", PLANS)
def test_json_round_trips(plan):
    loaded = sp.Plan.from_json(plan.to_json())
    assert (loaded, hash(loaded), loaded.to_json()) == (plan, hash(plan), plan.to_json())
    assert loaded.expand() == plan.expand()


def test_the_round_trip_covers_every_stage_and_option():
    stages = [stage for plan in PLANS for stage in json.loads(plan.to_json()).get("stages", [])]
    for field in pb.Stage.DESCRIPTOR.fields:
        options = [stage[field.name] for stage in stages if field.name in stage]
        assert options
        assert set().union(*options) == set(field.message_type.fields_by_name)


def test_json_does_not_depend_on_dict_order():
    tables = {f"key{i}": 100 + i for i in range(50)}
    text = sp.Plan(tables).to_json()
    assert list(json.loads(text)["tables"]) == sorted(tables)
    reordered = json.dumps({"tables": dict(reversed(tables.items()))})
    assert sp.Plan.from_json(reordered).serialized == sp.Plan(tables).serialized


@pytest.mark.parametrize(
    ("plan", "path"), [(STORED_PLAN, STORED_PLAN_PATH), (STORED_TABLE_PLAN, STORED_TABLE_PLAN_PATH)]
)
def test_a_stored_document_is_written_and_read_unchanged(plan, path):
    assert plan.to_json() + "\n" == path.read_text("utf-8")
    assert sp.Plan.from_json(path.read_bytes()) == plan


def test_the_stored_table_plan_gives_the_same_rows(client):
    row = {"host": "ff", "items": "a|b|a|c", "time": [5, 0, 6, 7], "price": 0.5}
    table = pa.Table.from_pylist([row | {"genre": "喜剧", "device": 7}])
    result = client.process(sp.Plan.from_json(STORED_TABLE_PLAN_PATH.read_bytes()), table)
    assert result.lengths.tolist() == [1, 2, 3, 1, 1, 1, 1]
    assert result.values.tolist() == [51, 482, 913, 5, 6, 7, 2, 1, 1, 511]
    assert result.weights.tolist() == [0.5] + [1] * 9
    assert result.reverse_indices.tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize(
    ("plan", "revision"),
    [
        (sp.Plan().hash(salt=1).bounds().dedup(), 0),
        (STORED_PLAN, 1),
        (sp.Plan(aligned=[["a", "b"]]), 2),
        (sp.Plan().hash(salt={"a": 1}), 2),
        (sp.Plan().hash(reserve=1), 2),
        (sp.Plan().bounds(keys=[]), 2),
        (sp.Plan().dedup(keys=[]), 2),
    ],
)
def test_a_plan_requires_the_revision_of_its_newest_option(plan, revision):
    assert plan._revision == revision


def test_the_stored_document_gives_the_same_rows(client):
    result = client.process(sp.Plan.from_json(STORED_PLAN_PATH.read_bytes()), STORED_PLAN_BATCH)
    assert result[0].keys == ["history", "广告", "user"]
    assert result.lengths.tolist() == [2, 2, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 1, 0]
    assert result.values.tolist() == [423, 205, 423, 205, 3, 2, 2**62 + 1, 2**62 + 1]
    assert result.positions.tolist() == [0, 1, 0, 1, 0, 0, 0, 0]


def test_the_call_command_takes_the_json(server):
    batch = {"keys": STORED_PLAN_BATCH.keys} | {
        name: {"int64s": list(map(str, getattr(STORED_PLAN_BATCH, name)))}
        for name in ("lengths", "values", "strides")
    }
    request = f'{{"plan": {STORED_PLAN.to_json()}, "batches": [{json.dumps(batch)}]}}'
    completed = harness.run_sparseprep("call", "--address", server.listen, "-", stdin=request)
    assert completed.returncode == 0, completed.stderr
    reply = json.loads(completed.stdout)["batch"]
    with sp.Client(server.listen) as client:
        expected = client.process(STORED_PLAN, STORED_PLAN_BATCH)
    assert reply["keys"] == expected[0].keys
    assert reply["lengths"]["int32s"] == expected.lengths.tolist()
    assert list(map(int, reply["values"]["int64s"])) == expected.values.tolist()


@pytest.mark.parametrize("encode", [str, str.encode], ids=["str", "bytes"])
def test_json_may_have_a_byte_order_mark_and_crlf(encode):
    text = "\ufeff" + STORED_PLAN.to_json().replace("\n", "\r\n")
    assert sp.Plan.from_json(encode(text)) == STORED_PLAN


def test_json_in_other_spellings_gives_an_equal_plan():
    text = """{"stages": [
        {"merge": {"padTo": 1e3}}, {"hash": {"salt": 18446744073709551615, "keys": null}},
        {"partition": {"shards": 2, "by": 1, "outOfRange": "OUT_OF_RANGE_REJECT",
                       "keep_ids": false, "keepIdsKeys": ["b", "a"], "dataParallel": ["d", "c"]}}
    ], "tables": {"a": 9007199254740993}}"""
    expected = (
        sp.Plan({"a": 2**53 + 1})
        .merge(pad_to=1000)
        .hash(salt=2**64 - 1)
        .partition(2, "modulo", keep_ids=["a", "b"], data_parallel=["c", "d"])
    )
    assert sp.Plan.from_json(text) in {expected}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON: Expecting value: line 1"),
        ("{} {}", "not valid JSON: Extra data"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        ("{}".encode("utf-16"), "not valid JSON: 'utf-8' codec"),
        ({"tables": {}}, "text has type dict"),
        ("[]", r"plan is \[\]; expected an object"),
        ('""', "plan is ''; expected an object"),
        ("null", "plan is None; expected an object"),
        ('{"plan": {}}', "plan has the unknown field 'plan'; expected one of tables, stages"),
        ('{"tables": {"a": 1, "b": 1, "b": 2}}', "duplicate key 'b'"),
        ('{"stages": [], "stages": []}', "duplicate key 'stages'"),
        ('{"tables": []}', r"plan.tables is \[\]; expected an object"),
        ('{"stages": {}}', "plan.stages is {}; expected an array"),
        (r'{"tables": {"\ud800": 1}}', "surrogate"),
        *(
            (f'{{"tables": {{"a": {number}}}}}', r"plan.tables\['a'\] is .*; expected an integer")
            for number in ("1.5", "9007199254740993.0", '"1_0"', "true", "null", "NaN", "1e999")
        ),
        ('{"tables": {"a": "9223372036854775808"}}', "tables.* out of range"),
    ],
)
def test_an_invalid_document_is_rejected_with_its_cause(text, message):
    with pytest.raises(sp.InvalidInput, match=message):
        sp.Plan.from_json(text)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ("{}", r"stages\[1\] is empty; expected one of merge, expand"),
        ('{"merge": null}', r"stages\[1\] is empty"),
        ("null", r"stages\[1\] is None; expected an object"),
        ('{"sort": {}}', r"stages\[1\] has the unknown field 'sort'"),
        ('{"merge": {}, "expand": {}}', "multiple"),
        ('{"expand": []}', r"stages\[1\].expand is \[\]; expected an object"),
        ('{"expand": {"all": null}}', "unknown field 'all'; expected no fields"),
        ('{"hash": {"seed": 1}}', r"stages\[1\].hash has the unknown field 'seed'"),
        ('{"hash": {"keys": ["a"]}}', r"hash.keys is \['a'\]; expected an object"),
        ('{"hash": {"salt": -1}}', "salt.* out of range"),
        ('{"merge": {"padTo": 1, "pad_to": 2}}', "duplicate keys 'pad_to' and 'padTo'"),
        ('{"extract": {"features": [{"buckets": {"boundaries": [true]}}]}}', "expected a number"),
        ('{"select": {"keys": "ab"}}', "select.keys is 'ab'; expected an array"),
        ('{"select": {"keys": [1]}}', r"select.keys\[0\] is 1; expected a string"),
        ('{"partition": {"positions": "false"}}', "positions.* true or false"),
        ('{"partition": {"placement": {"a": []}}}', r"placement\['a'\] is \[\]; expected an obj"),
        *(
            (f'{{"truncate": {{"keep": {keep}}}}}', "keep is .*'KEEP_FIRST' or 'KEEP_LAST'")
            for keep in ('"last"', "2", "1.5", "true", "[]")
        ),
    ],
)
def test_an_invalid_stage_is_rejected_with_its_cause(stage, message):
    with pytest.raises(sp.InvalidInput, match=message):
        sp.Plan.from_json(f'{{"stages": [{{"expand": {{}}}}, {stage}]}}')
