"""The rows of a folder that still bear on the present, so that `status` need not read a year of them.

A large table is sifted once, and what is kept goes in the folder's `.recent/`, with how far it was read.
The next reader sifts only what was added. The tables are never changed, and `.recent/` can be deleted.
"""

import os
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from pipeline.core.model.kinds import Kind
from pipeline.tables.schema import TABLES, table_file

FOLDER_NAME = ".recent"
TAIL_BYTES = 1 << 18  # always read from the table itself, where `watch` may still move a span's end
_SMALL_BYTES = 4 << 20
_VERSION = 1  # of the sifting; a higher one makes every reader start again
_LINES_AT_ONCE, _MAX_UNREADABLE = 50_000, 100
_RECENT = timedelta(days=3)
_NOTICE_STANDS = timedelta(days=10)  # at most, past its last known time
_ONE_OFFS = ("digest", "reminder", "notice")


class _Row(msgspec.Struct, gc=False):
    """The columns, of any table, that sifting reads. The tables write times so that they sort as text."""

    event_time: str = ""
    updated_at: str = ""
    created_at: str | None = None
    ended_at: str | None = None
    window_start: str | None = None
    window_end: str | None = None
    kind: str = ""
    simulated: bool = False
    project_id: str = ""
    zone: str = ""
    instance_name: str = ""
    incident_id: str = ""
    alert_id: str = ""
    group_id: str | None = None
    event_id: str = ""
    revision: int = 0
    receiver: str | None = None
    state: str | None = None
    delivery: str = ""
    source: str = ""
    covered_from: str = ""
    covered_to: str = ""
    project_ids: msgspec.Raw = msgspec.Raw(b"[]")

    @property
    def vm(self) -> tuple[str, str, str]:
        return self.project_id, self.zone, self.instance_name


class _Line(NamedTuple):
    row: _Row
    text: bytes


class _Head(msgspec.Struct):
    version: int
    offset: int
    checksum: int  # of the bytes before `offset`, which shows a table that was replaced


_decode = msgspec.json.Decoder(_Row).decode


