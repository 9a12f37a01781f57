"""Checks that an installed wheel shares no symbol with torch, pyarrow or grpcio."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGE = Path(importlib.util.find_spec("sparseprep").origin).parent
MODULE = PACKAGE / "_native.abi3.so"
SYSTEM_LIBRARY = re.compile(r"(ld-linux-x86-64|lib(c|dl|gcc_s|m|pthread|rt))\.so\.\d+")

# RTLD_GLOBAL makes every symbol of every module a candidate for interposition. The module is
# loaded by its path, because importing the package would load grpcio first.
PRELUDE = f"""
import importlib.util, os, sys
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
def load_module():
    spec = importlib.util.spec_from_file_location("sparseprep._native", {str(MODULE)!r})
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
"""
IMPORT_OTHERS = "import torch, pyarrow, pyarrow.flight, grpc\n"
WORKLOAD = """
import sparseprep as sp
from sparseprep import _native
batch = sp.Batch(["a"], [1000] * 1000, torch.arange(1_000_000))
plan = sp.Plan({"a": 1_000_000}).partition(2)
for preprocessor in sp.Engine(threads=2), sp.Client.local():
    with preprocessor:
        assert preprocessor.process(plan, batch)[1].values.tolist() == list(range(500_000))
assert pyarrow.array([1, 2]).sum().as_py() == torch.tensor([1, 2]).sum() == 3
"""


def run_command(*command, env=None):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=env).stdout


def list_exports(file):
    symbols = run_command("nm", "--dynamic", "--defined-only", file)
    return re.findall(r"^\w+ [^A] (\S+)$", symbols, re.MULTILINE)


def check_exports():
    assert list_exports(MODULE) == ["PyInit__native"]
    libraries = list((PACKAGE / "_server/lib").iterdir())
    assert libraries
    for library in libraries:
        public_names = [
            name for name in list_exports(library) if not name.startswith("sparseprep_")
        ]
        assert not public_names, (library, public_names)


def check_dependencies():
    for file in MODULE, PACKAGE / "_server/bin/sparseprep":
        for name, path in re.findall(r"(\S+) => (\S+)", run_command("ldd", file)):
            assert path.startswith(str(PACKAGE)) or SYSTEM_LIBRARY.fullmatch(name), (name, path)


def check_bindings(imports):
    """Runs the workload, and inspects each symbol that the loader binds to or from the package."""
    with tempfile.TemporaryDirectory() as directory:
        env = os.environ | {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": f"{directory}/log"}
        run_command(sys.executable, "-c", PRELUDE + imports + WORKLOAD, env=env)
        log = "".join(file.read_text() for file in Path(directory).iterdir())
    bindings = re.findall(r"binding file (\S+) \[0\] to (\S+) \[0\]: \w+ symbol `(\S+)'", log)
    assert any(source == str(MODULE) for source, _, _ in bindings)
    for source, target, symbol in bindings:
        # The server's process is logged too, under its argv[0], which is in the package.
        if source.startswith(str(PACKAGE)) != target.startswith(str(PACKAGE)):
            other_file = Path(target if source.startswith(str(PACKAGE)) else source)
            is_system = (
                SYSTEM_LIBRARY.fullmatch(other_file.name) or str(other_file) == sys.executable
            )
            assert is_system, (source, target, symbol)


check_exports()
check_dependencies()
check_bindings("load_module()\n" + IMPORT_OTHERS)
check_bindings(IMPORT_OTHERS + "load_module()\n")
