"""Baseline implementations of each plan, built from other libraries' operators.

The comparison favors the baselines: everything that depends only on the plan, the batch sizes or
the strides is computed before the timing starts, as are the concatenated lengths of a merge and the
row map of a standalone expansion. sparseprep's time includes all of that work.
"""
