"""`Batch.from_arrow` on pyarrow, pandas and Polars tables."""

import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import harness
import sparseprep as sp

from_arrow = sp.Batch.from_arrow
INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
LIST_TYPES = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]

# Above 2**53, so that a conversion to float64 would change it.
LARGE_ID = 2**60 + 1
COLUMNS = {"ad": [LARGE_ID, None, -3, 4], "history": [[1, LARGE_ID], None, [], [5]]}
EXPECTED = sp.Batch(list(COLUMNS), [[1, 0, 1, 1], [2, 0, 0, 1]], [LARGE_ID, -3, 4, 1, LARGE_ID, 5])


def convert_in_python(table, keys):
    rows = [row for key in keys for row in table[key].to_pylist()]
    rows = [[] if row is None else row if isinstance(row, list) else [row] for row in rows]
    return sp.Batch(keys, list(map(len, rows)), [x for row in rows for x in row], None, len(table))


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda table: table, id="Table"),
        pytest.param(lambda table: table.to_batches()[0], id="RecordBatch"),
        pytest.param(pl.from_arrow, id="Polars"),
        pytest.param(lambda table: pl.from_arrow(table).to_arrow(), id="from Polars"),
        pytest.param(lambda table: table.to_pandas(types_mapper=pd.ArrowDtype), id="pandas, Arrow"),
        pytest.param(
            lambda table: table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
            id="pandas, nullable",
        ),
        pytest.param(
            lambda _: pd.DataFrame(COLUMNS, index=[9, 2, 7, 2], dtype=object), id="pandas, objects"
        ),
        pytest.param(
            lambda _: pa.table(pd.DataFrame(COLUMNS, index=[9, 2, 7, 2], dtype=object)),
            id="from pandas, with its index",
        ),
    ],
)
def test_each_library_yields_the_same_batch(convert):
    assert from_arrow(convert(pa.table(COLUMNS))) == EXPECTED


@pytest.mark.parametrize("integer_type", INTEGER_TYPES)
def test_every_integer_width_keeps_its_extremes(integer_type):
    low, high = int(np.iinfo(integer_type).min), min(int(np.iinfo(integer_type).max), 2**63 - 1)
    table = pa.table(
        {
            "scalar": pa.array([low, high], integer_type),
            "list": pa.array([[high, low], None], pa.list_(pa.type_for_alias(integer_type))),
        }
    )
    batch = from_arrow(table)
    assert batch.values.tolist() == [low, high, high, low]
    assert batch.values.dtype == (np.int32 if high < 2**31 else np.int64)


@pytest.mark.parametrize("seed", range(20))
def test_chunks_and_slices_of_every_column_type_match_a_python_conversion(seed):
    rng = random.Random(seed)

    def generate_column(make_row, arrow_type):
        null_probability = rng.choice([0, 0.3, 1])
        rows = [None if rng.random() < null_probability else make_row() for _ in range(40)]
        array, split_indices = pa.array(rows, arrow_type), sorted(rng.choices(range(41), k=4))
        return pa.chunked_array(
            [array[a:b] for a, b in zip([0, *split_indices], [*split_indices, 40], strict=True)]
        )

    def generate_ids():
        return rng.choices(range(100), k=rng.randrange(4))

    columns = {
        kind.__name__: generate_column(generate_ids, kind(pa.int16())) for kind in LIST_TYPES
    }
    columns["pairs"] = generate_column(lambda: rng.sample(range(100), 2), pa.list_(pa.uint8(), 2))
    columns["scalar"] = generate_column(lambda: rng.randrange(100), pa.int64())
    columns["dictionary"] = generate_column(
        lambda: rng.randrange(100), pa.int32()
    ).dictionary_encode()
    table = pa.table(columns).slice(rng.randrange(20), rng.randrange(20))
    assert from_arrow(table) == convert_in_python(table, list(columns))


def test_polars_frames_may_be_chunked_and_sliced():
    frame = pl.concat([pl.DataFrame(COLUMNS)] * 3, rechunk=False)[2:][2:6]
    assert from_arrow(frame) == EXPECTED


def test_ids_under_a_null_row_are_omitted():
    mask = pa.array([False, True, False])
    column = pa.ListArray.from_arrays([0, 1, 3, 4], [7, None, 8, 9], mask=mask)
    assert from_arrow(pa.table({"a": column})) == sp.Batch(["a"], [1, 0, 1], [7, 9])


