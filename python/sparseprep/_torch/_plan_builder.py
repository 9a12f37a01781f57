"""Builds the `Plan` whose shards are the ranks of a sharded model."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from torchrec import EmbeddingBagConfig, EmbeddingConfig
from torchrec.distributed.types import ParameterSharding

from sparseprep import _convert
from sparseprep import _messages_pb2 as pb
from sparseprep._errors import InvalidInput
from sparseprep._plan import Plan
from sparseprep._torch._plan_analysis import check_hash_row_counts
from sparseprep._torch._sharding import (
    KeyKind,
    Placement,
    compute_placements,
    list_keys,
    list_outputs,
    list_sharded_tables,
)

_CONFIG_TYPES = (EmbeddingBagConfig, EmbeddingConfig)
# The stages that need the table size of each key that they process.
_TABLE_STAGES = ("hash", "bounds")


def plan_for(
    sharding: Mapping[str, ParameterSharding],
    tables: Iterable[EmbeddingBagConfig | EmbeddingConfig],
    world_size: int,
    *,
    first: Plan | None = None,
    dedup: bool = False,
    passthrough: Iterable[str] = (),
) -> Plan:
    """Returns the `Plan` for `sharding`, which sends each id to the rank that stores its row.

    Unlike `Adapter.plan`, it needs no sharded module, so a loader process can call it.

    Args:
        sharding: One module's part of a sharding plan, by table name, or the union of several.
        tables: Those modules' table configs. Keys that none of them uses are dropped.
        world_size: The number of ranks.
        first: Stages to run first, such as `Plan().hash()`. The tables' sizes are filled in.
        dedup: As for `Adapter`.
        passthrough: As for `Adapter`.
    """
    if not isinstance(sharding, Mapping):
        raise InvalidInput(
            f"sharding has type {type(sharding).__name__}; expected one module's part of a "
            "ShardingPlan, from its get_plan_for_module()"
        )
    configs = list(tables) if isinstance(tables, Iterable) else []
    if not configs or not all(isinstance(config, _CONFIG_TYPES) for config in configs):
        raise InvalidInput(
            f"tables is {tables!r}; expected a list of EmbeddingBagConfig or EmbeddingConfig"
        )
    ((name, count),) = Counter(config.name for config in configs).most_common(1)
    if count > 1:
        raise InvalidInput(f'tables has {count} tables named "{name}"; use Adapter.plan()')
    for config_type in _CONFIG_TYPES:
        # Rejects ambiguous output names.
        list_outputs([config for config in configs if isinstance(config, config_type)])
    return build_plan(
        compute_placements(list_sharded_tables(sharding, configs), passthrough),
        _convert.parse_integer("world_size", world_size),
        first,
        _convert.parse_boolean("dedup", dedup),
    )


def build_plan(
    placements: Mapping[str, Placement], world_size: int, first: Plan | None, dedup: bool
) -> Plan:
    if not isinstance(first, Plan | None):
        raise InvalidInput(f"first has type {type(first).__name__}; expected a Plan")
    plan = Plan()
    if first is not None:
        plan._message = copy.deepcopy(first._message)
    features = list(dict.fromkeys(placement.feature for placement in placements.values()))
    _fill_table_sizes(plan._message, placements, world_size)
    _restrict_stages(plan._message, features, list_keys(placements, KeyKind.PASSTHROUGH))

    # `dedup` always returns a variable batch and `expand` a fixed one. So all ranks get the same
    # kind, as their all-to-alls require, whichever kind each rank sent.
    sequence_keys = list_keys(placements, KeyKind.SEQUENCE)
    if dedup and sequence_keys:
        plan = _append_dedup_and_unique(_repeat_features(plan, placements), placements)
    else:
        plan = _repeat_features(plan.dedup() if dedup else plan.expand(), placements)
    check_hash_row_counts(plan._message, placements)
    all_ranks = list(range(world_size))
    return plan.partition(
        world_size,
        placement={
            key: placement.ranks
            for key, placement in placements.items()
            if placement.ranks != all_ranks
        },
        boundaries={
            key: placement.boundaries
            for key, placement in placements.items()
            if not placement.is_even
        },
        permutation=not dedup and any(len(placements[key].ranks) > 1 for key in sequence_keys),
        data_parallel=[key for key, placement in placements.items() if placement.is_data_parallel],
    )


def _fill_table_sizes(plan: pb.Plan, placements: Mapping[str, Placement], world_size: int) -> None:
    for key, placement in placements.items():
        if placement.kind is KeyKind.PASSTHROUGH:
            # `partition` would reject the ids that are outside a table.
            plan.tables.pop(key, None)
            continue
        row_count = plan.tables.get(key, placement.row_count)
        if row_count != placement.row_count:
            raise InvalidInput(
                f'the plan gives key "{key}" {row_count} rows, '
                f'but its table "{placement.table}" has {placement.row_count}'
            )
        if max(placement.ranks) >= world_size:
            raise InvalidInput(
                f'table "{placement.table}" is on rank {max(placement.ranks)}, '
                f"but world_size is {world_size}"
            )
        plan.tables[key] = row_count


def _restrict_stages(plan: pb.Plan, features: list[str], passthrough_keys: list[str]) -> None:
    """Excludes the keys that have no table from the stages that require tables.

    It drops the unused keys before the first such stage. `features` includes `passthrough_keys`.
    """
    operations = [stage.WhichOneof("op") for stage in plan.stages]
    for index, operation in enumerate(operations):
        if operation in ("unique", "partition"):
            raise InvalidInput(
                f"stage {index} of first is {operation}, which the adapter appends itself"
            )
    insert_index = next(
        (index for index, name in enumerate(operations) if name in _TABLE_STAGES), len(operations)
    )
    used_keys, table_keys = set(features), set(features).difference(passthrough_keys)
    for index, stage in enumerate(plan.stages[insert_index:], insert_index):
        needs_tables = operations[index] in _TABLE_STAGES
        allowed_keys = table_keys if needs_tables else used_keys
        if unused_keys := [key for key in _list_named_keys(stage) if key not in allowed_keys]:
            raise InvalidInput(
                f'stage {index} ({operations[index]}) names key "{unused_keys[0]}", '
                "which no table uses"
            )
        options = stage.hash if stage.HasField("hash") else stage.bounds
        if needs_tables and passthrough_keys and not options.HasField("keys"):
            options.keys.keys.extend(key for key in features if key in table_keys)
    plan.stages.insert(insert_index, pb.Stage(select=pb.Select(keys=features)))


def _list_named_keys(stage: pb.Stage) -> list[str]:
    key_lists = [stage.hash.keys, stage.bounds.keys, stage.drop.keys, stage.dedup.keys]
    listed_keys = [key for key_list in (*key_lists, *stage.dedup.groups) for key in key_list.keys]
    selected_keys = [*stage.select.sources, *stage.select.keys]
    return [*listed_keys, *stage.hash.salts, *stage.truncate.limits, *selected_keys]


def _repeat_features(plan: Plan, placements: Mapping[str, Placement]) -> Plan:
    """Copies each feature that has several keys."""
    if all(key == placement.feature for key, placement in placements.items()):
        return plan
    return plan.select({key: placement.feature for key, placement in placements.items()})


def _append_dedup_and_unique(plan: Plan, placements: Mapping[str, Placement]) -> Plan:
    sequence_keys = list_keys(placements, KeyKind.SEQUENCE)
    if list_keys(placements, KeyKind.POOLED):
        # `unique` needs a row per sample, and `dedup` takes all keys of an aligned group or none.
        group_by_key = _find_aligned_groups(plan._message)
        excluded = {group_by_key.get(key, key) for key in sequence_keys}
        keys = [key for key in placements if group_by_key.get(key, key) not in excluded]
        plan = plan.dedup(keys=keys)
    else:
        plan = plan.expand()
    keys_by_table = defaultdict(list)
    for key in sequence_keys:
        keys_by_table[placements[key].table_indices[0]].append(key)
    return plan.unique([keys for keys in keys_by_table.values() if len(keys) > 1], sequence_keys)


def _find_aligned_groups(plan: pb.Plan) -> dict[str, int]:
    """Returns the index in `plan.aligned` of each aligned key after the last stage."""
    group_by_key = {key: index for index, group in enumerate(plan.aligned) for key in group.keys}
    for select in (stage.select for stage in plan.stages if stage.HasField("select")):
        sources = zip(select.keys, select.sources or select.keys, strict=True)
        group_by_key = {
            key: group_by_key[source] for key, source in sources if source in group_by_key
        }
    return group_by_key
