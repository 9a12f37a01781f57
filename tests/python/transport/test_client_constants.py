"""The shared-memory limits that are too expensive to reach in a test are equal in both clients."""

import re

import numpy as np
import pytest

import sparseprep as sp
from harness import ROOT, TIMEOUT_SECONDS
from sparseprep._shared_memory import _pool
from sparseprep._transport import _shared_memory_transport


def read_cpp_constant(name):
    """Parses a definition of the form `name = 48;` or `name = size_t{12} << 30;`."""
    source = "".join(path.read_text() for path in (ROOT / "service/client").glob("*.cc"))
    ((value, shift),) = re.findall(rf"\b{name} = (?:size_t{{)?(\d+)(?:}} << (\d+))?;", source)
    return int(value) << int(shift or 0)


@pytest.mark.parametrize(
    ("cpp_name", "python_value"),
    [
        ("kMaxSegmentCount", _pool._MAX_SEGMENTS),
        ("kMaxPoolBytes", _pool._MAX_POOL_BYTES),
        ("kMaxTripleHeadroomBytes", _pool._MAX_TRIPLE_HEADROOM_BYTES),
        ("kMaxIdleCalls", _pool._MAX_IDLE_CALLS),
        ("kMinZeroCopyBytes", _pool._MIN_ZERO_COPY_BYTES),
        ("kMaxRetainedBytes", _pool._MAX_EXPORTED_BYTES),
        ("kMinSharedBytes", _shared_memory_transport._MIN_SHARED_BYTES),
    ],
)
def test_constant_is_equal_in_both_clients(cpp_name, python_value):
    assert read_cpp_constant(cpp_name) == python_value


@pytest.mark.parametrize(("excess_bytes", "is_zero_copy"), [(0, True), (8, False)])
def test_zero_copy_ratio_is_equal_in_both_clients(
    unix_server, monkeypatch, excess_bytes, is_zero_copy
):
    monkeypatch.setattr(_pool, "_exported_bytes", {})  # Other tests may still hold results.
    result_bytes = _pool._MIN_ZERO_COPY_BYTES
    written_bytes = (
        result_bytes * read_cpp_constant("kMaxResidentBytesPerResultByte") + excess_bytes
    )
    with sp.Client(unix_server.listen) as client:
        pool = client._replicas.members[0].shared_memory._pool
        segment = pool.acquire("result", written_bytes, TIMEOUT_SECONDS)
        segment.written_bytes = written_bytes
        memory = pool.export_or_copy(segment, result_bytes, client._buffers)
        assert np.shares_memory(memory, segment.memory) == is_zero_copy
