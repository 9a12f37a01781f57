"""Runs the real executable for the tests."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from sparseprep._installation import find_executable

ROOT = Path(__file__).resolve().parents[2]

# Only a hung test waits this long.
TIMEOUT_SECONDS = 60


@dataclass
class Server:
    process: subprocess.Popen
    listen: str
    metrics: str | None


@contextlib.contextmanager
def start_server(*flags, env=None, log_level="error", stderr=None):
    with subprocess.Popen(
        [find_executable(), "serve", "--log-level", log_level, "--stop-on-stdin-close", *flags],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=os.environ | (env or {}),
    ) as process:
        try:
            addresses = json.loads(process.stdout.readline())
            yield Server(process, addresses["listen"], addresses["metrics"])
        finally:
            process.kill()


def scrape_metrics(server):
    with contextlib.closing(http.client.HTTPConnection(server.metrics)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in pairs}


def run_command(*command, stdin="", env=None):
    return subprocess.run(
        command,
        input=stdin,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )


def run_sparseprep(*arguments, stdin=""):
    return run_command(find_executable(), *arguments, stdin=stdin)


def run_python(source, env=None):
    """Runs a script in a fresh interpreter, and returns its stdout."""
    completed = run_command(sys.executable, "-c", source, env=env)
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        os.sched_yield()


@contextlib.contextmanager
def suspend_process(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def reserve_port():
    """Yields a bound loopback port, which refuses connections until its `listen` is called."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield SimpleNamespace(address=f"127.0.0.1:{bound.getsockname()[1]}", listen=bound.listen)
