"""Gathers ranges of an array, reading consecutive ranges as one run."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparseprep._convert import Integers

# Slicing one run in Python costs about as much as gathering this many elements by index.
_ELEMENTS_PER_RUN = 64


class Runs:
    """The runs of consecutive integers in `indices`.

    Attributes:
        starts: The first integer of each run.
        ends: The last integer of each run, plus 1.
    """

    def __init__(self, indices: Integers) -> None:
        is_boundary = np.ones(len(indices) + 1, bool)
        is_boundary[1:-1] = indices[1:] != indices[:-1] + 1
        self.starts = indices[is_boundary[:-1]]
        self.ends = indices[is_boundary[1:]] + 1

    def gather_ranges(self, array: NDArray[Any], offsets: Integers) -> NDArray[Any]:
        """Concatenates `array[offsets[i]:offsets[i + 1]]` for each index i.

        There must be an index. A single run is returned as a view.
        """
        starts, ends = offsets[self.starts], offsets[self.ends]
        if len(starts) == 1:
            return array[starts[0] : ends[0]]
        sizes = ends - starts
        output_ends = sizes.cumsum()
        if output_ends[-1] < len(sizes) * _ELEMENTS_PER_RUN:
            indices: Integers = (ends - output_ends).repeat(sizes) + np.arange(output_ends[-1])
            return array.take(indices, axis=0)
        runs = zip(starts.tolist(), ends.tolist(), strict=True)
        return np.concatenate([array[start:end] for start, end in runs])
