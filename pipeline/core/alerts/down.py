"""Which VMs of one group are down."""

from datetime import datetime

from pipeline.core.model.alerts import GroupDown
from pipeline.core.model.events import Vm
from pipeline.core.model.incidents import Incident
from pipeline.core.model.record import Record
from pipeline.core.state.machine import BACKSTOP
from pipeline.core.state.memory import Memory

_MAX_NAMES = 10
_MAX_DOWN_TO_NAME = 30  # with more down they are only counted, so that a large storm stays fast


class DownVm(Record, frozen=True):
    """Stored under its incident's id."""

    stored_as = "DownVm"

    incident: Incident


class DownPerZone(Record, frozen=True):
    stored_as = "DownPerZone"

    counts: dict[str, int]


def note_incident(memory: Memory, incident: Incident, expiry: datetime) -> None:
    was_down = memory.get(DownVm, incident.id) is not None
    if incident.open:
        memory.put(incident.id, DownVm(incident), expiry)
    else:
        memory.drop(DownVm, incident.id)
    if incident.open != was_down:
        counts = dict((memory.get(DownPerZone) or DownPerZone({})).counts)
        counts[incident.vm.zone] = counts.get(incident.vm.zone, 0) + (1 if incident.open else -1)
        if counts := {zone: count for zone, count in counts.items() if count > 0}:
            memory.put("", DownPerZone(counts), expiry + BACKSTOP)
        else:
            memory.drop(DownPerZone)


def down_vms(memory: Memory) -> list[Incident]:
    """One open incident for each VM, the oldest first. A VM has two while an ending is still on its way."""
    incidents = sorted((each.incident for _, each in memory.all(DownVm)), key=lambda each: each.started_at)
    return list({each.vm.path: each for each in incidents}.values())


def group_down(memory: Memory, vm: Vm) -> GroupDown:
    """How much of the group is down, for the alert about `vm`."""
    count, per_zone = memory.count(DownVm), memory.get(DownPerZone)
    zones = len(per_zone.counts) if per_zone else 0
    if count > _MAX_DOWN_TO_NAME:
        return GroupDown(count, zones, others=count - 1)
    down = down_vms(memory)
    others = [each.vm.name for each in down if each.vm.path != vm.path]
    return GroupDown(len(down), zones, len(others), tuple(others[:_MAX_NAMES]))
