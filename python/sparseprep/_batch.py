"""Jagged id lists: the input and the output of a plan."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from sparseprep import _convert, _dense, _jagged
from sparseprep._convert import Floats, Integers
from sparseprep._errors import InvalidInput

if TYPE_CHECKING:
    from torchrec import KeyedJaggedTensor

_Array = TypeVar("_Array", bound=NDArray[Any])
_MAX_PRINTED_ITEMS = 8
_get_values = attrgetter("values")
# The last keys that `_parse_keys` checked.
_last_keys: list[str] = []


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Batch:
    """Jagged id lists for K keys and B samples: TorchRec's `KeyedJaggedTensor`.

    Arrays that are already contiguous and of a supported dtype are shared, not copied. Only types
    and shapes are checked here; `process` validates the contents.

    Attributes:
        keys: K distinct feature names.
        lengths: Ids in each row: all rows of key 0, then of key 1, and so on. May be given [K][B].
        values: The ids in row order, int32 or int64. uint64 is stored as its int64 bit pattern.
        weights: One float32 per id, or None.
        batch_size: B. Derived from the other fields by default.
        strides: Rows per key, [K] or [K][ranks], in a variable batch. None means B rows each.
        inverse_indices: [K][B], the row of its key that each sample uses, or None.
        unsigned_keys: The keys whose int64 ids modulo rules read as unsigned. uint64 `values`
            make all keys unsigned.
        positions: In a shard, each id's position in its original row, if requested. Never sent.
        offsets: In a shard, where each row starts, then the id count, if requested. Never sent.
        ids_per_key: In a shard, the number of ids in each key, if requested. Never sent.
    """

    keys: list[str]
    lengths: Integers
    values: Integers
    weights: Floats | None = None
    batch_size: int = 0
    strides: Integers | None = None
    inverse_indices: Integers | None = None
    unsigned_keys: tuple[str, ...] = ()
    # `init=False` makes `dataclasses.replace` omit these derived fields, which could become stale.
    positions: Integers | None = field(default=None, init=False)
    offsets: Integers | None = field(default=None, init=False)
    ids_per_key: Integers | None = field(default=None, init=False)

    def __init__(
        self,
        keys: Iterable[str],
        lengths: ArrayLike,
        values: ArrayLike,
        weights: ArrayLike | None = None,
        batch_size: SupportsIndex | None = None,
        strides: ArrayLike | None = None,
        inverse_indices: ArrayLike | None = None,
        unsigned_keys: Iterable[str] = (),
    ) -> None:
        keys = _parse_keys(keys)
        if not _convert.is_flat_integers(lengths):
            lengths = _to_per_key_array("lengths", lengths, len(keys)).ravel()
        if not _convert.is_flat_integers(values):
            values, is_unsigned = _convert.to_id_array("values", values)
            values = _require_flat("values", values)
            unsigned_keys = keys if is_unsigned else unsigned_keys
        if weights is not None:
            weights = _require_flat("weights", _convert.to_float_array("weights", weights))
        if strides is not None and not _convert.is_flat_integers(strides):
            strides = _to_per_key_array("strides", strides, len(keys))
        if inverse_indices is not None:
            inverse_indices = _to_per_key_array("inverse_indices", inverse_indices, len(keys))
            if keys and inverse_indices.size % len(keys) == 0:
                inverse_indices = inverse_indices.reshape(len(keys), -1)

        if batch_size is not None:
            batch_size = _convert.parse_integer("batch_size", batch_size)
        elif inverse_indices is not None:
            batch_size = inverse_indices.size // (len(keys) or 1)
        elif strides is not None:
            batch_size = _find_max_row_count(strides)
        else:
            batch_size = lengths.size // (len(keys) or 1)

        # The fastest way to set the fields of a frozen dataclass.
        contents = self.__dict__
        contents["keys"] = keys
        contents["lengths"] = lengths
        contents["values"] = values
        contents["weights"] = weights
        contents["batch_size"] = batch_size
        contents["strides"] = strides
        contents["inverse_indices"] = inverse_indices
        if type(unsigned_keys) is not tuple or unsigned_keys:
            contents["unsigned_keys"] = _parse_unsigned_keys(unsigned_keys, keys)

    @classmethod
    def from_dense(cls, arrays: Mapping[str, ArrayLike]) -> "Batch":
        """A fixed batch from each key's [B, L] array or tensor, or [B] for one id per sample.

        Every element is an id. `Plan.drop` removes the padding.
        """
        return cls(**_dense.read_arrays(arrays))

    @staticmethod
    def from_kjt(kjt: "KeyedJaggedTensor") -> "Batch":
        """The batch that a TorchRec `KeyedJaggedTensor` holds, sharing its memory on the CPU."""
        from sparseprep._torch import _kjt  # It imports torch.

        return Batch(**_kjt.read_batch_fields(kjt))

    def to_kjt(self, *, pin_memory: bool = False) -> "KeyedJaggedTensor":
        """This batch for TorchRec, with offsets and per-key lengths filled in.

        It shares this batch's memory, unless `pin_memory` asks for a copy that a GPU reads faster.
        """
        from sparseprep._torch import _kjt

        pin_memory = _convert.parse_boolean("pin_memory", pin_memory)
        kjt = _kjt.build_kjt(
            keys=self.keys,
            lengths=self.lengths,
            values=self.values,
            weights=self.weights,
            batch_size=self.batch_size,
            strides=self.strides,
            inverse_indices=self.inverse_indices,
            offsets=self.offsets,
        )
        return kjt.pin_memory() if pin_memory else kjt

    @classmethod
    def _from_fields(cls, contents: dict[str, object]) -> "Batch":
        """Constructs a batch from fields that need no validation or conversion."""
        batch = object.__new__(cls)
        object.__setattr__(batch, "__dict__", contents)
        return batch

    @classmethod
    def from_arrow(
        cls,
        table: Any,
        keys: Iterable[str] | None = None,
        *,
        weights: Mapping[str, str] | None = None,
        dtype: DTypeLike | None = None,
    ) -> "Batch":
        """A fixed batch with a sample for each row of the table. A null is an empty row.

        Args:
            table: A pyarrow Table or RecordBatch, or a pandas or Polars DataFrame.
            keys: Integer or integer-list columns. Default: all but weight and index columns.
            weights: For some keys, the column with a weight for each id. Other keys' weights are 1.
            dtype: "int32" or "int64". Default: int32 if every key's type fits in that. The keys
                of uint64 columns are unsigned, unless it is "int32".
        """
        from sparseprep import _arrow  # pyarrow is optional.

        return cls(**_arrow.read_table(table, keys, weights, dtype))

    def to_dict(self) -> dict[str, "Batch"]:
        """`batch[key]` for every key. It reads `lengths` once, instead of once for each key."""
        if len(set(self.keys)) < len(self.keys):
            raise _make_duplicate_key_error(Counter(self.keys).most_common(1)[0][0])
        offsets = self._compute_key_offsets()
        return {key: self._slice_key(index, *offsets) for index, key in enumerate(self.keys)}

    def __getitem__(self, key: str) -> "Batch":
        """A batch with only this key and the same samples. Its arrays are views, except `offsets`.

        Each lookup reads all of `lengths`, which the caller may have modified, unless the batch
        has `offsets`. To look at many keys, use `to_dict`.

        Raises:
            KeyError: The batch has no such key.
            InvalidInput: The sizes of the batch's fields contradict each other.
        """
        if not isinstance(key, str):
            raise TypeError(f"a Batch is indexed by a key's name, as a str; got {key!r}")
        if (match_count := self.keys.count(key)) == 0:
            raise KeyError(f"the batch has no key {key!r}; its keys are {_summarize(self.keys)}")
        if match_count > 1:
            raise _make_duplicate_key_error(key)
        return self._slice_key(self.keys.index(key), *self._compute_key_offsets())

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in self.keys

    # Otherwise `iter` would accept a batch, and call `__getitem__` with 0, 1 and so on.
    __iter__ = None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Batch):
            return NotImplemented
        return all(map(np.array_equal, self._get_fields().values(), other._get_fields().values()))

    def __repr__(self) -> str:
        contents = self._get_fields().items()
        shown = (
            f"{name}={_summarize(value)}"
            for name, value in contents
            if value is not None and (name != "unsigned_keys" or value)
        )
        return f"Batch({', '.join(shown)})"

    def _get_fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def _list_unsigned_key_indices(self) -> list[int]:
        unsigned_keys = set(self.unsigned_keys)
        return [index for index, key in enumerate(self.keys) if key in unsigned_keys]

    def _compute_key_offsets(self) -> tuple[Integers, Integers]:
        """Returns the offsets of each key's rows and of each key's ids, followed by the totals."""
        key_count = len(self.keys)
        if self.strides is not None and self.strides.min(initial=0) < 0:
            raise InvalidInput(f"strides has the negative row count {self.strides.min()}")
        if self.inverse_indices is not None:
            _jagged.check_inverse_indices_shape(self.inverse_indices, key_count, self.batch_size)
        row_counts = _jagged.compute_row_counts(self.strides, key_count, self.batch_size)
        row_offsets = _jagged.compute_offsets(row_counts)
        if self.offsets is not None:
            return row_offsets, self.offsets[row_offsets]
        _jagged.check_lengths(self.lengths, int(row_offsets[-1]), self.values, self.weights)
        return row_offsets, _jagged.compute_offsets(_jagged.sum_segments(self.lengths, row_offsets))

    def _slice_key(self, index: int, row_offsets: Integers, id_offsets: Integers) -> "Batch":
        first_row, end_row = row_offsets[index : index + 2].tolist()
        first_id, end_id = id_offsets[index : index + 2].tolist()
        key_slice, id_slice = slice(index, index + 1), slice(first_id, end_id)
        slices = {
            "lengths": slice(first_row, end_row),
            **dict.fromkeys(("values", "weights", "positions"), id_slice),
            **dict.fromkeys(("keys", "strides", "inverse_indices", "ids_per_key"), key_slice),
        }
        contents: dict[str, object] = {"batch_size": self.batch_size}
        for name, bounds in slices.items():
            if (array := getattr(self, name)) is not None:
                contents[name] = array[bounds]
        if self.keys[index] in self.unsigned_keys:
            contents["unsigned_keys"] = (self.keys[index],)
        if self.offsets is not None:
            contents["offsets"] = self.offsets[first_row : end_row + 1] - self.offsets[first_row]
        return Batch._from_fields(contents)


def align_empty_batches(batches: list[Batch]) -> list[Batch]:
    """Makes each batch without ids match the other batches' id dtype and presence of weights.

    The server requires batches to agree in both, and loaders rarely set an empty array's dtype.
    """
    if all(map(len, map(_get_values, batches))):
        return batches
    references = [batch for batch in batches if batch.values.size][:1] or batches
    # Among empty batches, int64 may be only the default, while int32 is explicit.
    values = min((batch.values[:0] for batch in references), key=lambda ids: ids.itemsize)
    is_weighted = any(batch.weights is not None for batch in references)
    changes: dict[str, object] = {
        "values": values,
        "weights": np.empty(0, np.float32) if is_weighted else None,
    }
    if values.dtype == np.int32:
        changes["unsigned_keys"] = ()
    return [
        # Weights without ids are an error, which the server reports.
        batch
        if batch.values.size or (batch.weights is not None and batch.weights.size)
        else Batch._from_fields(batch._get_fields() | changes)
        for batch in batches
    ]


def _parse_keys(keys: Iterable[str]) -> list[str]:
    """Consecutive batches with equal keys share the strings, which then compare by identity."""
    global _last_keys
    last_keys = _last_keys
    try:
        if type(keys) is list and keys == last_keys:
            return last_keys.copy()
    except ValueError:  # An element is an array.
        pass
    # A subclass, such as an enum, becomes a plain str, so that keys do not depend on other batches.
    names = list(map(str.__str__, _convert.parse_ordered_names("keys", keys)))
    _last_keys = names.copy()
    return names


def _parse_unsigned_keys(unsigned_keys: Iterable[str], keys: list[str]) -> tuple[str, ...]:
    """Returns them in the order of `keys`, so that equal batches compare equal."""
    names = set(_convert.parse_names("unsigned_keys", unsigned_keys))
    if unknown := names.difference(keys):
        key = min(unknown)
        raise InvalidInput(f"unsigned_keys names {key!r}, which is not among the keys", key=key)
    return tuple(filter(names.__contains__, keys))


def _find_max_row_count(strides: Integers) -> int:
    row_counts = strides.sum(axis=1) if strides.ndim == 2 else strides
    # On a small array, `argmax` is several times faster than `max`.
    return max(row_counts.item(row_counts.argmax()), 0) if row_counts.size else 0


def _make_duplicate_key_error(key: str) -> InvalidInput:
    return InvalidInput(f"keys has {key!r} more than once; expected distinct names", key=key)


def _require_flat(name: str, array: _Array) -> _Array:
    if array.ndim != 1:
        raise InvalidInput(f"{name} has shape {array.shape}; expected one dimension")
    return array


def _to_per_key_array(name: str, data: ArrayLike, key_count: int) -> Integers:
    # Arrays are serialized flat, so a transposed array can be detected only here.
    array = _convert.to_integer_array(name, data)
    if array.ndim > 2 or (array.ndim == 2 and len(array) != key_count):
        raise InvalidInput(
            f"{name} has shape {array.shape}; expected one dimension, "
            f"or one row for each of the {key_count} keys"
        )
    return array


def _summarize(value: object) -> str:
    """Formats `value`, truncating a list or array after `_MAX_PRINTED_ITEMS` elements."""
    if isinstance(value, list | tuple | np.ndarray):
        shown = ", ".join(map(_summarize, value[:_MAX_PRINTED_ITEMS]))
        hidden = len(value) - _MAX_PRINTED_ITEMS
        return f"[{shown}, ... {hidden:,} more]" if hidden > 0 else f"[{shown}]"
    return repr(str(value)) if isinstance(value, str) else str(value)
