"""Turns a zone's incidents into alerts: one each while they are few, and one storm when they are many.

- An incident has an alert of its own, a place in one storm, or both. Once it has either, it keeps it.
  The exception is a stop that its group's planned maintenance reports, which needs neither.
- A storm opens when `storm.vms` VMs fail within `storm.within`. It takes in every incident until it resolves,
  or no further VM has failed for `storm.quiet`.
- Planned stops never count toward a storm of failures. Those that no group has gathered make their own.
- Incidents from a backlog are judged together. Those that are already over share one catch-up storm.
- Whoever was told of an alert is told how it ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from pipeline.core.alerts.groups import GroupedIncident
from pipeline.core.alerts.planned import needs_attention
from pipeline.core.alerts.updates import UpdateTimer, mark_sent, next_routine_update, schedule_update
from pipeline.core.config.schema import Rules
from pipeline.core.model.alerts import (
    Alert,
    GroupDown,
    Member,
    incident_member,
    look_again,
    next_revision,
    raised,
    without_merged,
)
from pipeline.core.model.events import Severity
from pipeline.core.model.incidents import EndReason, Expects, Incident, LocalSsd
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import BACKSTOP, Steps
from pipeline.core.state.memory import Memory

# The tracker's shards release a backlog one by one. Late incidents wait this long for those of the others.
_WAIT_FOR_SHARDS = timedelta(seconds=5)
# A lane is a sort of storm. A zone can have one storm open in each.
_LIVE, _CATCH_UP, _PLANNED = "live", "catch-up", "planned"


class Reported(Record, frozen=True):
    """Where an incident is reported: in an alert of its own, in a storm, or in both."""

    stored_as = "Told"

    incident: Incident
    own: tuple[Severity, ...] = ()  # the severities that its own alert has had
    own_revision: int = 0
    storm: str | None = None
    in_storm: tuple[Severity, ...] = ()  # the severities that it has had in the storm
    group: GroupDown | None = None


class DownInMig(Record, frozen=True):
    """An open incident, filed under its MIG, for the template variable `group_down`."""

    stored_as = "Down"


class RecentIncident(Record, frozen=True):
    """A VM's latest incident, if it is recent and in no storm yet."""

    stored_as = "Opening"

    started_at: datetime
    vm: str
    incident_id: str = ""  # version 1 stored the record under this id instead


class StormVm(Record, frozen=True):
    """A VM that joined a storm lately. If it fails again, that does not keep the storm open any longer."""

    stored_as = "StormVm"


class OpenStorm(Record, frozen=True):
    """The storm that a lane's new incidents join."""

    stored_as = "Joinable"

    storm: str


class LateIncident(Record, frozen=True):
    """An incident from a backlog, waiting to be judged with the rest of it."""

    stored_as = "Late"

    incident: Incident
    group: GroupDown | None = None


class LateBatch(Record, frozen=True):
    """Wakes when the late incidents are to be judged."""

    stored_as = "Gathering"

    limit: datetime


