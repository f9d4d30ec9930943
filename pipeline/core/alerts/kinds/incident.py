"""One VM's own alert. An incident gets one unless a storm, or its group's planned maintenance, reports it."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from pipeline.core.alerts.inputs import GroupedIncident
from pipeline.core.alerts.kinds.planned import needs_attention
from pipeline.core.alerts.kinds.storm import CATCH_UP, LIVE, PLANNED, Storms
from pipeline.core.alerts.lifecycle import (
    Handler,
    Possible,
    publish,
)
from pipeline.core.alerts.reported import WAIT_FOR_SHARDS, Reported, member_of, store
from pipeline.core.config.schema import Rules
from pipeline.core.model.alerts import (
    Alert,
    GroupDown,
    incident_member,
    next_revision,
)
from pipeline.core.model.events import PENDING, Event, Notice
from pipeline.core.model.incidents import EndReason, Expects, Incident, LocalSsd, Status
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record
from pipeline.core.model.status import REPAIRING
from pipeline.core.rules.restart import restarts_automatically
from pipeline.core.state.machine import BACKSTOP, Steps
from pipeline.core.state.memory import Memory
from pipeline.core.track.verdicts import foresee

_TOGETHER = timedelta(minutes=5)
_MAX_FAILURES_OF_A_HOST = 20


class HostFailure(Record, frozen=True):
    at: datetime
    vm_name: str


class FailedHost(Record, frozen=True):
    """The latest failures on one physical host, which outlast the names of its VMs."""

    stored_as = "FailedHost"

    failures: tuple[HostFailure, ...]


class IncidentAlert(Alert, frozen=True, kw_only=True):
    kind = AlertKind.INCIDENT
    template = "incident"

    down_in_mig: int = 0  # how many VMs of its MIG are down in this zone
    group: GroupDown | None = None
    fell_with: tuple[str, ...] = ()  # the other VMs of its physical host that failed at the same time
    host_failed_before: HostFailure | None = None

    @property
    def may_discard(self) -> bool:
        """Whether the command that gives up the VM's Local SSD data may be offered."""
        return bool(self.group and self.group.others_well)

    @property
    def nothing_to_do(self) -> bool:
        """Being in a MIG is not enough: a VM still names its MIG after it has been taken out of it."""
        incident = self.members[0].incident
        if not (incident and incident.policy and restarts_automatically(incident.policy)):
            return False
        trouble = (
            incident.policy.local_ssds or incident.local_ssd or incident.start_error or incident.was_overdue
        )
        return not trouble and (_is_alone(self.group) if self.group else self.down_in_mig <= 1)

    def other_news(self, firing: bool) -> tuple[object, ...]:
        return () if _is_alone(self.group) else ("not alone",)


class DownInMig(Record, frozen=True):
    """An open incident, filed under its MIG, for the template variable `group_down`."""

    stored_as = "Down"


class LateIncident(Record, frozen=True):
    """An incident from a backlog, waiting to be judged with the rest of it."""

    stored_as = "Late"

    incident: Incident
    group: GroupDown | None = None


class LateBatch(Record, frozen=True):
    """Wakes when the late incidents are to be judged."""

    stored_as = "Gathering"

    limit: datetime


class Incidents(Handler):
    stores = (Reported, DownInMig, LateIncident, LateBatch, FailedHost)
    inputs = (GroupedIncident,)

    def receive(self, memory: Memory, item: GroupedIncident, now: datetime) -> Steps:
        incident = item.incident
        reported, late = memory.get(Reported, incident.id), memory.get(LateIncident, incident.id)
        if (known := reported or late) and not _is_newer(item, known):
            return
        if incident.mig and incident.open:
            memory.put(incident.id, DownInMig(), now + BACKSTOP, parent=_mig_of(incident))
        else:
            memory.drop(DownInMig, incident.id)

        if incident.failed_host:
            self._note_host(memory, incident)

        if reported:
            yield from self._revise(memory, reported, item, now)
        elif item.shared and not late:
            store(memory, Reported(incident, group=item.group), now, self.rules.timing)
        elif late or incident.updated_at - incident.started_at > self.rules.timing.backlog_age:
            batch = memory.get(LateBatch) or LateBatch(now + self.rules.timing.update_every)
            memory.put("", batch, min(now + WAIT_FOR_SHARDS, batch.limit))
            memory.put(incident.id, LateIncident(incident, item.group), now + BACKSTOP)
        elif incident.end_reason is EndReason.MERGED:
            store(
                memory, Reported(incident), now, self.rules.timing
            )  # so that an earlier revision cannot open it
        else:
            lane = PLANNED if incident.planned else LIVE
            yield from self._admit(memory, lane, [Reported(incident, group=item.group)], now)

    def wake(self, memory: Memory, name: str, record: Any, now: datetime) -> Steps:
        if isinstance(record, LateBatch):
            yield from self._admit_late(memory, now)

    def caught_up(self, memory: Memory, now: datetime) -> Steps:
        memory.drop(LateBatch)
        yield from self._admit_late(memory, now)

    def drain(self, memory: Memory, now: datetime) -> Steps:
        yield from self._admit_late(memory, now)

    def standing(self, memory: Memory) -> list[str]:
        return [name for name, each in memory.every(Reported) if each.own and each.incident.open]

    def republish(self, memory: Memory, name: str, now: datetime) -> Steps:
        if reported := memory.get(Reported, name):
            yield from self._own_alert(memory, reported, now)

    def possible(self, failure: Event) -> Iterable[Possible]:
        """Each incident as it opens, and again when overdue if that changes its severity."""
        stop = replace(failure, kind=Kind.TERMINATE)
        notice = replace(failure, kind=Kind.UPCOMING_MAINTENANCE, notice=Notice(PENDING))
        for events in ([failure], [stop], [notice, stop]):
            opened, overdue = foresee(events, self.rules)
            yield AlertKind.INCIDENT, incident_member(opened, ())
            if overdue.severity is not opened.severity:
                yield AlertKind.INCIDENT, incident_member(overdue, ())

    def _note_host(self, memory: Memory, incident: Incident) -> None:
        known = {*_host_failures(memory, incident), HostFailure(incident.started_at, incident.vm.name)}
        latest = sorted(known, key=lambda each: (each.at, each.vm_name))[-_MAX_FAILURES_OF_A_HOST:]
        memory.put(
            _host_of(incident), FailedHost(tuple(latest)), latest[-1].at + self.rules.timing.repeat_window
        )

    def _admit_late(self, memory: Memory, now: datetime) -> Steps:
        """The incidents of a backlog are judged together."""
        waiting = [Reported(late.incident, group=late.group) for _, late in memory.all(LateIncident)]
        waiting.sort(key=lambda each: each.incident.started_at)
        for each in waiting:
            memory.drop(LateIncident, each.incident.id)
            store(memory, each, now, self.rules.timing)
        down = [each for each in waiting if each.incident.open]
        yield from self._admit(memory, LIVE, [each for each in down if not each.incident.planned], now)
        yield from self._admit(memory, PLANNED, [each for each in down if each.incident.planned], now)

        over = [each for each in waiting if each.incident.end_reason not in (None, EndReason.MERGED)]
        yield from self._admit(memory, CATCH_UP, over, now)

    def _admit(self, memory: Memory, lane: str, incidents: Sequence[Reported], now: datetime) -> Steps:
        storms = Storms(self.rules)
        alone, together = storms.split(memory, lane, incidents, now)
        for reported in alone:
            yield from self._own_alert(memory, reported, now, late=lane == CATCH_UP)
        if together:
            yield from storms.join(memory, lane, together, now)

    def _revise(self, memory: Memory, old: Reported, item: GroupedIncident, now: datetime) -> Steps:
        incident = item.incident
        reported = replace(old, incident=incident, group=item.group)
        news = _is_worth_sending(old.incident, incident, self.rules)
        if reported.own:
            # Its alert may be offering to discard data that is now the only copy.
            at_risk = incident.open and incident.local_ssd is LocalSsd.AT_RISK
            needs_alert = news or (at_risk and _is_alone(old.group) and not _is_alone(item.group))
        elif reported.storm:
            needs_alert = incident.open and old.incident.planned and not incident.planned
        else:
            # Its group's planned maintenance has reported it so far.
            needs_alert = not item.shared and (incident.open or needs_attention(old.incident, incident))
        if needs_alert:
            yield from self._own_alert(memory, reported, now)
        else:
            store(memory, reported, now, self.rules.timing)
        if news and reported.storm:
            yield from Storms(self.rules).revise(memory, reported.storm, old.incident, incident, now)

    def _own_alert(self, memory: Memory, reported: Reported, now: datetime, *, late: bool = False) -> Steps:
        incident, revision = reported.incident, next_revision(reported.own_revision, now)
        member, in_mig = (
            member_of(incident, reported.own, late=late),
            memory.count(DownInMig, _mig_of(incident)),
        )
        store(memory, replace(reported, own=member.severities, own_revision=revision), now, self.rules.timing)
        alert = IncidentAlert(
            incident.id, incident.vm.zone, (member,), now, down_in_mig=in_mig, group=reported.group
        )
        if incident.failed_host:
            failures, at = _host_failures(memory, incident), incident.started_at
            together = {each.vm_name for each in failures if abs(each.at - at) <= _TOGETHER}
            earlier = [
                each for each in failures if _TOGETHER < at - each.at <= self.rules.timing.repeat_window
            ]
            alert = replace(
                alert,
                fell_with=tuple(sorted(together - {incident.vm.name})),
                host_failed_before=earlier[-1] if earlier else None,
            )
        yield from publish(memory, alert, reported.own_revision)


def _is_newer(item: GroupedIncident, known: Reported | LateIncident) -> bool:
    """The same revision counts as newer when the group resends it because a second VM has gone down."""
    if item.incident.revision == known.incident.revision:
        return _is_alone(known.group) and not _is_alone(item.group)
    return item.incident.revision > known.incident.revision


def _is_alone(group: GroupDown | None) -> bool:
    return not (group and group.others)


def _host_of(incident: Incident) -> str:
    return f"{incident.vm.project}/{incident.failed_host}"


def _host_failures(memory: Memory, incident: Incident) -> tuple[HostFailure, ...]:
    return (memory.get(FailedHost, _host_of(incident)) or FailedHost(())).failures


def _mig_of(incident: Incident) -> str:
    return f"{incident.vm.project}/{incident.mig}"


def _is_worth_sending(old: Incident, new: Incident, rules: Rules) -> bool:
    """Whether a person would want to be told of a revision."""
    if _reported_facts(old) != _reported_facts(new):
        return True
    if not (new.open and old.deadline and new.deadline):
        return False
    # Each repair that a MIG begins moves the deadline a little.
    slack = rules.timing.restart if new.expects is Expects.MIG_REPAIR else timedelta()
    return abs(new.deadline - old.deadline) > slack


def _reported_facts(incident: Incident) -> tuple[object, ...]:
    return (
        incident.status,
        incident.expects,
        incident.severity,
        incident.local_ssd,
        incident.status is not Status.RECOVERED and incident.end_reason,  # how it came back is no news
        incident.started_again_at,
        incident.planned,
        incident.start_error is None,
        incident.seen_as == REPAIRING,
        bool(incident.same_host),
        incident.policy is None,  # once it is known, the alert may go to another owner
    )
