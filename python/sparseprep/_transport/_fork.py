"""Makes `fork` and RPCs mutually exclusive.

A fork is safe only while no thread is running grpcio code, and grpcio's fork handlers are enabled.
Otherwise the child can hang, and with older versions the parent too. So a fork waits for the RPCs
in flight, and new RPCs wait for the fork.
"""

import os
import threading
import time

from sparseprep._errors import Error

_FORK_TIMEOUT_SECONDS = 5.0
_POLL_SECONDS = 0.001

_FORK_SUPPORT_VARIABLE = "GRPC_ENABLE_FORK_SUPPORT"
_GRPC_FALSE_VALUES = ("0", "f", "false", "n", "no")

_fork_lock = threading.RLock()
_active_rpcs: set[object] = set()
# None until the first RPC, since gRPC reads `_FORK_SUPPORT_VARIABLE` when it starts.
_has_fork_handlers: bool | None = None
# Why this process cannot use gRPC, if it cannot.
_failure_reason: str | None = None


def register_rpc(*, is_nested: bool = False) -> object:
    """Makes forks wait until the returned token is passed to `unregister_rpc`.

    `is_nested` means that this thread already holds a token.
    """
    global _has_fork_handlers
    if _has_fork_handlers is None:
        _has_fork_handlers = os.getenv(_FORK_SUPPORT_VARIABLE, "").lower() not in _GRPC_FALSE_VALUES
    token = object()
    if is_nested:
        _active_rpcs.add(token)  # Locking could deadlock with a fork that awaits this thread.
    else:
        with _fork_lock:
            _active_rpcs.add(token)
    return token


def unregister_rpc(token: object) -> None:
    _active_rpcs.discard(token)


def check_grpc_is_usable() -> None:
    if _failure_reason:
        raise Error(
            f"gRPC cannot be used in this process, which was forked {_failure_reason}. "
            "Start workers with DataLoader(..., multiprocessing_context='spawn'), or use the "
            "client only in the main process, as in client.map(plan, loader)"
        )


def _wait_for_rpcs() -> None:
    _fork_lock.acquire()
    deadline = time.monotonic() + _FORK_TIMEOUT_SECONDS
    while _active_rpcs and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _release_fork_lock() -> None:
    _fork_lock.release()


def _reset_in_child() -> None:
    global _fork_lock, _failure_reason
    _fork_lock = threading.RLock()
    if _active_rpcs:
        _failure_reason = "during a call that had stalled"
    elif _has_fork_handlers is False:
        _failure_reason = f"after a call, with {_FORK_SUPPORT_VARIABLE} turned off"
    _active_rpcs.clear()


os.register_at_fork(
    before=_wait_for_rpcs,
    after_in_parent=_release_fork_lock,
    after_in_child=_reset_in_child,
)
