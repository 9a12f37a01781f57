"""`AsyncClient`: its results, concurrency limit, timeouts, cancellation and shutdown."""

import asyncio
import contextlib
import gc
import inspect
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

import harness
import sparseprep as sp
from mock_servers import start_failing_server, start_mock_server
from sparseprep._codec._native_request import NativeRequest
from sparseprep._codec._reply import Reply
from sparseprep._codec._request import Request
from sparseprep._local import LocalServer
from sparseprep._transport._call import Call

PLAN = sp.Plan({"a": 10}).partition(2)
BATCH = sp.Batch(["a"], [2, 1], [7, 1, 9], [0.5, 1, 2])
# Large enough for shared memory.
LARGE_BATCH = sp.Batch(["a"], [200_000], np.arange(200_000) << 40)


def run_async(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, harness.TIMEOUT_SECONDS))


def run_with_client(function, address, **options):
    async def run_function():
        async with sp.AsyncClient(address, **options) as client:
            return await function(client)

    return run_async(run_function())


async def wait_until(condition):
    while not condition():
        await asyncio.sleep(0.001)


async def start_calls(client, call_count, batch=BATCH, **options):
    tasks = [asyncio.create_task(client.process(PLAN, batch, **options)) for _ in range(call_count)]
    await asyncio.sleep(0)
    return tasks


async def assert_echoes(client, batch=LARGE_BATCH):
    assert (await client.process(sp.Plan(), batch))[0] == batch


@contextlib.contextmanager
def start_stalled_server():
    """Never replies. Records each RPC's remaining seconds, and counts those that have ended."""
    state = SimpleNamespace(started=[], ended=[])

    def wait_for_cancellation(request, context):
        has_ended = threading.Event()
        is_active = context.add_callback(has_ended.set)
        state.started.append(context.time_remaining())
        if is_active:
            has_ended.wait()
        state.ended.append(None)
        return b""

    with start_mock_server(wait_for_cancellation) as state.address:
        yield state


@pytest.fixture
def stalled_server():
    with start_stalled_server() as server:
        yield server


@pytest.fixture(params=["server", "unix_server"])
def address(request):
    return request.getfixturevalue(request.param).listen


def test_results_and_description_equal_those_of_client(address):
    async def compare_calls(client):
        plan = sp.Plan({"a": 10}).merge().partition(2, positions=True)
        result = await client.process(plan, iter([BATCH, BATCH]), offsets=True)
        with sp.Client(address) as reference:
            assert list(result) == list(reference.process(plan, [BATCH, BATCH], offsets=True))
            assert await client.describe() == reference.describe()
        await assert_echoes(client)

    run_with_client(compare_calls, address)


@pytest.mark.parametrize("name", ["__init__", "local", "process", "describe"])
def test_parameters_and_defaults_match_client(name):
    parameters = dict(inspect.signature(getattr(sp.AsyncClient, name)).parameters)
    parameters.pop("max_concurrent_calls", None)
    assert parameters == dict(inspect.signature(getattr(sp.Client, name)).parameters)


@pytest.mark.parametrize(
    ("plan", "batches", "options"),
    [
        (PLAN, sp.Batch(["a"], [1, 1], [3, 10]), {}),
        ("plan", BATCH, {}),
        (PLAN, [BATCH, 1], {}),
        (PLAN, BATCH, {"offsets": "no"}),
        (PLAN, BATCH, {"timeout": "1"}),
    ],
)
def test_errors_equal_those_of_client(server, plan, batches, options):
    with pytest.raises(sp.InvalidInput) as expected, sp.Client(server.listen) as client:
        client.process(plan, batches, **options)
    with pytest.raises(sp.InvalidInput) as actual:
        run_with_client(lambda client: client.process(plan, batches, **options), server.listen)
    assert (actual.value.args, vars(actual.value)) == (expected.value.args, vars(expected.value))


