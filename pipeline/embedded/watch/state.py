"""The one SQLite file of `watch`: the machines' records, the place in each source, and rows on their way out.

The connection keeps the file locked, which is what stops a second `watch` on the same folder.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipeline.core.errors import InputError
from pipeline.core.state.stored import VERSION, Change, change_of, restore, stored_types
from pipeline.embedded.stage import Stage
from pipeline.sources.feed import Position

FILE_NAME = "state.sqlite"

_SCHEMA = f"""
BEGIN;
CREATE TABLE records (machine, key, kind, name, change, PRIMARY KEY (machine, key, kind, name)) WITHOUT ROWID;
CREATE TABLE positions (source PRIMARY KEY, position);
CREATE TABLE broken_entries (id PRIMARY KEY, seen);
CREATE TABLE appends (table_name PRIMARY KEY, size_before, lines);
CREATE TABLE uploads (id INTEGER PRIMARY KEY, table_name, line);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_BROKEN_ENTRIES_KEPT = timedelta(days=8)


class Append(NamedTuple):
    """Rows for a file of the folder. `size_before` shows how much of them a killed process had written."""

    table: str
    size_before: int
    lines: bytes


class State:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        with self._explained():
            self._db = sqlite3.connect(self._path, timeout=0, isolation_level=None)
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
            [version] = self._db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise self._from_later_release(f"format {version}")
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN EXCLUSIVE; COMMIT"
            )
            self.is_new = version == 0
            if self.is_new:
                self._db.executescript(_SCHEMA)
            elif self._db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it fails SQLite's check")

    def close(self) -> None:
        self._db.close()

    def load(self, stages: Sequence[Stage]) -> dict[str, Position]:
        """Fills the stages' memories, and gives the place in each source."""
        known = {stage.machine.name: (stage, stored_types(stage.machine)) for stage in stages}
        with self._explained():
            for machine, key, kind, change in self._db.execute(
                "SELECT machine, key, kind, change FROM records"
            ):
                if machine not in known or kind not in known[machine][1]:
                    raise self._from_later_release(f"a record of type {kind!r:.40}")
                stage, types = known[machine]
                memory = stage.driver(key).memory
                restore(memory, msgspec.msgpack.decode(change, type=Change), types)
                memory.forget_changes()
            found = self._db.execute("SELECT source, position FROM positions")
            return {source: msgspec.msgpack.decode(position, type=Position) for source, position in found}

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """An error ends `watch`, and SQLite then drops the half-made transaction."""
        with self._explained():
            self._db.execute("BEGIN")
            yield
            self._db.execute("COMMIT")

    def save_changes(self, stages: Iterable[Stage]) -> None:
        puts, drops = [], []
        for stage in stages:
            for key, driver in stage.take_touched():
                for address in driver.memory.take_changes():
                    place, change = (stage.machine.name, key, *address), change_of(driver.memory, address)
                    if change.wake:
                        puts.append((*place, msgspec.msgpack.encode(change)))
                    else:
                        drops.append(place)
        if puts:
            self._db.executemany("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", puts)
        if drops:
            self._db.executemany("DELETE FROM records WHERE (machine, key, kind, name) = (?, ?, ?, ?)", drops)

    def save_positions(self, positions: dict[str, Position]) -> None:
        if not positions:
            return
        packed = [(source, msgspec.msgpack.encode(position)) for source, position in positions.items()]
        self._db.executemany("REPLACE INTO positions VALUES (?, ?)", packed)

    def is_newly_broken(self, entry_id: str, now: datetime) -> bool:
        """Polls overlap, and a broken entry should be one dead letter however often it is read."""
        added = self._db.execute(
            "INSERT OR IGNORE INTO broken_entries VALUES (?, ?)", (entry_id, now.timestamp())
        )
        return added.rowcount == 1

    def forget_broken_entries(self, now: datetime) -> None:
        self._db.execute(
            "DELETE FROM broken_entries WHERE seen < ?", [(now - _BROKEN_ENTRIES_KEPT).timestamp()]
        )

    def queue_appends(self, appends: Iterable[Append]) -> None:
        self._db.executemany("INSERT INTO appends VALUES (?, ?, ?)", appends)

    def appends(self) -> list[Append]:
        with self._explained():
            return [Append(*each) for each in self._db.execute("SELECT * FROM appends")]

    def finish_appends(self) -> None:
        with self._explained():
            self._db.execute("DELETE FROM appends")

    def queue_uploads(self, table: str, lines: Iterable[bytes]) -> None:
        self._db.executemany("INSERT INTO uploads VALUES (NULL, ?, ?)", ((table, line) for line in lines))

    def oldest_uploads(self, most: int) -> list[tuple[int, str, bytes]]:
        with self._explained():
            return self._db.execute("SELECT * FROM uploads ORDER BY id LIMIT ?", [most]).fetchall()

    def finish_uploads(self, ids: Iterable[int]) -> None:
        self._db.executemany("DELETE FROM uploads WHERE id = ?", ((each,) for each in ids))

    def _from_later_release(self, what: str) -> InputError:
        return InputError(
            f"{self._path} is from a later release ({what}): upgrade, or move it away to start afresh"
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, msgspec.DecodeError, UnicodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                cause = (
                    "is in use by another `hostwatch watch`: stop that one, or give this one its own --out"
                )
            elif code in (
                sqlite3.SQLITE_FULL,
                sqlite3.SQLITE_IOERR,
                sqlite3.SQLITE_CANTOPEN,
                sqlite3.SQLITE_READONLY,
            ):
                cause = f"cannot be written ({error}): make room, and start again; nothing is lost"
            else:
                cause = (
                    f"is damaged ({error}): move it and its -wal file away to start afresh; the tables stay"
                )
            raise InputError(f"{self._path} {cause}") from error
