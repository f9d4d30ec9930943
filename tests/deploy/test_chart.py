import json
import re
import subprocess

import pytest
import yaml

from tests.deploy.chart import CHART, EVERY_OPTION, MINIMAL, helm, on_path, render
from tests.support.command import hostwatch
from tests.support.needs import ROOT


@pytest.fixture(scope="module")
def objects():
    return render(EVERY_OPTION)


def pod_of(workload):
    return workload["spec"]["template"]


@pytest.mark.parametrize("values", [MINIMAL, EVERY_OPTION], ids=["minimal", "every option"])
def test_helm_lint_finds_nothing(values):
    done = helm("lint", "--strict", values=values)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_sample_changes_every_value_that_has_no_other_test():
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    assert set(defaults) - set(EVERY_OPTION) == {"projects", "port", "resources"}
    assert set(defaults["agent"]) - set(EVERY_OPTION["agent"]) == {"tolerations", "resources"}


def test_by_default_it_makes_only_what_watch_needs():
    kinds = ["ConfigMap", "Deployment", "PersistentVolumeClaim", "Service", "ServiceAccount"]
    assert sorted(render(MINIMAL)) == [f"{kind}/hostwatch" for kind in kinds]


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"image": ""}, "deploy/Dockerfile"),
        ({"projects": []}, "either `projects` or `subscription`"),
        ({"subscription": "projects/a/subscriptions/b"}, "either `projects` or `subscription`"),
        ({"agent": {"enabled": True}}, "agent.nodeSelector"),
        ({"replicas": 2}, "replicas"),
        ({"serviceMonitor": {"enable": True}}, "enable"),
    ],
)
def test_values_that_cannot_work_are_refused_by_name(change, advice):
    done = helm("template", "hostwatch", values=MINIMAL | change)
    assert done.returncode == 1
    assert advice in done.stderr


def test_two_pods_never_share_the_volume_and_it_outlives_the_release(objects):
    spec, claim = objects["Deployment/hostwatch"]["spec"], objects["PersistentVolumeClaim/hostwatch"]
    assert (spec["replicas"], spec["strategy"]) == (1, {"type": "Recreate"})
    assert claim["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}


def test_the_service_and_its_monitor_select_watch_and_no_agent(objects):
    service = objects["Service/hostwatch"]
    selector = service["spec"]["selector"].items()
    assert selector <= pod_of(objects["Deployment/hostwatch"])["metadata"]["labels"].items()
    assert not selector <= pod_of(objects["DaemonSet/hostwatch-agent"])["metadata"]["labels"].items()
    monitor = objects["ServiceMonitor/hostwatch"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert [each["port"] for each in monitor["endpoints"]] == [
        each["name"] for each in service["spec"]["ports"]
    ]


def test_the_config_arrives_as_written_and_loads(objects, tmp_path):
    (tmp_path / "hostwatch.yaml").write_text(text := objects["ConfigMap/hostwatch"]["data"]["hostwatch.yaml"])
    assert yaml.safe_load(text)["silences"][0]["reason"] == "load test: {{ not Helm's }}"
    done = hostwatch("check", "--config", tmp_path / "hostwatch.yaml", env={"PD_KEY": "k" * 32})
    assert done.returncode == 0, done.stderr


def test_a_new_config_restarts_the_pod(objects):
    changed = render(EVERY_OPTION | {"config": {"groups": [{"by": "shard"}]}})
    assert pod_of(changed["Deployment/hostwatch"]) != pod_of(objects["Deployment/hostwatch"])


def test_the_rules_watch_this_release_alone(tmp_path):
    rules = render(EVERY_OPTION, release="gpu", namespace="ml")["PrometheusRule/gpu-hostwatch"]["spec"]
    expressions = [rule["expr"] for rule in rules["groups"][0]["rules"]]
    assert [each.count('{job="gpu-hostwatch", namespace="ml"}') for each in expressions] == [1, 1, 1]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    subprocess.run([on_path("promtool", "prometheus"), "check", "rules", tmp_path / "rules.yaml"], check=True)


def test_the_rules_fire_and_resolve_on_time():
    command = [on_path("promtool", "prometheus"), "test", "rules", ROOT / "tests/deploy/rules_test.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_dashboard_arrives_whole(objects):
    shipped = json.loads(objects["ConfigMap/hostwatch-dashboard"]["data"]["hostwatch.json"])
    assert shipped == json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())


def test_the_image_has_the_charts_user_and_copies_only_what_the_build_context_holds(objects):
    recipe = (ROOT / "deploy/Dockerfile").read_text()
    for workload in ("Deployment/hostwatch", "DaemonSet/hostwatch-agent"):
        assert f"\nUSER {pod_of(objects[workload])['spec']['securityContext']['runAsUser']}\n" in recipe
    copied = {path for line in re.findall(r"(?m)^COPY (.*)", recipe) for path in line.split()[:-1]}
    assert copied == set(re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()))
