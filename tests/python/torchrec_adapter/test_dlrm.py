"""The DLRM example, against the same model fed by plain TorchRec."""

import csv
import itertools
import runpy
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("torchrec")
pytest.importorskip("pyarrow")

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.distributed as dist
import xxhash
from torchrec import KeyedJaggedTensor

import sparseprep as sp
from harness import ROOT

DATA = ROOT.parent / "shared/data"
BATCH_SIZE = 24
example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples/train_dlrm.py")))


def get_sample_path(name):
    if not (DATA / name).exists():
        pytest.skip(f"{DATA / name} is absent")
    return DATA / name


def write_criteo(path):
    with get_sample_path("criteo_sample.csv").open() as file:
        lines = list(csv.DictReader(file))
    parsers = {"l": int, "I": float, "C": str}
    columns = {
        name: [parsers[name[0]](line[name]) if line[name] else None for line in lines]
        for name in lines[0]
    }
    pq.write_table(pa.table(columns), path, row_group_size=50)


def write_taobao(path):
    log = np.loadtxt(get_sample_path("taobao_ads_sample.csv"), delimiter=",")
    ids = log.astype(np.int64)
    columns = {"label": ids[:, -1], "price": log[:, 264]}
    for key, offset in {"tags": 0, "categories": 50, "brands": 100}.items():
        columns[key] = [line[offset : offset + 50][line[150:200] == 1] for line in ids]
    for key, column in {"user": 250, "ad": 259, "category": 260, "campaign": 261}.items():
        columns[key] = ids[:, column]
    pq.write_table(pa.table(columns), path)


def write_generated(path):
    example.write_sessions(path, user_count=40)


def write_shuffled_by_pandas(path):
    """The file then has a column for the frame's index."""
    write_generated(path)
    pytest.importorskip("pandas").read_parquet(path).sample(48, random_state=0).to_parquet(path)


@pytest.fixture(autouse=True)
def one_thread_on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)  # More would busy-wait on a loaded machine.


@pytest.fixture
def one_rank():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def encode_id(value):
    if isinstance(value, str):
        return xxhash.xxh3_64_intdigest(value.encode()).to_bytes(8, "little")
    return value.to_bytes(8, "little", signed=True)


def prepare_in_python(columns):
    def prepare_row(cell):
        row = cell if isinstance(cell, list) else [] if cell is None else [cell]
        raw = map(encode_id, row[-example.MAX_HISTORY_LENGTH :])
        return [xxhash.xxh3_64_intdigest(x) * example.TABLE_ROW_COUNT >> 64 for x in raw]

    rows = [prepare_row(cell) for cells in columns.to_pydict().values() for cell in cells]
    return KeyedJaggedTensor(
        keys=columns.schema.names,
        values=torch.tensor([x for row in rows for x in row]),
        lengths=torch.tensor(list(map(len, rows))),
    )


@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize(
    "write", [write_generated, write_shuffled_by_pandas, write_criteo, write_taobao]
)
def test_each_loss_is_that_of_plain_torchrec(unix_server, tmp_path, write):
    write(path := tmp_path / "log.parquet")
    plain = example.Trainer(pq.read_schema(path))
    steps = example.read_steps(path, BATCH_SIZE)
    expected = [plain.train_step(prepare_in_python(ids), targets) for ids, targets in steps]
    assert len(expected) == -(-pq.read_metadata(path).num_rows // BATCH_SIZE)
    assert np.isfinite(expected).all()

    with sp.Client(unix_server.listen) as client, sp.Engine() as engine:
        for preprocessor, dedup in itertools.product((client, engine), (False, True)):
            losses = list(example.train(preprocessor, path, BATCH_SIZE, dedup))
            assert losses == pytest.approx(expected, rel=0, abs=1e-5)


def test_the_example_learns_its_generated_log(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["train_dlrm.py", "--dedup"])
    example.main()
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert max(losses[-3:]) < 0.9 * losses[0]
