"""The stages to run on a request's batches or tables."""

import copy
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Literal, SupportsIndex, TypeVar

from numpy.typing import ArrayLike

from sparseprep import _convert, _features, _plan_json
from sparseprep import _messages_pb2 as pb
from sparseprep._errors import InvalidInput
from sparseprep._features import Feature

_T = TypeVar("_T")

_BY = {"block": pb.Partition.BY_BLOCK, "modulo": pb.Partition.BY_MODULO}
_OUT_OF_RANGE = {
    "reject": pb.Partition.OUT_OF_RANGE_REJECT,
    "spread": pb.Partition.OUT_OF_RANGE_SPREAD,
}
_KEEP = {"first": pb.Truncate.KEEP_FIRST, "last": pb.Truncate.KEEP_LAST}
_METHOD = {"mix": pb.Hash.METHOD_MIX, "modulo": pb.Hash.METHOD_MODULO}
_ON_ERROR = {
    "reject": pb.Bounds.ON_ERROR_REJECT,
    "drop": pb.Bounds.ON_ERROR_DROP,
    "zero": pb.Bounds.ON_ERROR_ZERO,
}


class Plan:
    """Stages that run in order. Each method returns a new plan and leaves this one unchanged.

    Args:
        tables: Rows in each key's embedding table. It may name keys that the batches lack.
        aligned: Groups of keys whose rows have equal lengths. A position that `extract`, `drop`,
            `bounds` or `truncate` removes from one key of a group is removed from all.
    """

    def __init__(
        self,
        tables: Mapping[str, SupportsIndex] | None = None,
        aligned: Iterable[Iterable[str]] | None = None,
    ) -> None:
        self._message = pb.Plan(
            tables=_parse_per_key("tables", tables, _convert.parse_integer),
            aligned=_to_key_lists("aligned", aligned),
        )

    def extract(
        self,
        features: Mapping[str, Feature | str] | Iterable[str] | None = None,
        *,
        weights: Mapping[str, str] | None = None,
    ) -> "Plan":
        """Converts columns to ids, so that the plan takes tables. It must be the first stage.

        Args:
            features: Each key's feature, or a list of column names. A name means `Ids()` of that
                column. Default: every column that `weights` does not name.
            weights: For some keys, the column with a weight for each id. Other keys' weights are 1.
        """
        extract = pb.Extract(
            features=None if features is None else _features.parse_features(features),
            weights=_parse_per_key("weights", weights, _convert.parse_text),
        )
        return self._append_stage(pb.Stage(extract=extract))

    def merge(self, *, pad_to: SupportsIndex | None = None) -> "Plan":
        """Joins the samples of all batches, then appends empty samples up to `pad_to`."""
        size = None if pad_to is None else _convert.parse_integer("pad_to", pad_to)
        return self._append_stage(pb.Stage(merge=pb.Merge(pad_to=size)))

    def expand(self) -> "Plan":
        """Turns a variable batch into a fixed one, giving every sample its own row."""
        return self._append_stage(pb.Stage(expand=pb.Expand()))

    def dedup(
        self, groups: Iterable[Iterable[str]] | None = None, keys: Iterable[str] | None = None
    ) -> "Plan":
        """Stores each distinct row once, making a variable batch: the inverse of `expand`.

        Args:
            groups: Lists of keys that are deduplicated together, and so share inverse indices.
                Any other key is deduplicated separately.
            keys: The keys to deduplicate; default: all. Any other key gets one row per sample.
        """
        dedup = pb.Dedup(groups=_to_key_lists("groups", groups), keys=_parse_keys_option(keys))
        return self._append_stage(pb.Stage(dedup=dedup))

    def unique(
        self, groups: Iterable[Iterable[str]] | None = None, keys: Iterable[str] | None = None
    ) -> "Plan":
        """Keeps the first occurrence of each id in a key. Only `partition` may follow it.

        The result's `reverse_indices` and `original_lengths` restore the sequences.

        Args:
            groups: Lists of keys that share a table. An id is kept once across a group.
            keys: The keys to act on; default: all. Each must have one row per sample.
        """
        unique = pb.Unique(groups=_to_key_lists("groups", groups), keys=_parse_keys_option(keys))
        return self._append_stage(pb.Stage(unique=unique))

    def drop(self, ids: Iterable[SupportsIndex], keys: Iterable[str] | None = None) -> "Plan":
        """Removes `ids`, such as padding, with their weights, from `keys`; default: all."""
        patterns = _convert.parse_ids("ids", _convert.list_elements("ids", ids))
        drop = pb.Drop(ids=sorted(patterns), keys=_parse_keys_option(keys))
        return self._append_stage(pb.Stage(drop=drop))

    def select(self, keys: Iterable[str] | Mapping[str, str]) -> "Plan":
        """Keeps these keys, in this order. `{new_key: key}` renames, and may use a key twice."""
        select = pb.Select(keys=_convert.parse_ordered_names("keys", keys))
        if isinstance(keys, Mapping):
            select.sources.extend(_convert.parse_names("the values of keys", keys.values()))
        return self._append_stage(pb.Stage(select=select))

    def truncate(
        self,
        limit: SupportsIndex | Mapping[str, SupportsIndex],
        keep: Literal["first", "last"] = "first",
    ) -> "Plan":
        """Keeps at most `limit` ids per row: one number for all keys, or a dict for some."""
        truncate = pb.Truncate(keep=_parse_choice("keep", keep, _KEEP))
        if isinstance(limit, Mapping):
            truncate.limits.update(_parse_per_key("limit", limit, _convert.parse_integer))
        else:
            truncate.limit = _convert.parse_integer("limit", limit)
        return self._append_stage(pb.Stage(truncate=truncate))

    def hash(
        self,
        keys: Iterable[str] | None = None,
        method: Literal["mix", "modulo"] = "mix",
        salt: SupportsIndex | Mapping[str, SupportsIndex] = 0,
        *,
        reserve: SupportsIndex = 0,
    ) -> "Plan":
        """Maps raw ids into their tables. The results never change between releases.

        Args:
            keys: The keys to hash; default: all.
            method: "mix" scatters ids evenly with XXH3; "modulo" takes them mod the table's rows.
            salt: The seed of "mix", from 0 to 2**64 - 1; or a dict of seeds, with 0 for other keys.
            reserve: No id maps to this many first rows of a table, which are left for padding.
        """
        message = pb.Hash(
            keys=_parse_keys_option(keys),
            method=_parse_choice("method", method, _METHOD),
            reserve=_convert.parse_integer("reserve", reserve),
        )
        if isinstance(salt, Mapping):
            message.salts.update(_parse_per_key("salt", salt, _parse_salt))
        else:
            message.salt = _parse_salt("salt", salt)
        return self._append_stage(pb.Stage(hash=message))

    def bounds(
        self,
        on_error: Literal["reject", "drop", "zero"] = "reject",
        keys: Iterable[str] | None = None,
    ) -> "Plan":
        """Fails the request on an id outside its table, or drops that id, or makes it 0.

        It checks `keys`, by default all, and only those need tables.
        """
        bounds = pb.Bounds(
            on_error=_parse_choice("on_error", on_error, _ON_ERROR), keys=_parse_keys_option(keys)
        )
        return self._append_stage(pb.Stage(bounds=bounds))

    def partition(
        self,
        shards: SupportsIndex,
        by: Literal["block", "modulo"] = "block",
        *,
        out_of_range: Literal["reject", "spread"] = "reject",
        boundaries: Mapping[str, ArrayLike] | None = None,
        total_blocks: Mapping[str, SupportsIndex] | None = None,
        placement: Mapping[str, ArrayLike] | None = None,
        keep_ids: bool | Iterable[str] = False,
        positions: bool = False,
        permutation: bool = False,
        data_parallel: Iterable[str] = (),
    ) -> "Plan":
        """Splits each row's ids over shards, keeping their order.

        Args:
            shards: The number of batches in the result.
            by: "block" gives each shard a range of ids; "modulo" assigns them round-robin.
            out_of_range: Whether an id outside its table fails the request or is spread.
            boundaries: Uneven blocks, by key: each shard's first id, then the table's rows.
            total_blocks: By key, how many blocks the table is split into; a multiple of `shards`.
            placement: By key, the only shards that hold it. Any other key is on all of them.
            keep_ids: Leaves ids unchanged instead of making them local to their shard: True for
                all keys, or a list of keys.
            positions: Adds each id's index in its original row.
            permutation: Adds each input id's index in the concatenation of all shards.
            data_parallel: Keys whose tables every rank replicates. `health.shard_imbalance`
                excludes their ids.
        """
        partition = pb.Partition(
            shards=_convert.parse_integer("shards", shards),
            by=_parse_choice("by", by, _BY),
            out_of_range=_parse_choice("out_of_range", out_of_range, _OUT_OF_RANGE),
            boundaries=_parse_per_key("boundaries", boundaries, _to_int64_list),
            total_blocks=_parse_per_key("total_blocks", total_blocks, _convert.parse_integer),
            placement=_parse_per_key("placement", placement, _to_int64_list),
            positions=_convert.parse_boolean("positions", positions),
            permutation=_convert.parse_boolean("permutation", permutation),
            data_parallel=_parse_names("data_parallel", data_parallel),
        )
        if isinstance(keep_ids, Iterable):
            partition.keep_ids_keys.extend(_parse_names("keep_ids", keep_ids))
        else:
            partition.keep_ids = _convert.parse_boolean("keep_ids", keep_ids)
        _sort_key_sets(partition)
        return self._append_stage(pb.Stage(partition=partition))

    def to_json(self) -> str:
        """The `sparseprep.v1.Plan` message in JSON, as `sparseprep call` takes it under "plan".

        Equal plans give equal text. 64-bit integers are strings, so that every reader keeps them
        exact.
        """
        return _plan_json.format_plan(self._message)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Plan":
        """The inverse of `to_json`. Field names may be snake_case or camelCase. Bytes are UTF-8.

        Raises:
            InvalidInput: `text` is malformed, or has an unknown field, an unknown enum value or a
                duplicate key.
        """
        plan = cls()
        plan._message = _plan_json.parse_plan(text)
        for stage in plan._message.stages:
            if stage.HasField("partition"):
                _sort_key_sets(stage.partition)
            elif stage.HasField("drop"):
                stage.drop.ids.sort()
        return plan

    @cached_property
    def serialized(self) -> bytes:
        """The `sparseprep.v1.Plan` message. Equal plans give equal bytes, which servers cache."""
        return self._message.SerializeToString(deterministic=True)

    @cached_property
    def _revision(self) -> int:
        """The lowest `ProcessResponse.plan_revision` that supports every option in use."""
        if self._message.aligned:
            return 2
        return max(map(_compute_stage_revision, self._message.stages), default=0)

    @cached_property
    def _takes_tables(self) -> bool:
        """Whether it has `extract`. The engine rejects a plan where that is not the first stage."""
        return any(stage.HasField("extract") for stage in self._message.stages)

    @cached_property
    def _has_merge(self) -> bool:
        return any(stage.HasField("merge") for stage in self._message.stages)

    def _append_stage(self, stage: pb.Stage) -> "Plan":
        plan = Plan()
        plan._message = copy.deepcopy(self._message)
        plan._message.stages.append(stage)
        return plan

    def __eq__(self, other: object) -> bool:
        return self.serialized == other.serialized if isinstance(other, Plan) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.serialized)

    def __getstate__(self) -> dict[str, pb.Plan]:
        # Omits the cached `serialized`, since another protobuf release may order maps differently.
        return {"_message": self._message}

    def __repr__(self) -> str:
        stages = (
            f"{op.name}({_features.summarize_message(options)})"
            for stage in self._message.stages
            for op, options in stage.ListFields()
        )
        return f"<Plan for {len(self._message.tables)} tables: {', '.join(stages) or 'no stages'}>"


