"""The embedded host on a simulated wall clock: how its state grows, and what an event costs."""

import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchmarks import workload
from tests.support.timeline import DAY, LiveFlow, seconds

VMS, PER_DAY, DAYS = 2000, 2000, 90


def measure(_: Path) -> Iterator[str]:
    flow, day, spent = LiveFlow(workload.fleet(VMS)), 0, 0.0
    for entry in workload.entries(PER_DAY * DAYS + 1, VMS, DAYS + 1 / PER_DAY, workload.ALL_EVENTS):
        now, data = seconds(entry["timestamp"]), msgspec.json.encode(entry)
        start = time.process_time()
        flow.gets(now, data)
        spent += time.process_time() - start
        flow.played.tables.clear()
        if round(now) // DAY > day:
            day += 1
            if day in (1, 7, 15, 30, 45, 60, 75, 90):
                cells = [item for memory in flow.played.memories.values() for item in memory.cells.items()]
                yield f"day {day}: {len(cells):,} records, {len(msgspec.msgpack.encode(cells)) / 1e6:.2f} MB"
    yield f"{VMS:,} VMs, {PER_DAY:,} events a day; {1e6 * spent / PER_DAY / DAYS:.0f} µs of CPU an event"