@dataclass(frozen=True)
class Storms:
    rules: Rules

    def receive(self, memory: Memory, item: GroupedIncident, now: datetime) -> Steps:
        incident = item.incident
        reported, late = memory.get(Reported, incident.id), memory.get(LateIncident, incident.id)
        if (known := reported or late) and not _is_newer(item, known):
            return
        if incident.mig and incident.open:
            memory.put(incident.id, DownInMig(), now + BACKSTOP, parent=_mig_of(incident))
        else:
            memory.drop(DownInMig, incident.id)

        if reported:
            yield from self._revise(memory, reported, item, now)
        elif item.shared and not late:
            self._store(memory, Reported(incident, group=item.group), now)
        elif late or incident.updated_at - incident.started_at > self.rules.timing.backlog_age:
            batch = memory.get(LateBatch) or LateBatch(now + self.rules.timing.update_every)
            memory.put("", batch, min(now + _WAIT_FOR_SHARDS, batch.limit))
            memory.put(incident.id, LateIncident(incident, item.group), now + BACKSTOP)
        elif incident.end_reason is EndReason.MERGED:
            self._store(memory, Reported(incident), now)  # so that an earlier revision cannot open it
        else:
            lane = _PLANNED if incident.planned else _LIVE
            yield from self._admit(memory, lane, [Reported(incident, group=item.group)], now)

    def admit_late(self, memory: Memory, now: datetime) -> Steps:
        waiting = [Reported(late.incident, group=late.group) for _, late in memory.all(LateIncident)]
        waiting.sort(key=lambda each: each.incident.started_at)
        for each in waiting:
            memory.drop(LateIncident, each.incident.id)
            self._store(memory, each, now)
        down = [each for each in waiting if each.incident.open]
        yield from self._admit(memory, _LIVE, [each for each in down if not each.incident.planned], now)
        yield from self._admit(memory, _PLANNED, [each for each in down if each.incident.planned], now)

        over = [each for each in waiting if each.incident.end_reason not in (None, EndReason.MERGED)]
        if over and (memory.get(OpenStorm, _CATCH_UP) or len(over) >= self.rules.storm.vms):
            yield from self._join(memory, _CATCH_UP, over, now)
        else:
            for each in over:
                yield self._own_alert(memory, each, now, late=True)

    def update(self, memory: Memory, storm_id: str, storm: UpdateTimer, now: datetime) -> Steps:
        reported = [each for _, each in memory.all(Reported, storm_id)]
        crashed = {each.incident.vm.path for each in reported if _is_host_error(each.incident)}
        critical = len(crashed) >= self.rules.storm.vms and not storm.catch_up
        members = []
        for each in reported:
            member = _member(each.incident, each.in_storm, late=storm.catch_up)
            if critical and member.severity is not Severity.CRITICAL:
                member = replace(member, severities=raised(each.in_storm, Severity.CRITICAL))
            if member.severities != each.in_storm:
                self._store(memory, replace(each, in_storm=member.severities), now)
            members.append(member)
        members = without_merged(members)
        if firing := not all(member.over for member in members):
            wake = look_again(min(member.at for member in members), now)
        else:
            # Kept while late evidence can still revise one of its incidents.
            wake = now + self.rules.timing.late_limit + self.rules.storm.quiet
            if memory.get(OpenStorm, _LIVE) == OpenStorm(storm_id):
                memory.drop(OpenStorm, _LIVE)
        revision = mark_sent(memory, storm_id, storm, now, wake, firing=firing)
        if members:
            alert = Alert(storm_id, revision, AlertKind.STORM, members[0].vm.zone, now, tuple(members))
            yield replace(alert, catch_up=storm.catch_up, planned=storm.planned)

    def forget(self, memory: Memory, storm_id: str) -> None:
        for name, _ in memory.all(Reported, storm_id):
            memory.drop(Reported, name)

    def _admit(self, memory: Memory, lane: str, incidents: Sequence[Reported], now: datetime) -> Steps:
        """Puts new incidents in a storm, or gives each its own alert. They come in order of their start."""
        if not incidents:
            return
        if memory.get(OpenStorm, lane):
            yield from self._join(memory, lane, incidents, now)
            return
        parent = "" if lane == _LIVE else lane  # version 1 filed the live lane's records under no parent
        for incident in (each.incident for each in incidents):
            # Only a VM's latest counts, so that one which keeps failing leaves one record.
            path = incident.vm.path
            if not (last := memory.get(RecentIncident, path)) or last.started_at <= incident.started_at:
                expiry = now + self.rules.storm.within + self.rules.storm.quiet
                memory.put(path, RecentIncident(incident.started_at, path, incident.id), expiry, parent)

        newcomers, members = {each.incident.id: each for each in incidents}, []
        for name, recent in self._first_members(memory.all(RecentIncident, parent)):
            memory.drop(RecentIncident, name)
            incident_id = recent.incident_id or name
            if reported := newcomers.pop(incident_id, None) or memory.get(Reported, incident_id):
                members.append(reported)
        for reported in newcomers.values():
            yield self._own_alert(memory, reported, now)
        if members:
            yield from self._join(memory, lane, members, now)

    def _first_members(self, recent: list[tuple[str, RecentIncident]]) -> list[tuple[str, RecentIncident]]:
        """The incidents of the first span of `storm.within` that has enough VMs, and all that came later."""
        recent = sorted(recent, key=lambda each: (each[1].started_at, each[1].incident_id or each[0]))
        for first, (_, first_one) in enumerate(recent):
            vms = set()
            for index in range(first, len(recent)):
                if recent[index][1].started_at - first_one.started_at > self.rules.storm.within:
                    break
                vms.add(recent[index][1].vm)
                if len(vms) >= self.rules.storm.vms:
                    return recent[first:]
        return []

    def _join(self, memory: Memory, lane: str, members: Sequence[Reported], now: datetime) -> Steps:
        existing, quiet_at = memory.get(OpenStorm, lane), now + self.rules.storm.quiet
        storm_id = existing.storm if existing else stable_id("storm", lane, members[0].incident.id)
        for reported in members:
            path = reported.incident.vm.path
            if not existing or not memory.get(StormVm, path):
                memory.put(lane, OpenStorm(storm_id), quiet_at)
            memory.put(path, StormVm(), quiet_at)
            self._store(memory, replace(reported, storm=storm_id), now)
        timer = UpdateTimer(AlertKind.STORM, catch_up=lane == _CATCH_UP, planned=lane == _PLANNED)
        urgent = any(needs_attention(None, each.incident) for each in members)
        yield from self._update_when_due(
            memory, storm_id, memory.get(UpdateTimer, storm_id) or timer, now, urgent
        )

    def _update_when_due(
        self, memory: Memory, storm_id: str, timer: UpdateTimer, now: datetime, urgent: bool
    ) -> Steps:
        timing, earliest = self.rules.timing, now
        if timer.planned and not urgent:
            # Any change may be the one that resolves the storm, so none waits longer than `storm.quiet`.
            earliest = min(next_routine_update(timer, now, timing), now + self.rules.storm.quiet)
        if due := schedule_update(memory, storm_id, timer, now, timing, earliest):
            yield from self.update(memory, storm_id, due, now)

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
            yield self._own_alert(memory, reported, now)
        else:
            self._store(memory, reported, now)
        if news and reported.storm:
            timer = memory.get(UpdateTimer, reported.storm) or UpdateTimer(AlertKind.STORM)
            urgent = needs_attention(old.incident, incident)
            yield from self._update_when_due(memory, reported.storm, timer, now, urgent)

    def _own_alert(self, memory: Memory, reported: Reported, now: datetime, *, late: bool = False) -> Alert:
        incident, revision = reported.incident, next_revision(reported.own_revision, now)
        member = _member(incident, reported.own, late=late)
        self._store(memory, replace(reported, own=member.severities, own_revision=revision), now)
        alert = Alert(incident.id, revision, AlertKind.INCIDENT, incident.vm.zone, now, (member,))
        return replace(alert, group_down=memory.count(DownInMig, _mig_of(incident)), group=reported.group)

    def _store(self, memory: Memory, reported: Reported, now: datetime) -> None:
        keep = (
            BACKSTOP
            if reported.incident.open or reported.storm
            else self.rules.timing.late_limit + _WAIT_FOR_SHARDS
        )
        memory.put(reported.incident.id, reported, now + keep, parent=reported.storm or "")


def _member(incident: Incident, had: tuple[Severity, ...], *, late: bool) -> Member:
    member = incident_member(incident, had)
    # An incident that had ended before we read it should page nobody, unless data was lost.
    harmless = late and member.over and incident.local_ssd is not LocalSsd.LOST
    if harmless and member.severity is Severity.CRITICAL:
        return replace(member, severities=raised(had, Severity.WARNING))
    return member


def _is_newer(item: GroupedIncident, known: Reported | LateIncident) -> bool:
    """The same revision counts as newer when the group resends it because a second VM has gone down."""
    if item.incident.revision == known.incident.revision:
        return _is_alone(known.group) and not _is_alone(item.group)
    return item.incident.revision > known.incident.revision


def _is_alone(group: GroupDown | None) -> bool:
    return not (group and group.others)


def _is_host_error(incident: Incident) -> bool:
    return incident.cause is Kind.HOST_ERROR and incident.end_reason is not EndReason.MERGED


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
        incident.end_reason,
        incident.started_again_at,
        incident.planned,
        incident.start_error is None,
        incident.policy is None,  # once it is known, the alert may go to another owner
    )
