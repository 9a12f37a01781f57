"""Round-robin selection of replicas, and retries with backoff."""

import itertools
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import grpc

from sparseprep._errors import Error
from sparseprep._local import LocalServer
from sparseprep._transport._call import Call
from sparseprep._transport._replica import Replica

_T = TypeVar("_T")

# About one batch's latency, so that a briefly overloaded server is not left idle.
_INITIAL_BACKOFF_SECONDS = 0.005
_MAX_BACKOFF_SECONDS = 1.0

# Trainers seed the global generator identically, and expect no library to advance it.
_random = random.SystemRandom()


class Replicas:
    """Distributes calls over a client's replicas, and retries them. Thread-safe."""

    def __init__(self, members: Sequence[Replica], *, retry: bool, connect_timeout: float) -> None:
        self.members = members
        # The server of `Client.local`, which is never restarted.
        self.local_server: LocalServer | None = None
        self._retry = retry
        self._connect_timeout = connect_timeout
        # A random initial index spreads clients that start simultaneously over the replicas.
        self._next_index = itertools.count(_random.randrange(len(members)))

    def run_with_retries(self, call: Call, action: Callable[[Replica, Call], _T]) -> _T:
        """Repeats `action` while it fails with UNAVAILABLE, until the call's timeout.

        Each round tries every replica. The delay between rounds is an exponential backoff, or an
        overloaded server's pushback (the delay that it requests) if that is longer.
        """
        replica_count = len(self.members)
        tried_indices: list[int] = []  # Indices of the replicas tried in this round.
        backoff_seconds = _INITIAL_BACKOFF_SECONDS
        cause = ""  # The message of the last UNAVAILABLE error.
        while True:
            # A retry advances the index too, which spreads a failed replica's load evenly.
            index = next(self._next_index) % replica_count
            while index in tried_indices:
                index = (index + 1) % replica_count
            replica, suspension_count = self.members[index], call.suspension_count
            try:
                return call.run_attempt(partial(action, replica, call), replica.channel)
            except Error as error:
                timed_out = error.code is grpc.StatusCode.DEADLINE_EXCEEDED
                is_transient = timed_out or error.code is grpc.StatusCode.UNAVAILABLE
                # Whether this process was stopped, as by SIGSTOP, during the attempt.
                was_suspended = call.suspension_count > suspension_count
                if is_transient and was_suspended and call.get_remaining_seconds() > 0:
                    continue  # The attempt expired while this process was not running.
                if timed_out and cause:
                    raise Error(f"{error}; before that, {cause}", error.code) from None
                if not self._retry or error.code is not grpc.StatusCode.UNAVAILABLE:
                    raise
                cause = str(error)
            tried_indices.append(index)
            if len(tried_indices) == replica_count:
                # The pushback is capped, so that the call has time for another attempt.
                pushback = max(replica.channel.pushback for replica in self.members)
                max_delay = max(backoff_seconds, min(pushback, call.get_remaining_seconds() / 2))
                self._wait_before_retry(call, max_delay * _random.uniform(0.5, 1), cause)
                backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)
                tried_indices.clear()

    def _wait_before_retry(self, call: Call, seconds: float, cause: str) -> None:
        if (server := self.local_server) and server.has_exited():
            message = f"the private server at {server.address} {server.describe_exit()}"
            raise Error(message, grpc.StatusCode.UNAVAILABLE)
        elapsed_seconds = call.get_elapsed_seconds()
        was_any_reached = any(replica.channel.was_reached for replica in self.members)
        if seconds >= (
            call.get_remaining_seconds()
            if was_any_reached
            else self._get_remaining_connect_seconds(call)
        ):
            scope = f" on all {len(self.members)} addresses" if len(self.members) > 1 else ""
            raise Error(
                f"{cause}; gave up{scope} after {elapsed_seconds:.1f} s",
                grpc.StatusCode.UNAVAILABLE,
            )
        call.sleep(seconds)

    def _get_remaining_connect_seconds(self, call: Call) -> float:
        return min(call.get_remaining_seconds(), self._connect_timeout - call.get_elapsed_seconds())
