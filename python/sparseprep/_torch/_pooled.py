"""Feeds a sharded `EmbeddingBagCollection`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from torch.distributed._functional_collectives import wait_tensor
from torchrec import KeyedJaggedTensor, KeyedTensor, PoolingType
from torchrec.distributed import comm_ops
from torchrec.distributed.embedding_sharding import EmbeddingShardingContext
from torchrec.distributed.embeddingbag import ShardedEmbeddingBagCollection

from sparseprep._convert import Integers
from sparseprep._errors import InvalidInput
from sparseprep._jagged import compute_offsets
from sparseprep._torch import _cpu_lookup, _kjt
from sparseprep._torch._collection import AdaptedCollection
from sparseprep._torch._inputs import CollectionInput
from sparseprep._torch._modules import get_device_type
from sparseprep._torch._plain_input import bucketize_kjt
from sparseprep._torch._regroup import ShardKeySlices, compute_row_sizes
from sparseprep._torch._sharding import ROW_SPLIT_TYPES, Placement

# The fused optimizers that FBGEMM can run on a variable batch.
_VARIABLE_BATCH_OPTIMIZERS = (
    *("EXACT_SGD", "EXACT_ROWWISE_ADAGRAD", "ADAM", "NONE"),
    *("ENSEMBLE_ROWWISE_ADAGRAD", "EMAINPLACE_ROWWISE_ADAGRAD"),
)


class PooledCollection(AdaptedCollection):
    def __init__(self, module: ShardedEmbeddingBagCollection, dedup: bool) -> None:
        configs, shardings = module._embedding_bag_configs, module._embedding_shardings
        super().__init__(
            module, configs, shardings, is_weighted=module._is_weighted, is_variable=dedup
        )
        if dedup:
            _check_dedup_support(module)

    def attach(self, placements: Mapping[str, Placement], first_table_index: int) -> None:
        super().attach(placements, first_table_index)
        module = self.module
        # TorchRec derives these indices from output names, which fails if a feature name has "@".
        key_indices = [index for order in self.orders for index in order.key_indices]
        is_identity = key_indices == list(range(len(self._keys)))
        module._inverse_indices_permute_indices = (
            None if is_identity else torch.tensor(key_indices, device=module._device)
        )
        self._mean_key_indices, self._divisor_indices = self._find_row_split_means()

        device_type = get_device_type(module)
        # A group may have a backend for each device, as in "cpu:gloo,cuda:nccl".
        backends = torch.distributed.get_backend_config(module._env.process_group).split(",")
        is_gloo = f"{device_type}:gloo" in backends
        for index, sharding in enumerate(self._shardings):
            # An output distribution supports only the batch kind that it ran first.
            dist = module._output_dists[index] = sharding.create_output_dist(device=module._device)
            if module._sharding_types[index] in ROW_SPLIT_TYPES and is_gloo:
                dist.forward = partial(_reduce_on_gloo, dist.forward)
        if self._is_variable and device_type == "cpu":
            for lookup in module._lookups:
                _cpu_lookup.patch_variable_batches(lookup)
        # TorchRec's mean-pooling division omits grid tables, so `_finish_output` replaces it.
        module._has_mean_pooling_callback = False

    def describe_layout(self) -> object:
        return super().describe_layout(), self._mean_key_indices

    def build_from_kjt(self, kjt: KeyedJaggedTensor) -> CollectionInput:
        is_variable = kjt.variable_stride_per_key() or kjt.inverse_indices_or_none() is not None
        if is_variable and not self._is_variable:
            raise InvalidInput("a variable batch needs inverse indices and Adapter(dedup=True)")
        return super().build_from_kjt(kjt)

    def _bucketize_input(
        self,
        kjt: KeyedJaggedTensor,
        key_indices: list[int],
        inverse_indices: torch.Tensor | None,
        batch_size: int,
    ) -> CollectionInput:
        strides, divisors = np.array(kjt.stride_per_key()), None
        if self._mean_key_indices:
            row_sizes = compute_row_sizes(kjt.lengths(), kjt.weights_or_none())
            key_offsets = compute_offsets(strides)[key_indices]
            divisors = self._compute_divisors(row_sizes, key_offsets, inverse_indices, batch_size)
        sends = [
            bucketize_kjt(kjt, key_indices, order, needs_permutation=False).bucketized
            for order in self.orders
        ]
        row_counts = strides[key_indices].tolist()
        return CollectionInput(batch_size, sends, row_counts, inverse_indices, divisors)

    def _gather_input(self, slices: ShardKeySlices) -> CollectionInput:
        key_indices = slices.layout.find_keys(self._keys)
        inverse_indices, divisors = slices.gather_inverse_indices(key_indices), None
        if self._mean_key_indices:
            row_sizes, key_offsets = slices.compute_row_totals(self.is_weighted)
            divisors = self._compute_divisors(
                row_sizes, key_offsets[key_indices], inverse_indices, slices.batch_size
            )
        sends = [
            slices.gather_tensors(order, is_pooled=True, is_weighted=self.is_weighted)
            for order in self.orders
        ]
        row_counts = slices.row_counts[key_indices].tolist()
        return CollectionInput(slices.batch_size, sends, row_counts, inverse_indices, divisors)

    def _fill_context(self, ctx: Any, step_input: CollectionInput) -> None:
        ctx.variable_batch_per_feature = self._is_variable
        if step_input.inverse_indices is not None:
            ctx.inverse_indices = (self._keys, step_input.inverse_indices.long())
        if step_input.divisors is not None:
            ctx.divisor = step_input.divisors.T[:, self._divisor_indices]
        row_counts = step_input.row_counts
        ctx.sharding_contexts += [
            EmbeddingShardingContext(
                batch_size_per_feature_pre_a2a=[row_counts[index] for index in order.key_indices],
                variable_batch_per_feature=self._is_variable,
            )
            for order in self.orders
        ]

    def _finish_output(self, ctx: Any, embeddings: KeyedTensor) -> KeyedTensor:
        if ctx.divisor is None and not ctx.is_placeholder:
            return embeddings
        values = embeddings.values() if ctx.divisor is None else embeddings.values() / ctx.divisor
        # A slice stays in the autograd graph, so this rank still joins the backward collectives.
        values = values[:0] if ctx.is_placeholder else values
        return KeyedTensor(embeddings.keys(), embeddings.length_per_key(), values)

    def _find_row_split_means(self) -> tuple[list[int], torch.Tensor]:
        """Returns the key indices of row-split mean tables, and each output column's divisor index.

        Such a table has mean pooling and its rows on several ranks, so its lookup returns sums.
        Divisor index 0 leaves a column unchanged, and 1 + i divides it by the row sizes of key i.
        """
        module = self.module
        key_by_mean_output = {
            name: self._key_by_output[name]
            for name, (_, index) in self._outputs.items()
            if self.tables[index].config.pooling == PoolingType.MEAN
            and self.tables[index].sharding.sharding_type in ROW_SPLIT_TYPES
        }
        keys = list(dict.fromkeys(key_by_mean_output.values()))
        index_by_output = {name: 1 + keys.index(key) for name, key in key_by_mean_output.items()}
        indices = [index_by_output.get(name, 0) for name in module._embedding_names]
        column_indices = np.repeat(indices, module._embedding_dims)
        return (
            _kjt.find_indices(keys, self._keys, "the module"),
            torch.as_tensor(column_indices, device=module._device),
        )

    def _compute_divisors(
        self,
        row_sizes: torch.Tensor,
        key_offsets: Integers,
        inverse_indices: torch.Tensor | None,
        batch_size: int,
    ) -> torch.Tensor:
        """Returns each sample's mean-pooling divisors: a row of ones, then a row per mean key.

        `row_sizes` has an entry for each row, and `key_offsets` is each key's offset in it.
        """
        device = row_sizes.device
        mean_key_indices = np.array(self._mean_key_indices)
        rows = (
            torch.arange(batch_size, device=device)
            if inverse_indices is None
            else inverse_indices[torch.from_numpy(mean_key_indices)]
        )
        offsets = torch.as_tensor(key_offsets[mean_key_indices], device=device)
        divisors = torch.cat(
            [row_sizes.new_ones(1, batch_size), row_sizes[offsets[:, None] + rows]]
        )
        return divisors.masked_fill_(divisors == 0, 1)


def _check_dedup_support(module: ShardedEmbeddingBagCollection) -> None:
    for tables in module.sharding_type_to_sharding_infos.values():
        for table in tables:
            name, fused_params = table.embedding_config.name, table.fused_params or {}
            if table.param_sharding.sharding_type == "grid_shard":
                raise InvalidInput(
                    f'table "{name}" is a grid, which TorchRec cannot run on deduplicated batches'
                )
            if fused_params.get("output_dtype") == SparseType.BF16:
                raise InvalidInput(
                    f'table "{name}" has bfloat16 output, which FBGEMM cannot expand on a GPU; '
                    "set output_dtype to FP32 or FP16, or use dedup=False"
                )
            optimizer = fused_params.get("optimizer")
            if optimizer is None or table.param_sharding.compute_kernel == "dense":
                continue
            if optimizer.name not in _VARIABLE_BATCH_OPTIMIZERS:
                raise InvalidInput(
                    f'table "{name}" has the fused optimizer '
                    f"{optimizer.name}, which FBGEMM cannot run on deduplicated batches; use "
                    "SGD, RowWiseAdagrad or Adam, or dedup=False"
                )


def _reduce_on_gloo(
    reduce: Callable[..., Any], embeddings: torch.Tensor, ctx: EmbeddingShardingContext
) -> Any:
    """Runs the output distribution `reduce`, synchronously if the batch sizes may be unequal.

    On gloo, TorchRec's synchronous backward pass works only for unequal batch sizes.
    """
    if not ctx.variable_batch_per_feature and len(set(ctx.batch_size_per_rank)) == 1:
        return reduce(embeddings, ctx)
    if embeddings.requires_grad:
        # The gradient is an `AsyncCollectiveTensor`, which FBGEMM's dense kernel cannot read.
        embeddings.register_hook(wait_tensor)
    with comm_ops.torchrec_use_sync_collectives():
        return reduce(embeddings, ctx)
