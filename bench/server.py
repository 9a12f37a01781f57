"""Runs a server as a child process."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from bench.environment import get_server_path


@contextmanager
def run_server(thread_count: int, listen: str = "127.0.0.1:0") -> Iterator[str]:
    """Yields the server's address. The server stops when the context exits."""
    command = [str(get_server_path()), "serve", f"--listen={listen}", f"--threads={thread_count}"]
    command += ["--metrics=off", "--log-level=error", "--stop-on-stdin-close"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout
        if not (line := server.stdout.readline()):
            raise ChildProcessError(f"the server did not listen on {listen}; see its stderr")
        try:
            yield json.loads(line)["listen"]
        finally:
            server.kill()