@pytest.mark.parametrize("limit", [0, 1.5, None])
@pytest.mark.parametrize("construct", [sp.AsyncClient, sp.AsyncClient.local])
def test_an_invalid_call_limit_is_rejected(construct, limit):
    with pytest.raises(sp.InvalidInput, match=f"max_concurrent_calls is {limit}"):
        construct(max_concurrent_calls=limit)


@pytest.mark.parametrize(("retry", "attempt_count"), [(True, 3), (False, 1)])
def test_unavailable_calls_are_retried(retry, attempt_count):
    codes = [grpc.StatusCode.UNAVAILABLE] * 2 + [grpc.StatusCode.INTERNAL]
    with start_failing_server(*codes) as (address, attempts), pytest.raises(sp.Error) as failure:
        run_with_client(assert_echoes, address, retry=retry)
    assert (len(attempts), failure.value.code) == (attempt_count, codes[attempt_count - 1])


def test_a_failed_replica_is_skipped(server, reserved_port):
    async def call_each_replica(client):
        await asyncio.gather(assert_echoes(client), assert_echoes(client))

    run_with_client(call_each_replica, [reserved_port.address, server.listen])


def test_calls_use_tls(pki):
    flags = ("--tls-cert", pki.server_cert, "--tls-key", pki.server_key)
    with harness.start_server("--listen", "127.0.0.1:0", "--metrics", "off", *flags) as server:
        run_with_client(assert_echoes, server.listen, tls=sp.Tls(server_ca=pki.ca))


def test_blocking_work_runs_on_neither_the_loop_nor_its_executor(monkeypatch):
    threads = {}

    def record_thread(owner, name):
        method = getattr(owner, name)

        def call_method(*arguments, **options):
            threads.setdefault(f"{owner.__name__}.{name}", set()).add(threading.current_thread())
            return method(*arguments, **options)

        monkeypatch.setattr(owner, name, call_method)

    methods = [
        *((NativeRequest, name) for name in ("__init__", "encode_inline", "encode_shared")),
        *((Reply, "decode_result"), (Call, "run_rpc")),
        *((LocalServer, "__init__"), (sp.Client, "close")),
    ]
    for owner, name in methods:
        record_thread(owner, name)

    async def use_client():
        async with sp.AsyncClient.local(threads=1) as client:
            await assert_echoes(client, BATCH)
            await assert_echoes(client, LARGE_BATCH)

    run_async(use_client())
    assert len(threads) == len(methods)
    assert {thread.name for thread in set().union(*threads.values())} == {"sparseprep-worker"}


def test_loops_and_threads_share_a_client(server):
    client = sp.AsyncClient(server.listen, max_concurrent_calls=2)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run_async, [assert_echoes(client, BATCH) for _ in range(12)]))
    run_async(client.close())


def test_hundreds_of_calls_get_their_own_results_on_few_threads(address):
    thread_counts = []

    async def call_and_count(client, index):
        id_count = 20_000 if index % 10 == 0 else 1
        await assert_echoes(client, sp.Batch(["a"], [id_count], np.full(id_count, index)))
        thread_counts.append(threading.active_count())

    async def run_calls(client):
        await asyncio.gather(*(call_and_count(client, index) for index in range(500)))

    initial_count = threading.active_count()
    run_with_client(run_calls, address, max_concurrent_calls=4)
    assert len(thread_counts) == 500
    # Each call has a thread for its retries, and one for its attempt. grpcio adds a few.
    assert max(thread_counts) - initial_count <= 2 * 4 + 4


def test_a_cancelled_call_keeps_its_slot_until_its_attempt_ends(server, monkeypatch):
    attempts, permits = [], threading.Semaphore(0)
    encode_inline = Request.encode_inline

    def block_encoding(request):
        attempts.append(request)
        assert permits.acquire(timeout=harness.TIMEOUT_SECONDS)
        return encode_inline(request)

    async def cancel_while_encoding(client):
        (task,) = await start_calls(client, 1)
        await wait_until(lambda: attempts)
        task.cancel()
        with pytest.raises(sp.Error, match="still queued"):
            await client.process(PLAN, BATCH, timeout=0.2)
        permits.release(2)
        await assert_echoes(client, BATCH)
        assert len(attempts) == 2

    monkeypatch.setattr(Request, "encode_inline", block_encoding)
    run_with_client(cancel_while_encoding, server.listen, max_concurrent_calls=1)


