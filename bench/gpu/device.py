"""Runs the engine on a GPU, through bench/gpu/device_library.cc."""

import ctypes
import weakref
from ctypes import c_bool, c_double, c_int, c_int64, c_void_p
from typing import Any

from bench.engine import BoundRequest, Engine, Library
from bench.job import Job, Plan
from bench.workloads import Request

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "CreateDeviceEngine": (c_void_p, c_bool, c_int, c_bool),
    "BindJobToDevice": (None, c_void_p, c_void_p),
    "GetLastReport": (None, c_void_p),
}


class Report(ctypes.Structure):
    _fields_ = (
        ("bytes_to_device", c_int64),
        ("bytes_from_device", c_int64),
        ("kernel_seconds", c_double),
    )


class DeviceEngine:
    """A GPU backend. Its jobs are thread-safe, and fail rather than fall back to the CPU."""

    def __init__(
        self, library: Library, on_host: bool, thread_count: int, force_sort: bool
    ) -> None:
        library.declare_functions(_SIGNATURES)
        self._library = library
        self._handle = library.call_checked(
            library.functions.CreateDeviceEngine, on_host, thread_count, force_sort
        )
        weakref.finalize(self, library.functions.DeleteEngine, self._handle)

    def bind(self, plan: Plan, request: Request) -> Job:
        bound_request = BoundRequest(Engine(self._library, thread_count=1), plan, request)
        self._library.functions.BindJobToDevice(bound_request.handle, self._handle)
        return Job(bound_request.run, bound_request.compute_output)

    def run_with_report(self, job: Job) -> Report:
        """Runs `job`, and returns its transfer sizes and kernel time."""
        job.run()
        report = Report()
        self._library.functions.GetLastReport(ctypes.byref(report))
        return report
