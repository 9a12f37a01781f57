"""scikit-build-core, except that it builds the client alone if CMake cannot configure the project.

Its own `if.failed` override would also hide a compile error. The config setting
`wheel.cmake=true` disables the fallback.
"""

import re
import sys
import tempfile
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403
from scikit_build_core.errors import NotFoundError
from wheel.wheelfile import WheelFile

# The dependencies are known only after the build. Without this hook, pip reads them from the wheel.
del globals()["prepare_metadata_for_build_wheel"]

_CLIENT_ONLY_SETTINGS = {"wheel.cmake": "false", "wheel.py-api": "py3"}


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    wheel_name: str
    with tempfile.TemporaryDirectory() as temporary_directory:
        settings = {"build-dir": temporary_directory, **(config_settings or {})}
        try:
            wheel_name = build.build_wheel(wheel_directory, settings, metadata_directory)
        except (SystemExit, NotFoundError):
            # CMake writes this file only after it has found the compiler and every package.
            configured = Path(str(settings["build-dir"]), "cmake_install.cmake").exists()
            if configured or "wheel.cmake" in settings:
                raise
            print("Cannot configure the server. Building the client alone.", file=sys.stderr)
            wheel_name = build.build_wheel(wheel_directory, settings | _CLIENT_ONLY_SETTINGS)
            _remove_native_dependency(Path(wheel_directory, wheel_name))
    return wheel_name


def _remove_native_dependency(wheel: Path) -> None:
    """nanobind-backend does not exist for every Linux that the client runs on, such as Alpine."""
    with WheelFile(wheel) as source:
        members = [(info, source.read(info)) for info in source.infolist()]
    with WheelFile(wheel, "w") as target:  # It writes a new RECORD.
        for info, contents in members:
            if info.filename.endswith(".dist-info/METADATA"):
                contents = re.sub(rb"Requires-Dist: nanobind-backend.*\n", b"", contents)
            if info.filename != target.record_path:
                target.writestr(info, contents)