def test_a_running_call_times_out(stalled_server):
    with pytest.raises(sp.Error, match=r"did not answer within 0\.2 s") as failure:
        run_with_client(assert_echoes, stalled_server.address, timeout=0.2)
    assert failure.value.code is grpc.StatusCode.DEADLINE_EXCEEDED


def test_queued_time_counts_towards_the_timeout(stalled_server):
    async def queue_calls(client):
        first, second = await start_calls(client, 2, timeout=20)
        with pytest.raises(sp.Error, match=r"within 1 s; .* queued .*_calls=1") as failure:
            await client.describe(timeout=1)
        assert failure.value.code is grpc.StatusCode.DEADLINE_EXCEEDED
        await wait_until(lambda: stalled_server.started)
        first.cancel()
        await wait_until(lambda: len(stalled_server.started) == 2)
        second.cancel()

    run_with_client(queue_calls, stalled_server.address, max_concurrent_calls=1)
    # gRPC may round a timeout up by 3%.
    assert stalled_server.started[1] < 19.7


def test_cancelling_ends_running_rpcs_and_drops_queued_calls(stalled_server):
    async def cancel_calls(client):
        tasks = await start_calls(client, 10)
        await wait_until(lambda: len(stalled_server.started) == 2)
        for task in reversed(tasks):
            task.cancel()
        await wait_until(lambda: len(stalled_server.ended) == 2)
        assert all(task.cancelled() for task in tasks)
        with pytest.raises(sp.Error, match="UNIMPLEMENTED"):  # The mock has no Describe.
            await client.describe()
        assert len(stalled_server.started) == 2

    run_with_client(cancel_calls, stalled_server.address, max_concurrent_calls=2, timeout=3600)


def test_cancelling_releases_the_shared_memory_segments(tmp_path_factory):
    async def cancel_call(client):
        await assert_echoes(client)
        pool = client._client._replicas.members[0].shared_memory._pool
        with harness.suspend_process(server.process):
            task = asyncio.create_task(assert_echoes(client))
            await wait_until(lambda: sum(each.is_busy for each in pool._segments) == 2)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(task, 0.01)
            await wait_until(lambda: not pool._segments)
        await assert_echoes(client)

    address = f"unix:{tmp_path_factory.mktemp('unix')}/socket"
    with harness.start_server("--listen", address, "--metrics", "off") as server:
        run_with_client(cancel_call, address, timeout=3600)


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
def test_failed_calls_free_their_batches_without_garbage_collection(stalled_server, ending):
    async def fail_call(client, batch):
        with contextlib.suppress(sp.Error, asyncio.CancelledError):
            await client.process(PLAN, batch, timeout=0.2 if ending == "timeout" else 3600)

    async def fail_calls(client):
        batch = sp.Batch(["a"], [1], [1])
        reference = weakref.ref(batch)
        tasks = [asyncio.create_task(fail_call(client, batch)) for _ in range(3)]
        del batch
        if ending == "cancel":
            await wait_until(lambda: stalled_server.started)
            for task in tasks:
                task.cancel()
        await asyncio.wait(tasks)
        await wait_until(lambda: reference() is None)

    gc.disable()
    try:
        run_with_client(fail_calls, stalled_server.address, max_concurrent_calls=1)
    finally:
        gc.enable()


def test_closing_fails_running_queued_and_later_calls(stalled_server):
    async def close_client(client):
        tasks = await start_calls(client, 5)
        await wait_until(lambda: len(stalled_server.started) == 2)
        await client.close()
        calls = [*tasks, client.process(PLAN, BATCH), client.describe()]
        return await asyncio.gather(*calls, return_exceptions=True)

    errors = run_with_client(close_client, stalled_server.address, max_concurrent_calls=2)
    expected = (f"the client of {stalled_server.address} is closed", grpc.StatusCode.CANCELLED)
    assert [(str(error), error.code) for error in errors] == [expected] * 7
    harness.wait_until(lambda: len(stalled_server.ended) == 2)


