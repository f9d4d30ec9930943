"""Adds rows to a BigQuery dataset with Google's own client, for the runners that do without Beam's."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec
from google.api_core.exceptions import NotFound
from google.cloud import bigquery

from pipeline.clock import SYSTEM_CLOCK, Clock
from pipeline.core.errors import InputError
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.record import stable_id
from pipeline.sources.google_api import GoogleError, Need, credentials, explained
from pipeline.tables import folder
from pipeline.tables.rows import dead_letter_row, rejected_letter
from pipeline.tables.schema import ADDED_TABLES, TABLES

# BigQuery takes 10 MB in a request, and advises 500 rows.
_MAX_ROWS, _MAX_BYTES = 500, 4 << 20
_RETRY = bigquery.DEFAULT_RETRY.with_timeout(30)
_RETRY_SECONDS, _PATIENT_SECONDS = (0.5, 2, 8), 30
_PASSING_REASONS = frozenset(
    {"backendError", "internalError", "timeout", "stopped", "quotaExceeded", "rateLimitExceeded"}
    # Beam gives these as the reason of every row when a whole request fails.
    | {each.phrase for each in HTTPStatus if each >= 500 or each in (408, 429)} - {"Not Implemented"}
)
_QUOTA = re.compile("quota exceeded|exceeded rate limits", re.IGNORECASE)

log = logging.getLogger(__name__)


def client(project: str) -> Any:
    emulator = os.environ.get("BIGQUERY_EMULATOR_HOST")
    url = emulator and (emulator if "://" in emulator else f"http://{emulator}")
    return bigquery.Client(project, credentials(url), client_options={"api_endpoint": url} if url else None)


def may_pass(errors: object) -> bool:
    """Whether a row's errors say that BigQuery was busy, and not that the row is bad."""
    if not (isinstance(errors, list) and errors):
        return False
    return all(
        each.get("reason") in _PASSING_REASONS
        # Beam keeps only the status of a refused request, so its message must tell a quota from a role.
        or (each.get("reason") == "Forbidden" and _QUOTA.search(each.get("message") or ""))
        for each in errors
    )


class Dataset:
    def __init__(self, project: str, dataset: str, clock: Clock = SYSTEM_CLOCK) -> None:
        self.name, self._client, self._clock = f"{project}.{dataset}", client(project), clock
        self._need = Need("bigquery", "roles/bigquery.dataEditor", project, "no such dataset or table")
        self._taken: set[tuple[str, bytes]] = set()  # rows that BigQuery took of an insert that then failed

    def insert(self, table: str, lines: Sequence[bytes]) -> list[DeadLetter]:
        """Takes rows as JSON, and gives a letter for each that BigQuery rejects for good.

        Raises InputError if some row is still to be taken. Call it again with the same rows, and those that
        were taken are left out.
        """
        waiting, letters = [line for line in lines if (table, line) not in self._taken], []
        pauses = iter(_RETRY_SECONDS)
        while waiting:
            errors = self._insert_once(table, waiting)
            self._taken.update((table, line) for line in waiting if line not in errors)
            for line, why in errors.items():
                if not may_pass(why):
                    letters.append(rejected_letter(table, msgspec.json.decode(line), why))
            if waiting := [line for line, why in errors.items() if may_pass(why)]:
                if (seconds := next(pauses, None)) is None:
                    reason = errors[waiting[0]][0]["reason"]
                    busy = GoogleError("it is busy", reason, kind="unavailable")
                    raise InputError(
                        f"BigQuery did not take the rows for {self.name}.{table}: {busy}"
                    ) from busy
                self._clock.sleep(seconds)
        self._taken.clear()
        return letters

    def insert_patiently(self, table: str, lines: Sequence[bytes]) -> list[DeadLetter]:
        """As `insert`, but waits for as long as BigQuery is busy, away or over a quota."""
        while True:
            try:
                return self.insert(table, lines)
            except InputError as error:
                if not (isinstance(error.__cause__, GoogleError) and error.__cause__.transient):
                    raise
                log.warning("%s. Trying again in %d s.", error, _PATIENT_SECONDS)
            self._clock.sleep(_PATIENT_SECONDS)

    @contextmanager
    def _if_added(self, table: str) -> Iterator[None]:
        """A dataset that has not been upgraded lacks the newer tables, which must not hold up the others."""
        try:
            yield
        except NotFound:
            if table not in ADDED_TABLES:
                raise
            log.warning("%s has no table %s, so rows were left out: run `terraform apply`.", self.name, table)

    def _insert_once(self, table: str, lines: Sequence[bytes]) -> dict[bytes, Any]:
        """The errors of each row that was not taken."""
        errors: list[Any] = []
        with (
            explained(f"BigQuery rejected the rows for {self.name}.{table}", self._need),
            self._if_added(table),
        ):
            errors = self._client.insert_rows_json(
                f"{self.name}.{table}",
                list(map(msgspec.json.decode, lines)),
                row_ids=list(map(stable_id, lines)),  # lets BigQuery drop a quick repeat
                skip_invalid_rows=True,
                ignore_unknown_values=True,  # a table of an earlier release lacks the newer columns
                retry=_RETRY,
                timeout=30,
            )
        return {lines[each["index"]]: each["errors"] for each in errors}


def batches(lines: Iterator[bytes]) -> Iterator[list[bytes]]:
    batch, size = list[bytes](), 0
    for line in lines:
        batch.append(line)
        size += len(line)
        if len(batch) == _MAX_ROWS or size > _MAX_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def upload_folder(source: Path, project: str, dataset: str) -> int:
    """Says how many rows were rejected. Each becomes a dead letter, and those go last."""
    target, rejected = Dataset(project, dataset), 0
    for table in sorted(TABLES, key=lambda table: table == "dead_letters"):
        for batch in batches(folder.lines(source, table)):
            letters = target.insert(table, batch)
            rejected += len(letters)
            for letter in letters:
                log.warning("BigQuery rejected a row of %s: %s", table, letter.reason)
            if letters and table != "dead_letters":
                folder.append(
                    source, "dead_letters", [dead_letter_row(each, datetime.now(UTC)) for each in letters]
                )
    return rejected
