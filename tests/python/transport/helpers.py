"""Inputs and servers that the retry and replica tests share."""

import numpy as np

import harness
import sparseprep as sp

SUCCESS_METRIC = 'sparseprep_requests_total{status="OK"}'
PLAN = sp.Plan()

# Too large for gRPC's own retry buffer. The shift makes each id need 8 bytes in every encoding.
LARGE_BATCH = sp.Batch(["a"], [200_000], np.arange(200_000) << 40)


def start_replica(address="127.0.0.1:0", *flags):
    return harness.start_server("--listen", address, "--metrics", "127.0.0.1:0", *flags)


def assert_echoes(client):
    assert client.process(PLAN, LARGE_BATCH)[0] == LARGE_BATCH
