"""Feeds a sharded `EmbeddingCollection`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from torchrec import JaggedTensor, KeyedJaggedTensor
from torchrec.distributed.embedding import ShardedEmbeddingCollection
from torchrec.distributed.embedding_types import EmbeddingComputeKernel
from torchrec.distributed.sharding.sequence_sharding import SequenceShardingContext

from sparseprep._errors import InvalidInput
from sparseprep._torch._collection import AdaptedCollection
from sparseprep._torch._inputs import CollectionInput, SequenceLayout
from sparseprep._torch._modules import get_device_type
from sparseprep._torch._order import AllToAllOrder
from sparseprep._torch._plain_input import bucketize_kjt
from sparseprep._torch._regroup import ShardKeySlices
from sparseprep._torch._send_tensors import SendTensors


class SequenceCollection(AdaptedCollection):
    def __init__(self, module: ShardedEmbeddingCollection, dedup: bool) -> None:
        shardings = list(module._sharding_type_to_sharding.values())
        super().__init__(
            module, module._embedding_configs, shardings, is_weighted=False, is_variable=False
        )
        self._dedup = dedup
        self._check_column_shards()
        if dedup:
            self._check_gradient_clipping()
        if get_device_type(module) == "cpu":
            self._check_cpu_output_dtypes()

    def _bucketize_input(
        self,
        kjt: KeyedJaggedTensor,
        key_indices: list[int],
        inverse_indices: torch.Tensor | None,
        batch_size: int,
    ) -> CollectionInput:
        if inverse_indices is not None:
            kjt = _expand_keys(kjt, key_indices, inverse_indices)
            key_indices = list(range(len(key_indices)))
        sends, sequences = [], []
        for order in self.orders:
            original, sent, indices = bucketize_kjt(kjt, key_indices, order, needs_permutation=True)
            lengths = original.lengths().view(len(order.keys), -1)
            sends.append(sent)
            sequences.append(SequenceLayout(lengths, original.length_per_key(), indices))
        return CollectionInput(batch_size, sends, sequences=sequences)

    def _gather_input(self, slices: ShardKeySlices) -> CollectionInput:
        sends, sequences = [], []
        for order in self.orders:
            sends.append(slices.gather_tensors(order, is_pooled=False, is_weighted=False))
            sequences.append(slices.gather_sequences(order, sends[-1]))
        return CollectionInput(slices.batch_size, sends, sequences=sequences)

    def _fill_context(self, ctx: Any, step_input: CollectionInput) -> None:
        # TorchRec gathers by `reverse_indices` for every sharding type or for none, and by
        # `unbucketize_permute_tensor` only for row-wise tables. So each id is gathered once.
        all_indices = [sequences.compute_indices() for sequences in step_input.sequences]
        uses_reverse_indices = all(indices is not None for indices in all_indices)
        if uses_reverse_indices:
            ctx.reverse_indices += all_indices
        ctx.sharding_contexts += [
            SequenceShardingContext(
                features_before_input_dist=self._build_original_kjt(order, sent, sequences),
                unbucketize_permute_tensor=None if uses_reverse_indices else indices,
            )
            for order, sent, sequences, indices in zip(
                self.orders, step_input.sends, step_input.sequences, all_indices, strict=True
            )
        ]

    def _start_output_dist(self, method: Callable[..., Any], ctx: Any, data: Any) -> Any:
        awaitable = super()._start_output_dist(method, ctx, data)
        if self._dedup:
            _gather_in_float32(awaitable)
        return awaitable

    def _finish_output(
        self, ctx: Any, embeddings: dict[str, JaggedTensor]
    ) -> dict[str, JaggedTensor]:
        if not ctx.is_placeholder:
            return embeddings
        return {
            name: JaggedTensor(each.values(), each.weights_or_none(), each.lengths()[:0])
            for name, each in embeddings.items()
        }

    def _build_original_kjt(
        self, order: AllToAllOrder, sent: SendTensors, sequences: SequenceLayout
    ) -> KeyedJaggedTensor:
        """Returns the keys before `unique` and `partition`, with ids only for `need_indices`."""
        ids = sent.values[:0].long()
        if self.module._need_indices:
            ids = sequences.restore_ids(sent, 0, order.first_rows)
        key_count, batch_size = sequences.lengths.shape
        return KeyedJaggedTensor(
            keys=order.slice_features[:key_count],
            values=ids,
            lengths=sequences.lengths.view(-1).int(),
            stride=batch_size,
            length_per_key=sequences.id_counts,
        )

    def _check_column_shards(self) -> None:
        expected_width = self.module._local_embedding_dim
        for config, sharding in self.tables:
            if sharding.sharding_type != "column_wise":
                continue
            for width in (shard.shard_sizes[1] for shard in sharding.sharding_spec.shards):
                if width != expected_width:
                    raise InvalidInput(
                        f'table "{config.name}" has a shard of {width} columns, but TorchRec needs '
                        f"{expected_width} in every column-wise shard of this EmbeddingCollection"
                    )

    def _list_embedding_tables(self) -> list[Any]:
        return [table for sharding in self._shardings for table in sharding.embedding_tables()]

    def _check_gradient_clipping(self) -> None:
        for table in self._list_embedding_tables():
            has_clipping = (table.fused_params or {}).get("gradient_clipping")
            if has_clipping and table.compute_kernel != EmbeddingComputeKernel.DENSE:
                raise InvalidInput(
                    f'table "{table.name}" has gradient_clipping=True, so with dedup=True FBGEMM '
                    "would clamp the sum of an id's gradients instead of each gradient; use "
                    "dedup=False or gradient_clipping=False"
                )

    def _check_cpu_output_dtypes(self) -> None:
        for table in self._list_embedding_tables():
            is_bfloat16 = (table.fused_params or {}).get("output_dtype") == SparseType.BF16
            if is_bfloat16 and table.compute_kernel == EmbeddingComputeKernel.FUSED:
                raise InvalidInput(
                    f'table "{table.name}" has bfloat16 output, which FBGEMM lacks for sequences '
                    "on the CPU; set output_dtype to FP32"
                )


def _gather_in_float32(awaitable: Any) -> None:
    """Converts the embeddings to float32 for TorchRec's gather, and back to their dtype after it.

    On CUDA, the gather's backward pass may sum each id's gradients in the dtype of its input. In
    float16, a sum of ones stops increasing at 2048.
    """
    dtype_by_output: dict[str, torch.dtype] = {}

    def convert_to_float32(names: list[str], embeddings: torch.Tensor) -> torch.Tensor:
        dtype_by_output.update(dict.fromkeys(names, embeddings.dtype))
        return embeddings.float()

    def restore_dtypes(outputs: dict[str, JaggedTensor]) -> dict[str, JaggedTensor]:
        for name, output in outputs.items():
            output._values = output.values().to(dtype_by_output[name])
        return outputs

    for output_dist, names in zip(
        awaitable._awaitables_per_sharding, awaitable._embedding_names_per_sharding, strict=True
    ):
        output_dist.callbacks.append(partial(convert_to_float32, names))
    awaitable.callbacks.append(restore_dtypes)


def _expand_keys(
    kjt: KeyedJaggedTensor, key_indices: list[int], inverse_indices: torch.Tensor
) -> KeyedJaggedTensor:
    """Returns the keys at `key_indices` of a variable batch, with one row for each sample."""
    first_rows = inverse_indices.new_tensor(kjt.lengths_offset_per_key())[key_indices]
    rows = (first_rows[:, None] + inverse_indices).flatten().int()
    lengths, ids, _ = torch.ops.fbgemm.permute_1D_sparse_data(rows, kjt.lengths(), kjt.values())
    return KeyedJaggedTensor([kjt.keys()[index] for index in key_indices], ids, lengths=lengths)
