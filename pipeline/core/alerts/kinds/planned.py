"""Gathers a group's planned stops into one alert, which shows how far the maintenance has got.

- While they are few, each stop has an alert of its own. They share one once `storm.vms` are stopped or due,
  even if they are stopped one at a time.
- The alert stays open between batches, while more stops are expected.
- A turn for the worse is sent within `timing.update_every`. Mere progress is sent less and less often.
"""

from collections.abc import Generator, Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from pipeline.core.alerts.lifecycle import (
    SharedHandler,
    UpdateTimer,
    look_again,
)
from pipeline.core.model.alerts import Alert, Member, incident_member, without_merged
from pipeline.core.model.events import Event, Severity, worst
from pipeline.core.model.incidents import EndReason, Incident, LocalSsd
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind, State
from pipeline.core.model.record import Record, stable_id
from pipeline.core.rules.groups import group_id
from pipeline.core.rules.notices import stands_until
from pipeline.core.rules.restart import stops_for_maintenance
from pipeline.core.state.machine import BACKSTOP, Steps
from pipeline.core.state.memory import Memory

# Stops this close together are one piece of work, even if they were started ahead of their windows.
_LONGEST_PAUSE = timedelta(hours=2)
# The alert stays open for a window that opens this soon.
_NEXT_BATCH = timedelta(hours=36)
_LONGEST_PROGRESS_WAIT = timedelta(days=1)
_DOWN, _ENDED = "down", "ended"


class PlannedAlert(Alert, frozen=True, kw_only=True):
    kind = AlertKind.STORM
    template = "planned"
    planned = True

    to_come: int = 0  # how many more VMs have a notice of a stop
    more_soon: bool = False

    @property
    def held_open(self) -> bool:
        return self.more_soon

    def severity(self, members: Sequence[Member], firing: bool) -> Severity:
        return worst(*(_severity_in_progress(each) if firing else each.severity for each in members))

    def other_news(self, firing: bool) -> tuple[object, ...]:
        return (State.FIRING if firing else State.RESOLVED,)


def _severity_in_progress(member: Member) -> Severity:
    """A VM that was overdue and is back must not make every later report of progress critical."""
    settled = member.over and member.severity is Severity.CRITICAL and not member.lost_data
    return Severity.WARNING if settled else member.severity


class AwaitedStop(Record, frozen=True):
    """A VM with a standing notice that will stop it. Stored under its path, until its window closes."""

    stored_as = "AwaitedStop"

    opens: datetime | None


class RecentStop(Record, frozen=True):
    """A VM whose planned stop had an alert of its own, within `_LONGEST_PAUSE`."""

    stored_as = "RecentStop"


class PlannedStop(Record, frozen=True):
    """A member of the shared alert, filed under `_DOWN` or `_ENDED`."""

    stored_as = "PlannedStop"

    member: Member


class WorkUnderWay(Record, frozen=True):
    stored_as = "WorkUnderWay"

    alert_id: str
    zone: str  # of the first stop
    last_change: datetime


def needs_attention(old: Incident | None, new: Incident) -> bool:
    """Whether a change in a planned stop is more than progress."""
    lost_data = new.local_ssd is LocalSsd.LOST
    if old is None:
        return new.needs_person or lost_data
    return (
        new.needs_person != old.needs_person
        or lost_data != (old.local_ssd is LocalSsd.LOST)
        or new.severity.rank > old.severity.rank
    )


