"""The asyncio client of a sparseprep service."""

import asyncio
from collections.abc import Callable, Coroutine, Generator, Iterable
from functools import partial
from queue import SimpleQueue
from typing import Any

from sparseprep import _convert, _items
from sparseprep import _messages_pb2 as pb
from sparseprep._client import DEFAULT_ADDRESS, DEFAULT_CONNECT_TIMEOUT, DEFAULT_TIMEOUT, Client
from sparseprep._errors import InvalidInput
from sparseprep._plan import Plan
from sparseprep._result import Result
from sparseprep._tls import Tls
from sparseprep._transport import _workers
from sparseprep._transport._async_outcome import run_in_thread
from sparseprep._transport._call import CallGroup
from sparseprep._transport._call_queue import CallQueue

# Each call may use two of a pool's 48 shared-memory segments, and retained results use the rest.
_DEFAULT_MAX_CONCURRENT_CALLS = 16


class AsyncClient:
    """`Client` for asyncio. Tasks, event loops and threads may share it.

    Calls are encoded, sent and decoded on worker threads, never on the event loop.

    Args:
        max_concurrent_calls: How many calls may run at once. The others wait in FIFO order, and
            that time counts towards their timeouts. `Client` describes the other arguments.
    """

    def __init__(
        self,
        address: str | Iterable[str] = DEFAULT_ADDRESS,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        retry: bool = True,
        connect_timeout: float = DEFAULT_CONNECT_TIMEOUT,
        tls: Tls | None = None,
        max_concurrent_calls: int = _DEFAULT_MAX_CONCURRENT_CALLS,
    ) -> None:
        client = Client(
            address, timeout=timeout, retry=retry, connect_timeout=connect_timeout, tls=tls
        )
        self._attach_client(client, _parse_call_limit(max_concurrent_calls))

    @classmethod
    def local(
        cls,
        *,
        threads: int | None = None,
        memory_budget: int | str | None = None,
        max_request_bytes: int | str | None = None,
        max_output_bytes: int | str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        max_concurrent_calls: int = _DEFAULT_MAX_CONCURRENT_CALLS,
    ) -> "PendingClient":
        """Starts a private server, as `Client.local` does. Use it with `async with` or `await`."""
        call_limit = _parse_call_limit(max_concurrent_calls)
        start_client = partial(
            Client.local,
            threads=threads,
            memory_budget=memory_budget,
            max_request_bytes=max_request_bytes,
            max_output_bytes=max_output_bytes,
            timeout=timeout,
        )

        async def start_server() -> AsyncClient:
            startup = asyncio.create_task(run_in_thread(start_client))
            try:
                return cls._from_client(await asyncio.shield(startup), call_limit)
            except asyncio.CancelledError:
                startup.add_done_callback(_close_unclaimed_client)
                raise

        return PendingClient(start_server())

    async def process(
        self,
        plan: Plan,
        batches: _items.Data,
        *,
        offsets: bool = False,
        key_health: bool = False,
        timeout: float | None = None,
    ) -> Result:
        """As `Client.process`. Cancelling the task cancels the RPC.

        The batches or tables are not copied first, so do not modify them until this returns.
        """
        data, offsets, key_health = _items.parse_process_arguments(
            plan, batches, offsets, key_health
        )
        seconds = self._client._prepare_call(timeout)

        def run_plan(calls: CallGroup) -> Result:
            inputs = _items.read_inputs(plan, data)  # Reading a table may block.
            return self._client._run_plan(plan, inputs, offsets, key_health, seconds, calls)

        return await self._queue.run(run_plan, seconds)

    async def describe(self, *, timeout: float | None = None) -> pb.DescribeResponse:
        """The server's `version`, `devices` and `limits`."""
        seconds = self._client._prepare_call(timeout)
        return await self._queue.run(partial(self._client._run_describe, seconds), seconds)

    async def close(self) -> None:
        """Fails pending calls, closes connections and stops a `local` server.

        Results stay valid. If the task is cancelled, closing continues in the background.
        """
        self._queue.close()
        await run_in_thread(self._client.close)

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"AsyncClient({self.address!r})"

    def __reduce__(self) -> tuple[Callable[[Client, int], "AsyncClient"], tuple[Client, int]]:
        return self._from_client, (self._client, self._queue.max_concurrent_calls)

    @classmethod
    def _from_client(cls, client: Client, max_concurrent_calls: int) -> "AsyncClient":
        async_client = object.__new__(cls)
        async_client._attach_client(client, max_concurrent_calls)
        return async_client

    def _attach_client(self, client: Client, max_concurrent_calls: int) -> None:
        self.address = client.address
        self._client = client
        self._queue = CallQueue(client.address, max_concurrent_calls)


class PendingClient(Coroutine[Any, Any, AsyncClient]):
    """A coroutine that returns a client. In `async with`, it also closes that client."""

    def __init__(self, coroutine: Coroutine[Any, Any, AsyncClient]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, AsyncClient]:
        return self._coroutine.__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> AsyncClient:
        self._client = await self._coroutine
        return self._client

    async def __aexit__(self, *exception: object) -> None:
        await self._client.close()


def _close_unclaimed_client(startup: asyncio.Task[Client]) -> None:
    """Otherwise the client's finalizer would wait for the server's exit on the event loop."""
    if not startup.cancelled() and startup.exception() is None:
        _workers.submit(startup.result().close, SimpleQueue())


def _parse_call_limit(max_concurrent_calls: int) -> int:
    if (limit := _convert.parse_integer("max_concurrent_calls", max_concurrent_calls)) < 1:
        raise InvalidInput(f"max_concurrent_calls is {limit}; expected 1 or more")
    return limit
