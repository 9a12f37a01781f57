"""Runs an image that build-images.sh made, as a container engine would."""

import contextlib
import json
import subprocess
from dataclasses import dataclass, field, replace

import pytest

import harness
from tools import run_in_background

IMAGES = harness.ROOT / "build/images"


@dataclass(frozen=True)
class Container:
    target: str
    settings: dict
    user: str
    env: dict
    args: list
    # Maps each mount path to a host directory.
    volumes: dict = field(default_factory=dict)
    # The prefix from `create_private_network`. Default: the host's network.
    network: tuple = ()

    @staticmethod
    def load(target):
        settings_path = IMAGES / f"{target}.json"
        if not settings_path.exists():
            pytest.skip(f"`./dev check-deploy` has not built the {target} image")
        settings = json.loads(settings_path.read_text())["Docker"]["config"]
        env = dict(variable.split("=", 1) for variable in settings["Env"])
        return Container(target, settings, settings["User"], env, settings["Cmd"])

    def with_changes(self, **changes):
        return replace(self, **changes)

    def build_command(self, *command):
        """Returns a command that runs `command` or the entry point as `user`, on a read-only root.

        /tmp is read-only too.
        """
        uid, gid = self.user.split(":")
        for mount_path in self.volumes:
            (IMAGES / self.target / mount_path.lstrip("/")).mkdir(exist_ok=True)
        return (
            *self.network,
            *("bwrap", "--ro-bind", IMAGES / self.target, "/", "--proc", "/proc", "--dev", "/dev"),
            *("--ro-bind", "/sys", "/sys", "--clearenv"),
            *(argument for pair in self.env.items() for argument in ("--setenv", *pair)),
            *(
                argument
                for pair in self.volumes.items()
                for argument in ("--bind", *reversed(pair))
            ),
            *("setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--inh-caps=-all"),
            *(command or (*self.settings["Entrypoint"], *self.args)),
        )

    def run(self, *command):
        return harness.run_command(*self.build_command(*command))

    @contextlib.contextmanager
    def serve(self):
        """Yields the addresses that the server printed, and checks that it stops cleanly."""
        command = *self.build_command(), "--stop-on-stdin-close"
        with run_in_background(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            yield json.loads(process.stdout.readline())
            process.stdin.close()
            assert process.wait(harness.TIMEOUT_SECONDS) == 0


@contextlib.contextmanager
def create_private_network():
    """Yields a command prefix that enters a network namespace with only loopback, like a pod's."""
    script = "ip link set lo up && echo && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with run_in_background("unshare", "--net", "sh", "-c", script, **pipes) as namespace_process:
        assert namespace_process.stdout.readline()
        yield "nsenter", f"--net=/proc/{namespace_process.pid}/ns/net"
