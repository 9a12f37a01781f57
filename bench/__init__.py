"""Benchmarks sparseprep against baseline implementations and a memory copy, in one process."""
