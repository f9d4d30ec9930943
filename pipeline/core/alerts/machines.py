"""The two machines that raise alerts. Each hands its inputs and wake-ups to the handlers in the registry."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar

from msgspec.structs import replace

from pipeline.core.alerts.down import DownPerZone, DownVm, down_vms, group_down, note_incident
from pipeline.core.alerts.inputs import GroupedIncident, VmDeleted
from pipeline.core.alerts.kinds.group import Emergencies
from pipeline.core.alerts.kinds.notice import Notices
from pipeline.core.alerts.kinds.planned import PlannedWork
from pipeline.core.alerts.lifecycle import (
    CHECK_ROUTES_EVERY,
    Handler,
    RouteCheck,
    RoutingVersion,
    SharedHandler,
    UpdateTimer,
)
from pipeline.core.alerts.registry import PER_GROUP, PER_ZONE
from pipeline.core.config.schema import Rules
from pipeline.core.model.events import Event, region_of
from pipeline.core.model.incidents import EndReason, Incident, Status
from pipeline.core.model.kinds import Kind
from pipeline.core.model.record import Record
from pipeline.core.rules.groups import group_id
from pipeline.core.state.machine import Machine, Steps
from pipeline.core.state.memory import Memory


def _stores(kinds: tuple[type[Handler], ...]) -> tuple[type[Record], ...]:
    return (UpdateTimer, RouteCheck, *(record for each in kinds for record in each.stores))


@dataclass(frozen=True)
class _Alerts(Machine):
    rules: Rules

    kinds: ClassVar[tuple[type[Handler], ...]]

    @cached_property
    def _handlers(self) -> list[Handler]:
        return [each(self.rules) for each in self.kinds]

    @cached_property
    def _by_event(self) -> dict[Kind, list[Handler]]:
        return {kind: [each for each in self._handlers if kind in each.event_kinds] for kind in Kind}

    def wants(self, item: Record) -> bool:
        """Most starts and stops lead to no alert. They are left out, since one key may take a whole zone."""
        if isinstance(item, Event):
            return any(each.wants(item) for each in self._by_event[item.kind])
        return isinstance(item, self.inputs)

    def receive(self, memory: Memory, item: Record, now: datetime) -> Steps:
        if isinstance(item, Event):
            handlers = self._by_event[item.kind]
        else:
            handlers = [each for each in self._handlers if isinstance(item, each.inputs)]
        for handler in handlers:
            yield from handler.receive(memory, item, now)

    def wake(self, memory: Memory, name: str, record: Record, now: datetime) -> Steps:
        if isinstance(record, RouteCheck):
            yield from self._check_routes(memory, record, now)
        for handler in self._handlers:
            if isinstance(record, UpdateTimer):
                if isinstance(handler, SharedHandler) and handler.timer_kind is record.kind:
                    yield from handler.wake(memory, name, record, now)
            elif type(record) in handler.stores:
                yield from handler.wake(memory, name, record, now)

    def caught_up(self, memory: Memory, now: datetime) -> Steps:
        for handler in self._handlers:
            yield from handler.caught_up(memory, now)

    def pending(self, memory: Memory) -> Steps:
        for handler in self._handlers:
            for name, record in handler.waiting(memory):
                yield from handler.wake(memory, name, record, memory.wake_of(type(record), name))

    def drain(self, memory: Memory, now: datetime) -> Steps:
        """Keeps its incidents, which the tracker may still be closing. The next job finds notices again."""
        for handler in self._handlers:
            yield from handler.drain(memory, now)
        memory.drop(RouteCheck)

    def _check_routes(self, memory: Memory, check: RouteCheck, now: datetime) -> Steps:
        standing = [(each, name) for each in self._handlers for name in each.standing(memory)]
        if standing and (version := (yield RoutingVersion())):
            memory.put("", RouteCheck(version), now + CHECK_ROUTES_EVERY)
            if version != check.version:
                for handler, name in standing:
                    yield from handler.republish(memory, name, now)


class ZoneAlerts(_Alerts):
    name: ClassVar[str] = "watch"
    inputs: ClassVar[Any] = Event | GroupedIncident | VmDeleted
    kinds = PER_ZONE
    stores = _stores(PER_ZONE)

    def key(self, item: Event | GroupedIncident | VmDeleted) -> str:
        """Notices are keyed by region, since a group's windows may overlap across its zones."""
        zone = (item.incident if isinstance(item, GroupedIncident) else item).vm.zone
        return region_of(zone) if isinstance(item, Event) and item.kind in Notices.event_kinds else zone

    def arrival(self, item: Event | GroupedIncident | VmDeleted) -> tuple[datetime, Any]:
        if isinstance(item, Event):
            return item.time, (item.vm.path, item.time, item.id, 0)
        if isinstance(item, VmDeleted):
            return item.at, (item.vm.path, item.at, "~", 0)  # after the events of that instant
        incident = item.incident
        return item.at, (incident.vm.path, incident.started_at, incident.id, incident.revision)


