"""A one-off alert for an event with no incident: an interruption, a warning, or one that a rule raised."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from pipeline.core.alerts.lifecycle import (
    Handler,
    publish,
)
from pipeline.core.config.schema import Rules
from pipeline.core.model.alerts import Alert, Member, event_member
from pipeline.core.model.events import Event, Severity
from pipeline.core.model.kinds import FAILURES, Kind, Role
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import BACKSTOP, Steps
from pipeline.core.state.memory import Memory


class EventAlert(Alert, frozen=True):
    kind = AlertKind.NOTICE
    template = "event"
    updatable = False


class Burst(Record, frozen=True):
    """How many one-off alerts of a kind have followed each other, each within `timing.update_every`."""

    stored_as = "Burst"

    count: int


class PendingMessage(Record, frozen=True):
    """A message that is still collecting VMs: a digest, or the one that the rest of a burst shares."""

    stored_as = "Collecting"

    period: tuple[datetime, datetime] | None = None  # set for a digest


class PendingMember(Record, frozen=True):
    stored_as = "Collected"

    member: Member


def event_severity(event: Event, rules: Rules) -> Severity:
    """For a one-off alert. Failures and notices get none, since they have alerts of their own."""
    if event.kind in FAILURES or event.notice:
        return Severity.INFO
    if event.kind.role is Role.INTERRUPTION or (event.warning and event.warning.action == "terminate"):
        return rules.severity(event, Severity.WARNING, AlertKind.NOTICE)
    return rules.severity(event, Severity.INFO, None) if rules.severities else Severity.INFO


def take_members(memory: Memory, name: str, kind: AlertKind) -> tuple[str, tuple[Member, ...]]:
    """Empties a message that was collecting VMs. Gives its alert's id, and its members."""
    pending = memory.all(PendingMember, name)
    for event_id, _ in pending:
        memory.drop(PendingMember, event_id)
    return stable_id(kind, pending[0][0]), tuple(each.member for _, each in pending)


class OneOffs(Handler):
    stores = (Burst, PendingMessage, PendingMember)
    event_kinds = tuple(Kind)

    def wants(self, event: Event) -> bool:
        return event.kind.role is Role.INTERRUPTION or event_severity(event, self.rules) is not Severity.INFO

    def receive(self, memory: Memory, event: Event, now: datetime) -> Steps:
        """Sends it at once. In a burst of `storm.vms` or more, the later ones share messages."""
        if not self.wants(event):
            return
        member = event_member(event, event_severity(event, self.rules))
        if event.warning:
            stops_by = event.time + timedelta(seconds=event.warning.seconds_left)
            if stops_by + self.rules.timing.backlog_age < now:
                return
            member = replace(member, stops_by=stops_by, action=event.warning.action)
        name = f"{event.vm.zone}/{event.kind}"
        count = (memory.get(Burst, name) or Burst(0)).count + 1
        memory.put(name, Burst(count), now + self.rules.timing.update_every)
        if count < self.rules.storm.vms:
            yield from publish(
                memory, EventAlert(stable_id(AlertKind.NOTICE, event.id), event.vm.zone, (member,), now)
            )
            return
        if not memory.get(PendingMessage, name):
            memory.put(name, PendingMessage(), now + self.rules.timing.update_every)
        memory.put(event.id, PendingMember(member), now + BACKSTOP, parent=name)

    def wake(self, memory: Memory, name: str, record: Any, now: datetime) -> Steps:
        if isinstance(record, PendingMessage) and not record.period:
            memory.drop(PendingMessage, name)
            alert_id, members = take_members(memory, name, AlertKind.NOTICE)
            yield from publish(memory, EventAlert(alert_id, members[0].vm.zone, members, now))

    def waiting(self, memory: Memory) -> Sequence[tuple[str, Record]]:
        return [each for each in memory.all(PendingMessage) if not each[1].period]
