"""The result of running a plan."""

# ruff: noqa: RUF009 - `declare_lazy_field` returns a descriptor, not a shared default.

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeAlias, overload

import numpy as np

from sparseprep import _messages_pb2 as pb
from sparseprep._batch import Batch
from sparseprep._convert import Floats, Integers
from sparseprep._lazy_fields import LazyFields, declare_lazy_field
from sparseprep._narrow_array import Allocate, NarrowArray, NarrowSlice
from sparseprep._plan import Plan

# A shard's row, id and key offsets in the concatenation of all shards.
ShardOffsets: TypeAlias = tuple[int, int, int]


@dataclass(frozen=True)
class KeyHealth:
    """Statistics on one key of a result.

    Attributes:
        ids: The key's id count in the result.
        nulls: The nulls, NaNs and empty strings that `extract` found.
        unknown_tokens: The values that are not in the key's `Vocabulary`.
        ids_dropped: The key's share of `Health.ids_dropped`.
        ids_truncated: The key's share of `Health.ids_truncated`.
    """

    ids: int
    nulls: int
    unknown_tokens: int
    ids_dropped: int
    ids_truncated: int


@dataclass(frozen=True)
class Health:
    """Statistics that the stages collected on a request's data.

    Attributes:
        ids_dropped: Ids that `drop` or `bounds` removed, or that an aligned key lost with them.
        ids_zeroed: Ids that `bounds` made 0.
        ids_truncated: Ids that `truncate` removed.
        dedup_ratio: The id count before the plan's last `dedup` divided by the count after,
            or None.
        shard_imbalance: The id count of the largest shard divided by the mean, without
            `data_parallel` keys. None without `partition`.
        unique_ratio: The id count of the keys of `unique` before it divided by the count after,
            or None.
        keys: The statistics of each key, by name. Empty unless the call sets `key_health`.
    """

    ids_dropped: int
    ids_zeroed: int
    ids_truncated: int
    dedup_ratio: float | None
    shard_imbalance: float | None
    unique_ratio: float | None = None
    keys: dict[str, KeyHealth] = field(default_factory=dict, hash=False)


