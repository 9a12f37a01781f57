"""Fixtures of the server tests."""

import pytest


@pytest.fixture(scope="session")
def pb(generated_stubs):
    """The generated message classes."""
    return generated_stubs.pb
