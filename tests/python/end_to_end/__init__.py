"""Tests of results on reference data, and of the examples in the docs."""
