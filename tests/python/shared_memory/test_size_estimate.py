"""The size of a result's segment, when the fan-out or the width of the result varies."""

import numpy as np
import pytest

import harness
import sparseprep as sp
from sparseprep._shared_memory._size_estimate import ResultSizeEstimate


def count_inline_reply_bytes(server):
    return harness.scrape_metrics(server)['sparseprep_bytes_total{direction="out",path="grpc"}']


def test_results_stay_in_shared_memory_when_the_fan_out_varies(unix_server):
    ids = np.arange(1000) << 32

    def expand(sample_count):
        batch = sp.Batch(["a"], [ids.size], ids, strides=[1], batch_size=sample_count)
        result = client.process(sp.Plan().expand(), batch)
        assert np.array_equal(result.values, np.tile(ids, sample_count))

    with sp.Client(unix_server.listen) as client:
        expand(500)
        bytes_before = count_inline_reply_bytes(unix_server)
        for sample_count in (1, 500, 3, 40, 900, 2, 700):
            expand(sample_count)
    assert count_inline_reply_bytes(unix_server) - bytes_before < 16_000


def test_a_small_requests_fan_out_does_not_apply_to_a_large_request():
    estimate = ResultSizeEstimate().add_result(10, 10_000).add_result(10**6, 2 * 10**6)
    assert estimate.estimate_ratio(10**6) == 2
    assert estimate.estimate_ratio(10) == pytest.approx(1000, rel=0.05)


def test_a_peak_expires():
    estimate = ResultSizeEstimate().add_result(10, 10_000)
    for _ in range(500):
        estimate = estimate.add_result(10, 20)
    assert estimate.estimate_ratio(10) == 2
