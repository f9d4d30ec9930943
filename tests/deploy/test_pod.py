"""The chart's own command, config and environment, run as its user on a read-only root."""

from datetime import UTC, datetime, timedelta

import pytest
import requests

from tests.deploy.chart import MINIMAL, Pod, render
from tests.support.command import tables_in
from tests.support.emulator import free_port
from tests.support.instances import PROJECT
from tests.support.metadata_server import UPCOMING, MetadataServer
from tests.support.watching import Watching, logged


@pytest.fixture
def google(tmp_path):
    with Watching(tmp_path) as servers:
        yield servers


def watch_pod(google, **config):
    slack = {"token": "env:BOT_TOKEN", "channel": "#ops", "api_url": google.slack.api_url}
    values = MINIMAL | {
        "projects": [PROJECT],
        "extraArgs": ["--every=1s"],
        "port": free_port(),
        "secretName": "keys",
        "config": {"receivers": {"bot": {"slack": slack}}, **config},
    }
    secrets = {"keys": {"BOT_TOKEN": google.slack.token}}
    return Pod(
        render(values), "Deployment/hostwatch", google.folder, google.logs.env | google.compute.env, secrets
    )


def status_of(pod, path):
    [port] = pod.container["ports"]
    return requests.get(f"http://127.0.0.1:{port['containerPort']}{path}", timeout=30).status_code


def test_watch_delivers_an_alert(google):
    pod = watch_pod(google)
    writable = pod.exec("sh", "-c", "id -u; for d in / /config /data /usr; do test -w $d && echo $d; done")
    assert writable.stdout.split() == ["65532", "/data"], writable.stderr

    with pod.running(until="Watching"):
        google.logs.receive(logged(0, "hostError", "web-1"))
        pod.wait_for(lambda: google.slack.messages and tables_in(pod.folder / "data").messages())
        status = pod.exec("hostwatch", "status", "--from", "/data")

    [post] = google.slack.messages
    assert "web-1" in post.shown
    assert "web-1" in status.stdout, status.stderr


def test_every_probe_passes_while_google_cannot_be_read(google):
    pod = watch_pod(google, timing={"blind_after": "3s"})
    with pod.running(until="Watching"):
        pod.wait_for(lambda: status_of(pod, "/healthz") == 200)
        google.logs.forbidden.add(PROJECT)
        pod.wait_for(lambda: status_of(pod, "/healthz") == 503 and google.slack.messages)
        probes = [value for key, value in pod.container.items() if key.endswith("Probe")]
        assert [status_of(pod, probe["httpGet"]["path"]) for probe in probes] == [200, 200]


def test_the_agent_runs_a_hook_whose_dollars_are_its_own(tmp_path):
    hook = 'test "$$" -gt 0 && echo "$(NODE) $HOSTWATCH_INSTANCE" > /checkpoints/save-now'
    hook = f"NODE() {{ id -u; }}; {hook}"
    agent = {
        "enabled": True,
        "nodeSelector": {"pool": "a3"},
        "args": ["--on-notice", hook, "--notice-lead", 7200],
        "env": [{"name": "NODE", "value": "expanded by Kubernetes"}],
        "volumes": [{"name": "checkpoints", "persistentVolumeClaim": {"claimName": "checkpoints"}}],
        "volumeMounts": [{"name": "checkpoints", "mountPath": "/checkpoints"}],
    }
    with MetadataServer() as server:
        server.set(UPCOMING, f"window_start_time {(datetime.now(UTC) + timedelta(minutes=90)).isoformat()}")
        pod = Pod(
            render(MINIMAL | {"agent": agent}), "DaemonSet/hostwatch-agent", tmp_path, server.environment
        )
        assert pod.spec["hostNetwork"] is True
        with pod.running(until="hook exited"):
            assert (tmp_path / "checkpoints/save-now").read_text() == "65532 trainer-1\n"
