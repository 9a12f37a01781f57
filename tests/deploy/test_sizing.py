"""The manifests' times and sizes satisfy the arithmetic in docs/deploying.md."""

import yaml

from sparseprep._prefetch import _iterator
from sparseprep._shared_memory import _pool
from tools import DEPLOY

MIB = 2**20
DNS_CACHE_SECONDS = 30
RANK_COUNT = 8
MAX_RESULT_BYTES = 32 * MIB


def load_spec(path):
    return yaml.safe_load((DEPLOY / "kubernetes" / path).read_text())["spec"]


def parse_gibibytes(text):
    return int(text.removesuffix("B").removesuffix("Gi")) * 1024 * MIB


def test_a_rollout_waits_for_longer_than_the_dns_cache():
    assert load_spec("base/deployment.yaml")["minReadySeconds"] > DNS_CACHE_SECONDS


def test_a_stopping_replica_outlasts_the_dns_cache_and_then_has_time_to_drain():
    pod = load_spec("base/deployment.yaml")["template"]["spec"]
    (container,) = pod["containers"]
    program, delay = container["lifecycle"]["preStop"]["exec"]["command"]
    flags = dict(argument.split("=") for argument in container["args"][1:])
    assert program == "sleep"
    assert int(delay) > DNS_CACHE_SECONDS
    assert pod["terminationGracePeriodSeconds"] > int(delay) + int(flags["--grace"])


def test_the_sidecar_has_memory_for_its_budget_and_the_results_of_eight_ranks():
    (sidecar,) = load_spec("sidecar/sidecar.yaml")["template"]["spec"]["initContainers"]
    variables = {variable["name"]: variable.get("value") for variable in sidecar["env"]}
    client_bytes = (
        _pool._MAX_EXPORTED_BYTES + (1 + _iterator._MAX_PREFETCHED_CALLS) * MAX_RESULT_BYTES
    )
    required = parse_gibibytes(variables["SPARSEPREP_MEMORY_BUDGET"]) + RANK_COUNT * client_bytes
    resources = sidecar["resources"]
    assert resources["requests"]["memory"] == resources["limits"]["memory"]
    assert parse_gibibytes(resources["limits"]["memory"]) >= required
    assert f"| {required // MIB:,} |" in (DEPLOY.parent / "docs/deploying.md").read_text()
