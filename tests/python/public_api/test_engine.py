"""What is particular to `Engine`. The `client` fixture runs the shared behaviour on it too."""

import gc
import itertools
import pickle
import sys
import threading
import tracemalloc
import weakref

import grpc
import numpy as np
import pytest

import harness
import sparseprep as sp

PLAN = sp.Plan().partition(2, "modulo")
BATCH = sp.Batch(["a"], [2], [1, 2])


def make_large_batch(id_count=4_000_000):
    return sp.Batch(["a"], np.full(id_count // 100, 100, np.int32), np.arange(id_count))


def generate_batch(rng, keys, dtype, is_weighted):
    """Returns a fixed or variable batch, which sometimes has an invalid element."""
    batch_size = int(rng.integers(4))
    fields = {"batch_size": batch_size}
    row_counts = np.full(len(keys), batch_size)
    if rng.random() < 0.5:
        fields["strides"] = rng.integers(1, 3, (len(keys), rng.integers(1, 3)))
        row_counts = fields["strides"].sum(axis=1)
        index_limits = row_counts[:, None] + (rng.random() < 0.05)
        fields["inverse_indices"] = rng.integers(index_limits, size=(len(keys), batch_size))
    lengths = rng.integers(4, size=row_counts.sum()).astype(rng.choice([np.int32, np.int64]))
    values = rng.integers(100 + 5 * (rng.random() < 0.2), size=lengths.sum()).astype(dtype)
    if lengths.size and rng.random() < 0.05:
        lengths[rng.integers(lengths.size)] = rng.choice([-1, 9])
    weights = rng.random(values.size) if is_weighted else None
    return sp.Batch(rng.permutation(keys).tolist(), lengths, values, weights, **fields)


def generate_request(rng):
    keys = ["a", "b", "é"]
    plan = sp.Plan(dict.fromkeys([*keys, "copy"], 100)).merge()
    stages = [
        sp.Plan.expand,
        sp.Plan.dedup,
        sp.Plan.hash,
        lambda plan: plan.truncate(2, "last"),
        lambda plan: plan.bounds("drop"),
        lambda plan: plan.select({"b": "b", "copy": "a", "a": "a"}),
    ]
    for index in rng.choice(len(stages), rng.integers(4), replace=False):
        plan = stages[index](plan)
    if rng.random() < 0.7:
        placement = {"a": [2], "b": [1, 2]} if rng.random() < 0.5 else None
        positions, permutation = rng.random(2) < 0.5
        plan = plan.partition(3, placement=placement, positions=positions, permutation=permutation)
    dtype, is_weighted = rng.choice([np.int32, np.int64]), rng.random() < 0.5
    return plan, [generate_batch(rng, keys, dtype, is_weighted) for _ in range(rng.integers(1, 4))]


def describe_outcome(client, plan, batches, offsets):
    try:
        result = client.process(plan, batches, offsets=offsets)
    except sp.InvalidInput as error:
        return str(error), error.code, error.batch, error.key, error.row
    fields = [
        result.permutation,
        *(each for shard in result for each in shard._get_fields().values()),
    ]
    return result.health, [
        (each.dtype, each.shape, each.tolist()) if isinstance(each, np.ndarray) else each
        for each in fields
    ]


def test_random_requests_have_the_results_and_errors_of_a_server(server):
    rng = np.random.default_rng(0)
    result_count = 0
    with sp.Client(server.listen) as client, sp.Engine() as engine:
        for _ in range(400):
            request = (*generate_request(rng), bool(rng.integers(2)))
            expected = describe_outcome(client, *request)
            assert describe_outcome(engine, *request) == expected, request
            result_count += isinstance(expected[0], sp.Health)
    assert 200 < result_count < 380


def test_input_is_read_in_place_and_not_retained():
    batch = make_large_batch()
    with sp.Engine() as engine:
        tracemalloc.start()  # It counts NumPy's allocations.
        try:
            result = engine.process(PLAN, batch)
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak_bytes < batch.lengths.nbytes / 2
        values = weakref.ref(batch.values)
        del batch
        assert (values(), result.values.size) == (None, 4_000_000)


def test_other_threads_run_during_a_call():
    batch, started, events = make_large_batch(), threading.Event(), []
    thread = threading.Thread(target=lambda: (started.wait(), events.append("thread")))
    interval = sys.getswitchinterval()
    with sp.Engine(threads=1) as engine:
        engine.process(PLAN, batch)
        # The other thread now gets the GIL only if this one releases it.
        sys.setswitchinterval(harness.TIMEOUT_SECONDS)
        try:
            thread.start()
            started.set()
            for _ in range(1000):
                if not events:
                    engine.process(PLAN, batch)
            events.append("caller")
        finally:
            sys.setswitchinterval(interval)
    thread.join()
    assert events == ["thread", "caller"]


def test_results_outlive_the_engine_and_later_calls():
    with sp.Engine() as engine:
        results = [engine.process(sp.Plan(), make_large_batch(100_000)).values for _ in range(3)]
        results[0] += 1
    del engine
    gc.collect()
    assert [int(values[-1]) for values in results] == [100_000, 99_999, 99_999]


def test_close_ends_a_loop_and_fails_later_calls():
    with sp.Engine() as engine:
        results = engine.map(PLAN, itertools.repeat(BATCH))
        next(results)
    for call in (lambda: next(results), lambda: engine.process(PLAN, BATCH)):
        with pytest.raises(sp.Error, match="the engine is closed") as failure:
            call()
        assert failure.value.code is grpc.StatusCode.CANCELLED


def make_slow_plan():
    plan = sp.Plan({"a": 100})
    for _ in range(30):
        plan = plan.hash().dedup()
    return plan


def test_close_interrupts_a_call_that_has_a_timeout():
    engine, plan, batch = sp.Engine(threads=1), make_slow_plan(), make_large_batch()
    engine.process(PLAN, BATCH)
    started = threading.Event()
    thread = threading.Thread(target=lambda: (started.wait(), engine.close()))
    interval = sys.getswitchinterval()
    # The other thread now gets the GIL only once the call is running.
    sys.setswitchinterval(harness.TIMEOUT_SECONDS)
    try:
        thread.start()
        started.set()
        with pytest.raises(sp.Error, match="the engine is closed"):
            engine.process(plan, batch, timeout=3600)
    finally:
        sys.setswitchinterval(interval)
    thread.join()


def test_a_timeout_cancels_a_running_call_and_no_other():
    plan = make_slow_plan()
    with sp.Engine(threads=1) as engine:
        assert len(engine.process(PLAN, BATCH, timeout=3600)) == 2
        for _ in range(2):
            with pytest.raises(sp.Error, match=r"within 0\.001 s") as failure:
                engine.process(plan, make_large_batch(), timeout=0.001)
            assert failure.value.code is grpc.StatusCode.DEADLINE_EXCEEDED
        assert len(engine.process(PLAN, make_large_batch(), timeout=3600)) == 2


def test_the_options_survive_pickling():
    with pickle.loads(pickle.dumps(sp.Engine(3, max_output_bytes=1000))) as engine:
        with pytest.raises(sp.Error, match="the limit is 1000") as failure:
            engine.process(PLAN, make_large_batch(1000))
        assert failure.value.code is grpc.StatusCode.RESOURCE_EXHAUSTED
        assert engine._runner.thread_count == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 0}, "threads is 0; expected 1 to 1024"),
        ({"threads": 10**6}, "threads is 1000000"),
        ({"threads": "2"}, "threads is '2'; expected an integer"),
        ({"max_output_bytes": -1}, "max_output_bytes is -1"),
    ],
)
def test_an_invalid_option_is_rejected_by_name(options, message):
    with pytest.raises(sp.InvalidInput, match=message):
        sp.Engine(**options)


