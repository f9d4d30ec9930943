"""One alert for a zone in which many VMs fail together.

- A storm opens when `storm.vms` VMs fail within `storm.within`. It takes in every incident until it resolves,
  or no further VM has failed for `storm.quiet`.
- Planned stops never count toward a storm of failures. Those that no group has gathered make their own.
- Incidents from a backlog that are already over share one catch-up storm.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from pipeline.core.alerts.kinds.planned import PlannedAlert, needs_attention
from pipeline.core.alerts.lifecycle import (
    Possible,
    SharedHandler,
    UpdateTimer,
)
from pipeline.core.alerts.reported import Reported, member_of, store
from pipeline.core.model.alerts import (
    Alert,
    event_member,
    raised,
    without_merged,
)
from pipeline.core.model.events import Event, Severity
from pipeline.core.model.incidents import EndReason, Incident
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import Steps
from pipeline.core.state.memory import Memory

# A lane is a sort of storm. A zone can have one storm open in each.
LIVE, CATCH_UP, PLANNED = "live", "catch-up", "planned"


class StormAlert(Alert, frozen=True, kw_only=True):
    kind = AlertKind.STORM
    template = "storm"

    catch_up: bool = False  # it was over before hostwatch heard of it


class RecentIncident(Record, frozen=True):
    """A VM's latest incident, if it is recent and in no storm yet."""

    stored_as = "Opening"

    started_at: datetime
    vm: str
    incident_id: str


class StormVm(Record, frozen=True):
    """A VM that joined a storm lately. If it fails again, that does not keep the storm open any longer."""

    stored_as = "StormVm"


class OpenStorm(Record, frozen=True):
    """The storm that a lane's new incidents join."""

    stored_as = "Joinable"

    storm: str


class Storms(SharedHandler):
    timer_kind = AlertKind.STORM
    stores = (RecentIncident, OpenStorm, StormVm)

    def split(
        self, memory: Memory, lane: str, incidents: Sequence[Reported], now: datetime
    ) -> tuple[Sequence[Reported], Sequence[Reported]]:
        """Takes new incidents in order of their start. Gives those that stay alone, and those to `join`."""
        if not incidents or memory.get(OpenStorm, lane):
            return (), incidents
        if lane == CATCH_UP:
            return ((), incidents) if len(incidents) >= self.rules.storm.vms else (incidents, ())
        for incident in (each.incident for each in incidents):
            # Only a VM's latest counts, so that one which keeps failing leaves one record.
            path = incident.vm.path
            if not (last := memory.get(RecentIncident, path)) or last.started_at <= incident.started_at:
                expiry = now + self.rules.storm.within + self.rules.storm.quiet
                memory.put(path, RecentIncident(incident.started_at, path, incident.id), expiry, lane)

        newcomers, members = {each.incident.id: each for each in incidents}, []
        for name, recent in self._first_members(memory.all(RecentIncident, lane)):
            memory.drop(RecentIncident, name)
            if reported := newcomers.pop(recent.incident_id, None) or memory.get(
                Reported, recent.incident_id
            ):
                members.append(reported)
        return list(newcomers.values()), members

    def join(self, memory: Memory, lane: str, members: Sequence[Reported], now: datetime) -> Steps:
        existing, quiet_at = memory.get(OpenStorm, lane), now + self.rules.storm.quiet
        # Named by the time, and not by which of several simultaneous entries came first.
        first = min((each.incident for each in members), key=lambda each: each.started_at)
        storm_id = existing.storm if existing else stable_id("storm", lane, first.vm.zone, first.started_at)
        for reported in members:
            path = reported.incident.vm.path
            if not existing or not memory.get(StormVm, path):
                memory.put(lane, OpenStorm(storm_id), quiet_at)
            memory.put(path, StormVm(), quiet_at)
            store(memory, replace(reported, storm=storm_id), now, self.rules.timing)
        timer = UpdateTimer(AlertKind.STORM, catch_up=lane == CATCH_UP, planned=lane == PLANNED)
        urgent = any(needs_attention(None, each.incident) for each in members)
        yield from self._paced(memory, storm_id, memory.get(UpdateTimer, storm_id) or timer, now, urgent)

    def revise(self, memory: Memory, storm_id: str, old: Incident, new: Incident, now: datetime) -> Steps:
        yield from self._paced(memory, storm_id, self.timer(memory, storm_id), now, needs_attention(old, new))

    def compose(self, memory: Memory, alert_id: str, timer: UpdateTimer, now: datetime) -> Alert | None:
        reported = [each for _, each in memory.all(Reported, alert_id)]
        crashed = {each.incident.vm.path for each in reported if _is_host_error(each.incident)}
        critical = len(crashed) >= self.rules.storm.vms and not timer.catch_up
        members = []
        for each in reported:
            member = member_of(each.incident, each.in_storm, late=timer.catch_up)
            if critical and member.severity is not Severity.CRITICAL:
                member = replace(member, severities=raised(each.in_storm, Severity.CRITICAL))
            if member.severities != each.in_storm:
                store(memory, replace(each, in_storm=member.severities), now, self.rules.timing)
            members.append(member)
        members = without_merged(members)
        if not members:
            return None
        if timer.planned:
            return PlannedAlert(alert_id, members[0].vm.zone, tuple(members), now)
        return StormAlert(alert_id, members[0].vm.zone, tuple(members), now, catch_up=timer.catch_up)

    def end(self, memory: Memory, alert_id: str, now: datetime) -> None:
        """It takes no new incident, but is kept while late evidence can still revise one of its own."""
        keep = self.rules.timing.late_limit + self.rules.storm.quiet
        memory.put(alert_id, self.timer(memory, alert_id), now + keep)
        if memory.get(OpenStorm, LIVE) == OpenStorm(alert_id):
            memory.drop(OpenStorm, LIVE)

    def wake(self, memory: Memory, name: str, record: Any, now: datetime) -> Steps:
        if isinstance(record, UpdateTimer) and not (record.changed or record.firing):
            for incident_id, _ in memory.all(Reported, name):
                memory.drop(Reported, incident_id)
        else:
            yield from super().wake(memory, name, record, now)

    def possible(self, failure: Event) -> Iterable[Possible]:
        yield AlertKind.STORM, event_member(failure, Severity.CRITICAL)

    def _paced(self, memory: Memory, storm_id: str, timer: UpdateTimer, now: datetime, urgent: bool) -> Steps:
        earliest = now
        if timer.planned and not urgent:
            # Any change may be the one that resolves the storm, so none waits longer than `storm.quiet`.
            earliest = min(self.next_routine_update(timer, now), now + self.rules.storm.quiet)
        yield from self.changed(memory, storm_id, timer, now, earliest)

    def _first_members(self, recent: list[tuple[str, RecentIncident]]) -> list[tuple[str, RecentIncident]]:
        """The incidents of the first span of `storm.within` that has enough VMs, and all that came later."""
        recent = sorted(recent, key=lambda each: (each[1].started_at, each[1].incident_id))
        for first, (_, first_one) in enumerate(recent):
            vms = set()
            for index in range(first, len(recent)):
                if recent[index][1].started_at - first_one.started_at > self.rules.storm.within:
                    break
                vms.add(recent[index][1].vm)
                if len(vms) >= self.rules.storm.vms:
                    return recent[first:]
        return []


def _is_host_error(incident: Incident) -> bool:
    return incident.cause is Kind.HOST_ERROR and incident.end_reason is not EndReason.MERGED
