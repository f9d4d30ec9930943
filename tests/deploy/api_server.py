"""Has a real kube-apiserver, on loopback, validate the chart. `make check-chart` runs this; CI does not."""

import copy
import os
import secrets
import subprocess
from contextlib import ExitStack

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.deploy.chart import EVERY_OPTION, MINIMAL, installed, render
from tests.support.emulator import free_port, wait_until

TEXT = {"type": "string"}
TEXTS = {"type": "object", "additionalProperties": TEXT}


def fields(**properties):
    return {"type": "object", "properties": properties}


def list_of(**properties):
    return {"type": "array", "items": fields(**properties)}


def operator_kind(kind, spec):
    """Stands in for a definition of the Prometheus Operator's, with only the fields that the chart uses."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": fields(spec=spec)},
    }
    names = {"kind": kind, "plural": plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def namespace(name, level):
    metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": level}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


RULES = list_of(alert=TEXT, expr=TEXT, labels=TEXTS, annotations=TEXTS, **{"for": TEXT})
CLUSTER = [
    operator_kind("PrometheusRule", fields(groups=list_of(name=TEXT, rules=RULES))),
    operator_kind(
        "ServiceMonitor", fields(selector=fields(matchLabels=TEXTS), endpoints=list_of(port=TEXT, path=TEXT))
    ),
    namespace("ops", "privileged"),
    namespace("strict", "restricted"),
    {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "monitoring"},
        "value": 9,
    },
]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / "key").write_bytes(rsa.generate_private_key(65537, 2048).private_bytes(*form))
    servers = {
        "etcd": f"--listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peer}",
        "kube-apiserver": f"""
            --etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
            --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --cert-dir=certs
            --token-auth-file=tokens --authorization-mode=RBAC --disable-admission-plugins=ServiceAccount
            --service-account-issuer=test
            --service-account-key-file=key --service-account-signing-key-file=key
        """,
    }

    def kubectl(*arguments, objects=()):
        command = [
            installed("kubernetes", "kubectl"),
            f"--server=https://127.0.0.1:{port}",
            f"--token={token}",
        ]
        command += ["--certificate-authority=certs/apiserver.crt", "--cache-dir=cache", *arguments]
        env, text = os.environ | {"KUBECONFIG": os.devnull}, yaml.safe_dump_all(objects)
        return subprocess.run(command, input=text, capture_output=True, text=True, cwd=folder, env=env)

    with ExitStack() as stack:
        for program, flags in servers.items():
            log = stack.enter_context((folder / f"{program}.log").open("w"))
            command = [installed("kubernetes", program), *flags.split()]
            stack.callback(stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=log)).kill)
        wait_until(lambda: kubectl("get", "--raw=/readyz").returncode == 0, 120)
        kubectl("create", "--filename=-", objects=CLUSTER).check_returncode()
        kubectl("wait", "--for=condition=Established", "crd", "--all").check_returncode()
        yield kubectl


def validate(kubectl, objects):
    flags = "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"
    return kubectl("create", *flags, objects=objects)


def pod_of(workload):
    template = workload["spec"]["template"]
    metadata = template["metadata"] | {"name": "pod", "namespace": workload["metadata"]["namespace"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


@pytest.mark.parametrize("release", ["hostwatch", "r" * 53])
@pytest.mark.parametrize(
    ("values", "count"), [(MINIMAL, 6), (EVERY_OPTION, 11)], ids=["minimal", "every option"]
)
def test_every_object_and_its_pods_are_valid(kubectl, values, count, release):
    objects = list(render(values, release).values())
    objects += [pod_of(each) for each in objects if "template" in each.get("spec", {})]
    done = validate(kubectl, objects)
    assert (done.returncode, done.stderr, done.stdout.count("created")) == (0, "", count)


def test_watch_meets_the_restricted_standard_and_the_agent_needs_only_the_host_network(kubectl):
    objects = render(EVERY_OPTION, namespace="strict")
    assert validate(kubectl, [pod_of(objects["Deployment/hostwatch"])]).returncode == 0
    agent = pod_of(objects["DaemonSet/hostwatch-agent"])
    assert "hostNetwork=true" in validate(kubectl, [agent]).stderr
    del agent["spec"]["hostNetwork"]
    assert validate(kubectl, [agent]).returncode == 0


@pytest.mark.parametrize("name", ["Deployment/hostwatch", "ServiceMonitor/hostwatch"])
def test_the_server_refuses_a_misspelt_field(kubectl, name):
    broken = copy.deepcopy(render(EVERY_OPTION)[name])
    broken["spec"]["selectr"] = {}
    assert 'unknown field "spec.selectr"' in validate(kubectl, [broken]).stderr
