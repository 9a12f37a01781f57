"""Real ad impressions, from logged ids to shards in one request."""

import numpy as np
import pytest
import xxhash

import sparseprep as sp
from harness import ROOT

SAMPLE_PATH = ROOT.parent / "shared/data/taobao_ads_sample.csv"

HISTORY_COLUMNS = {"tags": 0, "categories": 50, "brands": 100}
SCALAR_COLUMNS = {"user": 250, "ad": 259, "category": 260, "campaign": 261}
KEYS = [*HISTORY_COLUMNS, *SCALAR_COLUMNS]
TABLES = dict.fromkeys(KEYS, 1_000_003) | {"tags": 5, "categories": 10_000}
MAX_LENGTH, SALT, SHARD_COUNT = 20, 7, 4
PLACEMENT = {"ad": [2], "brands": [3, 1]}
STAGES = [
    lambda plan: plan.truncate(MAX_LENGTH, keep="last"),
    lambda plan: plan.hash(salt=SALT),
    lambda plan: plan.dedup(),
    lambda plan: plan.partition(SHARD_COUNT, placement=PLACEMENT),
]


@pytest.fixture(scope="module")
def rows():
    """Each key's list of ids for each impression."""
    if not SAMPLE_PATH.exists():
        pytest.skip(f"{SAMPLE_PATH} is absent")
    log = np.loadtxt(SAMPLE_PATH, delimiter=",").astype(np.int64)
    histories = {
        key: [line[first_column : first_column + 50][line[150:200] == 1].tolist() for line in log]
        for key, first_column in HISTORY_COLUMNS.items()
    }
    return histories | {key: log[:, [column]].tolist() for key, column in SCALAR_COLUMNS.items()}


@pytest.fixture(scope="module")
def logged_batch(rows):
    flat = [row for key_rows in rows.values() for row in key_rows]
    return sp.Batch(rows, [len(row) for row in flat], [x for row in flat for x in row])


@pytest.fixture(scope="module")
def shards(client, logged_batch):
    plan = sp.Plan(TABLES)
    for add_stage in STAGES:
        plan = add_stage(plan)
    return client.process(plan, logged_batch)


def test_one_request_equals_a_request_for_each_stage(client, logged_batch, shards):
    result = [logged_batch]
    for add_stage in STAGES:
        result = client.process(add_stage(sp.Plan(TABLES)), result[0])
    assert list(result) == list(shards)


def compute_mix_hash(x, row_count):
    digest = xxhash.xxh3_64_intdigest(x.to_bytes(8, "little", signed=True), seed=SALT)
    return digest * row_count >> 64


def test_one_request_equals_plain_python(rows, shards):
    hashed = {
        key: [
            tuple(compute_mix_hash(x, TABLES[key]) for x in row[-MAX_LENGTH:]) for row in rows[key]
        ]
        for key in rows
    }
    unique_rows = {key: list(dict.fromkeys(hashed[key])) for key in rows}

    assert len(shards) == SHARD_COUNT
    for shard_index, shard in enumerate(shards):
        keys = [key for key in rows if shard_index in PLACEMENT.get(key, range(SHARD_COUNT))]
        shard_rows = []
        for key in keys:
            shard_indices = PLACEMENT.get(key, range(SHARD_COUNT))
            block_size = -(-TABLES[key] // len(shard_indices))
            block = shard_indices.index(shard_index)
            shard_rows += [
                [x % block_size for x in row if x // block_size == block]
                for row in unique_rows[key]
            ]
        assert shard == sp.Batch(
            keys=keys,
            lengths=[len(row) for row in shard_rows],
            values=[x for row in shard_rows for x in row],
            strides=[len(unique_rows[key]) for key in keys],
            inverse_indices=[[unique_rows[key].index(row) for row in hashed[key]] for key in keys],
        )

    input_count, count_after_truncate, count_after_dedup = (
        sum(len(row) for key in rows for row in step[key]) for step in (rows, hashed, unique_rows)
    )
    assert input_count > count_after_truncate > count_after_dedup
    assert shards.health.ids_truncated == input_count - count_after_truncate
    assert shards.health.dedup_ratio == pytest.approx(count_after_truncate / count_after_dedup)
