"""Finds doubts: the reasons why the stored rows may not show all that happened in a period.

While there is a doubt, no command may say that nothing happened.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from pipeline.core.text import first_few, one_line, plural
from pipeline.core.times import format_time
from pipeline.report import words
from pipeline.report.coverage import CoveredTime, Span
from pipeline.report.store.base import Row, Store
from pipeline.tables.pulse import LOST

_MAX_PROJECT_LINES = 3
# A failure at one of the steps left out here loses no event and no incident.
_LOST_RECORDS = """
    SELECT REGEXP_EXTRACT(payload, @own_time) AS own_time, created_at, COUNT(*) AS n FROM {dead_letters}
    WHERE step NOT IN ('config', 'policy', 'render', 'deliver') AND reason NOT LIKE '%will be tried again%'
        AND NOT STARTS_WITH(reason, @lost)
    GROUP BY 1, 2
"""
# What was lost may be from any earlier time. A day later, all that stood has been found again.
_LOSSES = """
    SELECT reason, MAX(created_at) AS noticed FROM {dead_letters}
    WHERE STARTS_WITH(reason, @lost) AND created_at >= @since GROUP BY 1 ORDER BY 1
"""
_OWN_TIME = r'"(?:timestamp|event_time|started_at|time)": ?"[^"]{1,40}"'

_FIRING_WATCHDOGS = """
    SELECT title, created_at FROM {alerts} WHERE kind = 'watchdog'
    QUALIFY ROW_NUMBER() OVER (PARTITION BY alert_id ORDER BY revision DESC, state) = 1 AND state = 'firing'
    ORDER BY created_at
"""


def read_doubts(
    store: Store, coverage: CoveredTime, projects: Sequence[str], period: Span, now: datetime
) -> list[str]:
    """A sentence for each. Call this after the other queries, which find the rows that are unreadable."""
    doubts = _gaps(coverage.of(projects), projects, period, now)
    if coverage.source_spans and not coverage.recorded:
        doubts.append("No coverage was recorded, so there may be gaps between the first event and the last.")
    letters = store.query(_LOST_RECORDS, own_time=_OWN_TIME, lost=LOST)
    if count := sum(letter["n"] for letter in letters if _may_be_from(letter, period)):
        entries = plural(count, "entry", "entries")
        doubts.append(f"{entries} that may be from this time could not be used: see the dead_letters table.")
    for loss in store.query(_LOSSES, lost=LOST, since=period.start):
        doubts.append(f"By {format_time(loss['noticed'])}, {one_line(loss['reason'])}.")
    caveats = list(store.pulse.caveats) if store.pulse else []
    return doubts + caveats + firing_watchdogs(store) + store.remarks


def firing_watchdogs(store: Store, *, blind: bool = False) -> list[str]:
    """A source that has never been read has no coverage, so only this shows that it is missing.

    `blind` keeps only those about reading.
    """
    return [
        f"The watchdog is firing, as of {format_time(alert['created_at'])}:"
        f" {one_line(words.without_severity(alert['title']))}"
        for alert in store.query(_FIRING_WATCHDOGS)
        if not blind or "is blind" in alert["title"]
    ]


def unknown_policy_doubt(count: int) -> list[str]:
    if not count:
        return []
    return [
        f"Left out: {plural(count, 'event')} of VMs whose group and labels are not known."
        " Ask without a group or label to see them."
    ]


def _gaps(coverage: CoveredTime, projects: Sequence[str], period: Span, now: datetime) -> list[str]:
    """The gaps that all projects share, then those of each project that has more."""
    shared = coverage.gaps(period, now)
    by_gaps: dict[tuple[Span, ...], list[str]] = defaultdict(list)
    for project in projects:
        if (own := coverage.of([project]).gaps(period, now)) != shared:
            by_gaps[tuple(own)].append(one_line(project))
    lines = [f"No data for {words.spans_text(shared)}."] if shared else []
    alike = list(by_gaps.items())
    for gaps, names in alike[:_MAX_PROJECT_LINES]:
        lines.append(f"No data from {first_few(names, 5)} for {words.spans_text(gaps)}.")
    if others := [name for _, names in alike[_MAX_PROJECT_LINES:] for name in names]:
        lines.append(f"The data from {first_few(others, 5)} has gaps too.")
    return lines


def _may_be_from(letter: Row, period: Span) -> bool:
    """Goes by the entry's timestamp and the dead letter's. With neither, it may be from any time."""
    times = [time for time in (_own_time(letter), letter["created_at"]) if time]
    return not times or any(period.start <= time <= period.end for time in times)


def _own_time(letter: Row) -> datetime | None:
    try:
        time = datetime.fromisoformat((letter["own_time"] or '""').split('"')[-2])
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
