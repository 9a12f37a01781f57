"""The client's end of the socket on which a server registers shared memory."""

import contextlib
import select
import socket
import struct
from pathlib import Path

_CREDENTIALS = struct.Struct("iII")  # struct ucred: pid, uid, gid.
_MAX_RESPONSE_BYTES = 256
# The first byte of a packet, from docs/wire.md.
_REGISTER, _UNREGISTER = b"R", b"F"


class Registration:
    """One connection. Failures raise OSError.

    A token is the server's identifier for a segment. It expires when the connection closes.

    Args:
        path: The path of the server's gRPC socket.
    """

    def __init__(self, path: str, timeout: float) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            self._socket.settimeout(timeout)
            self._socket.connect(f"{path}.shm")
            # In a directory such as /tmp, another user could have bound this path.
            peer = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            _, peer_uid, _ = _CREDENTIALS.unpack(peer)
            if peer_uid != Path(path).stat().st_uid:
                raise PermissionError(f"{path}.shm is not the server's")
        except BaseException:
            self._socket.close()
            raise
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)

    def is_usable(self) -> bool:
        """False once the server has disconnected, or has responded after a timeout."""
        return not self._poller.poll(0)

    def register_segment(self, fd: int, timeout: float) -> bytes | None:
        """Returns the memfd's token, or None if the server rejects it."""
        self._socket.settimeout(timeout)
        socket.send_fds(self._socket, [_REGISTER], [fd])
        reply = self._socket.recv(_MAX_RESPONSE_BYTES)
        if not reply:
            raise ConnectionResetError("the server closed the connection")
        # The first byte is a gRPC status code, and 0 is OK.
        return reply[1:] if reply[0] == 0 else None

    def unregister_segment(self, token: bytes) -> None:
        with contextlib.suppress(OSError):  # A server that has exited has no tokens.
            self._socket.send(_UNREGISTER + token, socket.MSG_NOSIGNAL)

    def close(self) -> None:
        self._socket.close()
