"""The ordering, prefetching, errors and cancellation of `Client.map`."""

import contextlib
import itertools
import queue
import signal
import subprocess
import sys
import threading
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import harness
import sparseprep as sp
from harness import TIMEOUT_SECONDS
from mock_servers import start_mock_server
from prefetch.helpers import LARGE_ID_COUNT, PLAN, get_id, list_map_threads, make_batch
from sparseprep._shared_memory import _pool
from sparseprep._shared_memory._segment import Segment
from sparseprep._transport._call import Call, CallGroup


@contextlib.contextmanager
def start_gated_proxy(server):
    """Yields a client of a proxy that blocks each call until released, and a queue of the calls."""
    arrived = queue.Queue()
    PendingCall = namedtuple("PendingCall", "released ended")
    method = "/sparseprep.v1.Preprocessor/Process"

    def forward_call(request, context):
        pending = PendingCall(threading.Event(), threading.Event())
        if not context.add_callback(lambda: (pending.ended.set(), pending.released.set())):
            return b""  # The client has already cancelled it.
        arrived.put(pending)
        pending.released.wait(TIMEOUT_SECONDS)
        return channel.unary_unary(method)(request)

    with (
        grpc.insecure_channel(server.listen) as channel,
        start_mock_server(forward_call) as address,
        sp.Client(address, timeout=3600) as client,
    ):
        yield client, arrived


def record_arrivals(arrived, calls, count):
    """Yields items, and appends each one's pending call to `calls`. Releases only the first."""
    for number in range(count):
        yield make_batch(number)
        calls.append(arrived.get(timeout=TIMEOUT_SECONDS))
        calls[0].released.set()


@pytest.mark.parametrize("prefetch", [0, 1, 4, 100])
@pytest.mark.parametrize("count", [0, 1, 30])
def test_every_item_yields_its_result_in_order(client, prefetch, count):
    results = client.map(PLAN, map(make_batch, range(count)), prefetch=prefetch)
    assert list(map(get_id, results)) == list(range(count))


def test_later_calls_finish_during_the_step_and_keep_their_order(server):
    calls = []
    with start_gated_proxy(server) as (client, arrived):
        results = client.map(PLAN, record_arrivals(arrived, calls, 4))
        assert get_id(next(results)) == 0
        for call in reversed(calls):
            call.released.set()
            assert call.ended.wait(TIMEOUT_SECONDS)
        for thread in list_map_threads():
            thread.join(TIMEOUT_SECONDS)
        assert (len(calls), list_map_threads()) == (4, [])
        assert list(map(get_id, results)) == [1, 2, 3]


@pytest.mark.parametrize("copy", [True, False])
def test_an_infinite_iterable_is_read_only_prefetch_ahead_and_old_items_are_freed(client, copy):
    inputs, outputs = [], []

    def generate_forever():
        for number in itertools.count():
            assert threading.current_thread() is threading.main_thread()
            batch = make_batch(number)
            inputs.append(weakref.ref(batch.values))
            yield batch

    results = itertools.islice(client.map(PLAN, generate_forever(), prefetch=3, copy=copy), 20)
    for step, result in enumerate(results):
        outputs.append(weakref.ref(result))
        assert len(inputs) == step + 1 + 3
        assert all(each() is None for each in inputs[:step] + outputs[:step])


def test_a_pair_is_distinguished_from_two_batches_by_its_contents(client):
    one = make_batch(1, id_count=1)
    items = [one, (one, one), [one, "x"], ([one, one, one], "y"), ([one], one)]
    results = [
        (each.values.size, each.extra) for each in client.map(PLAN.merge(), items, copy=False)
    ]
    assert results == [(1, None), (2, None), (1, "x"), (3, "y"), (1, one)]


def test_ctrl_c_while_a_thread_starts_leaks_no_thread(client, monkeypatch):
    started, start = [], threading.Thread.start

    def start_and_interrupt(thread):
        start(thread)
        if thread.name == "sparseprep-map":
            started.append(thread)
            raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        next(client.map(PLAN, [make_batch(0)]))
    started[0].join(TIMEOUT_SECONDS)
    assert not started[0].is_alive()


