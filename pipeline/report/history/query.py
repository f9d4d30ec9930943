"""Finds what happened to some VMs in a span of time."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pipeline.core.model.kinds import FAILURES, HOST_KINDS, RETURNS
from pipeline.report.coverage import CoveredTime, Span, read_coverage
from pipeline.report.doubts import read_doubts
from pipeline.report.provider import Report, read_reports
from pipeline.report.selection import (
    EVENTS_IN_PERIOD,
    EVERY_EVENT,
    Selection,
    count_unknown_policy,
    projects_asked_about,
    projects_with_events,
)
from pipeline.report.store.base import (
    Row,
    Store,
    only_simulated,
    sql_list,
)
from pipeline.tables.views import current

_FOREVER = Span(datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC))
_NEARBY = timedelta(days=1)
# A failure and its restart can have the same timestamp.
_NEWEST_FIRST = f"event_time DESC, kind IN {sql_list(FAILURES)}, kind IN {sql_list(RETURNS)} DESC, event_id"


@dataclass(frozen=True)
class HistoryQuery:
    vms: Selection
    since: datetime | None = None
    until: datetime | None = None
    limit: int | None = None


@dataclass(frozen=True)
class HistoryAnswer:
    vms: Selection
    period: Span | None  # as asked, with the data's ends for those left open; None if there is neither
    events: list[Row]  # the newest that the limit allows, oldest first
    incidents: list[Row]  # likewise, of those that were open at any moment of the period
    event_total: int
    incident_total: int
    # The verdict rests on these two. They ignore the limit, and leave out drills if any event is real.
    counts: list[Row]  # kind, method, by_google and n
    incident_count: int
    simulated_count: int
    only_simulated: bool
    coverage: CoveredTime  # of the projects asked about
    read_up_to: datetime | None  # for every one of them
    has_data: bool  # for any part of the period
    doubts: list[str]
    unknown_policy_events: int  # events left out because their VM's group and labels are not known
    ever_seen: bool  # whether any event matches, at any time
    nearest: Row | None  # the closest host event within a day of the period, if there is none in it
    reports: list[Report]  # Google's own incidents in that time, in the zones of these VMs


def read_history(store: Store, query: HistoryQuery, now: datetime) -> HistoryAnswer:
    asked = Span(query.since or _FOREVER.start, query.until or _FOREVER.end)
    simulated = only_simulated(store)
    matches, parameters = query.vms.as_sql()
    parameters.update(since=asked.start, until=asked.end, simulated=simulated)
    cut = f"LIMIT {query.limit:d}" if query.limit else ""

    events = f"{EVENTS_IN_PERIOD} WHERE {matches}"
    event_rows = store.query(f"SELECT * FROM {events} ORDER BY {_NEWEST_FIRST} {cut}", **parameters)
    counts = store.query(
        f"""SELECT kind, method, by_google, simulated, COUNT(*) AS n FROM {events}
        GROUP BY 1, 2, 3, 4 ORDER BY 1, 2""",
        **parameters,
    )
    incident_rows = store.query(
        f"""SELECT *, COUNT(*) OVER () AS total, SUM(IF(simulated = @simulated, 1, 0)) OVER () AS counted
        FROM {current("incidents")}
        WHERE started_at <= @until AND (ended_at IS NULL OR ended_at >= @since) AND {matches}
        ORDER BY started_at DESC, incident_id {cut}""",
        **parameters,
    )
    incident_total = max((row.pop("total") for row in incident_rows), default=0)
    incident_count = max((row.pop("counted") for row in incident_rows), default=0)

    everything = read_coverage(store)
    with_events = projects_with_events(store, query.vms, simulated=simulated)
    projects = projects_asked_about(query.vms, with_events, everything.projects)
    coverage = everything.of(projects)
    period = _period(query, coverage, now)
    has_host_event = any(row["kind"] in HOST_KINDS and row["simulated"] == simulated for row in counts)
    return HistoryAnswer(
        vms=query.vms,
        period=period,
        events=event_rows[::-1],
        incidents=incident_rows[::-1],
        event_total=sum(row["n"] for row in counts),
        incident_total=incident_total,
        counts=[row for row in counts if row["simulated"] == simulated],
        incident_count=incident_count,
        simulated_count=sum(row["n"] for row in counts if row["simulated"]),
        only_simulated=simulated,
        coverage=coverage,
        read_up_to=min(filter(None, (coverage.of([each]).end for each in projects)), default=coverage.end),
        has_data=period is not None and coverage.gaps(period, now) != [period],
        unknown_policy_events=count_unknown_policy(store, query.vms, asked, simulated=simulated),
        doubts=read_doubts(store, coverage, projects, period, now) if period else store.remarks,
        reports=read_reports(store, dict.fromkeys(_zones(store, query.vms), period)) if period else [],
        ever_seen=bool(with_events),
        nearest=None if has_host_event or not period else _nearest(store, query.vms, period, simulated),
    )


def _zones(store: Store, vms: Selection) -> list[str]:
    if not store.has("provider_events"):
        return []
    matches, parameters = vms.as_sql()
    rows = store.query(f"SELECT DISTINCT zone FROM {EVERY_EVENT} WHERE {matches}", **parameters)
    return [row["zone"] for row in rows] + ([vms.zone.lower()] if vms.zone else [])


def _nearest(store: Store, vms: Selection, period: Span, simulated: bool) -> Row | None:
    """People misremember a time, or its zone."""
    matches, parameters = vms.as_sql()
    parameters.update(since=period.start - _NEARBY, until=period.end + _NEARBY, simulated=simulated)
    rows = store.query(
        f"""SELECT instance_name, kind, event_time FROM {EVENTS_IN_PERIOD}
        WHERE kind IN {sql_list(HOST_KINDS)} AND simulated = @simulated AND {matches} ORDER BY 3, 1""",
        **parameters,
    )
    return min(rows, key=lambda row: min(abs(row["event_time"] - end) for end in period), default=None)


def _period(query: HistoryQuery, coverage: CoveredTime, now: datetime) -> Span | None:
    since, until = query.since, query.until
    if since:
        return Span(since, until or max(since, now))
    if spans := coverage.spans:
        until = until or spans[-1].end
        return Span(min(spans[0].start, until), until)
    return Span(until, until) if until else None
