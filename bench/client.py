"""Backends that use the public clients or `sp.Engine`, timed from input arrays to output arrays."""

import ctypes
import re
import shutil
import subprocess
import weakref
from ctypes import c_char_p, c_void_p
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sparseprep as sp
from bench.engine import BoundRequest, Engine, Library
from bench.environment import get_library_path
from bench.job import ArrowTable, Job, Output, Plan
from bench.workloads import Request
from sparseprep._installation import load_native_module

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "CreateClient": (c_void_p, c_char_p),
    "DeleteClient": (None, c_void_p),
    "BindJobToClient": (None, c_void_p, c_void_p),
}


def read_arrays(result: sp.Result, full_width: bool = False) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns the lengths and ids. It is timed, because a result widens them on first access."""
    if full_width:
        return result.lengths, result.values
    return result.stored_lengths, result.stored_values


def _convert_plan(plan: Plan) -> sp.Plan:
    converted = sp.Plan(tables=plan.tables)
    for stage in plan.stages:
        arguments = dict(stage)
        if features := arguments.get("features"):
            arguments["features"] = {each["key"]: getattr(sp, each["kind"])() for each in features}
        converted = getattr(converted, arguments.pop("op"))(**arguments)
    return converted


class PythonBackend:
    """Each timed call constructs its `sp.Batch` objects, unless `prebuild_batches` is set."""

    def __init__(
        self,
        client: sp.Client | sp.Engine,
        full_width: bool = False,
        prebuild_batches: bool = False,
    ) -> None:
        self._client, self._full_width = client, full_width
        self._prebuild_batches = prebuild_batches

    def bind(self, plan: Plan, request: Request | ArrowTable) -> Job:
        client_plan, keys = _convert_plan(plan), list(plan.tables)
        batch_arguments: list[dict[str, Any]] = [
            vars(batch) | {"keys": batch.keys or keys}
            for batch in (() if isinstance(request, ArrowTable) else request)
        ]

        def create_input() -> Any:
            return [sp.Batch(**arguments) for arguments in batch_arguments] or request

        prebuilt_input = create_input() if self._prebuild_batches else None

        def run() -> sp.Result:
            result = self._client.process(client_plan, prebuilt_input or create_input())
            read_arrays(result, self._full_width)
            return result

        def compute_output() -> Output:
            result = run()
            lengths, values = read_arrays(result, self._full_width)
            tensors = {
                "lengths": lengths,
                "values": values,
                "weights": result.weights,
                "reverse_indices": result.reverse_indices,
                "strides": result[0].strides,
                "inverse_indices": result[0].inverse_indices,
            }
            return {name: np.ravel(array) for name, array in tensors.items() if array is not None}

        return Job(run, compute_output)


@cache
def _load_client_library() -> Library:
    """Binds the library to its own copy of libprotobuf.

    The library and `sp.Engine` both register preprocessor.proto, and libprotobuf aborts if a file
    is registered twice. The native module is loaded first, so that it does not bind to the copy.
    """
    load_native_module()
    path = get_library_path("client")
    dependencies = subprocess.check_output(["ldd", path], text=True)
    with TemporaryDirectory() as directory:
        for protobuf_path in re.findall(r"libprotobuf\S* => (.+) \(0x", dependencies):
            ctypes.CDLL(shutil.copy(protobuf_path, directory), ctypes.RTLD_GLOBAL)
    library = Library(path)
    library.declare_functions(_SIGNATURES)
    return library


class CppClient:
    """The C++ client, loaded into this process through bench/client_library.cc."""

    def __init__(self, address: str) -> None:
        library = _load_client_library()
        self._engine = Engine(library, thread_count=1)
        self._handle = library.functions.CreateClient(address.encode())
        weakref.finalize(self, library.functions.DeleteClient, self._handle)

    def bind(self, plan: Plan, request: Request | ArrowTable) -> Job:
        bound_request = BoundRequest(self._engine, plan, request)
        self._engine.library.functions.BindJobToClient(bound_request.handle, self._handle)
        return Job(bound_request.run, bound_request.compute_output)
