import gc
import importlib
import os
import sys
from datetime import datetime
from types import SimpleNamespace

import pytest
import trustme

import harness
import sparseprep as sp

# A gloo group that an earlier test left as garbage joins its threads when it is collected. A forked
# child has none of them, so it would hang or abort.
os.register_at_fork(before=gc.collect)


@pytest.fixture(scope="session")
def server():
    with harness.start_server("--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0") as server:
        yield server


@pytest.fixture(scope="session")
def unix_server(tmp_path_factory):
    address = f"unix:{tmp_path_factory.mktemp('unix')}/socket"
    with harness.start_server("--listen", address, "--metrics", "127.0.0.1:0") as server:
        yield server


@pytest.fixture(scope="session", params=["tcp", "shared", "engine"])
def client(request):
    """Runs the test over TCP, with tensors of every size in shared memory, and in-process."""
    if request.param == "engine":
        with sp.Engine(threads=2) as engine:
            yield engine
        return
    server = request.getfixturevalue("server" if request.param == "tcp" else "unix_server")
    with sp.Client(server.listen) as client:
        if request.param == "shared":
            client._replicas.members[0].shared_memory.min_shared_bytes = 0
        yield client


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    """Paths of PEM files. `ca` signed every certificate except `untrusted`."""
    directory = tmp_path_factory.mktemp("pki")
    ca, other_ca = trustme.CA(), trustme.CA()
    certificates = {
        "server": ca.issue_cert("localhost", "127.0.0.1"),
        "client": ca.issue_cert("trainer"),
        "expired": ca.issue_cert("localhost", not_after=datetime(2020, 1, 1)),
        "untrusted": other_ca.issue_cert("trainer"),
    }
    blobs = {"ca": ca.cert_pem, "other_ca": other_ca.cert_pem}
    for name, leaf in certificates.items():
        blobs |= {f"{name}_cert": leaf.cert_chain_pems[0], f"{name}_key": leaf.private_key_pem}
    for name, blob in blobs.items():
        blob.write_to_path(directory / name)
    return SimpleNamespace(**{name: directory / name for name in blobs})


@pytest.fixture
def reserved_port():
    with harness.reserve_port() as port:
        yield port


@pytest.fixture(scope="session")
def generated_stubs(tmp_path_factory):
    """The modules that a user gets by running grpcio-tools on the .proto."""
    directory = tmp_path_factory.mktemp("stock")
    completed = harness.run_command(
        *(sys.executable, "-m", "grpc_tools.protoc", f"-I{harness.ROOT / 'proto'}"),
        *(f"--python_out={directory}", f"--grpc_python_out={directory}"),
        "sparseprep/v1/preprocessor.proto",
    )
    assert completed.returncode == 0, completed.stderr
    sp.__path__.append(str(directory / "sparseprep"))
    return SimpleNamespace(
        directory=directory,
        pb=importlib.import_module("sparseprep.v1.preprocessor_pb2"),
        Stub=importlib.import_module("sparseprep.v1.preprocessor_pb2_grpc").PreprocessorStub,
    )
