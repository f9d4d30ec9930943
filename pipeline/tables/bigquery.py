"""Adds rows to a BigQuery dataset with Google's own client, for the runners that do without Beam's."""

import logging
import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from google.cloud import bigquery

from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.record import stable_id
from pipeline.sources.google_api import Need, credentials, explained
from pipeline.tables import folder
from pipeline.tables.rows import dead_letter_row, rejected_letter
from pipeline.tables.schema import TABLES

# BigQuery takes 10 MB in a request, and advises 500 rows.
_MAX_ROWS, _MAX_BYTES = 500, 4 << 20
_RETRY = bigquery.DEFAULT_RETRY.with_timeout(30)

log = logging.getLogger(__name__)


def client(project: str) -> Any:
    emulator = os.environ.get("BIGQUERY_EMULATOR_HOST")
    url = emulator and (emulator if "://" in emulator else f"http://{emulator}")
    return bigquery.Client(project, credentials(url), client_options={"api_endpoint": url} if url else None)


class Dataset:
    def __init__(self, project: str, dataset: str) -> None:
        self.name, self._client = f"{project}.{dataset}", client(project)
        self._need = Need("bigquery", "roles/bigquery.dataEditor", project, "no such dataset or table")

    def insert(self, table: str, lines: Sequence[bytes]) -> list[DeadLetter]:
        """Takes rows as JSON, and gives a letter for each that BigQuery rejects.

        Raises InputError if it takes none. The same rows may then be tried again.
        """
        rows = list(map(msgspec.json.decode, lines))
        with explained(f"BigQuery rejected the rows for {self.name}.{table}", self._need):
            errors = self._client.insert_rows_json(
                f"{self.name}.{table}",
                rows,
                row_ids=list(map(stable_id, lines)),  # lets BigQuery drop a quick repeat
                skip_invalid_rows=True,
                ignore_unknown_values=True,  # a table of an earlier release lacks the newer columns
                retry=_RETRY,
                timeout=30,
            )
        return [rejected_letter(table, rows[each["index"]], each["errors"]) for each in errors]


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
