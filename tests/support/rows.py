"""Stored rows, for the commands that read them. Times are given as minutes after START."""

import json
from datetime import UTC, datetime, timedelta

from pipeline.tables.schema import table_file
from tests.support.schemas import check_row

START = datetime(2026, 3, 2, tzinfo=UTC)
HOUR = 60
DAY = 24 * HOUR


def moment(minutes):
    return START + timedelta(minutes=minutes)


def stamp(minutes):
    return None if minutes is None else moment(minutes).isoformat().replace("+00:00", "Z")


def _vm(name, labels=None, known=True, **columns):
    policy = {"on_host_maintenance": "MIGRATE", "automatic_restart": True, "machine_type": "n2-standard-4"}
    return {
        "project_id": "shop",
        "zone": "us-central1-a",
        "instance_id": f"id-{name}",
        "instance_name": name,
        "policy_known": known,
        **(policy | {"gpus": 0} if known else {}),
        "labels": [{"key": key, "value": value} for key, value in (labels or {}).items()],
        "simulated": False,
        **columns,
    }


def event(minute, kind, name, **columns):
    identity = {"event_id": f"{name}/{kind}/{minute}", "event_time": stamp(minute)}
    return {**identity, "kind": kind, "method": f"compute.instances.{kind}", **_vm(name, **columns)}


def notice(minute, name, start=None, end=None, **columns):
    """With no window, the notice that says that the maintenance is over."""
    window = {
        "notice_status": "COMPLETED" if start is None else "PENDING",
        "notice_type": "SCHEDULED",
        "can_reschedule": True,
        "window_start": stamp(start),
        "window_end": stamp(end),
    }
    return event(minute, "upcoming_maintenance", name, **window | columns)


def incident(minute, name, down=None, **columns):
    """Recovered after `down` seconds, at revision 2; with no `down`, still down at revision 1."""
    row = {
        "incident_id": f"{name}/{minute}",
        "revision": 1,
        "cause": "host_error",
        "expects": "restart",
        "status": "down",
        "severity": "warning",
        "recent_host_errors": 1,
        "planned": False,
        "started_at": stamp(minute),
        "updated_at": stamp(minute),
    }
    if down is not None:
        end = stamp(minute + down / 60)
        row.update(revision=2, status="recovered", end_reason="restarted", downtime_seconds=down)
        row.update(ended_at=end, updated_at=end)
    return row | _vm(name, **columns)


def alert(minute, alert_id, names, revision=1, **columns):
    title = f"WARNING  {names[0]} is down" if names else "CRITICAL  hostwatch is blind: it cannot read shop"
    return {
        "alert_id": alert_id,
        "revision": revision,
        "kind": "incident",
        "state": "firing",
        "severity": "warning",
        "receiver": "ops",
        "delivery": "sent",
        "created_at": stamp(minute),
        "zone": "us-central1-a",
        "title": title,
        "text": f"{title}\nRevision {revision} of {alert_id}",
        "project_ids": ["shop"],
        "vm_count": len(names),
        "instance_names": names,
        "attempts": 1,
        "simulated": False,
        **columns,
    }


def covered(start, end, source="replay", projects=None):
    if projects is None:
        projects = [] if source == "run" else ["shop"]
    return {
        "source": source,
        "covered_from": stamp(start),
        "covered_to": stamp(end),
        "project_ids": [*projects],
    }


def dead_letter(payload="", minute=None, step="parse"):
    return {
        "step": step,
        "reason": "broken",
        "source": "export",
        "payload": payload,
        "created_at": stamp(minute),
    }


def write_tables(folder, **tables):
    folder.mkdir(parents=True, exist_ok=True)
    for table in ("events", "incidents"):
        table_file(folder, table).touch()
    for table, rows in tables.items():
        for row in rows:
            check_row(table, row)
        table_file(folder, table).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder
