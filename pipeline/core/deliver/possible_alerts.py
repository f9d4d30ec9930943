"""The alerts that one VM could cause, at the severities that its policy and the rules would give them."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from pipeline.core.alerts.digests import event_severity
from pipeline.core.alerts.notices import notice_severity
from pipeline.core.alerts.repair_loops import loop_severity
from pipeline.core.config.schema import Rules
from pipeline.core.model.alerts import Member, event_member, incident_member
from pipeline.core.model.events import PENDING, Event, Notice, Severity, Vm
from pipeline.core.model.fleet import VmStatus
from pipeline.core.model.kinds import FAILURES, Kind
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.policy import Policy
from pipeline.core.track.transitions import Check, next_turn
from pipeline.core.track.verdicts import incidents_of

Possible = tuple[AlertKind, Member]


def possible_alerts(vm: Vm, policy: Policy | None, rules: Rules, now: datetime) -> Iterator[Possible]:
    def event(kind: Kind) -> Event:
        return Event(kind, now, kind, kind, vm, policy=policy)

    for kind in FAILURES:
        yield from ((AlertKind.INCIDENT, member) for member in _incident([event(kind)], rules))
    announced = replace(event(Kind.UPCOMING_MAINTENANCE), notice=Notice(PENDING))
    yield from ((AlertKind.INCIDENT, each) for each in _incident([announced, event(Kind.TERMINATE)], rules))
    yield AlertKind.STORM, event_member(event(Kind.HOST_ERROR), Severity.CRITICAL)
    if policy and policy.group and policy.group.critical_at:
        yield AlertKind.GROUP, event_member(event(Kind.HOST_ERROR), Severity.CRITICAL)
    if not policy or policy.mig:
        repair = event(Kind.MIG_REPAIR)
        yield AlertKind.REPAIR_LOOP, event_member(repair, loop_severity(repair, rules))
    notice = event(Kind.UPCOMING_MAINTENANCE)
    yield AlertKind.NOTICE, event_member(notice, notice_severity(notice, rules))
    routine = event(Kind.PREEMPTED if policy and policy.spot else Kind.MIGRATE)
    severity = event_severity(routine, rules)
    yield AlertKind.DIGEST if severity is Severity.INFO else AlertKind.NOTICE, event_member(routine, severity)


def _incident(events: list[Event], rules: Rules) -> Iterator[Member]:
    """The incident as it opens, and again when overdue if that changes its severity."""
    [opened] = incidents_of(events, {}, events[-1].time, rules)
    yield incident_member(opened, ())
    if opened.deadline:
        due = next_turn(opened, rules)
        [overdue] = incidents_of(events, {opened.deadline: Check(due, VmStatus("TERMINATED"))}, due, rules)
        if overdue.severity is not opened.severity:
            yield incident_member(overdue, ())
