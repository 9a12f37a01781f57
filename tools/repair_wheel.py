"""Turns a wheel that was built on deploy/toolchain.yml into a self-contained manylinux wheel.

Usage: repair_wheel.py WHEEL TOOLCHAIN_DIRECTORY OUTPUT_DIRECTORY
"""

import importlib.metadata
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from private_libraries import bundle_libraries

PLATFORM = "manylinux_2_28_x86_64"
MAX_WHEEL_BYTES = 40_000_000

# The binaries contain code from the headers of these packages.
_CONDA_HEADER_PACKAGES = ("cli11", "fmt", "nlohmann_json", "spdlog", "xxhash")
_PYTHON_HEADER_PACKAGES = ("nanobind", "numpy")
_GPL_3 = Path("/usr/share/common-licenses/GPL-3")


def repair_wheel(wheel: Path, toolchain: Path, output_directory: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        _run_module("wheel", "unpack", "--dest", work_directory, wheel)
        [root] = work_directory.iterdir()
        package = root / "sparseprep"
        binaries = [package / "_native.abi3.so", package / "_server/bin/sparseprep"]
        libraries = bundle_libraries(binaries, toolchain, package / "_server/lib")

        [licenses] = root.glob("*.dist-info/licenses")
        _copy_conda_licenses(toolchain, libraries, licenses)
        _copy_python_licenses(licenses)

        _run_module("wheel", "pack", "--dest-dir", work_directory, root)
        # With nothing left to copy, this checks the wheel against the policy and sets its tag.
        options = ("--plat", PLATFORM, "--only-plat", "--wheel-dir", work_directory / "repaired")
        _run_module("auditwheel", "repair", *options, work_directory / wheel.name)
        [repaired] = (work_directory / "repaired").iterdir()
        if (size := repaired.stat().st_size) >= MAX_WHEEL_BYTES:
            sys.exit(f"{repaired.name} has {size} bytes; the limit is {MAX_WHEEL_BYTES}")
        output_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(repaired, output_directory)


def _run_module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True, stdout=subprocess.DEVNULL)


def _copy_conda_licenses(toolchain: Path, libraries: Sequence[Path], licenses: Path) -> None:
    bundled_files = {str(library.relative_to(toolchain)) for library in libraries}
    for record in toolchain.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if package["name"] in _CONDA_HEADER_PACKAGES or bundled_files & set(package["files"]):
            destination = licenses / f"{package['name']}-{package['version']}"
            if package["name"] in ("libgcc", "libstdcxx"):
                # GCC's packages have the runtime exception, but not the license that this amends.
                shutil.copytree(toolchain / "share/licenses/libstdc++", destination)
                shutil.copy(_GPL_3, destination)
            else:
                source = Path(package["extracted_package_dir"], "info/licenses")
                shutil.copytree(source, destination)


def _copy_python_licenses(licenses: Path) -> None:
    for name in _PYTHON_HEADER_PACKAGES:
        files = importlib.metadata.files(name) or []
        candidates = [file for file in files if file.match("LICENSE*")]
        in_metadata = [file for file in candidates if file.parts[0].endswith(".dist-info")]
        (licenses / name).mkdir()
        shutil.copy(min(in_metadata, key=lambda file: len(file.parts)).locate(), licenses / name)


if __name__ == "__main__":
    repair_wheel(*(Path(argument).resolve() for argument in sys.argv[1:]))