class Shard(LazyFields, Batch):
    """One of a result's batches. Fields that cost time for each key or element are lazy."""

    keys = declare_lazy_field()
    lengths = declare_lazy_field()
    values = declare_lazy_field()
    positions = declare_lazy_field()
    strides = declare_lazy_field()
    inverse_indices = declare_lazy_field()
    unsigned_keys = declare_lazy_field(default=())


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Result(LazyFields, Sequence[Shard]):
    """One batch per shard (a single one without `partition`), each a view of the arrays below.

    An array that arrived narrower than its dtype is widened when first read. `stored_lengths`,
    `stored_values` and the other `stored_` attributes are the arrays as they arrived.

    Attributes:
        lengths: All shards' lengths, concatenated, as all-to-all takes them. int32.
        values: All shards' ids, in the input's dtype, or int64 after `extract`.
        weights: All shards' weights, or None.
        positions: Each id's index in its original row, if the plan requests it.
        permutation: Each input id's index in `values`, if the plan requests it.
        reverse_indices: With `unique`, for each id of its keys as they entered it, the index in
            `values` of the id that was kept.
        original_lengths: With `unique`, the lengths of its keys as they entered it. int32.
        extra: From `map`, the extra that the iterable yielded with the batch, or None.
    """

    # The plan that produced it.
    _plan: Plan
    # A `ProcessResponse` with only its timings and health, which few callers read.
    _serialized_stats: bytes
    _keys: list[str]
    _batch_size: int
    # One entry for each shard, then the totals.
    _shard_offsets: list[ShardOffsets]
    # For each shard that lacks some keys, the indices in `_keys` of those that it has.
    _key_indices: dict[int, Integers]

    lengths: Integers = declare_lazy_field()
    values: Integers = declare_lazy_field()
    weights: Floats | None = None
    positions: Integers | None = declare_lazy_field()
    permutation: Integers | None = declare_lazy_field()
    reverse_indices: Integers | None = declare_lazy_field()
    original_lengths: Integers | None = None
    extra: Any = None
    _unsigned_keys: tuple[str, ...] = ()
    _strides: Integers | None = None
    _inverse_indices: Integers | None = declare_lazy_field()
    _offsets: Integers | None = None
    _ids_per_key: Integers | None = None

    def __init__(self, fields: dict[str, Any], allocate: Allocate = np.empty) -> None:
        """`fields["_narrow_arrays"]` has the arrays to widen, by name, into `allocate`'s memory."""
        # A frozen dataclass would set each field in a separate call, which slows small requests.
        # This raises TypeError for a list, which makes torch's collation fall back to a plain list.
        object.__setattr__(self, "__dict__", fields)
        if arrays := fields.get("_narrow_arrays"):
            for name, stored in arrays.items():
                arrays[name] = NarrowArray(stored, allocate)

    @property
    def stored_permutation(self) -> Integers | None:
        """`permutation` as it arrived, without a copy: int32 or int64."""
        permutation: Integers | None = self._get_stored("permutation")
        return permutation

    @property
    def stored_reverse_indices(self) -> Integers | None:
        """`reverse_indices` as they arrived, without a copy: int32 or int64."""
        indices: Integers | None = self._get_stored("reverse_indices")
        return indices

    @cached_property
    def timings(self) -> dict[str, float]:
        """Seconds by stage, excluding a server's time to encode the reply."""
        timings: dict[str, float] = {}
        for timing in pb.ProcessResponse.FromString(self._serialized_stats).timings:
            timings[timing.stage] = timings.get(timing.stage, 0.0) + timing.seconds
        return timings

    @cached_property
    def health(self) -> Health:
        """Statistics that the stages collected."""
        health = pb.ProcessResponse.FromString(self._serialized_stats).health
        return Health(
            ids_dropped=health.ids_dropped,
            ids_zeroed=health.ids_zeroed,
            ids_truncated=health.ids_truncated,
            dedup_ratio=health.dedup_ratio if health.HasField("dedup_ratio") else None,
            shard_imbalance=health.shard_imbalance if health.HasField("shard_imbalance") else None,
            unique_ratio=health.unique_ratio if health.HasField("unique_ratio") else None,
            keys={
                name: KeyHealth(
                    key.ids, key.nulls, key.unknown_tokens, key.ids_dropped, key.ids_truncated
                )
                for name, key in zip(self._keys, health.keys, strict=False)
            },
        )

    def __len__(self) -> int:
        return len(self._shard_offsets) - 1

    @overload
    def __getitem__(self, index: int) -> Shard: ...
    @overload
    def __getitem__(self, index: slice) -> list[Shard]: ...
    def __getitem__(self, index: int | slice) -> Shard | list[Shard]:
        if type(index) is int and 0 <= index < len(self._shard_offsets) - 1:
            return self._get_shard(index)
        try:
            shards = range(len(self._shard_offsets) - 1)[index]
        except IndexError:
            raise IndexError(f"no shard {index} in a result of {len(self)}") from None
        return (
            self._get_shard(shards)
            if isinstance(shards, int)
            else list(map(self._get_shard, shards))
        )

    def __iter__(self) -> Iterator[Shard]:
        return map(self._get_shard, range(len(self)))

    def __repr__(self) -> str:
        stored = self.stored_values
        dtype = "int64" if "values" in self._narrow_arrays else stored.dtype
        return (
            f"<Result: {len(self)} shards, {len(self._keys):,} keys, "
            f"{self._batch_size:,} samples, {stored.size:,} {dtype} ids>"
        )

    def _get_plan_revision(self) -> int:
        return pb.ProcessResponse.FromString(self._serialized_stats).plan_revision

    def _count_bytes(self) -> int:
        """The size of the arrays as they arrived."""
        stored = {name: array.stored for name, array in self._narrow_arrays.items()}
        contents = (vars(self) | stored).values()
        return sum([each.nbytes for each in contents if isinstance(each, np.ndarray)])

    def _get_shard(self, shard: int) -> Shard:
        first_row, first_id, first_key = self._shard_offsets[shard]
        end_row, end_id, end_key = self._shard_offsets[shard + 1]
        fields = self._select_key_fields(self._key_indices.get(shard))
        fields["batch_size"] = self._batch_size
        narrow_slices = fields["_narrow_arrays"] = {}
        for name, start, end in (
            ("lengths", first_row, end_row),
            ("values", first_id, end_id),
            ("weights", first_id, end_id),
            ("positions", first_id, end_id),
        ):
            if isinstance(narrow := self._narrow_arrays.get(name), NarrowArray):
                narrow_slices[name] = NarrowSlice(narrow, start, end)
            elif (array := getattr(self, name)) is not None:
                fields[name] = array[start:end]
        if self._offsets is not None:
            # Every shard has one more offset than it has rows.
            fields["offsets"] = self._offsets[first_row + shard : end_row + shard + 1]
        if self._ids_per_key is not None:
            fields["ids_per_key"] = self._ids_per_key[first_key:end_key]
        batch = object.__new__(Shard)
        object.__setattr__(batch, "__dict__", fields)
        return batch

    def _select_key_fields(self, key_indices: Integers | None) -> dict[str, Any]:
        """The per-key fields of a shard that has the keys at `key_indices`, or all keys."""
        factories: dict[str, Callable[[], object]] = {}
        if (narrow := self._narrow_arrays.get("_inverse_indices")) is not None:
            factories["inverse_indices"] = lambda: _select_rows(narrow.widen(), key_indices)
        elif (inverse := self._inverse_indices) is not None:
            factories["inverse_indices"] = partial(_select_rows, inverse, key_indices)
        if self._strides is not None:
            factories["strides"] = partial(_select_rows, self._strides, key_indices)
        if key_indices is None:
            factories["keys"] = self._keys.copy
            return {"_field_factories": factories, "unsigned_keys": self._unsigned_keys}
        list_keys = factories["keys"] = partial(_select_keys, self._keys, key_indices)
        if unsigned_keys := self._unsigned_keys:
            factories["unsigned_keys"] = lambda: tuple(
                filter(set(list_keys()).__contains__, unsigned_keys)
            )
        return {"_field_factories": factories}


def _select_rows(array: Integers, indices: Integers | None) -> Integers:
    return array if indices is None else array[indices]


def _select_keys(keys: list[str], indices: Integers) -> list[str]:
    return [keys[index] for index in indices.tolist()]


class Step(dict[str, Result]):
    """From `map` with several plans, a dict from each plan's name to its result.

    Attributes:
        extra: The extra that the iterable yielded with the batches, or None.
    """

    def __init__(self, results: Mapping[str, Result], extra: Any = None) -> None:
        super().__init__(results)
        self.extra = extra
