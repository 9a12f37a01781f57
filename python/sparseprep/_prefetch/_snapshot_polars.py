"""Copies the rows of a Polars slice without the rest of its parent.

`clone` shares buffers, which may wrap NumPy memory, and pickling writes all of the parent's nested
strings.
"""

from typing import Any

import numpy as np
import polars as pl


def copy_data(data: Any) -> Any:
    """Takes a series or a data frame."""
    if isinstance(data, pl.Series):
        return _copy_series(data)
    # Copying several columns or chunks together uses Polars' thread pool, which hangs after a fork.
    return pl.DataFrame(list(map(_copy_series, data))) if data.width else data


def _copy_series(series: Any) -> Any:
    if series.dtype == pl.Object:
        raise TypeError(f"column {series.name!r} contains Python objects")
    # `gather` drops the list elements outside the slice. Writing the oldest IPC format, which has
    # no string views, drops the strings outside it.
    compact = series.gather(np.arange(len(series))).rechunk()
    stream = compact.to_frame().write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
    return pl.read_ipc_stream(stream.getvalue()).to_series()
