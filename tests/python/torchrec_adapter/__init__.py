"""Tests of `sparseprep.torchrec`."""
