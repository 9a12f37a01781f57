"""Results, through a server and in-process, equal FBGEMM's and Caffe2's."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparseprep as sp
from harness import ROOT, TIMEOUT_SECONDS

REAL_CASES = ROOT.parent / "shared/data/real_cases.jsonl"


def load_cases(path):
    cases = map(json.loads, path.read_text().splitlines())
    return [pytest.param(case, id=f"{path.stem}-{case['name']}") for case in cases]


def load_all_cases():
    cases = [c for path in sorted(ROOT.glob("tests/conformance/*.jsonl")) for c in load_cases(path)]
    assert cases
    if REAL_CASES.exists():
        return cases + load_cases(REAL_CASES)
    skip_mark = pytest.mark.skip(reason=f"the Criteo and Taobao cases are not at {REAL_CASES}")
    return [*cases, pytest.param(None, id="real_cases", marks=skip_mark)]


def make_plan(tables, stages):
    plan = sp.Plan(tables)
    for stage in stages:
        options = dict(stage)
        plan = getattr(plan, options.pop("op"))(**options)
    return plan


def make_batch(dtype, values, **fields):
    return sp.Batch(values=np.array(values, dtype), **fields)


def assert_tensor_equal(actual, expected, dtype):
    if expected is None:
        assert actual is None
    else:
        assert actual.dtype == dtype
        assert actual.tolist() == np.array(expected, dtype).tolist()


def check_case(client, case):
    batches = [make_batch(**fields) for fields in case["batches"]]
    id_dtype = case["batches"][0]["dtype"]

    shards = client.process(make_plan(**case["plan"]), batches)

    for shard, expected in zip(shards, case["expect"], strict=True):
        assert shard.keys == batches[0].keys
        assert_tensor_equal(shard.lengths, expected["lengths"], np.int32)
        assert_tensor_equal(shard.values, expected["values"], id_dtype)
        assert_tensor_equal(shard.weights, expected.get("weights"), np.float32)
        assert_tensor_equal(shard.positions, expected.get("positions"), id_dtype)
    assert_tensor_equal(shards.permutation, case.get("permutation"), id_dtype)


@pytest.mark.parametrize("case", load_all_cases())
def test_result_equals_the_baseline(client, case):
    check_case(client, case)


def check_parallel_call(engine):
    """The conformance cases are too small to be split over threads."""
    ids = np.arange(600_000)
    batch = sp.Batch(["a"], np.full(ids.size // 10, 10), ids)
    shards = engine.process(sp.Plan().partition(2, "modulo"), batch)
    assert np.array_equal(shards.values, np.tile(ids[::2] // 2, 2))


class ConformanceDataset:
    """Each item checks every case, and is the id of the process that checked them."""

    def __init__(self, engine):
        self.engine = engine

    def __len__(self):
        return 2

    def __getitem__(self, index):
        with sp.Engine(threads=2) as own_engine:
            check_parallel_call(own_engine)
        check_parallel_call(self.engine)
        for (case,) in (parameter.values for parameter in load_all_cases() if not parameter.marks):
            check_case(self.engine, case)
        return os.getpid()


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_dataloader_workers_pass_while_the_parent_uses_the_engine_on_threads(start_method):
    data = pytest.importorskip("torch.utils.data")
    with sp.Engine(threads=3) as engine, ThreadPoolExecutor(3) as pool:
        check_parallel_call(engine)
        parent_calls = [pool.submit(check_parallel_call, engine) for _ in range(60)]
        loader = data.DataLoader(
            ConformanceDataset(engine),
            batch_size=None,
            num_workers=2,
            multiprocessing_context=start_method,
            timeout=2 * TIMEOUT_SECONDS,
        )
        assert len(set(loader) - {os.getpid()}) == 2
        for call in parent_calls:
            call.result()
