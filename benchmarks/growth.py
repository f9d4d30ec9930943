"""Ten times the events of one VM, through the whole embedded host, must cost at most twelve times as much."""

import time
from collections.abc import Iterator
from itertools import chain, cycle, islice
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec

from pipeline import steps
from pipeline.core.model.record import Record
from pipeline.core.state.stored import change_of
from pipeline.embedded.replay import Replay
from pipeline.sources.files.exports import Chunk
from tests.support.instances import instance
from tests.support.timeline import LiveFlow, as_bytes, fleet_of, log, settings_of

FLEET = [instance("web-1")]
FEW, MANY, ROUNDS = 1_000, 10_000, 3
FLAP = ["hostError", "automaticRestart"]
# The first entries, those that then repeat, and the seconds between two entries.
SHAPES: dict[str, tuple[list[str], list[str], int]] = {
    "a VM that flaps every minute": ([], FLAP, 30),
    "a VM that flaps every two seconds": ([], FLAP, 1),
    "one incident, then stops and starts": (FLAP, ["stop", "start"], 30),
}


def measure(_: Path) -> Iterator[str]:
    _replay([log(0, "hostError")])  # compiles the templates, which would flatter the ratio
    for shape, (first, repeated, apart) in SHAPES.items():
        verbs = islice(chain(first, cycle(repeated)), MANY)
        entries = [log(apart * index, verb) for index, verb in enumerate(verbs)]
        rounds = [(_mean_costs(entries[:FEW], apart), _mean_costs(entries, apart)) for _ in range(ROUNDS)]
        yield f"{shape}, {FEW:,} events and then {MANY:,}, the best of {ROUNDS}:"
        for name in rounds[0][0]:
            few, many = (min(each[size][name] for each in rounds) for size in (0, 1))
            yield f"  {name}: {few:.2f} and {many:.2f}, {many / few:.1f}x"


def _mean_costs(entries: list[dict[str, Any]], apart: int) -> dict[str, float]:
    """A short history is repeated, since one short run can fall within a spell when the machine is fast."""
    runs = [_costs(entries, apart) for _ in range(MANY // len(entries))]
    return {name: fmean(run[name] for run in runs) for name in runs[0]}


def _costs(entries: list[dict[str, Any]], apart: int) -> dict[str, float]:
    start = time.process_time()
    _replay(entries)
    replayed = time.process_time()
    stored = _bytes_stored_live(entries, apart)
    return {
        "replay, CPU seconds": replayed - start,
        "live, CPU seconds": time.process_time() - replayed,
        "live, MB stored": stored / 1e6,
    }


def _replay(entries: list[dict[str, Any]]) -> None:
    run = Replay(fleet_of(FLEET), settings_of(""), _make_rows)
    run.read([Chunk("growth", list(map(as_bytes, entries)), list(range(len(entries))))])
    run.run(flush=True)


def _make_rows(records: list[Record]) -> None:
    steps.make_rows(records, None)


def _bytes_stored_live(entries: list[dict[str, Any]], apart: int) -> int:
    """Encodes what each round changed, as a host that stores its state does."""
    live, sizes = LiveFlow(FLEET), list[int]()

    def store_changes() -> None:
        for memory in (driver.memory for stage in live.flow.stages for driver in stage.drivers.values()):
            changes = [change_of(memory, address) for address in memory.take_changes()]
            sizes.append(len(msgspec.msgpack.encode(changes)))

    live.flow.forget_changes = store_changes  # type: ignore[method-assign]
    for index, entry in enumerate(entries):
        live.gets(apart * index, entry)
        live.played.tables.clear()
    return sum(sizes)
