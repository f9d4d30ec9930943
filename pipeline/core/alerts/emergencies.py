"""A group's own alert: critical while `critical_at` of its VMs are down, for whatever reason."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from pipeline.core.alerts.down import DownVm, down_vms
from pipeline.core.alerts.updates import UpdateTimer, mark_sent, schedule_update
from pipeline.core.config.schema import Rules
from pipeline.core.model.alerts import Alert, GroupDown, incident_member, look_again, without_merged
from pipeline.core.model.events import Severity
from pipeline.core.model.incidents import EndReason, Incident
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import BACKSTOP, Steps
from pipeline.core.state.memory import Memory

_MERGE_WAIT = timedelta(seconds=5)


class Emergency(Record, frozen=True):
    stored_as = "Emergency"

    alert_id: str
    critical_at: int
    zone: str  # of the VM that set it off


class EndedInEmergency(Record, frozen=True):
    """A VM that was down in this emergency. It stays in the alert, so that its owner hears the end."""

    stored_as = "EndedInEmergency"

    incident: Incident


@dataclass(frozen=True)
class Emergencies:
    rules: Rules

    def receive(self, memory: Memory, incident: Incident, now: datetime, *, joined: bool) -> Steps:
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
        timer = memory.get(UpdateTimer, emergency.alert_id) or UpdateTimer(AlertKind.GROUP)
        # After a merge the VM is still down, so wait for the surviving incident, which arrives next.
        earliest = now + _MERGE_WAIT if incident.end_reason is EndReason.MERGED else now
        if due := schedule_update(memory, emergency.alert_id, timer, now, self.rules.timing, earliest):
            yield from self.update(memory, emergency.alert_id, due, now)

    def update(self, memory: Memory, alert_id: str, timer: UpdateTimer, now: datetime) -> Steps:
        if not (emergency := memory.get(Emergency)):
            return
        down, ended = down_vms(memory), memory.all(EndedInEmergency)
        firing = len(down) >= emergency.critical_at
        latest = {path: each.incident for path, each in ended} | {each.vm.path: each for each in down}
        members = without_merged([incident_member(each, (Severity.CRITICAL,)) for each in latest.values()])
        wake = look_again(min(member.at for member in members), now)
        revision = mark_sent(memory, alert_id, timer, now, wake, firing=firing)
        if not firing:
            members = [replace(member, over=True) for member in members]
            memory.drop(UpdateTimer, alert_id)
            memory.drop(Emergency)
            for path, _ in ended:
                memory.drop(EndedInEmergency, path)
        count = GroupDown(len(down), len({each.vm.zone for each in down}), critical_at=emergency.critical_at)
        yield Alert(alert_id, revision, AlertKind.GROUP, emergency.zone, now, tuple(members), group=count)
