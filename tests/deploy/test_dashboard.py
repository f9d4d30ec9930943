"""A real Prometheus scrapes `watch` through a bad night, and answers each of the dashboard's queries."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest
import requests

from pipeline.simulation import entries as simulated
from tests.support.command import hostwatch
from tests.support.emulator import free_port, is_listening, wait_until
from tests.support.instances import PROJECT, ZONE, gke_node, instance
from tests.support.needs import ROOT, missing
from tests.support.slack_server import Reply
from tests.support.timeline import DAY, MINUTE, real, vm
from tests.support.watching import Watching, ago, logged

PANELS = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
NODES = [gke_node(f"gke-shop-a3-{n}", pool="a3", gpus=8) for n in range(2)]
TRAINER = instance("trainer", gpus=4, scheduling={"automaticRestart": False})
RING = [instance(f"db-{n}", labels={"ring": "orders"}) for n in range(3)]
CONFIG = "groups: [{by: ring, critical_at: 2}]\ntiming: {update_every: 1s, backlog_quiet: 1s}"


@contextmanager
def prometheus(folder, target):
    """Gives a function that answers a query, as {labels: value}."""
    if not shutil.which("prometheus"):
        missing("needs Prometheus: apt-get install prometheus")
    port, config = free_port(), folder / "prometheus.yml"
    job = {"job_name": "hostwatch", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    config.write_text(json.dumps({"scrape_configs": [job]}))

    def ask(query, time=None):
        reply = requests.get(f"http://127.0.0.1:{port}/api/v1/query", {"query": query, "time": time})
        found = reply.json()["data"]["result"] if reply.status_code != 503 else []
        return {tuple(each["metric"].values()): float(each["value"][1]) for each in found}

    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'tsdb'}"]
    command = ["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield ask
        finally:
            process.kill()


def dashboard(ask):
    """As of a scrape that is made after this call, so that `increase` has nothing to extrapolate."""
    called = ago(0).timestamp()
    time = wait_until(lambda: ask(f"max(timestamp(up)) > {called}").get(()), 30)
    return {
        panel["title"]: [
            ask(each["expr"].replace("$job", "hostwatch").replace("$__range", "12h"), time)
            for each in panel["targets"]
        ]
        for panel in PANELS
    }


def test_every_query_gives_the_right_values(tmp_path):
    address, window = f"127.0.0.1:{free_port()}", ago(-2 * DAY).replace(microsecond=0)
    with Watching(tmp_path, [*NODES, TRAINER, *RING]) as watch, prometheus(tmp_path, address) as ask:
        watch.add_pager(CONFIG)
        with watch.running("--listen", address):
            watch.wait_for(lambda: watch.played.tables["coverage"])
            quiet = dashboard(ask)

            # Scenario 91: GKE deletes a failed node of 8 GPUs, whose replacement runs after 30 minutes.
            watch.pager.outage = Reply(404)
            watch.logs.receive(
                logged(50 * MINUTE, "hostError", "gke-shop-a3-0"),
                logged(45 * MINUTE, "delete", "gke-shop-a3-0"),
                logged(20 * MINUTE, "insert", "gke-shop-a3-new"),
                logged(30 * MINUTE, "hostError", "trainer"),
                logged(10 * MINUTE, "stop", "db-0"),
                logged(0, "hostError", "db-1"),
                real(simulated.notice(vm("gke-shop-a3-1"), ago(0), window, 4)),
            )
            watch.wait_for(lambda: len(watch.titles(receiver="pager")) == 2 and watch.titles(kind="watchdog"))
            watch.wait_for(lambda: len(watch.titles(receiver="bot")) >= 5)
            sent = len(watch.titles(receiver="bot"))
            night = dashboard(ask)
            sent = range(sent, len(watch.titles(receiver="bot")) + 1)
        report = json.loads(hostwatch("report", "--from", watch.out, "--json").stdout)

    assert 0 <= quiet.pop("Source lag")[0][()] < 10
    assert {title: found for title, found in quiet.items() if any(found)} == {
        "VMs down": [{(): 0}],
        "GPUs down": [{(): 0}],
        "Receivers down": [{(): 0}],
        "Receivers": [{("bot",): 1, ("pager",): 1}],
    } | ({"GPU-hours lost": [{(): 0}]} if any(quiet["GPU-hours lost"]) else {})  # it needs two scrapes

    gpu_hours = pytest.approx(8 * 0.5 + 4 * 0.5, abs=0.1)
    assert report["gpu_hours"] == gpu_hours
    assert 0 <= night.pop("Source lag")[0][()] < 10
    [messages] = night.pop("Messages")
    assert messages.pop(("bot", "sent")) in sent
    assert messages == {("pager", "failed"): 2}
    assert night == {
        "VMs down": [{(): 2}],
        "GPUs down": [{(): 4}],
        "GPU-hours lost": [{(): gpu_hours}],
        "Next maintenance": [{(): window.timestamp() * 1000}],
        "Receivers down": [{(): 1}],
        "VMs down, by group": [{(PROJECT, ZONE): 1, ("orders", PROJECT, ZONE): 1}],
        "GPUs down, by group": [{(PROJECT,): 4}],
        "Groups at risk": [{("orders", PROJECT): 2}, {("orders", PROJECT): 3}],
        "Maintenance to come": [{("shop/a3", PROJECT): window.timestamp() * 1000}],
        "Receivers": [{("bot",): 1, ("pager",): 0}],
    }
