"""Runs the other programs that the deployment's tests need."""

import contextlib
import json
import shutil
import socket
import subprocess
import time

import pytest
import yaml

import harness

DEPLOY = harness.ROOT / "deploy"


def require_programs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not on PATH: {', '.join(missing)}")


def check_output(*command, stdin=""):
    completed = harness.run_command(*command, stdin=stdin)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


def load_compose_services():
    compose = "docker-compose", f"--file={DEPLOY / 'compose.yaml'}"
    return json.loads(check_output(*compose, "config", "--format=json"))["services"]


def render_overlay(overlay):
    """Returns the overlay's objects, by kind."""
    text = check_output("kubectl", "kustomize", DEPLOY / "kubernetes" / overlay)
    return {manifest["kind"]: manifest for manifest in yaml.safe_load_all(text)}


def find_free_ports(count):
    """Returns `count` unused ports, for programs that cannot bind to port 0."""
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


@contextlib.contextmanager
def run_in_background(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(is_ready, process):
    """Polls `is_ready`, and fails if `process` exits or the timeout expires."""
    deadline = time.monotonic() + harness.TIMEOUT_SECONDS
    while not is_ready():
        assert process.poll() is None, f"{process.args[0]} exited"
        assert time.monotonic() < deadline, f"{process.args[0]} was not ready before the timeout"
        time.sleep(0.2)