class PlannedWork(SharedHandler):
    timer_kind = AlertKind.STORM
    stores = (AwaitedStop, RecentStop, PlannedStop, WorkUnderWay)
    event_kinds = (Kind.UPCOMING_MAINTENANCE, Kind.DELETED)

    def receive(self, memory: Memory, event: Event, now: datetime) -> Steps:
        notice, policy = event.notice, event.policy
        if notice and not notice.ended and policy and stops_for_maintenance(policy):
            closes = stands_until(notice, event.time, self.rules.timing)
            # Google may log that the maintenance is under way just after the stop that it makes.
            if closes > now and not memory.get(RecentStop, event.vm.path):
                memory.put(event.vm.path, AwaitedStop(notice.window_start), closes)
        else:
            memory.drop(AwaitedStop, event.vm.path)
        yield from ()

    def reports(self, memory: Memory, incident: Incident) -> bool:
        """Whether the shared alert covers it. One that a host error has joined needs its own alert too."""
        return incident.planned and memory.get(PlannedStop, incident.id) is not None

    def note_stop(
        self, memory: Memory, incident: Incident, now: datetime, *, new: bool
    ) -> Generator[Record, Any, bool]:
        """Gives whether the shared alert reports the incident."""
        old, work = memory.get(PlannedStop, incident.id), memory.get(WorkUnderWay)
        if not old:
            if not (new and incident.planned) or incident.end_reason is EndReason.MERGED:
                return False
            memory.drop(AwaitedStop, incident.vm.path)
            memory.put(incident.vm.path, RecentStop(), now + _LONGEST_PAUSE)
            if not (work or (incident.open and self._is_large(memory, incident, now))):
                return False
        work = work or WorkUnderWay(_alert_id(incident), incident.vm.zone, now)
        memory.put("", replace(work, last_change=now), now + BACKSTOP)
        member = incident_member(incident, old.member.severities if old else ())
        memory.put(incident.id, PlannedStop(member), now + BACKSTOP, _DOWN if incident.open else _ENDED)

        timer = self.timer(memory, work.alert_id)
        finished = not memory.count(PlannedStop, _DOWN) and not memory.count(AwaitedStop)
        urgent = finished or needs_attention(old.member.incident if old else None, incident)
        earliest = now if urgent else self.next_routine_update(timer, now, _LONGEST_PROGRESS_WAIT)
        if not (memory.count(PlannedStop, _DOWN) or _opens_soon(memory, now)):
            earliest = min(earliest, now + _LONGEST_PAUSE)  # this may prove to be the end
        yield from self.changed(memory, work.alert_id, timer, now, earliest)
        return incident.planned

    def compose(self, memory: Memory, alert_id: str, timer: UpdateTimer, now: datetime) -> Alert | None:
        if not (work := memory.get(WorkUnderWay)):
            return None
        stops = [*memory.all(PlannedStop, _DOWN), *memory.all(PlannedStop, _ENDED)]
        members = without_merged([each.member for _, each in stops])
        stopped = {member.vm.path for member in members}
        awaited = [
            each
            for path, each in memory.all(AwaitedStop)
            if path not in stopped and memory.wake_of(AwaitedStop, path) > now
        ]
        more_soon = any(
            now < work.last_change + _LONGEST_PAUSE or (each.opens and each.opens <= now + _NEXT_BATCH)
            for each in awaited
        )
        return PlannedAlert(
            alert_id, work.zone, tuple(members), now, to_come=len(awaited), more_soon=more_soon
        )

    def next_look(self, memory: Memory, alert: Alert) -> datetime:
        work = memory.get(WorkUnderWay)
        return look_again(work.last_change if work else alert.created_at, alert.created_at)

    def end(self, memory: Memory, alert_id: str, now: datetime) -> None:
        super().end(memory, alert_id, now)
        memory.drop(WorkUnderWay)
        for name, _ in (*memory.all(PlannedStop, _DOWN), *memory.all(PlannedStop, _ENDED)):
            memory.drop(PlannedStop, name)

    def drain(self, memory: Memory, now: datetime) -> Steps:
        """No more stops will be seen, so the alert waits for none."""
        for name, _ in memory.all(AwaitedStop):
            memory.drop(AwaitedStop, name)
        for name, timer in self.timers(memory):
            yield from self.update(memory, name, timer, now)

    def _is_large(self, memory: Memory, incident: Incident, now: datetime) -> bool:
        recent, awaited = memory.count(RecentStop), memory.all(AwaitedStop)
        if incident.policy and incident.policy.group and _opens_soon(memory, now):
            return recent + len(awaited) >= self.rules.storm.vms  # such as a ring, one VM at a time
        # A second stop suggests that someone is working through the group ahead of its windows.
        expected = sum(
            recent > 1 or bool(each.opens and each.opens <= now + _LONGEST_PAUSE) for _, each in awaited
        )
        return recent + expected >= self.rules.storm.vms


def _opens_soon(memory: Memory, now: datetime) -> bool:
    return any(each.opens and each.opens <= now + _NEXT_BATCH for _, each in memory.all(AwaitedStop))


def _alert_id(first: Incident) -> str:
    """By the time, and not by which of several simultaneous entries came first."""
    place = group_id(first.vm, first.policy) or (first.vm.project, first.vm.zone)
    return stable_id("planned", place, first.started_at)
