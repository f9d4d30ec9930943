"""Notices a MIG that recreates one VM again and again. Replacing a preempted VM does not count."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from pipeline.core.alerts.kinds.digest import Preemption
from pipeline.core.alerts.lifecycle import (
    Handler,
    Possible,
    publish,
)
from pipeline.core.model.alerts import Alert, Member, event_member, next_revision
from pipeline.core.model.events import Event, Severity
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import ReadUpTo, Steps, ask_again_at
from pipeline.core.state.memory import Memory


class RepairLoopAlert(Alert, frozen=True):
    kind = AlertKind.REPAIR_LOOP
    template = "repair_loop"

    def is_good_news(self, members: Sequence[Member]) -> bool:
        return False  # that the repairs have stopped does not show that the VM is healthy


class Repairs(Record, frozen=True):
    stored_as = "Repairs"

    times: tuple[datetime, ...] = ()  # the latest few
    loop: RepairLoopAlert | None = None
    last: Event | None = None  # kept in case the preemption that explains it arrives after it


class RepairLoops(Handler):
    stores = (Repairs,)
    event_kinds = (Kind.MIG_REPAIR, Kind.PREEMPTED)

    def receive(self, memory: Memory, event: Event, now: datetime) -> Steps:
        if event.kind is Kind.PREEMPTED:
            _discount_repair(memory, event)
            return
        preemption = memory.get(Preemption, event.vm.path)
        if not event.follows_preemption(preemption.at if preemption else None):
            yield from self._count_repair(memory, event, now)

    def wake(self, memory: Memory, name: str, repairs: Repairs, now: datetime) -> Steps:
        """A loop ends only once the log has been read to the end of its quiet time."""
        if not repairs.loop:
            return
        read_up_to = yield ReadUpTo(repairs.loop.members[0].vm.project)
        if read_up_to and read_up_to < repairs.times[-1] + self.rules.repair_loop.within:
            memory.put(name, repairs, ask_again_at(read_up_to, now))
        else:
            yield from _publish_again(memory, _revised(repairs.loop, over=True), now)

    def drain(self, memory: Memory, now: datetime) -> Steps:
        for name, repairs in memory.all(Repairs):
            memory.drop(Repairs, name)
            if repairs.loop:
                yield from _publish_again(memory, _revised(repairs.loop, over=True, unwatched=True), now)

    def standing(self, memory: Memory) -> list[str]:
        return [name for name, repairs in memory.all(Repairs) if repairs.loop]

    def republish(self, memory: Memory, name: str, now: datetime) -> Steps:
        if (repairs := memory.get(Repairs, name)) and (loop := repairs.loop):
            later = replace(loop, revision=next_revision(loop.revision, now))
            memory.put(name, replace(repairs, loop=later), memory.wake_of(Repairs, name))
            yield from _publish_again(memory, loop, now)

    def possible(self, failure: Event) -> Iterable[Possible]:
        if not failure.policy or failure.policy.mig:
            yield AlertKind.REPAIR_LOOP, self._member(replace(failure, kind=Kind.MIG_REPAIR))

    def _count_repair(self, memory: Memory, event: Event, now: datetime) -> Steps:
        rule, repairs = self.rules.repair_loop, memory.get(Repairs, event.vm.path) or Repairs()
        times, loop = tuple(sorted((*repairs.times, event.time)))[-rule.repairs :], repairs.loop
        if loop:
            loop = _revised(loop, repairs=loop.members[0].repairs + 1)
        elif len(times) == rule.repairs and max(times[-1] - times[0], now - times[-1]) <= rule.within:
            member = replace(self._member(event), at=times[0], repairs=len(times))
            alert_id = stable_id("repair_loop", event.vm.path, times[0].isoformat())
            loop = RepairLoopAlert(alert_id, event.vm.zone, (member,), now, next_revision(0, now))
            yield from publish(memory, loop)
        last = replace(event, policy=None)
        memory.put(event.vm.path, Repairs(times, loop, last), max(times[-1] + rule.within, now))

    def _member(self, repair: Event) -> Member:
        return event_member(repair, self.rules.severity(repair, Severity.WARNING, AlertKind.REPAIR_LOOP))


def _discount_repair(memory: Memory, preemption: Event) -> None:
    """Takes the VM's last repair out of the count, if this preemption was its cause."""
    path = preemption.vm.path
    repairs = memory.get(Repairs, path)
    if repairs and repairs.last and not repairs.loop and repairs.last.follows_preemption(preemption.time):
        times = tuple(time for time in repairs.times if time != repairs.last.time)
        memory.put(path, Repairs(times), memory.wake_of(Repairs, path))


def _publish_again(memory: Memory, loop: RepairLoopAlert, now: datetime) -> Steps:
    return publish(memory, replace(loop, created_at=now), loop.revision)


def _revised(loop: RepairLoopAlert, **changes: Any) -> RepairLoopAlert:
    return replace(loop, members=(replace(loop.members[0], **changes),))
