"""TLS settings, and the gRPC credentials built from them."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from sparseprep._errors import InvalidInput

_Path = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings, all optional. Paths name PEM files, which a client's constructor reads.

    Attributes:
        server_ca: CA certificates that may sign the server's certificate. Default: the system's.
        client_cert: The client's certificate chain, for mutual TLS.
        client_key: That certificate's key, unencrypted.
        server_name: The name that the server's certificate must have. Default: the address's host.
    """

    server_ca: _Path | None = None
    client_cert: _Path | None = None
    client_key: _Path | None = None
    server_name: str | None = None


def load_credentials(tls: Tls) -> grpc.ChannelCredentials:
    """Raises `InvalidInput` for a missing or invalid file; gRPC would only fail handshakes."""
    if not isinstance(tls, Tls):
        raise InvalidInput(f"tls is {tls!r}; expected a Tls, such as Tls(server_ca='ca.pem')")
    if not isinstance(tls.server_name, str | None):
        raise InvalidInput(f"server_name is {tls.server_name!r}; expected a host name")
    if bool(tls.client_cert) != bool(tls.client_key):
        raise InvalidInput("mutual TLS needs both client_cert and client_key")
    # By default, grpcio uses its bundled CA certificates instead of the system's.
    ca_certificates = _read_file(
        "server_ca", tls.server_ca or ssl.get_default_verify_paths().cafile
    )
    key, certificate = (
        _read_file("client_key", tls.client_key),
        _read_file("client_cert", tls.client_cert),
    )

    # This context only validates the files.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if tls.server_ca:
            context.load_verify_locations(tls.server_ca)
    except ssl.SSLError:
        raise InvalidInput(f"server_ca: {tls.server_ca} has no certificate in PEM") from None
    try:
        if tls.client_cert:
            # Without a password, an encrypted key makes OpenSSL prompt on the terminal.
            context.load_cert_chain(tls.client_cert, tls.client_key, password="")
    except ssl.SSLError:
        files = f"client_cert {tls.client_cert} and client_key {tls.client_key}"
        raise InvalidInput(f"{files} are not a certificate and its unencrypted key") from None
    return grpc.ssl_channel_credentials(ca_certificates, key, certificate)


def _read_file(field: str, path: _Path | None) -> bytes | None:
    if isinstance(path, bytes) or "-----BEGIN" in str(path):  # An error must not quote a key.
        raise InvalidInput(f"{field} takes the path of a file, not its contents")
    if not isinstance(path, str | os.PathLike | None):
        raise InvalidInput(f"{field} is {path!r}; expected the path of a file")
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise InvalidInput(f"{field}: cannot read {path}: {error.strerror}") from None