def test_categorical_columns_yield_values_and_not_codes():
    frame = pd.DataFrame({"a": pd.Categorical([70, None, 50])})
    assert from_arrow(frame) == sp.Batch(["a"], [1, 0, 1], [70, 50])


def test_columns_without_ids_merge_with_any_batch(client):
    empty = from_arrow(pd.DataFrame({"a": [None, None], "b": [[], []]}))
    nonempty = from_arrow(pd.DataFrame({"a": [1], "b": [2]}, dtype="int32"))
    merged = client.process(sp.Plan().merge(), [empty, nonempty])[0]
    assert merged == sp.Batch(["a", "b"], [0, 0, 1] * 2, [1, 2])


@pytest.mark.parametrize(
    "column", [[], [np.nan, np.nan], [np.array([]), np.array([])]], ids=["empty", "null", "lists"]
)
def test_a_float_column_without_ids_merges_with_int32_ids(client, column):
    empty = from_arrow(pd.DataFrame({"a": column}))
    nonempty = from_arrow(pd.DataFrame({"a": [1]}, dtype="int32"))
    merged = client.process(sp.Plan().merge(), [empty, nonempty])
    assert (merged.values.dtype, merged.lengths.tolist()) == (np.int32, [0] * len(column) + [1])


@pytest.mark.parametrize("dtype", [np.zeros(2), True, ["int32"]], ids=repr)
def test_a_dtype_of_another_type_is_rejected(dtype):
    with pytest.raises(sp.InvalidInput, match="dtype is"):
        from_arrow(pa.table({"a": [1]}), dtype=dtype)


def test_keys_select_and_order_columns_and_the_others_are_not_read():
    frame = pd.DataFrame({"a": [1], "note": [object()], "b": [2]})
    assert from_arrow(frame, ["b", "a"]) == sp.Batch(["b", "a"], [1, 1], [2, 1])


def test_a_table_may_have_no_rows_or_no_keys():
    table = pa.table(COLUMNS)
    assert from_arrow(table.schema.empty_table()) == sp.Batch(list(COLUMNS), [], [])
    assert from_arrow(table, []) == sp.Batch([], [], [], batch_size=4)


def test_dtype_widens_or_narrows_the_ids():
    assert from_arrow(pa.table({"a": [1]}), dtype="int32").values.dtype == np.int32
    narrow = pa.table({"a": pa.array([1], "int8")})
    assert from_arrow(narrow, dtype=np.int64).values.dtype == np.int64


@pytest.mark.parametrize("convert", [pa.table, pl.DataFrame])
def test_weights_match_their_ids_and_default_to_one(convert):
    scores = {"bid": [2, 99, 3, 4], "age": [[0.5, 0.25], None, None, [8.0]]}
    table = convert(COLUMNS | {"user": [6, 6, None, 6]} | scores)
    batch = from_arrow(table, weights={"ad": "bid", "history": "age"})
    assert batch.keys == ["ad", "history", "user"]
    assert batch.weights.tolist() == [2, 3, 4, 0.5, 0.25, 8, 1, 1, 1]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([1.0]), "type double; expected integers .*dtype_backend='pyarrow'"),
        (pa.array([[1.0]]), "type list<item: double>; expected integers"),
        (pa.array(["68fd1e64"]), "type string; .* starts with extract"),
        (pa.array(["x"]).dictionary_encode(), "type dictionary<values=string.* Vocabulary"),
        (pa.array([True]), "type bool; .* starts with extract, or cast it"),
        (pa.array([1], pa.timestamp("s")), r"type timestamp\[s\]; .* cast it"),
        (pa.array([[[1]]]), "type list<item: list<item: int64>>; .* flatten it"),
        (pa.array([{"id": 1}]), "type struct<id: int64>; .* each field"),
        (
            pa.array([[(1, 2)]], pa.map_(pa.int8(), pa.int8())),
            "type map<int8, int8>; .* each field",
        ),
    ],
)
def test_other_types_are_rejected_by_name_with_advice(column, message):
    with pytest.raises(sp.InvalidInput, match=f"column 'invalid' has {message}"):
        from_arrow(pa.table({"valid": [1], "invalid": column}))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (pd.DataFrame({"a": [1, None]}), {}, "'a' has type double.* pandas turns integers"),
        (pd.DataFrame({"a": [1, [2]]}), {}, "'a' has type object, which pyarrow cannot read"),
        (pd.DataFrame({"a": [2**70]}), {}, "'a' has type object, which pyarrow cannot read"),
        (pl.DataFrame({"a": [1]}, {"a": pl.Int128}), {}, "'a' has type Int128"),
        (pl.LazyFrame({"a": [1]}), {}, "table has type LazyFrame; .* collect it"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "has 2 columns named 'a'"),
        (pd.DataFrame([[1]]), {}, "keys must be names"),
        (pa.table({"a": [1]}), {"keys": ["b"]}, r"no columns named 'b'; its columns are \['a'\]"),
        (pa.table({"a": [[1], [], [2, None]]}), {}, "'a', row 2: the list contains a null"),
        (pa.table({"a": [[1], [2**31]]}), {"dtype": "int32"}, f"row 1: id {2**31} .* int32"),
        (pa.table({"a": [1]}), {"dtype": "float32"}, "dtype is 'float32'"),
        (
            pa.table({"a": pa.chunked_array([[1, None], [2**63]], "uint64")}),
            {"dtype": "int32"},
            f"'a', row 2: id {2**63} does not fit in int32",
        ),
        (pa.table({"a": [1], "w": [1]}), {"weights": {"b": "w"}}, "weights names 'b'"),
        (pa.table({"a": [1], "w": [1]}), {"weights": "w"}, "weights is 'w'"),
    ],
)
def test_unusable_tables_are_rejected_with_the_cause(table, options, message):
    with pytest.raises(sp.InvalidInput, match=message):
        from_arrow(table, **options)


