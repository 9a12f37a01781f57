"""Trains a small self-attention ranker on two ranks, from a Parquet log with text ids.

It generates the log, and after each epoch evaluates the model and saves it with its plan. Run it
again with the same directory and more epochs to resume.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
)
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.types import ShardingPlan
from torchrec.optim import CombinedOptimizer, KeyedOptimizerWrapper, RowWiseAdagrad
from torchrec.optim.optimizers import in_backward_optimizer_filter

import sparseprep as sp
from sparseprep.torchrec import Adapter, Features

WORLD_SIZE = 2
BATCH_SIZE = 256  # over all ranks
TABLE_ROW_COUNT = 10_007
DIMENSION = 16
MAX_HISTORY_LENGTH = 20
LEARNING_RATE = 0.1
GENRE_COUNT = 4
TRACKS_PER_GENRE = 25
HOUR_MILLISECONDS = 3_600_000

# A track that is removed from "history" is also removed from "played_at", and vice versa.
FIRST_STAGES = (
    sp.Plan(aligned=[["history", "played_at"]])
    .extract(
        {
            "history": sp.Text(),
            "candidate": sp.Text(),
            "country": sp.Text(),
            "played_at": sp.Ids(),
            "shown_at": sp.Ids(),
        }
    )
    .truncate(MAX_HISTORY_LENGTH, keep="last")
    .hash()
)


class Ranker(nn.Module):  # type: ignore[misc]
    """One self-attention layer over the candidate and the history, which share a table."""

    def __init__(self) -> None:
        super().__init__()
        meta = torch.device("meta")
        track_table = EmbeddingConfig(
            TABLE_ROW_COUNT, DIMENSION, "tracks", feature_names=["history", "candidate"]
        )
        self.tracks = EmbeddingCollection([track_table], device=meta)
        self.context = EmbeddingBagCollection(
            [EmbeddingBagConfig(101, DIMENSION, "country")], device=meta
        )
        self.age = nn.Linear(1, DIMENSION)
        self.query_key_value = nn.Linear(DIMENSION, 3 * DIMENSION)
        self.top = nn.Sequential(nn.Linear(3 * DIMENSION, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, features: Features) -> torch.Tensor:
        tracks, context = self.tracks(features), self.context(features).values()
        candidate = tracks["candidate"].values()
        history = tracks["history"].to_padded_dense(MAX_HISTORY_LENGTH)
        # The timestamps are exact int64, which float32 would round to two minutes.
        played_at = features["played_at"].to_padded_dense(MAX_HISTORY_LENGTH)
        age_hours = (features["shown_at"].values()[:, None] - played_at) / HOUR_MILLISECONDS
        history = history + self.age(1 / (1 + age_hours[..., None]))

        tokens = torch.cat([candidate[:, None], history], dim=1)
        is_token = torch.arange(1 + MAX_HISTORY_LENGTH) <= features["history"].lengths()[:, None]
        query, key, value = self.query_key_value(tokens).chunk(3, dim=-1)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_token[:, None])
        summary = ((tokens + attended) * is_token[..., None]).sum(1) / is_token.sum(1, keepdim=True)
        return self.top(torch.cat([summary * candidate, candidate, context], dim=1)).squeeze(1)


class Trainer:
    def __init__(self, client: sp.Client | sp.Engine) -> None:
        torch.manual_seed(0)
        ranker, plan = Ranker(), {}
        shardings = {
            "tracks": {"tracks": sharding_plan.row_wise()},
            "context": {"country": sharding_plan.table_wise(rank=0)},
        }
        for path, tables in shardings.items():
            module = ranker.get_submodule(path)
            _apply_optimizer_in_backward(RowWiseAdagrad, module.parameters(), {"lr": LEARNING_RATE})
            plan[path] = sharding_plan.construct_module_sharding_plan(
                module, tables, local_size=WORLD_SIZE, device_type="cpu"
            )
            for table in plan[path].values():
                table.compute_kernel = "fused"
        self._model = DistributedModelParallel(
            ranker, device=torch.device("cpu"), plan=ShardingPlan(plan)
        )
        dense_optimizer = KeyedOptimizerWrapper(
            dict(in_backward_optimizer_filter(self._model.named_parameters())),
            lambda parameters: torch.optim.Adagrad(parameters, LEARNING_RATE),
        )
        self._optimizer = CombinedOptimizer([self._model.fused_optimizer, dense_optimizer])
        self._client = client
        self._adapter = Adapter(self._model, dedup=True, passthrough=["played_at", "shown_at"])
        self._plan = self._adapter.plan(FIRST_STAGES)

    def train_epoch(self, log: Path) -> None:
        for losses in self._compute_losses(log):
            self._optimizer.zero_grad()
            (losses.sum() * WORLD_SIZE / BATCH_SIZE).backward()
            self._optimizer.step()

    def evaluate_loss(self, log: Path) -> float:
        """Returns the mean over the samples of all ranks."""
        with torch.no_grad():
            losses = torch.cat(list(self._compute_losses(log)))
        totals = torch.tensor([losses.sum(), len(losses)])
        dist.all_reduce(totals)
        return float(totals[0] / totals[1])

    def save_checkpoint(self, directory: Path) -> None:
        checkpoint.save(self._get_state(), checkpoint_id=directory)
        # The plan determines which row each id reads, so the weights are meaningless without it.
        if dist.get_rank() == 0:
            (directory / "plan.json").write_text(self._plan.to_json())
        dist.barrier()

    def load_checkpoint(self, directory: Path) -> None:
        state = self._get_state()
        checkpoint.load(state, checkpoint_id=directory)
        self._model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._plan = sp.Plan.from_json((directory / "plan.json").read_text())

    def _get_state(self) -> dict[str, dict[str, object]]:
        return {"model": self._model.state_dict(), "optimizer": self._optimizer.state_dict()}

    def _compute_losses(self, log: Path) -> Iterator[torch.Tensor]:
        """Yields the losses of this rank's samples in each step."""
        for shards in self._client.map(self._plan, read_steps(log), prefetch=2):
            logits = self._model(self._adapter.features(shards))
            yield nn.functional.binary_cross_entropy_with_logits(
                logits, shards.extra, reduction="none"
            )


