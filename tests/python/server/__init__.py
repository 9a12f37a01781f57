"""Tests of the `sparseprep` executable."""
