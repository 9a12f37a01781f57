"""Tests of the package's public classes."""