@pytest.mark.parametrize(
    ("ids", "weights", "message"),
    [
        ([None, [1], [2, 3]], [None, [1, 2], [3]], ", row 1: 2 weights for the 1 ids of key 'a'"),
        ([None, 1, 2], [1, 2, None], ", row 2: the weight is null"),
        ([None, [1]], [[None], [None]], ", row 1: the list contains a null weight"),
        ([[1]], [1], " has type int64 and key 'a' has type list"),
        ([1], ["1"], " has type string; expected real numbers"),
        ([1], [1e300], " contains a number that does not fit in float32"),
    ],
)
def test_weights_that_do_not_match_their_ids_are_rejected(ids, weights, message):
    with pytest.raises(sp.InvalidInput, match=f"column 'w'{message}"):
        from_arrow(pa.table({"a": ids, "w": weights}), weights={"a": "w"})


WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "polars", "pyarrow", "torch"]))
import sparseprep as sp
try:
    sp.Batch(["a"], [1], [1], [1]).from_arrow(None)
except ImportError as error:
    print(error)
"""


def test_only_from_arrow_requires_pyarrow():
    assert "install sparseprep[arrow]" in harness.run_python(WITHOUT_EXTRAS)


@pytest.mark.parametrize("lists", [[[1], [2]], [[], []], [None, None]])
def test_the_id_dtype_does_not_depend_on_the_contents_of_a_pandas_list_column(lists):
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(
        {"a": np.array([1, 2], np.int32), "b": pandas.Series(lists, dtype=object)}
    )
    assert sp.Batch.from_arrow(table).values.dtype == np.int64


@pytest.mark.parametrize("users", [[8, 3], [8, 3, 4]])
def test_a_named_index_is_a_feature_only_if_it_is_in_keys(users):
    frame = pd.DataFrame({"a": users, "user": users}).set_index("user")
    assert sp.Batch.from_arrow(frame).keys == sp.Batch.from_arrow(pa.table(frame)).keys == ["a"]
    table = pa.Table.from_pandas(frame, preserve_index=True)
    assert sp.Batch.from_arrow(table, ["user"]).values.tolist() == users


def test_weights_that_are_not_column_names_are_rejected():
    with pytest.raises(sp.InvalidInput, match="the column of its weights"):
        sp.Batch.from_arrow(pa.table({"a": [1], "b": [1.0]}), weights={"a": ["b"]})


@pytest.mark.parametrize("column", [pa.array, pl.Series])
def test_a_column_is_accepted_as_weights_unless_it_has_nulls(column):
    assert sp.Batch(["a"], [2], [1, 2], weights=column([1.0, 2.0])).weights.tolist() == [1, 2]
    with pytest.raises(sp.InvalidInput, match="weights has nulls"):
        sp.Batch(["a"], [2], [1, 2], weights=column([1.0, None]))
