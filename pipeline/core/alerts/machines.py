"""The machines that raise alerts hand their inputs and wake-ups to the handlers in the registry."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar

from pipeline.core.alerts.inputs import GroupedIncident, VmDeleted
from pipeline.core.alerts.kinds.digest import Digests, is_long
from pipeline.core.alerts.kinds.notice import Notices
from pipeline.core.alerts.lifecycle import (
    CHECK_ROUTES_EVERY,
    Handler,
    RouteCheck,
    RoutingVersion,
    SharedHandler,
    UpdateTimer,
)
from pipeline.core.alerts.registry import PER_ZONE
from pipeline.core.config.schema import Rules
from pipeline.core.model.events import Event, region_of
from pipeline.core.model.kinds import Kind
from pipeline.core.model.record import Record
from pipeline.core.state.machine import Machine, Steps
from pipeline.core.state.memory import Memory


def stores_of(kinds: tuple[type[Handler], ...]) -> tuple[type[Record], ...]:
    return (UpdateTimer, RouteCheck, *(record for each in kinds for record in each.stores))


@dataclass(frozen=True)
class AlertMachine(Machine):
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
            for each in self._by_event[item.kind]:  # noqa: SIM110 - `any` takes twice as long
                if each.wants(item):
                    return True
            return False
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
        if check := memory.get(RouteCheck):  # a start may have brought a new config
            yield from self._check_routes(memory, check, now)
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


class ZoneAlerts(AlertMachine):
    name: ClassVar[str] = "watch"
    inputs: ClassVar[Any] = Event | GroupedIncident | VmDeleted
    kinds = PER_ZONE
    stores = stores_of(PER_ZONE)

    def key(self, item: Event | GroupedIncident | VmDeleted) -> str:
        """Notices are keyed by region, since a group's windows may overlap across its zones."""
        if isinstance(item, GroupedIncident):
            return item.incident.vm.zone
        if isinstance(item, Event) and item.kind in Notices.event_kinds:
            return region_of(item.vm.zone)
        # Repairs go with them, since a preemption explains a repair.
        in_digest = isinstance(item, VmDeleted) or item.kind in (*Digests.event_kinds, Kind.MIG_REPAIR)
        return "all zones" if in_digest and is_long(self.rules.timing) else item.vm.zone

    def arrival(self, item: Event | GroupedIncident | VmDeleted) -> tuple[datetime, Any]:
        if isinstance(item, Event):
            return item.time, (item.vm.path, item.time, item.id, 0)
        if isinstance(item, VmDeleted):
            return item.at, (item.vm.path, item.at, "~", 0)  # after the events of that instant
        incident = item.incident
        return item.at, (incident.vm.path, incident.started_at, incident.id, incident.revision)
