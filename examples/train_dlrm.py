"""Trains a small DLRM from a Parquet file, with its sparse features prepared by sparseprep.

The file has a `label` column, and one or more float columns of dense features. The rest contain
text or integer ids, one or a list for each sample. Run it with `python`, or with `torchrun` for
several ranks.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.distributed as dist
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.types import ShardingPlan
from torchrec.models.dlrm import DLRM
from torchrec.optim.optimizers import in_backward_optimizer_filter

import sparseprep as sp
from sparseprep.torchrec import Adapter

TABLE_ROW_COUNT = 10_007
EMBEDDING_DIMENSION = 16
MAX_HISTORY_LENGTH = 30
LEARNING_RATE = 0.1


class Targets(NamedTuple):
    """The part of a step's data that is never sent to the service."""

    dense: torch.Tensor
    labels: torch.Tensor


class Trainer:
    """A DLRM with row-wise tables for list features and table-wise tables for single ids."""

    def __init__(self, schema: pa.Schema) -> None:
        torch.manual_seed(0)
        dense, sparse = split_columns(schema)
        tables, shardings = [], {}
        for index, key in enumerate(sparse):
            name = f"table_{index}"
            tables.append(
                EmbeddingBagConfig(TABLE_ROW_COUNT, EMBEDDING_DIMENSION, name, feature_names=[key])
            )
            shardings[name] = (
                sharding_plan.row_wise()
                if pa.types.is_nested(schema.field(key).type)
                else sharding_plan.table_wise(rank=index % dist.get_world_size())
            )
        bags = EmbeddingBagCollection(tables, device=torch.device("meta"))
        _apply_optimizer_in_backward(torch.optim.SGD, bags.parameters(), {"lr": LEARNING_RATE})
        plan = sharding_plan.construct_module_sharding_plan(bags, shardings, device_type="cpu")
        self.model = DistributedModelParallel(
            # The two lists are the layer sizes of the bottom and top MLPs.
            DLRM(bags, len(dense), [32, EMBEDDING_DIMENSION], [32, 1]),
            device=torch.device("cpu"),
            plan=ShardingPlan({"sparse_arch.embedding_bag_collection": plan}),
        )
        parameters = dict(in_backward_optimizer_filter(self.model.named_parameters()))
        self._optimizer = torch.optim.SGD(parameters.values(), LEARNING_RATE)

    def train_step(self, features: object, targets: Targets) -> float:
        logits = self.model(targets.dense, features).squeeze(1)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets.labels)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return float(loss.item())


def train(
    client: sp.Client | sp.Engine, path: Path, batch_size: int, dedup: bool
) -> Iterator[float]:
    """Yields each step's loss."""
    schema = pq.read_schema(path)
    trainer = Trainer(schema)
    adapter = Adapter(trainer.model, dedup=dedup)
    _, sparse = split_columns(schema)
    features = {key: choose_feature(schema.field(key).type) for key in sparse}
    plan = adapter.plan(
        sp.Plan().extract(features).truncate(MAX_HISTORY_LENGTH, keep="last").hash()
    )
    # `shards.extra` is the `Targets` that was paired with the columns.
    for shards in client.map(plan, read_steps(path, batch_size), prefetch=2):
        yield trainer.train_step(adapter.features(shards), shards.extra)


def choose_feature(column_type: pa.DataType) -> sp.Feature:
    """A Parquet file has one schema, so a column has the same type in every step."""
    while hasattr(column_type, "value_type"):  # A list or a dictionary.
        column_type = column_type.value_type
    is_number = pa.types.is_integer(column_type) or pa.types.is_boolean(column_type)
    return sp.Ids() if is_number else sp.Text()


def split_columns(schema: pa.Schema) -> tuple[list[str], list[str]]:
    """Returns the names of the dense features, and of the sparse ones."""
    excluded = ["label", *(schema.pandas_metadata or {}).get("index_columns", [])]
    features = [field for field in schema if field.name not in excluded]
    dense = [field.name for field in features if pa.types.is_floating(field.type)]
    return dense, [field.name for field in features if field.name not in dense]


def read_steps(path: Path, batch_size: int) -> Iterator[tuple[pa.RecordBatch, Targets]]:
    """Yields this rank's share of each step. Every rank runs the same number of steps."""
    rank, world_size = dist.get_rank(), dist.get_world_size()
    with pq.ParquetFile(path) as file:
        dense, sparse = split_columns(file.schema_arrow)
        for step in file.iter_batches(batch_size * world_size):
            if size := len(step) // world_size:
                rows = step.slice(rank * size, size)
                dense_values = np.column_stack([rows[name].fill_null(0) for name in dense])
                targets = Targets(
                    # arcsinh compresses large values like a logarithm, and accepts negative ones.
                    dense=torch.tensor(np.arcsinh(dense_values), dtype=torch.float32),
                    labels=torch.tensor(rows["label"].to_pylist(), dtype=torch.float32),
                )
                yield rows.select(sparse), targets


def write_sessions(path: Path, user_count: int) -> None:
    """Generates a log of 8 ads per user. Users tend to click cheap ads and certain brands."""
    rng = np.random.default_rng(0)
    user = np.arange(user_count).repeat(8)
    histories = [
        [f"item_{item}" for item in rng.zipf(1.3, size)]
        for size in rng.integers(60, size=user_count)
    ]
    brand, price = rng.integers(12, size=len(user)), rng.exponential(size=len(user))
    columns = {
        "label": rng.logistic(size=len(user)) < np.where(brand < 4, 4, 0) - 2 * price,
        "price": price,
        "user": [f"user_{number}" for number in user],
        "history": pa.array(histories).take(user),
        "brand": [f"brand_{number}" for number in brand],
    }
    pq.write_table(pa.table(columns), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="default: a generated log")
    add("--address", help="address of a sparseprep service (default: each rank starts its own)")
    add("--batch-size", type=int, default=128, help="samples per rank (default: %(default)s)")
    add("--dedup", action="store_true", help="look each distinct row up once")
    arguments = parser.parse_args()

    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
    else:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    client = sp.Client(arguments.address) if arguments.address else sp.Client.local()
    with client, tempfile.TemporaryDirectory() as directory:
        path = arguments.file
        if path is None:
            write_sessions(path := Path(directory, "sessions.parquet"), user_count=4096)
        for step, loss in enumerate(train(client, path, arguments.batch_size, arguments.dedup)):
            if step % 20 == 0 and dist.get_rank() == 0:
                print(f"step {step:4}  loss {loss:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
