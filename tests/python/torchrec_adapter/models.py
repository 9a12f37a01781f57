"""A model with several collections, pooled and sequence, beside the unsharded one it must equal."""

import copy
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torchrec import EmbeddingCollection, EmbeddingConfig, KeyedJaggedTensor, KeyedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingPlan

import sparseprep as sp
from torchrec_adapter import ranks
from torchrec_adapter.ranks import CPU, ROW_WISE, Table


@dataclass
class SequenceCollectionSpec:
    tables: dict[str, Table]
    need_indices: bool = False

    def create_module(self, device):
        configs = [
            EmbeddingConfig(table.row_count, table.dim, name, feature_names=table.features)
            for name, table in self.tables.items()
        ]
        torch.manual_seed(1)
        return EmbeddingCollection(configs, device, need_indices=self.need_indices)


@dataclass
class PooledCollectionSpec:
    tables: dict[str, Table]
    is_weighted: bool = False

    def create_module(self, device):
        return ranks.create_collection(self.tables, is_weighted=self.is_weighted, device=device)


# Features share tables, and tables share features, within and across the collections. Two tables
# are named "goods".
MIXED = {
    "sequences": SequenceCollectionSpec(
        {
            "goods": Table(ROW_WISE, ["history", "candidate"]),
            "shops": Table(("table_wise", 1), ["shop", "last_shop", "tag"], row_count=40),
            "brands": Table(("column_wise", [1, 0]), ["brand", "history"]),
            "actions": Table(("data_parallel",), ["action", "last_action"], row_count=7),
        },
        need_indices=True,
    ),
    "bags": PooledCollectionSpec(
        {
            "goods": Table(ROW_WISE, ["history", "basket"], "MEAN"),
            "cities": Table(("table_wise", 0), ["city", "tag"], row_count=30, dim=4),
        }
    ),
    "weighted": PooledCollectionSpec(
        {
            "topics": Table(ROW_WISE, ["topic", "basket"]),
            "hours": Table(("data_parallel",), ["hour"], row_count=24),
        },
        is_weighted=True,
    ),
}


class Model(torch.nn.ModuleDict):
    def forward(self, features):
        """Returns every tensor of every output, by collection, output name and field."""
        return flatten_outputs({name: module(features) for name, module in self.items()})


def flatten_outputs(output_by_collection):
    tensors = {}
    for collection, output in output_by_collection.items():
        output = output.wait() if hasattr(output, "wait") else output
        if isinstance(output, KeyedTensor):
            tensors |= {f"{collection}.{name}": each for name, each in output.to_dict().items()}
            continue
        for name, jagged in output.items():
            tensors[f"{collection}.{name}"] = jagged.values()
            tensors[f"{collection}.{name}.lengths"] = jagged.lengths()
            if jagged.weights_or_none() is not None:
                tensors[f"{collection}.{name}.ids"] = jagged.weights()
    return tensors


class ModelPair:
    """A sharded model, and an unsharded one with the same weights."""

    def __init__(self, collections, *, model_type=Model, compute_kernel="fused", **options):
        """`options` are for the sharder of the sequence collections."""
        self._collections = collections
        self.unsharded = Model(
            {name: each.create_module(CPU) for name, each in collections.items()}
        )
        modules, plan = {}, {}
        for name, collection in collections.items():
            modules[name] = module = collection.create_module(torch.device("meta"))
            if compute_kernel == "fused":
                ranks.fuse_optimizer(module, collection.tables, torch.optim.SGD)
            plan[name] = ranks.plan_sharding(
                module, collection.tables, dist.get_world_size(), compute_kernel
            )
        self.sharded = DistributedModelParallel(
            model_type(modules),
            device=CPU,
            plan=ShardingPlan(plan),
            sharders=[EmbeddingBagCollectionSharder(), EmbeddingCollectionSharder(**options)],
        )
        for local, expected in ranks.iterate_local_weights(self.sharded, self.unsharded, ""):
            local.detach().copy_(expected)

    def generate_kjts(self, step):
        """Returns each rank's input. The batch sizes differ if `step` is odd."""
        collections = self._collections.values()
        tables = dict(enumerate(table for each in collections for table in each.tables.values()))
        is_weighted = any(getattr(each, "is_weighted", False) for each in collections)
        return [
            ranks.generate_kjt(tables, step, rank, is_weighted=is_weighted)
            for rank in range(dist.get_world_size())
        ]

    def generate_edge_steps(self):
        """Returns steps with equal and unequal batches, and with ranks that lack ids or samples."""
        equal, unequal = self.generate_kjts(0), self.generate_kjts(1)
        keys = equal[0].keys()
        no_ids, no_samples = create_empty_kjt(keys, 3), create_empty_kjt(keys, 0)
        return [
            equal,
            [no_ids, *equal[1:]],
            [*unequal[:-1], no_samples],
            [no_samples] * len(equal),
            unequal,
        ]

    def check_step(self, model_input, kjts):
        """Trains both models for one step. `kjts` has every rank's input."""
        outputs = self.sharded(model_input)
        compute_loss(outputs).backward()
        ranks.step_dense_tables(self.sharded)
        assert_same_outputs(outputs, self.step_unsharded(kjts))
        self.assert_same_weights()

    def step_unsharded(self, kjts):
        """Applies the update of all ranks. Returns this rank's outputs, or None without samples."""
        outputs = [self.unsharded(add_weights(kjt)) if kjt.stride() else None for kjt in kjts]
        if losses := [compute_loss(each) for each in outputs if each is not None]:
            (sum(losses) / len(kjts)).backward()
            ranks.step_dense_tables(self.unsharded)
        return outputs[dist.get_rank()]

    def assert_same_weights(self):
        for local, expected in ranks.iterate_local_weights(self.sharded, self.unsharded, ""):
            assert_within_tolerance(local, expected)


def create_empty_kjt(keys, batch_size):
    lengths = torch.zeros(len(keys) * batch_size, dtype=torch.int32)
    return KeyedJaggedTensor(keys, torch.empty(0, dtype=torch.int64), lengths=lengths)


def add_weights(kjt):
    """The unsharded weighted collection needs weights even if there are no ids."""
    kjt = copy.copy(kjt)
    if not kjt.values().numel():
        kjt._weights = torch.empty(0)
    return kjt


def compute_loss(outputs):
    return ranks.compute_loss({k: v for k, v in outputs.items() if v.is_floating_point()})


def assert_within_tolerance(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)


def assert_same_outputs(actual, expected):
    if expected is None:
        assert {len(each) for each in actual.values()} == {0}
    else:
        assert_within_tolerance(actual, expected)


def prepare_features(client, adapter, kjt, plan=None):
    return adapter.features(client.process(plan or adapter.plan(), sp.Batch.from_kjt(kjt)))
