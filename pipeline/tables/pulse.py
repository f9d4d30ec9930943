"""`watch.json`: what `watch` knows right now and the tables do not, for the commands that read its folder."""

from datetime import datetime
from pathlib import Path

import msgspec

from pipeline.core.errors import InputError
from pipeline.core.model.record import Record
from pipeline.tables.folder import explained
from pipeline.tables.schema import TABLES, table_file

FILE_NAME = "watch.json"
LOST = "data was lost"  # starts the reason of a dead letter about an emptied table or state file


class Pulse(Record, frozen=True):
    written_at: datetime
    once: bool = False  # written by `watch --once`
    run_gap_seconds: float | None = None  # the usual time between two such runs, once it is known
    runs: tuple[datetime, ...] = ()  # when the last few such runs began
    errors: dict[str, str] = {}  # noqa: RUF012 - for each source whose last read failed, why
    problems: tuple[str, ...] = ()  # sentences for `status`, which then gives no all-clear
    caveats: tuple[str, ...] = ()  # reasons to doubt the data, for every command
    open_incidents: int = 0  # if the tables show fewer, they have lost rows
    table_bytes: dict[str, int] = {}  # noqa: RUF012 - tables only grow, so a smaller one has lost rows


def table_sizes(folder: Path) -> dict[str, int]:
    files = {table: table_file(folder, table) for table in TABLES}
    return {table: file.stat().st_size if file.exists() else 0 for table, file in files.items()}


def write_pulse(folder: Path, pulse: Pulse) -> None:
    """A reader sees the old file or the new one, whole."""
    draft = folder / f".{FILE_NAME}"
    with explained(folder):
        draft.write_bytes(msgspec.json.encode(pulse))
        draft.replace(folder / FILE_NAME)


def read_pulse(folder: Path) -> Pulse | None:
    """None if `watch` has not written here."""
    try:
        return msgspec.json.decode((folder / FILE_NAME).read_bytes(), type=Pulse)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{FILE_NAME} cannot be read: {error}") from None
