"""What the adapter does alike for pooled and sequence collections."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torchrec import KeyedJaggedTensor
from torchrec.distributed.embedding_sharding import KJTListSplitsAwaitable
from torchrec.distributed.types import ShardedModule
from torchrec.modules.embedding_configs import BaseEmbeddingConfig

from sparseprep._torch import _cpu_lookup
from sparseprep._torch._inputs import CollectionInput
from sparseprep._torch._modules import get_device_type
from sparseprep._torch._order import AllToAllOrder
from sparseprep._torch._plain_input import normalize_kjt
from sparseprep._torch._regroup import ShardKeySlices
from sparseprep._torch._sharding import (
    ROW_SPLIT_TYPES,
    Placement,
    list_outputs,
    list_sharded_tables,
)


class AdaptedCollection(ABC):
    """Builds the input of one sharded collection, and starts its all-to-alls.

    A constructor only validates the module, so that a rejected model stays unchanged.

    Args:
        configs: The module's table configs.
        shardings: The module's `EmbeddingSharding` for each sharding type.
        is_variable: Whether the module's all-to-alls send variable batches.

    Attributes:
        placements: The placement of each of the module's keys, in the order of its all-to-alls.
        orders: The order in which each sharding type's all-to-all sends the ids.
    """

    placements: dict[str, Placement]
    orders: list[AllToAllOrder]

    def __init__(
        self,
        module: ShardedModule,
        configs: list[BaseEmbeddingConfig],
        shardings: list[Any],
        *,
        is_weighted: bool,
        is_variable: bool,
    ) -> None:
        self.module = module
        self.tables = list_sharded_tables(module.module_sharding_plan, configs)
        self.is_weighted = is_weighted
        self._is_variable = is_variable
        self._shardings = shardings
        self._outputs = list_outputs(configs)
        fits_int32 = all(table.num_embeddings <= torch.iinfo(torch.int32).max for table in configs)
        self._id_dtype = torch.int32 if fits_int32 else torch.int64

    def attach(self, placements: Mapping[str, Placement], first_table_index: int) -> None:
        """Initializes the module as its first batch would, and replaces any earlier patches.

        Args:
            placements: The placement of each of the model's keys.
            first_table_index: The index of this module's first table among the model's tables.
        """
        module = self.module
        key_by_use = {
            (placement.feature, index - first_table_index): key
            for key, placement in placements.items()
            for index in placement.table_indices
        }
        self._key_by_output = {name: key_by_use[use] for name, use in self._outputs.items()}
        keys_by_sharding = [
            [self._key_by_output[name] for name in sharding.uncombined_embedding_names()]
            for sharding in self._shardings
        ]
        self.placements = {key: placements[key] for keys in keys_by_sharding for key in keys}
        self._keys = list(self.placements)
        self._features = [placement.feature for placement in self.placements.values()]

        module._input_dists.clear()
        module._feature_splits.clear()
        module._create_input_dist(
            [name for sharding in self._shardings for name in sharding.feature_names()]
        )
        module._has_uninitialized_input_dist = False
        self.orders = [
            # Only table-row-wise and grid sharding shuffle their slices.
            AllToAllOrder(self.placements, keys, getattr(dist, "_sf_staggered_shuffle", None))
            for keys, dist in zip(keys_by_sharding, module._input_dists, strict=True)
        ]
        if get_device_type(module) == "cpu":
            for lookup in module._lookups:
                _cpu_lookup.patch_kernels(lookup)
        for name in ("output_dist", "compute_and_output_dist"):
            setattr(module, name, partial(self._start_output_dist, getattr(type(module), name)))

    def describe_layout(self) -> object:
        """Returns what the module's input depends on, besides the placements and `dedup`."""
        send_orders = [(order.key_indices, order.shuffle) for order in self.orders]
        return self._keys, send_orders, self.is_weighted

    def build_from_result(self, slices: ShardKeySlices) -> CollectionInput:
        if not slices.batch_size:
            return self._build_placeholder(torch.device("cpu"))
        return self._gather_input(slices)

    def build_from_kjt(self, kjt: KeyedJaggedTensor) -> CollectionInput:
        """Validates `kjt`, and bucketizes its ids on its device."""
        kjt, key_indices, inverse_indices = normalize_kjt(
            kjt, self._features, is_weighted=self.is_weighted, is_variable=self._is_variable
        )
        batch_size = kjt.stride() if inverse_indices is None else inverse_indices.shape[1]
        if not batch_size:
            return self._build_placeholder(kjt.device())
        return self._bucketize_input(kjt, key_indices, inverse_indices, batch_size)

    def start_input_dist(self, ctx: Any, step_input: CollectionInput) -> KJTListSplitsAwaitable:
        module = self.module
        ctx.is_placeholder = step_input.batch_size == 0
        self._fill_context(ctx, step_input)
        awaitables = [
            # A row-split input distribution bucketizes, then calls `_dist`.
            (dist._dist if sharding_type in ROW_SPLIT_TYPES else dist)(
                sent.build_kjt(order, self._id_dtype)
            )
            for sharding_type, dist, order, sent in zip(
                module._sharding_types,
                module._input_dists,
                self.orders,
                step_input.sends,
                strict=True,
            )
        ]
        return KJTListSplitsAwaitable(awaitables, ctx, module._module_fqn, module._sharding_types)

    @abstractmethod
    def _bucketize_input(
        self,
        kjt: KeyedJaggedTensor,
        key_indices: list[int],
        inverse_indices: torch.Tensor | None,
        batch_size: int,
    ) -> CollectionInput:
        """Builds the input from the result of `normalize_kjt`, which has samples."""

    @abstractmethod
    def _gather_input(self, slices: ShardKeySlices) -> CollectionInput:
        """Builds the input from a result that has samples."""

    @abstractmethod
    def _fill_context(self, ctx: Any, step_input: CollectionInput) -> None:
        """Sets the fields of `ctx` that the module's own `input_dist` would set."""

    @abstractmethod
    def _finish_output(self, ctx: Any, embeddings: Any) -> Any:
        """Completes the module's output, and removes a placeholder's one empty sample."""

    def _start_output_dist(self, method: Callable[..., Any], ctx: Any, data: Any) -> Any:
        awaitable = method(self.module, ctx, data)
        awaitable.callbacks.append(partial(self._finish_output, ctx))
        return awaitable

    def _build_placeholder(self, device: torch.device) -> CollectionInput:
        """Represents no samples by one empty sample, because TorchRec requires at least one."""
        features = list(dict.fromkeys(self._features))
        lengths = torch.zeros(len(features), dtype=torch.int32, device=device)
        empty_sample = KeyedJaggedTensor(features, lengths[:0], lengths=lengths)
        return replace(self.build_from_kjt(empty_sample), batch_size=0)
