"""How `process`, `map` and `AsyncClient` take tables, and what they send and retain."""

import asyncio
import gc
import sys
import weakref

import grpc
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import harness
import sparseprep as sp
from extract.helpers import list_rows
from mock_servers import start_mock_server
from sparseprep import _messages_pb2 as pb
from sparseprep._codec._reply import Reply

PLAN = sp.Plan().extract(["x"])
COLUMNS = {"x": [1, 2], "label": [0, 1]}
TABLE = pa.table(COLUMNS)
LIBRARIES = [pa.table, pd.DataFrame, pl.DataFrame]


class StreamExporter:
    def __arrow_c_stream__(self, requested_schema=None):
        return TABLE.__arrow_c_stream__(requested_schema)


def test_tables_of_every_kind_merge(client):
    reader = pa.RecordBatchReader.from_batches(TABLE.schema, iter(TABLE.to_batches(1)))
    tables = [*(make(COLUMNS) for make in LIBRARIES), *TABLE.to_batches(), reader, StreamExporter()]
    assert list_rows(client.process(PLAN.merge(), tables)) == [[1], [2]] * 6


def test_a_failing_stream_is_reported_with_its_index_and_cause(client):
    def generate_batches():
        yield from TABLE.to_batches()
        raise OSError("the disk is gone")

    reader = pa.RecordBatchReader.from_batches(TABLE.schema, generate_batches())
    with pytest.raises(sp.InvalidInput, match=r"table 1: .*the disk is gone") as failure:
        client.process(PLAN.merge(), [TABLE, reader])
    assert failure.value.batch == 1


@pytest.mark.parametrize(
    ("plan", "data", "message"),
    [
        (sp.Plan(), TABLE, "batch 0 has type Table; .* start the plan with extract"),
        (PLAN, sp.Batch(["x"], [1], [1]), "table 0 has type Batch; a plan with extract takes"),
        (PLAN, [TABLE, TABLE["x"]], "table 1 has type ChunkedArray"),
        (PLAN, COLUMNS, "table 0 has type dict"),
        (PLAN, [], "no batches or tables"),
        (PLAN, [TABLE, TABLE], "merge"),
        (sp.Plan().merge().extract(), TABLE, "first"),
    ],
)
def test_input_that_the_plan_does_not_take_is_rejected(client, plan, data, message):
    with pytest.raises(sp.InvalidInput, match=message):
        client.process(plan, data)


@pytest.mark.parametrize("make_table", LIBRARIES)
def test_map_tells_an_extra_from_a_second_table(client, make_table):
    table, labels = make_table(COLUMNS), make_table({"label": [0, 1]})
    (result,) = client.map(PLAN, [(table, labels)])
    assert result.extra.equals(labels)
    merged, labelled = client.map(PLAN.merge(), [(table, table), [table, table["label"]]])
    assert (merged.values.tolist(), merged.extra) == ([1, 2, 1, 2], None)
    assert (labelled.values.tolist(), np.array(labelled.extra).tolist()) == ([1, 2], [0, 1])


def test_map_takes_tables_and_batches_under_named_plans(client):
    plans = {"table": PLAN, "batch": sp.Plan()}
    (step,) = client.map(plans, [({"table": TABLE, "batch": sp.Batch(["a"], [1], [9])}, "extra")])
    assert [result.values.tolist() for result in step.values()] == [[1, 2], [9]]
    assert step.extra == "extra"


@pytest.mark.parametrize(
    "wrap", [pa.table, pl.DataFrame, lambda columns: pd.DataFrame(columns, copy=False)]
)
def test_map_copies_a_table_whose_memory_the_loader_refills(client, wrap):
    ids = np.zeros(20_000, np.int64)
    table = wrap({"x": ids})

    def generate_tables():
        for step in range(8):
            ids[:] = step
            yield table

    results = client.map(PLAN, generate_tables(), prefetch=8)
    assert [set(result.values.tolist()) for result in results] == [{step} for step in range(8)]


def test_the_async_client_takes_tables(unix_server):
    async def process_tables():
        async with sp.AsyncClient(unix_server.listen) as client:
            calls = (client.process(PLAN, make(COLUMNS), key_health=True) for make in LIBRARIES)
            return await asyncio.gather(*calls)

    for result in asyncio.run(process_tables()):
        assert (result.values.tolist(), result.health.keys["x"].ids) == ([1, 2], 2)


