"""The server's Prometheus metrics."""

import pytest

import harness
import sparseprep as sp
from harness import scrape_metrics

BATCH = sp.Batch(["a"], [3], [1, 2, 7], strides=[1], batch_size=4)
PLAN = sp.Plan({"a": 10}).merge().expand().partition(2)
CLIENT_KEY = "chosen_by_a_client"


@pytest.fixture(scope="module")
def metrics():
    """The metrics of a new server after two valid requests and an invalid one."""
    with harness.start_server("--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0") as server:
        with sp.Client(server.listen) as client:
            client.process(PLAN, BATCH)
            client.process(PLAN, BATCH)
            with pytest.raises(sp.InvalidInput):
                client.process(PLAN, sp.Batch(["a"], [1], []))
        return scrape_metrics(server)


@pytest.fixture(scope="module")
def data_health_metrics():
    """The metrics of a new server after requests that drop, zero, truncate and dedup."""
    batch = sp.Batch([CLIENT_KEY, "unused"], [[4, 4, 4], [0, 0, 0]], [1, 2, 3, 12] * 3)
    plan = sp.Plan({CLIENT_KEY: 10}).select([CLIENT_KEY])
    with harness.start_server("--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0") as server:
        with sp.Client(server.listen) as client:
            client.process(plan.bounds("drop").truncate(1).dedup(), batch)
            client.process(plan.dedup().bounds("zero").partition(2), batch)
            with pytest.raises(sp.InvalidInput):
                client.process(plan.truncate(1, "last").dedup().bounds(), batch)
        return scrape_metrics(server)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ('requests_total{status="OK"}', 2),
        ('requests_total{status="INVALID_ARGUMENT"}', 1),
        ("request_duration_seconds_count", 3),
        ('ids_total{direction="in"}', 2 * 3),
        ('ids_total{direction="out"}', 2 * 12),
        ('plan_cache_lookups_total{result="miss"}', 1),
        ('plan_cache_lookups_total{result="hit"}', 2),
        ("queue_depth", 0),
        ("id_rejections_total", 0),
    ],
)
def test_counts_are_exact(metrics, name, value):
    assert metrics[f"sparseprep_{name}"] == value


@pytest.mark.parametrize("direction", ["in", "out"])
def test_bytes_are_counted(metrics, direction):
    assert metrics[f'sparseprep_bytes_total{{direction="{direction}",path="grpc"}}'] > 0
    assert metrics[f'sparseprep_bytes_total{{direction="{direction}",path="shared"}}'] == 0


@pytest.mark.parametrize(
    "stage", ["decode", "queue", "validate", "merge", "expand", "partition", "encode"]
)
def test_each_stage_is_timed(metrics, stage):
    assert metrics[f'sparseprep_stage_duration_seconds_count{{device="cpu",stage="{stage}"}}'] >= 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ('ids_changed_total{action="dropped"}', 3),
        ('ids_changed_total{action="zeroed"}', 1),
        ('ids_changed_total{action="truncated"}', 6),
        ("dedup_ratio_count", 2),
        ("dedup_ratio_sum", 3 + 3),
        ("shard_imbalance_ratio_count", 1),
        ("shard_imbalance_ratio_sum", 2),
    ],
)
def test_data_health_counts_the_requests_that_succeed(data_health_metrics, name, value):
    assert data_health_metrics[f"sparseprep_{name}"] == value


@pytest.mark.parametrize(
    # Fused: ids are checked as the result is written. Unfused: `bounds` scans them earlier.
    "plan",
    [PLAN, sp.Plan({"a": 10}).bounds().dedup()],
    ids=["fused", "unfused"],
)
def test_a_request_with_ids_outside_their_table_counts_once(server, plan):
    before = scrape_metrics(server)["sparseprep_id_rejections_total"]
    with sp.Client(server.listen) as client, pytest.raises(sp.InvalidInput, match="outside"):
        client.process(plan, sp.Batch(["a"], [2], [10, 11]))
    assert scrape_metrics(server)["sparseprep_id_rejections_total"] == before + 1


@pytest.mark.parametrize("stage", ["dedup", "select", "truncate", "bounds"])
def test_row_stages_and_an_unfused_bounds_are_timed(data_health_metrics, stage):
    assert data_health_metrics[
        f'sparseprep_stage_duration_seconds_count{{device="cpu",stage="{stage}"}}'
    ]


def test_no_key_or_plan_adds_a_series(metrics, data_health_metrics):
    assert not any(CLIENT_KEY in name for name in data_health_metrics)
    assert data_health_metrics.keys() == metrics.keys()
