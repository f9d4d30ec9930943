"""Finds, in the folder's tables, the alerts that were open when the state file was lost."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipeline.core.deliver.follow_ups import LostPage
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.events import Severity
from pipeline.core.model.messages import AlertKind, Message, State, Wording
from pipeline.embedded.watch.state import FILE_NAME
from pipeline.tables import folder
from pipeline.tables.pulse import LOST

_ONE_OFFS = (AlertKind.DIGEST, AlertKind.REMINDER)
_MAX_PAGES = 5


class _Row(msgspec.Struct):
    alert_id: str
    revision: int
    kind: AlertKind
    state: State
    severity: Severity
    receiver: str | None
    delivery: str
    created_at: datetime
    zone: str
    title: str
    project_ids: tuple[str, ...] = ()


class LostState(NamedTuple):
    letter: DeadLetter
    pages: list[LostPage]
    since: datetime | None  # when the oldest of them began, from where the log must be read again


def find_lost_state(out: Path, now: datetime) -> LostState | None:
    """None if `watch` has not run here before."""
    if not (
        folder.has_rows(out, "coverage") and any(b'"watch"' in line for line in folder.lines(out, "coverage"))
    ):
        return None
    firing: dict[tuple[str, str | None], list[_Row]] = {}
    for line in folder.lines(out, "alerts") if folder.has_rows(out, "alerts") else ():
        with suppress(msgspec.DecodeError, UnicodeError):
            row = msgspec.json.decode(line, type=_Row)
            # Most notices are one-offs, and a row does not say which. Only a critical one holds a page open.
            routine = row.kind is AlertKind.NOTICE and row.severity is not Severity.CRITICAL
            if row.delivery == "sent" and row.state is State.RESOLVED:
                firing.pop((row.alert_id, row.receiver), None)
            elif row.delivery == "sent" and row.kind not in _ONE_OFFS and not routine:
                firing.setdefault((row.alert_id, row.receiver), []).append(row)
    letter = DeadLetter("write", f"{LOST}: {FILE_NAME} was emptied or removed", FILE_NAME, "")
    since = min((rows[0].created_at for rows in firing.values()), default=None)
    return LostState(letter, [LostPage(_ending(rows, now)) for rows in firing.values()], since)


def _ending(rows: list[_Row], now: datetime) -> Message:
    last = rows[-1]
    wording = Wording(
        f"CLOSED  No longer followed: {last.title.partition('  ')[2]}",
        "hostwatch watch",
        ("hostwatch lost its state, and read the log again. What is still down has a new alert.",),
    )
    return Message(
        alert_id=last.alert_id,
        revision=last.revision + 1,
        kind=last.kind,
        state=State.RESOLVED,
        severity=last.severity,
        zone=last.zone,
        created_at=now,
        receiver=last.receiver,
        wording=wording,
        project_ids=last.project_ids,
        bad_ending=True,
        lost_pages=min(len(rows), _MAX_PAGES),
    )
