"""What must not grow: comparing a listing of a large fleet, and `status` on an old folder."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from benchmarks import workload
from benchmarks.replay import timed
from pipeline import steps
from pipeline.core.model.coverage import Coverage
from pipeline.embedded.stage import Round
from pipeline.tables import folder
from pipeline.tables.rows import coverage_row
from tests.support.command import HOSTWATCH
from tests.support.timeline import HOUR, Listed, LiveFlow, at, log, replay

LISTED, VMS, PROJECTS = 20_000, 5_000, 200


def listing(_: Path) -> Iterator[str]:
    """A tenth of the VMs are stopped, and a hundredth under repair. All are in groups."""
    fleet = workload.fleet(LISTED)
    vms = [each for each in fleet if each["kind"] == "compute#instance"]
    for number, each in enumerate(vms):
        each["labels"] = {"ring": f"r{number // 10}"}
        each["status"] = "REPAIRING" if number % 100 == 1 else "RUNNING" if number % 10 else "TERMINATED"
    live = LiveFlow(fleet, "groups: [{by: ring, critical_at: 3}]")
    for second in (0, 300, 600, 900):
        live.fleet.shown = [Listed(second, fleet).listing]
        live.until(at(second))
        began = time.process_time()
        live.flow.run(steps.new_listings(live.fleet, live.rules, {}), Round(at(second - 1), at(second)))
        seconds = time.process_time() - began
        written = sum(
            len(driver.memory.take_changes())
            for stage in live.flow.stages
            for _, driver in stage.take_touched()
        )
        yield f"{len(vms):,} VMs, at {second // 60} min: {seconds:.2f} s of CPU, {written:,} records written"


def status(scratch: Path) -> Iterator[str]:
    for name, write in (
        (f"{VMS:,} VMs", _write_vms),
        (f"{PROJECTS} projects, as 5572b31 wrote them", _write_projects),
    ):
        for days in (7, 365):
            out = scratch / f"{write.__name__}{days}"
            folder.prepare(out)
            write(out, datetime.now(UTC), days)
            size = sum(each.stat().st_size for each in out.iterdir())
            first, later = (timed([HOSTWATCH, "status", f"--from={out}"]) for _ in range(2))
            yield (
                f"{name}, {days} days, {size / 1e6:,.0f} MB: {later[0]:.2f} s, {later[1] / 1e6:.0f} MB"
                f" (never read before: {first[0]:.1f} s, {first[1] / 1e6:.0f} MB)"
            )
            for each in out.glob("*.jsonl"):
                each.unlink()


def _write_vms(out: Path, now: datetime, days: int) -> None:
    """Each day a fifth of the VMs are stopped and started, a fourteenth migrate, and five fail."""
    entries = [log(n, "migrateOnHostMaintenance", f"vm-{n}") for n in range(VMS // 14)]
    entries += [
        log(hour * HOUR + n, verb, f"dev-{n}")
        for n in range(VMS // 5)
        for hour, verb in ((1, "stop"), (9, "start"))
    ]
    entries += [
        log(5 * HOUR + n * 900 + later, verb, f"vm-{n}")
        for n in range(5)
        for later, verb in ((0, "hostError"), (90, "automaticRestart"))
    ]
    tables = replay(entries, until=20 * HOUR).tables
    for day in range(days, 0, -1):
        date = f"{now - timedelta(days=day):%Y-%m-%d}".encode()
        for table, rows in tables.items():
            lines = msgspec.json.Encoder().encode_lines(rows).replace(b"2026-03-03", date)
            for column in (b'event_id":"', b'incident_id":"', b'alert_id":"'):
                lines = lines.replace(column, column + date)
            with (out / f"{table}.jsonl").open("ab") as file:
                file.write(lines)
    folder.append(out, "coverage", [coverage_row(Coverage(now - timedelta(days=days), now, "watch"))])


def _write_projects(out: Path, now: datetime, days: int) -> None:
    names, minute = frozenset(f"company-project-{n}" for n in range(PROJECTS)), timedelta(minutes=1)
    template = coverage_row(Coverage(now, now, "watch", names))
    for day in range(days, 0, -1):
        starts = (now - timedelta(days=day) + n * minute for n in range(1440))
        spans = (coverage_row(Coverage(start, start + minute, "watch")) for start in starts)
        folder.append(out, "coverage", [each | {"project_ids": template["project_ids"]} for each in spans])
