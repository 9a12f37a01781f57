"""The flags, environment variables, output and exit codes of `serve`, `call` and `health`."""

import contextlib
import json
import os
import re
import resource
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

import harness
import sparseprep as sp
from harness import run_sparseprep
from sparseprep._installation import find_executable

ANY_PORT = ("--listen", "127.0.0.1:0", "--metrics", "off")


def make_request_json(ids):
    batch = {"keys": ["a"], "lengths": {"int32s": [2]}, "values": {"int32s": ids}}
    plan = {"tables": {"a": 10}, "stages": [{"partition": {"shards": 2}}]}
    return json.dumps({"plan": plan, "batches": [batch], "typedReply": True})


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ([], ["serve", "call", "health"]),
        (["serve"], ["--listen", "--metrics", "--threads", "SPARSEPREP_LISTEN", "127.0.0.1:50051"]),
        (["call"], ["--address", "JSON"]),
        (["health"], ["--address"]),
    ],
)
def test_help_describes_the_command(command, words):
    completed = run_sparseprep(*command, "--help")
    assert completed.returncode == 0
    assert [word for word in words if word not in completed.stdout] == []


@pytest.mark.parametrize("source", ["file", "stdin"])
def test_call_prints_the_reply(server, tmp_path, source):
    path = tmp_path / "request.json"
    path.write_text(make_request_json([7, 1]))
    argument, stdin = (path, "") if source == "file" else ("-", path.read_text())
    completed = run_sparseprep("call", "--address", server.listen, argument, stdin=stdin)
    assert completed.returncode == 0, completed.stderr
    assert json.loads(completed.stdout)["batch"]["values"]["int32s"] == [1, 2]


@pytest.mark.parametrize(
    ("text", "reason"), [(make_request_json([7, 99]), "99"), ("{nonsense", "JSON")]
)
def test_call_fails_with_the_reason(server, text, reason):
    completed = run_sparseprep("call", "--address", server.listen, "-", stdin=text)
    assert completed.returncode > 0
    assert reason in completed.stderr


def test_health_succeeds_only_if_a_server_is_listening(server, reserved_port):
    assert run_sparseprep("health", "--address", server.listen).returncode == 0
    completed = run_sparseprep("health", "--address", reserved_port.address)
    assert completed.returncode > 0
    assert reserved_port.address in completed.stderr


def test_variables_set_options_and_flags_override_them(tmp_path):
    env = {
        "SPARSEPREP_LISTEN": f"unix:{tmp_path}/s",
        "SPARSEPREP_METRICS": "off",
        "SPARSEPREP_THREADS": "3",
        "SPARSEPREP_MAX_OUTPUT_BYTES": "5000",
    }
    with (
        harness.start_server("--threads", "1", env=env) as server,
        sp.Client(server.listen) as client,
    ):
        assert (server.listen, server.metrics) == (env["SPARSEPREP_LISTEN"], None)
        assert client.describe().limits.max_output_bytes == 5000
        assert client.describe().devices[0].threads == 1


@pytest.mark.parametrize("port", ["listen", "metrics"])
def test_a_port_in_use_fails_startup_and_is_named(server, port):
    used_address = getattr(server, port)
    flags = {"listen": "127.0.0.1:0", "metrics": "off", port: used_address}
    completed = run_sparseprep("serve", *(f"--{flag}={value}" for flag, value in flags.items()))
    assert completed.returncode > 0
    assert used_address in completed.stderr


def test_another_commands_variable_is_not_read():
    with harness.start_server(*ANY_PORT, env={"SPARSEPREP_TIMEOUT": "30s"}) as server:
        health = (find_executable(), "health", "--address", server.listen)
        assert harness.run_command(*health, env={"SPARSEPREP_THREADS": "many"}).returncode == 0
        completed = harness.run_command(*health, env={"SPARSEPREP_TIMEOUT": "30s"})
        assert (completed.returncode, "SPARSEPREP_TIMEOUT" in completed.stderr) == (2, True)


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cuda:x"])
def test_an_unknown_device_is_a_usage_error(device):
    completed = run_sparseprep("serve", *ANY_PORT, "--device", device)
    assert (completed.returncode, "--device" in completed.stderr) == (2, True)


def test_an_unusable_gpu_fails_startup_with_the_reason():
    completed = run_sparseprep("serve", *ANY_PORT, "--device", "cuda:4096")
    assert completed.returncode == 1
    assert re.fullmatch(r"sparseprep: cannot use cuda:4096: \w.+\n", completed.stderr)