class RecentRows:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def is_large(self, table: str) -> bool:
        file = table_file(self._folder, table)
        return file.exists() and file.stat().st_size > _SMALL_BYTES

    def refresh(self) -> None:
        """For `watch`, since those who run `status` may not be allowed to write here."""
        for table in filter(self.is_large, set(TABLES) - {"zone_windows"}):
            with suppress(OSError):
                self.read(table)

    def read(self, table: str) -> bytes:
        """As a file of JSON lines."""
        with table_file(self._folder, table).open("rb") as file:
            offset, kept = self._saved(table, file)
            end = file.seek(0, os.SEEK_END) - TAIL_BYTES
            file.seek(offset)
            if end - offset > TAIL_BYTES:
                kept = self._sift(table, chain(kept.splitlines(keepends=True), _lines_before(file, end)))
                offset = file.tell()
                self._save(table, _Head(_VERSION, offset, _checksum(file, offset)), kept)
            return kept + file.read()

    def _sift(self, table: str, lines: Iterator[bytes]) -> bytes:
        """A part at a time, which bounds the memory."""
        sift = _sifting_events(self._vms_down()) if table == "events" else _SIFTERS[table]
        kept, unreadable = list[_Line](), list[bytes]()
        while part := list(islice(lines, _LINES_AT_ONCE if table != "coverage" else _LINES_AT_ONCE // 10)):
            for text in part:
                try:
                    kept.append(_Line(_decode(text), text))
                except (msgspec.DecodeError, UnicodeError):
                    unreadable += [text] * (len(unreadable) < _MAX_UNREADABLE)  # so that they are reported
            kept = sift(kept)
        return b"".join((*(each.text for each in kept), *unreadable))

    def _vms_down(self) -> set[tuple[str, str, str]]:
        lines = []
        if table_file(self._folder, "incidents").exists():
            for text in self.read("incidents").splitlines():
                with suppress(msgspec.DecodeError, UnicodeError):
                    lines.append(_Line(_decode(text), text))
        return {each.row.vm for each in _sift_incidents(lines)}

    def _saved(self, table: str, file: BinaryIO) -> tuple[int, bytes]:
        with suppress(OSError, msgspec.DecodeError, UnicodeError):
            first, _, kept = table_file(self._folder / FOLDER_NAME, table).read_bytes().partition(b"\n")
            head = msgspec.json.decode(first, type=_Head)
            if (head.version, head.checksum) == (_VERSION, _checksum(file, head.offset)):
                return head.offset, kept
        return 0, b""

    def _save(self, table: str, head: _Head, kept: bytes) -> None:
        target = table_file(self._folder / FOLDER_NAME, table)
        draft = target.with_suffix(f".{os.getpid()}")
        with suppress(OSError):
            target.parent.mkdir(exist_ok=True)
            draft.write_bytes(msgspec.json.encode(head) + b"\n" + kept)
            draft.replace(target)


def _lines_before(file: BinaryIO, end: int) -> Iterator[bytes]:
    """Whole lines. The file is left at the start of the one that crosses `end`."""
    position = file.tell()
    for line in file:
        if position + len(line) > end:
            break
        position += len(line)
        yield line
    file.seek(position)


def _checksum(file: BinaryIO, offset: int) -> int:
    start = file.seek(max(offset - 1000, 0))
    return zlib.crc32(file.read(offset - start))


def _before_newest(times: Iterable[str | None], span: timedelta) -> str:
    try:
        return f"{datetime.fromisoformat(max(filter(None, times))) - span:%Y-%m-%dT%H:%M:%S}"
    except ValueError:
        return ""


def _latest(lines: list[_Line], key: Callable[[_Row], Hashable]) -> list[_Line]:
    in_order = sorted(lines, key=lambda each: (each.row.revision, each.row.event_time or each.row.updated_at))
    return list({key(each.row): each for each in in_order}.values())


def _sifting_events(vms_down: set[tuple[str, str, str]]) -> Callable[[list[_Line]], list[_Line]]:
    """Keeps what is recent, the notices that may stand, and the last word on those VMs and the ones down."""

    def sift(lines: list[_Line]) -> list[_Line]:
        since = _before_newest((each.row.event_time for each in lines), _RECENT)
        stands = _before_newest((each.row.event_time for each in lines), _NOTICE_STANDS)
        notices = (each.row for each in lines if each.row.kind == Kind.UPCOMING_MAINTENANCE)
        vms = vms_down | {
            row.vm for row in notices if (row.window_end or row.window_start or row.event_time) > stands
        }
        old = [each for each in lines if each.row.event_time < since]
        # One real event shows that the folder is not the demo's.
        real = islice((each for each in reversed(old) if not each.row.simulated), 1)
        last = _latest(
            [each for each in old if each.row.vm in vms], lambda row: (row.vm, row.kind, row.simulated)
        )
        return [*real, *last, *(each for each in lines if each.row.event_time >= since)]

    return sift


def _sift_incidents(lines: list[_Line]) -> list[_Line]:
    since = _before_newest((each.row.updated_at for each in lines), _NOTICE_STANDS)
    latest = _latest(lines, lambda row: row.incident_id)
    return [each for each in latest if not each.row.ended_at or each.row.updated_at >= since]


def _sift_alerts(lines: list[_Line]) -> list[_Line]:
    since = _before_newest((each.row.created_at for each in lines), _RECENT)
    ended = {
        each.row.alert_id for each in _latest(lines, lambda row: row.alert_id) if each.row.state != "firing"
    }
    old = [each for each in lines if (each.row.created_at or "") < since and each.row.kind not in _ONE_OFFS]
    standing = _latest(
        [each for each in old if each.row.alert_id not in ended],
        lambda row: (row.alert_id, row.receiver, row.delivery),
    )
    return standing + [each for each in lines if (each.row.created_at or "") >= since]


def _sift_letters(lines: list[_Line]) -> list[_Line]:
    since = _before_newest((each.row.created_at for each in lines), _RECENT)
    return [each for each in lines if (each.row.created_at or since) >= since]


def _join_coverage(lines: list[_Line]) -> list[_Line]:
    """Loses nothing: it only joins spans that meet."""
    joined, last = list[_Row](), dict[tuple[str, bytes], _Row]()
    for row in sorted((each.row for each in lines), key=lambda row: row.covered_from):
        key = (row.source, bytes(row.project_ids))
        if (before := last.get(key)) and row.covered_from <= before.covered_to:
            before.covered_to = max(before.covered_to, row.covered_to)
        else:
            joined.append(row)
            last[key] = row
    columns = ("source", "covered_from", "covered_to", "project_ids")
    return [
        _Line(row, msgspec.json.encode({name: getattr(row, name) for name in columns}) + b"\n")
        for row in joined
    ]


_SIFTERS: dict[str, Callable[[list[_Line]], list[_Line]]] = {
    "incidents": _sift_incidents,
    "alerts": _sift_alerts,
    "dead_letters": _sift_letters,
    "coverage": _join_coverage,
    "group_health": lambda lines: _latest(lines, lambda row: (row.group_id, row.simulated)),
    "provider_events": lambda lines: _latest(lines, lambda row: (row.event_id, row.project_id)),
}
