#!/usr/bin/env python3
"""The wheel's `sparseprep` command, which replaces itself with the bundled executable.

pip installs commands at a varying distance from the package, so no RPATH could reach its libraries.
This script does not import the package, because NumPy and grpcio load slowly.
"""

import importlib.util
import os
import signal
import sys
from pathlib import Path

spec = importlib.util.find_spec("sparseprep")
if not spec or not spec.origin:
    sys.exit(f"sparseprep: {sys.executable} cannot find the sparseprep package; set PYTHONPATH")

# Python ignores these signals, and the executable would inherit that.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
executable = Path(spec.origin).parent / "_server/bin/sparseprep"
try:
    os.execv(executable, ["sparseprep", *sys.argv[1:]])
except OSError as error:  # For example, PYTHONPATH names a checkout.
    sys.exit(f"sparseprep: cannot run {executable}: {error.strerror}")
