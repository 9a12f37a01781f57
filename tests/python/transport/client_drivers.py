"""One interface to both clients. The C++ client runs through `sparseprep call` and `load`.

`get_call_error` sends one request of about `key_bytes` bytes that must fail, and returns the error.
`run_calls` sends `ids` sequentially, `call_count` times or for `duration` seconds if that ends
first, and returns one error for each call that failed. An error contains its status code's name.
"""

import json
import time

import pytest

import sparseprep as sp
from harness import TIMEOUT_SECONDS, run_sparseprep


class PythonDriver:
    timeout_pattern = "(did|does) not answer"

    def get_call_error(self, address, key_bytes=1, timeout=TIMEOUT_SECONDS):
        with (
            sp.Client(address, timeout=timeout, connect_timeout=0.1) as client,
            pytest.raises(sp.Error) as failure,
        ):
            client.process(sp.Plan(), sp.Batch(["k" * key_bytes], [1], [1]))
        return f"{failure.value.code.name}: {failure.value}"

    def run_calls(
        self, address, ids, call_count=1, duration=TIMEOUT_SECONDS, timeout=TIMEOUT_SECONDS
    ):
        batch, errors = sp.Batch(["a"], [len(ids)], ids), []
        end_time = time.monotonic() + duration
        with sp.Client(address, timeout=timeout) as client:
            for _ in range(call_count):
                if time.monotonic() > end_time:
                    break
                try:
                    assert client.process(sp.Plan(), batch)[0] == batch
                except sp.Error as error:
                    errors.append(f"{error.code.name}: {error}")
        return errors


class CppDriver:
    timeout_pattern = "DEADLINE_EXCEEDED|does not respond"

    def get_call_error(self, address, key_bytes=1, timeout=TIMEOUT_SECONDS):
        request = json.dumps({"batches": [{"keys": ["k" * key_bytes]}]})
        completed = run_sparseprep(
            "call", "--address", address, f"--timeout={timeout}", stdin=request
        )
        assert completed.returncode == 1
        return completed.stderr

    def run_calls(
        self, address, ids, call_count=1, duration=TIMEOUT_SECONDS, timeout=TIMEOUT_SECONDS
    ):
        batch = {"keys": ["a"], "lengths": {"int32s": [len(ids)]}, "values": {"int64s": ids}}
        completed = run_sparseprep(
            *("load", "--address", address, "--json", "--retry", "--concurrency=1"),
            *(f"--requests={call_count}", f"--duration={duration}", f"--timeout={timeout}", "-"),
            stdin=json.dumps({"batches": [batch]}),
        )
        assert completed.stdout, completed.stderr
        errors = [
            f"{code}: {failures['first']}"
            for code, failures in json.loads(completed.stdout)["errors"].items()
            for _ in range(failures["count"])
        ]
        assert completed.returncode == (1 if errors else 0)
        return errors
