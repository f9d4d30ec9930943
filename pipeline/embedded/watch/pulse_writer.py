"""Writes watch.json when it changes. From it, `status` learns what the tables cannot show."""

from contextlib import suppress
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.core.errors import InputError
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.tables.pulse import LOST, Pulse, read_pulse, table_sizes, write_pulse

_RUNS_KEPT = 6


class News(NamedTuple):
    """Fields of the `Pulse`."""

    errors: dict[str, str]
    problems: tuple[str, ...]
    caveats: tuple[str, ...]
    open_incidents: int


class PulseWriter:
    def __init__(self, out: Path, every: timedelta | None, now: datetime) -> None:
        """With no `every`, this is one of the runs of a cron job."""
        self._out, self._pulse = out, Pulse(now)
        with suppress(InputError):
            self._pulse = read_pulse(out) or self._pulse
        runs = () if every else (*self._pulse.runs, now)[-_RUNS_KEPT:]
        gaps = [(later - earlier).total_seconds() for earlier, later in pairwise(runs)]
        # The lower median, so that one long stop does not pass for the job's rhythm.
        gap = every.total_seconds() if every else median_low(gaps) if len(gaps) > 1 else None
        self._pulse = replace(self._pulse, once=not every, runs=runs, run_gap_seconds=gap)
        self._sizes = self._pulse.table_bytes
        self._written: object = None

    def shrunken_tables(self) -> list[str]:
        """Tables only grow, so one that is smaller than when it was last written to has lost rows."""
        before, self._sizes = self._sizes, table_sizes(self._out)
        return [table for table, size in self._sizes.items() if size < before.get(table, 0)]

    def note_rows(self) -> None:
        self._sizes = table_sizes(self._out)

    def write(self, now: datetime, news: News) -> None:
        if self._written != (news, self._sizes):
            self._pulse = replace(self._pulse, written_at=now, table_bytes=self._sizes, **news._asdict())
            write_pulse(self._out, self._pulse)
            self._written = (news, self._sizes)


def lost_rows_letter(table: str) -> DeadLetter:
    return DeadLetter("write", f"{LOST}: {table}.jsonl was emptied or cut short", table, "")
