"""Tables from a generated stub and from the command line, with their limits and metrics."""

import json

import grpc
import pytest
import xxhash

import harness
from harness import run_sparseprep, scrape_metrics
from server.helpers import (
    BUDGET_BYTES,
    call_process,
    call_with_cpu_limit,
    get_metric,
    make_request,
    start_limited_server,
)

Code = grpc.StatusCode

CLIENT_KEY = "chosen_by_a_client"
# Of its 8 ids, `drop` removes 1, `truncate` 1 and `unique` 4.
REQUEST = {
    "plan": {
        "stages": [
            {"extract": {"features": [{"key": CLIENT_KEY, "hex": {}}]}},
            {"drop": {"ids": [0]}},
            {"truncate": {"limit": 3}},
            {"unique": {}},
        ]
    },
    "tables": [
        {
            "names": [CLIENT_KEY],
            "columns": [{"strings": [*"a0bab", *"baa", ""], "lengths": [5, 4]}],
        }
    ],
    "key_health": True,
}


@pytest.fixture(scope="module")
def limited_server():
    with start_limited_server() as server:
        yield server


def make_table_request(pb, column, features=()):
    stages = [{"extract": {"features": features}}]
    return pb.ProcessRequest(
        plan={"stages": stages}, tables=[{"names": ["a"], "columns": [column]}], typed_reply=True
    )


def test_a_generated_stub_sends_a_column_of_strings(limited_server, generated_stubs, pb):
    sites = ["a.com", "", "日本.jp"]
    request = make_table_request(pb, {"strings": sites}, [{"key": "a", "text": {}}])
    batch = generated_stubs.Stub(limited_server.channel).Process(request).batch
    assert list(batch.lengths.int32s) == [1, 0, 1]
    assert list(batch.unsigned_keys) == [0]
    assert [value % 2**64 for value in batch.values.int64s] == [
        xxhash.xxh3_64_intdigest(site.encode()) for site in sites if site
    ]


def test_call_sends_a_table_and_prints_the_health_of_each_key(server):
    completed = run_sparseprep("call", "--address", server.listen, stdin=json.dumps(REQUEST))
    assert completed.returncode == 0, completed.stderr
    reply = json.loads(completed.stdout)
    assert reply["batch"]["values"]["int64s"] == ["10", "11"]
    assert reply["reverse_indices"]["int64s"] == list("010100")
    assert reply["health"]["keys"] == [
        {"ids": "2", "nulls": "1", "ids_dropped": "1", "ids_truncated": "1"}
    ]


def test_load_replays_a_table(server):
    flags = ("--address", server.listen, "--json", "--requests", "5", "-")
    completed = run_sparseprep("load", *flags, stdin=json.dumps(REQUEST))
    assert completed.returncode == 0, completed.stderr
    summary = json.loads(completed.stdout)
    assert summary["succeeded"] == 5
    assert summary["per_second"]["ids"] == pytest.approx(8 * summary["per_second"]["requests"])


def test_metrics_count_the_ids_and_time_the_stages_of_a_table(pb):
    with start_limited_server() as server:
        initial_metrics = scrape_metrics(server)
        assert call_process(server, pb.ProcessRequest(**REQUEST)) == (Code.OK, "")
        metrics = scrape_metrics(server)
    expected = {
        'ids_total{direction="in"}': 8,
        'ids_total{direction="out"}': 2,
        'ids_changed_total{action="dropped"}': 1,
        "unique_ratio_count": 1,
        "unique_ratio_sum": 3,
    } | {
        f'stage_duration_seconds_count{{device="cpu",stage="{stage}"}}': 1
        for stage in ("extract", "drop", "unique")
    }
    assert {name: metrics[f"sparseprep_{name}"] for name in expected} == expected
    assert metrics.keys() == initial_metrics.keys()


@pytest.mark.parametrize(
    ("flags", "limit"), [(["--max-table-parts=5"], 5), ([], BUDGET_BYTES // 4096)]
)
def test_table_parts_are_limited_by_the_flag_and_the_budget(generated_stubs, pb, flags, limit):
    def make_chunked_request(chunk_count):
        return make_table_request(pb, {"chunks": [{"format": "n", "length": 1}] * chunk_count})

    with start_limited_server(*flags) as server:
        limits = generated_stubs.Stub(server.channel).Describe(pb.DescribeRequest()).limits
        assert limits.max_table_parts == limit
        assert call_process(server, make_chunked_request(limit)) == (Code.OK, "")
        code, message = call_with_cpu_limit(server, make_chunked_request(limit + 1))
    assert code == Code.RESOURCE_EXHAUSTED
    assert str(limit) in message


@pytest.mark.parametrize(
    ("column", "features"),
    [
        ({"chunks": [{"format": "n", "length": 2**30}]}, []),
        ({"chunks": [{"format": "n", "length": 2**27}]}, []),
        (
            {"int64s": [1] * 1000, "lengths": [1000]},
            [{"key": "c", "cross": {"inputs": [{"key": "a"}] * 4}}],
        ),
        (
            {"int64s": [1] * 400, "lengths": [400]},
            [{"key": "c", "cross": {"inputs": [{"key": "a"}] * 3}}],
        ),
    ],
    ids=["rows", "rows beyond only the budget", "cross", "cross beyond only the budget"],
)
def test_a_small_table_with_an_oversized_result_is_rejected(limited_server, pb, column, features):
    request = make_table_request(pb, column, features)
    assert call_with_cpu_limit(limited_server, request)[0] == Code.RESOURCE_EXHAUSTED
    assert call_process(limited_server, make_request(pb))[0] == Code.OK
    harness.wait_until(lambda: get_metric(limited_server, "memory_used_bytes") == 0)
