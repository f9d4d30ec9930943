"""Events that open no incident: digests of the routine ones, and one-off alerts for the rest."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache

from msgspec.structs import replace

from pipeline.core.config.schema import Rules
from pipeline.core.model.alerts import Alert, Member, event_member, next_revision
from pipeline.core.model.events import Event, Severity, Vm
from pipeline.core.model.kinds import FAILURES, Kind, Role
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import BACKSTOP, Steps
from pipeline.core.state.memory import Memory
from pipeline.core.times import period_of

_EXPLAINS_REPAIRS_FOR = timedelta(minutes=15)


class PendingMessage(Record, frozen=True):
    """One message that is still collecting VMs."""

    stored_as = "Collecting"

    period: tuple[datetime, datetime] | None = None  # set for a digest


class PendingMember(Record, frozen=True):
    stored_as = "Collected"

    member: Member


class Preemption(Record, frozen=True):
    """A VM's latest preemption, under the VM's path. It explains a repair, and finds the VM in its digest."""

    stored_as = "Preemption"

    at: datetime
    event_id: str


class Burst(Record, frozen=True):
    """How many one-off alerts of a kind have followed each other, each within `timing.update_every`."""

    stored_as = "Burst"

    count: int


def event_severity(event: Event, rules: Rules) -> Severity:
    """For a one-off alert. Failures and notices get none, since they have alerts of their own."""
    if event.kind in FAILURES or event.notice:
        return Severity.INFO
    if event.kind.role is Role.INTERRUPTION or (event.warning and event.warning.action == "terminate"):
        return rules.severity(event, Severity.WARNING, AlertKind.NOTICE)
    return rules.severity(event, Severity.INFO, None) if rules.severities else Severity.INFO


@dataclass
class Digests:
    rules: Rules

    def digest(self, memory: Memory, event: Event, now: datetime) -> None:
        timing = self.rules.timing
        period = period_of(event.time, timing.digest)
        name = _digest_name(period[0])
        # Wait for the hour's last entries to arrive, or for a backlog to end.
        due = max(period[1] + timing.backlog_age, now + timing.backlog_quiet)
        pending = memory.cells.get((PendingMessage.stored_as, name))
        if not pending or pending.wake != due:
            memory.put(name, PendingMessage(period), due)
        memory.put(event.id, PendingMember(event_member(event, Severity.INFO)), now + BACKSTOP, parent=name)

    def note_preemption(self, memory: Memory, event: Event, now: datetime) -> None:
        last = memory.get(Preemption, event.vm.path)
        if not last or last.at <= event.time:
            keep = max(self.rules.timing.digest, _EXPLAINS_REPAIRS_FOR) + self.rules.timing.backlog_limit
            memory.put(event.vm.path, Preemption(event.time, event.id), now + keep)

    def note_start_or_deletion(self, memory: Memory, vm: Vm, kind: Kind, at: datetime, now: datetime) -> None:
        """A preempted VM was started or deleted, so its digest must not offer to start it."""
        last = memory.get(Preemption, vm.path)
        pending = memory.get(PendingMember, last.event_id) if last and last.at <= at else None
        if last and pending:
            parent = memory.cells[PendingMember.stored_as, last.event_id].parent
            member = replace(pending.member, followed_by=kind)
            memory.put(last.event_id, PendingMember(member), now + BACKSTOP, parent)

    def alert(self, memory: Memory, event: Event, severity: Severity, now: datetime) -> Steps:
        """Sends a one-off alert at once. In a burst of `storm.vms` or more, the later ones share messages."""
        member = event_member(event, severity)
        if event.warning:
            stops_by = event.time + timedelta(seconds=event.warning.seconds_left)
            if stops_by + self.rules.timing.backlog_age < now:
                return
            member = replace(member, stops_by=stops_by, action=event.warning.action)
        name = f"{event.vm.zone}/{event.kind}"
        count = (memory.get(Burst, name) or Burst(0)).count + 1
        memory.put(name, Burst(count), now + self.rules.timing.update_every)
        if count < self.rules.storm.vms:
            yield _one_off(AlertKind.NOTICE, [(event.id, member)], now)
            return
        if not memory.get(PendingMessage, name):
            memory.put(name, PendingMessage(), now + self.rules.timing.update_every)
        memory.put(event.id, PendingMember(member), now + BACKSTOP, parent=name)

    def send(self, memory: Memory, name: str, pending: PendingMessage, now: datetime) -> Steps:
        members = [(event_id, each.member) for event_id, each in memory.all(PendingMember, name)]
        for event_id, _ in members:
            memory.drop(PendingMember, event_id)
        memory.drop(PendingMessage, name)
        alert = _one_off(AlertKind.DIGEST if pending.period else AlertKind.NOTICE, members, now)
        yield replace(alert, period=pending.period)


@lru_cache(maxsize=64)  # most events are migrations, and each needs this name
def _digest_name(start: datetime) -> str:
    return start.isoformat()


def _one_off(kind: AlertKind, by_event: list[tuple[str, Member]], now: datetime) -> Alert:
    members = tuple(member for _, member in by_event)
    alert_id = stable_id(kind, by_event[0][0])
    return Alert(alert_id, next_revision(0, now), kind, members[0].vm.zone, now, members, updatable=False)
