"""The packing of `Features` into one buffer, and their transfer between devices."""

import pickle
from unittest import mock

import pytest

pytest.importorskip("torchrec")

import numpy as np
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data._utils.pin_memory import pin_memory
from torchrec import KeyedJaggedTensor

import sparseprep as sp
from sparseprep._torch import _inputs, _runs
from sparseprep._torch._bundle import TensorBundle
from sparseprep.torchrec import Adapter, Features
from torchrec_adapter import ranks
from torchrec_adapter.models import MIXED, ModelPair, prepare_features
from torchrec_adapter.ranks import CPU, with_and_without_dedup

two_ranks = ranks.define_ranks_fixture(2)


class TransferRecorder(TorchDispatchMode):
    """Records the byte count of each copy from the CPU to the meta device."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if isinstance(result, torch.Tensor) and result.is_meta:
            self.sizes += [each.nbytes for each in arguments if getattr(each, "is_cpu", False)]
        return result


def pack_bundle(bundle):
    return bundle.copy_into(bundle.allocate_like(CPU))


def pack_features(features):
    return Features.empty_like(features, CPU).copy_(features)


def list_elements(bundle):
    return [tensor.tolist() for tensor in bundle.tensors]


@pytest.mark.parametrize("prefix_size", [0, 5000])
@pytest.mark.parametrize(
    ("element", "dtype", "expected_dtype"),
    [
        (255, torch.int32, torch.uint8),
        (255, torch.int64, torch.uint8),
        (256, torch.int32, torch.int32),
        (256, torch.int64, torch.int32),
        (2**31 - 1, torch.int64, torch.int32),
        (2**31, torch.int64, torch.int64),
        (-1, torch.int32, torch.int32),
        (-(2**40), torch.int64, torch.int64),
        (3, torch.float32, torch.float32),
    ],
)
def test_packing_narrows_a_tensor_only_if_every_element_fits(
    prefix_size, element, dtype, expected_dtype
):
    bundle = TensorBundle([torch.tensor([1] * prefix_size + [element], dtype=dtype)])
    packed = pack_bundle(bundle)
    assert packed.tensors[0].dtype == expected_dtype
    assert list_elements(packed) == list_elements(bundle)


def test_packed_tensors_are_aligned_views_of_one_buffer():
    matrix = torch.arange(6).view(2, 3).T << 40
    bundle = TensorBundle([torch.arange(3), torch.empty(0), matrix, torch.ones(2, 0).int()])
    packed = pack_bundle(bundle)
    assert list_elements(packed) == list_elements(bundle)
    assert {each.untyped_storage().data_ptr() for each in packed.tensors} == {
        packed.buffer.data_ptr()
    }
    assert packed.tensors[2].data_ptr() - packed.buffer.data_ptr() == 64


def test_copying_into_a_narrower_buffer_does_not_truncate():
    destination = pack_bundle(TensorBundle([torch.tensor([1, 2])]))
    assert list_elements(TensorBundle([torch.tensor([1, 300])]).copy_into(destination)) == [
        [1, 300]
    ]


def test_pickling_serializes_the_buffer_once():
    packed = pack_bundle(TensorBundle([torch.rand(1000), torch.arange(1000)] * 5))
    serialized = pickle.dumps(packed)
    assert len(serialized) < 1.1 * packed.buffer.nbytes
    assert list_elements(pickle.loads(serialized)) == list_elements(packed)


def transfer_features(dedup):
    pair = ModelPair(MIXED)
    adapter = Adapter(pair.sharded, dedup=dedup, passthrough=["unused"])
    kjts = pair.generate_kjts(0)
    with sp.Engine(threads=1) as engine:
        shards = engine.process(adapter.plan(), sp.Batch.from_kjt(kjts[dist.get_rank()]))
    features = adapter.features(shards)
    assert not any(array.is_widened() for array in shards._narrow_arrays.values())
    packed = pack_features(features)
    size = packed._bundle.buffer.nbytes

    for source in (features, packed):
        with TransferRecorder() as recorder:
            moved = source.to("meta", non_blocking=True)
            Features.empty_like(source, "meta").copy_(source)
        assert recorder.sizes == [size, size]
        tensors = []
        for each in moved._inputs:
            each.map_tensors(tensors.append)
        assert {tensor.device.type for tensor in tensors} == {moved.device().type} == {"meta"}
    recorded_sizes = []
    with mock.patch.object(
        torch.Tensor, "record_stream", lambda tensor, _: recorded_sizes.append(tensor.nbytes)
    ):
        moved.record_stream(torch.cpu.Stream())
    assert recorded_sizes == [size]

    # Pinning requires a GPU, so the mock allocates pageable memory.
    pinned_sizes, allocate = [], torch.empty

    def allocate_pageable(size, pin_memory, **options):
        pinned_sizes.extend([size] * pin_memory)
        return allocate(size, **options)

    with mock.patch.object(torch, "empty", allocate_pageable):
        pinned = adapter.features(shards, pin_memory=True)
        (pinned_by_loader,) = pin_memory([features])
    assert pinned_sizes == [size, size]

    copied = packed.to(CPU, non_blocking=True, data_copy_stream=torch.cpu.Stream())
    assert copied._bundle.buffer.data_ptr() != packed._bundle.buffer.data_ptr()
    for each in (pinned, pinned_by_loader, copied, pickle.loads(pickle.dumps(packed))):
        pair.check_step(each, kjts)


@with_and_without_dedup
def test_features_cross_to_a_device_in_one_copy(two_ranks, dedup):
    two_ranks(transfer_features, dedup)


def replace_last_rows(kjt, row_length):
    """Replaces the last row of each key with `row_length` zeros, which have small weights."""
    lengths = kjt.lengths().view(len(kjt.keys()), -1).clone()
    values, weights = [], []
    for index, key in enumerate(kjt.keys()):
        kept_count = int(lengths[index, :-1].sum())
        values += [kjt[key].values()[:kept_count], torch.zeros(row_length, dtype=torch.int64)]
        weights += [kjt[key].weights()[:kept_count], torch.full([row_length], 2.0**-8)]
    lengths[:, -1] = row_length
    return KeyedJaggedTensor(kjt.keys(), torch.cat(values), torch.cat(weights), lengths.view(-1))


def train_with_different_widths(dedup):
    pair, rank = ModelPair(MIXED), dist.get_rank()
    adapter = Adapter(pair.sharded, dedup=dedup)
    kjts = [replace_last_rows(kjt, 255 + index) for index, kjt in enumerate(pair.generate_kjts(1))]
    with sp.Engine(threads=1) as engine:
        features = pack_features(prepare_features(engine, adapter, kjts[rank]))
    dtypes = {sent.lengths.dtype for sent in features._inputs[1].sends}
    assert dtypes == {(torch.uint8, torch.int32)[rank]}
    for key, rows in features.to_dict().items():
        assert (rows.lengths().dtype, rows.values().dtype) == (torch.int32, torch.int64)
        assert torch.equal(rows.lengths(), kjts[rank][key].lengths())
    with torch.no_grad():
        ranks.assert_close(pair.sharded(features), pair.unsharded(kjts[rank]))


@with_and_without_dedup
def test_ranks_may_store_lengths_in_different_widths(two_ranks, dedup):
    two_ranks(train_with_different_widths, dedup)


def shuffle_keys(plan, rng):
    select = [stage.select for stage in plan._message.stages if stage.HasField("select")][-1]
    pairs = rng.permutation(list(zip(select.keys, select.sources, strict=True)))
    select.keys[:], select.sources[:] = pairs.T.tolist()
    return plan


def train_with_shuffled_keys(dedup, threshold):
    pair, rng = ModelPair(MIXED), np.random.default_rng(dist.get_rank())
    adapter = Adapter(pair.sharded, dedup=dedup)
    with (
        sp.Engine(threads=1) as engine,
        mock.patch.object(_runs, "_ELEMENTS_PER_RUN", threshold),
        mock.patch.object(_inputs, "_SEARCH_COST", threshold),
    ):
        for kjts in pair.generate_edge_steps():
            plan = shuffle_keys(adapter.plan(), rng)
            features = prepare_features(engine, adapter, kjts[dist.get_rank()], plan)
            pair.check_step(pack_features(features), kjts)


@with_and_without_dedup
@pytest.mark.parametrize("threshold", [0, 10**6], ids=["runs_and_search", "indices_and_table"])
def test_packed_features_do_not_depend_on_the_key_order(two_ranks, dedup, threshold):
    two_ranks(train_with_shuffled_keys, dedup, threshold)