@pytest.mark.parametrize("make_table", [pa.table, pl.DataFrame])
def test_a_call_does_not_retain_its_table(client, make_table):
    ids = np.arange(100_000)
    reference = weakref.ref(ids)
    result = client.process(PLAN, make_table({"x": ids}))
    assert not np.shares_memory(result.values, ids)
    del ids
    harness.wait_until(lambda: (gc.collect(), reference())[1] is None)


@pytest.mark.parametrize("convert", [pa.table, pl.DataFrame, pa.Table.to_pandas])
def test_only_the_rows_and_columns_in_use_are_sent(convert):
    texts = [f"a string that is not inlined {index}" for index in range(20_000)]
    table = convert(pa.table({"x": texts, "unused": texts}))[10_000:10_010]
    requests = []

    def record_request(request, context):
        requests.append(request)
        context.abort(grpc.StatusCode.INTERNAL, "recorded")

    with (
        start_mock_server(record_request) as address,
        sp.Client(address) as client,
        pytest.raises(sp.Error, match="recorded"),
    ):
        client.process(sp.Plan().extract({"x": sp.Text()}), table)
    assert pb.ProcessRequest.FromString(requests[0]).tables[0].names == ["x"]
    assert len(requests[0]) < 2000


def test_even_the_first_result_of_a_narrow_column_is_in_shared_memory(unix_server, monkeypatch):
    reply_sizes, parse_reply = [], Reply.__init__

    def record_reply_size(self, data, **options):
        reply_sizes.append(len(data))
        parse_reply(self, data, **options)

    monkeypatch.setattr(Reply, "__init__", record_reply_size)
    with sp.Client(unix_server.listen) as client:
        for row_count in 500_000, 10, 600_000:
            result = client.process(PLAN, pa.table({"x": np.ones(row_count, np.int8)}))
            assert result.values.sum() == row_count
    assert max(reply_sizes) < 1000


def test_a_server_that_predates_tables_is_reported_as_old():
    def reject_request(request, context):
        message = "the request has no batches; expected at least one"
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, message)

    with (
        start_mock_server(reject_request) as address,
        sp.Client(address) as client,
        pytest.raises(sp.Error, match="older release; upgrade the server") as failure,
    ):
        client.process(PLAN, TABLE)
    assert failure.value.code is grpc.StatusCode.UNIMPLEMENTED


def test_a_client_only_installation_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sparseprep._native", None)
    with pytest.raises(sp.Error, match=r"A table needs sparseprep\._native.* Install the wheel"):
        sp.Client("unix:/nonexistent").process(PLAN, TABLE)


FORK_SCRIPT = """
import os, signal, threading
import numpy as np, polars as pl, pyarrow as pa, sparseprep as sp
plan, engine, ids = sp.Plan().extract(), sp.Engine(threads=2), np.arange(100_000)
frame = pl.DataFrame({"x": ids, "y": ids}).sort("x")  # This starts Polars' thread pool.
frames = [frame, pl.concat([frame[:9], frame[9:]], rechunk=False)]
def generate_tables():
    while True:  # The release callbacks of these arrays acquire the GIL.
        yield pa.table({"x": ids.copy()})
def call_forever():
    for _ in engine.map(plan, generate_tables()):
        started.set()
started = threading.Event()
threading.Thread(target=call_forever, daemon=True).start()
started.wait()
for _ in range(10):
    if (pid := os.fork()) == 0:
        signal.alarm(30)
        os._exit([result.values.size for result in engine.map(plan, frames)] != [200_000] * 2)
    print(os.waitpid(pid, 0)[1], flush=True)
os._exit(0)
"""


def test_children_forked_during_calls_process_tables():
    assert harness.run_python(FORK_SCRIPT).split() == ["0"] * 10


def test_data_loader_workers_process_and_yield_tables(client):
    data = pytest.importorskip("torch.utils.data")
    tables = [pa.table({"x": np.array([step], np.uint64)}) for step in range(4)]
    loader = data.DataLoader(
        tables,
        batch_size=None,
        num_workers=1,
        collate_fn=lambda table: (table, client.process(PLAN, table)[0]),
    )
    results = list(client.map(PLAN, loader))
    assert [result[0] for result in results] == [result.extra for result in results]
    assert [result.values.tolist() for result in results] == [[0], [1], [2], [3]]
