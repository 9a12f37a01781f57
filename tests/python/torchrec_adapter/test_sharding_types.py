"""Each sharding type, alone and combined, against the unsharded collection on two hosts."""

from itertools import combinations

import pytest

pytest.importorskip("torchrec")

import sparseprep as sp
from sparseprep.torchrec import Adapter
from torchrec_adapter.ranks import (
    ROW_WISE,
    Table,
    check_training,
    define_ranks_fixture,
    shard_tables,
)

four_ranks = define_ranks_fixture(4)

SHARDINGS = {
    "row_wise": (),
    "table_wise": (3,),
    "column_wise": ([2, 1],),
    "table_column_wise": ([0, 1],),
    "table_row_wise": (1,),
    "grid_shard": ([0, 1],),
    "data_parallel": (),
}
# TorchRec splits a grid into blocks of 128 columns.
GRID_DIM = 256


def train_with_and_without_dedup(address, tables, **options):
    models = shard_tables(tables, **options)
    check_training(address, models, Adapter(models[0]), tables, ["result", "kjt"])
    if any(table.sharding[0] == "grid_shard" for table in tables.values()):
        with pytest.raises(sp.InvalidInput, match="is a grid"):
            Adapter(models[0], dedup=True)
    else:
        check_training(address, models, Adapter(models[0], dedup=True), tables, ["kjt", "result"])


@pytest.mark.parametrize("pooling", ["SUM", "MEAN"])
@pytest.mark.parametrize(
    "sharding_types", [*combinations(SHARDINGS, 1), *combinations(SHARDINGS, 2)], ids="+".join
)
def test_sharding_types_alone_and_in_pairs(four_ranks, server, sharding_types, pooling):
    tables = {
        name: Table(
            (name, *SHARDINGS[name]),
            [f"{name}_feature", "shared"],
            pooling,
            dim=GRID_DIM if name == "grid_shard" else 8,
        )
        for name in sharding_types
    }
    four_ranks(train_with_and_without_dedup, server.listen, tables)


EVERY_TYPE = {
    "rows": Table(ROW_WISE, ["a", "both"], "MEAN"),
    "rows_too": Table(ROW_WISE, ["both"], dim=4),
    "table": Table(("table_wise", 3), ["c", "whole"], "MEAN"),
    "table_too": Table(("table_wise", 0), ["d"]),
    "second_host": Table(("table_row_wise", 1), ["e", "f"], "MEAN"),
    "first_host": Table(("table_row_wise", 0), ["g"]),
    "columns": Table(("column_wise", [2, 1]), ["h", "whole"], row_count=50, dim=16),
    "replicated": Table(("data_parallel",), ["i", "k", "whole"], "MEAN"),
    "replicated_too": Table(("data_parallel",), ["l"], dim=4),
}
GRID = {"grid": Table(("grid_shard", [0, 1]), ["j"], "MEAN", dim=GRID_DIM)}


@pytest.mark.parametrize("tables", [EVERY_TYPE, EVERY_TYPE | GRID], ids=["no_grid", "grid"])
def test_all_sharding_types_and_poolings_in_one_model(four_ranks, server, tables):
    four_ranks(train_with_and_without_dedup, server.listen, tables)


def test_table_with_fewer_rows_than_ranks(four_ranks, server):
    tables = {"tiny": Table(ROW_WISE, ["a"], row_count=3), "other": Table(ROW_WISE, ["b"])}
    four_ranks(train_with_and_without_dedup, server.listen, tables)


@pytest.mark.parametrize(
    "sharding",
    [("row_wise", None, None, 5), ("row_wise", ([7, 0, 90, 3], "cpu"))],
    ids=["buckets", "empty_shard"],
)
def test_uneven_shards(four_ranks, server, sharding):
    tables = {
        "uneven": Table(sharding, ["a", "shared"], "MEAN", row_count=100),
        "even": Table(ROW_WISE, ["b", "shared"], row_count=100),
    }
    four_ranks(train_with_and_without_dedup, server.listen, tables)
