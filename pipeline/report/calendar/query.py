"""Finds the maintenance windows that lie ahead, by group."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import itemgetter
from typing import NamedTuple

from pipeline.core.config.schema import Timing
from pipeline.core.model.events import ONGOING, PENDING, Notice
from pipeline.core.model.record import stable_id
from pipeline.core.rules.notices import stands
from pipeline.core.rules.overlap import OpenWindows, overlaps_most
from pipeline.report.calendar.clashes import Clash, effect_of, find_clash, window_of
from pipeline.report.coverage import CoveredTime, Span
from pipeline.report.selection import ALL_VMS, Selection
from pipeline.report.store.base import VM_PATH, Row, Store, sql_list, vm_of
from pipeline.tables.views import upgraded

# Google announces most maintenance a week ahead, so a gap in the last week's data can hide a notice.
NOTICE_PERIOD = timedelta(days=7)

_TIMING = Timing()  # these commands read no config

# This only saves work: no notice stands for longer than `give_up_after` past its last known time.
_MAY_STAND = "kind = 'upcoming_maintenance' AND COALESCE(window_end, window_start, event_time) > @long_ago"
_NEWS = f"""kind IN ('upcoming_maintenance', 'deleted')
    AND event_time >= (SELECT MIN(event_time) FROM {{events}} WHERE {_MAY_STAND})
    AND {VM_PATH} IN (SELECT {VM_PATH} FROM {{events}} WHERE {_MAY_STAND})"""
# Each VM's latest notice, unless the VM was deleted afterwards. Copies of an event are not dropped first:
# a notice found by listing VMs, whose window moves back to where it was, has its old id and a new time.
_LATEST_NOTICES = f"""(
    SELECT * FROM {upgraded("events", _NEWS)}
    QUALIFY ROW_NUMBER() OVER (
        PARTITION BY project_id, zone, instance_name
        ORDER BY event_time DESC, kind,
            COALESCE(notice_status, '{PENDING}') IN {sql_list((PENDING, ONGOING))},
            policy_known DESC, gpus IS NULL, group_name NULLS LAST, event_id
    ) = 1 AND kind = 'upcoming_maintenance'
)"""
_SAME_ENTRY = (
    *("project_id", "zone", "group_id", "mig", "simulated", "needs_backup"),
    *("window_start", "window_end", "notice_status", "notice_type", "can_reschedule"),
)


@dataclass(frozen=True)
class CalendarEntry:
    """The VMs of one group, or of none, in one zone that have the same notice. `--json` prints its fields."""

    id: str  # stays the same when the window moves
    window_start: datetime
    window_end: datetime
    project_id: str
    zone: str
    mig: str | None
    mig_size: int | None
    group_name: str | None
    group_size: int | None
    group_critical_at: int | None
    instance_names: list[str]
    effect: str  # stop, live_migration or unknown
    needs_backup: bool | None  # None: their policy is not known
    notice_status: str | None
    notice_type: str | None
    can_reschedule: bool
    most_at_once: int | None  # of the whole group, in all its zones, during this window
    overlaps_most: bool
    reaches_critical_at: bool
    announced_at: datetime
    simulated: bool


@dataclass(frozen=True)
class Calendar:
    as_of: datetime
    from_old_data: bool  # `as_of` is the end of the data, and not the present
    entries: list[CalendarEntry]
    notices: dict[str, list[Row]]  # by the entry's id: one for each of its VMs
    clashes: list[Clash]
    undated: list[Row]  # recent notices that name no window

    @property
    def notice_period(self) -> Span:
        return Span(self.as_of - NOTICE_PERIOD, self.as_of)


def read_calendar(
    store: Store,
    coverage: CoveredTime,
    now: datetime,
    vms: Selection = ALL_VMS,
    *,
    simulated: bool | None = None,
) -> Calendar:
    """Overlap is counted over whole groups, whichever `vms` are shown. `simulated` keeps only one sort."""
    # Old logs cannot say what has been announced since, so they are read as of their own end.
    data_end = None if coverage.live or store.shared else coverage.end
    as_of = data_end or now
    matches, parameters = vms.as_sql()
    rows = store.query(
        f"""SELECT *, {matches} AS selected FROM {_LATEST_NOTICES}
        ORDER BY window_start, project_id, group_name NULLS LAST, zone, instance_name""",
        long_ago=as_of - _TIMING.give_up_after,
        **parameters,
    )
    rows = [row for row in rows if simulated in (None, row["simulated"]) and _stands(row, as_of)]

    alike: dict[tuple[object, ...], list[Row]] = defaultdict(list)
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in (row for row in rows if row["window_start"]):
        row["window_end"] = row["window_end"] or row["window_start"]
        if row["group_id"]:
            groups[row["group_id"]].append(row)
        if row["selected"]:
            alike[effect_of(row), *map(row.get, _SAME_ENTRY)].append(row)
    shown = {
        key: _summed_up(notices) for key, notices in groups.items() if any(row["selected"] for row in notices)
    }
    entries = [(_entry(same, shown.get(same[0]["group_id"])), same) for same in alike.values()]
    clashes = (group.clash for group in shown.values())
    return Calendar(
        as_of=as_of,
        from_old_data=data_end is not None,
        entries=[entry for entry, _ in entries],
        notices={entry.id: same for entry, same in entries},
        clashes=sorted(filter(None, clashes), key=lambda clash: clash.begins),
        undated=[row for row in rows if row["selected"] and not row["window_start"]],
    )


def _stands(row: Row, time: datetime) -> bool:
    notice = Notice(
        row["notice_status"] or PENDING, window_start=row["window_start"], window_end=row["window_end"]
    )
    return stands(notice, row["event_time"], time, _TIMING)


class _GroupNotices(NamedTuple):
    latest: Row  # has the group's size and `critical_at` as last known
    windows: OpenWindows
    clash: Clash | None


def _summed_up(notices: list[Row]) -> _GroupNotices:
    latest = max(notices, key=itemgetter("event_time"))
    return _GroupNotices(latest, OpenWindows(map(window_of, notices)), find_clash(notices))


def _entry(rows: list[Row], group: _GroupNotices | None) -> CalendarEntry:
    first, newest = rows[0], max(rows, key=itemgetter("event_time"))
    latest = group.latest if group else newest
    at_once = group.windows.most_during(window_of(first)) if group else None
    return CalendarEntry(
        id=stable_id("window", first["project_id"], first["zone"], first["instance_name"]),
        window_start=first["window_start"],
        window_end=first["window_end"],
        project_id=first["project_id"],
        zone=first["zone"],
        mig=first["mig"],
        mig_size=newest["mig_size"],
        group_name=first["group_name"],
        group_size=latest["group_size"],
        group_critical_at=latest["group_critical_at"],
        instance_names=[row["instance_name"] for row in rows],
        effect=effect_of(first),
        needs_backup=first["needs_backup"],
        notice_status=first["notice_status"],
        notice_type=first["notice_type"],
        can_reschedule=bool(first["can_reschedule"]),
        most_at_once=at_once,
        overlaps_most=overlaps_most(at_once or 0, latest["group_size"]),
        reaches_critical_at=bool(group and group.clash and vm_of(first) in group.clash.involved),
        announced_at=newest["event_time"],
        simulated=first["simulated"],
    )
