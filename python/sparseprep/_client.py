"""The client of a sparseprep service."""

import os
from collections.abc import Callable, Iterable
from functools import partial

from sparseprep import _convert
from sparseprep import _messages_pb2 as pb
from sparseprep._buffers import BufferPool
from sparseprep._codec._base_request import BaseRequest
from sparseprep._codec._native_request import NativeRequest, has_native_module
from sparseprep._codec._request import Request
from sparseprep._codec._table_request import TableRequest
from sparseprep._errors import InvalidInput, make_closed_error
from sparseprep._items import Inputs
from sparseprep._local import LocalServer
from sparseprep._plan import Plan
from sparseprep._preprocessor import Preprocessor, WeakGroupSet
from sparseprep._result import Result
from sparseprep._tables._import import TableBuffers
from sparseprep._tls import Tls
from sparseprep._transport import _fork
from sparseprep._transport._call import CallGroup
from sparseprep._transport._replica import Replica
from sparseprep._transport._replicas import Replicas

DEFAULT_ADDRESS = "127.0.0.1:50051"
DEFAULT_TIMEOUT = 60.0
DEFAULT_CONNECT_TIMEOUT = 3.0


class Client(Preprocessor[CallGroup]):
    """Connections to a service's replicas, opened by the first call. Threads may share it.

    In a forked process, and once unpickled, it opens new connections to the same servers.

    Args:
        address: "host:port" or "unix:PATH", which moves large tensors through shared memory; or
            several, in a list or separated by commas. Calls go round-robin to these addresses,
            and to each address that a host resolves to.
        timeout: The default limit in seconds for a call, including its retries.
        retry: Whether to retry when a server is overloaded, stopping or unreachable.
        connect_timeout: How many seconds a call retries until a server has responded to this
            client once, since the address may be wrong.
        tls: Default: plain text.
    """

    def __init__(
        self,
        address: str | Iterable[str] = DEFAULT_ADDRESS,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        retry: bool = True,
        connect_timeout: float = DEFAULT_CONNECT_TIMEOUT,
        tls: Tls | None = None,
    ) -> None:
        self._addresses = _parse_addresses(address)
        self.address = ",".join(self._addresses)
        self._timeout = _convert.parse_timeout(timeout)
        self._retry = _convert.parse_boolean("retry", retry)
        self._connect_timeout = _convert.parse_timeout(connect_timeout, "connect_timeout")
        self._tls = tls
        self._is_closed = False
        self._server: LocalServer | None = None
        self._initialize_process_state()

    @classmethod
    def local(
        cls,
        *,
        threads: int | None = None,
        memory_budget: int | str | None = None,
        max_request_bytes: int | str | None = None,
        max_output_bytes: int | str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> "Client":
        """Starts a private server, which stops when the client closes or this process exits.

        It runs $SPARSEPREP_BIN, else this package's own server, else `sparseprep` from PATH.
        Omitted arguments take the defaults of `sparseprep serve`, except that `threads` and
        `memory_budget` are divided by $LOCAL_WORLD_SIZE, since each rank starts a server. A size
        is a number of bytes, or text such as "4GiB".
        """
        timeout = _convert.parse_timeout(timeout)
        options = {
            "threads": threads,
            "memory_budget": memory_budget,
            "max_request_bytes": max_request_bytes,
            "max_output_bytes": max_output_bytes,
        }
        server = LocalServer(options)
        client = cls([server.address], timeout=timeout)
        client._server = client._replicas.local_server = server
        # gRPC would log the server's GOAWAY on an open channel.
        server.add_stop_callback(client._replicas.members[0].channel.close)
        return client

    def describe(self, *, timeout: float | None = None) -> pb.DescribeResponse:
        """The server's `version`, `devices` and `limits`."""
        seconds = self._prepare_call(timeout)
        return self._run_describe(seconds, self._calls)

    def close(self) -> None:
        """Cancels calls, closes connections and stops a `local` server. Results stay valid."""
        self._is_closed = True
        if self._pid != os.getpid():
            return  # In a forked child, the connections and server belong to the parent process.
        self._groups.cancel_all()
        for replica in self._replicas.members:
            replica.close()
        self._buffers.clear()
        self._table_buffers.clear()
        if self._server:
            self._server.stop()

    def __repr__(self) -> str:
        return f"Client({self.address!r})"

    def __reduce__(self) -> tuple[Callable[[list[str]], "Client"], tuple[list[str]]]:
        construct = partial(
            type(self),
            timeout=self._timeout,
            retry=self._retry,
            connect_timeout=self._connect_timeout,
            tls=self._tls,
        )
        return construct, (self._addresses,)

    def _initialize_process_state(self) -> None:
        """Creates the state that a forked child cannot share."""
        _fork.check_grpc_is_usable()
        self._buffers = BufferPool()
        self._table_buffers = TableBuffers()
        self._replicas = Replicas(
            [Replica(each, self._tls, self._buffers) for each in self._addresses],
            retry=self._retry,
            connect_timeout=self._connect_timeout,
        )
        self._calls = CallGroup(self.address, cancels_small_rpcs=False)
        self._groups = WeakGroupSet(self._calls)
        self._pid: int = os.getpid()

    def _prepare_call(self, timeout: float | None) -> float:
        if self._is_closed:
            raise make_closed_error(self.address)
        if self._pid != os.getpid():
            self._initialize_process_state()
        return self._timeout if timeout is None else _convert.parse_timeout(timeout)

    def _create_call_group(self) -> CallGroup:
        calls = CallGroup(self.address)
        self._groups.add(calls)
        return calls

    def _run_describe(self, timeout: float, calls: CallGroup) -> pb.DescribeResponse:
        return self._replicas.run_with_retries(calls.start(timeout), Replica.describe)

    def _run_plan(
        self,
        plan: Plan,
        inputs: Inputs,
        offsets: bool,
        key_health: bool,
        timeout: float,
        calls: CallGroup | None = None,
    ) -> Result:
        call = (calls or self._calls).start(timeout)
        request: BaseRequest
        if plan._takes_tables and inputs:
            tables = self._table_buffers.trim_tables(inputs, copy=False)
            request = TableRequest(plan, tables, offsets=offsets, key_health=key_health)
        elif has_native_module():
            pool = self._table_buffers.get_pool()
            request = NativeRequest(plan, inputs, pool, offsets=offsets, key_health=key_health)
        else:
            request = Request(plan, inputs, offsets=offsets, key_health=key_health)
        result = self._replicas.run_with_retries(call, partial(Replica.process, request=request))
        vars(result)["_plan"] = plan
        return result


def _parse_addresses(address: str | Iterable[str]) -> list[str]:
    if isinstance(address, str):
        addresses = [part.strip() for part in address.split(",") if part.strip()]
    else:
        addresses = list(address) if isinstance(address, Iterable) else []
    if not addresses or not all(isinstance(each, str) and each for each in addresses):
        raise InvalidInput(f'address is {address!r}; expected "host:port", "unix:PATH" or a list')
    return addresses
