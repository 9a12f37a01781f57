"""Every layout and dtype of pyarrow, pandas and Polars, and the advice that errors give."""

import io
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest

import harness
import sparseprep as sp
from extract.helpers import convert_rows, extract_rows, hash_text, list_rows

IDS, TEXT = sp.Plan().extract(["x"]), sp.Plan().extract({"x": sp.Text()})
INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = [3, None, 100, 100, 0, 7, None, 1, 2, 3] * 3
STRINGS = [
    "a",
    None,
    "",
    "more than twelve bytes",
    "a",
    "a",
    "é",
    None,
    "b",
    "another long one",
] * 3
LIST_TYPES = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]


def group_values(values):
    return [values[:3], None, [], values[3:4], values[4:], values[:2]]


def build_pyarrow_columns(values, types):
    """Yields arrays of `values` in every layout, as scalars and in lists."""
    for element_type in types:
        yield pa.array(values).cast(element_type)
    plain = pa.array(values)
    encoded = [plain.dictionary_encode(mode) for mode in ("mask", "encode")]
    yield from (*encoded, pc.run_end_encode(plain))
    for list_type in LIST_TYPES:
        yield pa.array(group_values(values), list_type(plain.type))
    for elements in (plain.cast(types[-1]), *encoded, pc.run_end_encode(plain)):
        yield pa.ListArray.from_arrays([0, 3, 3, 4, 20, 30], elements)
        yield pa.FixedSizeListArray.from_arrays(elements, 5)


def assert_slices_convert(client, feature, columns, convert):
    for array in columns:
        chunks = pa.chunked_array([array[3:], array[:0], array[:2]])
        for column in array, array[1:-1], array[:0], chunks:
            expected = convert_rows(column.to_pylist(), convert)
            assert extract_rows(client, feature, column) == expected, column.type


def test_every_pyarrow_layout_of_numbers(client):
    types = [*INTEGER_TYPES, "float16", "float32", "float64", pa.decimal128(25, 2), "bool"]
    decimals = [None if number is None else Decimal(number) for number in NUMBERS]
    columns = [
        *build_pyarrow_columns(NUMBERS, types),
        *(pa.array(decimals, make(9, 1)) for make in (pa.decimal32, pa.decimal64, pa.decimal256)),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(30).reshape(5, 2, 3)),
        pa.nulls(5),
    ]
    assert_slices_convert(client, sp.Ids(), columns, int)


def test_every_pyarrow_layout_of_strings(client):
    columns = build_pyarrow_columns(STRINGS, ["string", "large_string", "string_view"])
    assert_slices_convert(client, sp.Text(), columns, hash_text)
    types = ["binary", "large_binary", "binary_view", pa.binary(2)]
    columns = [pa.array([b"0f", None, b"10", b"Ab", b"00"], each) for each in types]
    assert_slices_convert(client, sp.Hex(), columns, lambda value: int(value, 16))


def assert_frame_converts(client, plan, frame, rows, convert):
    for selection in slice(None), slice(1, -1), slice(None, None, 2), slice(0):
        actual = list_rows(client.process(plan, frame[selection]))
        assert actual == convert_rows(rows[selection], convert), frame.dtypes


def test_every_pandas_dtype(client):
    def check(plan, rows, dtype, convert):
        frame = pd.DataFrame({"x": pd.Series(rows, dtype=dtype)})
        assert_frame_converts(client, plan, frame, rows, convert)

    for dtype in [*INTEGER_TYPES, "float16", ">i4", bool]:
        check(IDS, [0, 1, 1, 0], dtype, int)
    nullable = ["Int8", "UInt64", "Float32", "int16[pyarrow]", "Sparse[float]"]
    for dtype in [*nullable, "float32", "float64", "category", object]:
        check(IDS, NUMBERS, dtype, int)
    check(IDS, [True, None, False], "boolean", int)
    check(IDS, [Decimal(7), None, Decimal(2**64 - 1)], object, int)
    check(IDS, [1, None, 2**64 - 1], object, int)
    check(IDS, [[1, None], None, [2**64 - 1]], object, int)
    for dtype in object, pd.ArrowDtype(pa.list_(pa.int32())):
        check(IDS, group_values(NUMBERS), dtype, int)
    strings = ["string[python]", "string[pyarrow]", pd.ArrowDtype(pa.string())]
    for dtype in [*strings, None, "category", object]:
        check(TEXT, STRINGS, dtype, hash_text)
    check(TEXT, group_values(STRINGS), object, hash_text)


