"""A group's own alert: critical while `critical_at` of its members are unavailable, for whatever reason.

It opens only if Google has taken at least one of them down, so people's own stops page nobody.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from pipeline.core.alerts import health
from pipeline.core.alerts.lifecycle import Possible, SharedHandler, UpdateTimer
from pipeline.core.model.alerts import Alert, GroupDown, Member, event_member, without_merged
from pipeline.core.model.events import Event, Severity
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record, stable_id
from pipeline.core.rules.groups import group_id
from pipeline.core.state.machine import BACKSTOP, Steps
from pipeline.core.state.memory import Memory


class GroupAlert(Alert, frozen=True, kw_only=True):
    kind = AlertKind.GROUP
    template = "group"

    group: GroupDown
    unavailable: frozenset[str]  # by path. Some may still be so when the alert ends
    back: frozenset[str]  # those that have been seen running since

    def alarms(self, members: Sequence[Member]) -> int:
        """Each further VM is a turn for the worse. One that is overdue or loses data has its own alert."""
        return len(members)

    def is_good_news(self, members: Sequence[Member]) -> bool:
        below = self.group.vms < (self.group.critical_at or 0)
        known = self.back | self.unavailable
        return (
            below
            and bool(self.back)
            and all(each.vm.path in known and not each.lost_data for each in members)
        )

    def other_news(self, firing: bool) -> tuple[object, ...]:
        reasons = ((each.vm.path, each.cause, each.rebuilding) for each in self.members)
        return self.group.vms, *sorted(reasons)


class Emergency(Record, frozen=True):
    stored_as = "Emergency"

    alert_id: str
    critical_at: int
    zone: str  # of the VM that set it off
    opened_at: datetime | None = None
    down: GroupDown | None = None  # as of the last change, with what only the fleet can tell


class EndedInEmergency(Record, frozen=True):
    """A VM that was unavailable in this emergency. It stays in the alert, so that its owner hears the end."""

    stored_as = "EndedInEmergency"

    member: Member
    back: bool = False


class Emergencies(SharedHandler):
    timer_kind = AlertKind.GROUP
    stores = (Emergency, EndedInEmergency)

    def is_critical(self, memory: Memory) -> bool:
        emergency = memory.get(Emergency)
        return bool(emergency and health.tally(memory).reaches(_critical_at(memory, emergency)))

    def note_end(self, memory: Memory, member: Member, now: datetime, *, back: bool) -> None:
        if memory.get(Emergency):
            memory.put(member.vm.path, EndedInEmergency(member, back), now + BACKSTOP)

    def review(self, memory: Memory, now: datetime, wait: timedelta) -> Steps:
        """After any change in the group's health. `wait` is for evidence that may soon be overtaken."""
        if not (emergency := memory.get(Emergency) or _open(memory, now)):
            return
        down = None
        if 0 < health.tally(memory).unavailable <= health.MAX_TO_NAME:
            first = health.unavailable(memory)[0]
            if first.policy and first.policy.group:
                down = yield from health.group_down(memory, first.vm, first.policy, first.policy.group)
        memory.put("", replace(emergency, down=down), now + BACKSTOP)
        timer, earliest = self.timer(memory, emergency.alert_id), now + wait
        if not timer.sent_at:
            earliest = min(earliest, (emergency.opened_at or now) + self.rules.timing.backlog_limit)
        yield from self.changed(memory, emergency.alert_id, timer, now, earliest)

    def caught_up(self, memory: Memory, now: datetime) -> Steps:
        for name, timer in self.timers(memory):
            if not timer.sent_at:
                yield from self.update(memory, name, timer, now)

    def compose(self, memory: Memory, alert_id: str, timer: UpdateTimer, now: datetime) -> Alert | None:
        if not (emergency := memory.get(Emergency)):
            return None
        counted, firing = health.tally(memory), self.is_critical(memory)
        if not timer.sent_at and not (firing and counted.by_google):
            return None  # it was over before hostwatch had read to the end
        down, ended = (
            {each.vm.path: each for each in health.unavailable(memory)},
            memory.all(EndedInEmergency),
        )
        latest = {path: replace(each.member, over=True) for path, each in ended}
        latest |= {path: replace(each, over=not firing) for path, each in down.items()}
        members = without_merged([replace(each, severities=(Severity.CRITICAL,)) for each in latest.values()])
        known_size = next(
            (each.policy.group.size for each in members if each.policy and each.policy.group), None
        )
        group = emergency.down or GroupDown(len(down), len(counted.counts), size=counted.size or known_size)
        return GroupAlert(
            alert_id,
            emergency.zone,
            tuple(members),
            now,
            group=replace(group, critical_at=_critical_at(memory, emergency), others=0, other_names=()),
            unavailable=frozenset(down),
            back=frozenset(path for path, each in ended if each.back and path not in down),
        )

    def end(self, memory: Memory, alert_id: str, now: datetime) -> None:
        super().end(memory, alert_id, now)
        memory.drop(Emergency)
        for path, _ in memory.all(EndedInEmergency):
            memory.drop(EndedInEmergency, path)

    def possible(self, failure: Event) -> Iterable[Possible]:
        if failure.policy and failure.policy.group and failure.policy.group.critical_at:
            yield AlertKind.GROUP, event_member(failure, Severity.CRITICAL)


def _open(memory: Memory, now: datetime) -> Emergency | None:
    counted = health.tally(memory)
    critical_at = counted.group and counted.group.critical_at
    if not (critical_at and counted.by_google and counted.reaches(critical_at)):
        return None
    members = health.unavailable(memory, excused=False)
    if len(members) < critical_at:
        return None
    # Named by when the level was reached, and not by which of several simultaneous entries came last.
    last = members[-1]
    alert_id = stable_id("group", group_id(last.vm, last.policy), last.at)
    return Emergency(alert_id, critical_at, last.vm.zone, now)


def _critical_at(memory: Memory, emergency: Emergency) -> int | None:
    """It follows the group's size and the config."""
    group = health.tally(memory).group
    return group.critical_at if group and group.size is not None else emergency.critical_at
