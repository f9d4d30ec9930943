"""What `replay` and `backfill` share: run input that ends, show how far it is, and store the rows."""

import gc
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from pipeline import steps
from pipeline.check.samples import render_samples
from pipeline.core.model.coverage import Coverage
from pipeline.core.model.fleet import Fleet
from pipeline.core.model.record import Record
from pipeline.embedded.replay import Replay
from pipeline.report.summary import Summary
from pipeline.sources.config import Settings
from pipeline.sources.files.exports import Chunk
from pipeline.tables import folder
from pipeline.tables.destination import Destination

_LINE_EVERY = 100_000  # entries, where there is no terminal for a bar


def run_replay(
    read: Callable[[str], Iterator[Chunk]],
    inputs: Sequence[str],
    *,
    fleet: Fleet,
    settings: Settings,
    out: Destination,
    until: datetime | None,
    covered: Coverage | None = None,
    total_bytes: int | None = None,
    remarks: Sequence[str] = (),
) -> Summary:
    """`covered` is the span that was asked of Logging. Without it, each input covers that of its entries."""
    # A replay holds millions of small records and no cycles, so frequent collections only cost time.
    gc.set_threshold(1_000_000)
    if settings.templates:
        render_samples(settings)
    if out.folder:
        folder.prepare(out.folder)
    # The rows are staged, so that input that turns out to be bad adds nothing to the destination.
    with (
        folder.explained(Path(tempfile.gettempdir())),
        tempfile.TemporaryDirectory(prefix="hostwatch-") as name,
        _Progress(total_bytes) as progress,
    ):
        staging = Path(name)
        folder.prepare(staging)
        keep = partial(_stage_rows, staging)
        replay = Replay(fleet, settings, keep, until, use_second_process=True)
        for each in inputs:
            replay.read(progress.follow(read(each)))
        progress.say_tracking()
        replay.run(flush=until is None)
        keep([covered] if covered else replay.spans)
        if out.folder:
            folder.merge(staging, out.folder)
        if out.dataset:
            from pipeline.tables.bigquery import upload_folder

            replay.counters["rows_rejected"] = upload_folder(staging, *out.dataset)
        return Summary(staging, replay.counters, [*remarks, *progress.remarks])


def _stage_rows(staging: Path, records: Iterable[Record]) -> None:
    for table, rows in steps.make_rows(records, None).items():
        folder.append(staging, table, rows)


class _Progress:
    """A bar on a terminal, and a line now and then elsewhere. It also gathers the inputs' remarks."""

    def __init__(self, total_bytes: int | None) -> None:
        self._console, self._entries, self.remarks = Console(stderr=True), 0, list[str]()
        columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
        self._bar = Progress(
            *columns, console=self._console, transient=True, disable=not self._console.is_terminal
        )
        self._task = self._bar.add_task("Reading", total=total_bytes and total_bytes + 1)

    def __enter__(self) -> "_Progress":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def follow(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            before, self._entries = self._entries, self._entries + len(chunk.entries)
            self.remarks += chunk.remarks
            self._bar.update(
                self._task, advance=chunk.bytes_read, description=f"Read {self._entries:,} entries"
            )
            if not self._console.is_terminal and self._entries // _LINE_EVERY > before // _LINE_EVERY:
                self._console.print(f"Read {self._entries:,} entries", highlight=False)
            yield chunk

    def say_tracking(self) -> None:
        self._bar.update(self._task, description=f"Tracking {self._entries:,} entries")
