"""Sends a request through a server, and checks the response, the metrics and the exit status.

It needs only the standard library: the server's own `call` command is the client.
"""

import argparse
import http.client
import json
import random
import re
import subprocess
import sys
import tempfile
from typing import Any

_TABLES = {"ad": 1000, "site": 1 << 40}
_SAMPLE_COUNT = 2000
_SHARD_COUNT = 4

# The (key, ids) pair of each row, in key-major order.
Rows = list[tuple[str, list[int]]]


def _generate_rows() -> Rows:
    """Returns rows with duplicates, so that `dedup` has an effect."""
    rng = random.Random(0)
    rows: Rows = []
    for key, size in _TABLES.items():
        distinct = [rng.sample(range(size), rng.randrange(20)) for _ in range(_SAMPLE_COUNT // 8)]
        rows += [(key, row) for row in rng.choices(distinct, k=_SAMPLE_COUNT)]
    return rows


def _partition(rows: Rows) -> Rows:
    block_sizes = {key: -(-size // _SHARD_COUNT) for key, size in _TABLES.items()}
    return [
        (key, [value % block_sizes[key] for value in row if value // block_sizes[key] == shard])
        for shard in range(_SHARD_COUNT)
        for key, row in rows
    ]


def _to_json_tensors(rows: Rows) -> dict[str, dict[str, list[Any]]]:
    """Uses proto3 JSON, where 64-bit integers are strings."""
    return {
        "lengths": {"int32s": [len(row) for _, row in rows]},
        "values": {"int64s": [str(value) for _, row in rows for value in row]},
    }


def _check_response(program: str, address: str) -> None:
    rows = _generate_rows()
    stages = [{"dedup": {}}, {"expand": {}}, {"partition": {"shards": _SHARD_COUNT}}]
    request = {
        "plan": {"tables": _TABLES, "stages": stages},
        "batches": [{"keys": list(_TABLES), **_to_json_tensors(rows)}],
    }
    command = [program, "call", "--address", address, "-"]
    batch = json.loads(subprocess.check_output(command, input=json.dumps(request).encode()))[
        "batch"
    ]
    for name, tensor in _to_json_tensors(_partition(rows)).items():
        if any(batch[name][field] != items for field, items in tensor.items()):
            sys.exit(f"the response's {name} differ from the expected values")
    print(
        f"The response is correct: {len(batch['values']['int64s']):,} ids on {_SHARD_COUNT} shards"
    )


def _check_metrics(address: str, device: str) -> None:
    connection = http.client.HTTPConnection(address)
    connection.request("GET", "/metrics")
    metrics = connection.getresponse().read().decode()
    transfers = ["to_device", "from_device"] if device == "cuda" else []
    for stage in ["dedup", "partition", *transfers]:
        series = f'sparseprep_stage_duration_seconds_count{{device="{device}",stage="{stage}"}}'
        if not re.search(f"^{re.escape(series)} 1$", metrics, re.MULTILINE):
            sys.exit(f"the metrics do not have {series} at 1")
        print(series, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the sparseprep executable")
    parser.add_argument("device", choices=["cpu", "cuda"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        command = [
            arguments.program,
            "serve",
            "--device",
            arguments.device,
            "--stop-on-stdin-close",
        ]
        command += ["--listen", f"unix:{directory}/socket", "--metrics", "127.0.0.1:0"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            assert server.stdout is not None
            if not (ready_line := server.stdout.readline()):
                sys.exit("the server did not start")
            addresses = json.loads(ready_line)
            _check_response(arguments.program, addresses["listen"])
            _check_metrics(addresses["metrics"], arguments.device)
    if server.returncode != 0:
        sys.exit(f"the server stopped with status {server.returncode}")


if __name__ == "__main__":
    main()
