"""A replay with all tables written, beside jq picking the same events out of the same file."""

import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from benchmarks import workload
from tests.support.command import HOSTWATCH

ENTRIES, VMS = 1_000_000, 20_000
JQ = """
select(.protoPayload.methodName | contains("compute.instances."))
| [.timestamp, .protoPayload.methodName, .resource.labels.zone, .protoPayload.resourceName] | @tsv
"""


def measure(scratch: Path) -> Iterator[str]:
    inventory, lines, array = scratch / "vms.json", scratch / "lines.json", scratch / "array.json"
    inventory.write_bytes(msgspec.json.encode(workload.fleet(VMS)))
    yield _small(scratch)
    for name, verbs, exports in (
        ("mixed", workload.MIXED, (lines, array)),
        ("all events, in random order", workload.ALL_EVENTS, (lines,)),
    ):
        events = _write(workload.entries(ENTRIES, VMS, 30 * ENTRIES / 1e6, verbs), lines, array)
        if array not in exports:
            subprocess.run(["shuf", f"--random-source={array}", f"--output={lines}", lines], check=True)
        baseline, _ = timed(["jq", "-r", JQ, str(lines)])
        size = lines.stat().st_size >> 20
        yield f"{name}: {ENTRIES:,} entries, {events:,} events, {size} MiB: jq {baseline:.1f} s"
        for export in exports:
            out = scratch / "out"
            command = [HOSTWATCH, "replay", str(export), f"--inventory={inventory}", f"--out={out}"]
            seconds, peak = timed(command)
            with (out / "events.jsonl").open("rb") as rows:
                assert sum(1 for _ in rows) == events
            shutil.rmtree(out)
            yield f"  as {export.stem}: {seconds:.1f} s, {seconds / baseline:.2f}x jq, {peak / 1e9:.2f} GB"


def _small(scratch: Path) -> str:
    lines, inventory = scratch / "small.json", scratch / "small-vms.json"
    inventory.write_bytes(msgspec.json.encode(workload.fleet(200)))
    _write(workload.entries(1000, 200, 30, workload.ALL_EVENTS), lines, scratch / "array.json")
    replay = [HOSTWATCH, "replay", str(lines), f"--inventory={inventory}", f"--out={scratch / 'small'}"]
    commands = (replay, [sys.executable, "-c", "import apache_beam"])
    ours, beam = (statistics.median(timed(command)[0] for _ in range(3)) for command in commands)
    return f"1,000 events: {ours:.2f} s; importing Beam {beam:.2f} s; {ours / beam:.2f}x"


def report(scratch: Path) -> Iterator[str]:
    lines, out = scratch / "lines.json", scratch / "out"
    _write(workload.entries(100_000, VMS, 30, workload.ALL_EVENTS), lines, scratch / "array.json")
    timed([HOSTWATCH, "replay", str(lines), f"--out={out}"])
    seconds, _ = timed([HOSTWATCH, "report", f"--from={out}"])
    yield f"100,000 events: {seconds:.1f} s, {(out / 'report.html').stat().st_size / 1e6:.1f} MB"


def _write(entries: Iterator[dict[str, Any]], lines: Path, array: Path) -> int:
    events = 0
    with lines.open("wb") as as_lines, array.open("wb") as as_array:
        for index, each in enumerate(map(msgspec.json.encode, entries)):
            as_lines.write(each + b"\n")
            as_array.write((b",\n" if index else b"[\n") + each)
            events += b"ScheduledVMs" not in each
        as_array.write(b"\n]\n")
    return events


def timed(command: list[str]) -> tuple[float, int]:
    """Seconds, and the peak resident bytes of the process and its children added up. Linux only."""
    start, peaks = time.perf_counter(), dict[str, int]()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while True:
            with suppress(OSError):
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                for pid in (str(process.pid), *children):
                    if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                        peaks[pid] = int(peak[1]) * 1024
            with suppress(subprocess.TimeoutExpired):
                assert process.wait(0.05) == 0, command
                return time.perf_counter() - start, sum(peaks.values())
