"""Packages a build as a self-contained directory that checks and times a GPU on another machine."""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

_MAX_BUNDLE_BYTES = 45_000_000
_ROOT = Path(__file__).resolve().parents[2]
_BINARIES = ("bin/sparseprep", "bin/sparseprep_gpu_test", "lib/libsparseprep_bench_device.so")
_SOURCES = (
    "tests/conformance/*.jsonl",
    *(f"bench/{name}.py" for name in ("__init__", "engine", "job", "workloads")),
    "bench/gpu/*.py",
)
# glibc is not bundled: the driver and PyTorch run in the same process and need the host's glibc.
_SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread)\.so")


def _find_libraries(program: Path) -> dict[str, Path]:
    listing = subprocess.check_output(["ldd", program], text=True)
    return {
        f"lib/{name}": Path(path)
        for name, path in re.findall(r"(\S+) => (.+) \(0x", listing)
        if not _SYSTEM_LIBRARIES.match(name)
    }


def _create_bundle(build: Path, bundle: Path) -> None:
    binaries = {name: build / name for name in _BINARIES}
    for name in _BINARIES:
        binaries |= _find_libraries(build / name)
    sources = {
        str(path.relative_to(_ROOT)): path for pattern in _SOURCES for path in _ROOT.glob(pattern)
    }
    for name, path in {**binaries, **sources, "run.py": _ROOT / "bench/gpu/run.py"}.items():
        (bundle / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, bundle / name)
    subprocess.check_call(["strip", *(bundle / name for name in binaries)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "build", type=Path, help="the build directory; gpu-bundle is created beside it"
    )
    parser.add_argument("--rehearse", action="store_true", help="accept a build without kernels")
    arguments = parser.parse_args()
    has_kernels = b".nv_fatbin" in (arguments.build / "bin/sparseprep").read_bytes()
    if not has_kernels and not arguments.rehearse:
        sys.exit(f"{arguments.build} has no CUDA kernels; delete it, and put nvcc on PATH")

    bundle = arguments.build.parent / "gpu-bundle"
    shutil.rmtree(bundle, ignore_errors=True)
    _create_bundle(arguments.build, bundle)
    size = sum(path.stat().st_size for path in bundle.rglob("*"))
    if size >= _MAX_BUNDLE_BYTES:
        sys.exit(
            f"{bundle} has {size / 1e6:.1f} MB; it must be under {_MAX_BUNDLE_BYTES / 1e6:.0f}"
        )
    print(f"{bundle} has {size / 1e6:.1f} MB. Copy it to a machine with a GPU, and run its run.py.")


if __name__ == "__main__":
    main()
