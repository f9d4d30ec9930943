"""A small made-up fleet and its bad night: the input of `demo`, and the samples that `check` renders."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import cycle
from typing import Any

from pipeline.core.model.events import Vm
from pipeline.simulation.entries import Entry, agent_report, entry, made_up_vm, notice, service_health

_API = "https://www.googleapis.com/compute/v1"
_A, _B, _C = "us-central1-a", "us-central1-b", "us-central1-c"

CONFIG = """\
receivers:
  db-oncall: {slack: {webhook_url: "env:DB_SLACK_URL"}}
  ml-team: {email: {to: [ml@example.com], from: hostwatch@example.com, host: smtp.example.com}}
  ops: {slack: {webhook_url: "env:OPS_SLACK_URL"}}
routes:
  - {match: {labels: {team: db}}, receivers: [db-oncall], runbook: "https://wiki.example.com/db"}
  - {match: {labels: {team: ml}}, receivers: [ml-team]}
  - {receivers: [ops]}
groups:
  - {by: cluster, critical_at: 2}
"""

_GOOGLES_TITLE = "[made up] Some Compute Engine VMs in us-central1-b are unreachable"
FAILING_HOST = dict.fromkeys(("llm-1", "llm-2"), "/b7/sb2/h41")  # by the VMs that were on it

_NODE_POOL = {
    "goog-gke-node": "",
    "goog-k8s-cluster-name": "serving",
    "goog-k8s-cluster-location": "us-central1",
    "goog-k8s-node-pool-name": "l4",
}


@dataclass(frozen=True)
class _Role:
    """VMs that are alike."""

    project: str
    zones: list[str]  # its VMs take these in turn
    machine_type: str
    team: str
    vms: int
    mig: bool = False
    local_ssds: int = 0
    spot: bool = False
    terminates: bool = False  # on host maintenance, though it could migrate
    restarts: bool = True
    labels: dict[str, str] = field(default_factory=dict)


_ROLES = {
    "orders-db": _Role(
        "prod-db", [_A, _B, _C], "n2-highmem-32", "db", 3, local_ssds=4, labels={"cluster": "orders"}
    ),
    "api": _Role("prod-shop", [_A], "n2-standard-8", "shop", 24),
    "billing": _Role("prod-shop", [_A], "n2-standard-4", "shop", 2),
    "search": _Role("prod-shop", [_A], "c3-standard-8", "shop", 6, mig=True),
    "web": _Role("prod-shop", [_B], "n2-standard-4", "shop", 40, mig=True),
    "checkout": _Role("prod-shop", [_B], "n2-standard-8", "shop", 12, mig=True),
    "cache": _Role("prod-shop", [_B], "n2-highmem-8", "shop", 60),
    "licence-server": _Role("prod-shop", [_B], "e2-standard-2", "it", 1, restarts=False),
    "scratch": _Role("prod-shop", [_B], "n2-standard-8", "shop", 1, local_ssds=2, terminates=True),
    "render": _Role("prod-shop", [_B], "n2-highcpu-16", "shop", 30, mig=True, spot=True),
    "train": _Role("prod-ml", [_A], "g2-standard-8", "ml", 8, mig=True),
    "gke-serving": _Role("prod-ml", [_C], "g2-standard-8", "ml", 12, local_ssds=1, labels=_NODE_POOL),
    "llm": _Role("prod-ml", [_C], "a3-highgpu-8g", "ml", 2),
    "notebook": _Role("prod-ml", [_A], "g2-standard-4", "ml", 1),
}


def inventory() -> list[dict[str, Any]]:
    """Instances and groups, as gcloud lists them."""
    return [resource for name in _ROLES for resource in _resources(name)]


def entries(midnight: datetime) -> list[Entry]:
    """Many share a time, since each distinct time makes the demo slower."""

    def at(clock: str, later: float = 0) -> datetime:
        hours, minutes, seconds = map(int, clock.split(":"))
        return midnight + timedelta(hours=hours, minutes=minutes, seconds=seconds + later)

    def outage(vm: Vm, since: datetime, seconds: float, end: str = "automaticRestart") -> list[Entry]:
        return [entry("hostError", vm, since), entry(end, vm, since + timedelta(seconds=seconds))]

    def maintained(vm: Vm, batch: int) -> list[Entry]:
        stop, back = at("05:00:00", 1500 * batch), at("05:18:00", 1500 * batch)
        return [
            notice(vm, at("04:05:00"), at("05:00:00"), hours=1),
            entry("terminateOnHostMaintenance", vm, stop),
            entry("automaticRestart", vm, back),
            notice(vm, at("05:44:00"), at("05:00:00"), hours=1, maintenanceStatus="COMPLETED"),
        ]

    [notebook], [licence_server] = _vms("notebook"), _vms("licence-server")
    lost_rack = [*_vms("checkout")[:9], *_vms("web")[:14], *_vms("cache")[:6]]
    closed = {"state": "CLOSED", "detailedState": "RESOLVED", "endTime": at("04:40:00").isoformat()}
    night = [
        *(
            entry("migrateOnHostMaintenance", vm, at("00:10:00", 570 * (i // 6)))
            for i, vm in enumerate(_vms("api"))
        ),
        *(entry("preempted", vm, at("01:05:00", 780 * (i // 6))) for i, vm in enumerate(_vms("render")[:18])),
        *(notice(vm, at("00:31:00"), at("28:00:00")) for vm in _vms("train")),
        *outage(_vms("orders-db")[1], at("00:47:31"), 187),
        agent_report(notebook, at("01:02:00"), "terminate", 3600),
        entry("terminateOnHostMaintenance", notebook, at("01:58:00")),
        entry("automaticRestart", notebook, at("02:24:08")),
        *outage(_vms("billing")[0], at("02:31:40"), 1200, end="start"),
        *outage(_vms("orders-db")[1], at("03:12:07"), 1493),
        *outage(_vms("orders-db")[2], at("03:19:07"), 412),
        *(each for i, vm in enumerate(_vms("gke-serving")) for each in maintained(vm, batch=i // 6)),
        *(
            each
            for i, vm in enumerate(lost_rack[:4])
            for each in outage(vm, at("04:20:00", 2 * i), 110 + 4 * i)
        ),
        *(
            each
            for i, vm in enumerate(lost_rack[4:])
            for each in outage(vm, at("04:20:20"), 130 + 10 * (i // 10))
        ),
        *outage(licence_server, at("04:20:07"), 840, end="start"),
        *(entry("repair.recreateInstance", _vms("search")[3], at("02:05:00", 540 * i)) for i in range(4)),
        service_health("prod-shop", at("04:21:30"), at("04:19:00"), _GOOGLES_TITLE, _B),
        service_health("prod-shop", at("05:44:00"), at("04:19:00"), _GOOGLES_TITLE, _B, **closed),
        *outage(_vms("llm")[0], at("00:31:00"), 260),
        *outage(_vms("llm")[1], at("04:05:00"), 240),
        entry("stop", _vms("api")[23], at("06:00:00")),
    ]
    return sorted(night, key=lambda each: each["timestamp"])


def _vms(name: str) -> list[Vm]:
    role = _ROLES[name]
    zones = cycle(role.zones)
    return [
        made_up_vm(role.project, next(zones), f"{name}-{index + 1}" if role.vms > 1 else name)
        for index in range(role.vms)
    ]


def _resources(name: str) -> Iterator[dict[str, Any]]:
    role = _ROLES[name]
    mig_zone = f"projects/{role.project}/zones/{role.zones[0]}"
    mig = f"{mig_zone}/instanceGroupManagers/{name}"
    stops = role.terminates or role.spot or role.machine_type.startswith(("g2", "a3"))
    scheduling = {
        "onHostMaintenance": "TERMINATE" if stops else "MIGRATE",
        "automaticRestart": role.restarts and not role.spot,
        "provisioningModel": "SPOT" if role.spot else "STANDARD",
    }
    if role.mig:
        yield {
            "kind": "compute#instanceGroupManager",
            "name": name,
            "zone": f"{_API}/{mig_zone}",
            "selfLink": f"{_API}/{mig}",
            "targetSize": role.vms,
        }
    for vm in _vms(name):
        zone = f"{_API}/projects/{role.project}/zones/{vm.zone}"
        yield {
            "kind": "compute#instance",
            "id": vm.id,
            "name": vm.name,
            "zone": zone,
            "selfLink": f"{zone}/instances/{vm.name}",
            "machineType": f"{zone}/machineTypes/{role.machine_type}",
            "status": "RUNNING",
            "labels": {"team": role.team, **role.labels},
            "scheduling": scheduling,
            "disks": [{"type": "SCRATCH", "diskSizeGb": "375"}] * role.local_ssds,
            "metadata": {"items": [{"key": "created-by", "value": mig}] if role.mig else []},
        }
