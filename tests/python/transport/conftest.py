"""Fixtures of the transport tests."""

import pytest

from sparseprep._transport._call import Call


@pytest.fixture
def retry_delays(monkeypatch):
    """Records each retry delay in seconds, instead of sleeping."""
    seconds = []
    monkeypatch.setattr(Call, "sleep", lambda _, delay: seconds.append(delay))
    return seconds
