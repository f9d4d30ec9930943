"""One message for the routine events of each period: live migrations and preemptions.

An hourly digest is a zone's. A longer one covers all zones, and leaves no VM off unmentioned until its end.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from pipeline.core.alerts.first_start import LONG_GAP
from pipeline.core.alerts.inputs import VmDeleted
from pipeline.core.alerts.kinds.event import PendingMember, PendingMessage, event_severity, take_members
from pipeline.core.alerts.lifecycle import (
    Handler,
    Possible,
    publish,
)
from pipeline.core.config.schema import Timing
from pipeline.core.model.alerts import Alert, Member, event_member
from pipeline.core.model.events import Event, Severity, Vm
from pipeline.core.model.kinds import DIGESTED, Kind
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record
from pipeline.core.rules.restart import stays_off
from pipeline.core.state.machine import BACKSTOP, Steps
from pipeline.core.state.memory import Memory
from pipeline.core.times import local_period_of, period_of
from pipeline.core.track.tracker import GapStart

_HOUR = timedelta(hours=1)
_EXPLAINS_REPAIRS_FOR = timedelta(minutes=15)
_LEFT_OFF, _LEFT_OFF_PERIOD = "left off/", timedelta(minutes=30)


def is_long(timing: Timing) -> bool:
    return timing.digest > _HOUR


class DigestAlert(Alert, frozen=True, kw_only=True):
    kind = AlertKind.DIGEST
    template = "digest"
    updatable = False

    period: tuple[datetime, datetime]

    def fingerprint(self, members: Sequence[Member], firing: bool) -> str:
        return self.id

    def ended_at(self, member: Member) -> datetime | None:
        return member.at


class Preemption(Record, frozen=True):
    """A VM's latest preemption, under the VM's path. It explains a repair, and finds the VM in its digest."""

    stored_as = "Preemption"

    at: datetime
    event_id: str


class Digests(Handler):
    stores = (PendingMessage, Preemption)
    event_kinds = (*DIGESTED, Kind.STARTED)
    inputs = (VmDeleted,)

    def wants(self, event: Event) -> bool:
        return event.kind is not Kind.STARTED or bool(event.policy and event.policy.spot)

    def receive(self, memory: Memory, item: Event | VmDeleted, now: datetime) -> Steps:
        if isinstance(item, VmDeleted):
            self._note_start_or_deletion(memory, item.vm, Kind.DELETED, item.at, now)
        elif item.kind is Kind.STARTED:
            self._note_start_or_deletion(memory, item.vm, item.kind, item.time, now)
        else:
            if item.kind is Kind.PREEMPTED:
                self._note_preemption(memory, item, now)
            if event_severity(item, self.rules) is Severity.INFO:
                self._collect(memory, item, now)
        yield from ()

    def wake(self, memory: Memory, name: str, record: Any, now: datetime) -> Steps:
        if isinstance(record, PendingMessage) and record.period:
            memory.drop(PendingMessage, name)
            if not memory.count(PendingMember, name):
                return  # the VMs that were left off have been started since
            alert_id, members = take_members(memory, name, AlertKind.DIGEST)
            if now - record.period[1] > LONG_GAP and (yield GapStart()):
                return  # it was waiting when `watch` was stopped
            yield from publish(
                memory, DigestAlert(alert_id, members[0].vm.zone, members, now, period=record.period)
            )

    def waiting(self, memory: Memory) -> Sequence[tuple[str, Record]]:
        return [each for each in memory.all(PendingMessage) if each[1].period]

    def possible(self, failure: Event) -> Iterable[Possible]:
        routine = replace(
            failure, kind=Kind.PREEMPTED if failure.policy and failure.policy.spot else Kind.MIGRATE
        )
        severity = event_severity(routine, self.rules)
        yield (
            AlertKind.DIGEST if severity is Severity.INFO else AlertKind.NOTICE,
            event_member(routine, severity),
        )

    def _collect(self, memory: Memory, event: Event, now: datetime) -> None:
        timing = self.rules.timing
        if not is_long(timing):
            self._add(memory, "", period_of(event.time, timing.digest), event, now)
            return
        self._add(memory, "", local_period_of(event.time, timing.digest, self.rules.zone), event, now)
        policy = event.policy
        if (
            event.kind is Kind.PREEMPTED
            and policy
            and stays_off(policy)
            and not policy.deleted_when_preempted
        ):
            self._add(memory, _LEFT_OFF, period_of(event.time, _LEFT_OFF_PERIOD), event, now)

    def _add(
        self, memory: Memory, prefix: str, period: tuple[datetime, datetime], event: Event, now: datetime
    ) -> None:
        timing, name = self.rules.timing, prefix + _digest_name(period[0])
        # Wait for the hour's last entries to arrive, or for a backlog to end.
        due = max(period[1] + timing.backlog_age, now + timing.backlog_quiet)
        pending = memory.cells.get((PendingMessage.stored_as, name))
        if not pending or pending.wake != due:
            memory.put(name, PendingMessage(period), due)
        memory.put(
            prefix + event.id, PendingMember(event_member(event, Severity.INFO)), now + BACKSTOP, parent=name
        )

    def _note_preemption(self, memory: Memory, event: Event, now: datetime) -> None:
        last = memory.get(Preemption, event.vm.path)
        if not last or last.at <= event.time:
            keep = max(self.rules.timing.digest, _EXPLAINS_REPAIRS_FOR) + self.rules.timing.backlog_limit
            memory.put(event.vm.path, Preemption(event.time, event.id), now + keep)

    def _note_start_or_deletion(
        self, memory: Memory, vm: Vm, kind: Kind, at: datetime, now: datetime
    ) -> None:
        """A preempted VM was started or deleted, so its digest must not offer to start it."""
        last = memory.get(Preemption, vm.path)
        pending = memory.get(PendingMember, last.event_id) if last and last.at <= at else None
        if last and pending:
            memory.drop(PendingMember, _LEFT_OFF + last.event_id)
            parent = memory.cells[PendingMember.stored_as, last.event_id].parent
            member = replace(pending.member, followed_by=kind)
            memory.put(last.event_id, PendingMember(member), now + BACKSTOP, parent)


@lru_cache(maxsize=64)  # most events are migrations, and each needs this name
def _digest_name(start: datetime) -> str:
    return start.isoformat()
