"""The fields of a result or a shard that are computed when first read."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from sparseprep._convert import Integers
from sparseprep._narrow_array import NarrowArray, NarrowSlice


class LazyFields:
    """A base class whose `declare_lazy_field` attributes may be absent from `__dict__`."""

    _narrow_arrays: Mapping[str, NarrowArray | NarrowSlice] = MappingProxyType({})
    _field_factories: Mapping[str, Callable[[], object]] = MappingProxyType({})

    @property
    def stored_lengths(self) -> Integers:
        """`lengths` as they arrived, without a copy: uint8 or int32."""
        lengths: Integers = self._get_stored("lengths")
        return lengths

    @property
    def stored_values(self) -> Integers:
        """`values` as they arrived, without a copy: int32 or int64."""
        values: Integers = self._get_stored("values")
        return values

    @property
    def stored_positions(self) -> Integers | None:
        """`positions` as they arrived, without a copy: int32 or int64."""
        positions: Integers | None = self._get_stored("positions")
        return positions

    def __copy__(self) -> "LazyFields":
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        """Has only this object's own elements, and keeps unread arrays narrow."""
        unread = {
            name: array.stored
            for name, array in self._narrow_arrays.items()
            if not array.is_widened()
        }
        for name in (*self._narrow_arrays, *self._field_factories):
            if name not in unread:
                getattr(self, name)
        return vars(self) | {"_narrow_arrays": unread, "_field_factories": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        unread = state.get("_narrow_arrays", {})
        arrays = {name: NarrowArray(stored) for name, stored in unread.items()}
        vars(self).update(state, _narrow_arrays=arrays)

    def _get_stored(self, name: str) -> Any:
        array = self._narrow_arrays.get(name)
        return getattr(self, name) if array is None else array.stored

    def _get_narrowest(self, name: str) -> Any:
        """The stored array, unless the caller has read the wide one and may have modified it."""
        array = self._narrow_arrays.get(name)
        return getattr(self, name) if array is None or array.is_widened() else array.stored


class _LazyField:
    """It has no `__set__`, so once a value is in `__dict__`, reading it runs no Python code."""

    def __init__(self, default: object) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: LazyFields | None, owner: type) -> object:
        if instance is None:
            return self._default
        name = self._name
        if (array := instance._narrow_arrays.get(name)) is not None:
            value: object = array.widen()
        elif (factory := instance._field_factories.get(name)) is not None:
            value = factory()
        else:
            value = self._default
        # Threads that race here all return the first value.
        return instance.__dict__.setdefault(name, value)


def declare_lazy_field(default: object = None) -> Any:
    return _LazyField(default)
