"""Finds how things stand, and whether the data is fresh and whole enough to say so."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import product

from pipeline.core.deliver.records import STILL_TRYING
from pipeline.core.model.events import ONGOING
from pipeline.core.model.kinds import RETURNS, Kind
from pipeline.core.text import first_few, one_line, plural
from pipeline.core.times import format_duration, format_time
from pipeline.report.calendar.clashes import Clash
from pipeline.report.calendar.query import Calendar, CalendarEntry, read_calendar
from pipeline.report.calendar.text import undated
from pipeline.report.coverage import SLACK, CoveredTime, Span, read_coverage
from pipeline.report.doubts import firing_watchdogs, read_doubts
from pipeline.report.provider import Report, read_reports
from pipeline.report.store.base import VM_PATH, Parameter, Row, Store, only_simulated, sql_list, vm_of
from pipeline.tables.pulse import Pulse
from pipeline.tables.views import current

DAY = timedelta(days=1)
# A project that was last read this long before the others is taken to be no longer watched.
_DROPPED_AFTER = timedelta(days=7)

_DOWN = f"""
    SELECT * FROM {current("incidents")} WHERE ended_at IS NULL AND simulated = @simulated
    ORDER BY status = 'overdue' DESC, expects = 'manual_start' DESC, COALESCE(planned, FALSE), started_at,
        {VM_PATH}
"""
# VMs that have no open incident and may be down all the same: the job gave up on one or was drained, or
# Google interrupted the VM in a way that opens none, or one listing has shown it under repair.
_NOT_SEEN_BACK = f"""
    WITH outages AS (
        SELECT project_id, zone, instance_name, started_at AS since FROM {current("incidents")}
        WHERE end_reason IN ('no_recovery_seen', 'unconfirmed', 'unwatched') AND ended_at >= @recent
            AND simulated = @simulated
        UNION ALL
        SELECT project_id, zone, instance_name, event_time AS since FROM {{events}}
        WHERE kind IN ('interrupted', 'under_repair') AND event_time >= @recent AND simulated = @simulated
    ), endings AS (
        SELECT project_id, zone, instance_name, MAX(event_time) AS seen_at FROM {{events}}
        WHERE (kind IN {sql_list((*RETURNS, Kind.DELETED))} OR (kind = 'seen' AND detail != 'REPAIRING'))
            AND simulated = @simulated
        GROUP BY 1, 2, 3
    )
    SELECT project_id, zone, instance_name, MIN(since) AS since
    FROM outages LEFT JOIN endings USING (project_id, zone, instance_name)
    WHERE seen_at IS NULL OR seen_at < since GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3
"""
_FAILED_MESSAGES = """
    SELECT alert_id, revision, receiver, created_at, title, error FROM (
        SELECT * FROM {alerts} WHERE created_at >= @recent AND delivery IN ('sent', 'failed')
        QUALIFY ROW_NUMBER() OVER (PARTITION BY alert_id, revision, receiver ORDER BY delivery DESC) = 1
    ) WHERE delivery = 'failed' ORDER BY created_at DESC, alert_id, receiver
"""
# The latest copy of each alert about a VM that is down, for each receiver and for those withheld.
_FIRING = """
    SELECT alert_id, project_ids, instance_names, delivery FROM {alerts}
    WHERE kind IN ('incident', 'storm', 'group') AND created_at >= @since
    QUALIFY state = 'firing' AND ROW_NUMBER() OVER (
        PARTITION BY alert_id, receiver, delivery IN ('silenced', 'unrouted') ORDER BY revision DESC
    ) = 1
"""
# A later copy that was sent means that the routes have been mended.
_UNROUTED = """
    SELECT alert_id, created_at, title FROM {alerts}
    WHERE severity = 'critical' AND created_at >= @recent AND simulated = @simulated
    QUALIFY ROW_NUMBER() OVER (PARTITION BY alert_id ORDER BY revision DESC, delivery DESC) = 1
        AND delivery = 'unrouted'
    ORDER BY created_at DESC, alert_id
"""
_AT_RISK = f"SELECT * FROM {current('group_health')} WHERE simulated = @simulated"
_LATELY_HIT = f"""
    SELECT zone, MIN(started_at) AS since, MAX(COALESCE(ended_at, @as_of)) AS until
    FROM {current("incidents")}
    WHERE COALESCE(ended_at, @as_of) >= @recent AND simulated = @simulated AND NOT COALESCE(planned, FALSE)
    GROUP BY 1
