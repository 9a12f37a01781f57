"""A private server that lives no longer than the process that started it."""

import contextlib
import json
import os
import selectors
import shutil
import signal
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping

from sparseprep import _convert, _environment
from sparseprep._errors import Error
from sparseprep._installation import find_executable

_START_TIMEOUT_SECONDS = 60
_STOP_TIMEOUT_SECONDS = 10
# An exiting server's pipes close shortly before it has an exit status.
_EXIT_TIMEOUT_SECONDS = 5

# A Unix socket's whole path must fit in about 100 bytes.
_MAX_DIRECTORY_PATH_BYTES = 64
# gRPC reads an address as a URI, in which these characters would change the path.
_URI_CHARACTERS = frozenset("%#?")

_LOG_TAIL_BYTES = 4096


class LocalServer:
    """Runs `sparseprep serve` on a Unix socket in a directory that only this user can access.

    The server stops when its stdin closes, which happens even if this process is killed.
    """

    def __init__(self, options: Mapping[str, int | str | None]) -> None:
        flags = _format_flags(options)
        executable = find_executable()
        directory = _make_socket_directory()
        command = [executable, "serve", "--listen", f"unix:{directory}/socket", "--metrics", "off"]
        command += ["--log-level", "error", "--stop-on-stdin-close", "--remove-socket-folder"]
        command += flags
        self._log = _LogForwarder()
        try:
            # In a separate session, the server does not receive the caller's Ctrl-C.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log.pipe,
                start_new_session=True,
            )
        except OSError as error:
            shutil.rmtree(directory)
            raise Error(f"cannot run {executable}: {error.strerror}") from None
        finally:
            os.close(self._log.pipe)
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(_stop_process, self._process, directory)
        self.stop = weakref.finalize(self, self._cleanup.close)
        _running_servers.add(self)

        ready = self._read_ready_line()
        if not ready:
            cause = self.describe_exit() or f"was not ready within {_START_TIMEOUT_SECONDS} s"
            self.stop()
            raise Error(f"{executable} did not start: it {cause}")
        self.address: str = json.loads(ready)["listen"]

    def add_stop_callback(self, callback: Callable[[], None]) -> None:
        self._cleanup.callback(callback)

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def describe_exit(self) -> str | None:
        """Returns the exit status and the last log line, or None if the server is running."""
        try:
            status = self._process.wait(_EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            return None
        description = f"exited with status {status}"
        if status < 0:
            description = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        line = self._log.get_last_line()
        return f"{description}: {line}" if line else description

    def _read_ready_line(self) -> bytes:
        assert self._process.stdout
        with selectors.DefaultSelector() as selector:
            selector.register(self._process.stdout, selectors.EVENT_READ)
            return (
                self._process.stdout.readline() if selector.select(_START_TIMEOUT_SECONDS) else b""
            )

    def detach_after_fork(self) -> None:
        """Makes a forked child neither stop its parent's server nor keep it alive."""
        assert self._process.stdin
        self.stop.detach()
        self._process.stdin.close()


class _LogForwarder:
    """Copies what is written to `pipe` to this process's stderr, and keeps its tail."""

    def __init__(self) -> None:
        source, self.pipe = os.pipe()
        self._tail = b""
        self._thread = threading.Thread(
            target=self._forward_output, args=(source,), name="sparseprep-log", daemon=True
        )
        self._thread.start()

    def get_last_line(self) -> str:
        self._thread.join(_EXIT_TIMEOUT_SECONDS)
        return self._tail.decode(errors="replace").strip().rpartition("\n")[2]

    def _forward_output(self, source: int) -> None:
        while text := os.read(source, _LOG_TAIL_BYTES):
            self._tail = (self._tail + text)[-_LOG_TAIL_BYTES:]
            with contextlib.suppress(OSError):  # This process may have no stderr.
                os.write(2, text)
        os.close(source)


def _format_flags(options: Mapping[str, int | str | None]) -> list[str]:
    flags = []
    for name, value in options.items():
        if value is not None:
            text = value if isinstance(value, str) else _convert.parse_integer(name, value)
            flags.append(f"--{name.replace('_', '-')}={text}")
    if (rank_count := _environment.read_local_rank_count()) > 1:
        flags.append(f"--servers-per-host={rank_count}")
    return flags


def _make_socket_directory() -> str:
    parent = tempfile.gettempdir()
    fits = len(os.fsencode(parent)) <= _MAX_DIRECTORY_PATH_BYTES
    usable = fits and _URI_CHARACTERS.isdisjoint(parent)
    return tempfile.mkdtemp(prefix="sparseprep-", dir=parent if usable else "/tmp")


def _stop_process(process: subprocess.Popen[bytes], directory: str) -> None:
    # Closing stdin is insufficient: a child forked outside Python may still hold the pipe open.
    with process:
        process.terminate()
        try:
            process.wait(_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
    shutil.rmtree(directory, ignore_errors=True)


def _detach_all_after_fork() -> None:
    for server in _running_servers:
        server.detach_after_fork()


_running_servers: weakref.WeakSet[LocalServer] = weakref.WeakSet()
os.register_at_fork(after_in_child=_detach_all_after_fork)
