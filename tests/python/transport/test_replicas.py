"""Load balancing and failover across replicas that are overloaded, killed or restarting."""

import contextlib
import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import harness
import sparseprep as sp
from harness import run_sparseprep
from mock_servers import (
    start_dns_server,
    start_failing_server,
)
from sparseprep._transport import _channel
from sparseprep._transport._call import Call
from transport.helpers import SUCCESS_METRIC, assert_echoes, start_replica

SMALL_LOAD_FLAGS = ("--samples", "16", "--keys", "3", "--json")


def count_successes(*replicas):
    return [harness.scrape_metrics(replica)[SUCCESS_METRIC] for replica in replicas]


def kill_server(server):
    server.process.kill()
    server.process.wait()


@pytest.fixture(params=["tcp", "shared"])
def make_address(request, tmp_path):
    return lambda socket_name: (
        "127.0.0.1:0" if request.param == "tcp" else f"unix:{tmp_path}/{socket_name}"
    )


def test_healthy_replicas_share_the_calls_evenly_without_retry_delays(reserved_port, retry_delays):
    with (
        start_replica() as first,
        start_replica() as second,
        start_failing_server(grpc.StatusCode.UNAVAILABLE) as (overloaded, _),
    ):
        hostname_address = second.listen.replace("127.0.0.1", "localhost")
        with sp.Client(
            [reserved_port.address, overloaded, first.listen, hostname_address]
        ) as client:
            for _ in range(10):
                assert_echoes(client)
        assert count_successes(first, second) == [5, 5]
    assert retry_delays == []


def test_calls_go_to_every_address_behind_one_target():
    with start_replica() as first, start_replica() as second:
        # gRPC treats this target like a host name that resolves to two addresses.
        with sp.Client([f"ipv4:{first.listen},{second.listen}"]) as client:
            for _ in range(1000):
                assert_echoes(client)
                if all(count_successes(first, second)):
                    return
        pytest.fail("one replica got every call")


@pytest.mark.parametrize("language", ["python", "c++"])
def test_calls_follow_a_dns_change_to_a_new_replica(language):
    def run_calls():
        if language == "c++":
            flags = ("--retry", "--timeout", "60", "--rate", "50", "--requests", "150")
            assert (
                run_sparseprep(
                    "load", "--address", dns_target, *flags, *SMALL_LOAD_FLAGS
                ).returncode
                == 0
            )
            return
        with sp.Client(dns_target) as client:
            while not harness.scrape_metrics(new_replica)[SUCCESS_METRIC]:
                assert_echoes(client)

    hosts = ["127.0.0.2"]
    with (
        start_dns_server(hosts) as dns,
        start_replica("127.0.0.2:0") as old_replica,
        ThreadPoolExecutor(1) as pool,
    ):
        port = old_replica.listen.rpartition(":")[2]
        dns_target = f"dns://{dns}/replicas.test.:{port}"
        with start_replica(f"127.0.0.3:{port}") as new_replica:
            calls = pool.submit(run_calls)
            while not (harness.scrape_metrics(old_replica)[SUCCESS_METRIC] or calls.done()):
                time.sleep(0.01)
            hosts[:] = ["127.0.0.3"]
            kill_server(old_replica)
            calls.result(harness.TIMEOUT_SECONDS)
            assert harness.scrape_metrics(new_replica)[SUCCESS_METRIC] > 0


def test_a_call_fails_over_when_its_replica_is_killed(make_address, monkeypatch):
    def invoke_and_kill_first_replica(call, method, message, metadata):
        reply = method.future(message, timeout=call.get_remaining_seconds(), metadata=metadata)
        if method is client._replicas.members[0].channel.get_method("Process", 0):
            kill_server(replica_to_kill)
        return reply.result()

    with (
        start_replica(make_address("killed")) as replica_to_kill,
        start_replica(make_address("other")) as other_replica,
        sp.Client(f"{replica_to_kill.listen}, {other_replica.listen}") as client,
    ):
        for _ in range(2):
            assert_echoes(client)
        replica_to_kill.process.send_signal(signal.SIGSTOP)
        monkeypatch.setattr(Call, "invoke_grpc_method", invoke_and_kill_first_replica)
        for _ in range(2):
            assert_echoes(client)
        assert replica_to_kill.process.returncode == -signal.SIGKILL


def test_a_call_fails_over_when_its_replica_is_frozen(monkeypatch):
    short_keepalive_options = [
        (name, 500 if "keepalive" in name or "ping_timeout" in name else value)
        for name, value in _channel.CHANNEL_OPTIONS
    ]
    monkeypatch.setattr(_channel, "CHANNEL_OPTIONS", short_keepalive_options)
    with (
        start_replica() as frozen_replica,
        start_replica() as other_replica,
        sp.Client([frozen_replica.listen, other_replica.listen], timeout=30) as client,
    ):
        for _ in range(2):
            assert_echoes(client)
        frozen_replica.process.send_signal(signal.SIGSTOP)
        for _ in range(2):
            assert_echoes(client)


def test_a_call_succeeds_across_a_restart_of_the_only_replica(make_address, monkeypatch):
    restarted_servers, sleep = [], Call.sleep

    def restart_once(call, seconds):
        if not restarted_servers:
            restarted_servers.append(servers.enter_context(start_replica(server.listen)))
        sleep(call, seconds)

    with contextlib.ExitStack() as servers:
        server = servers.enter_context(start_replica(make_address("only")))
        address = server.listen.replace("127.0.0.1", "localhost")
        with sp.Client(address, connect_timeout=0) as client:
            assert_echoes(client)
            kill_server(server)
            monkeypatch.setattr(Call, "sleep", restart_once)
            assert_echoes(client)
        assert restarted_servers


def test_load_with_retries_succeeds_across_a_kill_and_a_restart(make_address):
    flags = ("--retry", "--timeout", "60", "--rate", "50", "--requests", "150", "--samples", "1024")
    with start_replica(make_address("only")) as server:
        address = server.listen.replace("127.0.0.1", "localhost")
        command = [harness.find_executable(), "load", "--address", address, "--json", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as load:
            assert b"loading" in load.stderr.readline()
            kill_server(server)
            assert b"0 failed" in load.stderr.readline()
            with start_replica(server.listen):
                summary = json.loads(load.communicate(timeout=harness.TIMEOUT_SECONDS)[0])
    assert (summary["failed"], summary["retries"] > 0) == (0, True)


def test_load_uses_round_robin_and_skips_an_unreachable_replica_only_with_retry(reserved_port):
    with start_replica() as first, start_replica() as second:
        load = ("load", "--address", f"{reserved_port.address},{first.listen},{second.listen}")
        assert reserved_port.address in run_sparseprep(*load, *SMALL_LOAD_FLAGS).stderr
        assert (
            run_sparseprep(*load, *SMALL_LOAD_FLAGS, "--retry", "--requests", "10").returncode == 0
        )
        assert count_successes(first, second) == [5, 5]


def test_health_checks_every_address_once(server, reserved_port):
    completed = run_sparseprep("health", "--address", f"{server.listen},{reserved_port.address}")
    expected_message = f"cannot reach a server at {reserved_port.address} (connection refused)"
    assert (completed.returncode, completed.stderr) == (1, f"sparseprep: {expected_message}\n")


@pytest.mark.parametrize("address", ["", " , ", [], None, [("localhost", 1)]])
def test_an_invalid_address_is_rejected(address):
    with pytest.raises(sp.InvalidInput, match="address is"):
        sp.Client(address)
