"""The machine that keeps what is down now, and the GPU time lost, for `watch` and its `/metrics`."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, ClassVar

from msgspec.structs import replace

from pipeline.core.model.events import Event
from pipeline.core.model.incidents import EndReason, Incident, Status
from pipeline.core.model.kinds import RETURNS
from pipeline.core.model.record import Record
from pipeline.core.parse.methods import creates_vm
from pipeline.core.rules.gpu_downtime import GpuOutage, VmStart, is_removed_node, with_replacements
from pipeline.core.rules.platform import platform_of
from pipeline.core.state.machine import BACKSTOP, Machine, Steps
from pipeline.core.state.memory import Memory

_SETTLED_AFTER = timedelta(hours=2)
_STARTS_KEPT = timedelta(days=8)  # as long as an outage that they may end
_COUNTED_FOR = timedelta(days=14)


class OpenIncident(Record, frozen=True):
    stored_as = "OpenIncident"

    project: str
    zone: str
    group: str
    status: Status


class GpuSeconds(Record, frozen=True):
    """Of a group's outages that no longer count."""

    stored_as = "GpuSeconds"

    project: str
    group: str
    seconds: float


class CountedOutage(Record, frozen=True):
    """Under its incident's id, so that a later revision is not counted again."""

    stored_as = "CountedOutage"


@dataclass(frozen=True)
class OpenIncidents(Machine):
    name: ClassVar[str] = "open"
    inputs: ClassVar[Any] = Incident | Event
    stores: ClassVar[tuple[type[Record], ...]] = (OpenIncident, GpuOutage, GpuSeconds, CountedOutage, VmStart)

    def wants(self, item: Record) -> bool:
        return isinstance(item, Incident) or (isinstance(item, Event) and item.kind in RETURNS)

    def key(self, item: Record) -> str:
        return ""

    def arrival(self, item: Record) -> tuple[datetime, Any]:
        raise NotImplementedError("a replay has no metrics")

    def receive(self, memory: Memory, item: Incident | Event, now: datetime) -> Steps:
        if isinstance(item, Incident):
            self._incident(memory, item, now)
        elif not item.policy or item.policy.gpus:
            # Kept for a while even with no outage, since a backlog holds back the incident that it ends.
            memory.put(item.id, VmStart(item.vm, item.time, creates_vm(item.method)), now + _SETTLED_AFTER)
        yield from ()

    def wake(self, memory: Memory, name: str, record: Record, now: datetime) -> Steps:
        if isinstance(record, VmStart) and memory.count(GpuOutage) and now < record.time + _STARTS_KEPT:
            memory.put(name, record, record.time + _STARTS_KEPT)
        elif isinstance(record, GpuOutage):
            memory.put(name, record, now)  # a start ends one outage only, so all are judged together
            [record] = (each for each in gpu_outages(memory) if each.incident_id == name)
            memory.drop(GpuOutage, name)
            key = f"{record.vm.project}/{record.group}"
            before = memory.get(GpuSeconds, key) or GpuSeconds(record.vm.project, record.group, 0)
            seconds = before.seconds + record.gpu_seconds(record.started_at, now)
            memory.put(key, replace(before, seconds=seconds), now + BACKSTOP)
            memory.put(name, CountedOutage(), now + _COUNTED_FOR)
        yield from ()

    def _incident(self, memory: Memory, item: Incident, now: datetime) -> None:
        group = item.policy.group.name if item.policy and item.policy.group else item.mig or ""
        if item.open:
            memory.put(
                item.id, OpenIncident(item.vm.project, item.vm.zone, group, item.status), now + BACKSTOP
            )
        else:
            memory.drop(OpenIncident, item.id)
        if item.end_reason is EndReason.MERGED:
            memory.drop(GpuOutage, item.id)
        elif item.policy and item.policy.gpus and not (item.simulated or memory.get(CountedOutage, item.id)):
            removed = is_removed_node(platform_of(item.vm, item.policy), item.end_reason)
            outage = GpuOutage(
                item.id, item.vm, item.policy.gpus, item.started_at, item.ended_at, removed, group
            )
            _store(memory, outage, now)


def gpu_outages(memory: Memory) -> list[GpuOutage]:
    starts = (each for _, each in memory.all(VmStart))
    return with_replacements((each for _, each in memory.all(GpuOutage)), starts)


def _store(memory: Memory, outage: GpuOutage, now: datetime) -> None:
    until = outage.counts_until
    memory.put(outage.incident_id, outage, max(until, now) + _SETTLED_AFTER if until else now + BACKSTOP)
