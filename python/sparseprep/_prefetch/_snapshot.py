"""Copies what an iterable has yielded, so that the iterable may refill its buffers.

`copy.deepcopy` is unsuitable: it fails on any object that contains a lock, copies a view's entire
storage, and leaves Arrow, pandas and Polars objects sharing memory with their originals.
"""

import copy
import copyreg
import inspect
import io
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparseprep import _convert
from sparseprep._batch import Batch
from sparseprep._errors import InvalidInput
from sparseprep._prefetch import _snapshot_torch

# An array of at least this size is copied by `Snapshot.complete_deferred_copies`, and a smaller
# one by the constructor.
_MIN_DEFERRED_BYTES = 64 * 1024
_PICKLE_PROTOCOL = 4

_IMMUTABLE_TYPES = frozenset(
    [type(None), bool, int, float, complex, str, bytes, range, object, types.EllipsisType]
)

# Handles, such as locks and files, contain no data that an iterable could refill, so the snapshot
# refers to the original.
_HANDLE_TYPES = (
    *(type, types.ModuleType, types.CodeType),
    *(types.TracebackType, property, weakref.ref, np.dtype, io.IOBase),
    *(type(threading.Lock()), type(threading.RLock())),
)
# Every class in these modules is a handle.
_HANDLE_MODULES = frozenset(
    [
        *("threading", "queue", "_queue", "concurrent.futures._base", "subprocess"),
        *("asyncio.locks", "asyncio.queues", "socket", "tempfile", "logging", "sqlite3"),
        *("multiprocessing.synchronize", "multiprocessing.queues", "multiprocessing.connection"),
        *("multiprocessing.process", "multiprocessing.pool"),
        *("torch.cuda.streams", "torch.distributed.distributed_c10d"),
        *("torch.nn.modules.module", "torch.nn.parameter"),
    ]
)
_REFILLABLE_TYPES = (np.ndarray, memoryview, bytearray, list, dict, set)
_DICT_VIEWS = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}


def copy_batch(batch: Batch) -> Batch:
    fields = batch._get_fields()
    return Batch._from_fields({name: copy.copy(value) for name, value in fields.items()})


