"""Gathers a group's planned stops into one alert, which shows how far the maintenance has got.

- While they are few, each stop has an alert of its own. They share one once `storm.vms` are stopped or due.
- The alert stays open between batches, while more stops are expected.
- A turn for the worse is sent within `timing.update_every`. Mere progress is sent less and less often.
"""

from collections.abc import Generator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from pipeline.core.alerts.updates import UpdateTimer, mark_sent, next_routine_update, schedule_update
from pipeline.core.config.schema import Rules
from pipeline.core.model.alerts import Alert, Member, incident_member, look_again, without_merged
from pipeline.core.model.events import Event
from pipeline.core.model.incidents import EndReason, Incident, LocalSsd
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import BACKSTOP, Steps
from pipeline.core.state.memory import Memory

# Stops this close together are one piece of work, even if they were started ahead of their windows.
_LONGEST_PAUSE = timedelta(hours=2)
# The alert stays open for a window that opens this soon.
_NEXT_BATCH = timedelta(hours=6)
_DOWN, _ENDED = "down", "ended"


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


@dataclass(frozen=True)
class PlannedWork:
    rules: Rules

    def note_notice(self, memory: Memory, event: Event, now: datetime) -> None:
        """Takes a notice, or the deletion of a VM."""
        notice, policy = event.notice, event.policy
        if notice and not notice.ended and policy and policy.on_host_maintenance == "TERMINATE":
            closes = notice.window_end or (notice.window_start or now) + self.rules.timing.give_up_after
            # Google may log that the maintenance is under way just after the stop that it makes.
            if closes > now and not memory.get(RecentStop, event.vm.path):
                memory.put(event.vm.path, AwaitedStop(notice.window_start), closes)
        else:
            memory.drop(AwaitedStop, event.vm.path)

    def reports(self, memory: Memory, incident: Incident) -> bool:
        """Whether the shared alert covers it. One that a host error has joined needs its own alert too."""
        return incident.planned and memory.get(PlannedStop, incident.id) is not None

    def receive(
        self, memory: Memory, incident: Incident, now: datetime, *, new: bool
    ) -> Generator[Record, Any, bool]:
        """Gives whether the shared alert reports the incident."""
        old, work = memory.get(PlannedStop, incident.id), memory.get(WorkUnderWay)
        if not old:
            if not (new and incident.planned) or incident.end_reason is EndReason.MERGED:
                return False
            memory.drop(AwaitedStop, incident.vm.path)
            memory.put(incident.vm.path, RecentStop(), now + _LONGEST_PAUSE)
            if not (work or (incident.open and self._is_large(memory, now))):
                return False
        work = work or WorkUnderWay(stable_id("planned", incident.id), incident.vm.zone, now)
        memory.put("", replace(work, last_change=now), now + BACKSTOP)
        member = incident_member(incident, old.member.severities if old else ())
        memory.put(incident.id, PlannedStop(member), now + BACKSTOP, _DOWN if incident.open else _ENDED)

        timer = memory.get(UpdateTimer, work.alert_id) or UpdateTimer(AlertKind.STORM, planned=True)
        finished = not memory.count(PlannedStop, _DOWN) and not memory.count(AwaitedStop)
        urgent = finished or needs_attention(old.member.incident if old else None, incident)
        earliest = now if urgent else next_routine_update(timer, now, self.rules.timing)
        if not memory.count(PlannedStop, _DOWN):
            earliest = min(earliest, now + _LONGEST_PAUSE)  # this may prove to be the end
        if due := schedule_update(memory, work.alert_id, timer, now, self.rules.timing, earliest):
            yield from self.update(memory, work.alert_id, due, now)
        return incident.planned

    def update(self, memory: Memory, alert_id: str, timer: UpdateTimer, now: datetime) -> Steps:
        if not (work := memory.get(WorkUnderWay)):
            return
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
        firing = more_soon or not all(member.over for member in members)
        wake = look_again(work.last_change, now)
        revision = mark_sent(memory, alert_id, timer, now, wake, firing=firing)
        if not firing:
            memory.drop(UpdateTimer, alert_id)
            memory.drop(WorkUnderWay)
            for name, _ in stops:
                memory.drop(PlannedStop, name)
        alert = Alert(alert_id, revision, AlertKind.STORM, work.zone, now, tuple(members))
        yield replace(alert, planned=True, to_come=len(awaited), held_open=more_soon)

    def _is_large(self, memory: Memory, now: datetime) -> bool:
        recent, awaited = memory.count(RecentStop), memory.all(AwaitedStop)
        # A second stop suggests that someone is working through the group ahead of its windows.
        expected = sum(
            recent > 1 or bool(each.opens and each.opens <= now + _LONGEST_PAUSE) for _, each in awaited
        )
        return recent + expected >= self.rules.storm.vms
