"""TLS in the Python client, and in the C++ one through the command line.

The `pki` fixture has the paths of generated CA certificates, certificates and keys.
"""

import grpc
import pytest

import harness
import sparseprep as sp

MUTUAL_TLS_SETTINGS = {"server_ca": "ca", "client_cert": "client_cert", "client_key": "client_key"}


def start_tls_server(pki, *flags, address="127.0.0.1:0"):
    identity = ("--tls-cert", pki.server_cert, "--tls-key", pki.server_key)
    return harness.start_server("--listen", address, "--metrics", "off", *identity, *flags)


@pytest.fixture(scope="module")
def tls_server(pki):
    with start_tls_server(pki) as server:
        yield server


@pytest.fixture(scope="module")
def mutual_server(pki):
    with start_tls_server(pki, "--tls-client-ca", pki.ca) as server:
        yield server


@pytest.fixture(params=["python", "c++"])
def get_call_error(request, pki):
    """A function that calls with TLS settings that name `pki` files. It returns the error or ""."""

    def call(address, **settings):
        for field in settings.keys() - {"server_name"}:
            settings[field] = pki.ca.parent / settings[field]
        if request.param == "c++":
            flags = (f"--{field.replace('_', '-')}={value}" for field, value in settings.items())
            return harness.run_sparseprep("health", "--address", address, *flags).stderr
        try:
            tls = sp.Tls(**settings) if settings else None
            with sp.Client(address, tls=tls, retry=False) as client:
                batch = sp.Batch(["a"], [1], [7])
                assert client.process(sp.Plan(), batch)[0] == batch
        except sp.Error as error:
            return str(error)
        return ""

    return call


def test_a_trusted_server_is_called_by_address_or_by_name(tls_server, get_call_error):
    assert get_call_error(tls_server.listen, server_ca="ca") == ""
    assert get_call_error(tls_server.listen.replace("127.0.0.1", "localhost"), server_ca="ca") == ""


def test_the_server_name_may_differ_from_the_address(pki, tmp_path, get_call_error):
    with start_tls_server(pki, address=f"unix:{tmp_path}/socket") as server:
        assert get_call_error(server.listen, server_ca="ca", server_name="localhost") == ""
        assert "for another name" in get_call_error(
            server.listen, server_ca="ca", server_name="other"
        )


def test_a_server_that_is_not_trusted_is_named(server, tls_server, get_call_error):
    expected_text = f"{tls_server.listen} failed: its certificate is untrusted"
    assert expected_text in get_call_error(tls_server.listen, server_ca="other_ca")
    assert expected_text in get_call_error(
        tls_server.listen, server_name="localhost"
    )  # Without server_ca, the client trusts only the system's CA certificates.
    assert "TLS" in get_call_error(server.listen, server_ca="ca")
    assert "may need TLS" in get_call_error(tls_server.listen)


def test_mutual_tls_needs_a_certificate_that_the_server_trusts(mutual_server, get_call_error):
    untrusted = {"client_cert": "untrusted_cert", "client_key": "untrusted_key"}
    assert get_call_error(mutual_server.listen, **MUTUAL_TLS_SETTINGS) == ""
    assert "client certificate" in get_call_error(mutual_server.listen, server_ca="ca")
    assert "client certificate" in get_call_error(
        mutual_server.listen, **MUTUAL_TLS_SETTINGS | untrusted
    )


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({"server_ca": "absent"}, "cannot read"),
        ({"server_ca": "client_key"}, "has no certificate"),
        ({"client_cert": "client_cert"}, "needs both"),
        (MUTUAL_TLS_SETTINGS | {"client_key": "untrusted_key"}, "untrusted_key"),
    ],
)
def test_an_invalid_tls_file_is_named(reserved_port, get_call_error, settings, expected_text):
    assert expected_text in get_call_error(reserved_port.address, **settings)


def test_an_untrusted_certificate_is_not_retried(pki, tls_server):
    address, tls = (
        tls_server.listen.replace("127.0.0.1", "localhost"),
        sp.Tls(server_ca=pki.other_ca),
    )
    with sp.Client(address, tls=tls) as client, pytest.raises(sp.Error) as failure:
        client.describe()
    assert failure.value.code is grpc.StatusCode.UNAUTHENTICATED
    flags = ("--address", address, "--server-ca", pki.other_ca)
    assert harness.run_sparseprep("call", *flags, stdin="{}").stderr.endswith("use TLS\n")


def test_a_key_passed_instead_of_its_path_is_not_in_the_error(pki):
    tls = sp.Tls(client_cert=pki.client_cert, client_key=pki.client_key.read_text())
    with pytest.raises(
        sp.InvalidInput, match=r"^client_key takes the path of a file, not its \w+$"
    ):
        sp.Client(tls=tls)


def test_a_health_check_reads_its_own_variables_and_not_the_servers(pki, server, mutual_server):
    def run_health(address, **variables):
        env = {f"SPARSEPREP_{name.upper()}": str(value) for name, value in variables.items()}
        return harness.run_command(
            harness.find_executable(), "health", "--address", address, env=env
        )

    server_variables = {
        "tls_cert": pki.server_cert,
        "tls_key": pki.server_key,
        "tls_client_ca": pki.ca,
    }
    client_variables = {field: getattr(pki, name) for field, name in MUTUAL_TLS_SETTINGS.items()}
    assert run_health(mutual_server.listen, **server_variables, **client_variables).returncode == 0
    assert run_health(server.listen, **server_variables, tls="false").returncode == 0
    assert run_health(server.listen, tls="true").returncode == 1
