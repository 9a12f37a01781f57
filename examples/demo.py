"""Sends a training step's logged columns through a server, and prints the resulting shards."""

import statistics
import time
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import sparseprep as sp

TABLE_COUNT = 8
SAMPLE_COUNT = 1024
SHARD_COUNT = 8
MAX_HISTORY_LENGTH = 100
CALL_COUNT = 20
BAR_WIDTH = 30
EXAMPLE_WIDTH = 44

COUNTRIES = ["BR", "DE", "IN", "JP", "US"]
PRICE_BOUNDARIES = [1, 2, 5, 10, 20, 50, 100]


class Key(NamedTuple):
    feature: sp.Feature
    table_row_count: int


HASHED_KEYS = {
    "history": Key(sp.Text(), 40_000_000),
    "query": Key(sp.Text(separator=" "), 3_000_000),
    "user": Key(sp.Text(), 40_000_000),
    "site": Key(sp.Hex(), 1_000_000),
    "user_site": Key(sp.Cross(["user", "site"]), 40_000_000),
}
KEYS = {
    **HASHED_KEYS,
    # The last row is for the countries that are not listed.
    "country": Key(sp.Vocabulary(COUNTRIES), len(COUNTRIES) + 1),
    "price": Key(sp.Buckets(PRICE_BOUNDARIES), len(PRICE_BOUNDARIES) + 1),
}


def generate_names(rng: np.random.Generator, prefix: str, count: int) -> pa.Array:
    numbers = pa.array(rng.integers(10**6, size=count))
    return pc.binary_join_element_wise(prefix, numbers.cast(pa.string()), "_")


def generate_lists(rng: np.random.Generator, prefix: str, mean_length: int) -> pa.Array:
    offsets = np.append(0, rng.geometric(1 / mean_length, SAMPLE_COUNT).cumsum())
    return pa.ListArray.from_arrays(offsets, generate_names(rng, prefix, offsets[-1]))


def generate_table(rng: np.random.Generator) -> pa.Table:
    sites = rng.bytes(4 * SAMPLE_COUNT).hex(" ", 4).split()
    columns = {
        "history": generate_lists(rng, "item", mean_length=80),
        "query": pc.binary_join(generate_lists(rng, "word", mean_length=4), " "),
        "user": generate_names(rng, "user", SAMPLE_COUNT),
        "site": pa.array(sites, mask=rng.random(SAMPLE_COUNT) < 0.05),
        "country": rng.choice([*COUNTRIES, "NZ"], SAMPLE_COUNT),
        "price": rng.lognormal(2, 1, SAMPLE_COUNT).round(2),
    }
    return pa.table(columns)


def create_plan() -> sp.Plan:
    return (
        sp.Plan({name: key.table_row_count for name, key in KEYS.items()})
        .extract({name: key.feature for name, key in KEYS.items()})
        .merge()
        .truncate(MAX_HISTORY_LENGTH, keep="last")
        .hash(keys=HASHED_KEYS)
        .partition(SHARD_COUNT)
    )


def format_bar(fraction: float) -> str:
    return "#" * round(BAR_WIDTH * fraction)


def print_input(tables: list[pa.Table]) -> None:
    megabytes = sum(table.nbytes for table in tables) / 1e6
    print(f"\nIn: {len(tables)} tables of {SAMPLE_COUNT:,} samples, {megabytes:.1f} MB\n")
    print(f"  {'column':<10}first value")
    for name, value in tables[0].slice(0, 1).to_pylist()[0].items():
        text = repr(value)
        print(f"  {name:<10}{text[:EXAMPLE_WIDTH]}{'...' if len(text) > EXAMPLE_WIDTH else ''}")


def print_keys(health: sp.Health) -> None:
    print(f"\nPlan: extract ids, merge, truncate, hash, partition into {SHARD_COUNT} shards\n")
    print(f"  {'key':<10}{'feature':<11}{'table rows':>11}{'ids':>9}  other counts")
    for name, key in KEYS.items():
        counts = health.keys[name]
        causes = {
            "null": counts.nulls,
            "unknown": counts.unknown_tokens,
            "truncated": counts.ids_truncated,
        }
        remarks = ", ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
        sizes = f"{key.table_row_count:>11,}{counts.ids:>9,}"
        print(f"  {name:<10}{type(key.feature).__name__:<11}{sizes}  {remarks}".rstrip())


def print_shards(shards: sp.Result) -> None:
    sample_count, id_count = shards[0].batch_size, shards.values.size
    print(f"\nOut: {len(shards)} shards of {sample_count:,} samples, {id_count:,} ids\n")
    print(f"  {'shard':<6}{'ids':>9}{'share':>8}  first ids, local to the shard")
    for index, shard in enumerate(shards):
        size = shard.values.size
        print(f"  {index:<6}{size:>9,}{size / id_count:>8.1%}  {shard.values[:4].tolist()}")


def print_timings(call_timings: list[dict[str, float]], id_count: int) -> None:
    print(f"\nTime: medians of {len(call_timings)} calls\n")
    round_trip_seconds = statistics.median(sum(timings.values()) for timings in call_timings)
    for stage in call_timings[0]:
        seconds = statistics.median(timings[stage] for timings in call_timings)
        bar = format_bar(seconds / round_trip_seconds)
        print(f"  {stage:<17}{seconds * 1e3:>8.3f} ms  {bar}".rstrip())
    throughput = f"{id_count / round_trip_seconds / 1e6:,.0f} million ids per second"
    print(f"  {'round trip':<17}{round_trip_seconds * 1e3:>8.3f} ms  {throughput}")


def main() -> None:
    rng = np.random.default_rng(0)
    tables = [generate_table(rng) for _ in range(TABLE_COUNT)]
    plan = create_plan()

    with sp.Client.local() as client:
        server = client.describe()
        cpu = server.devices[0]
        print(f"sparseprep {server.version} on {cpu.threads} threads, {cpu.vector_target}")
        print_input(tables)
        shards = client.process(plan, tables, key_health=True)
        print_keys(shards.health)
        print_shards(shards)

        call_timings = []
        for _ in range(CALL_COUNT):
            start = time.perf_counter()
            timings = client.process(plan, tables).timings
            overhead_seconds = time.perf_counter() - start - sum(timings.values())
            call_timings.append({**timings, "wire and client": overhead_seconds})
        print_timings(call_timings, shards.values.size)


if __name__ == "__main__":
    main()
