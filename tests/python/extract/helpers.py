import numpy as np
import pyarrow as pa
import xxhash

import sparseprep as sp


def list_rows(result):
    """Returns every row's ids as unsigned numbers, key by key."""
    (batch,) = result
    ids = batch.values.astype(np.int64).view(np.uint64)
    return [row.tolist() for row in np.split(ids, batch.lengths.cumsum())[:-1]]


def extract_rows(client, feature, column):
    return list_rows(client.process(sp.Plan().extract({"x": feature}), pa.table({"x": column})))


def hash_text(text):
    return xxhash.xxh3_64_intdigest(text.encode())


def convert_rows(rows, convert):
    """Applies `convert` to each value of scalar or list rows, and omits nulls and empty strings."""
    lists = [row if isinstance(row, list) else [row] for row in rows]
    return [[convert(value) for value in row if value not in (None, "")] for row in lists]