def test_local_can_be_awaited_and_its_server_stops_at_close():
    client = asyncio.run(sp.AsyncClient.local(threads=1, max_output_bytes="4MiB"))
    assert run_async(client.describe()).limits.max_output_bytes == 4 * 2**20
    result = run_async(client.process(sp.Plan(), LARGE_BATCH))
    run_async(client.close())
    assert client._client._server.has_exited()
    assert result[0] == LARGE_BATCH


def test_local_reports_a_server_that_does_not_start():
    with pytest.raises(sp.Error, match="did not start"):
        run_async(sp.AsyncClient.local(memory_budget="lots"))


def test_cancelling_local_stops_its_server(monkeypatch):
    clients, may_return = [], threading.Event()
    start_client = sp.Client.local

    def start_and_block(**options):
        clients.append(start_client(**options))
        may_return.wait(harness.TIMEOUT_SECONDS)
        return clients[0]

    async def cancel_startup():
        task = asyncio.create_task(sp.AsyncClient.local(threads=1))
        await wait_until(lambda: clients)
        task.cancel()
        may_return.set()
        await wait_until(clients[0]._server.has_exited)
        assert task.cancelled()

    monkeypatch.setattr(sp.Client, "local", start_and_block)
    run_async(cancel_startup())


def test_an_unpickled_client_keeps_its_options(server):
    client = pickle.loads(pickle.dumps(sp.AsyncClient(server.listen, max_concurrent_calls=3)))
    assert repr(client) == f"AsyncClient({server.listen!r})"
    assert client._queue.max_concurrent_calls == 3
    run_async(assert_echoes(client))
    run_async(client.close())


def test_a_forked_child_does_not_wait_for_the_calls_of_its_parent(server):
    harness.run_python(f"""
import asyncio, os, threading
import sparseprep as sp

parent_pid, is_blocked, run_plan = os.getpid(), threading.Event(), sp.Client._run_plan
def block_in_parent(*arguments):
    if os.getpid() == parent_pid:
        is_blocked.set()
        is_forked.wait()
    return run_plan(*arguments)
sp.Client._run_plan, is_forked = block_in_parent, threading.Event()

client = sp.AsyncClient({server.listen!r}, max_concurrent_calls=1, timeout=20)
def call():
    assert asyncio.run(client.process(sp.Plan(), sp.Batch(["a"], [1], [7]))).values == [7]
thread = threading.Thread(target=call)
thread.start()
is_blocked.wait()
if (pid := os.fork()) == 0:
    call()
    os._exit(0)
is_forked.set()
assert os.waitpid(pid, 0)[1] == 0
""")


@pytest.mark.parametrize("is_local", [False, True], ids=["stalled", "local"])
def test_the_interpreter_exits_cleanly_with_calls_in_flight(stalled_server, is_local):
    construct = "await sp.AsyncClient.local(threads=1)"
    if not is_local:
        construct = f"sp.AsyncClient({stalled_server.address!r}, timeout=3600)"
    source = f"""
import asyncio, threading
import numpy as np
import sparseprep as sp

async def run_calls():
    client = {construct}
    batch = sp.Batch(["a"], [200_000], np.arange(200_000))
    calls = [client.process(sp.Plan(), batch) for _ in range(300)]
    results = asyncio.gather(*calls, return_exceptions=True)
    await asyncio.sleep(0.1)
    has_started.set()
    await results

has_started = threading.Event()
threading.Thread(target=asyncio.run, args=[run_calls()], daemon=True).start()
has_started.wait()
"""
    completed = harness.run_command(sys.executable, "-c", source)
    assert (completed.returncode, completed.stderr) == (0, "")
