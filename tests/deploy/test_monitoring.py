"""A real Prometheus scrapes a busy server, with the shipped configuration, rules and dashboard."""

import contextlib
import http.client
import itertools
import json
import math
import re
import shutil
import urllib.parse

import pytest

import harness
import sparseprep as sp
from harness import ROOT
from tools import (
    DEPLOY,
    check_output,
    find_free_ports,
    require_programs,
    run_in_background,
    wait_until,
)

pytestmark = require_programs("prometheus", "promtool")

RULES = DEPLOY / "prometheus/alerts.yml"
RULE_TESTS = ROOT / "tests/deploy/alerts_test.yml"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/sparseprep.json").read_text())
QUERIES = [
    pytest.param(target, id=f"{panel['title']} {target['refId']}")
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
]
VARIABLES = {"$job": "sparseprep", "$instance": ".*", "$__rate_interval": "5m"}
GPU_ONLY_METRICS = {
    "sparseprep_device_usable",
    "sparseprep_device_fallbacks_total",
    "sparseprep_device_pin_failures_total",
}


def http_get(address, path):
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        body = response.read().decode()
    if response.status != 200:
        raise ConnectionError(body)
    return body


def call_api(prometheus, endpoint, **parameters):
    path = f"/api/v1/{endpoint}?{urllib.parse.urlencode(parameters)}"
    return json.loads(http_get(prometheus, path))["data"]


def query_series(prometheus, expression):
    """Returns the labels and value of each series, at the last scrape that did not time out."""
    targets = call_api(prometheus, "query", query="up[5m]")["result"]
    times = [time for target in targets for time, up in target["values"] if up == "1"]
    for name, value in VARIABLES.items():
        expression = expression.replace(name, value)
    series = call_api(prometheus, "query", query=expression, time=max(times, default=0))["result"]
    return [(sample["metric"], float(sample["value"][1])) for sample in series]


def send_load(server):
    table = {"names": ["a"], "columns": [{"int64s": [1, 2]}]}
    request = json.dumps({"plan": {"stages": [{"extract": {}}]}, "tables": [table]})
    check_output(harness.find_executable(), "call", "--address", server.listen, stdin=request)
    check_output(
        *(harness.find_executable(), "load", "--address", server.listen),
        *("--requests", "200", "--concurrency", "4", "--samples", "256"),
    )
    plan, batch = sp.Plan({"a": 10}), sp.Batch(["a"], [4, 4], [1, 2, 3, 12] * 2)
    with sp.Client(server.listen) as client:
        client.process(plan.bounds("drop").truncate(2).dedup().partition(2), batch)
        client.process(plan.drop([12]).unique(), batch)
        with pytest.raises(sp.InvalidInput):
            client.process(plan.bounds(), batch)


@pytest.fixture(scope="module")
def server():
    with harness.start_server("--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0") as server:
        yield server


@pytest.fixture(scope="module")
def prometheus(server, tmp_path_factory):
    """Yields the address of a Prometheus that has scraped before, during and after the load."""
    directory = tmp_path_factory.mktemp("prometheus")
    shutil.copy(RULES, directory)
    shipped_config = (DEPLOY / "prometheus/prometheus.yml").read_text()
    config = re.sub(r"(_interval:) \w+", r"\1 500ms", shipped_config)
    assert "sparseprep:9464" in config
    (directory / "prometheus.yml").write_text(config.replace("sparseprep:9464", server.metrics))
    address = f"127.0.0.1:{find_free_ports(1)[0]}"

    def try_query(expression):
        with contextlib.suppress(ConnectionError):
            return query_series(address, expression)

    # Debian's build defaults to the system's own configuration and storage.
    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"
    with run_in_background(
        "prometheus", *flags, f"--web.listen-address={address}", cwd=directory
    ) as process:
        wait_until(lambda: try_query("sparseprep_build_info"), process)
        send_load(server)
        wait_until(lambda: try_query('ALERTS{alertname="SparseprepIdsRejected"}'), process)
        yield address


@pytest.mark.parametrize("target", QUERIES)
def test_each_dashboard_query_returns_numbers_with_the_labels_of_its_legend(prometheus, target):
    series = query_series(prometheus, target["expr"])
    assert series
    for labels, value in series:
        assert math.isfinite(value)
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= labels.keys()


@pytest.mark.parametrize("title", ["p50 by stage and device", "Mean time in a call, by stage"])
def test_the_dashboard_shows_each_stage_that_ran(prometheus, title):
    (panel,) = (panel for panel in DASHBOARD["panels"] if panel["title"] == title)
    series = query_series(prometheus, panel["targets"][0]["expr"])
    assert {labels["stage"] for labels, _ in series} >= {"extract", "drop", "unique", "partition"}


@pytest.mark.parametrize("name", ["job", "instance"])
def test_each_dashboard_variable_has_a_value(prometheus, name):
    (variable,) = (entry for entry in DASHBOARD["templating"]["list"] if entry["name"] == name)
    selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
    ((labels, _),) = query_series(prometheus, selector)
    assert labels[label]


def test_the_dashboard_and_the_rules_select_only_series_that_exist(prometheus):
    """A misspelt label would pass the rules' own tests, and never fire."""
    text = RULES.read_text() + " ".join(parameter.values[0]["expr"] for parameter in QUERIES)
    selectors = set(re.findall(r"(sparseprep_\w+)({.*?})?", text))
    absent = {name for name, labels in selectors if not query_series(prometheus, name + labels)}
    assert absent == GPU_ONLY_METRICS


def test_each_alert_evaluates_and_has_an_action_and_a_test(prometheus):
    rules = [rule for group in call_api(prometheus, "rules")["groups"] for rule in group["rules"]]
    assert {rule["name"] for rule in rules} == set(
        re.findall(r'alertname="(\w+)"', RULE_TESTS.read_text())
    )
    for rule in rules:
        assert rule["health"] != "err", rule["lastError"]
        assert rule["annotations"].keys() == {"summary", "action"}


def test_duration_buckets_resolve_ten_microseconds_to_ten_seconds(prometheus):
    buckets = query_series(prometheus, "count by (le) (sparseprep_stage_duration_seconds_bucket)")
    *bounds, _ = sorted(float(labels["le"]) for labels, _ in buckets)
    assert (bounds[0], bounds[-1]) == (1e-5, 10)
    assert all(high / low < 3 for low, high in itertools.pairwise(bounds))


def test_promtool_accepts_the_metrics(server):
    check_output("promtool", "check", "metrics", stdin=http_get(server.metrics, "/metrics"))


def test_promtool_accepts_the_configuration_and_the_rules():
    check_output("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    check_output("promtool", "check", "rules", "--lint-fatal", RULES)


def test_alerts_fire_when_they_should_and_not_before():
    check_output("promtool", "test", "rules", RULE_TESTS)
