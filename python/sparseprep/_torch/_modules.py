"""Finds the sharded collections of a model, and rejects those that the adapter cannot feed."""

import inspect
from collections.abc import Iterator

import torch
from torchrec.distributed.embedding import ShardedEmbeddingCollection
from torchrec.distributed.embeddingbag import ShardedEmbeddingBagCollection
from torchrec.distributed.types import ShardedModule, ShardingEnv2D
from torchrec.modules.embedding_modules import (
    EmbeddingBagCollectionInterface,
    EmbeddingCollectionInterface,
)

from sparseprep._errors import InvalidInput

_SUPPORTED_TYPES = (ShardedEmbeddingBagCollection, ShardedEmbeddingCollection)
_EMBEDDING_TYPES = (ShardedModule, EmbeddingBagCollectionInterface, EmbeddingCollectionInterface)


def find_collections(model: torch.nn.Module) -> list[ShardedModule]:
    if not isinstance(model, torch.nn.Module):
        raise InvalidInput(f"model has type {type(model).__name__}; expected a torch.nn.Module")
    modules = list(dict.fromkeys(_iterate_embedding_modules(model)))
    unsupported = [type(each).__name__ for each in modules if type(each) not in _SUPPORTED_TYPES]
    if not any(isinstance(module, ShardedModule) for module in modules):
        unsupported = ["no sharded module"]
    if unsupported:
        raise InvalidInput(
            f"the model has {', '.join(unsupported)}; expected only ShardedEmbeddingBagCollection "
            "and ShardedEmbeddingCollection. Pass those to Adapter in a torch.nn.ModuleList, and "
            "feed other modules with to_kjt(), from a plan that ends in expand()"
        )
    for module in modules:
        if isinstance(module._env, ShardingEnv2D):
            raise InvalidInput("2D parallelism is not supported; feed the module with to_kjt()")
        if not inspect.ismethod(module.forward):
            raise InvalidInput(
                "a train pipeline already runs the module; create the Adapter before the pipeline"
            )
    if len(world_sizes := sorted({module._env.world_size for module in modules})) > 1:
        raise InvalidInput(
            f"the model's collections have the world sizes {world_sizes}; "
            "create an Adapter for each collection"
        )
    return modules


def check_ranks_agree(module: ShardedModule, dedup: bool) -> None:
    """Compares `dedup` by all-reduce. Ranks that differ would run different all-to-alls."""
    dedup_rank_count = torch.tensor([int(dedup)], device=module._device)
    torch.distributed.all_reduce(dedup_rank_count, group=module._env.process_group)
    if 0 < dedup_rank_count.item() < module._env.world_size:
        raise InvalidInput(
            f"dedup is True on {dedup_rank_count.item()} of {module._env.world_size} ranks; "
            "expected the same value in every rank's Adapter"
        )


def get_device_type(module: ShardedModule) -> str:
    return str(torch.device(module._device or "cpu").type)


def _iterate_embedding_modules(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Yields the outermost ones. A nested collection gets its input from its parent."""
    if isinstance(module, _EMBEDDING_TYPES):
        yield module
    else:
        for child in module.children():
            yield from _iterate_embedding_modules(child)
