"""Finds where a group's windows overlap so as to reach its `critical_at`, and an order that avoids it."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from pipeline.core.model.events import ONGOING
from pipeline.core.rules.overlap import OpenWindows, Window
from pipeline.core.rules.platform import Platform
from pipeline.report.store.base import Row, vm_of

_EFFECTS = {"TERMINATE": "stop", "MIGRATE": "live_migration"}


@dataclass(frozen=True)
class Clash:
    project: str
    group: str
    size: int | None
    critical_at: int
    at_once: int  # the most VMs that may be stopped at one moment
    begins: datetime  # when that can first reach `critical_at`
    involved: set[tuple[str, str, str]]  # the VMs whose windows are open at such a time
    steps: list[list[Row]]  # the VMs to start early, in order. No step reaches `critical_at`.
    under_way: list[Row]  # these must be back before the first step
    fixed: list[Row]  # these cannot be started early
    avoidable: bool  # False: the VMs that cannot be started early reach `critical_at` by themselves


def effect_of(notice: Row) -> str:
    if notice["platform"] == Platform.TPU:
        return "stop"
    return _EFFECTS.get(notice["on_host_maintenance"], "unknown")


def window_of(notice: Row) -> Window:
    """At least a second long, so that a notice with only a start still overlaps those that are open then."""
    start = notice["window_start"]
    return start, max(notice["window_end"], start + timedelta(seconds=1))


def can_start_early(notice: Row) -> bool:
    """A TPU worker's maintenance can only be started for its whole slice."""
    pending = notice["notice_status"] != ONGOING
    return bool(notice["can_reschedule"]) and pending and notice["platform"] != Platform.TPU


def find_clash(group: list[Row]) -> Clash | None:
    """`group` holds one group's standing notices, in order of their windows' starts."""
    latest = max(group, key=lambda row: row["event_time"])
    if not (critical_at := latest["group_critical_at"]):
        return None
    stopping = [row for row in group if effect_of(row) != "live_migration"]
    windows = OpenWindows(map(window_of, stopping))
    if not (begins := windows.first_reaching(critical_at)):
        return None
    involved = [row for row in stopping if windows.most_during(window_of(row)) >= critical_at]
    # With a `critical_at` of 1, any stop reaches it, whenever it is started.
    movable = list(filter(can_start_early, involved)) if critical_at > 1 else []
    unmoved = [row for row in involved if not can_start_early(row)]
    per_step = max(critical_at - 1, 1)
    return Clash(
        project=latest["project_id"],
        group=latest["group_name"],
        size=latest["group_size"],
        critical_at=critical_at,
        at_once=windows.most,
        begins=begins,
        involved={vm_of(row) for row in involved},
        steps=[movable[first : first + per_step] for first in range(0, len(movable), per_step)],
        under_way=[row for row in stopping if row["notice_status"] == ONGOING],
        fixed=[row for row in unmoved if row["notice_status"] != ONGOING],
        avoidable=critical_at > 1 and OpenWindows(map(window_of, unmoved)).most < critical_at,
    )
