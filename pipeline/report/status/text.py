"""Says how things stand, for a person or as JSON."""

from collections.abc import Callable, Sequence
from datetime import datetime
from textwrap import shorten
from typing import TypeVar

from pipeline.core.text import one_line, plural
from pipeline.core.times import format_duration, format_time
from pipeline.report import words
from pipeline.report.calendar import text as calendar_text
from pipeline.report.calendar.query import CalendarEntry
from pipeline.report.status.query import FleetStatus, GroupAtRisk
from pipeline.report.store.base import Row, vm_of
from pipeline.report.terminal import say

T = TypeVar("T")

_MAX_LINES = 5  # for each section, so that all fit on one screen


def headline(status: FleetStatus) -> str:
    if not status.data_until and not status.down:
        return "NO DATA: there is no telling what is down."
    counts = (
        (len(set(map(vm_of, status.down))), "VM down", "VMs down"),
        (len(status.not_seen_back), "VM not seen back", "VMs not seen back"),
        (sum(group.critical for group in status.groups), "group critical", "groups critical"),
        (
            sum(each.unavailable > each.down for each in status.groups),
            "group with members off",
            "groups with members off",
        ),
        (len(status.clashes), "group at risk from maintenance", "groups at risk from maintenance"),
        (len(status.failed_messages), "message failed", "messages failed"),
        (len(status.failing_receivers), "receiver failing", "receivers failing"),
        (len(status.unrouted), "critical alert unrouted", "critical alerts unrouted"),
    )
    troubles = ", ".join(plural(*each) for each in counts if each[0])
    if status.stale:
        return (
            f"STALE: there is no telling what is down now.{f' Last known: {troubles}.' if troubles else ''}"
        )
    if troubles:
        return f"{troubles}."
    if status.problems:
        return "No VM is known to be down, but hostwatch has trouble of its own."
    if status.doubts:
        return "No VM is known to be down, but the data is incomplete."
    return "No VM is down from a host error or maintenance."


def as_record(status: FleetStatus) -> dict[str, object]:
    return {
        "as_of": status.as_of,
        "data_until": status.data_until,
        "stale": bool(status.stale),
        "all_clear": status.all_clear,
        "caveats": status.stale + status.doubts + status.problems,
        "down": status.down,
        "not_seen_back": status.not_seen_back,
        "groups": status.groups,
        "maintenance": status.maintenance,
        "failed_messages": status.failed_messages,
        "failing_receivers": status.failing_receivers,
        "unrouted": status.unrouted,
        "provider_events": [each.record for each in status.reports],
    }


def print_status(status: FleetStatus) -> None:
    say(headline(status), "bold green" if status.all_clear else "bold red")
    if status.data_until and not status.stale:
        age = format_duration(max((status.now - status.data_until).total_seconds(), 0))
        say(f"The data is fresh: read up to {format_time(status.data_until)}, {age} ago.")
    for line in status.stale + status.doubts + status.problems:
        say(line, "yellow")
    if status.simulated:
        say("Every event here is simulated.")
    as_of = status.as_of
    _section("Down", status.down, lambda row: _down(row, as_of))
    _section("Not seen back, and may still be down", status.not_seen_back, lambda row: _unseen(row, as_of))
    risks = [*map(_group, status.groups), *map(calendar_text.clash_warning, status.clashes)]
    _section("Groups at risk", risks, str)
    _section("Service Health", status.reports, lambda report: report.sentence)
    _section(
        "Critical alerts that no route took",
        status.unrouted,
        lambda row: words.without_severity(row["title"]),
    )
    _section("Maintenance under way or within a day", status.maintenance, lambda each: _window(each, as_of))
    _section("Messages that failed in the last day", status.failed_messages, lambda row: _failed(row, as_of))
    _section(
        "Receivers whose messages are waiting", status.failing_receivers, lambda row: _failing(row, as_of)
    )


def _section(title: str, items: Sequence[T], line: Callable[[T], str]) -> None:
    if items:
        say(f"\n{title}", "bold")
    for item in items[:_MAX_LINES]:
        say(f"  {one_line(line(item))}")
    if len(items) > _MAX_LINES:
        say(f"  +{len(items) - _MAX_LINES:,} more; --json lists them all.")


def _time(time: datetime, as_of: datetime) -> str:
    return f"{time:%H:%M} UTC" if time.date() == as_of.date() else f"{time:%Y-%m-%d %H:%M} UTC"


def _vm(row: Row) -> str:
    return f"{row['instance_name']} ({row['project_id']} {row['zone']})"


def _down(row: Row, as_of: datetime) -> str:
    deadline = row["deadline"]
    if row["expects"] == "manual_start":
        until = "needs a manual start"
    elif not deadline:
        until = "no telling when it is back"
    elif row["status"] == "overdue" or deadline < as_of:
        until = f"OVERDUE since {_time(deadline, as_of)}"
    else:
        until = f"expected back by {_time(deadline, as_of)}"
    notes = [until, "" if row["policy_known"] else "policy not known", words.local_ssd(row)]
    notes += [f"alert {row['withheld'].upper()}"] if row["withheld"] else []
    began = f"{words.cause(row)} at {_time(row['started_at'], as_of)}"
    return f"{_vm(row)}: {'; '.join(filter(None, [began, *notes]))}"


def _unseen(row: Row, as_of: datetime) -> str:
    return f"{_vm(row)}: since {_time(row['since'], as_of)}"


def _group(group: GroupAtRisk) -> str:
    share = f"{group.unavailable:,}" + (f" of {group.group_size:,}" if group.group_size else "")
    line = f"{group.group_name} ({group.project_id}): {share} down, in {plural(len(group.zones), 'zone')}"
    if group.group_critical_at:
        line += f"; {'CRITICAL' if group.critical else 'turns critical'} at {group.group_critical_at:,}"
    return line


def _window(entry: CalendarEntry, as_of: datetime) -> str:
    who, what = calendar_text.which_vms(entry, 3), calendar_text.effect_with_notes(entry)
    start, end = _time(entry.window_start, as_of), _time(entry.window_end, entry.window_start)
    window = f"{start.removesuffix(' UTC')} to {end}"
    return f"{who} ({entry.project_id} {entry.zone}): {window}; {what}"


def _failed(row: Row, as_of: datetime) -> str:
    title = _short(words.without_severity(row["title"]), 70)
    return f"To {row['receiver']} at {_time(row['created_at'], as_of)}: {title} ({_short(row['error'], 100)})"


def _failing(row: Row, as_of: datetime) -> str:
    return f"{row['receiver']}, since {_time(row['since'], as_of)}: {_short(row['reason'], 140)}"


def _short(text: str | None, width: int) -> str:
    """Cuts between words."""
    return shorten(text or "", width, placeholder="…")
