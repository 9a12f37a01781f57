"""Feeds a model's sharded embedding collections with batches that the service has partitioned.

    adapter = Adapter(model)
    shards = client.process(adapter.plan(), Batch.from_kjt(kjt))
    logits = model(dense, adapter.features(shards))

TorchRec has no public way to skip its own bucketizing, so the adapter uses TorchRec's private API.
It is tested with the releases in `TESTED_VERSIONS`.
"""

import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torchrec import KeyedJaggedTensor
from torchrec.distributed.embedding import ShardedEmbeddingCollection
from torchrec.distributed.embedding_sharding import KJTListSplitsAwaitable
from torchrec.sparse.tensor_dict import maybe_td_to_kjt
from torchrec.version import __version__

from sparseprep import _convert
from sparseprep._errors import Error, InvalidInput
from sparseprep._plan import Plan
from sparseprep._result import Result
from sparseprep._torch._collection import AdaptedCollection
from sparseprep._torch._feature_builder import FeatureBuilder
from sparseprep._torch._features import Features
from sparseprep._torch._inputs import CollectionInput
from sparseprep._torch._modules import check_ranks_agree, find_collections
from sparseprep._torch._plan_analysis import find_rewriting_stage
from sparseprep._torch._plan_builder import build_plan, plan_for
from sparseprep._torch._pooled import PooledCollection
from sparseprep._torch._sequence import SequenceCollection
from sparseprep._torch._sharding import Placement, compute_placements

__all__ = ["TESTED_VERSIONS", "Adapter", "Features", "plan_for"]

TESTED_VERSIONS = ("1.4.0", "1.5.1", "1.9.2")


class Adapter:
    """Makes every sharded collection of a model accept `Features`, besides its usual inputs.

    Every rank creates one, with the same `dedup`.

    Args:
        model: A sharded `EmbeddingBagCollection` or `EmbeddingCollection`, or a model that
            contains any number of them.
        dedup: Whether each distinct row of a pooled key, and each distinct id of a sequence table,
            is sent and looked up only once.
        passthrough: Keys that no table reads, such as timestamps, for the model to read from
            `features[key]`. `hash` and `bounds` skip them.
        kjt_is_preprocessed: Whether a `KeyedJaggedTensor` passed to a collection already has the
            ids that the plan would produce. If False, it is rejected once a plan rewrites ids.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        *,
        dedup: bool = False,
        passthrough: Iterable[str] = (),
        kjt_is_preprocessed: bool = False,
    ) -> None:
        if (found := __version__.partition("+")[0]) not in TESTED_VERSIONS:
            tested = ", ".join(TESTED_VERSIONS)
            warnings.warn(f"sparseprep is tested with TorchRec {tested}, not {found}", stacklevel=2)
        self._dedup = _convert.parse_boolean("dedup", dedup)
        self._kjt_is_preprocessed = _convert.parse_boolean(
            "kjt_is_preprocessed", kjt_is_preprocessed
        )
        # The first stage seen that changes a sample's ids, such as "hash". A plain
        # `KeyedJaggedTensor` would skip it.
        self._rewriting_stage: str | None = None
        self._has_checked_dedup_across_ranks = False
        self._collections: list[AdaptedCollection] = [
            SequenceCollection(module, self._dedup)
            if isinstance(module, ShardedEmbeddingCollection)
            else PooledCollection(module, self._dedup)
            for module in find_collections(model)
        ]
        self._world_size: int = self._collections[0].module._env.world_size
        tables = [table for collection in self._collections for table in collection.tables]
        placements = compute_placements(tables, passthrough)

        # In the modules' own order, a sharding type's keys are consecutive in each shard.
        self._placements: dict[str, Placement] = {}
        first_table_index = 0
        for index, collection in enumerate(self._collections):
            collection.attach(placements, first_table_index)
            collection.module.input_dist = partial(self._start_input_dist, index)
            self._placements |= collection.placements
            first_table_index += len(collection.tables)
        self._placements |= placements
        self._builder = FeatureBuilder(
            self._placements, self._collections, world_size=self._world_size, dedup=self._dedup
        )

    def plan(self, first: Plan | None = None) -> Plan:
        """Returns the plan whose results `features` accepts.

        Args:
            first: Stages to run first, such as `Plan().extract(...).hash()`. The tables' sizes are
                filled in.
        """
        plan = build_plan(self._placements, self._world_size, first, self._dedup)
        self._record_rewriting_stage(find_rewriting_stage(plan._message, self._placements))
        return plan

    def features(self, shards: Result, *, pin_memory: bool = False) -> Features:
        """Returns the model's input, on the CPU. Move it as you would a `KeyedJaggedTensor`."""
        if not isinstance(shards, Result):
            raise InvalidInput(f"shards has type {type(shards).__name__}; expected a Result")
        pin_memory = _convert.parse_boolean("pin_memory", pin_memory)
        features = self._builder.build_features(shards)
        self._record_rewriting_stage(features._metadata.rewriting_stage)
        return features.pin_memory() if pin_memory else features

    def _record_rewriting_stage(self, stage: str | None) -> None:
        self._rewriting_stage = self._rewriting_stage or stage

    def _to_collection_input(
        self, collection_index: int, features: Features | KeyedJaggedTensor
    ) -> CollectionInput:
        features = maybe_td_to_kjt(features)
        if isinstance(features, Features):
            if features._metadata.fingerprint != self._builder.fingerprint:
                raise InvalidInput(
                    "these features are from another adapter, whose sharding, dedup or "
                    "passthrough differs"
                )
            # A loader process may have built them, with its own copy of this adapter.
            self._record_rewriting_stage(features._metadata.rewriting_stage)
            return features._inputs[collection_index]
        if not isinstance(features, KeyedJaggedTensor):
            raise InvalidInput(
                f"the module's input has type {type(features).__name__}; "
                "expected what Adapter.features returns, or a KeyedJaggedTensor"
            )
        if self._rewriting_stage and not self._kjt_is_preprocessed:
            raise InvalidInput(
                f"a KeyedJaggedTensor would skip the plan's {self._rewriting_stage} stage; pass "
                "adapter.features(client.process(plan, raw_input)) instead, or, if its ids are "
                "already those that the plan produces, use Adapter(model, kjt_is_preprocessed=True)"
            )
        return self._collections[collection_index].build_from_kjt(features)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _start_input_dist(
        self, collection_index: int, ctx: Any, features: Features | KeyedJaggedTensor
    ) -> KJTListSplitsAwaitable:
        """Replaces a module's `input_dist`."""
        collection = self._collections[collection_index]
        if collection.module._has_uninitialized_input_dist:
            raise Error("the module has been resharded; create a new Adapter and a new plan")
        step_input = self._to_collection_input(collection_index, features)
        if not self._has_checked_dedup_across_ranks:
            check_ranks_agree(collection.module, self._dedup)
            self._has_checked_dedup_across_ranks = True
        return collection.start_input_dist(ctx, step_input)