def test_ranks_divide_the_cores_by_default(monkeypatch):
    monkeypatch.setattr("sparseprep._native.count_usable_cpus", lambda: 12)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    with sp.Engine() as engine:
        engine.process(PLAN, BATCH)
        assert engine._runner.thread_count == 3


SCRIPT_PREFIX = """
import os, sys, threading
import numpy as np
import sparseprep as sp
batch = sp.Batch(["a"], np.full(10_000, 100), np.arange(1_000_000))
plan = sp.Plan().partition(2, "modulo")
engine = sp.Engine(threads=2)
def call_forever(started):
    while True:
        engine.process(plan, batch)
        started.set()
def start_daemon():
    threading.Thread(target=call_forever, args=(started := threading.Event(),), daemon=True).start()
    started.wait()
"""


def test_the_interpreter_exits_cleanly_while_a_daemon_thread_is_in_a_call():
    completed = harness.run_command(sys.executable, "-c", f"{SCRIPT_PREFIX}start_daemon()")
    assert (completed.returncode, completed.stderr) == (0, "")


FORK_SCRIPT = """
results = [engine.process(plan, batch, timeout=3600) for _ in range(2)]
start_daemon()
for _ in range(30):
    if (pid := os.fork()) == 0:
        del results[0]
        values = engine.process(plan, batch, timeout=3600).values
        sys.exit(not np.array_equal(values, results[0].values))
    print(os.waitpid(pid, 0)[1])
"""


def test_children_forked_during_calls_use_the_engine_and_exit_normally():
    assert harness.run_python(SCRIPT_PREFIX + FORK_SCRIPT).split() == ["0"] * 30


def test_a_child_gets_threads_if_its_parent_started_none():
    source = """
if os.fork() == 0:
    engine.process(plan, batch)
    print(engine._runner.thread_count)
else:
    os.wait()
"""
    assert harness.run_python(SCRIPT_PREFIX + source) == "2\n"


def test_a_child_frees_the_parents_idle_buffers_and_can_start_its_loop():
    source = """
def count_resident_pages():
    return int(open("/proc/self/statm").read().split()[1])
results = [engine.process(plan, batch) for _ in range(20)]
del results
loop = engine.map(plan, [batch])
parent_page_count = count_resident_pages()
if os.fork() == 0:
    print((parent_page_count - count_resident_pages()) * 4096, len(list(loop)))
else:
    os.wait()
"""
    freed_bytes, result_count = map(int, harness.run_python(SCRIPT_PREFIX + source).split())
    assert freed_bytes > 20 * 7_000_000
    assert result_count == 1