def test_a_step_may_contain_several_batches_with_a_plan_each(client):
    plans = {"plain": sp.Plan({"a": 10}).partition(2), "scored": PLAN.merge().truncate(1)}
    scored = sp.Batch(["s"], [2], [8, 9], [0.5, 1])
    items = [({"scored": [scored] * 2, "plain": make_batch(n)}, n) for n in range(5, 10)]
    steps = list(client.map(plans, items, offsets=True))
    assert [step.extra for step in steps] == [5, 6, 7, 8, 9]
    for number, step in enumerate(steps):
        assert step["plain"][1].values.tolist() == [number] * 3
        assert step["scored"].weights.tolist() == [0.5, 0.5]
        assert step["scored"][0].offsets.tolist() == [0, 1, 2]


@pytest.mark.parametrize("transport", ["tcp", "shared"])
def test_results_stay_complete_and_ordered_when_a_replica_is_killed(
    transport, tmp_path, monkeypatch
):
    def start_replica(name):
        address = "127.0.0.1:0" if transport == "tcp" else f"unix:{tmp_path}/{name}"
        return harness.start_server("--listen", address, "--metrics", "off")

    frozen, run_rpc = threading.Event(), Call.run_rpc

    def send_and_kill(call, channel, method, message):
        if channel.address == replica_to_kill.listen and frozen.is_set():
            threading.Thread(target=replica_to_kill.process.kill).start()
        return run_rpc(call, channel, method, message)

    monkeypatch.setattr(Call, "run_rpc", send_and_kill)
    items = ((make_batch(number, LARGE_ID_COUNT), number) for number in range(40))
    seen = []
    with (
        start_replica("killed") as replica_to_kill,
        start_replica("other") as other_replica,
        sp.Client([replica_to_kill.listen, other_replica.listen]) as client,
    ):
        for result in client.map(PLAN, items):
            seen.append((get_id(result), result.extra))
            if len(seen) == 10:
                # The replica then sends no response before it is killed.
                replica_to_kill.process.send_signal(signal.SIGSTOP)
                frozen.set()
        assert replica_to_kill.process.wait(TIMEOUT_SECONDS) == -signal.SIGKILL
    assert seen == [(number, number) for number in range(40)]


def test_leaving_the_loop_cancels_the_calls_in_flight_and_keeps_the_client_usable(server):
    calls = []
    with start_gated_proxy(server) as (client, arrived):
        for _ in client.map(PLAN, record_arrivals(arrived, calls, 100)):
            break
        assert list_map_threads() == []
        assert len(calls) == 4
        assert all(call.ended.wait(TIMEOUT_SECONDS) for call in calls)

        with ThreadPoolExecutor(1) as pool:
            next_call = pool.submit(client.process, PLAN, make_batch(7))
            while not next_call.done():
                with contextlib.suppress(queue.Empty):
                    arrived.get(timeout=0.01).released.set()
        assert get_id(next_call.result()) == 7


def test_closing_the_client_ends_a_loop_that_is_waiting(server):
    with start_gated_proxy(server) as (client, arrived), ThreadPoolExecutor(1) as pool:
        future = pool.submit(list, client.map(PLAN, map(make_batch, itertools.count())))
        arrived.get(timeout=TIMEOUT_SECONDS)
        client.close()
        assert "is closed" in str(future.exception(TIMEOUT_SECONDS))
    assert list_map_threads() == []


def test_a_call_that_races_with_loop_exit_is_cancelled():
    calls = CallGroup("127.0.0.1:0")
    call = calls.start(TIMEOUT_SECONDS)
    calls.cancel()
    with pytest.raises(sp.Error, match="is closed"):
        call.sleep(TIMEOUT_SECONDS)


