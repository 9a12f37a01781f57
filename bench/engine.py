"""Runs the engine in this process, through bench/engine_library.cc."""

import ctypes
import json
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_int64, c_void_p
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.job import ArrowTable, Job, Output, Plan
from bench.workloads import Batch, Request

_TENSOR_NAMES = ("lengths", "values", "weights", "strides", "inverse_indices")
_RESULT_TENSOR_NAMES = ("permutation", "reverse_indices")
# The result type of each function, followed by its argument types.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "GetLastError": (c_char_p,),
    "SetVectorTarget": (c_bool, c_char_p),
    "GetVectorTarget": (c_char_p,),
    "ListVectorTargets": (c_char_p,),
    "CreateEngine": (c_void_p, c_int),
    "DeleteEngine": (None, c_void_p),
    "CreateJob": (c_void_p, c_void_p, c_char_p, c_void_p, c_int64, c_void_p, c_int64, c_bool),
    "CreateTableJob": (c_void_p, c_void_p, c_char_p, c_void_p, c_bool),
    "SetBatchKeys": (None, c_void_p, c_int64, c_void_p),
    "DeleteJob": (None, c_void_p),
    "RunJob": (c_bool, c_void_p),
    "RunJobAndRetainResult": (c_bool, c_void_p, c_void_p),
    "ReleaseResult": (None, c_void_p),
}
_get_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class EngineError(Exception):
    pass


class _TensorView(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_int64), ("width", c_int64))


class _BatchView(ctypes.Structure):
    _fields_ = (*((name, _TensorView) for name in _TENSOR_NAMES), ("batch_size", c_int64))


class _ResultView(ctypes.Structure):
    _anonymous_ = ("batch",)
    _fields_ = (("batch", _BatchView), *((name, _TensorView) for name in _RESULT_TENSOR_NAMES))


def _to_batch_view(batch: Batch) -> _BatchView:
    view = _BatchView(batch_size=batch.batch_size)
    for name in _TENSOR_NAMES:
        if (array := getattr(batch, name)) is not None:
            setattr(view, name, _TensorView(array.ctypes.data, array.size, array.itemsize))
    return view


def _to_c_strings(names: Iterable[str]) -> "ctypes.Array[c_char_p]":
    encoded = [name.encode() for name in names]
    return (c_char_p * len(encoded))(*encoded)


def _copy_to_array(name: str, view: _TensorView) -> NDArray[Any]:
    dtype_kind = "f" if name == "weights" else "u" if view.width == 1 else "i"
    data = ctypes.string_at(view.data, view.size * view.width)
    return np.frombuffer(data, f"{dtype_kind}{view.width}")


class Library:
    def __init__(self, path: Path) -> None:
        self.functions = ctypes.CDLL(str(path))
        self.declare_functions(_SIGNATURES)

    def declare_functions(self, signatures: dict[str, tuple[Any, ...]]) -> None:
        for name, (result_type, *argument_types) in signatures.items():
            function = getattr(self.functions, name)
            function.restype, function.argtypes = result_type, argument_types

    def call_checked(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Calls `function`, and raises the library's last error if it returns false or null."""
        if result := function(*arguments):
            return result
        raise EngineError(self.functions.GetLastError().decode())

    @property
    def vector_target(self) -> str:
        return str(self.functions.GetVectorTarget().decode())

    def list_vector_targets(self) -> list[str]:
        return str(self.functions.ListVectorTargets().decode()).split()

    def use_vector_target(self, name: str) -> None:
        self.call_checked(self.functions.SetVectorTarget, name.encode())


class Engine:
    """If `narrow` is set, results may have 32-bit ids and 8-bit lengths, as `sp.Engine`'s do."""

    def __init__(self, library: Library, thread_count: int, narrow: bool = False) -> None:
        self.library, self.narrow = library, narrow
        self.handle = library.functions.CreateEngine(thread_count)
        weakref.finalize(self, library.functions.DeleteEngine, self.handle)

    def bind(self, plan: Plan, request: Request | ArrowTable) -> Job:
        bound_request = BoundRequest(self, plan, request)
        return Job(bound_request.run, bound_request.compute_output)


class BoundRequest:
    def __init__(self, engine: Engine, plan: Plan, request: Request | ArrowTable) -> None:
        # Keeps `engine` and `request` alive, because the library does not own them.
        self._engine, self._request = engine, request
        library, plan_json = engine.library, json.dumps(asdict(plan)).encode()
        functions = library.functions
        if isinstance(request, ArrowTable):
            capsule = request.__arrow_c_stream__()
            stream = _get_capsule_pointer(capsule, b"arrow_array_stream")
            self.handle = library.call_checked(
                functions.CreateTableJob, engine.handle, plan_json, stream, engine.narrow
            )
        else:
            keys = _to_c_strings(plan.tables)
            views = (_BatchView * len(request))(*map(_to_batch_view, request))
            inputs = (keys, len(keys), views, len(views))
            self.handle = library.call_checked(
                functions.CreateJob, engine.handle, plan_json, *inputs, engine.narrow
            )
            for index, batch in enumerate(request):
                if batch.keys is not None:
                    functions.SetBatchKeys(self.handle, index, _to_c_strings(batch.keys))
        self._run_job = partial(library.call_checked, functions.RunJob, self.handle)
        weakref.finalize(self, functions.DeleteJob, self.handle)

    def run(self) -> None:
        """As a bound method, it keeps the job alive for a caller that has no other reference."""
        self._run_job()

    def compute_output(self) -> Output:
        """Returns the tensors at the widths that the engine stored them in."""
        with self._retain_result() as views:
            return {name: _copy_to_array(name, view) for name, view in views.items()}

    def count_written_bytes(self) -> int:
        """Returns the size of the result, without the tensors that it shares with the input."""
        input_views = map(
            _to_batch_view, () if isinstance(self._request, ArrowTable) else self._request
        )
        input_addresses = {
            getattr(view, name).data for view in input_views for name in _TENSOR_NAMES
        }
        with self._retain_result() as views:
            return sum(
                view.size * view.width
                for view in views.values()
                if view.data not in input_addresses
            )

    @contextmanager
    def _retain_result(self) -> Iterator[dict[str, _TensorView]]:
        library, result = self._engine.library, _ResultView()
        library.call_checked(
            library.functions.RunJobAndRetainResult, self.handle, ctypes.byref(result)
        )
        try:
            yield {
                name: view
                for name in _TENSOR_NAMES + _RESULT_TENSOR_NAMES
                if (view := getattr(result, name)).width
            }
        finally:
            library.functions.ReleaseResult(self.handle)
