"""Replaces the lookups that FBGEMM's CPU kernels compute incorrectly, slowly or not at all."""

from functools import partial
from typing import Any

import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from torch.nn.utils.rnn import pad_sequence
from torchrec import KeyedJaggedTensor, PoolingType
from torchrec.distributed.batched_embedding_kernel import BatchedDenseEmbedding
from torchrec.distributed.embedding_types import EmbeddingComputeKernel


def patch_kernels(lookup: Any) -> None:
    for kernel in _unwrap_lookup(lookup)._emb_modules:
        is_fused = kernel.config.compute_kernel == EmbeddingComputeKernel.FUSED
        if isinstance(kernel, BatchedDenseEmbedding):
            kernel.forward = partial(_look_up_dense_sequences, kernel)
        elif is_fused and not any(kernel._local_rows):
            kernel.forward = partial(_look_up_empty_shards, kernel)


def patch_variable_batches(lookup: Any) -> None:
    lookup = _unwrap_lookup(lookup)
    lookup.forward = partial(_look_up_variable_batch, lookup)


def _unwrap_lookup(lookup: Any) -> Any:
    """A data-parallel lookup is wrapped in `DistributedDataParallel`."""
    return getattr(lookup, "module", lookup)


def _look_up_dense_sequences(kernel: Any, kjt: KeyedJaggedTensor) -> torch.Tensor:
    """FBGEMM's dense kernel pools the sequences, and TorchRec then reads past its output."""
    tables = kernel.emb_module
    # All tables have the same width, so their concatenated weights form one matrix.
    first_rows = tables.weights_offsets // tables.max_D
    rows = kjt.values() + first_rows.repeat_interleave(torch.tensor(kjt.length_per_key()))
    embeddings = tables.weights.view(-1, tables.max_D).index_select(0, rows)
    return embeddings.to(SparseType.from_int(tables.output_dtype).as_dtype())


def _look_up_empty_shards(kernel: Any, kjt: KeyedJaggedTensor) -> torch.Tensor:
    """FBGEMM's fused kernel selects its GPU code if none of its tables has a row on this rank."""
    config = kernel.config
    shape = (0,) if config.pooling == PoolingType.NONE else (kjt.stride(), config.dim_sum())
    dtype = SparseType.from_int(kernel.emb_module.output_dtype).as_dtype()
    # With a gradient, this rank joins the backward collectives.
    return torch.zeros(shape, dtype=dtype, requires_grad=True).clone()


def _look_up_variable_batch(lookup: Any, kjt: KeyedJaggedTensor) -> torch.Tensor:
    """Looks up a variable batch as a fixed one, padded with empty rows.

    FBGEMM's own implementation runs several tensor operations per row, fails when the tables need
    more than one kernel, and reads the rows of data-parallel tables as a fixed batch.
    """
    if not kjt.keys() or not kjt.variable_stride_per_key():
        return type(lookup).forward(lookup, kjt)
    lengths = pad_sequence(kjt.lengths().split(kjt.stride_per_key()), batch_first=True)
    padded = KeyedJaggedTensor(kjt.keys(), kjt.values(), kjt.weights_or_none(), lengths.view(-1))
    dims = [dim for group in lookup.grouped_configs for dim in group.embedding_dims()]
    by_key = type(lookup).forward(lookup, padded).split(dims, dim=1)
    by_key_and_rank = [
        # The last split is the padding.
        embeddings.split([*row_counts, len(embeddings) - sum(row_counts)])[:-1]
        for embeddings, row_counts in zip(by_key, kjt.stride_per_key_per_rank(), strict=True)
    ]
    # A variable batch's output is ordered by rank, then by key.
    return torch.cat(
        [part.flatten() for parts in zip(*by_key_and_rank, strict=True) for part in parts]
    )