ABANDONED_LOOP_SCRIPT = """
import sparseprep as sp
def items():
    yield sp.Batch(["a"], [1], [1])
    input()
    yield sp.Batch(["a"], [1], [1])
results = sp.Client(input(), timeout=3600).map(sp.Plan(), items(), prefetch=1)
next(results)
input()
"""


def test_a_loop_that_was_never_closed_does_not_delay_the_exit(server):
    command = [sys.executable, "-c", ABANDONED_LOOP_SCRIPT]
    with (
        start_gated_proxy(server) as (client, arrived),
        subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as script,
    ):
        script.stdin.write(f"{client.address}\n".encode())
        arrived.get(timeout=TIMEOUT_SECONDS).released.set()
        script.stdin.write(b"\n")
        arrived.get(timeout=TIMEOUT_SECONDS)
        script.stdin.write(b"\n")
        assert script.wait(TIMEOUT_SECONDS / 2) == 0


def raise_key_error():
    raise KeyError("from the loader")


@pytest.mark.parametrize(
    ("make_invalid_item", "error", "message"),
    [
        (lambda: make_batch(10), sp.InvalidInput, "item 3: .*10"),
        (lambda: 5, sp.InvalidInput, "item 3: batch 0 has type int"),
        (
            lambda: (make_batch(0), 1, 2),
            sp.InvalidInput,
            r"item 3: it contains \(Batch, int, int\)",
        ),
        (raise_key_error, KeyError, "from the loader"),
    ],
)
def test_an_error_is_raised_after_every_earlier_result(client, make_invalid_item, error, message):
    items = (make_invalid_item() if number == 3 else make_batch(number) for number in range(9))
    results = client.map(sp.Plan({"a": 10}).bounds(), items, prefetch=8)
    assert [get_id(next(results)) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(error, match=message):
        next(results)
    assert (list(results), list_map_threads()) == ([], [])


def test_an_error_in_a_step_names_its_plan(client):
    plans = {"valid": PLAN, "strict": sp.Plan({"a": 1}).bounds()}
    with pytest.raises(sp.InvalidInput, match="item 0, plan 'strict': ") as failure:
        list(client.map(plans, [dict.fromkeys(plans, make_batch(5))]))
    assert failure.value.code is grpc.StatusCode.INVALID_ARGUMENT
    with pytest.raises(sp.InvalidInput, match=r"item 0: it has \['valid'\]; .* 'strict'"):
        list(client.map(plans, [{"valid": make_batch(0)}]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"plan": [PLAN]}, "plan has type list"),
        ({"plan": {"a": None}}, "plan 'a' has type NoneType"),
        ({"iterable": make_batch(0)}, "iterable has type Batch"),
        ({"prefetch": -1}, "prefetch is -1"),
        ({"prefetch": True}, "prefetch is True"),
        ({"copy": "no"}, "copy is 'no'"),
        ({"timeout": True}, "timeout is True"),
        ({"timeout": "soon"}, "timeout is 'soon'"),
    ],
)
def test_invalid_arguments_are_rejected_before_the_loop(client, arguments, message):
    with pytest.raises(sp.InvalidInput, match=message):
        client.map(**{"plan": PLAN, "iterable": []} | arguments)


def test_an_epoch_reuses_its_shared_memory(unix_server, monkeypatch):
    segment_sizes = []
    monkeypatch.setattr(_pool, "Segment", lambda size: segment_sizes.append(size) or Segment(size))
    monkeypatch.setattr(_pool, "_MAX_IDLE_CALLS", 1000)
    with sp.Client(unix_server.listen) as client:
        results = client.map(PLAN, (make_batch(n, LARGE_ID_COUNT) for n in range(150)), prefetch=40)
        assert list(map(get_id, results)) == list(range(150))
    assert 0 < len(segment_sizes) <= _pool._MAX_SEGMENTS


def test_more_results_than_the_pool_has_segments_stay_intact(unix_server):
    with sp.Client(unix_server.listen) as client:
        results = list(
            client.map(PLAN, (make_batch(n, LARGE_ID_COUNT) for n in range(80)), prefetch=64)
        )
    assert list(map(get_id, results)) == list(range(80))
