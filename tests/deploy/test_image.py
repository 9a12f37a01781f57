"""The built images work with their defaults, under compose and under each overlay."""

import os
import re

import pytest
import trustme

import sparseprep as sp
from containers import IMAGES, Container, create_private_network

# These tests run again here, on this module's `client`.
from end_to_end.test_conformance import test_result_equals_the_baseline  # noqa: F401
from end_to_end.test_real_data import (  # noqa: F401
    logged_batch,
    rows,
    shards,
    test_one_request_equals_a_request_for_each_stage,
    test_one_request_equals_plain_python,
)
from tools import check_output, load_compose_services, render_overlay, require_programs

pytestmark = [pytest.mark.deployment, require_programs("bwrap", "ip", "docker-compose", "kubectl")]

TARGETS = {f"sparseprep:{sp.__version__}": "cpu", f"sparseprep:{sp.__version__}-cuda": "cuda"}


@pytest.fixture(scope="module", params=TARGETS.values())
def client(request):
    flags = "--listen=127.0.0.1:0", "--metrics=off", "--device=cpu"
    container = Container.load(request.param).with_changes(args=["serve", *flags])
    with container.serve() as addresses, sp.Client(addresses["listen"]) as client:
        yield client


@pytest.fixture
def network():
    with create_private_network() as network:
        yield network


@pytest.mark.parametrize("target", TARGETS.values())
def test_each_image_is_under_150_mb(target):
    Container.load(target)
    size = check_output("du", "--summarize", "--bytes", f"{IMAGES}/{target}/")
    assert int(size.split()[0]) < 150e6


@pytest.mark.parametrize("tag", TARGETS)
def test_the_tag_has_the_version_and_the_user_is_not_root(tag):
    container = Container.load(TARGETS[tag])
    version = container.run("sparseprep", "--version").stdout.strip()
    assert version.replace(" ", ":") == tag.removesuffix("-cuda")
    assert container.run("id", "-u").stdout == "65532\n"
    assert "Read-only file system" in container.run("touch", "/tmp/file").stderr


def test_default_command_requires_tls_or_insecure(network):
    completed = Container.load("cpu").with_changes(network=network).run()
    assert completed.returncode == 1
    assert "other hosts can reach 0.0.0.0:50051" in completed.stderr


def test_the_cuda_image_has_kernels_and_looks_for_a_gpu(network):
    """The container sees no GPU, even on a host that has one."""
    completed = (
        Container.load("cuda").with_changes(network=network, args=["serve", "--insecure"]).run()
    )
    assert completed.returncode == 1
    assert "driver" in completed.stderr


def test_compose_service_listens_on_all_interfaces_and_reports_health(network):
    service = load_compose_services()["sparseprep"]
    container = Container.load(service["build"]["target"])
    container = container.with_changes(network=network, args=service["command"])
    _, *health_check = container.settings["Healthcheck"]["Test"]
    with container.serve() as addresses:
        assert addresses == {"listen": "0.0.0.0:50051", "metrics": "0.0.0.0:9464"}
        assert container.run(*health_check).returncode == 0
    assert container.run(*health_check).returncode == 1


def create_pod_container(pod, spec, network, directory):
    """Returns the container for `spec`, with `directory` mounted as each of its volumes."""

    def resolve_value(variable):
        if "value" in variable:
            return variable["value"]
        kind, name = variable["valueFrom"]["resourceFieldRef"]["resource"].split(".")
        return spec["resources"][kind][name]

    container = Container.load(TARGETS[spec["image"]])
    if "runAsUser" in pod["securityContext"]:
        container = container.with_changes(
            user="{runAsUser}:{runAsGroup}".format(**pod["securityContext"])
        )
    return container.with_changes(
        args=spec["args"],
        env=container.env
        | {variable["name"]: resolve_value(variable) for variable in spec.get("env", [])},
        volumes={mount["mountPath"]: directory for mount in spec.get("volumeMounts", [])},
        network=network,
    )


def run_probes(container, spec):
    """Returns the exit codes of the container's probes."""
    commands = [spec[name]["exec"]["command"] for name in spec if name.endswith("Probe")]
    return {container.run(*command).returncode for command in commands}


def write_secret(directory, pod):
    certificate_authority = trustme.CA()
    certificate = certificate_authority.issue_cert("sparseprep")
    directory.chmod(0o755)
    for name, blob in [
        ("ca.crt", certificate_authority.cert_pem),
        ("tls.crt", certificate.cert_chain_pems[0]),
        ("tls.key", certificate.private_key_pem),
    ]:
        blob.write_to_path(directory / name)
        os.chown(directory / name, 0, pod["securityContext"]["fsGroup"])
        (directory / name).chmod(pod["volumes"][0]["secret"]["defaultMode"])


@pytest.mark.parametrize("overlay", ["insecure", "tls", "gpu"])
def test_a_replica_passes_its_probes_only_while_it_serves(overlay, network, tmp_path):
    pod = render_overlay(overlay)["Deployment"]["spec"]["template"]["spec"]
    (spec,) = pod["containers"]
    if overlay != "insecure":
        write_secret(tmp_path, pod)
    container = create_pod_container(pod, spec, network, tmp_path)
    untrusted_container = container.with_changes(
        env={name: value for name, value in container.env.items() if "_CLIENT_" not in name}
    )
    with container.with_changes(args=[*container.args, "--device=cpu"]).serve():
        assert run_probes(container, spec) == {0}
        assert untrusted_container.run("sparseprep", "health").returncode == (overlay != "insecure")
    assert run_probes(container, spec) == {1}


def test_the_sidecar_shares_its_socket_and_memory_with_the_trainer(network, tmp_path):
    pod = render_overlay("sidecar")["Job"]["spec"]["template"]["spec"]
    tmp_path.chmod(0o777)  # The mode of an emptyDir volume.
    specs = *pod["initContainers"], *pod["containers"]
    sidecar, trainer = (create_pod_container(pod, spec, network, tmp_path) for spec in specs)
    scrape = "exec 3<>/dev/tcp/127.0.0.1/9464; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3"
    with sidecar.serve():
        assert run_probes(sidecar, specs[0]) == {0}
        check_output(*trainer.build_command())
        metrics = trainer.run("bash", "-c", scrape).stdout
    assert re.search(r'^sparseprep_bytes_total{direction="out",path="shared"} [1-9]', metrics, re.M)
