"""The lint step that enforces the order of the C++ layers."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "tools/check_layers.py"


@pytest.mark.parametrize(
    ("source", "header", "is_allowed"),
    [
        ("core/cpu/a.cc", "core/rows/b.h", True),
        ("core/cuda/kernels/a.h", "core/cuda/b.h", True),
        ("core/a.cc", "core/stages/b.h", True),
        ("service/codec/a.cc", "core/base/b.h", True),
        ("service/codec/a.cc", "sparseprep/engine.h", True),
        ("core/simd/a.h", "core/rows/b.h", False),
        ("core/include/sparseprep/a.h", "core/base/b.h", False),
        ("core/cpu/a.cc", "service/common/b.h", False),
        ("core/cpu/a.cc", "sparseprep/client.h", False),
        ("service/server/rpc/a.cc", "core/rows/b.h", False),
        ("service/codec/wire/a.cc", "service/codec/b.h", False),
        ("service/unlisted/a.cc", "core/base/b.h", False),
    ],
)
def test_only_earlier_layers_may_be_included(tmp_path, source, header, is_allowed):
    files = {source: f'#include "{header}"\n', "service/include/sparseprep/client.h": ""}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    process = subprocess.run([sys.executable, SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == (0 if is_allowed else 1)
    assert (source in process.stderr) != is_allowed
