"""The native module, which python/bindings implements. It serves `Engine`, tables and requests."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sparseprep._batch import Batch

# The number of a gRPC status code, its message, and the batch, key and row that it refers to.
Failure: TypeAlias = tuple[int, str, int | None, str | None, int | None]

MAX_THREADS: int
DEFAULT_MAX_OUTPUT_BYTES: int

def count_usable_cpus() -> int: ...

class CancellationFlag:
    def set(self) -> None: ...
    def is_set(self) -> bool: ...

class Runner:
    def __init__(self, thread_count: int, max_output_bytes: int, /) -> None: ...
    @property
    def thread_count(self) -> int: ...
    # Returns the fields of a `Result`, or a failure.
    # It releases the GIL. `timeout` is in seconds, at most a year, or `math.inf`.
    def run_batches(
        self,
        plan: bytes,
        batches: list[Batch],
        offsets: bool,
        key_health: bool,
        cancellation: CancellationFlag,
        timeout: float,
        /,
    ) -> dict[str, Any] | Failure: ...
    # As `run_batches`, for one or more tables.
    def run_tables(
        self,
        plan: bytes,
        tables: list[Table],
        offsets: bool,
        key_health: bool,
        cancellation: CancellationFlag,
        timeout: float,
        /,
    ) -> dict[str, Any] | Failure: ...

class BufferPool:
    def __init__(self, max_idle_bytes: int, /) -> None: ...

class Table:
    # Makes the integers of those columns indices into the only column of `entries`.
    def attach_dictionary(self, column_indices: list[int], entries: Table, /) -> None: ...
    # Reduces the buffers to the table's rows, and copies them if `copy`. It releases the GIL.
    def trim(self, pool: BufferPool, copy: bool, /) -> Table | Failure: ...
    def count_bytes(self) -> int: ...
    # The bytes of a segment that `encode_tables` needs for this table.
    def count_shared_bytes(self) -> int: ...
    # Rows times columns.
    def count_cells(self) -> float: ...

# The serialized `batches` or `tables` fields of a request. It is valid while those inputs exist.
class InputFields:
    # The end offset of the bytes that `BatchList.encode` wrote to its segment.
    @property
    def written_bytes(self) -> int: ...
    def __len__(self) -> int: ...
    def copy_to(self, destination: NDArray[np.uint8], /) -> None: ...

# Views the arrays of the batches, and keeps them alive.
class BatchList:
    def __init__(self, batches: list[Batch], /) -> None: ...
    # An upper bound on the bytes of a segment that `encode` needs.
    @property
    def shared_bytes(self) -> int: ...
    # Copies large tensors to the start of `segment`, unless that is empty. It may release the GIL.
    # With `defer_narrowing`, `copy_to` narrows large inline ids, and may raise OverflowError.
    def encode(
        self,
        segment: NDArray[np.uint8],
        repeat_keys: bool,
        defer_narrowing: bool,
        pool: BufferPool,
        /,
    ) -> InputFields | Failure: ...

# Returns uninitialized bytes, which the caller must overwrite.
def allocate_bytes(size: int, /) -> bytes: ...

# Takes a request's `plan` field. Returns None if the plan reads every column, or is invalid.
def list_required_columns(plan_field: bytes, /) -> list[str] | None: ...

# Consumes a capsule with an Arrow stream of record batches. `library` is a `Table.Library`.
def import_stream(stream: object, library: int, names: list[str] = ..., /) -> Table | Failure: ...

# Consumes the capsules with the schema and the array of a record batch.
def import_batch(schema: object, array: object, library: int, /) -> Table | Failure: ...

# Each column is a NumPy array of numbers, or a capsule with an Arrow stream of its chunks.
def import_columns(
    names: list[str], columns: list[Any], row_count: int, library: int, /
) -> Table | Failure: ...

# Copies large buffers to the start of `segment`, unless that is empty. It releases the GIL.
def encode_tables(tables: list[Table], segment: NDArray[np.uint8], /) -> InputFields | Failure: ...
