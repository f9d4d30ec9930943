"""Takes a round's rows to the folder and to BigQuery. They wait in the state file until they are there."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from pipeline.clock import Clock
from pipeline.core.errors import InputError
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.embedded.watch.state import Append, State
from pipeline.tables import folder
from pipeline.tables.destination import DatasetId
from pipeline.tables.rows import Row
from pipeline.tables.schema import table_file

if TYPE_CHECKING:
    from pipeline.tables.bigquery import Dataset

_RETRY_SECONDS = 10

log = logging.getLogger(__name__)


class FolderWriter:
    """Each row reaches its file exactly once, wherever the process is killed."""

    def __init__(self, path: Path, state: State) -> None:
        self._path, self._state = path, state
        self.flush()
        folder.prepare(path)

    def queue(self, tables: dict[str, list[Row]]) -> None:
        encode = msgspec.json.Encoder().encode_lines
        self._state.queue_appends(
            Append(name, self._size(name), encode(rows)) for name, rows in tables.items()
        )

    def flush(self) -> None:
        if appends := self._state.appends():
            with folder.explained(self._path):
                for append in appends:
                    self._write(append)
            self._state.finish_appends()

    def _size(self, table: str) -> int:
        """A file that was rotated away is started again."""
        file = table_file(self._path, table)
        return file.stat().st_size if file.exists() else 0

    def _write(self, append: Append) -> None:
        with table_file(self._path, append.table).open("ab+") as file:
            file.seek(append.size_before)
            written = file.read(len(append.lines))
            # Anything else there is another writer's, such as a replay's.
            file.write(append.lines[len(written) :] if append.lines.startswith(written) else append.lines)
            file.flush()
            os.fsync(file.fileno())


class Uploader:
    """One insert at a time, on a thread, so that alerts go on while BigQuery is away."""

    def __init__(self, dataset: DatasetId, state: State, clock: Clock, on_done: Callable[[], None]) -> None:
        self._id, self._state, self._clock, self._on_done = dataset, state, clock, on_done
        self._dataset: Dataset | None = None
        self._under_way: tuple[list[int], Future[list[DeadLetter] | str]] | None = None
        self._retry_at, self._failing = 0.0, False

    @property
    def busy(self) -> bool:
        return self._under_way is not None

    def queue(self, tables: dict[str, list[Row]]) -> None:
        for table, rows in tables.items():
            self._state.queue_uploads(table, map(msgspec.json.encode, rows))

    def settle(self) -> list[DeadLetter]:
        """Called inside a round's transaction. Gives a letter for each row that BigQuery has rejected."""
        if not (self._under_way and self._under_way[1].done()):
            return []
        (ids, future), self._under_way = self._under_way, None
        result = future.result()
        if isinstance(result, str):
            if not self._failing:
                log.warning("%s. The rows wait, and alerts go on.", result)
            self._retry_at, self._failing = self._clock.monotonic() + _RETRY_SECONDS, True
            return []
        if self._failing:
            log.warning("BigQuery takes rows again.")
        self._failing = False
        self._state.finish_uploads(ids)
        return result

    def start_next(self) -> None:
        if self._under_way or self._clock.monotonic() < self._retry_at:
            return
        if oldest := self._state.oldest_uploads(500):
            table = oldest[0][1]
            lines = {row_id: line for row_id, name, line in oldest if name == table}
            future: Future[list[DeadLetter] | str] = Future()
            future.add_done_callback(lambda _: self._on_done())
            self._under_way = list(lines), future
            self._clock.start(
                "hostwatch-upload", lambda: future.set_result(self._insert(table, [*lines.values()]))
            )

    def _insert(self, table: str, lines: list[bytes]) -> list[DeadLetter] | str:
        """The rejected rows, or why none was taken."""
        try:
            from pipeline.tables.bigquery import Dataset, batches  # slow to import

            self._dataset = self._dataset or Dataset(*self._id)
            letters = [each for batch in batches(iter(lines)) for each in self._dataset.insert(table, batch)]
        except Exception as error:
            return str(error) if isinstance(error, InputError) else f"BigQuery: {type(error).__name__}"
        if table == "dead_letters" and letters:
            # A letter about a rejected letter would be rejected in turn, for ever.
            log.warning("BigQuery rejected %d dead letters; the folder has them.", len(letters))
            return []
        return letters