def test_every_polars_dtype(client):
    def check(plan, rows, dtype, convert):
        frame = pl.DataFrame({"x": pl.Series(rows, dtype=dtype)})
        assert_frame_converts(client, plan, frame, rows, convert)
        chunked = pl.concat([frame, frame[1:]], rechunk=False)
        assert_frame_converts(client, plan, chunked, rows + rows[1:], convert)

    integers = [getattr(pl, f"{sign}Int{2**n}") for sign in ("", "U") for n in range(3, 7)]
    for dtype in [*integers, pl.Int128, pl.Float32, pl.Float64, pl.Decimal(20, 0)]:
        check(IDS, NUMBERS, dtype, int)
    check(IDS, [True, None, False], pl.Boolean, int)
    check(IDS, [None, None, None], pl.Null, int)
    check(IDS, group_values(NUMBERS), pl.List(pl.UInt16), int)
    check(IDS, [[1, None], None, [3, 4]], pl.Array(pl.Int32, 2), int)
    for dtype in pl.String, pl.Categorical, pl.Enum(sorted(set(STRINGS) - {None})):
        check(TEXT, STRINGS, dtype, hash_text)
        check(TEXT, group_values(STRINGS), pl.List(dtype), hash_text)
    check(TEXT, [b"a", None, b"bc"], pl.Binary, lambda value: hash_text(value.decode()))


def test_a_pandas_frame_may_wrap_a_matrix_with_numbered_columns(client):
    result = client.process(sp.Plan().extract(), pd.DataFrame(np.eye(2, 3, dtype=int), copy=False))
    assert (result[0].keys, result.values.tolist()) == (["0", "1", "2"], [1, 0, 0, 1, 0, 0])


@pytest.mark.parametrize("index_name", [None, "user"])
def test_a_pandas_index_is_not_a_column(client, index_name):
    frame = pd.DataFrame({"x": [1, 2, 3]}, index=pd.Index([8, 3, 4], name=index_name))
    for table in frame, pa.Table.from_pandas(frame):
        assert client.process(sp.Plan().extract(), table)[0].keys == ["x"]


def test_columns_that_the_plan_does_not_read_may_have_any_type(client):
    objects = [object(), 1]
    for table in (
        pd.DataFrame([[objects[0], 1, 5], [1, "a", 6]], columns=["unused", "unused", "x"]),
        pl.DataFrame({"unused": pl.Series(objects, dtype=pl.Object), "x": [5, 6]}),
        pa.table([[{"a": [[1]]}, None], [1, 2], [5, 6]], ["unused", "unused", "x"]),
    ):
        assert list_rows(client.process(IDS, table)) == [[5], [6]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            pd.DataFrame({"x": [None, "0a", 12]}),
            "row 2: the int 12, but row 1 has the str '0a'; expected one type in all rows",
        ),
        *(
            (pd.DataFrame({"x": pd.Series(rows, dtype=object)}), message)
            for rows, message in [
                ([-1, 5, 2**63], "row 2: the int 9223372036854775808, but row 0 .* in uint64$"),
                ([[2**63], [None, -1]], "row 1: the int -1, but row 0 .* in uint64$"),
                ([1, None, 2**64], "row 2: the int 18446744073709551616; .* in uint64$"),
                ([[1], [], ["x"]], "row 2: the str 'x', but row 0 has the int 1; .* all rows$"),
                ([["a"], "bc"], "row 1: the str 'bc', but row 0 has the list .* all rows$"),
            ]
        ),
        *(
            (pd.DataFrame({"x": convert(pd.period_range("2020", periods=2))}), "has dtype period")
            for convert in (pd.Series, pd.Categorical)
        ),
        (pd.DataFrame({"x": [object()]}), "pyarrow cannot convert its dtype object"),
        (pd.DataFrame({"x": [1j]}), "pyarrow cannot convert its dtype complex128"),
        (pd.DataFrame({"x": pd.to_datetime(["2020"])}), "timestamp"),
        (pl.DataFrame({"x": pl.Series([object()], dtype=pl.Object)}), "has dtype Object"),
        *((make({"y": [1]}), "") for make in (pa.table, pd.DataFrame, pl.DataFrame)),
    ],
)
def test_an_unusable_column_is_rejected_by_name(client, table, message):
    with pytest.raises(sp.InvalidInput, match=f'column "x".*{message}'):
        client.process(IDS, table)


