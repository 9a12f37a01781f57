"""Builds a model's `Features` from a partitioned result."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain

from sparseprep._errors import InvalidInput
from sparseprep._plan import Plan
from sparseprep._result import Result
from sparseprep._torch._collection import AdaptedCollection
from sparseprep._torch._features import FeatureMetadata, Features
from sparseprep._torch._inputs import CollectionInput, FeatureSource
from sparseprep._torch._order import AllToAllOrder
from sparseprep._torch._plain_input import check_required_weights
from sparseprep._torch._plan_analysis import (
    check_hash_row_counts,
    check_partition,
    check_sequences,
    find_rewriting_stage,
)
from sparseprep._torch._regroup import ShardKeySlices
from sparseprep._torch._sharding import KeyKind, Placement, list_keys
from sparseprep._torch._slice_layout import SliceLayout

_CACHED_PLAN_COUNT = 64


class _PlanAnalysis:
    """What the results of one plan have in common."""

    def __init__(self, metadata: FeatureMetadata, orders: list[AllToAllOrder]) -> None:
        self.metadata = metadata
        self._orders = orders
        self._layout: SliceLayout | None = None

    def get_layout(self, result: Result) -> SliceLayout:
        layout = self._layout
        # Without a `select`, the result has its input's keys, which may differ in each call.
        if layout is None or layout.keys != result._keys:
            layout = self._layout = SliceLayout(result, self._orders)
        return layout


class FeatureBuilder:
    """Builds the `Features` of one model.

    Args:
        placements: The placement of each key of the collections, and of each passthrough key.

    Attributes:
        fingerprint: Equal for two builders only if their features are interchangeable.
    """

    def __init__(
        self,
        placements: Mapping[str, Placement],
        collections: list[AdaptedCollection],
        *,
        world_size: int,
        dedup: bool,
    ) -> None:
        self._placements = placements
        self._collections = collections
        self._world_size = world_size
        self._dedup = dedup
        self._is_weighted = any(collection.is_weighted for collection in collections)
        self._is_variable = dedup and bool(list_keys(placements, KeyKind.POOLED))
        self._analyze_plan = lru_cache(_CACHED_PLAN_COUNT)(self._analyze_plan_uncached)

        # The all-to-all orders of each `CollectionInput`.
        self._orders = [collection.orders for collection in collections]
        self._passthrough_keys = keys = list_keys(placements, KeyKind.PASSTHROUGH)
        if keys:
            self._orders.append([AllToAllOrder({key: placements[key] for key in keys}, keys, None)])
        self._sources = self._locate_features()
        layouts = [collection.describe_layout() for collection in collections]
        self.fingerprint = hashlib.sha256(repr((placements, layouts, dedup)).encode()).digest()

    def build_features(self, result: Result) -> Features:
        analysis = self._analyze_plan(result._plan)
        self._check_batch_kind(result)
        slices = ShardKeySlices(result, analysis.get_layout(result))
        inputs = [collection.build_from_result(slices) for collection in self._collections]
        if self._passthrough_keys:
            (order,) = self._orders[-1]
            sent = slices.gather_tensors(order, is_pooled=True, is_weighted=self._is_weighted)
            inverse_indices = slices.gather_inverse_indices(slices.layout.find_keys(order.keys))
            inputs.append(
                CollectionInput(slices.batch_size, [sent], inverse_indices=inverse_indices)
            )
        return Features(analysis.metadata, inputs)

    def _analyze_plan_uncached(self, plan: Plan) -> _PlanAnalysis:
        check_partition(plan._message, self._placements, self._world_size)
        check_sequences(plan._message, self._placements, self._dedup)
        check_hash_row_counts(plan._message, self._placements)
        rewriting_stage = find_rewriting_stage(plan._message, self._placements)
        metadata = FeatureMetadata(self.fingerprint, self._sources, rewriting_stage)
        return _PlanAnalysis(metadata, list(chain.from_iterable(self._orders)))

    def _check_batch_kind(self, result: Result) -> None:
        id_count = len(result.stored_values)
        if self._is_weighted:
            check_required_weights(result.weights, id_count)
        if id_count and result.weights is not None and not self._is_weighted:
            raise InvalidInput("the batch has weights, but the module is not weighted")
        has_inverse_indices = result._get_narrowest("_inverse_indices") is not None
        is_fixed = not has_inverse_indices and result._strides is None
        if not (has_inverse_indices if self._is_variable else is_fixed):
            raise InvalidInput(
                f"the result does not match dedup={self._dedup}; use the adapter's plan"
            )

    def _locate_features(self) -> dict[str, FeatureSource]:
        """Chooses the key that `features[key]` reads for each feature."""
        candidates: dict[str, list[tuple[tuple[bool, bool, int], FeatureSource]]] = {
            placement.feature: [] for placement in self._placements.values()
        }
        weighted_indices = {i for i, each in enumerate(self._collections) if each.is_weighted}
        for input_index, orders in enumerate(self._orders):
            for send_index, order in enumerate(orders):
                for placement, key_index, slices, first_rows in zip(
                    order.placements,
                    order.key_indices,
                    order.key_slices,
                    order.first_rows,
                    strict=True,
                ):
                    # A sequence key keeps the order of its ids, as does a key with one block.
                    priority = (
                        placement.kind is KeyKind.SEQUENCE,
                        input_index in weighted_indices,
                        -order.block_count,
                    )
                    source = FeatureSource(input_index, send_index, key_index, slices, first_rows)
                    candidates[placement.feature].append((priority, source))
        return {
            feature: max(options, key=lambda option: option[0])[1]
            for feature, options in candidates.items()
        }
