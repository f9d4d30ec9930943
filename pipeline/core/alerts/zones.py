"""The machine that watches a zone: incidents and events in, alerts out."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar

from pipeline.core.alerts.digests import (
    Burst,
    Digests,
    PendingMember,
    PendingMessage,
    Preemption,
    event_severity,
)
from pipeline.core.alerts.groups import GroupedIncident, VmDeleted
from pipeline.core.alerts.notices import Notices, SharedAlert, StandingVm, VmNotice, ZoneAlert
from pipeline.core.alerts.repair_loops import (
    Repairs,
    count_repair,
    discount_repair,
    end_if_quiet,
    end_repairs,
)
from pipeline.core.alerts.storms import (
    DownInMig,
    LateBatch,
    LateIncident,
    OpenStorm,
    RecentIncident,
    Reported,
    Storms,
    StormVm,
)
from pipeline.core.alerts.updates import UpdateTimer
from pipeline.core.config.schema import Rules
from pipeline.core.model.events import Event, Severity, region_of
from pipeline.core.model.incidents import Incident
from pipeline.core.model.kinds import DIGESTED, Kind, Role
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record
from pipeline.core.state.machine import Machine, Steps
from pipeline.core.state.memory import Memory

_FOR_NOTICES = (Kind.UPCOMING_MAINTENANCE, Kind.DELETED)
_ALWAYS_WATCHED = frozenset(
    (*DIGESTED, *_FOR_NOTICES, Kind.MIG_REPAIR, Kind.MAINTENANCE_WARNING, Kind.INTERRUPTED)
)
# A bare `Incident` comes only from version 1, whose shuffle may hold some when a job is updated.
Input = Event | GroupedIncident | VmDeleted | Incident


@dataclass(frozen=True)
class ZoneAlerts(Machine):
    rules: Rules

    name: ClassVar[str] = "watch"
    inputs: ClassVar[Any] = Input
    stores: ClassVar[tuple[type[Record], ...]] = (
        *(Reported, DownInMig, RecentIncident, OpenStorm, LateIncident, LateBatch, StormVm),  # storms
        *(PendingMessage, PendingMember, Preemption, Burst),  # digests
        *(VmNotice, StandingVm, SharedAlert, ZoneAlert),  # notices
        *(Repairs, UpdateTimer),
    )

    def wants(self, item: Record) -> bool:
        """Most starts and stops lead to no alert. They are left out, since one key takes a whole zone."""
        if not isinstance(item, Event):
            return isinstance(item, GroupedIncident | VmDeleted)
        if item.kind in _ALWAYS_WATCHED or (item.kind is Kind.STARTED and item.policy and item.policy.spot):
            return True
        return event_severity(item, self.rules) is not Severity.INFO

    def key(self, item: Input) -> str:
        """Notices are keyed by region, since a group's windows may overlap across its zones."""
        zone = (item.incident if isinstance(item, GroupedIncident) else item).vm.zone
        return region_of(zone) if isinstance(item, Event) and item.kind in _FOR_NOTICES else zone

    def arrival(self, item: Input) -> tuple[datetime, Any]:
        if isinstance(item, Event):
            return item.time, (item.vm.path, item.time, item.id, 0)
        if isinstance(item, VmDeleted):
            return item.at, (item.vm.path, item.at, "~", 0)  # after the events of that instant
        incident, at = (item, item.updated_at) if isinstance(item, Incident) else (item.incident, item.at)
        return at, (incident.vm.path, incident.started_at, incident.id, incident.revision)

    def receive(self, memory: Memory, item: Input, now: datetime) -> Steps:
        if isinstance(item, Event) and item.kind is Kind.MIGRATE and not self.rules.severities:
            Digests(self.rules).digest(memory, item, now)  # most events, so they get the shortest path
        elif isinstance(item, Event):
            yield from self._event(memory, item, now)
        elif isinstance(item, VmDeleted):
            Digests(self.rules).note_start_or_deletion(memory, item.vm, Kind.DELETED, item.at, now)
        else:
            grouped = GroupedIncident(item, now) if isinstance(item, Incident) else item
            yield from Storms(self.rules).receive(memory, grouped, now)

    def wake(self, memory: Memory, name: str, record: Record, now: datetime) -> Steps:
        match record:
            case UpdateTimer(kind=AlertKind.STORM) if record.changed or record.firing:
                yield from Storms(self.rules).update(memory, name, record, now)
            case UpdateTimer(changed=True):
                yield from Notices(self.rules).update(memory, name, record, now)
            case UpdateTimer(kind=AlertKind.STORM):
                Storms(self.rules).forget(memory, name)
            case LateBatch():
                yield from Storms(self.rules).admit_late(memory, now)
            case PendingMessage():
                yield from Digests(self.rules).send(memory, name, record, now)
            case VmNotice():
                yield from Notices(self.rules).wake(memory, record, now)
            case Repairs():
                yield from end_if_quiet(memory, name, record, now, self.rules)

    def caught_up(self, memory: Memory, now: datetime) -> Steps:
        memory.drop(LateBatch)
        yield from Storms(self.rules).admit_late(memory, now)
        for name, timer in memory.all(UpdateTimer):
            if timer.changed and not timer.sent_at:
                yield from self.wake(memory, name, timer, now)

    def pending(self, memory: Memory) -> Steps:
        for name, record in self._waiting(memory):
            yield from self.wake(memory, name, record, memory.wake_of(type(record), name))

    def drain(self, memory: Memory, now: datetime) -> Steps:
        """Keeps its incidents, which the tracker may still be closing. The next job finds notices again."""
        yield from Storms(self.rules).admit_late(memory, now)
        for name, record in self._waiting(memory):
            yield from self.wake(memory, name, record, now)
        for name, repairs in memory.all(Repairs):
            memory.drop(Repairs, name)
            yield from end_repairs(repairs, now, unwatched=True)

    def _event(self, memory: Memory, event: Event, now: datetime) -> Steps:
        kind, digests = event.kind, Digests(self.rules)
        if kind in _FOR_NOTICES:
            yield from Notices(self.rules).receive(memory, event, now)
        elif kind is Kind.MIG_REPAIR:
            preemption = memory.get(Preemption, event.vm.path)
            if not event.follows_preemption(preemption.at if preemption else None):
                yield from count_repair(memory, event, now, self.rules)
        elif kind is Kind.PREEMPTED:
            digests.note_preemption(memory, event, now)
            discount_repair(memory, event)
        elif kind is Kind.STARTED:
            digests.note_start_or_deletion(memory, event.vm, kind, event.time, now)

        severity = event_severity(event, self.rules)
        if severity is not Severity.INFO or kind.role is Role.INTERRUPTION:
            yield from digests.alert(memory, event, severity, now)
        elif kind in DIGESTED:
            digests.digest(memory, event, now)

    def _waiting(self, memory: Memory) -> list[tuple[str, Record]]:
        return [*memory.all(PendingMessage), *(each for each in memory.all(UpdateTimer) if each[1].changed)]
