"""`Client.local()` starts a private server that never outlives its owner."""

import os
import select
import signal
import stat
import subprocess
import sys
from pathlib import Path

import grpc
import pytest

import harness
import sparseprep as sp
from sparseprep import _installation


def get_socket_directory(client):
    return Path(client.address.removeprefix("unix:")).parent


def test_the_socket_is_private_and_is_removed_on_close():
    with sp.Client.local(threads=1) as client:
        assert client.describe().devices[0].threads == 1
        assert stat.S_IMODE(get_socket_directory(client).stat().st_mode) == 0o700
    assert not get_socket_directory(client).exists()
    with pytest.raises(sp.Error, match="closed"):
        client.describe()


@pytest.mark.parametrize("limit", ["max_request_bytes", "max_output_bytes"])
def test_limits_reach_the_server(limit):
    with sp.Client.local(**{limit: 4096}) as client:
        assert getattr(client.describe().limits, limit) == 4096
        with pytest.raises(sp.Error) as failure:
            client.process(sp.Plan(), sp.Batch(["a"], [10_000], range(10_000)))
        assert failure.value.code is grpc.StatusCode.RESOURCE_EXHAUSTED


def test_ranks_share_the_hosts_cores_and_memory(monkeypatch):
    def describe_server(**options):
        with sp.Client.local(**options) as client:
            description = client.describe()
        return description.devices[0].threads, description.limits.max_memory_bytes

    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)
    host_threads, host_memory = describe_server()
    explicit = describe_server(threads=3, memory_budget=2**30)
    assert explicit == (3, 2**30 * 3 // 4 * 7 // 8)

    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert describe_server() == (max(host_threads // 2, 1), pytest.approx(host_memory / 2))
    assert describe_server(threads=3, memory_budget="1GiB") == explicit


@pytest.mark.parametrize("value", ["0", "-2", "two"])
def test_invalid_local_world_size_is_named(monkeypatch, value):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", value)
    with pytest.raises(sp.InvalidInput, match=f"LOCAL_WORLD_SIZE is '{value}'"):
        sp.Client.local()


@pytest.mark.parametrize(
    "name", ["d" * 120, "%", "#", "?"], ids=["long", "percent", "hash", "query"]
)
def test_a_temporary_directory_that_is_invalid_in_an_address_is_not_used(tmp_path_factory, name):
    directory = tmp_path_factory.mktemp("t") / name
    directory.mkdir()
    source = "import sparseprep as sp; print(sp.Client.local().describe().devices[0].name)"
    assert harness.run_python(source, env={"TMPDIR": str(directory)}) == "cpu\n"


def test_a_missing_executable_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("SPARSEPREP_BIN", str(tmp_path / "absent"))
    with pytest.raises(sp.Error, match=r"cannot run .*absent"):
        sp.Client.local()


def test_a_server_that_fails_to_start_is_reported_and_its_log_is_forwarded(capfd):
    with pytest.raises(sp.Error, match=r"did not start: it exited with status 2: .*--threads"):
        sp.Client.local(threads=0)
    assert "--threads" in capfd.readouterr().err


def test_a_killed_server_is_reported_with_its_signal():
    with sp.Client.local() as client:
        client.describe()
        client._server._process.kill()
        with pytest.raises(sp.Error, match="ended by signal 9") as failure:
            client.describe()
    assert failure.value.code is grpc.StatusCode.UNAVAILABLE


@pytest.mark.parametrize("last_statement", ["client.close()", "del client", "pass"])
def test_closing_or_dropping_a_client_prints_nothing(last_statement):
    source = (
        f"import sparseprep as sp; client = sp.Client.local(); client.describe(); {last_statement}"
    )
    completed = harness.run_command(sys.executable, "-c", source)
    assert (completed.returncode, completed.stderr) == (0, "")


def test_a_request_that_fits_the_limit_only_when_narrowed_is_served():
    ids = [index % 100 for index in range(100_000)]
    with sp.Client.local(max_request_bytes=200_000) as client:
        assert client.process(sp.Plan(), sp.Batch(["a"], [len(ids)], ids)).values.tolist() == ids


# The child, like a data loader's worker, keeps running until the test closes its stdin.
OWNER_SCRIPT = """
import os, sys
from sparseprep._local import LocalServer
server = LocalServer({})
if os.fork():
    print(server._process.pid, flush=True)
sys.stdin.read()
"""


def test_the_server_exits_when_its_owner_is_killed_despite_a_forked_child(tmp_path_factory):
    temporary_directory = tmp_path_factory.mktemp("owner")
    with subprocess.Popen(
        [sys.executable, "-c", OWNER_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
    ) as owner:
        server = os.pidfd_open(int(owner.stdout.readline()))
        owner.send_signal(signal.SIGKILL)
        exited, _, _ = select.select([server], [], [], harness.TIMEOUT_SECONDS)
        os.close(server)
    assert exited
    assert list(temporary_directory.iterdir()) == []


def test_close_returns_while_another_process_holds_the_pipe():
    client = sp.Client.local()
    process = client._server._process
    duplicate_fd = os.dup(process.stdin.fileno())
    client.close()
    os.close(duplicate_fd)
    assert process.returncode == 0


def test_a_forked_child_that_exits_leaves_the_server_running():
    source = """
import os, sys
import sparseprep as sp
from sparseprep._local import LocalServer
server = LocalServer({})
if not os.fork():
    server.stop()
    sys.exit()
os.wait()
print(sp.Client(server.address).describe().devices[0].name)
"""
    assert harness.run_python(source) == "cpu\n"


def test_the_installations_own_server_precedes_path_but_not_the_variable(monkeypatch, tmp_path):
    bundled, on_path = tmp_path / "bundled", tmp_path / "sparseprep"
    on_path.touch(mode=0o755)
    monkeypatch.setattr(_installation, "_BUNDLED_EXECUTABLE", bundled)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("SPARSEPREP_BIN", raising=False)
    assert _installation.find_executable() == str(on_path)
    bundled.touch(mode=0o755)
    assert _installation.find_executable() == str(bundled)
    monkeypatch.setenv("SPARSEPREP_BIN", "chosen")
    assert _installation.find_executable() == "chosen"


@pytest.mark.parametrize("create", [sp.Client.local, sp.Engine], ids=["client", "engine"])
def test_a_client_only_installation_says_what_to_install(monkeypatch, tmp_path, create):
    monkeypatch.setattr(_installation, "_BUNDLED_EXECUTABLE", tmp_path / "absent")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setitem(sys.modules, "sparseprep._native", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("SPARSEPREP_BIN", raising=False)
    with pytest.raises(sp.Error, match=r"only the client.*apt install python3-dev"):
        create()


@pytest.mark.parametrize("page", ["README.md", "docs/installing.md"])
def test_the_docs_list_the_same_build_packages_as_the_error(page):
    assert _installation.BUILD_PACKAGES in (harness.ROOT / page).read_text()
