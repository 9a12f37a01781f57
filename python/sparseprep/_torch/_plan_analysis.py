"""Determines what a plan that the server has accepted does to the ids of a sharded model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from sparseprep import _messages_pb2 as pb
from sparseprep._errors import InvalidInput
from sparseprep._torch._sharding import KeyKind, Placement, compute_even_boundaries, list_keys

_PLAN_MISMATCH_HINT = "use adapter.plan(), or plan_for() with the module's current sharding plan"


def check_partition(plan: pb.Plan, placements: Mapping[str, Placement], world_size: int) -> None:
    """Checks that `plan` maps each id to the rank and local row index that store it."""
    shard_count = plan.stages[-1].partition.shards if plan.stages else 0
    for key, placement in placements.items():
        if not shard_count:
            mismatch = "the plan has no partition stage"
        elif shard_count != world_size:
            mismatch = f"the plan has {shard_count} shards, but the world size is {world_size}"
        else:
            mismatch = _describe_mismatch(plan, key, placement)
        if mismatch:
            expected = f'table "{placement.table}" is sharded'
            if placement.kind is KeyKind.PASSTHROUGH:
                expected = "passthrough requires"
            raise InvalidInput(
                f'key "{key}" is not partitioned as {expected}: {mismatch}; {_PLAN_MISMATCH_HINT}'
            )


def check_sequences(plan: pb.Plan, placements: Mapping[str, Placement], dedup: bool) -> None:
    """Checks that the result of `plan` has the indices that restore each sequence."""
    unique = find_unique_stage(plan)
    unique_keys = set(list_unique_keys(unique, list(placements)))
    for key, placement in placements.items():
        is_sequence = placement.kind is KeyKind.SEQUENCE
        if (key in unique_keys) != (is_sequence and dedup):
            verb = "includes" if key in unique_keys else "omits"
            raise InvalidInput(
                f'the plan {verb} unique for the {placement.kind.value} key "{key}", '
                f"which does not match dedup={dedup}; {_PLAN_MISMATCH_HINT}"
            )
        is_split = is_sequence and len(placement.ranks) > 1
        if is_split and not dedup and not plan.stages[-1].partition.permutation:
            raise InvalidInput(
                f'the row-wise sequence table "{placement.table}" needs '
                f"partition(permutation=True); {_PLAN_MISMATCH_HINT}"
            )
    for group in unique.groups if unique else ():
        tables = {
            tuple(placements[key].table_indices) if key in placements else () for key in group.keys
        }
        if len(tables) > 1:
            raise InvalidInput(
                f"the plan's unique groups the keys {list(group.keys)}, "
                f"which do not share a table; {_PLAN_MISMATCH_HINT}"
            )


def check_hash_row_counts(plan: pb.Plan, placements: Mapping[str, Placement]) -> None:
    """Checks that `plan` hashes all features of a sequence table into the same number of rows.

    Otherwise an id would read one row as a history item and another row as a candidate.
    """
    row_counts_by_table: dict[int, dict[str, int]] = defaultdict(dict)
    for key in list_keys(placements, KeyKind.SEQUENCE):
        placement = placements[key]
        hash_row_counts = (
            plan.tables.get(name, placement.row_count)
            for operation, name in _iterate_table_stages(plan, key)
            if operation == "hash"
        )
        row_count = min(hash_row_counts, default=placement.row_count)
        row_counts_by_table[placement.table_indices[0]][key] = row_count
    for row_counts in row_counts_by_table.values():
        min_key = min(row_counts, key=row_counts.__getitem__)
        max_key = max(row_counts, key=row_counts.__getitem__)
        if row_counts[min_key] == row_counts[max_key]:
            continue
        feature, table = placements[min_key].feature, placements[min_key].table
        mismatch = (
            f'features "{feature}" and "{placements[max_key].feature}" share the sequence table '
            f'"{table}", but the plan maps them into {row_counts[min_key]} and '
            f"{row_counts[max_key]} rows, so equal ids would read different rows"
        )
        # The key that has the feature's name belongs to the feature's smallest table.
        smallest = placements[feature]
        if min_key == feature or smallest.row_count != row_counts[min_key]:
            raise InvalidInput(f"{mismatch}; {_PLAN_MISMATCH_HINT}")
        raise InvalidInput(
            f'{mismatch}: hash uses the size of "{smallest.table}", the smallest table that reads '
            f'"{feature}". In the feature_names of each smaller table, replace "{feature}" with a '
            f'new name such as "{feature}_copy", and create that key before hash with '
            f'select({{"{feature}_copy": "{feature}", "{feature}": "{feature}", ...}})'
        )


def find_unique_stage(plan: pb.Plan) -> pb.Unique | None:
    return next((stage.unique for stage in plan.stages if stage.HasField("unique")), None)


def list_unique_keys(unique: pb.Unique | None, keys: list[str]) -> list[str]:
    """Returns those of `keys` that `unique` processes, in the order of `keys`."""
    if unique is None:
        return []
    listed_keys = set(unique.keys.keys if unique.HasField("keys") else keys)
    return [key for key in keys if key in listed_keys]


def find_rewriting_stage(plan: pb.Plan, placements: Mapping[str, Placement]) -> str | None:
    """Returns the name of a stage that changes which ids a sample has for a feature, or None."""
    features = {placement.feature for placement in placements.values()}
    for stage in plan.stages:
        name: str | None = stage.WhichOneof("op")
        renames = zip(stage.select.keys, stage.select.sources, strict=False)
        if (
            name in ("hash", "truncate", "drop")
            or stage.bounds.on_error != pb.Bounds.ON_ERROR_REJECT
            or any(key != source and key in features for key, source in renames)
            or not all(map(_copies_column, stage.extract.features))
        ):
            return name
    return None


def _copies_column(feature: pb.Feature) -> bool:
    """Returns whether the ids of `feature` are the values of the column that has its name."""
    has_own_column = not feature.HasField("column") or feature.column == feature.key
    return has_own_column and feature.WhichOneof("kind") in (None, "ids")


def _describe_mismatch(plan: pb.Plan, key: str, placement: Placement) -> str:
    """Returns an empty string if the partition stage has the effect that `placement` requires."""
    partition = plan.stages[-1].partition
    ranks = list(range(partition.shards))
    if key in partition.placement:
        ranks = list(partition.placement[key].values)
    if ranks != placement.ranks:
        return f"the plan puts it on shards {ranks}, not {placement.ranks}"
    if placement.kind is KeyKind.PASSTHROUGH:
        return "total_blocks can change its ids" if key in partition.total_blocks else ""

    if key in partition.boundaries:
        boundaries = list(partition.boundaries[key].values)
    elif key in plan.tables:
        block_count = partition.total_blocks.get(key)
        boundaries = compute_even_boundaries(plan.tables[key], len(ranks), block_count)
    else:
        return "the plan has no table size for it"
    row_count = boundaries[-1]
    if row_count != placement.row_count:
        return f"the plan gives it {row_count} rows, not {placement.row_count}"
    # Modulo equals even blocks if there is one shard, or at most one row per shard.
    if partition.by == pb.Partition.BY_MODULO and 1 < len(ranks) < row_count:
        return 'the plan has by="modulo", not "block"'
    if boundaries != placement.boundaries:
        return f"the plan has the boundaries {boundaries}, not {placement.boundaries}"
    keeps_ids = partition.keep_ids or key in partition.keep_ids_keys
    if keeps_ids and any(0 < boundary < row_count for boundary in boundaries):
        return "the plan has keep_ids, but each rank needs local row indices"
    is_spread = partition.out_of_range == pb.Partition.OUT_OF_RANGE_SPREAD
    if is_spread and not _are_ids_in_range(plan, key, row_count):
        return 'the plan has out_of_range="spread", which maps invalid ids to other rows'
    return ""


def _are_ids_in_range(plan: pb.Plan, key: str, row_count: int) -> bool:
    """Returns whether an earlier stage guarantees that the ids of `key` are in [0, row_count)."""
    for _, name in _iterate_table_stages(plan, key):
        return name in plan.tables and plan.tables[name] <= row_count
    return False


def _iterate_table_stages(plan: pb.Plan, key: str) -> Iterator[tuple[str, str]]:
    """Yields each `hash` or `bounds` of `key`, last first, with the key's name at that stage."""
    for stage in reversed(plan.stages):
        # Before a `select` that renames it, the key has its source's name.
        key = dict(zip(stage.select.keys, stage.select.sources, strict=False)).get(key, key)
        if (operation := stage.WhichOneof("op")) in ("hash", "bounds"):
            options = stage.hash if stage.HasField("hash") else stage.bounds
            if not options.HasField("keys") or key in options.keys.keys:
                yield operation, key
