"""The `unique` section: the distinct ids of histories, and each id's index among them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch
from numpy.typing import NDArray

import sparseprep as sp
from bench import results
from bench.backends import Backends
from bench.job import MismatchError
from bench.results import Measurement
from bench.section import Cases, Context
from bench.timing import TimingOptions, create_candidate, find_fastest, measure_by_name
from bench.workloads import Rng

_Ids = NDArray[np.int64]
# Takes the ids, and returns the distinct ids and the indices as anything that NumPy can convert.
_Factorizer = Callable[[_Ids], tuple[Any, Any]]

# A batch of MLPerf's DLRMv4 has about as many ids, of which 2.4% are distinct.
_SAMPLE_COUNT, _HISTORY_LENGTH = 1024, 2627
_ID_COUNT = _SAMPLE_COUNT * _HISTORY_LENGTH
_TABLE_ROW_COUNT = 10**9
_DISTINCT_FRACTIONS = (0.024, 0.58)
_INPUT_COUNT = 2


def _factorize_by_arrow(ids: _Ids) -> tuple[Any, Any]:
    encoded = pa.array(ids).dictionary_encode()
    return encoded.dictionary, encoded.indices


def _factorize_by_pandas(ids: _Ids, size_hint: int | None = None) -> tuple[Any, Any]:
    indices, distinct_ids = pd.factorize(ids, size_hint=size_hint)
    return distinct_ids, indices


def _factorize_by_polars_replace(ids: _Ids) -> tuple[Any, Any]:
    """On this data it is faster than a join."""
    series = pl.Series(ids)
    distinct_ids = series.unique()
    indices = pl.int_range(len(distinct_ids), dtype=pl.UInt32, eager=True)
    return distinct_ids, series.replace_strict(distinct_ids, indices)


def _factorize_by_polars_rank(ids: _Ids) -> tuple[Any, Any]:
    series = pl.Series(ids)
    return series.unique().sort(), series.rank("dense") - 1


def _factorize_by_torch(ids: _Ids) -> tuple[Any, Any]:
    distinct_ids, indices = torch.unique(torch.from_numpy(ids), sorted=False, return_inverse=True)
    return distinct_ids, indices


def _bind_engine(engine: sp.Engine) -> _Factorizer:
    plan, lengths = sp.Plan().unique(), np.full(_SAMPLE_COUNT, _HISTORY_LENGTH, np.int32)

    def factorize(ids: _Ids) -> tuple[Any, Any]:
        result = engine.process(plan, sp.Batch(["history"], lengths, ids))
        return result.stored_values, result.stored_reverse_indices

    return factorize


def _generate_histories(rng: Rng, distinct_ids: _Ids) -> list[_Ids]:
    """Uses every distinct id. The repeats are uniform, which favors no cache."""
    repeats = rng.choice(distinct_ids, _ID_COUNT - len(distinct_ids))
    ids = np.concatenate([distinct_ids, repeats])
    return [rng.permutation(ids) for _ in range(_INPUT_COUNT)]


def _check_factorizer(name: str, factorize: _Factorizer, ids: _Ids, distinct_count: int) -> None:
    distinct_ids, indices = map(np.asarray, factorize(ids))
    if len(distinct_ids) != distinct_count:
        raise MismatchError(f"{name} kept {len(distinct_ids)} ids; expected {distinct_count}")
    if not np.array_equal(distinct_ids[indices], ids):
        raise MismatchError(f"the indices of {name} do not restore the ids")


def _compare_libraries(
    backends: Backends, distinct_fraction: float, name: str, timing_options: TimingOptions
) -> list[Measurement]:
    rng, distinct_count = np.random.default_rng(0), round(distinct_fraction * _ID_COUNT)
    inputs = _generate_histories(rng, rng.choice(_TABLE_ROW_COUNT, distinct_count, replace=False))
    baselines: dict[str, _Factorizer] = {
        "Arrow dictionary_encode": _factorize_by_arrow,
        "pandas factorize": _factorize_by_pandas,
        "pandas factorize, given the count": partial(
            _factorize_by_pandas, size_hint=distinct_count
        ),
        "Polars unique, replace_strict": _factorize_by_polars_replace,
        "Polars unique, dense rank": _factorize_by_polars_rank,
        "torch unique": _factorize_by_torch,
    }
    engines = {
        results.ENGINE: _bind_engine(backends.engine),
        results.ENGINE_TWO_THREADS: _bind_engine(backends.two_thread_engine),
    }
    for variant, factorize in (engines | baselines).items():
        _check_factorizer(variant, factorize, inputs[0], distinct_count)
    peers = {variant: create_candidate(run, inputs) for variant, run in baselines.items()}
    fastest = find_fastest(peers, timing_options)
    candidates = {variant: create_candidate(run, inputs) for variant, run in engines.items()}
    seconds = measure_by_name(candidates | {results.BASELINE: peers[fastest]}, timing_options)
    return [Measurement(name, seconds, fastest)]


def build_cases(context: Context) -> Cases:
    return {
        f"unique: {100 * fraction:g}% distinct": partial(
            _compare_libraries, context.backends, fraction
        )
        for fraction in _DISTINCT_FRACTIONS
    }
