"""Locates the compiled parts of this installation, which a client-only installation lacks."""

import importlib
import os
import shutil
import sys
from pathlib import Path
from types import ModuleType

from sparseprep._errors import Error

BUILD_PACKAGES = (
    "python3-dev pkgconf libgrpc++-dev libprotobuf-dev protobuf-compiler-grpc libcli11-dev "
    "libhwy-dev libspdlog-dev libtbb-dev libxxhash-dev nlohmann-json3-dev prometheus-cpp-dev"
)

_BUNDLED_EXECUTABLE = Path(__file__).parent / "_server/bin/sparseprep"
_NATIVE_MODULE = "sparseprep._native"
_INSTALL_INSTRUCTIONS = (
    "This installation of sparseprep has only the client. Install the wheel for x86-64 Linux that "
    "`./dev package` builds. Or, to build from source on Debian, install GCC 16, run "
    f"`apt install {BUILD_PACKAGES}`, and repeat your `pip install` with "
    "`--force-reinstall --no-deps --no-cache-dir --verbose`."
)


def find_executable() -> str:
    """Returns $SPARSEPREP_BIN, this installation's server, or the one on PATH, in that order."""
    found = (
        os.environ.get("SPARSEPREP_BIN")
        or shutil.which(_BUNDLED_EXECUTABLE)
        or shutil.which("sparseprep")
        or shutil.which("sparseprep", path=Path(sys.executable).parent)
    )
    if not found:
        raise Error(
            f"cannot find the sparseprep executable. {_INSTALL_INSTRUCTIONS} "
            "To use an executable that you already have, put it on PATH or set SPARSEPREP_BIN."
        )
    return os.fspath(found)


def load_native_module(user: str = "Engine") -> ModuleType:
    """`user` is what needs the module, for the error."""
    try:
        # Every request calls this, and import_module takes a lock even for a loaded module.
        return sys.modules.get(_NATIVE_MODULE) or importlib.import_module(_NATIVE_MODULE)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == _NATIVE_MODULE:
            raise Error(f"{user} needs {_NATIVE_MODULE}. {_INSTALL_INSTRUCTIONS}") from None
        raise Error(f"cannot load {_NATIVE_MODULE}: {error}") from error
