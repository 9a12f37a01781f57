"""Which clients can connect to the server, checked with plain grpcio."""

import grpc
import pytest

import harness
from harness import run_sparseprep

ANY_PORT = ("--listen", "127.0.0.1:0", "--metrics", "off")
OK, UNAVAILABLE = grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE


def call_describe(server, *files):
    """`files` are a CA certificate, then a key and its certificate. Without any, it uses no TLS."""
    options = [("grpc.enable_http_proxy", 0)]
    if files:
        credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
        channel = grpc.secure_channel(server.listen, credentials, options)
    else:
        channel = grpc.insecure_channel(server.listen, options)
    with channel:
        call = channel.unary_unary("/sparseprep.v1.Preprocessor/Describe")
        return call.future(b"", timeout=harness.TIMEOUT_SECONDS).code()


def get_tls_flags(pki):
    return ("--tls-cert", pki.server_cert, "--tls-key", pki.server_key)


def test_tls_server_accepts_only_tls_clients(pki):
    with harness.start_server(*ANY_PORT, *get_tls_flags(pki)) as server:
        assert call_describe(server) == UNAVAILABLE
        assert call_describe(server, pki.ca) == OK


def test_mutual_tls_accepts_only_certificates_that_the_ca_signed(pki):
    with harness.start_server(*ANY_PORT, *get_tls_flags(pki), "--tls-client-ca", pki.ca) as server:
        assert call_describe(server, pki.ca) == UNAVAILABLE
        assert call_describe(server, pki.ca, pki.untrusted_key, pki.untrusted_cert) == UNAVAILABLE
        assert call_describe(server, pki.ca, pki.expired_key, pki.expired_cert) == UNAVAILABLE
        assert call_describe(server, pki.ca, pki.client_key, pki.client_cert) == OK


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"cert": "server_cert"}, "needs both --tls-cert and --tls-key"),
        ({"client-ca": "ca"}, "needs both --tls-cert and --tls-key"),
        ({"cert": "absent", "key": "server_key"}, "--tls-cert: cannot read"),
        ({"cert": "server_key", "key": "server_key"}, "has no certificate"),
        ({"cert": "server_cert", "key": "server_cert"}, "has no unencrypted private key"),
        ({"cert": "server_cert", "key": "client_key"}, "is not the key of"),
        ({"cert": "expired_cert", "key": "expired_key"}, "has expired"),
        ({"cert": "server_cert", "key": "server_key", "client-ca": "absent"}, "--tls-client-ca"),
    ],
)
def test_an_invalid_tls_file_fails_startup_with_a_one_line_error(pki, files, reason):
    flags = (f"--tls-{flag}={pki.ca.parent / name}" for flag, name in files.items())
    completed = run_sparseprep("serve", *ANY_PORT, *flags)
    assert (completed.returncode, completed.stderr.count("\n")) == (1, 1)
    assert reason in completed.stderr


@pytest.mark.parametrize("insecure", ["", "false"])
def test_a_non_loopback_address_without_tls_is_rejected(insecure):
    command = (harness.find_executable(), "serve", "--listen", "0.0.0.0:0", "--metrics", "off")
    completed = harness.run_command(*command, env={"SPARSEPREP_INSECURE": insecure})
    assert completed.returncode == 1
    assert "--insecure" in completed.stderr


def test_a_non_loopback_address_is_accepted_with_tls_or_insecure(pki):
    for flags in (get_tls_flags(pki), ["--insecure"]):
        with harness.start_server("--listen", "0.0.0.0:0", "--metrics", "off", *flags) as server:
            assert server.listen.startswith("0.0.0.0:")
