"""The words that the commands share when they describe stored rows."""

import re
from collections.abc import Sequence
from datetime import datetime

from dateutil.tz import tzlocal

from pipeline.core.model.kinds import Kind, is_run_limit
from pipeline.core.text import first_few, one_line, plural
from pipeline.core.times import format_duration, format_time
from pipeline.report.coverage import Span
from pipeline.report.store.base import Row

KINDS: dict[str, str] = {kind: kind.label for kind in Kind}

_END_REASONS = {
    "restarted": "restarted by Google",
    "started": "started again",
    "recreated": "recreated",
    "seen_running": "seen running",
    "stopped": "stopped",
    "deleted": "deleted",
    "replaced": "replaced by another VM",
    "unconfirmed": "recovery not confirmed",
    "no_recovery_seen": "no recovery seen",
    "unwatched": "no longer watched",
}
_EXPECTATIONS = {
    "restart": "waiting for a restart",
    "mig_repair": "waiting for its group's repair",
    "manual_start": "needs a manual start",
}


def kind_name(kind: str) -> str:
    return KINDS.get(kind) or one_line(kind)


def event_name(event: Row) -> str:
    if is_run_limit(event["method"]):
        return f"{'deletion' if event['kind'] == Kind.DELETED else 'stop'} by the VM's own run limit"
    if called_by_google(event):
        return f"{kind_name(event['kind']).removeprefix('requested ')} by Google's own system"
    return kind_name(event["kind"])


def called_by_google(event: Row) -> bool:
    """Whether Google stopped, reset or deleted the VM, other than at the VM's own run limit."""
    if event["by_google"] is None:  # as in older rows, where only the method tells a system event
        return bool(event["method"] == "compute.instances.delete")
    return event["by_google"] and not is_run_limit(event["method"])


def cause(incident: Row) -> str:
    return "planned stop" if incident["planned"] else kind_name(incident["cause"])


def vm_lines(row: Row) -> list[str]:
    mark = " (simulated)" if row["simulated"] else ""
    return [f"{row['instance_name']}{mark}", f"{row['project_id']} {row['zone']}"]


def count_of(count: int, kind: str) -> str:
    """Such as `2 host errors` or `2 interruptions by Google`. `kind` may also be an `event_name`."""
    noun, *rest = re.split("( by | of )", kind_name(kind), maxsplit=1)
    return plural(count, noun) + "".join(rest)


def bare_time(time: datetime) -> str:
    """For where a heading, or the rest of the line, says that it is in UTC."""
    return format_time(time).removesuffix(" UTC")


def local_time(time: datetime) -> str:
    """In the machine's zone, which is the one that people type in."""
    return format_time(time, tzlocal())


def local_span_text(span: Span) -> str:
    """In the machine's zone. If that is not UTC, the span follows in UTC, as the tables have it."""
    start, end = map(local_time, span)
    if (start, end) == tuple(map(format_time, span)):
        return span_text(span)
    return f"{start if start == end else f'{start} to {end.removeprefix(start[:11])}'} ({span_text(span)})"


def span_text(span: Span) -> str:
    """The end's date is left out if it is the start's."""
    start, end = bare_time(span.start), format_time(span.end)
    if span.start == span.end:
        return end
    return f"{start} to {end.removeprefix(start[:11])}"


def spans_text(spans: Sequence[Span]) -> str:
    return first_few([span_text(span) for span in spans], 4)


def downtime(seconds: float | None) -> str:
    return "unknown" if seconds is None else format_duration(seconds)


def outcome(incident: Row) -> str:
    """How the incident ended, or what it waits for."""
    words = []
    if reason := incident["end_reason"]:
        words.append(_END_REASONS.get(reason) or reason)
    elif not incident["ended_at"]:
        words.append(_EXPECTATIONS.get(incident["expects"]) or incident["expects"])
    return "; ".join(filter(None, (*words, local_ssd(incident))))


def local_ssd(incident: Row) -> str:
    return f"Local SSD data {incident['local_ssd'].replace('_', ' ')}" if incident["local_ssd"] else ""


def policy(row: Row) -> str:
    if not row["policy_known"]:
        return "not known"
    words = [
        row["machine_type"],
        "Spot" if row["spot"] else (row["on_host_maintenance"] or "").lower(),
        "" if row["spot"] else f"restart {'off' if row['automatic_restart'] is False else 'on'}",
        row["local_ssds"] and plural(row["local_ssds"], "Local SSD"),
        row["mig"] and f"MIG {row['mig']}",
        "" if row["group_name"] in (None, row["mig"]) else f"group {row['group_name']}",
        row.get("physical_host") and f"host {row['physical_host']}",
    ]
    return ", ".join(filter(None, words))


def without_severity(title: str) -> str:
    return re.sub(r"^(CRITICAL|WARNING|INFO)\s+", "", title)
