"""Made-up log entries in the shape of real ones, each marked as simulated."""

from datetime import datetime, timedelta
from typing import Any

from pipeline.core.model.events import Vm
from pipeline.core.model.record import stable_id
from pipeline.core.parse.methods import ACTIVITY_METHODS, AGENT_LOG, HEALTH_LOG, MEMORY_ALERT, PREFIX

Entry = dict[str, Any]
HEARTBEAT: Entry = {"hostwatch": "heartbeat"}
TICK: Entry = {"hostwatch": "tick"}


def made_up_vm(project: str, zone: str, name: str) -> Vm:
    return Vm(project, zone, name, str(int(stable_id(project, zone, name)[:16], 16)))


def entry(verb: str, vm: Vm, time: datetime, **payload: Any) -> Entry:
    """A system event, or the last entry of a call that succeeded."""
    by_user = verb in ACTIVITY_METHODS
    method = f"{'v1.' if by_user else ''}{PREFIX}{verb}"
    log = "activity" if by_user else verb if verb == MEMORY_ALERT else "system_event"
    return _about(vm, time, f"cloudaudit.googleapis.com%2F{log}", method) | {
        "protoPayload": {
            "@type": "type.googleapis.com/google.cloud.audit.AuditLog",
            "serviceName": "compute.googleapis.com",
            "methodName": method,
            "resourceName": f"projects/{vm.project}/zones/{vm.zone}/instances/{vm.name}",
            "status": {},
            **payload,
        },
        "operation": {
            "id": f"{'operation' if by_user else 'systemevent'}-{stable_id(vm.path, method, time)}",
            "producer": "compute.googleapis.com" if by_user else method,
            "last": True,
        },
    }


def repair(vm: Vm, time: datetime, group: str, reason: str = "instance unhealthy") -> Entry:
    """After a preemption or a stop, Google's reason is `instance should be RUNNING, but is STOPPING`."""
    message = (
        f"Instance Group Manager '{group}' initiated recreateInstance on instance '{vm.name}'."
        f" Reason: Instance eligible for repair: {reason}."
    )
    return entry("repair.recreateInstance", vm, time, status={"message": message})


def notice(vm: Vm, time: datetime, start: datetime, hours: float = 4, **fields: Any) -> Entry:
    metadata = {
        "type": "SCHEDULED",
        "maintenanceStatus": "PENDING",
        "canReschedule": True,
        "windowStartTime": _timestamp(start),
        "windowEndTime": _timestamp(start + timedelta(hours=hours)),
    }
    return entry("upcomingMaintenance", vm, time, metadata=metadata | fields)


def agent_report(vm: Vm, time: datetime, action: str, seconds_left: int) -> Entry:
    payload = {"instance_name": vm.name, "action": action, "seconds_left": seconds_left}
    return _about(vm, time, AGENT_LOG, action) | {"jsonPayload": payload}


def service_health(
    project: str, time: datetime, start: datetime, title: str, where: str, **fields: Any
) -> Entry:
    """From Google's documentation. No real entry has been seen."""
    event_id = stable_id(title, start)[:10].upper()
    payload = {
        "category": "INCIDENT",
        "title": title,
        "state": "ACTIVE",
        "detailedState": "CONFIRMED",
        "relevance": "IMPACTED",
        "startTime": _timestamp(start),
        "updateTime": _timestamp(time),
        "impactedLocations": f"['{where}']",
        "impactedProducts": "['Google Compute Engine']",
    }
    labels = {"resource_container": project, "location": "global", "event_id": event_id}
    return {
        "insertId": stable_id(event_id, time)[:12],
        "logName": f"projects/{project}/logs/{HEALTH_LOG.replace('/', '%2F')}",
        "resource": {"type": "servicehealth.googleapis.com/Event", "labels": labels},
        "timestamp": _timestamp(time),
        "jsonPayload": payload | fields,
        "labels": {"hostwatch-simulated": "true"},
    }


def _about(vm: Vm, time: datetime, log: str, what: str) -> Entry:
    labels = {"project_id": vm.project, "zone": vm.zone, **({"instance_id": vm.id} if vm.id else {})}
    return {
        "insertId": stable_id(vm.path, what, time)[:12],
        "logName": f"projects/{vm.project}/logs/{log}",
        "resource": {"type": "gce_instance", "labels": labels},
        "timestamp": _timestamp(time),
        "severity": "INFO",
        "labels": {"hostwatch-simulated": "true"},
    }


def _timestamp(time: datetime) -> str:
    return time.isoformat().replace("+00:00", "Z")
