"""Measures each figure of docs/performance.md beside its baseline: python -m benchmarks [NAME...]"""

import os
import platform
import sys
import tempfile
from pathlib import Path

import tests.conftest  # noqa: F401 - keeps this process, and those that it starts, on loopback
from benchmarks import fleets, growth, live, replay, scale, state

BENCHMARKS = {
    "replay": replay.measure,
    "growth": growth.measure,
    "report": replay.report,
    "latency": live.latency,
    "storm": live.storm,
    "idle": live.idle,
    "listing": scale.listing,
    "status": scale.status,
    "fleets": fleets.measure,
    "state": state.measure,
}

names = sys.argv[1:] or list(BENCHMARKS)
if unknown := set(names) - set(BENCHMARKS):
    sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in names:
    print(f"\n{name}")
    with tempfile.TemporaryDirectory() as scratch:
        for line in BENCHMARKS[name](Path(scratch)):
            print(f"  {line}", flush=True)