class LatestRevision(Record, frozen=True):
    """The newest revision seen of one incident, since a shuffle can deliver an older one later."""

    stored_as = "LatestRevision"

    revision: int


class GroupAlerts(_Alerts):
    """Every incident passes through it on the way to its zone, and learns how much of its group is down.

    VMs in no group share a key for each project and zone, so that their planned stops can share an alert too.
    """

    name: ClassVar[str] = "group"
    inputs: ClassVar[Any] = Event | Incident
    kinds = PER_GROUP
    stores = (*_stores(PER_GROUP), LatestRevision, DownVm, DownPerZone)

    def key(self, item: Event | Incident) -> str:
        return group_id(item.vm, item.policy) or f"{item.vm.project}/{item.vm.zone}"

    def arrival(self, item: Event | Incident) -> tuple[datetime, Any]:
        if isinstance(item, Event):
            return item.time, (False, item.vm.path, item.time, item.id, 0)
        return item.updated_at, (True, item.vm.path, item.started_at, item.id, item.revision)

    def receive(self, memory: Memory, item: Record, now: datetime) -> Steps:
        if not isinstance(item, Incident):
            yield from super().receive(memory, item, now)
            if isinstance(item, Event) and item.kind is Kind.DELETED:
                yield VmDeleted(item.vm, item.time)
        elif item.policy:
            yield from self._incident(memory, item, now)
        else:
            # Its later revisions may have another key, so nothing is kept of it here.
            yield GroupedIncident(item, now)

    def wake(self, memory: Memory, name: str, record: Record, now: datetime) -> Steps:
        if isinstance(record, DownVm):
            # Its closing revision is long overdue and must have been lost, so close it here.
            # Waking removed the record. Put it back, so that the closing lowers the counts.
            memory.put(name, record, now)
            ended = replace(record.incident, status=Status.CLOSED, end_reason=EndReason.NO_RECOVERY_SEEN)
            yield from self._incident(memory, replace(ended, ended_at=now, revision=ended.revision + 1), now)
        else:
            yield from super().wake(memory, name, record, now)

    def _incident(self, memory: Memory, incident: Incident, now: datetime) -> Steps:
        timing, latest = self.rules.timing, memory.get(LatestRevision, incident.id)
        if latest and latest.revision >= incident.revision:
            return
        open_until = max(incident.deadline or now, now) + timing.give_up_after if incident.open else now
        expiry = open_until + timing.late_limit
        memory.put(incident.id, LatestRevision(incident.revision), expiry + timing.update_every)

        planned = PlannedWork(self.rules)
        shared = yield from planned.note_stop(memory, incident, now, new=not latest)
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
                    yield GroupedIncident(
                        other, now, group_down(memory, other.vm), planned.reports(memory, other)
                    )
        if incident.open or was_down:
            yield from Emergencies(self.rules).note(memory, incident, now, joined=not was_down)
