"""`Features` in TorchRec's train pipeline."""

import pytest

pytest.importorskip("torchrec")

import torch.distributed as dist
from torchrec.distributed import TrainPipelineSparseDist

import sparseprep as sp
from sparseprep.torchrec import Adapter
from torchrec_adapter import ranks
from torchrec_adapter.ranks import (
    CPU,
    Step,
    create_two_tables,
    generate_kjt,
    shard_tables,
    with_and_without_dedup,
)

two_ranks = ranks.define_ranks_fixture(2)


class InPlaceStep(Step):
    """Copies as a batch does under `enable_inplace_copy_batch`."""

    def to(self, device, non_blocking=False, data_copy_stream=None):
        destination = type(self.features).empty_like(self.features, device=device)
        return Step(destination.copy_(self.features, non_blocking=non_blocking))


class Trainer(ranks.Model):
    def forward(self, step):
        embeddings = self.bags(step.features).values()
        return embeddings.sin().sum(), embeddings.detach()


def train_in_pipeline(client, dedup, options):
    tables, rank = create_two_tables("MEAN"), dist.get_rank()
    model, unsharded = shard_tables(tables, model_type=Trainer)
    adapter = Adapter(model, dedup=dedup)
    kjts = [[generate_kjt(tables, step, each) for each in (0, 1)] for step in range(2)]
    with client:
        results = [client.process(adapter.plan(), sp.Batch.from_kjt(each[rank])) for each in kjts]
    # Each input is used twice, so the pipeline must not free its storage.
    inputs = [*map(adapter.features, results), kjts[0][rank]] * 2
    steps = map(InPlaceStep if "enable_inplace_copy_batch" in options else Step, inputs)
    pipeline = TrainPipelineSparseDist(model, model.fused_optimizer, CPU, **options)
    for step_kjts in [*kjts, kjts[0]] * 2:
        pipeline.progress(steps)
        ranks.step_unsharded(unsharded, step_kjts)

    ranks.assert_same_weights(model, unsharded)
    with pytest.raises(sp.InvalidInput, match="create the Adapter before"):
        Adapter(model)


@with_and_without_dedup
@pytest.mark.parametrize(
    "option",
    [None, "clear_data_dist_inputs", "enable_inplace_copy_batch", "free_features_storage_early"],
)
@pytest.mark.parametrize("is_in_process", [False, True], ids=["client", "engine"])
def test_the_train_pipeline_accepts_features(two_ranks, server, dedup, option, is_in_process):
    with sp.Engine() if is_in_process else sp.Client(server.listen) as client:
        two_ranks(train_in_pipeline, client, dedup, {option: True} if option else {})
