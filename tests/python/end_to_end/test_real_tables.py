"""Real logs, as each library's CSV reader gives them, to shards in one call."""

import csv
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

import sparseprep as sp
from harness import ROOT

READERS = [pa.csv.read_csv, pd.read_csv, pl.read_csv]
BOUNDARIES = [0, 1, 10, 100, 1000]
CRITEO_FEATURES = {f"I{n}": sp.Buckets(BOUNDARIES) for n in range(1, 14)} | {
    f"C{n}": sp.Hex() for n in range(1, 27)
}


def read_sample(name):
    path = ROOT.parent / "shared/data" / name
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return path.read_text()


def add_criteo_stages(plan):
    return plan.hash([key for key in CRITEO_FEATURES if key[0] == "C"], "modulo").partition(4)


def parse_criteo_in_python(text):
    rows = list(csv.DictReader(io.StringIO(text)))
    cells = [(key, row[key]) for key in CRITEO_FEATURES for row in rows]
    ids = [
        int(cell, 16) if key[0] == "C" else sum(float(cell) >= each for each in BOUNDARIES)
        for key, cell in cells
        if cell
    ]
    return sp.Batch(CRITEO_FEATURES, [bool(cell) for _, cell in cells], ids)


@pytest.mark.parametrize("chunk_size", [4, 200])
@pytest.mark.parametrize("read_csv", READERS, ids=["pyarrow", "pandas", "polars"])
def test_criteo_gives_the_same_shards_or_names_the_cause(client, read_csv, chunk_size):
    header, *lines = read_sample("criteo_sample.csv").splitlines(keepends=True)
    base = sp.Plan(dict.fromkeys(CRITEO_FEATURES, 1009))
    plan, batch_plan = add_criteo_stages(base.extract(CRITEO_FEATURES)), add_criteo_stages(base)
    rejected_count = 0
    for start in range(0, len(lines), chunk_size):
        text = header + "".join(lines[start : start + chunk_size])
        table = read_csv(io.BytesIO(text.encode()))
        try:
            outcome = list(client.process(plan, table))
        except sp.InvalidInput as error:
            outcome = error
        if isinstance(outcome, list):
            assert outcome == list(client.process(batch_plan, parse_criteo_in_python(text)))
            continue
        rejected_count += 1
        assert outcome.key[0] == "C"
        assert np.asarray(table[outcome.key]).dtype.kind in "if"
        assert "if a reader turned its text into numbers, read it as text" in str(outcome)
    # A chunk is rejected only if all of a column's hexadecimal ids in it look like numbers.
    assert rejected_count <= (10 if chunk_size == 4 else 0)


def test_taobaos_padded_histories_go_through_drop(client):
    log = np.loadtxt(io.StringIO(read_sample("taobao_ads_sample.csv")), np.float64, delimiter=",")
    histories = {"tags": log[:, :50], "categories": log[:, 50:100], "brands": log[:, 100:150]}
    histories = {key: ids.astype(np.int64) for key, ids in histories.items()}
    is_real = log[:, 150:200] == 1
    assert not is_real.all()
    rows = [
        row[mask][-20:]
        for ids in histories.values()
        for row, mask in zip(ids, is_real, strict=True)
    ]
    expected = sp.Batch(histories, list(map(len, rows)), np.concatenate(rows))
    base = sp.Plan(aligned=[list(histories)])
    for plan, data in (
        (base, sp.Batch.from_dense(histories)),
        (base.extract(), pl.DataFrame(histories)),
    ):
        result = client.process(plan.drop([0], ["categories"]).truncate(20, "last"), data)
        assert result[0] == expected
        assert result.health.ids_dropped == 3 * (~is_real).sum()
