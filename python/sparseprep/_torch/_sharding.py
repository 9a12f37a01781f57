"""Derives from a TorchRec sharding plan the keys of a result, and the ranks that get their ids.

A feature is an input of a collection, and an output is one feature's embedding from one table. A
key is a feature's ids in the result. A row split is the division of a table's rows over ranks.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from operator import attrgetter
from typing import NamedTuple

from torchrec import EmbeddingConfig
from torchrec.distributed.types import ParameterSharding
from torchrec.modules.embedding_configs import BaseEmbeddingConfig

from sparseprep import _convert
from sparseprep._errors import InvalidInput

# The sharding types that partition a feature's ids over ranks, and those that do not.
ROW_SPLIT_TYPES = ("row_wise", "table_row_wise", "grid_shard")
_UNSPLIT_TYPES = ("table_wise", "column_wise", "table_column_wise", "data_parallel")


class KeyKind(str, Enum):
    POOLED = "pooled"
    SEQUENCE = "sequence"
    PASSTHROUGH = "passthrough"


class ShardedTable(NamedTuple):
    config: BaseEmbeddingConfig
    sharding: ParameterSharding


@dataclass(frozen=True)
class Placement:
    """How one key is partitioned: `ranks[i]` gets the ids in `[boundaries[i], boundaries[i + 1])`.

    Attributes:
        feature: The input feature whose ids the key contains.
        table: The name of the smallest table that reads the key.
        table_indices: The tables that read the key. A sequence key has one, and a passthrough key
            has none. Names are not unique, since two collections may use the same one.
        is_data_parallel: Whether the ids stay on the rank that loaded them.
    """

    kind: KeyKind
    feature: str
    table: str
    table_indices: list[int]
    ranks: list[int]
    boundaries: list[int]
    is_data_parallel: bool

    @property
    def row_count(self) -> int:
        return self.boundaries[-1]

    @property
    def is_even(self) -> bool:
        return self.boundaries == compute_even_boundaries(self.row_count, len(self.ranks))


def compute_even_boundaries(
    row_count: int, shard_count: int, block_count: int | None = None
) -> list[int]:
    """Returns the boundaries of `partition(by="block")`. `block_count` is its `total_blocks`."""
    block_count = block_count or shard_count
    # The block size is rounded up.
    shard_size = -(-row_count // block_count) * (block_count // shard_count)
    return [min(index * shard_size, row_count) for index in range(shard_count + 1)]


def list_keys(placements: Mapping[str, Placement], kind: KeyKind) -> list[str]:
    return [key for key, placement in placements.items() if placement.kind is kind]


def list_outputs(configs: list[BaseEmbeddingConfig]) -> dict[str, tuple[str, int]]:
    """Returns the feature and the index in `configs` of each output, by TorchRec's output name."""
    uses = [(feature, i) for i, config in enumerate(configs) for feature in _list_features(config)]
    use_counts = Counter(feature for feature, _ in uses)
    outputs: dict[str, tuple[str, int]] = {}
    for feature, index in uses:
        table = configs[index].name
        name = feature if use_counts[feature] == 1 else f"{feature}@{table}"
        is_another_features_name = name != feature and name in use_counts
        if is_another_features_name or outputs.setdefault(name, (feature, index))[0] != feature:
            raise InvalidInput(
                f'TorchRec names the output of feature "{feature}" in table "{table}" '
                f'"{name}", which also names another feature or output; rename one of them'
            )
    return outputs


def list_sharded_tables(
    sharding: Mapping[str, ParameterSharding], configs: list[BaseEmbeddingConfig]
) -> list[ShardedTable]:
    for config in configs:
        if not isinstance(sharding.get(config.name), ParameterSharding):
            raise InvalidInput(f'the sharding plan has no table "{config.name}"')
    return [ShardedTable(config, sharding[config.name]) for config in configs]


