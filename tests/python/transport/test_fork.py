"""Clients in other processes, such as a DataLoader's workers, and forks in the middle of a loop."""

import gc
import itertools
import multiprocessing
import os
import pickle
import threading

import pytest

import harness
import sparseprep as sp
from harness import TIMEOUT_SECONDS
from sparseprep._transport import _fork
from sparseprep._transport._call import Call

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
PLAN = sp.Plan({"a": 100}).partition(1)


def make_batch(id_):
    return sp.Batch(["a"], [1], [id_])


def run_in_fork(function):
    """Returns the value or the `sp.Error` of `function` in a forked child."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def send_outcome():
        try:
            writer.send(function())
        except sp.Error as error:
            writer.send(error)

    child = context.Process(target=send_outcome)
    child.start()
    try:
        assert reader.poll(TIMEOUT_SECONDS)
        return reader.recv()
    finally:
        child.kill()
        child.join()


class PreprocessedDataset:
    """A dataset in which each item is the results of a short `client.map` loop."""

    def __init__(self, client, plan):
        self.client, self.plan = client, plan

    def __len__(self):
        return 4

    def __getitem__(self, index):
        items = [(make_batch(10 * index + step), os.getpid()) for step in range(3)]
        return list(self.client.map(self.plan, items))


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_dataloader_workers_use_the_parents_client_and_leave_it_working(start_method):
    data = pytest.importorskip("torch.utils.data")
    with sp.Client.local() as client:
        client.describe()
        loader = data.DataLoader(
            PreprocessedDataset(client, PLAN),
            batch_size=None,
            collate_fn=list,
            num_workers=2,
            multiprocessing_context=start_method,
            timeout=2 * TIMEOUT_SECONDS,
        )
        results = list(itertools.chain(*loader))
        assert client.process(PLAN, make_batch(1))[0] == make_batch(1)
    assert [result[0] for result in results] == [
        make_batch(10 * i + j) for i in range(4) for j in range(3)
    ]
    assert len({result.extra for result in results} - {os.getpid()}) == 2


def test_loaders_may_fork_while_the_loop_has_calls_in_flight(client):
    data = pytest.importorskip("torch.utils.data")
    items = [(make_batch(number), number) for number in range(5)]
    loader = data.DataLoader(items, batch_size=None, num_workers=2, multiprocessing_context="fork")
    results = client.map(PLAN, itertools.chain(loader, loader, loader))
    assert [(result[0], result.extra) for result in results] == items * 3


def test_a_child_forked_in_a_loop_makes_its_own_calls_and_closes_nothing_of_its_parents(client):
    def call_and_close():
        with client:
            return client.process(PLAN, make_batch(99))[0]

    results = client.map(PLAN, map(make_batch, range(10)))
    for number, result in enumerate(results):
        assert result[0] == make_batch(number)
        assert run_in_fork(call_and_close) == make_batch(99)
    assert number == 9


def test_a_child_may_collect_its_parents_client_and_loop_as_garbage():
    def collect_garbage():
        references.clear()
        gc.collect()
        return "collected"

    references = [sp.Client.local()]
    references.append(references[0].map(PLAN, map(make_batch, range(10))))
    next(references[1])
    assert run_in_fork(collect_garbage) == "collected"
    with references[0]:
        assert [result[0] for result in references[1]] == [
            make_batch(number) for number in range(1, 10)
        ]


def test_a_child_cannot_continue_its_parents_loop(client):
    results = client.map(PLAN, map(make_batch, range(10)))
    next(results)
    assert "call map in the worker" in str(run_in_fork(lambda: next(results)))
    assert len(list(results)) == 9


@pytest.mark.parametrize("is_stalled", [False, True])
def test_a_fork_waits_for_calls_and_the_child_gets_an_error_if_one_stalls(
    server, monkeypatch, is_stalled
):
    calling, released = threading.Event(), threading.Event()
    invoke, parent_pid = Call.invoke_grpc_method, os.getpid()

    def invoke_after_release(*arguments):
        if os.getpid() == parent_pid:
            calling.set()
            released.wait(TIMEOUT_SECONDS)
        return invoke(*arguments)

    monkeypatch.setattr(Call, "invoke_grpc_method", invoke_after_release)
    monkeypatch.setattr(_fork, "_FORK_TIMEOUT_SECONDS", 0 if is_stalled else TIMEOUT_SECONDS)
    monkeypatch.setattr(_fork.time, "sleep", lambda _: is_stalled or released.set())
    with sp.Client(server.listen) as client:
        thread = threading.Thread(target=client.describe)
        thread.start()
        assert calling.wait(TIMEOUT_SECONDS)
        outcome = run_in_fork(lambda: client.process(PLAN, make_batch(1))[0])
        released.set()
        thread.join()
    if is_stalled:
        assert "multiprocessing_context='spawn'" in str(outcome)
    else:
        assert outcome == make_batch(1)


def test_a_pickled_client_keeps_its_settings(pki):
    flags = ("--tls-cert", pki.server_cert, "--tls-key", pki.server_key)
    with (
        harness.start_server("--listen", "127.0.0.1:0", "--metrics", "off", *flags) as server,
        sp.Client(server.listen, tls=sp.Tls(server_ca=pki.ca), timeout=0) as client,
        pickle.loads(pickle.dumps(client)) as copy,
    ):
        assert copy.describe(timeout=TIMEOUT_SECONDS).version
        # A running server can respond before gRPC detects the expired deadline.
        with harness.suspend_process(server.process), pytest.raises(sp.Error, match="within 0 s"):
            copy.describe()


FORK_WITHOUT_HANDLERS = """
import os, sys, sparseprep as sp
def call_in_child():
    if os.fork() == 0:
        try:
            print(client.describe().devices[0].name)
        except sp.Error as error:
            print(error)
        sys.exit()
    assert os.wait()[1] == 0
client = sp.Client.local()
call_in_child()
client.describe()
call_in_child()
client.describe()
"""


def test_without_grpcs_fork_handlers_a_child_works_until_its_parent_has_made_a_call():
    output = harness.run_python(FORK_WITHOUT_HANDLERS, env={"GRPC_ENABLE_FORK_SUPPORT": "0"})
    before, after = output.splitlines()
    assert before == "cpu"
    assert "GRPC_ENABLE_FORK_SUPPORT turned off" in after
    assert "multiprocessing_context='spawn'" in after
