"""Hands the columns of pyarrow, pandas and Polars tables to the native module."""