def compute_placements(
    tables: list[ShardedTable], passthrough: Iterable[str]
) -> dict[str, Placement]:
    """Returns the placement of each key.

    A feature has one key for each sequence table, and one for each distinct row split of its
    pooled tables.
    """
    placements_by_feature = defaultdict(list)
    for index, table in enumerate(tables):
        for feature in _list_features(table.config):
            placements_by_feature[feature].append(_compute_output_placement(feature, index, table))
    passthrough_keys = _convert.parse_ordered_names("passthrough", passthrough)
    for key in passthrough_keys:
        if key in placements_by_feature:
            table_name = placements_by_feature[key][0].table
            raise InvalidInput(
                f'passthrough names key "{key}", which table "{table_name}" reads; '
                f'features["{key}"] already has its ids'
            )

    placements = {}
    names = {*placements_by_feature, *passthrough_keys}
    for feature, feature_placements in placements_by_feature.items():
        # The smallest table's key keeps the feature's name, so `hash` maps ids into every table.
        placements[feature], *copies = map(_merge_placements, _group_by_key(feature_placements))
        for placement in copies:
            key = feature
            while key in names:
                key += f"@{placement.table}"
            names.add(key)
            placements[key] = placement
    for key in passthrough_keys:
        placements[key] = Placement(KeyKind.PASSTHROUGH, key, "", [], [0], [0, 0], True)
    return placements


def _list_features(config: BaseEmbeddingConfig) -> list[str]:
    features = list(config.feature_names or [config.name])
    ((feature, count),) = Counter(features).most_common(1)
    if count > 1 and isinstance(config, EmbeddingConfig):
        raise InvalidInput(
            f'sequence table "{config.name}" has feature "{feature}" {count} times in '
            "feature_names; list it once"
        )
    return features


def _group_by_key(placements: list[Placement]) -> list[list[Placement]]:
    """Groups the outputs of one feature that can read the same key, in ascending table size."""
    groups = defaultdict(list)
    # Sorted, so that the order of the tables does not affect the keys.
    for placement in sorted(placements, key=attrgetter("row_count", "table", "kind")):
        # Pooled tables share a key if their shards start at the same rows, whatever their sizes.
        # Sequence tables never do, since `unique` removes the ids that a table's other keys have.
        is_pooled = placement.kind is KeyKind.POOLED
        identity = placement.boundaries[:-1] if is_pooled else placement.table_indices
        groups[placement.kind, tuple(identity)].append(placement)
    return list(groups.values())


def _compute_output_placement(feature: str, table_index: int, table: ShardedTable) -> Placement:
    config, sharding = table
    if config.use_virtual_table or config.num_embeddings_post_pruning is not None:
        raise InvalidInput(
            f'table "{config.name}" is virtual or pruned, so its ids are not row indices'
        )
    if sharding.sharding_type in _UNSPLIT_TYPES:
        # The result contains these ids once, even if several ranks need them.
        first_row_by_rank = {(sharding.ranks or [0])[0]: 0}
    elif sharding.sharding_type in ROW_SPLIT_TYPES:
        # `shard_offsets` is (row, column). Grid sharding splits every column range at the same
        # rows, so only the shards at column 0 are read.
        first_row_by_rank = {
            rank: shard.shard_offsets[0]
            for rank, shard in zip(sharding.ranks, sharding.sharding_spec.shards, strict=True)
            if shard.shard_offsets[1] == 0
        }
    else:
        raise InvalidInput(
            f'table "{config.name}" has sharding type "{sharding.sharding_type}"; '
            f"expected one of {', '.join(ROW_SPLIT_TYPES + _UNSPLIT_TYPES)}"
        )
    return Placement(
        kind=KeyKind.SEQUENCE if isinstance(config, EmbeddingConfig) else KeyKind.POOLED,
        feature=feature,
        table=config.name,
        table_indices=[table_index],
        ranks=list(first_row_by_rank),
        boundaries=[*first_row_by_rank.values(), config.num_embeddings],
        is_data_parallel=sharding.sharding_type == "data_parallel",
    )


def _merge_placements(group: list[Placement]) -> Placement:
    """Returns one placement for tables with the same row split, given in ascending size."""
    # `Health.shard_imbalance` excludes data-parallel keys. The merged key is data-parallel only if
    # all of its tables are, so use the ranks of a table that is not data-parallel, if there is one.
    destination = next((member for member in group if not member.is_data_parallel), group[0])
    return replace(
        group[0],
        table_indices=[index for member in group for index in member.table_indices],
        ranks=destination.ranks,
        is_data_parallel=destination.is_data_parallel,
    )
