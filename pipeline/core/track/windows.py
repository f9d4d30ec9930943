"""Counts each zone's events by window of entry time. The counts add up in any order and grouping."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from hashlib import blake2b
from typing import Any, ClassVar

from pipeline.core.config.schema import Timing
from pipeline.core.model.events import Event
from pipeline.core.model.record import Record
from pipeline.core.state.machine import Machine, Steps
from pipeline.core.state.memory import Memory
from pipeline.core.times import period_of

# Events by kind, and a hash of each distinct VM. Plain types, which Beam codes without pickling.
Tally = tuple[dict[str, int], set[int]]


class ZoneWindow(Record, frozen=True):
    stored_as = "ZoneWindow"

    zone: str
    start: datetime
    end: datetime
    counts: dict[str, int]
    vms: set[int]


def count_per_zone(records: Iterable[Record], length: timedelta) -> list[ZoneWindow]:
    """Counts the events among `records` by zone and window. These are partial counts, for `add_up`."""
    found: dict[tuple[str, datetime], ZoneWindow] = {}
    start = end = None
    for event in records:
        if not isinstance(event, Event):
            continue
        if not (start and end and start <= event.time < end):
            start, end = period_of(event.time, length)
        vm, kind = event.vm, str(event.kind)
        if not (part := found.get((vm.zone, start))):
            part = found[vm.zone, start] = ZoneWindow(vm.zone, start, end, {}, set())
        part.counts[kind] = part.counts.get(kind, 0) + 1
        part.vms.add(_vm_hash(vm.path))
    return list(found.values())


def add_up(parts: Iterable[Tally]) -> Tally:
    counts: dict[str, int] = {}
    vms: set[int] = set()
    for part_counts, part_vms in parts:
        for kind, number in part_counts.items():
            counts[kind] = counts.get(kind, 0) + number
        vms |= part_vms
    return counts, vms


@dataclass(frozen=True)
class WindowTotals(Machine):
    """Keeps each window's total for the embedded host. In the job, Beam's own windows do this."""

    timing: Timing

    name: ClassVar[str] = "window"
    inputs: ClassVar[Any] = ZoneWindow
    stores: ClassVar[tuple[type[Record], ...]] = (ZoneWindow,)

    def key(self, item: ZoneWindow) -> str:
        return item.zone

    def arrival(self, item: ZoneWindow) -> tuple[datetime, Any]:
        return item.start, item.zone

    def receive(self, memory: Memory, item: ZoneWindow, now: datetime) -> Steps:
        name = item.start.isoformat()
        if old := memory.get(ZoneWindow, name):
            total = add_up([(old.counts, old.vms), (item.counts, item.vms)])
            item = ZoneWindow(item.zone, item.start, item.end, *total)
        memory.put(name, item, item.end + self.timing.late_limit + self.timing.window)
        yield item


@lru_cache(maxsize=1 << 16)
def _vm_hash(path: str) -> int:
    return int.from_bytes(blake2b(path.encode(), digest_size=7).digest())
