"""Records as rows. An output folder and BigQuery get the very same ones."""

from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec

from pipeline.core.alerts.health import GroupHealth
from pipeline.core.deliver.follow_ups import NewReport
from pipeline.core.deliver.records import Delivered
from pipeline.core.model.coverage import Coverage
from pipeline.core.model.dead_letters import MAX_PAYLOAD, DeadLetter
from pipeline.core.model.events import Event, Vm
from pipeline.core.model.incidents import Incident
from pipeline.core.model.kinds import Kind
from pipeline.core.model.policy import Policy
from pipeline.core.model.provider import ProviderEvent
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

# Copying a row and filling it in is several times quicker than building one, and most rows are events.
_BLANK_EVENT: Row = dict.fromkeys(each["name"] for each in columns("events"))
_BLANK_INCIDENT: Row = dict.fromkeys(each["name"] for each in columns("incidents"))


def event_row(event: Event) -> Row:
    row = _vm_row(_BLANK_EVENT, event.vm, event.policy, event.mig)
    row["event_id"] = event.id
    row["event_time"] = _time(event.time)
    row["kind"] = str(event.kind)
    row["method"] = event.method
    row["simulated"] = event.simulated
    row["insert_id"] = event.insert_id
    row["operation_id"] = event.operation
    row["detail"] = event.detail
    row["by_google"] = event.by_google
    if event.warning:
        row["warning_action"] = event.warning.action
    if notice := event.notice:
        row |= {
            "notice_status": notice.status,
            "notice_type": notice.type,
            "can_reschedule": notice.can_reschedule,
            "window_start": _time(notice.window_start),
            "window_end": _time(notice.window_end),
            "needs_backup": needs_backup(event.policy, notice) if event.policy else None,
        }
    return row


def incident_row(incident: Incident) -> Row:
    return _vm_row(_BLANK_INCIDENT, incident.vm, incident.policy, incident.mig) | {
        "incident_id": incident.id,
        "revision": incident.revision,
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


def group_health_row(health: GroupHealth) -> Row:
    return {
        "group_id": health.group_id,
        "revision": health.revision,
        "updated_at": _time(health.updated_at),
        "project_id": health.project,
        "group_name": health.name,
        "group_size": health.size,
        "group_critical_at": health.critical_at,
        "unavailable": health.unavailable,
        "down": health.down,
        "zones": list(health.zones),
        "at_risk": health.at_risk,
        "critical": health.critical,
        "simulated": health.simulated,
    }


def provider_row(report: ProviderEvent) -> Row:
    return {
        "event_id": report.id,
        "project_id": report.project,
        "updated_at": _time(report.time),
        "title": report.title,
        "state": report.state,
        "detailed_state": report.detailed_state,
        "relevance": report.relevance,
        "started_at": _time(report.started_at),
        "ended_at": _time(report.ended_at),
        "locations": list(report.locations),
        "products": list(report.products),
        "affects_vms": report.affects_vms,
        "parent_event_id": report.parent,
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
    NewReport: ("provider_events", lambda new: provider_row(new.report)),
    GroupHealth: ("group_health", group_health_row),
}


def _vm_row(blank: Row, vm: Vm, policy: Policy | None, mig: str | None) -> Row:
    row = blank.copy()
    row["project_id"] = vm.project
    row["zone"] = vm.zone
    row["instance_id"] = vm.id
    row["instance_name"] = vm.name
    row["mig"] = mig
    row["group_id"] = group_id(vm, policy, mig)
    row["platform"] = str(platform_of(vm, policy))
    row["policy_known"] = policy is not None
    row["labels"] = _label_rows(*policy.labels.items()) if policy else []
    if policy is None:
        return row
    row["on_host_maintenance"] = policy.on_host_maintenance
    row["automatic_restart"] = policy.automatic_restart
    row["machine_type"] = policy.machine_type
    row["spot"] = policy.spot
    row["local_ssds"] = policy.local_ssds
    row["gpus"] = policy.gpus
    row["physical_host"] = policy.physical_host
    if policy.mig:
        row["mig_size"] = policy.mig.size
    if group := policy.group:
        row["group_name"] = group.name
        row["group_size"] = group.size
        row["group_critical_at"] = group.critical_at
    return row


@lru_cache(maxsize=256)
def _label_rows(*labels: tuple[str, str]) -> list[Row]:
    """Rows share the list, so nothing may change it."""
    return [{"key": key, "value": value} for key, value in sorted(labels)]


def _time(time: datetime | None) -> str | None:
    """Always six fraction digits, so that times also sort as text."""
    if time is None:
        return None
    text = msgspec.to_builtins(time)
    return f"{text[:26]}Z" if time.microsecond else f"{text[:19]}.000000Z"
