"""Where rows go: an output folder, or a BigQuery dataset. Each takes batches of rows, by table."""

import logging
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.io.gcp.bigquery_tools import RetryStrategy

from pipeline import steps
from pipeline.core.errors import InputError
from pipeline.core.text import excerpt
from pipeline.job.batches import count
from pipeline.job.per_process import PerProcess
from pipeline.tables import bigquery, folder
from pipeline.tables.rows import Row, dead_letter_row, rejected_letter

log = logging.getLogger(__name__)


class WriteFolder(beam.PTransform):
    """For local runs. Beam's file sinks publish whole files, and these must grow as things happen."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def expand(self, tables: Any) -> beam.pvalue.PDone:
        for table, batches in tables.items():
            _ = batches | f"Append {table}" >> beam.ParDo(_Append(self._path, table))
        return beam.pvalue.PDone(batches.pipeline)


class _Append(beam.DoFn):
    def __init__(self, path: Path, table: str) -> None:
        self._path, self._table = path, table

    def start_bundle(self) -> None:
        self._rows: list[Row] = []

    def process(self, rows: list[Row]) -> None:
        self._rows += rows
        if len(self._rows) >= 1000:
            self.finish_bundle()

    def finish_bundle(self) -> None:
        if self._rows:
            folder.append(self._path, self._table, self._rows)
            self._rows = []


class WriteDataset(beam.PTransform):
    """A row that BigQuery rejects becomes a dead letter. A dead letter that it rejects is logged whole."""

    def __init__(self, project: str, dataset: str) -> None:
        super().__init__()
        self._project, self._dataset = project, dataset

    def expand(self, tables: Any) -> beam.pvalue.PDone:
        rejected = [
            self._write(table, batches) for table, batches in tables.items() if table != "dead_letters"
        ]
        letters = (
            rejected | "Gather rejected rows" >> beam.Flatten() | "Explain" >> beam.MapTuple(_letter_rows)
        )
        everything = (tables["dead_letters"], letters) | "Gather dead letters" >> beam.Flatten()
        _ = self._write("dead_letters", everything) | "Log rejected dead letters" >> beam.MapTuple(_log_lost)
        return beam.pvalue.PDone(letters.pipeline)

    def _write(self, table: str, batches: beam.PCollection) -> beam.PCollection:
        emulator = os.environ.get("BIGQUERY_EMULATOR_HOST")
        write = beam.io.WriteToBigQuery(
            table=table,
            dataset=self._dataset,
            project=self._project,
            method=beam.io.WriteToBigQuery.Method.STREAMING_INSERTS,
            create_disposition=beam.io.BigQueryDisposition.CREATE_NEVER,
            # The default retries a rejected row for days, and the whole stage with it.
            insert_retry_strategy=RetryStrategy.RETRY_ON_TRANSIENT_ERROR,
            max_retries=5,
            ignore_unknown_columns=True,  # a table of an earlier release lacks the newer columns
            num_streaming_keys=8,
            test_client=_EmulatorClient(self._project) if emulator else None,
        )
        written = batches | f"Unbatch {table}" >> beam.FlatMap(iter) | f"Insert {table}" >> write
        retry = _RetryWhileBusy(self._project, self._dataset, table)
        return written.failed_rows_with_errors | f"Retry {table}" >> beam.ParDo(retry)


class _RetryWhileBusy(beam.DoFn):
    """Beam gives up on a row after a few seconds, and on a quota error at once. Such rows wait here instead.

    That holds back only this table's rows, since Beam's write begins with a shuffle.
    """

    def __init__(self, project: str, dataset: str, table: str) -> None:
        self._id, self._table = (project, dataset), table
        self._dataset: bigquery.Dataset | None = None

    def process(self, failed: tuple[object, Row, object]) -> Iterator[tuple[object, Row, object]]:
        destination, row, errors = failed
        if not bigquery.may_pass(errors):
            yield failed
            return
        count("rows_retried")
        try:
            self._dataset = self._dataset or bigquery.Dataset(*self._id)
            letters = self._dataset.insert_patiently(self._table, [msgspec.json.encode(row)])
            reasons = [each.reason for each in letters]
        except InputError as error:
            reasons = [str(error)]
        yield from ((destination, row, reason) for reason in reasons)


class _EmulatorClient:
    """Google's own client, made picklable, and without the credentials that Beam would look for."""

    def __init__(self, project: str) -> None:
        self._client = PerProcess(bigquery.client, project)

    def insert_rows_json(self, *args: Any, **kwargs: Any) -> Any:
        return self._client.get().insert_rows_json(*args, **kwargs)


def _letter_rows(table: object, row: Row, errors: object) -> list[Row]:
    count("rows_rejected")
    count("dead_letters")
    steps.log_dead_letter(letter := rejected_letter(table, row, errors))
    return [dead_letter_row(letter, datetime.now(UTC))]


def _log_lost(table: object, row: Row, errors: object) -> None:
    count("dead_letters_rejected")
    log.error(
        "hostwatch dead letter: %s rejected it (%s): %s",
        table,
        excerpt(errors),
        msgspec.json.encode(row).decode(),
    )
