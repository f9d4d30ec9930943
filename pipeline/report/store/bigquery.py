"""Queries a BigQuery dataset."""

import os
import re
from datetime import datetime

from google.api_core.exceptions import NotFound
from google.auth.exceptions import GoogleAuthError
from google.cloud import bigquery

from pipeline.core.errors import InputError
from pipeline.report.store.base import TABLE_NAME, Parameter, Row
from pipeline.sources import google_api
from pipeline.tables.destination import parse_dataset
from pipeline.tables.schema import columns

_TYPES = {str: "STRING", int: "INT64", bool: "BOOL", datetime: "TIMESTAMP"}
_SQL_TYPES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL"}  # a schema file's names for them
# The client's own default is to retry for ten minutes, and someone is waiting for this answer.
RETRY_SECONDS = 30.0


class BigQuery:
    shared, pulse = True, None

    def __init__(self, name: str) -> None:
        project, dataset = parse_dataset(name)
        credentials = google_api.credentials(os.environ.get("BIGQUERY_EMULATOR_HOST"))
        try:
            self._client = bigquery.Client(project, credentials)
        except (OSError, GoogleAuthError):
            raise InputError(
                f"--dataset {name}: there is no default project; give PROJECT.{dataset}"
            ) from None
        self.name = f"{self._client.project}.{dataset}"
        self.remarks: list[str] = []
        self._tables: dict[str, str] = {}

    def has(self, table: str) -> bool:
        try:
            self._tables[table] = self._tables.get(table) or self._with_every_column(table)
        except NotFound:
            return False
        except google_api.call_errors():
            pass  # the query will say why
        return True

    def query(self, sql: str, **parameters: Parameter) -> list[Row]:
        bound = [
            bigquery.ScalarQueryParameter(name, _TYPES[type(parameters[name])], parameters[name])
            for name in sorted(set(re.findall(r"@(\w+)", sql)))
        ]
        try:
            for table in set(TABLE_NAME.findall(sql)) - self._tables.keys():
                self._tables[table] = self._with_every_column(table)
            rows = self._client.query_and_wait(
                TABLE_NAME.sub(lambda found: self._tables[found[1]], sql),
                job_config=bigquery.QueryJobConfig(query_parameters=bound),
                api_timeout=60,
                retry=bigquery.DEFAULT_RETRY.with_timeout(RETRY_SECONDS),
                job_retry=None,
            )
            return [dict(row) for row in rows]
        except google_api.call_errors() as error:
            roles = "roles/bigquery.jobUser roles/bigquery.dataViewer"
            need = google_api.Need("bigquery", roles, self._client.project, "no such dataset or table")
            raise InputError(f"BigQuery dataset {self.name}: {google_api.explain(error, need)}") from None

    def _with_every_column(self, table: str) -> str:
        """The table as SQL. One that has not been upgraded yet gets nulls for the columns that it lacks."""
        retry = bigquery.DEFAULT_RETRY.with_timeout(RETRY_SECONDS)
        present = {field.name for field in self._client.get_table(f"{self.name}.{table}", retry, 60).schema}
        nulls = [
            f"CAST(NULL AS {_SQL_TYPES.get(field['type'], field['type'])}) AS {field['name']}"
            for field in columns(table)
            if field["name"] not in present and field["mode"] == "NULLABLE"
        ]
        name = f"`{self.name}.{table}`"
        return f"(SELECT *, {', '.join(nulls)} FROM {name})" if nulls else name
