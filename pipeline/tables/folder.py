"""An output folder: one JSON Lines file for each table."""

import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from pipeline.core.errors import InputError
from pipeline.tables import recent
from pipeline.tables.rows import Row
from pipeline.tables.schema import TABLES, table_file

_encode_lines = msgspec.json.Encoder().encode_lines
_writing = threading.Lock()


def prepare(folder: Path) -> None:
    """Makes sure that every table is there and can be added to, before any work is done."""
    with explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for table in TABLES:
            with table_file(folder, table).open("ab+") as file:
                # A job that was killed may have left half a line, which must not spoil the next row.
                if file.tell() and file.seek(-1, 2) is not None and file.read(1) != b"\n":
                    file.write(b"\n")


def append(folder: Path, table: str, rows: Sequence[Row]) -> None:
    with _writing, explained(folder), table_file(folder, table).open("ab") as file:
        file.write(_encode_lines(rows))


def lines(folder: Path, table: str) -> Iterator[bytes]:
    with table_file(folder, table).open("rb") as file:
        yield from file


def read(folder: Path, table: str) -> Iterator[Row]:
    return map(msgspec.json.decode, lines(folder, table))


def has_rows(folder: Path, table: str) -> bool:
    return table_file(folder, table).is_file() and table_file(folder, table).stat().st_size > 0


def merge(source: Path, folder: Path) -> None:
    """Adds the rows that `folder` lacks, so a second replay doubles nothing. A failure adds none."""
    prepare(folder)
    sizes = {table: table_file(folder, table).stat().st_size for table in TABLES}
    with explained(folder):
        # Old rows may be added, and they may need ones that were sifted out.
        shutil.rmtree(folder / recent.FOLDER_NAME, ignore_errors=True)
        try:
            for table in TABLES:
                _add_missing(table_file(source, table), table_file(folder, table))
        except BaseException:
            for table, size in sizes.items():
                if table_file(folder, table).stat().st_size > size:
                    os.truncate(table_file(folder, table), size)
            raise


def _add_missing(source: Path, target: Path) -> None:
    if not target.stat().st_size:
        shutil.copyfile(source, target)
        return
    with source.open("rb") as new, target.open("rb+") as file:
        stored = set(map(hash, file))
        file.writelines(line for line in new if hash(line) not in stored)


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{error.filename or folder}: cannot write tables there: {error.strerror}"
        ) from error
