"""The machine that watches a group, in all its zones. Every incident passes through it to its zone.

- It tells each incident how much of its group is down, and delays none.
- It raises the group's own alert (emergencies.py), and gathers planned stops into one (planned.py).
- VMs in no group share a key for each project and zone, so that their planned stops can share an alert too.
- An incident whose policy is unknown is only passed on, since its later revisions may have another key.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar

from msgspec.structs import replace

from pipeline.core.alerts.down import DownPerZone, DownVm, down_vms, group_down, note_incident
from pipeline.core.alerts.emergencies import Emergencies, Emergency, EndedInEmergency
from pipeline.core.alerts.planned import AwaitedStop, PlannedStop, PlannedWork, RecentStop, WorkUnderWay
from pipeline.core.alerts.updates import UpdateTimer
from pipeline.core.config.schema import Rules
from pipeline.core.model.alerts import GroupDown
from pipeline.core.model.events import Event, Vm
from pipeline.core.model.incidents import EndReason, Incident, Status
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.policy import Policy
from pipeline.core.model.record import Record
from pipeline.core.state.machine import Machine, Steps
from pipeline.core.state.memory import Memory


class GroupedIncident(Record, frozen=True, tag="grouped"):
    """An incident on its way to its zone."""

    incident: Incident
    at: datetime
    group: GroupDown | None = None
    shared: bool = False  # its group's planned maintenance reports it, so it needs no alert of its own


class VmDeleted(Record, frozen=True, tag="deleted"):
    """Tells a zone's digest of a deletion. The event itself goes to the region, to end the VM's notice."""

    vm: Vm
    at: datetime


class LatestRevision(Record, frozen=True):
    """The newest revision seen of one incident, since a shuffle can deliver an older one later."""

    stored_as = "LatestRevision"

    revision: int


def group_key(vm: Vm, policy: Policy | None) -> str:
    if not (policy and policy.group):
        return f"{vm.project}/{vm.zone}"
    # Two MIGs may have one name if they are in different places.
    place = policy.mig.location if policy.mig and policy.group.by == "mig" else ""
    return f"{vm.project}/{place}/{policy.group.by}/{policy.group.name}"


@dataclass(frozen=True)
class GroupAlerts(Machine):
    rules: Rules

    name: ClassVar[str] = "group"
    inputs: ClassVar[Any] = Event | Incident
    stores: ClassVar[tuple[type[Record], ...]] = (
        *(LatestRevision, DownVm, DownPerZone, Emergency, EndedInEmergency, UpdateTimer),
        *(AwaitedStop, RecentStop, PlannedStop, WorkUnderWay),
    )

    def wants(self, item: Record) -> bool:
        if isinstance(item, Event):
            return item.kind is Kind.UPCOMING_MAINTENANCE or item.kind is Kind.DELETED
        return isinstance(item, Incident)

    def key(self, item: Event | Incident) -> str:
        return group_key(item.vm, item.policy)

    def arrival(self, item: Event | Incident) -> tuple[datetime, Any]:
        if isinstance(item, Event):
            return item.time, (False, item.vm.path, item.time, item.id, 0)
        return item.updated_at, (True, item.vm.path, item.started_at, item.id, item.revision)

    def receive(self, memory: Memory, item: Event | Incident, now: datetime) -> Steps:
        if isinstance(item, Event):
            PlannedWork(self.rules).note_notice(memory, item, now)
            if item.kind is Kind.DELETED:
                yield VmDeleted(item.vm, item.time)
        elif not item.policy:
            yield GroupedIncident(item, now)
        else:
            yield from self._incident(memory, item, now)

    def wake(self, memory: Memory, name: str, record: Record, now: datetime) -> Steps:
        match record:
            case UpdateTimer(kind=AlertKind.GROUP):
                yield from Emergencies(self.rules).update(memory, name, record, now)
            case UpdateTimer():
                yield from PlannedWork(self.rules).update(memory, name, record, now)
            case DownVm(incident=incident):
                # Its closing revision is long overdue and must have been lost, so close it here.
                # Waking removed the record. Put it back, so that the closing lowers the counts.
                memory.put(name, record, now)
                ended = replace(incident, status=Status.CLOSED, end_reason=EndReason.NO_RECOVERY_SEEN)
                yield from self._incident(
                    memory, replace(ended, ended_at=now, revision=ended.revision + 1), now
                )

    def pending(self, memory: Memory) -> Steps:
        for name, timer in memory.all(UpdateTimer):
            if timer.changed:
                yield from self.wake(memory, name, timer, memory.wake_of(UpdateTimer, name))

    def drain(self, memory: Memory, now: datetime) -> Steps:
        """Keeps its incidents, which the tracker may still be closing."""
        for name, _ in memory.all(AwaitedStop):
            memory.drop(AwaitedStop, name)
        for name, timer in memory.all(UpdateTimer):
            yield from self.wake(memory, name, timer, now)

    def _incident(self, memory: Memory, incident: Incident, now: datetime) -> Steps:
        timing, latest = self.rules.timing, memory.get(LatestRevision, incident.id)
        if latest and latest.revision >= incident.revision:
            return
        open_until = max(incident.deadline or now, now) + timing.give_up_after if incident.open else now
        expiry = open_until + timing.late_limit
        memory.put(incident.id, LatestRevision(incident.revision), expiry + timing.update_every)

        shared = yield from PlannedWork(self.rules).receive(memory, incident, now, new=not latest)
        if not (incident.policy and incident.policy.group):
            yield GroupedIncident(incident, now, shared=shared)
            return
        was_down = memory.get(DownVm, incident.id) is not None
        note_incident(memory, incident, expiry)
        yield GroupedIncident(incident, now, group_down(memory, incident.vm), shared)
        if incident.open and not was_down and memory.count(DownVm) == 2:
            # Until now the other VM was down alone, so its alert may be offering to discard its data.
            for other in down_vms(memory):
                if other.id != incident.id:
                    other_shared = PlannedWork(self.rules).reports(memory, other)
                    yield GroupedIncident(other, now, group_down(memory, other.vm), other_shared)
        if incident.open or was_down:
            yield from Emergencies(self.rules).receive(memory, incident, now, joined=not was_down)
