"""Keeps the folder's `coverage` table complete and small: a row for each project, whose end moves forward.

A row a minute would take gigabytes a year for 200 projects. The end has a fixed width, so it is overwritten
in place, and a reader sees a whole row at any moment.
"""

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
from msgspec.structs import replace

from pipeline.core.model.coverage import Coverage
from pipeline.tables import folder
from pipeline.tables.recent import TAIL_BYTES
from pipeline.tables.rows import coverage_row
from pipeline.tables.schema import table_file


class _Row(NamedTuple):
    span: Coverage
    offset: int
    line: bytes


class _Stored(msgspec.Struct):
    source: str
    covered_from: datetime
    covered_to: datetime
    project_ids: frozenset[str]


class CoverageFile:
    def __init__(self, path: Path) -> None:
        self._folder, self._file = path, table_file(path, "coverage")
        self._rows: dict[frozenset[str], _Row] = {}
        with folder.explained(path), self._file.open("rb") as file:
            self._find_rows(file)

    def add(self, spans: list[Coverage]) -> None:
        with folder.explained(self._folder):
            descriptor = os.open(self._file, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                for span in spans:
                    for projects in [frozenset([name]) for name in sorted(span.projects)] or [span.projects]:
                        if not self._extend(descriptor, projects, span):
                            self._append(replace(span, projects=projects))
            finally:
                os.close(descriptor)

    def _extend(self, descriptor: int, projects: frozenset[str], span: Coverage) -> bool:
        row = self._rows.get(projects)
        if not (row and row.span.start <= span.start <= row.span.end):
            return False
        if os.fstat(descriptor).st_size - row.offset > TAIL_BYTES:
            return False  # readers take what comes before the tail to be final
        if os.pread(descriptor, len(row.line), row.offset) != row.line:
            return False  # the file was emptied or moved away
        longer = replace(row.span, end=max(span.end, row.span.end))
        if len(line := _line(longer)) != len(row.line):
            return False
        os.pwrite(descriptor, line, row.offset)
        self._rows[projects] = _Row(longer, row.offset, line)
        return True

    def _append(self, span: Coverage) -> None:
        line = _line(span)
        with self._file.open("ab") as file:
            file.write(line)
            file.flush()
            self._rows[span.projects] = _Row(span, file.tell() - len(line), line)

    def _find_rows(self, file: BinaryIO) -> None:
        offset = file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
        for line in file:
            with suppress(msgspec.DecodeError, UnicodeError):
                row = msgspec.json.decode(line, type=_Stored)
                if row.source == "watch" and row.covered_from.tzinfo and row.covered_to.tzinfo:
                    span = Coverage(row.covered_from, row.covered_to, "watch", row.project_ids)
                    self._rows[span.projects] = _Row(span, offset, line)
            offset += len(line)


def _line(span: Coverage) -> bytes:
    return msgspec.json.encode(coverage_row(span)) + b"\n"
