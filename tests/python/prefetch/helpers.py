"""Inputs and accessors that the tests of `Client.map` share."""

import threading

import numpy as np

import sparseprep as sp

PLAN = sp.Plan()

# A result with this many ids stays in shared memory.
LARGE_ID_COUNT = 2**17


def make_batch(number, id_count=3):
    return sp.Batch(["a"], [id_count], np.full(id_count, number))


def get_id(result):
    assert result.values.min() == result.values.max()
    return int(result.values[0])


def list_map_threads():
    return [thread for thread in threading.enumerate() if thread.name == "sparseprep-map"]
