"""`sparseprep load`, against loopback servers that these tests start."""

import json
import signal
import subprocess

import pytest

import harness
from harness import run_sparseprep
from mock_servers import start_mock_server
from sparseprep._installation import find_executable

SMALL_BATCH_FLAGS = ("--samples", "16", "--keys", "3")
MAX_REQUESTS_FLAGS = ("--requests", "100000000")


def run_load(server, *flags, exit_code=0):
    completed = run_sparseprep("load", "--address", server.listen, "--json", *flags)
    assert completed.returncode == exit_code, completed.stderr
    return json.loads(completed.stdout)


def get_mean_per_request(summary, name):
    return round(summary["per_second"][name] / summary["per_second"]["requests"], 3)


def write_request_file(directory, ids):
    batch = {"keys": ["a"], "lengths": {"int32s": [len(ids)]}, "values": {"int64s": ids}}
    plan = {"tables": {"a": 10}, "stages": [{"partition": {"shards": 2}}]}
    path = directory / "request.json"
    path.write_text(json.dumps({"plan": plan, "batches": [batch]}))
    return path


def test_by_default_it_sends_trainer_sized_batches_and_prints_a_summary(server):
    completed = run_sparseprep("load", "--address", server.listen, "--requests", "2")
    assert completed.returncode == 0, completed.stderr
    for expected_text in ["2 succeeded and 0 failed", "M ids/s", "p99", "partition"]:
        assert expected_text in completed.stdout
    assert server.listen in completed.stderr


def test_concurrent_callers_send_exactly_the_request_count(server):
    flags = ("--requests", "50", "--concurrency", "4", "--connections", "2", "--ids-per-row", "1")
    summary = run_load(server, *SMALL_BATCH_FLAGS, *flags)
    assert (summary["succeeded"], summary["failed"], summary["errors"]) == (50, 0, {})
    assert get_mean_per_request(summary, "ids") == 16 * 3
    latency = summary["latency_seconds"]
    assert 0 < latency["p50"] <= latency["p99"] <= latency["max"]
    assert 0 < summary["server_mean_seconds"]["partition"] < latency["max"]


def test_the_seed_determines_the_batches(server):
    first, repeated, other = (
        get_mean_per_request(
            run_load(server, *SMALL_BATCH_FLAGS, "--requests", "4", "--seed", seed), "ids"
        )
        for seed in ("1", "1", "2")
    )
    assert first == repeated != other


def test_the_duration_ends_the_run_and_progress_is_printed(server):
    flags = ("--duration", "1.5", "--rate", "20")
    completed = run_sparseprep(
        "load",
        "--address",
        server.listen,
        "--json",
        *SMALL_BATCH_FLAGS,
        *MAX_REQUESTS_FLAGS,
        *flags,
    )
    summary = json.loads(completed.stdout)
    assert summary["succeeded"] + summary["unsent"] == 30
    assert "succeeded" in completed.stderr


def test_latency_at_a_fixed_rate_includes_queueing_in_the_client(server):
    flags = ("--rate", "1e7", "--concurrency", "1", "--requests", "100")
    summary = run_load(server, *SMALL_BATCH_FLAGS, *flags)
    # Every request was scheduled for the start, so the last one waited for the whole run.
    assert summary["latency_seconds"]["max"] > summary["seconds"] / 2


def test_requests_that_miss_the_rate_are_reported_as_unsent(server):
    flags = ("--rate", "1e7", "--concurrency", "1", "--duration", "0.1")
    summary = run_load(server, *SMALL_BATCH_FLAGS, *MAX_REQUESTS_FLAGS, *flags)
    assert summary["unsent"] == 1_000_000 - summary["succeeded"] > 0


@pytest.mark.parametrize(("rate", "duration", "scheduled_count"), [(50, 1.1, 55), (0.01, 1, 1)])
def test_the_summary_covers_only_the_scheduled_requests_and_time(
    server, rate, duration, scheduled_count
):
    summary = run_load(server, *SMALL_BATCH_FLAGS, "--rate", str(rate), "--duration", str(duration))
    assert summary["succeeded"] + summary["unsent"] == scheduled_count
    assert summary["seconds"] < harness.TIMEOUT_SECONDS


def test_it_sends_a_request_from_a_file(server, tmp_path):
    summary = run_load(server, "--requests", "5", write_request_file(tmp_path, [7, 1, 3]))
    assert (summary["succeeded"], get_mean_per_request(summary, "ids")) == (5, 3)


def test_errors_are_counted_by_status_and_fail_the_command(server, tmp_path):
    summary = run_load(server, "--requests", "5", write_request_file(tmp_path, [99]), exit_code=1)
    assert (summary["succeeded"], summary["latency_seconds"]) == (0, {})
    assert summary["errors"]["INVALID_ARGUMENT"]["count"] == 5
    assert "99" in summary["errors"]["INVALID_ARGUMENT"]["first"]


def test_a_malformed_reply_is_counted_as_an_error():
    truncated_reply = b"\x0a\x7f"
    with start_mock_server(lambda *_: truncated_reply) as address:
        completed = run_sparseprep(
            "load", "--address", address, *SMALL_BATCH_FLAGS, "--requests", "3"
        )
    assert completed.returncode == 1
    assert f"3 INTERNAL; the first: the reply from {address} is malformed" in completed.stdout


def test_ctrl_c_prints_a_partial_summary(server):
    flags = [
        "--json",
        *SMALL_BATCH_FLAGS,
        "--rate",
        "20",
        "--duration",
        str(harness.TIMEOUT_SECONDS),
    ]
    command = [find_executable(), "load", "--address", server.listen, *flags]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if "succeeded" in line and " 0 succ" not in line)
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=harness.TIMEOUT_SECONDS)
    assert process.returncode == 128 + signal.SIGINT
    assert json.loads(output)["succeeded"] > 0


def test_an_unreachable_address_is_named(reserved_port):
    completed = run_sparseprep("load", "--address", reserved_port.address, *SMALL_BATCH_FLAGS)
    assert (completed.returncode, completed.stdout) == (1, "")
    assert f"cannot reach a server at {reserved_port.address}" in completed.stderr


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        (["--requests", "0"], "--requests"),
        (["--rate", "0"], "--rate"),
        (["--duration", "nan"], "--duration"),
        (["--samples", "2000000000", "--ids-per-row", "2000000000"], "limit"),
        (["--samples", "4", "request.json"], "excludes"),
        (["absent.json"], "cannot read absent.json"),
    ],
)
def test_invalid_arguments_are_named(reserved_port, flags, expected_text):
    completed = run_sparseprep("load", "--address", reserved_port.address, *flags)
    assert completed.returncode > 0
    assert expected_text in completed.stderr
