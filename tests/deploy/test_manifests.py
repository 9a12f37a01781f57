"""Compose and a real Kubernetes API server accept the manifests in deploy/."""

import json

import pytest
import trustme

import harness
from tools import (
    DEPLOY,
    check_output,
    find_free_ports,
    load_compose_services,
    render_overlay,
    require_programs,
    run_in_background,
    wait_until,
)

pytestmark = [
    pytest.mark.deployment,
    require_programs("docker-compose", "etcd", "kube-apiserver", "kubectl"),
]

OVERLAYS = sorted({path.name for path in (DEPLOY / "kubernetes").iterdir()} - {"base"})
APPLY = ("apply", "--validate=strict", "--warnings-as-errors")


def test_compose_publishes_ports_on_loopback_only():
    ports = [port for service in load_compose_services().values() for port in service["ports"]]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_compose_mounts_directories_that_exist():
    volumes = [
        volume
        for service in load_compose_services().values()
        for volume in service.get("volumes", [])
    ]
    directories = [volume["source"] for volume in volumes if volume["type"] == "bind"]
    assert directories
    assert all((DEPLOY / directory).is_dir() for directory in directories)


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Starts an API server without nodes on loopback, and yields a kubectl command for it."""
    directory = tmp_path_factory.mktemp("kubernetes")
    ca, identity, admin = (directory / name for name in ("ca", "identity", "admin"))
    certificate_authority = trustme.CA()
    certificate_authority.cert_pem.write_to_path(ca)
    certificate_authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        identity
    )
    certificate_authority.issue_cert(
        "admin", common_name="admin", organization_name="system:masters"
    ).private_key_and_cert_chain_pem.write_to_path(admin)
    (directory / "config").touch()
    port, *etcd_ports = find_free_ports(3)
    client_url, peer_url = (f"http://127.0.0.1:{etcd_port}" for etcd_port in etcd_ports)
    etcd = (
        *("etcd", f"--data-dir={directory / 'etcd'}", f"--initial-cluster=default={peer_url}"),
        *(f"--listen-client-urls={client_url}", f"--advertise-client-urls={client_url}"),
        *(f"--listen-peer-urls={peer_url}", f"--initial-advertise-peer-urls={peer_url}"),
    )
    api_server = (
        *("kube-apiserver", f"--etcd-servers={client_url}", f"--secure-port={port}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
        *(f"--tls-cert-file={identity}", f"--tls-private-key-file={identity}"),
        *(f"--client-ca-file={ca}", "--service-account-issuer=test"),
        f"--service-account-key-file={identity}",
        f"--service-account-signing-key-file={identity}",
    )
    command = (
        *("kubectl", f"--kubeconfig={directory / 'config'}", f"--cache-dir={directory / 'cache'}"),
        *(f"--server=https://127.0.0.1:{port}", f"--certificate-authority={ca}"),
        *(f"--client-certificate={admin}", f"--client-key={admin}"),
    )
    with run_in_background(*etcd), run_in_background(*api_server) as process:
        wait_until(
            lambda: harness.run_command(*command, "get", "--raw=/readyz").returncode == 0, process
        )
        yield command


def create_namespace(kubectl, name):
    """Returns kubectl for a new namespace that warns of violations of restricted Pod Security."""
    check_output(*kubectl, "create", "namespace", name)
    check_output(*kubectl, "label", "namespace", name, "pod-security.kubernetes.io/warn=restricted")
    return *kubectl, f"--namespace={name}"


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_api_server_accepts_each_overlay_with_no_warning(kubectl, overlay):
    kubectl = create_namespace(kubectl, overlay)
    created = check_output(*kubectl, *APPLY, "--kustomize", DEPLOY / "kubernetes" / overlay)
    assert created.count(" created\n") == len(render_overlay(overlay))


@pytest.mark.parametrize(
    ("field", "expected_error"),
    [("runAsNonRot", "unknown field"), ("runAsNonRoot", "PodSecurity")],
    ids=["misspelt", "root"],
)
def test_the_api_server_rejects_an_invalid_manifest(kubectl, field, expected_error):
    deployment = render_overlay("tls")["Deployment"]
    deployment["spec"]["template"]["spec"]["securityContext"][field] = False
    kubectl = create_namespace(kubectl, field.lower())
    completed = harness.run_command(*kubectl, *APPLY, "--filename=-", stdin=json.dumps(deployment))
    assert completed.returncode != 0
    assert expected_error in completed.stderr


def test_the_runtime_class_overlay_changes_only_the_runtime_class():
    expected = render_overlay("gpu")
    expected["Deployment"]["spec"]["template"]["spec"]["runtimeClassName"] = "nvidia"
    assert render_overlay("gpu-runtime-class") == expected


def test_only_the_runtime_class_overlay_requires_a_runtime_class(kubectl):
    """The API server checks the class when it admits a pod, not a Deployment."""
    kubectl = create_namespace(kubectl, "runtime-class")
    check_output(*kubectl, "create", "serviceaccount", "default")

    def submit_pod(overlay):
        spec = render_overlay(overlay)["Deployment"]["spec"]["template"]["spec"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": overlay}, "spec": spec}
        return harness.run_command(*kubectl, *APPLY, "--filename=-", stdin=json.dumps(pod))

    assert submit_pod("gpu").stdout == "pod/gpu created\n"
    assert 'RuntimeClass "nvidia" not found' in submit_pod("gpu-runtime-class").stderr
    runtime_class = {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "nvidia"},
        "handler": "nvidia",
    }
    check_output(*kubectl, *APPLY, "--filename=-", stdin=json.dumps(runtime_class))
    assert submit_pod("gpu-runtime-class").stdout == "pod/gpu-runtime-class created\n"


@pytest.mark.parametrize("overlay", ["insecure", "tls", "gpu"])
def test_selectors_match_the_pod_labels_and_ports(overlay):
    """The API server accepts a selector that matches nothing."""
    specs = {kind: manifest["spec"] for kind, manifest in render_overlay(overlay).items()}
    pod = specs["Deployment"]["template"]
    assert (
        pod["metadata"]["labels"]
        == specs["Service"]["selector"]
        == specs["PodDisruptionBudget"]["selector"]["matchLabels"]
        == specs["NetworkPolicy"]["podSelector"]["matchLabels"]
    )
    assert (
        {port["name"] for port in pod["spec"]["containers"][0]["ports"]}
        == {port["targetPort"] for port in specs["Service"]["ports"]}
        == {port["port"] for rule in specs["NetworkPolicy"]["ingress"] for port in rule["ports"]}
    )
