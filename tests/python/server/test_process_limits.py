"""Under a `ulimit`, the server either works within it or exits with the reason."""

import contextlib
import json
import os
import select
import subprocess

import numpy as np
import pytest

import harness
import sparseprep as sp
from sparseprep._installation import find_executable

MIB = 1 << 20


def make_prlimit_command(limit, *flags):
    serve = (find_executable(), "serve", "--metrics=off", "--stop-on-stdin-close")
    return ("prlimit", limit, *serve, *flags)


@contextlib.contextmanager
def connect_under_limit(limit, *flags):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(make_prlimit_command(limit, *flags), **pipes) as server:
        if not select.select([server.stdout], [], [], harness.TIMEOUT_SECONDS)[0]:
            server.kill()
        with sp.Client(json.loads(server.stdout.readline())["listen"], retry=False) as client:
            yield client
        server.stdin.close()
        assert server.wait(harness.TIMEOUT_SECONDS) == 0


def partition_ids(client, id_count):
    plan = sp.Plan({"a": 1 << 40}).partition(2)
    batch = sp.Batch(["a"], [id_count], np.full(id_count, 1 << 35))
    return client.process(plan, batch)[0].values.size


@pytest.mark.parametrize(
    ("transport", "limit", "flags"),
    [
        ("unix", "--as", ()),
        ("tcp", "--as", ("--memory-budget=8GiB",)),
        ("tcp", "--data", ("--threads=16",)),
    ],
)
def test_a_request_that_cannot_fit_is_rejected_and_a_smaller_one_succeeds(
    tmp_path, transport, limit, flags
):
    listen = "127.0.0.1:0" if transport == "tcp" else f"unix:{tmp_path}/s"
    with connect_under_limit(f"{limit}={600 * MIB}", "--listen", listen, *flags) as client:
        assert client.describe().limits.max_memory_bytes < 300 * MIB
        with pytest.raises(sp.Error, match=r"\d+ bytes"):
            partition_ids(client, 24_000_000)
        assert partition_ids(client, 5_000_000) == 5_000_000


@pytest.mark.parametrize(
    ("limit", "threads", "name"),
    [
        (f"--as={200 * MIB}", 1, "RLIMIT_AS"),
        (f"--data={100 * MIB}", 1, "RLIMIT_DATA"),
        (f"--as={600 * MIB}", 200, "--threads 200"),
    ],
)
def test_a_memory_limit_that_is_too_low_fails_startup(limit, threads, name):
    completed = harness.run_command(
        *make_prlimit_command(limit, "--listen=127.0.0.1:0", f"--threads={threads}")
    )
    assert (completed.returncode, name in completed.stderr) == (1, True)


def test_a_thread_limit_that_is_too_low_fails_startup():
    command = make_prlimit_command("--nproc=8", "--listen=127.0.0.1:0")
    if os.getuid() == 0:
        # RLIMIT_NPROC does not apply to root's real user id, nor to a process with capabilities.
        command = ("setpriv", "--ruid=65534", "--bounding-set=-all", "--inh-caps=-all", *command)
    completed = harness.run_command(*command)
    assert (completed.returncode, "cannot start thread" in completed.stderr) == (1, True)
