"""The process settings under which the baselines are fastest, and a description of the machine."""

import ctypes
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

CORE_COUNT = len(os.sched_getaffinity(0))

_PACKAGES = ("fbgemm-gpu-cpu", "torch", "torchrec", "numpy", "pandas", "polars", "pyarrow")
_LIBRARY_VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
    # Polars and Arrow keep their freed memory, and so incur no page faults.
    "_RJEM_MALLOC_CONF": "dirty_decay_ms:-1,muzzy_decay_ms:-1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_libc = ctypes.CDLL(None)


def configure_libraries() -> None:
    """Limits the baselines to one thread. Call it before importing torch, Polars or pyarrow."""
    os.environ.update(_LIBRARY_VARIABLES)
    disable_heap_trimming()


def disable_heap_trimming() -> None:
    """Keeps freed blocks in the process, so that large allocations incur no page faults."""
    _libc.mallopt(_M_MMAP_MAX, 0)
    _libc.mallopt(_M_TRIM_THRESHOLD, -1)


def release_heap() -> None:
    _libc.malloc_trim(0)


def get_server_path() -> Path:
    return Path(os.environ.setdefault("SPARSEPREP_BIN", "build/release/bin/sparseprep")).absolute()


def get_library_path(name: str) -> Path:
    return get_server_path().parent.parent / "lib" / f"libsparseprep_bench_{name}.so"


def describe_environment(vector_target: str, seed: int) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "CPU": f"{model[1] if model else platform.machine()}, {CORE_COUNT} cores",
        "vector target": vector_target,
        "glibc": platform.libc_ver()[1],
        "Python": platform.python_version(),
        **{package: version(package) for package in _PACKAGES},
        "seed": str(seed),
    }