def test_json_logs_have_one_object_per_line_despite_special_characters(tmp_path):
    flags = ("--listen", f'unix:{tmp_path}/"a\nb', "--metrics", "off", "--log-format", "json")
    with harness.start_server(*flags, log_level="info", stderr=subprocess.PIPE) as server:
        server.process.stdin.close()
        events = [json.loads(line) for line in server.process.stderr]
    assert server.listen in events[0]["message"]
    assert events[-1] == {"time": events[-1]["time"], "level": "info", "message": "stopped"}


@pytest.mark.parametrize("flag", ["--listen", "--metrics"])
def test_a_malformed_address_is_a_usage_error(flag):
    completed = run_sparseprep("serve", flag, "garbage")
    assert completed.returncode == 2
    assert flag in completed.stderr


def test_threads_default_to_the_cpus_that_the_server_may_use():
    cpus = os.sched_getaffinity(0)
    with contextlib.ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, cpus)
        os.sched_setaffinity(0, {min(cpus)})
        server = stack.enter_context(harness.start_server(*ANY_PORT))
        assert stack.enter_context(sp.Client(server.listen)).describe().devices[0].threads == 1


def test_servers_per_host_divides_the_defaults_but_not_explicit_values():
    def get_threads_and_budget(*flags, env=None):
        with harness.start_server(
            "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", *flags, env=env
        ) as server:
            metrics = harness.scrape_metrics(server)
        return metrics["sparseprep_workers"], metrics["sparseprep_memory_budget_bytes"]

    threads, budget = get_threads_and_budget()
    assert get_threads_and_budget("--servers-per-host=2") == (max(threads // 2, 1), budget // 2)
    assert get_threads_and_budget("--servers-per-host=1000000") == (1, 128 << 20)  # The minimums.
    env = {"SPARSEPREP_MEMORY_BUDGET": "1GiB"}
    assert get_threads_and_budget("--servers-per-host=8", "--threads=3", env=env) == (3, 1 << 30)


def test_a_client_suspended_beyond_its_timeout_retries(tmp_path):
    def has_socket(process):
        with contextlib.suppress(FileNotFoundError):
            files = Path(f"/proc/{process.pid}/fd").iterdir()
            return any(str(file.readlink()).startswith("socket:") for file in files)

    path = tmp_path / "request.json"
    path.write_text(make_request_json([7, 1]))
    with harness.start_server(*ANY_PORT) as server:
        server.process.send_signal(signal.SIGSTOP)
        command = (find_executable(), "call", "--address", server.listen, "--timeout=1", path)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
            while client.poll() is None and not has_socket(client):
                time.sleep(0.01)
            client.send_signal(signal.SIGSTOP)
            time.sleep(1.1)
            client.send_signal(signal.SIGCONT)
            time.sleep(0.1)
            server.process.send_signal(signal.SIGCONT)
            assert client.wait(harness.TIMEOUT_SECONDS) == 0
            assert json.load(client.stdout)["batch"]["values"]["int32s"] == [1, 2]


def test_listen_accepts_a_host_name():
    with harness.start_server("--listen", "localhost:0", "--metrics", "off") as server:
        assert run_sparseprep("health", "--address", server.listen).returncode == 0


def test_descriptor_exhaustion_is_logged_and_the_server_recovers():
    with harness.start_server(*ANY_PORT, log_level="warning", stderr=subprocess.PIPE) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (64, 64))
        address = ("127.0.0.1", int(server.listen.rpartition(":")[2]))
        with contextlib.ExitStack() as connections:
            for _ in range(80):
                connections.enter_context(socket.create_connection(address))
            assert b"Too many open files" in server.process.stderr.readline()
        assert run_sparseprep("health", "--address", server.listen).returncode == 0


def test_sigterm_stops_the_server_cleanly():
    with harness.start_server(*ANY_PORT) as server, sp.Client(server.listen) as client:
        client.describe()
        server.process.terminate()
        assert server.process.wait(harness.TIMEOUT_SECONDS) == 0


def test_stop_on_stdin_close_stops_the_server():
    with harness.start_server(*ANY_PORT) as server:
        server.process.stdin.close()
        assert server.process.wait(harness.TIMEOUT_SECONDS) == 0