def test_a_repeated_column_name_is_rejected(client):
    for table in pd.DataFrame([[1, 2]], columns=["x", "x"]), pa.table([[1], [2]], ["x", "x"]):
        with pytest.raises(sp.InvalidInput, match='"x"'):
            client.process(IDS, table)


def get_message(client, plan, table):
    with pytest.raises(sp.InvalidInput) as failure:
        client.process(plan, table)
    return str(failure.value)


def evaluate_advice(expression):
    """Runs Python that an error message spells out."""
    return eval(expression, {"pyarrow": pa, "pandas": pd, "polars": pl, "name": "x"})


@pytest.mark.parametrize("read_csv", [pa.csv.read_csv, pd.read_csv, pl.read_csv])
def test_the_advice_to_read_a_column_as_text_works(client, read_csv):
    plan, text = sp.Plan().extract({"x": sp.Hex()}), b"x\n09929967\n1e234567\n"
    message = get_message(client, plan, read_csv(io.BytesIO(text[:11])))
    advice = re.search(r"read it as text with (.*\))", message)[1]
    if read_csv is pa.csv.read_csv:
        options = {"convert_options": evaluate_advice(advice)}
    else:
        assert advice.startswith(f"{read_csv.__module__.partition('.')[0]}.read_csv(")
        options = evaluate_advice(f"dict({advice.partition('(')[2]}")
    table = read_csv(io.BytesIO(text), **options)
    assert list_rows(client.process(plan, table)) == [[0x09929967], [0x1E234567]]


@pytest.mark.parametrize("column", [pa.array(["12"]), pa.array([12], pa.timestamp("ms"))])
@pytest.mark.parametrize(
    ("convert", "advice", "cast"),
    [
        (
            pa.table,
            "pyarrow.compute.cast",
            lambda table: pa.table({"x": pc.cast(table[0], "int64")}),
        ),
        (pa.Table.to_pandas, "astype", lambda frame: frame.astype("int64")),
        (pl.DataFrame, "cast", lambda frame: frame.cast(pl.Int64)),
    ],
)
def test_the_advice_to_cast_works(client, column, convert, advice, cast):
    table = convert(pa.table({"x": column}))
    assert get_message(client, IDS, table).endswith(f" with {advice}")
    assert list_rows(client.process(IDS, cast(table))) == [[12]]


def test_the_advice_to_keep_pandas_integers_works(client):
    text = f"x,y\n{2**60 + 1},0\n,0\n"
    message = get_message(client, IDS, pd.read_csv(io.StringIO(text)))
    reader_option, converter_option = re.search(
        r"with (\S+) or .*to_pandas\((.*)\)", message
    ).groups()
    for frame in (
        pd.read_csv(io.StringIO(text), **evaluate_advice(f"dict({reader_option})")),
        pa.table({"x": [2**60 + 1, None]}).to_pandas(
            **evaluate_advice(f"dict({converter_option})")
        ),
    ):
        assert list_rows(client.process(IDS, frame)) == [[2**60 + 1], []]


@pytest.mark.filterwarnings("ignore::pandas.errors.DtypeWarning")
def test_the_advice_for_a_csv_column_of_mixed_types_works():
    plan, text = sp.Plan().extract({"x": sp.Hex()}), "x\n" + "10\n" * 600_000 + "0a\n"
    with sp.Engine() as engine:
        message = get_message(engine, plan, pd.read_csv(io.StringIO(text)))
        options = evaluate_advice(f"dict({re.search('dtype={.*}', message)[0]})")
        result = engine.process(plan, pd.read_csv(io.StringIO(text), **options))
    assert result.values[[0, -1]].tolist() == [16, 10]


def test_the_advice_for_polars_objects_works(client):
    frame = pl.DataFrame({"x": pl.Series([Decimal(7)], dtype=pl.Object)})
    assert "map_elements(..., return_dtype=...)" in get_message(client, IDS, frame)
    converted = frame.select(pl.col("x").map_elements(int, return_dtype=pl.Int64))
    assert list_rows(client.process(IDS, converted)) == [[7]]


def test_a_polars_frame_needs_no_pyarrow():
    source = """
import sys
sys.modules["pyarrow"] = None
import polars as pl, sparseprep as sp
frame = pl.DataFrame({"x": ["ff"]})
for table in frame, pl.concat([frame, frame], rechunk=False):
    print(sp.Engine().process(sp.Plan().extract({"x": sp.Hex()}), table).values.tolist())
"""
    assert harness.run_python(source) == "[255]\n[255, 255]\n"
