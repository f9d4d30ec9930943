"""A reminder before a maintenance window. The notices' handler raises it, since it holds the windows."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from pipeline.core.alerts.lifecycle import LONGEST_WAIT
from pipeline.core.config.schema import Timing
from pipeline.core.model.alerts import Alert, Member
from pipeline.core.model.events import PENDING, Notice
from pipeline.core.model.messages import AlertKind
from pipeline.core.rules.overlap import standing_windows

A_DAY = timedelta(days=1)
_MAX_SEPARATE_REMINDERS = 2  # of one alert within LONGEST_WAIT; more than that are sent as one


class ReminderAlert(Alert, frozen=True, kw_only=True):
    kind = AlertKind.REMINDER
    template = "reminder"
    updatable = False

    meanwhile: tuple[Member, ...] = ()  # the notice's other VMs whose windows overlap these


def next_reminder(notice: Notice | None, after: datetime, timing: Timing) -> datetime | None:
    if not (notice and notice.status == PENDING and notice.window_start):
        return None
    times = (notice.window_start - lead for lead in timing.reminders)
    return min((time for time in times if time > after), default=None)


def closeness(timing: Timing) -> timedelta:
    """Reminders that are due this close together are sent as one."""
    return min(timing.reminders, default=timedelta()) / 4


def covers_until(due: Sequence[datetime], now: datetime, timing: Timing) -> datetime:
    """Which of an alert's coming reminders the one of `now` stands for. More, if there would be too many."""
    count, covered, close = 0, None, closeness(timing)
    for time in sorted(due):
        if time <= now + LONGEST_WAIT and (covered is None or time > covered):
            count, covered = count + 1, time + close
    return now + (LONGEST_WAIT if count > _MAX_SEPARATE_REMINDERS else close)


def is_rolling(members: Sequence[Member], at_least: int) -> bool:
    """Whether many windows follow one another for days. They share a reminder a day."""
    starts = {each.notice.window_start for each in members if each.notice and each.notice.window_start}
    return len(starts) >= at_least and max(starts) - min(starts) > 2 * A_DAY


def overlapping(reminded: Sequence[Member], everyone: Sequence[Member]) -> tuple[Member, ...]:
    """The alert's other VMs whose windows overlap those of a reminder."""
    paths, windows = {member.vm.path for member in reminded}, standing_windows(reminded)
    if not windows:
        return ()
    first, last = min(start for start, _ in windows), max(end for _, end in windows)
    return tuple(
        member
        for member in everyone
        if member.vm.path not in paths
        and any(start < last and first < end for start, end in standing_windows([member]))
    )
