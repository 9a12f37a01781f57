"""The examples in the docs run, and do what the docs say."""

import json
import re
import runpy
import shutil

import pytest

import harness
from harness import ROOT

needs_grpcurl = pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH")


def find_code_blocks(page):
    """Returns the language and text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def find_python_blocks(page):
    return [text for language, text in find_code_blocks(page) if language == "python"]


PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", list(filter(find_python_blocks, PAGES)), ids=lambda page: page.name
)
def test_python_examples_run(page):
    for module in re.findall(r"^(?:import|from) (torch\w*)", page.read_text(), re.MULTILINE):
        pytest.importorskip(module)
    namespace = {"__name__": "__main__"}
    for number, text in enumerate(find_python_blocks(page), 1):
        exec(compile(text, f"{page.name}, example {number}", "exec"), namespace)


def test_the_demo_reports_its_input_shards_and_time(capsys):
    pytest.importorskip("pyarrow")
    runpy.run_path(str(ROOT / "examples/demo.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert re.search(r"In: 8 tables.*Out: 8 shards of 8,192.*partition .* ms", output, re.DOTALL)


@needs_grpcurl
def test_grpcurl_lists_the_service(server):
    completed = harness.run_command("grpcurl", "-plaintext", server.listen, "list")
    assert {"sparseprep.v1.Preprocessor", "grpc.health.v1.Health"} <= set(completed.stdout.split())


@needs_grpcurl
@pytest.mark.parametrize("input_field", ['"batches"', '"tables": ['])
def test_a_grpcurl_example_gets_the_documented_reply(server, input_field):
    blocks = iter(find_code_blocks(ROOT / "docs/wire.md"))
    script = next(text for _, text in blocks if text.startswith("grpcurl") and input_field in text)
    documented = json.loads(next(text for language, text in blocks if language == "json"))
    assert "localhost:50051" in script

    completed = harness.run_command("bash", "-ec", script.replace("localhost:50051", server.listen))

    assert completed.returncode == 0, completed.stderr
    reply = json.loads(completed.stdout)
    del reply["timings"]
    documented.pop("timings", None)
    assert reply == documented
