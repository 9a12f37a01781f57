"""Chunk boundaries and categorical columns, for which the import has paths of its own."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import harness
import sparseprep as sp
from extract.helpers import convert_rows, hash_text, list_rows
from sparseprep._tables import _polars
from sparseprep._tables._import import import_tables

ALL_COLUMNS, TEXT = sp.Plan().extract(), sp.Plan().extract({"x": sp.Text()})
# Enough rows for a Categorical column to be imported as codes on the first call.
ROW_COUNT = 10_000


def count_imported_bytes(plan, table):
    return import_tables(plan, [table])[0].count_bytes()


def assert_matches_strings(client, frame):
    plan = sp.Plan().extract(dict.fromkeys(frame.columns, sp.Text()))
    rows = [row for column in frame.get_columns() for row in column.to_list()]
    assert list_rows(client.process(plan, frame)) == convert_rows(rows, hash_text)


def make_categorical_frame(strings, categories):
    return pl.DataFrame({"x": pl.Series(strings * ROW_COUNT, dtype=pl.Categorical(categories))})


def test_pyarrow_columns_are_not_split_at_other_columns_chunk_boundaries(client):
    ids = pa.array(np.arange(100))
    table = pa.table({f"c{i}": pa.chunked_array([ids[:i], ids[i:]]) for i in range(50)})
    assert client.process(ALL_COLUMNS, table).values.tolist() == list(range(100)) * 50
    # Each of a column's 2 chunks views a prefix of `ids`.
    assert count_imported_bytes(ALL_COLUMNS, table) <= 2 * table.nbytes


def test_a_column_without_chunks_keeps_its_type(client):
    schema = pa.schema({"map": pa.map_(pa.int64(), pa.float32()), "unsigned": pa.uint64()})
    table = pa.Table.from_batches([], schema)
    for each in table, table.to_pandas(types_mapper=pd.ArrowDtype):
        (batch,) = client.process(ALL_COLUMNS, each)
        assert (batch.weights.tolist(), batch.unsigned_keys) == ([], ("unsigned",))


@pytest.mark.parametrize("dtype", [object, "string[python]"])
def test_unused_pandas_categories_are_not_converted(client, dtype):
    categories = pd.Index([f"item {i}" for i in range(1000)], dtype=dtype)
    frame = pd.DataFrame({"x": pd.Categorical.from_codes([900, -1, 7, 900], categories)})
    rows = ["item 900", None, "item 7", "item 900"]
    for selection in slice(None), slice(1, 2), slice(0):
        actual = list_rows(client.process(TEXT, frame[selection]))
        assert actual == convert_rows(rows[selection], hash_text)
    assert count_imported_bytes(TEXT, frame) < 100


@pytest.mark.parametrize(("key", "plan"), [(3, ALL_COLUMNS), ("a", TEXT)])
def test_the_advice_for_a_parquet_map_in_pandas_works(client, key, plan):
    map_type = pa.map_(pa.scalar(key).type, pa.float32())
    file = io.BytesIO()
    pq.write_table(pa.table({"x": pa.array([None, [], [(key, 0.5)]], map_type)}), file)
    with pytest.raises(sp.InvalidInput, match=r'"x", row 2: .*dtype_backend="pyarrow"'):
        client.process(plan, pd.read_parquet(file))
    (batch,) = client.process(plan, pd.read_parquet(file, dtype_backend="pyarrow"))
    assert batch.weights.tolist() == [0.5]


def test_polars_columns_get_the_dictionary_of_their_own_dtype(client):
    strings = ["b", None, "more than twelve bytes", "a"] * (ROW_COUNT // 4)
    tokens = ["a", "b", "more than twelve bytes"]
    narrow = pl.Categories.random(physical=pl.UInt8)
    dtypes = [pl.Categorical(pl.Categories.random()), pl.Enum(tokens), pl.Enum(tokens[::-1])]
    dtypes += [pl.String, pl.Categorical(narrow), dtypes[0]]
    frame = pl.DataFrame(
        pl.Series(f"c{i}", strings[i:] + strings[:i], dtype) for i, dtype in enumerate(dtypes)
    )
    arrays = frame.select(pl.all().reshape((-1, 2)))
    lists = arrays.select(pl.all().arr.to_list())
    for each in frame, arrays, lists:
        for selected in each, each[3:9], each[:0], pl.concat([each[5:7], each[:3]], rechunk=False):
            assert_matches_strings(client, selected)


def test_a_cached_enum_is_not_used_for_another_enum(client):
    for tokens in ["a", "b"], ["b", "a"], []:
        column = pl.Series([*sorted(tokens), None], dtype=pl.Enum(tokens))
        assert_matches_strings(client, pl.DataFrame({"x": column}))


@pytest.mark.parametrize("physical", [pl.UInt8, pl.UInt32])
def test_cached_categories_follow_new_and_reassigned_codes(client, physical):
    categories = pl.Categories.random(physical=physical)
    for strings in ["a"], ["b"], ["c", "a"]:
        assert_matches_strings(client, make_categorical_frame(strings, categories))


def test_polars_categories_are_exported_once_and_freed_on_expiry(monkeypatch):
    exported_counts, import_dictionary = [], _polars._import_dictionary

    def record_export(native, strings):
        exported_counts.append(len(strings))
        return import_dictionary(native, strings)

    monkeypatch.setattr(_polars, "_import_dictionary", record_export)
    _polars._get_cache.cache_clear()
    categories = pl.Categories.random()
    frame = make_categorical_frame(["a", "b"], categories)
    frame = frame.with_columns(y="x", z=pl.lit("c", pl.Enum(["c"])))
    import_tables(ALL_COLUMNS, [frame, frame[:5], frame])
    assert sorted(exported_counts) == [1, 2]
    del frame
    assert "a" in categories
    _polars._get_cache.cache_clear()
    assert "a" not in categories


def test_the_polars_cache_expires(monkeypatch):
    monkeypatch.setattr(_polars, "_CACHE_LIFETIME_SECONDS", 0.01)
    _polars._get_cache.cache_clear()
    _polars._get_cache()
    harness.wait_until(lambda: _polars._get_cache.cache_info().currsize == 0)


def test_a_slice_of_polars_lists_does_not_reencode_its_parent(client):
    dtype = pl.List(pl.Categorical(pl.Categories.random()))
    frame = pl.DataFrame({"x": pl.Series([[str(i)] for i in range(1000)], dtype=dtype)})[500:502]
    assert count_imported_bytes(TEXT, frame) < 200
    assert_matches_strings(client, frame)


def test_a_forked_child_imports_polars_categoricals():
    source = """
import os, signal, warnings
import polars as pl, sparseprep as sp
warnings.simplefilter("ignore")
frame = pl.DataFrame({"x": ["a", "b"] * 10_000}).cast(pl.Categorical)
frame = frame.with_columns(y=pl.concat_list("x"), z=pl.col("x").cast(pl.Enum(["b", "a"])))
chunked = pl.concat([frame[:5], frame[5:]], rechunk=False)
frames = frame[:2], frame, chunked, chunked.select("x", "y").hstack([frame["z"]])
plan = sp.Plan().extract(dict.fromkeys("xyz", sp.Vocabulary(["a", "b"])))
expected = [sp.Engine().process(plan, each).values.tolist() for each in frames]
if (pid := os.fork()) == 0:
    signal.alarm(20)
    os._exit([sp.Engine().process(plan, each).values.tolist() for each in frames] != expected)
print(os.waitpid(pid, 0)[1])
"""
    assert harness.run_python(source) == "0\n"