def read_steps(log: Path) -> Iterator[tuple[pa.RecordBatch, torch.Tensor]]:
    """Yields this rank's rows and labels. The last step may give a rank fewer, or none."""
    size = BATCH_SIZE // WORLD_SIZE
    with pq.ParquetFile(log) as file:
        for step in file.iter_batches(BATCH_SIZE):
            rows = step.slice(min(dist.get_rank() * size, len(step)), size)
            yield rows, torch.tensor(rows["label"].to_pylist(), dtype=torch.float32)


def write_log(path: Path, sample_count: int, seed: int) -> None:
    """Generates impressions. Each user plays one genre, and tends to click its tracks."""
    rng = np.random.default_rng(seed)

    def generate_tracks(genre: int, count: int) -> list[str]:
        numbers = rng.integers(TRACKS_PER_GENRE, size=count) * GENRE_COUNT + genre
        return [f"track_{number}" for number in numbers]

    samples = []
    for genre, other_genre in rng.integers(GENRE_COUNT, size=(sample_count, 2)):
        candidate_genre = genre if rng.random() < 0.4 else other_genre
        length = int(rng.integers(2 * MAX_HISTORY_LENGTH))
        times = 1_700_000_000_000 + rng.integers(HOUR_MILLISECONDS, size=length + 1).cumsum()
        samples.append(
            {
                # A null is a track that has been deleted.
                "history": [
                    track if rng.random() < 0.95 else None
                    for track in generate_tracks(genre, length)
                ],
                "played_at": times[:-1],
                "shown_at": times[-1],
                "candidate": generate_tracks(candidate_genre, 1)[0],
                "country": str(rng.choice(["br", "de", "jp"])),
                "label": rng.random() < (0.9 if candidate_genre == genre else 0.1),
            }
        )
    pq.write_table(pa.Table.from_pylist(samples), path)


def run_epochs(directory: Path, epoch_count: int) -> dict[int, float]:
    """Resumes from the last checkpoint in `directory`. Returns each new epoch's evaluation loss."""
    training_log, evaluation_log = directory / "train.parquet", directory / "evaluate.parquet"
    if dist.get_rank() == 0 and not evaluation_log.exists():
        write_log(training_log, 8_000, seed=0)
        write_log(evaluation_log, 1_000, seed=1)
    dist.barrier()
    # The plan is written last, so it marks a complete checkpoint.
    saved_epochs = [int(path.parent.name) for path in directory.glob("epochs/*/plan.json")]
    last_epoch, losses = max(saved_epochs, default=0), {}
    with sp.Client.local() as client:  # Or sp.Client("host:port"), or sp.Engine().
        trainer = Trainer(client)
        if last_epoch:
            trainer.load_checkpoint(directory / "epochs" / str(last_epoch))
        for epoch in range(last_epoch + 1, epoch_count + 1):
            trainer.train_epoch(training_log)
            losses[epoch] = trainer.evaluate_loss(evaluation_log)
            trainer.save_checkpoint(directory / "epochs" / str(epoch))
            if dist.get_rank() == 0:
                print(f"epoch {epoch}  evaluation loss {losses[epoch]:.4f}", flush=True)
    return losses


def run_rank(rank: int, store: Path, directory: Path, epoch_count: int) -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store.as_uri(), world_size=WORLD_SIZE, rank=rank)
    run_epochs(directory, epoch_count)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("directory", nargs="?", type=Path, help="for logs and checkpoints (default: temporary)")
    add("--epochs", type=int, default=3, help="the last epoch to train (default: %(default)s)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        store = Path(temporary_directory, "store")
        torch.multiprocessing.spawn(run_rank, (store, directory, arguments.epochs), WORLD_SIZE)


if __name__ == "__main__":
    main()
