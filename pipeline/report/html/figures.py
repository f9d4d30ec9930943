"""Reads everything that the report says."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from pipeline.core.text import plural
from pipeline.report.calendar.query import Calendar, read_calendar
from pipeline.report.coverage import CoveredTime, Span, read_coverage
from pipeline.report.doubts import read_doubts, unknown_policy_doubt
from pipeline.report.html import totals
from pipeline.report.html.alert_log import AlertLog, PastStorm, read_alert_log, read_storms
from pipeline.report.html.charts import Axis, ZoneTimeline, zone_timelines
from pipeline.report.html.gpu_time import add_gpu_seconds
from pipeline.report.html.totals import IncidentTotals
from pipeline.report.provider import Report, read_reports
from pipeline.report.selection import (
    ALL_VMS,
    Selection,
    count_unknown_policy,
    projects_asked_about,
    projects_with_events,
)
from pipeline.report.store.base import VM_PATH, Parameter, Row, Store
from pipeline.tables.views import current

_EVENTS = current("events", "event_time >= @since AND event_time < @until AND simulated = @simulated")
_INCIDENT_COLUMNS = """
    incident_id, platform, project_id, zone, instance_name, mig, group_id, group_name, gpus, physical_host,
    policy_known, cause, planned, expects, status, end_reason, severity, local_ssd, started_at, ended_at,
    downtime_seconds
"""
_EXTENT = """
    SELECT simulated, COUNT(DISTINCT event_id) AS n, MIN(event_time) AS earliest, MAX(event_time) AS latest
    FROM {events} GROUP BY simulated ORDER BY simulated
"""
_CRITICAL_GROUPS = """
    SELECT group_id, project_id, group_name, group_size, unavailable, updated_at FROM {group_health}
    WHERE critical AND updated_at >= @since AND updated_at < @until AND simulated = @simulated
    QUALIFY ROW_NUMBER() OVER (PARTITION BY group_id ORDER BY unavailable DESC, updated_at) = 1
    ORDER BY updated_at, group_id
"""
_NO_END = timedelta(days=36_500)


@dataclass(frozen=True)
class Figures:
    vms: Selection | None  # None: all
    asked: Span | None  # the period asked for, with the data's ends for those left open
    period: Span | None  # `asked`, less the time at either end that has no data; None if no data is left
    coverage: CoveredTime
    gaps: list[Span]  # within `period`
    doubts: list[str]
    simulated: bool  # everything here was made up, as by the demo
    left_out: int  # simulated events among real ones
    events: Counter[str]
    axis: Axis
    zones: list[ZoneTimeline]
    total: IncidentTotals
    carried_over: int  # incidents that began before the period and were still open in it
    groups: list[IncidentTotals]
    repeaters: list[IncidentTotals]
    hosts: list[IncidentTotals]
    storms: list[PastStorm]
    calendar: Calendar
    calendar_doubts: list[str]
    alerts: AlertLog
    reports: list[Report]
    critical_groups: list[Row]  # each with the most members that were unavailable at once


def read_figures(
    store: Store, now: datetime, since: datetime | None, until: datetime | None, vms: Selection
) -> Figures:
    """`until` is exclusive, so that two months' reports share nothing."""
    extents = store.query(_EXTENT)
    # Real events sort first. Simulated ones are reported only if there are no others, as after the demo.
    simulated = bool(extents and extents[0]["simulated"])
    everything = read_coverage(store)
    with_events = projects_with_events(store, vms, simulated=simulated)
    projects = projects_asked_about(vms, with_events, everything.projects)
    coverage = everything.of(projects)
    known = [time for span in coverage.spans for time in span]
    known += [row[end] for row in extents[:1] for end in ("earliest", "latest")]
    start = since or min(known, default=now)
    end = until or max([start, *known])
    asked = Span(min(start, end), end)

    matches, parameters = vms.as_sql()
    # The last alerts may be later than the last entry.
    scope = {"since": asked.start, "until": until or end + _NO_END, "simulated": simulated, **parameters}
    period = _with_data(store, coverage, asked, scope)
    axis = Axis.over(period or asked)
    bars = store.query(
        f"""SELECT zone, DIV(UNIX_SECONDS(event_time) - @origin, @step) AS bar, kind, COUNT(*) AS n
        FROM {_EVENTS} WHERE {matches} GROUP BY 1, 2, 3""",
        origin=int(axis.start.timestamp()),
        step=int(axis.step.total_seconds()),
        **scope,
    )
    events: Counter[str] = Counter()
    for row in bars:
        events[row["kind"]] += row["n"]
    open_in_period = store.query(
        f"""SELECT {_INCIDENT_COLUMNS} FROM {current("incidents")}
        WHERE started_at < @until AND (ended_at IS NULL OR ended_at >= @since) AND simulated = @simulated
            AND {matches} ORDER BY started_at, {VM_PATH}""",
        **scope,
    )
    incidents = [row for row in open_in_period if row["started_at"] >= asked.start]
    add_gpu_seconds(store, incidents, min(asked.end, now), simulated=simulated)
    storms = read_storms(store, scope, vms, open_in_period)
    stormy = {storm.zone for storm in storms}
    calendar = read_calendar(store, coverage, now, vms, simulated=simulated)
    alerts = read_alert_log(store, scope, vms)
    peaks = store.query(_CRITICAL_GROUPS, **scope) if store.has("group_health") else []
    own_groups = {row["group_id"] for row in open_in_period}

    doubts = unknown_policy_doubt(count_unknown_policy(store, vms, asked, simulated=simulated))
    if vms != ALL_VMS and not with_events:
        doubts.append(f"Nothing has ever been logged for {vms}. Check the spelling.")
    if blind := alerts.kinds.get("watchdog"):
        doubts.append(
            f"hostwatch raised {plural(blind, 'watchdog alert')}, so other alerts may have been late."
        )
    return Figures(
        vms=None if vms == ALL_VMS else vms,
        asked=asked if known or since or until else None,
        period=period,
        coverage=coverage,
        gaps=coverage.gaps(period, now) if period else [],
        doubts=doubts + read_doubts(store, coverage, projects, asked, now),
        simulated=simulated,
        left_out=extents[1]["n"] if len(extents) > 1 else 0,
        events=events,
        axis=axis,
        zones=sorted(zone_timelines(bars), key=lambda timeline: timeline.zone not in stormy),
        total=IncidentTotals(incidents),
        carried_over=len(open_in_period) - len(incidents),
        groups=totals.by_group(incidents),
        repeaters=totals.repeating_vms(incidents),
        hosts=totals.repeating_hosts(incidents),
        storms=storms,
        calendar=calendar,
        calendar_doubts=read_doubts(store, coverage, projects, calendar.notice_period, now),
        alerts=alerts,
        reports=read_reports(store, dict.fromkeys({row["zone"] for row in bars}, asked)),
        critical_groups=[row for row in peaks if vms == ALL_VMS or row["group_id"] in own_groups],
    )


def _with_data(store: Store, coverage: CoveredTime, asked: Span, scope: dict[str, Parameter]) -> Span | None:
    """From the first moment of `asked` that has data to the last."""
    [events] = store.query(
        f"SELECT MIN(event_time) AS earliest, MAX(event_time) AS latest FROM {_EVENTS}", **scope
    )
    times = [time for time in events.values() if time]
    for span in coverage.spans:
        if (first := max(span.start, asked.start)) < (last := min(span.end, asked.end)):
            times += (first, last)
    return Span(min(times), max(times)) if times else None
