"""All that a round writes for others to read: the rows, the coverage and watch.json."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from pathlib import Path

from pipeline import steps
from pipeline.clock import SourceClock
from pipeline.core.model.coverage import Coverage
from pipeline.core.model.record import Record
from pipeline.embedded.watch.coverage_file import CoverageFile
from pipeline.embedded.watch.pulse_writer import News, PulseWriter, lost_rows_letter
from pipeline.embedded.watch.rows import FolderWriter, Uploader
from pipeline.embedded.watch.state import State
from pipeline.tables.destination import DatasetId
from pipeline.tables.recent import RecentRows
from pipeline.tables.rows import Row

_SIFT_EVERY_SECONDS = 6 * 3600


class Output:
    def __init__(
        self,
        out: Path,
        state: State,
        dataset: DatasetId | None,
        every: timedelta | None,
        clock: SourceClock,
        on_uploaded: Callable[[], None],
    ) -> None:
        self._folder = FolderWriter(out, state)
        # Google may or may not have told the time yet, and the gap between two runs needs one clock.
        self._pulse = PulseWriter(out, every, clock.machine.now())
        self._coverage_file = CoverageFile(out)
        self._uploader = Uploader(dataset, state, clock, on_uploaded) if dataset else None
        self._coverage: list[Coverage] = []
        self._has_rows, self._has_looked = False, False
        self._clock, self._recent, self._sift_at = clock, RecentRows(out), clock.monotonic()

    @property
    def busy(self) -> bool:
        return bool(self._uploader and self._uploader.busy)

    def queue(self, records: Sequence[Record], coverage: list[Coverage], now: datetime) -> list[Record]:
        """Called inside a round's transaction. Gives the dead letters of its own that it adds."""
        letters: list[Record] = [*self._uploader.settle()] if self._uploader else []
        tables = steps.make_rows([*records, *letters], now)
        if tables or not self._has_looked:
            self._has_looked = True
            letters += self._note_lost_rows(tables, now)
        if tables:
            self._folder.queue(tables)
        if self._uploader:
            self._uploader.queue(tables | steps.make_rows(coverage, now))
        self._coverage, self._has_rows = coverage, bool(tables)
        return letters

    def write(self, news: News, now: datetime, *, upload: bool) -> None:
        if self._has_rows:
            self._folder.flush()
            self._pulse.note_rows()
        if self._coverage:
            self._coverage_file.add(self._coverage)
        self._pulse.write(now, news)
        if self._clock.monotonic() >= self._sift_at:
            self._sift_at = self._clock.monotonic() + _SIFT_EVERY_SECONDS
            self._clock.start("hostwatch-recent", self._recent.refresh)
        if self._uploader and upload:
            self._uploader.start_next()

    def _note_lost_rows(self, tables: dict[str, list[Row]], now: datetime) -> list[Record]:
        """`status` sees by itself that a table has shrunk, but only until rows are added."""
        letters: list[Record] = [*map(lost_rows_letter, self._pulse.shrunken_tables())]
        for table, rows in steps.make_rows(letters, now).items():
            tables.setdefault(table, []).extend(rows)
        return letters