class Snapshot:
    """A deep copy, in the attribute `value`, that is valid after `complete_deferred_copies`.

    Construct it on the thread that produced the original, whose CUDA stream orders the copies of
    GPU tensors. Any thread may call `complete_deferred_copies`, which fills the large arrays.

    Raises:
        InvalidInput: A nested object cannot be copied. The message has its path from `name`.
    """

    def __init__(self, name: str, value: Any) -> None:
        # Maps `id(original)` to (original, copy). Retaining the original prevents reuse of its id.
        self._copies: dict[int, tuple[Any, Any]] = {}
        # The (target, source) arrays that are not yet copied.
        self._deferred_copies: list[tuple[NDArray[Any], NDArray[Any]]] = []
        self.value = self._copy(value, name)
        self._copies.clear()

    def complete_deferred_copies(self) -> None:
        """Until this returns, the original's arrays must not change."""
        while self._deferred_copies:
            np.copyto(*self._deferred_copies.pop())

    def _copy(self, value: Any, path: str) -> Any:
        if type(value) in _IMMUTABLE_TYPES:
            return value
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        value_type: type = type(value)
        try:
            return self._memoize(value, _select_copier(value_type)(self, value, path))
        except InvalidInput:
            raise
        except Exception as error:
            raise InvalidInput(
                f"{path} has type {value_type.__name__}, which cannot be copied ({error})"
            ) from None

    def _memoize(self, original: Any, copied: Any) -> Any:
        """Call this before copying the members of `original`, to preserve reference cycles."""
        return self._copies.setdefault(id(original), (original, copied))[1]

    def _copy_elements(self, elements: Iterable[Any], path: str) -> list[Any]:
        elements = list(elements)
        if _IMMUTABLE_TYPES.issuperset(map(type, elements)):
            return elements
        return [self._copy(element, f"{path}[{index}]") for index, element in enumerate(elements)]

    def _copy_contents(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        if source.nbytes < _MIN_DEFERRED_BYTES:
            np.copyto(target, source)
        else:
            self._deferred_copies.append((target, source))

    def _share(self, value: Any, path: str) -> Any:
        return value

    def _share_function(self, value: Any, path: str) -> Any:
        """Raises if `value` captures mutable data, since a callback would update only a copy."""
        if isinstance(value, types.BuiltinFunctionType):
            captured = [value.__self__]
        else:
            captured = [
                *inspect.getclosurevars(value).nonlocals.values(),
                *(value.__defaults__ or ()),
            ]
        for member in captured:
            if isinstance(member, _REFILLABLE_TYPES) or _convert.is_tensor(member):
                raise TypeError(f"it captures a {type(member).__name__} that may change")
        return value

    def _reject_shared_memory(self, value: Any, path: str) -> Any:
        raise TypeError("a copy would attach to the same shared memory")

    def _copy_tuple(self, value: tuple[Any, ...], path: str) -> Any:
        return tuple(self._copy_elements(value, path))

    def _copy_list(self, value: list[Any], path: str) -> Any:
        copied = self._memoize(value, [])
        copied += self._copy_elements(value, path)
        return copied

    def _copy_dict(self, value: dict[Any, Any], path: str) -> Any:
        copied = self._memoize(value, value.copy())
        for key, member in value.items():
            if type(member) not in _IMMUTABLE_TYPES:
                copied[key] = self._copy(member, f"{path}[{key!r}]")
        return copied

    def _copy_mapping_proxy(self, value: Any, path: str) -> Any:
        return types.MappingProxyType(self._copy(dict(value), path))

    def _copy_dict_view(self, value: Any, path: str) -> Any:
        method = next(
            name for value_type, name in _DICT_VIEWS.items() if isinstance(value, value_type)
        )
        return getattr(self._copy(dict(value.mapping), path), method)()

    def _copy_memoryview(self, value: memoryview, path: str) -> Any:
        return np.array(value).data

    def _copy_array(self, value: NDArray[Any], path: str) -> Any:
        if value.dtype.names and value.dtype.hasobject:
            return copy.deepcopy(value)
        copied = self._memoize(value, np.empty_like(value))
        if value.dtype == object:
            elements = self._copy_elements(value.flat, path)
            copied[...] = np.fromiter(elements, object, value.size).reshape(value.shape)
        else:
            self._copy_contents(copied, value)
        return copied

    def _copy_tensor(self, value: Any, path: str) -> Any:
        return _snapshot_torch.copy_tensor(value, self._copy_contents)

    def _copy_arrow(self, value: Any, path: str) -> Any:
        from sparseprep._prefetch import _snapshot_arrow  # pyarrow is optional.

        return _snapshot_arrow.copy_data(value)

    def _copy_polars(self, value: Any, path: str) -> Any:
        from sparseprep._prefetch import _snapshot_polars  # Polars is optional.

        return _snapshot_polars.copy_data(value)

    def _call_deepcopy(self, value: Any, path: str) -> Any:
        return copy.deepcopy(value)

    def _reconstruct(self, value: Any, path: str) -> Any:
        """Uses the pickle protocol. Completes deferred copies before a class's code runs."""
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(_PICKLE_PROTOCOL)
        if isinstance(reduced, str):  # The name of a global.
            return value
        construct, arguments, *optional = reduced
        state, elements, items = (*optional, None, None, None)[:3]
        arguments = [self._copy(argument, path) for argument in arguments]
        if not all(isinstance(argument, type) for argument in arguments):
            self.complete_deferred_copies()
        copied = self._memoize(value, construct(*arguments))
        if copied is value:  # A singleton.
            return value
        if state is not None:
            self._restore_state(copied, state, path)
        for element in self._copy_elements(elements or (), path):
            self.complete_deferred_copies()
            copied.append(element)
        for key, member in items or ():
            member = self._copy(member, f"{path}[{key!r}]")
            self.complete_deferred_copies()
            copied[key] = member
        return copied

    def _restore_state(self, target: Any, state: Any, path: str) -> None:
        if hasattr(type(target), "__setstate__"):
            state = self._copy(state, path)
            self.complete_deferred_copies()
            target.__setstate__(state)
            return
        attributes, slots = state if isinstance(state, tuple) else (state, None)
        for name, member in (attributes or {}).items():
            vars(target)[name] = self._copy(member, f"{path}.{name}")
        for name, member in (slots or {}).items():
            object.__setattr__(target, name, self._copy(member, f"{path}.{name}"))  # May be frozen.


_Copier = Callable[[Snapshot, Any, str], Any]
_COPIERS: dict[type, _Copier] = {
    tuple: Snapshot._copy_tuple,
    list: Snapshot._copy_list,
    dict: Snapshot._copy_dict,
    types.MappingProxyType: Snapshot._copy_mapping_proxy,
    memoryview: Snapshot._copy_memoryview,
    np.ndarray: Snapshot._copy_array,
    types.FunctionType: Snapshot._share_function,
    types.BuiltinFunctionType: Snapshot._share_function,
}


@lru_cache(maxsize=1024)
def _select_copier(value_type: type) -> _Copier:
    if value_type in _COPIERS:
        return _COPIERS[value_type]
    modules = {str(base.__module__) for base in value_type.__mro__}
    is_handle = issubclass(value_type, _HANDLE_TYPES) or modules & _HANDLE_MODULES
    if is_handle and not issubclass(value_type, io.BytesIO | io.StringIO):
        return Snapshot._share
    if "multiprocessing.shared_memory" in modules:
        return Snapshot._reject_shared_memory
    if issubclass(value_type, tuple(_DICT_VIEWS)):
        return Snapshot._copy_dict_view
    if (torch := sys.modules.get("torch")) and issubclass(value_type, torch.Tensor):
        return Snapshot._copy_tensor
    if (pa := sys.modules.get("pyarrow")) and issubclass(
        value_type, pa.Array | pa.ChunkedArray | pa.RecordBatch | pa.Table
    ):
        return Snapshot._copy_arrow
    if (pl := sys.modules.get("polars")) and value_type in (pl.DataFrame, pl.Series):
        return Snapshot._copy_polars
    # In pandas and Polars, `__deepcopy__` shares Arrow buffers, indexes and object cells.
    is_frame = any(module.partition(".")[0] in ("pandas", "polars") for module in modules)
    if hasattr(value_type, "__deepcopy__") and not is_frame:
        return Snapshot._call_deepcopy
    return Snapshot._reconstruct
