"""A group's own alert: critical while `critical_at` of its VMs are down, for whatever reason."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from pipeline.core.alerts.down import DownVm, down_vms
from pipeline.core.alerts.lifecycle import (
    Possible,
    SharedHandler,
    UpdateTimer,
)
from pipeline.core.model.alerts import Alert, GroupDown, Member, event_member, incident_member, without_merged
from pipeline.core.model.events import Event, Severity
from pipeline.core.model.incidents import EndReason, Incident
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import BACKSTOP, Steps
from pipeline.core.state.memory import Memory

_MERGE_WAIT = timedelta(seconds=5)


class GroupAlert(Alert, frozen=True, kw_only=True):
    kind = AlertKind.GROUP
    template = "group"

    group: GroupDown

    def alarms(self, members: Sequence[Member]) -> int:
        return Alert.alarms(self, members) + len(members)  # each further VM is a turn for the worse

    def other_news(self, firing: bool) -> tuple[object, ...]:
        return (self.group.vms,)


class Emergency(Record, frozen=True):
    stored_as = "Emergency"

    alert_id: str
    critical_at: int
    zone: str  # of the VM that set it off


class EndedInEmergency(Record, frozen=True):
    """A VM that was down in this emergency. It stays in the alert, so that its owner hears the end."""

    stored_as = "EndedInEmergency"

    incident: Incident


class Emergencies(SharedHandler):
    timer_kind = AlertKind.GROUP
    stores = (Emergency, EndedInEmergency)

    def note(self, memory: Memory, incident: Incident, now: datetime, *, joined: bool) -> Steps:
        """Takes an incident that is open or has just ended. `joined` says that it was not down before.

        Call `note_incident` first, so that the count of VMs down includes it.
        """
        emergency = memory.get(Emergency)
        if not emergency:
            critical_at = incident.policy and incident.policy.group and incident.policy.group.critical_at
            if not (joined and critical_at and memory.count(DownVm) >= critical_at):
                return
            # The count above is quick, but counts a VM with two open incidents twice.
            if len(down_vms(memory)) < critical_at:
                return
            emergency = Emergency(stable_id("group", incident.id), critical_at, incident.vm.zone)
            memory.put("", emergency, now + BACKSTOP)
        if not incident.open:
            memory.put(incident.vm.path, EndedInEmergency(incident), now + BACKSTOP)
        # After a merge the VM is still down, so wait for the surviving incident, which arrives next.
        earliest = now + _MERGE_WAIT if incident.end_reason is EndReason.MERGED else now
        yield from self.changed(
            memory, emergency.alert_id, self.timer(memory, emergency.alert_id), now, earliest
        )

    def compose(self, memory: Memory, alert_id: str, timer: UpdateTimer, now: datetime) -> Alert | None:
        if not (emergency := memory.get(Emergency)):
            return None
        down, ended = down_vms(memory), memory.all(EndedInEmergency)
        latest = {path: each.incident for path, each in ended} | {each.vm.path: each for each in down}
        members = without_merged([incident_member(each, (Severity.CRITICAL,)) for each in latest.values()])
        if len(down) < emergency.critical_at:
            members = [replace(member, over=True) for member in members]
        count = GroupDown(len(down), len({each.vm.zone for each in down}), critical_at=emergency.critical_at)
        return GroupAlert(alert_id, emergency.zone, tuple(members), now, group=count)

    def end(self, memory: Memory, alert_id: str, now: datetime) -> None:
        super().end(memory, alert_id, now)
        memory.drop(Emergency)
        for path, _ in memory.all(EndedInEmergency):
            memory.drop(EndedInEmergency, path)

    def possible(self, failure: Event) -> Iterable[Possible]:
        if failure.policy and failure.policy.group and failure.policy.group.critical_at:
            yield AlertKind.GROUP, event_member(failure, Severity.CRITICAL)
