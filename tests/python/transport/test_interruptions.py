"""The Python client under Ctrl-C, a server frozen by SIGSTOP, and its own suspension."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

import harness
import sparseprep as sp
from harness import suspend_process
from sparseprep._transport import _call

# Larger than any socket buffer. The shift makes each id need 8 bytes in every encoding.
LARGE_BATCH = sp.Batch(["a"], [1_500_000], np.arange(1_500_000) << 40)
LONG_KEYS = [f"feature_{index}".ljust(400, "_") for index in range(3000)]
MANY_KEYS_BATCH = sp.Batch(LONG_KEYS, [1] * 48_000, [1] * 48_000)


@pytest.fixture(params=["tcp", "shared", "unix"])
def dedicated_server(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("unix") / "socket"
    address = "127.0.0.1:0" if request.param == "tcp" else f"unix:{path}"
    with harness.start_server("--listen", address, "--metrics", "off") as server:
        # Without the registration socket, calls over the Unix socket use no shared memory.
        if request.param == "unix":
            path.with_suffix(".shm").unlink()
        yield server


@pytest.mark.parametrize("batch", [LARGE_BATCH, MANY_KEYS_BATCH], ids=["ids", "key_names"])
def test_calls_time_out_while_the_server_is_frozen_and_work_after_it_resumes(
    dedicated_server, batch
):
    def call_process():
        return client.process(sp.Plan(), batch, timeout=0.3)

    def call_map():
        return list(client.map(sp.Plan(), [batch] * 3, timeout=0.3))

    with sp.Client(dedicated_server.listen) as client, ThreadPoolExecutor(4) as threads:
        client.process(sp.Plan(), batch)
        with suspend_process(dedicated_server.process):
            for call in [*map(threads.submit, [call_process] * 3 + [call_map])]:
                # Shorter than the keepalive, which would end a blocked write too.
                assert "answer" in str(call.exception(timeout=8))
        assert client.process(sp.Plan(), batch)[0] == batch


def test_close_returns_while_a_write_to_a_frozen_server_is_blocked(dedicated_server):
    client = sp.Client(dedicated_server.listen)
    client.process(sp.Plan(), MANY_KEYS_BATCH)
    with ThreadPoolExecutor(1) as threads, suspend_process(dedicated_server.process):
        with pytest.raises(sp.Error) as failure:
            client.process(sp.Plan(), MANY_KEYS_BATCH, timeout=0.3)
        assert failure.value.code is grpc.StatusCode.DEADLINE_EXCEEDED
        threads.submit(client.close).result(timeout=8)


def get_resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) // 256  # Pages of 4 KiB.


def test_timed_out_calls_to_a_frozen_server_do_not_accumulate_their_requests(dedicated_server):
    def run_timed_out_calls(call_count):
        for _ in range(call_count):
            with pytest.raises(sp.Error, match="answer"):
                client.process(sp.Plan(), batch, timeout=0.15)
        return get_resident_mib()

    batch = sp.Batch(["a"], [2**20], np.arange(2**20) << 40)
    with sp.Client(dedicated_server.listen) as client:
        client.process(sp.Plan(), batch)
        with suspend_process(dedicated_server.process):
            baseline_mib = run_timed_out_calls(4)
            assert run_timed_out_calls(12) - baseline_mib < 12 * 8  # 8 MiB per request.


def test_waiting_for_the_gil_is_not_a_suspension(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: wall_seconds, process_time=lambda: cpu_seconds)
    monkeypatch.setattr(_call, "time", clock)
    wall_seconds = cpu_seconds = 0
    call = _call.CallGroup("address").start(10)
    # Time that the process spends on a CPU counts against the timeout.
    wall_seconds = cpu_seconds = 3
    call.sleep(0)
    assert call.get_remaining_seconds() == 7
    # Time without CPU use is a suspension, and does not count.
    wall_seconds = 100
    call.sleep(0)
    assert call.get_remaining_seconds() == 7


SUSPENDED_CLIENT = """
import sys, sparseprep as sp
from sparseprep._transport._call import Call
client = sp.Client(sys.argv[1], retry=False)
client.describe()
print(flush=True)
input()
invoke = Call.invoke_grpc_method
Call.invoke_grpc_method = lambda *arguments: print(flush=True) or invoke(*arguments)
print(client.process(sp.Plan(), sp.Batch(["a"], [1], [7]), timeout=5).values)
"""


def test_client_suspended_beyond_its_timeout_retries():
    with harness.start_server("--listen", "127.0.0.1:0", "--metrics", "off") as server:
        command = [sys.executable, "-c", SUSPENDED_CLIENT, server.listen]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
            client.stdout.readline()
            # The server stays frozen until the client is, so the call cannot complete early.
            with suspend_process(server.process):
                client.stdin.write(b"\n")
                client.stdin.flush()
                client.stdout.readline()
                with suspend_process(client), pytest.raises(subprocess.TimeoutExpired):
                    client.wait(5.2)
                with pytest.raises(subprocess.TimeoutExpired):
                    client.wait(0.3)
            assert client.communicate(timeout=harness.TIMEOUT_SECONDS)[0].split() == [b"[7]"]


INTERRUPTED_CALLS = """
import gc, random, signal, sys, time, weakref, numpy as np, sparseprep as sp
signal.signal(signal.SIGALRM, signal.default_int_handler)
gc.disable()
get_resident_mib = lambda: int(open("/proc/self/statm").read().split()[1]) // 256
client, delays, inputs = sp.Client(sys.argv[1]), random.Random(0), []
def make_batch():
    ids = np.arange(2**18) << 40
    inputs.append(weakref.ref(ids))
    return sp.Batch(["a"], [ids.size], ids)
def run_map():
    batch = make_batch()
    assert [result[0] for result in client.map(sp.Plan(), [batch] * 2)] == [batch] * 2
for index in range(150):
    try:
        batch = make_batch()
        signal.setitimer(signal.ITIMER_REAL, delays.uniform(0.0001, 0.005))
        for _ in range(200):  # Python discards an interrupt that occurs in a finalizer.
            client.process(sp.Plan(), batch) if index % 3 else list(client.map(sp.Plan(), [batch]))
    except KeyboardInterrupt:
        del batch
    run_map()
    if index == 20:
        resident_mib = get_resident_mib()
growth_mib = get_resident_mib() - resident_mib
while any(reference() is not None for reference in inputs):
    gc.collect()  # An interrupt can leave a cycle between a task and its unstarted thread.
    time.sleep(0.01)
print(growth_mib)
client.close()
"""


@pytest.mark.parametrize("server_name", ["server", "unix_server"])
def test_interrupted_calls_block_no_later_call_and_leak_no_request(request, server_name):
    address = request.getfixturevalue(server_name).listen
    completed = harness.run_command(sys.executable, "-c", INTERRUPTED_CALLS, address)
    assert completed.returncode == 0, completed.stderr
    assert int(completed.stdout) < 130  # Half of what the 130 interrupted requests contain.
