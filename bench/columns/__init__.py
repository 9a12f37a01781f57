"""The `columns` section: from logged columns to shards, against Polars and FBGEMM."""
