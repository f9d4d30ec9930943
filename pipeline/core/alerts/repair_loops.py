"""Notices a MIG that recreates one VM again and again. Replacing a preempted VM does not count."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from pipeline.core.config.schema import Rules
from pipeline.core.model.alerts import Alert, Member, event_member, next_revision
from pipeline.core.model.events import Event, Severity
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import ReadUpTo, Steps, ask_again_at
from pipeline.core.state.memory import Memory


class Repairs(Record, frozen=True):
    stored_as = "Repairs"

    times: tuple[datetime, ...] = ()  # the latest few
    loop: Alert | None = None
    last: Event | None = None  # kept in case the preemption that explains it arrives after it


def loop_severity(repair: Event, rules: Rules) -> Severity:
    return rules.severity(repair, Severity.WARNING, AlertKind.REPAIR_LOOP)


def count_repair(memory: Memory, event: Event, now: datetime, rules: Rules) -> Iterator[Alert]:
    rule, repairs = rules.repair_loop, memory.get(Repairs, event.vm.path) or Repairs()
    times = tuple(sorted((*repairs.times, event.time)))[-rule.repairs :]
    loop = repairs.loop
    if loop:
        member = loop.members[0]
        loop = _with_member(loop, replace(member, repairs=member.repairs + 1))
    elif (
        len(times) == rule.repairs and times[-1] - times[0] <= rule.within and now - times[-1] <= rule.within
    ):
        member = replace(event_member(event, loop_severity(event, rules)), at=times[0], repairs=len(times))
        alert_id = stable_id("repair_loop", event.vm.path, times[0].isoformat())
        loop = Alert(alert_id, next_revision(0, now), AlertKind.REPAIR_LOOP, event.vm.zone, now, (member,))
        yield loop
    last = replace(event, policy=None)
    memory.put(event.vm.path, Repairs(times, loop, last), max(times[-1] + rule.within, now))


def discount_repair(memory: Memory, preemption: Event) -> None:
    """Takes the VM's last repair out of the count, if this preemption was its cause."""
    path = preemption.vm.path
    repairs = memory.get(Repairs, path)
    if repairs and repairs.last and not repairs.loop and repairs.last.follows_preemption(preemption.time):
        times = tuple(time for time in repairs.times if time != repairs.last.time)
        memory.put(path, Repairs(times), memory.wake_of(Repairs, path))


def end_if_quiet(memory: Memory, name: str, repairs: Repairs, now: datetime, rules: Rules) -> Steps:
    """A loop ends only once the log has been read to the end of its quiet time."""
    if not repairs.loop:
        return
    read_up_to = yield ReadUpTo(repairs.loop.members[0].vm.project)
    if read_up_to and read_up_to < repairs.times[-1] + rules.repair_loop.within:
        memory.put(name, repairs, ask_again_at(read_up_to, now))
    else:
        yield from end_repairs(repairs, now)


def end_repairs(repairs: Repairs, now: datetime, *, unwatched: bool = False) -> Steps:
    if loop := repairs.loop:
        resolved = _with_member(loop, replace(loop.members[0], over=True, unwatched=unwatched))
        yield replace(resolved, revision=next_revision(loop.revision, now), created_at=now)


def _with_member(alert: Alert, member: Member) -> Alert:
    return replace(alert, members=(member,))
