"""Reads a VM's events in the order of their times, and gives its incidents.

All that the earlier events mean for the later ones is one small `Bookmark`. So reading can start again from
any place where a bookmark was kept, and the result cannot depend on the order in which entries arrived.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import field
from msgspec.structs import replace

from pipeline.core.config.schema import Rules
from pipeline.core.model.events import Event, Notice, Vm
from pipeline.core.model.incidents import Incident
from pipeline.core.model.kinds import FAILURES, RETURNS, Kind
from pipeline.core.model.record import Record
from pipeline.core.model.status import VmStatus
from pipeline.core.rules.notices import stands
from pipeline.core.state.machine import INSTANT
from pipeline.core.track.transitions import (
    Check,
    CheckAt,
    IncidentState,
    Phase,
    after_event,
    after_silence,
    join,
    next_turn,
    open_incident,
    same_vm,
)

Position = tuple[datetime, tuple[int, str]]

_RANKS = {Kind.UPCOMING_MAINTENANCE: 0, **dict.fromkeys(FAILURES, 1)}
_MAX_SINGLE_ERRORS = 20
_REPAIR_STANDS_FOR = timedelta(hours=1)
_REPORT_STANDS_FOR = timedelta(days=1)  # Google usually stops the VM within a quarter of an hour


class HostErrors(Record, frozen=True):
    at: datetime  # of the last of them
    vm_id: str | None = None
    count: int = 1


class Bookmark(Record, frozen=True):
    state: IncidentState | None = field(default=None, name="case")  # the latest incident, until it is settled
    notice: Event | None = None  # the latest one
    host_errors: tuple[HostErrors, ...] = ()  # those that opened an incident within `repeat_window`
    report: Event | None = None  # of a faulty host, until the stop that it leads to
    repair: Event | None = None  # a MIG's, that is part of no incident, until the VM runs again


def in_order(event: Event) -> Position:
    """At one instant, a notice comes first, then a failure, and then whatever ends it."""
    return event.time, (_RANKS.get(event.kind, 2), event.id)


def read_events(
    start: Bookmark, events: Sequence[Event], check_at: CheckAt, rules: Rules
) -> tuple[list[Incident], Bookmark]:
    """Gives the incidents that no later event can change, and the bookmark after the last event."""
    state, notice, errors, settled = start.state, start.notice, start.host_errors, []
    report, repair = start.report, start.repair
    for event in events:
        if state:
            state = after_silence(state, event.time - INSTANT, check_at, rules)
            if not state.phase_until or event.time <= state.phase_until:
                state = after_event(state, event, rules)
            if state.phase_until and (event.kind in FAILURES or event.time > state.phase_until):
                settled.append(state.incident)
                state = None
        if event.notice:
            notice = event
        elif event.kind in FAILURES and state and state.phase is Phase.OPEN:
            state = join(state, event, _standing(notice, event, rules), rules)
        elif event.kind in FAILURES:
            errors = _recent_errors(errors, event, rules)
            state = open_incident(event, _standing(notice, event, rules), rules)
            state = state.revised(recent_host_errors=sum(each.count for each in errors))
        is_open = bool(state and state.phase is Phase.OPEN)
        if is_open or event.kind in RETURNS:
            repair = None
        elif event.kind is Kind.MIG_REPAIR:
            repair = None if event.follows_preemption(None) or (event.policy and event.policy.spot) else event
        elif event.kind is Kind.START_FAILED and repair and event.time <= repair.time + _REPAIR_STANDS_FOR:
            settled += [state.incident] if state else []
            state, repair = _failing_repair(repair, event, rules), None
        if event.kind is Kind.HOST_REPORTED and not is_open:
            report = event
        elif report and state and event.kind in FAILURES:
            if event.time <= report.time + _REPORT_STANDS_FOR:
                state = after_event(state, report, rules)
            report = None
        elif event.kind in RETURNS:
            report = None
    return settled, Bookmark(state, notice, errors, report, repair)


def incidents_of(
    events: Sequence[Event], checks: Mapping[datetime, Check], now: datetime, rules: Rules
) -> list[Incident]:
    """For a whole history at once. `events` are in order, and `checks` are by deadline."""
    settled, end = read_events(Bookmark(), events, checks.get, rules)
    return [*settled, after_silence(end.state, now, checks.get, rules).incident] if end.state else settled


def foresee(events: Sequence[Event], rules: Rules) -> tuple[Incident, Incident]:
    """The incident that these events open: as it opens, and when it is found still off at its deadline."""
    [opened] = incidents_of(events, {}, events[-1].time, rules)
    if not opened.deadline:
        return opened, opened
    due = next_turn(opened, rules)
    return opened, incidents_of(events, {opened.deadline: Check(due, VmStatus("TERMINATED"))}, due, rules)[0]


def _failing_repair(repair: Event, failed_start: Event, rules: Rules) -> IncidentState:
    """A repair is routine until it cannot create the VM. For a Spot VM, even that is."""
    state = open_incident(replace(repair, id=failed_start.id), None, rules)
    return after_event(after_event(state, repair, rules), failed_start, rules)


def _standing(announced: Event | None, failure: Event, rules: Rules) -> Notice | None:
    notice = announced.notice if announced else None
    if not (announced and notice and same_vm(announced.vm, failure.vm)):
        return None
    return notice if stands(notice, announced.time, failure.time, rules.timing) else None


def _recent_errors(errors: Sequence[HostErrors], failure: Event, rules: Rules) -> tuple[HostErrors, ...]:
    """With the failure, if it is a host error. Past the first few, a day's errors are kept as one count."""
    since, vm = failure.time - rules.timing.repeat_window, failure.vm
    recent = [each for each in errors if each.at >= since and _is_of(each, vm)]
    if failure.kind is not Kind.HOST_ERROR:
        return tuple(recent)
    if len(recent) > _MAX_SINGLE_ERRORS and recent[-1].at.date() == failure.time.date():
        return (*recent[:-1], replace(recent[-1], at=failure.time, count=recent[-1].count + 1))
    return (*recent, HostErrors(failure.time, vm.id))


def _is_of(errors: HostErrors, vm: Vm) -> bool:
    return not (errors.vm_id and vm.id) or errors.vm_id == vm.id