"""
# A message stops waiting when it ends, or when a later message to its receiver does.
_FAILING_RECEIVERS = """
    WITH letters AS (
        SELECT source AS receiver, reason, payload, created_at AS since FROM {dead_letters}
        WHERE step = 'deliver' AND STARTS_WITH(reason, @still_trying) AND created_at >= @recent
    ), ended AS (
        SELECT receiver, text, created_at FROM {alerts}
        WHERE delivery IN ('sent', 'failed') AND created_at >= @long_ago
    )
    SELECT receiver, MIN(since) AS since, MIN(reason) AS reason FROM letters
    LEFT JOIN (SELECT receiver, MAX(created_at) AS newest FROM ended GROUP BY 1) AS latest USING (receiver)
    WHERE (newest IS NULL OR newest < since)
        AND NOT EXISTS (
            SELECT 1 FROM ended WHERE ended.receiver = letters.receiver AND ended.text = letters.payload
        )
    GROUP BY 1 ORDER BY 1
"""


@dataclass(frozen=True)
class GroupAtRisk:
    """A group that Google has taken a member of. `--json` prints its fields."""

    project_id: str
    group_name: str
    group_size: int | None
    group_critical_at: int | None
    down: int  # those with an open incident
    unavailable: int
    zones: list[str]
    critical: bool


@dataclass(frozen=True)
class FleetStatus:
    now: datetime
    as_of: datetime  # the present; or for a replay's or a backfill's folder, the end of its data
    data_until: datetime | None
    simulated: bool  # everything here was made up, as by the demo
    stale: list[str]  # why the data does not show the present
    doubts: list[str]  # why it may not show all of the last day
    down: list[Row]  # open incidents, those that need a person first
    not_seen_back: list[Row]
    groups: list[GroupAtRisk]
    maintenance: list[CalendarEntry]  # under way, or within a day
    clashes: list[Clash]  # within a day
    failed_messages: list[Row]  # of the last day
    failing_receivers: list[Row]  # those whose messages are still being retried
    unrouted: list[Row]  # critical alerts of the last day that no route took
    problems: list[str]  # that `watch` has with itself
    reports: list[Report]

    @property
    def all_clear(self) -> bool:
        troubles = (
            self.stale,
            self.doubts,
            self.down,
            self.not_seen_back,
            self.clashes,
            self.failed_messages,
            self.failing_receivers,
            self.groups,
            self.unrouted,
            self.problems,
        )
        return not any(troubles)


def read_status(store: Store, now: datetime) -> FleetStatus:
    coverage, simulated = read_coverage(store), only_simulated(store)
    calendar = read_calendar(store, coverage, now, simulated=simulated)
    as_of = calendar.as_of
    down = store.query(_DOWN, simulated=simulated)
    _mark_withheld(store, down)
    scope: dict[str, Parameter] = {"simulated": simulated, "recent": as_of - DAY, "as_of": as_of}
    vms_down, pulse = set(map(vm_of, down)), store.pulse
    not_seen_back = [row for row in store.query(_NOT_SEEN_BACK, **scope) if vm_of(row) not in vms_down]
    # Two runs of a cron job may be as far apart as it is set to, and one may be a little late.
    slack = SLACK + timedelta(seconds=(pulse.run_gap_seconds or 0) if pulse else 0)
    failed_messages = store.query(_FAILED_MESSAGES, recent=as_of - DAY)
    projects = _watched_projects(coverage)
    stale = (
        _staleness(coverage, projects, now, slack)
        + _failed_reads(pulse)
        + firing_watchdogs(store, blind=True)
    )
    problems = list(pulse.problems) if pulse else []
    # Rows are written just before watch.json, so for a moment the tables may be ahead.
    if pulse and pulse.open_incidents and not down and now - pulse.written_at > timedelta(seconds=5):
        problems.append(f"`watch` has {plural(pulse.open_incidents, 'open incident')} that the tables lack.")
    health = store.query(_AT_RISK, **scope) if store.has("group_health") else []
    hit = {row["zone"]: Span(row["since"], row["until"]) for row in store.query(_LATELY_HIT, **scope)}
    hit = {
        zone: Span(row["updated_at"], as_of) for row in health if row["critical"] for zone in row["zones"]
    } | hit
    failing_receivers = store.query(
        _FAILING_RECEIVERS, still_trying=STILL_TRYING, recent=as_of - DAY, long_ago=as_of - 2 * DAY
    )
    return FleetStatus(
        now=now,
        as_of=as_of,
        data_until=coverage.end,
        simulated=simulated,
        stale=stale,
        doubts=[each for each in _doubts(store, coverage, projects, calendar, now) if each not in stale],
        down=down,
        not_seen_back=not_seen_back,
        groups=_groups_at_risk(down, health),
        maintenance=[
            entry
            for entry in calendar.entries
            if entry.window_start <= as_of + DAY or entry.notice_status == ONGOING
        ],
        clashes=[clash for clash in calendar.clashes if clash.begins <= as_of + DAY],
        failed_messages=failed_messages,
        failing_receivers=failing_receivers,
        unrouted=store.query(_UNROUTED, **scope),
        problems=problems,
        reports=read_reports(store, hit),
    )


def _mark_withheld(store: Store, down: list[Row]) -> None:
    """Gives each row `withheld`: silenced or unrouted if nobody was sent its alert."""
    since = min((row["started_at"] for row in down), default=None)
    deliveries: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for alert in store.query(_FIRING, since=since) if since else ():
        for vm in product(alert["project_ids"] or (), alert["instance_names"] or ()):
            deliveries[vm].add(alert["delivery"])
    for row in down:
        found = deliveries[row["project_id"], row["instance_name"]]
        row["withheld"] = min(found) if found and found <= {"silenced", "unrouted"} else None


def _failed_reads(pulse: Pulse | None) -> list[str]:
    by_cause: defaultdict[str, list[str]] = defaultdict(list)
    for name, cause in pulse.errors.items() if pulse else ():
        by_cause[cause].append(name)
    return [
        one_line(f"The last read of {first_few(names, 5)} failed: {cause}")
        for cause, names in by_cause.items()
    ][:5]


def _watched_projects(coverage: CoveredTime) -> list[str]:
    live = [each for each in coverage.source_spans if each.live]
    if not live:
        return coverage.projects
    newest = max(each.span.end for each in live)
    return sorted(
        {name for each in live if newest - each.span.end < _DROPPED_AFTER for name in each.projects}
    )


def _staleness(coverage: CoveredTime, projects: list[str], now: datetime, slack: timedelta) -> list[str]:
    def ends(time: datetime) -> str:
        return f"ends at {format_time(time)}, {format_duration(max((now - time).total_seconds(), 0))} ago"

    if not coverage.end:
        return ["No entries have been read."]
    live = CoveredTime([each for each in coverage.source_spans if each.live])
    if not live.end:
        return [f"Neither `watch` nor the job has written here. The data {ends(coverage.end)}."]
    if now - live.end > slack:
        return [f"The live data {ends(live.end)}. Check that hostwatch is running, and read its log."]
    behind: dict[datetime, list[str]] = defaultdict(list)
    for project in projects:
        if (end := live.of([project]).end) and now - end > slack:
            behind[end].append(one_line(project))
    return [f"The data from {first_few(names, 5)} {ends(end)}." for end, names in sorted(behind.items())]


def _doubts(
    store: Store, coverage: CoveredTime, projects: list[str], calendar: Calendar, now: datetime
) -> list[str]:
    if not coverage.end:
        return list(store.remarks)
    # While the data is fresh this runs up to now. Once it is stale, that has been said already.
    end = now if now - coverage.end <= SLACK else coverage.end
    doubts = read_doubts(store, coverage, projects, Span(end - DAY, end), now)
    return [*doubts, f"{undated(calendar)}."] if calendar.undated else doubts


def _groups_at_risk(down: list[Row], health: list[Row]) -> list[GroupAtRisk]:
    """The count is the one that the alerts used. Where the tables are too old to have it, incidents count."""
    members: defaultdict[str, list[Row]] = defaultdict(list)
    for row in down:
        if row["group_id"]:
            members[row["group_id"]].append(row)
    counted = {row["group_id"]: row for row in health if row["at_risk"] and not _is_outdated(row, members)}
    groups = []
    for key in members.keys() | counted.keys():
        rows, count = members[key], len(set(map(vm_of, members[key])))
        row = counted.get(key) or max(rows, key=lambda row: row["updated_at"])
        critical_at = row["group_critical_at"]
        groups.append(
            GroupAtRisk(
                row["project_id"],
                row["group_name"],
                row["group_size"],
                critical_at,
                down=count,
                unavailable=max(count, row.get("unavailable", 0)),
                zones=sorted({*row.get("zones", ()), *(each["zone"] for each in rows)}),
                critical=row.get("critical", bool(critical_at and count >= critical_at)),
            )
        )
    return sorted(groups, key=lambda group: (not group.critical, -group.unavailable, group.group_name))


def _is_outdated(health: Row, down: Mapping[str, list[Row]]) -> bool:
    """One run may store a failure and another its restart, as with two exports. Only the incident ends."""
    return health["unavailable"] == health["down"] and not down.get(health["group_id"])