def _compute_stage_revision(stage: pb.Stage) -> int:
    if (
        stage.WhichOneof("op") in ("extract", "drop", "unique")
        or stage.hash.salts
        or stage.hash.reserve
        or stage.bounds.HasField("keys")
        or stage.dedup.HasField("keys")
    ):
        return 2
    return 1 if stage.select.sources or stage.partition.keep_ids_keys else 0


def _parse_salt(field: str, salt: SupportsIndex) -> int:
    return _convert.parse_integer(field, salt, _convert.UINT64)


def _parse_per_key(
    field: str, mapping: Mapping[str, Any] | None, convert: Callable[[str, Any], _T]
) -> dict[str, _T]:
    if mapping is None:
        return {}
    if not isinstance(mapping, Mapping):
        raise InvalidInput(f"{field} has type {type(mapping).__name__}; expected a dict by key")
    keys = sorted(_convert.parse_names(f"the keys of {field}", mapping))
    return {key: convert(f"{field}[{key!r}]", mapping[key]) for key in keys}


def _to_int64_list(field: str, data: ArrayLike) -> pb.Int64List:
    return pb.Int64List(values=_convert.to_integer_array(field, data).ravel().tolist())


def _parse_keys_option(keys: Iterable[str] | None) -> pb.KeyList | None:
    return None if keys is None else pb.KeyList(keys=_parse_names("keys", keys))


def _to_key_lists(field: str, groups: Iterable[Iterable[str]] | None) -> list[pb.KeyList]:
    if groups is None:
        return []
    if not isinstance(groups, Iterable):
        raise InvalidInput(f"{field} is {groups!r}; expected lists of names")
    return [pb.KeyList(keys=_parse_names(f"each of {field}", keys)) for keys in groups]


def _sort_key_sets(partition: pb.Partition) -> None:
    """Sorts the lists whose order has no meaning, so that equal plans have equal bytes."""
    for keys in (partition.keep_ids_keys, partition.data_parallel):
        keys[:] = sorted(keys)


def _parse_names(field: str, keys: Iterable[str]) -> list[str]:
    # A dict is read as a list of its keys, so `{key: False}` would enable the option for `key`.
    if isinstance(keys, Mapping) and any(isinstance(each, bool) for each in keys.values()):
        raise InvalidInput(f"{field} is a dict of booleans; expected a list of names")
    return _convert.parse_names(field, keys)


def _parse_choice(field: str, name: str, choices: Mapping[str, _T]) -> _T:
    if not isinstance(name, str) or name not in choices:
        raise InvalidInput(f"{field} is {name!r}; expected {' or '.join(map(repr, choices))}")
    return choices[name]
