"""Records as rows. An output folder and BigQuery get the very same ones."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec

from pipeline.core.deliver.outbox import Delivered
from pipeline.core.model.coverage import Coverage
from pipeline.core.model.dead_letters import MAX_PAYLOAD, DeadLetter
from pipeline.core.model.events import Event, Vm
from pipeline.core.model.incidents import Incident
from pipeline.core.model.kinds import Kind
from pipeline.core.model.policy import Policy
from pipeline.core.rules.groups import group_id
from pipeline.core.rules.local_ssd import needs_backup
from pipeline.core.rules.platform import platform_of
from pipeline.core.text import excerpt
from pipeline.core.track.tracker import TooLate
from pipeline.core.track.windows import ZoneWindow
from pipeline.tables.schema import columns

Row = dict[str, Any]

# A kind with no column of its own is counted as `other`.
_COUNTED_KINDS = [each["name"] for each in columns("zone_windows") if each["name"] in {*Kind} - {Kind.OTHER}]

_UNKNOWN_POLICY: Row = {
    "policy_known": False,
    **dict.fromkeys(
        ("on_host_maintenance", "automatic_restart", "machine_type", "spot", "local_ssds", "mig_size")
    ),
    "labels": [],
    **dict.fromkeys(("group_name", "group_size", "group_critical_at", "gpus", "physical_host")),
}


def event_row(event: Event) -> Row:
    notice = event.notice
    return {
        "event_id": event.id,
        "event_time": _time(event.time),
        "kind": event.kind.value,
        "method": event.method,
        **_vm(event.vm, event.policy, event.mig),
        "simulated": event.simulated,
        "notice_status": notice and notice.status,
        "notice_type": notice and notice.type,
        "can_reschedule": notice and notice.can_reschedule,
        "window_start": notice and _time(notice.window_start),
        "window_end": notice and _time(notice.window_end),
        "warning_action": event.warning and event.warning.action,
        "insert_id": event.insert_id,
        "operation_id": event.operation,
        "detail": event.detail,
        "needs_backup": needs_backup(event.policy, notice) if notice and event.policy else None,
        "by_google": event.by_google,
    }


def incident_row(incident: Incident) -> Row:
    return {
        "incident_id": incident.id,
        "revision": incident.revision,
        **_vm(incident.vm, incident.policy, incident.mig),
        "simulated": incident.simulated,
        "cause": incident.cause.value,
        "expects": incident.expects.value,
        "status": incident.status.value,
        "end_reason": incident.end_reason and incident.end_reason.value,
        "severity": incident.severity.value,
        "local_ssd": incident.local_ssd and incident.local_ssd.value,
        "recent_host_errors": incident.recent_host_errors,
        "started_at": _time(incident.started_at),
        "deadline": _time(incident.deadline),
        "ended_at": _time(incident.ended_at),
        "downtime_seconds": incident.downtime_seconds,
        "updated_at": _time(incident.updated_at),
        "planned": incident.planned,
    }


def window_row(window: ZoneWindow) -> Row:
    events = sum(window.counts.values())
    by_kind = {kind: window.counts.get(kind, 0) for kind in _COUNTED_KINDS}
    return {
        "zone": window.zone,
        "window_start": _time(window.start),
        "window_end": _time(window.end),
        "revision": events,
        "events": events,
        "vms": len(window.vms),
        **by_kind,
        "other": events - sum(by_kind.values()),
    }


def alert_row(delivered: Delivered) -> Row:
    message = delivered.message
    return {
        "alert_id": message.alert_id,
        "revision": message.revision,
        "kind": message.kind.value,
        "state": message.state.value,
        "severity": message.severity.value,
        "receiver": message.receiver,
        "delivery": delivered.delivery.value,
        "created_at": _time(message.created_at),
        "zone": message.zone,
        "title": message.wording.title,
        "text": message.wording.text,
        "project_ids": list(message.project_ids),
        "vm_count": message.vm_count,
        "instance_names": list(message.instance_names),
        "attempts": delivered.attempts,
        "error": delivered.error,
        "simulated": message.simulated,
        "planned": message.planned,
    }


def dead_letter_row(letter: DeadLetter, now: datetime | None) -> Row:
    return {
        "step": letter.step,
        "reason": letter.reason,
        "source": letter.source,
        "payload": letter.payload,
        "created_at": _time(now),
    }


def coverage_row(coverage: Coverage) -> Row:
    return {
        "source": coverage.source,
        "covered_from": _time(coverage.start),
        "covered_to": _time(coverage.end),
        "project_ids": sorted(coverage.projects),
    }


def rejected_letter(table: object, row: Row, errors: object) -> DeadLetter:
    return DeadLetter(
        "write", excerpt(errors, 1000), str(table), msgspec.json.encode(row).decode()[:MAX_PAYLOAD]
    )


# The table and row of each type of record. A dead letter's row also needs the time.
ROWS: dict[type, tuple[str, Callable[[Any], Row]]] = {
    Event: ("events", event_row),
    TooLate: ("events", lambda late: event_row(late.event)),
    Incident: ("incidents", incident_row),
    ZoneWindow: ("zone_windows", window_row),
    Delivered: ("alerts", alert_row),
    Coverage: ("coverage", coverage_row),
}


def _vm(vm: Vm, policy: Policy | None, mig: str | None) -> Row:
    place = {
        "project_id": vm.project,
        "zone": vm.zone,
        "instance_id": vm.id,
        "instance_name": vm.name,
        "mig": mig,
        "group_id": group_id(vm, policy, mig),
        "platform": platform_of(vm, policy).value,
    }
    if policy is None:
        return place | _UNKNOWN_POLICY
    return place | {
        "policy_known": True,
        "on_host_maintenance": policy.on_host_maintenance,
        "automatic_restart": policy.automatic_restart,
        "machine_type": policy.machine_type,
        "spot": policy.spot,
        "local_ssds": policy.local_ssds,
        "mig_size": policy.mig.size if policy.mig else None,
        "labels": [{"key": key, "value": value} for key, value in sorted(policy.labels.items())],
        "group_name": policy.group and policy.group.name,
        "group_size": policy.group and policy.group.size,
        "group_critical_at": policy.group and policy.group.critical_at,
        "gpus": policy.gpus,
        "physical_host": policy.physical_host,
    }


def _time(time: datetime | None) -> str | None:
    """Always six fraction digits, so that times also sort as text."""
    return f"{time.isoformat(timespec='microseconds')[:26]}Z" if time else None
