"""Queries an output folder with DuckDB."""

import glob
import os
import re
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from pipeline.core.errors import InputError
from pipeline.core.text import plural
from pipeline.report.store.base import TABLE_NAME, Parameter, Row
from pipeline.tables.pulse import Pulse, read_pulse, table_sizes
from pipeline.tables.recent import RecentRows
from pipeline.tables.schema import TABLES, columns, table_file

_TYPES = {"STRING": "VARCHAR", "INTEGER": "BIGINT", "FLOAT": "DOUBLE"}
_BIGQUERY_FUNCTIONS = """
    CREATE MACRO unix_seconds(time) AS CAST(floor(epoch(time)) AS BIGINT);
    CREATE MACRO logical_and(value) AS bool_and(value);
    CREATE MACRO logical_or(value) AS bool_or(value);
    CREATE MACRO to_json_string(value) AS CAST(to_json(value) AS VARCHAR);
    CREATE MACRO div(dividend, divisor) AS dividend // divisor;
    CREATE MACRO regexp_contains(string, pattern) AS regexp_matches(string, pattern);
"""


class Folder:
    shared = False

    def __init__(self, path: Path, *, recent_only: bool = False) -> None:
        """`recent_only` is for a question about the present."""
        if not path.is_dir():
            raise InputError(f"{path}: no such folder")
        if not any(table_file(path, table).exists() for table in TABLES):
            raise InputError(f"{path} has no events.jsonl; give the folder that --out named")
        self.name = str(path)
        self.remarks: list[str] = []
        self._path, self._recent, self._recent_only = path, RecentRows(path), recent_only
        self._loaded: set[str] = set()
        self._database = duckdb.connect(
            config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        )
        self._database.execute("SET enable_progress_bar = false;" + _BIGQUERY_FUNCTIONS)

    def has(self, table: str) -> bool:
        return table_file(self._path, table).exists()

    @cached_property
    def pulse(self) -> Pulse | None:
        try:
            pulse = read_pulse(self._path)
        except InputError as error:
            self.remarks.append(f"{error}.")
            return None
        sizes = table_sizes(self._path)
        shrunken = (
            table for table, size in sizes.items() if pulse and size < pulse.table_bytes.get(table, 0)
        )
        self.remarks += (f"{table}.jsonl has lost rows since `watch` wrote to it." for table in shrunken)
        return pulse

    def query(self, sql: str, **parameters: Parameter) -> list[Row]:
        for table in set(TABLE_NAME.findall(sql)) - self._loaded:
            self._load(table)
        bound = {name: _naive(parameters[name]) for name in re.findall(r"@(\w+)", sql)}
        sql = TABLE_NAME.sub(r"\1", sql).replace("@", "$")
        # DuckDB names what UNNEST yields as `_(name)`.
        result = self._database.execute(re.sub(r"(UNNEST\(\w+\) AS) (\w+)", r"\1 _(\2)", sql), bound)
        names = [column[0] for column in result.description]
        return [dict(zip(names, map(_aware, values), strict=True)) for values in result.fetchall()]

    def _load(self, table: str) -> None:
        """Reads the file once, so that every query sees the same rows while a live job appends."""
        fields = columns(table)
        types = {field["name"]: _type(field) for field in fields}
        self._database.execute(f"CREATE TABLE {table} ({_declare(fields)})")
        self._loaded.add(table)
        file = table_file(self._path, table)
        if not file.exists():
            if table in ("events", "incidents"):  # no rows there would read as "nothing happened"
                self.remarks.append(f"{file.name} is missing.")
            return
        with TemporaryDirectory() as scratch:
            self._insert(table, file, types, Path(scratch))

    def _insert(self, table: str, file: Path, types: dict[str, str], scratch: Path) -> None:
        named = file
        try:
            if (self._recent_only or table == "coverage") and self._recent.is_large(table):
                (file := scratch / file.name).write_bytes(self._recent.read(table))
            last_line_is_whole = _ends_with_newline(file)
            size = file.stat().st_size
            self._database.execute(
                f"""INSERT INTO {table} SELECT * FROM read_json(
                    $file, columns = $types, format = 'newline_delimited',
                    ignore_errors = true, hive_partitioning = false)""",
                {"file": glob.escape(str(file.absolute())), "types": types},
            )
        except duckdb.Error as error:
            raise InputError(f"{named}: {str(error).splitlines()[0]}") from None
        except OSError as error:
            raise InputError(f"{named}: {error.strerror}") from None
        self._drop_broken_rows(table, file, last_line_is_whole and file.stat().st_size == size)

    def _drop_broken_rows(self, table: str, file: Path, last_line_is_whole: bool) -> None:
        """A job that was killed leaves half a line, which must not make the rest of the file useless."""
        required = [field["name"] for field in columns(table) if field["mode"] == "REQUIRED"]
        broken = " OR ".join(f'"{name}" IS NULL' for name in required)
        # A last line with no end is not counted, since `watch` may be writing it.
        [(rows, count, first)] = self._database.execute(
            f"""SELECT count(*), count(*) FILTER (bad), min(rowid) FILTER (bad) + 1 FROM (
                SELECT rowid, ({broken}) AND ($whole OR rowid < max(rowid) OVER ()) AS bad FROM {table})""",
            {"whole": last_line_is_whole},
        ).fetchall()
        [(dropped,)] = self._database.execute(f"DELETE FROM {table} WHERE {broken}").fetchall()
        if count and dropped == rows:
            raise InputError(f"{file} holds no row of hostwatch's {table} table")
        if count:
            self.remarks.append(
                f"{file.name}: left out {plural(count, 'unreadable row')}, from row {first:,} on."
            )


def _ends_with_newline(file: Path) -> bool:
    with file.open("rb") as stream:
        stream.seek(max(stream.seek(0, os.SEEK_END) - 1, 0))
        return stream.read(1) == b"\n"


def _declare(fields: list[Row]) -> str:
    return ", ".join(f'"{field["name"]}" {_type(field)}' for field in fields)


def _type(field: Row) -> str:
    kind: str = field["type"]
    kind = f"STRUCT({_declare(field['fields'])})" if kind == "RECORD" else _TYPES.get(kind, kind)
    return f"{kind}[]" if field["mode"] == "REPEATED" else kind


# Inside DuckDB times are UTC with no zone attached, so that the machine's time zone cannot change them.
def _naive(value: Parameter) -> Parameter:
    return value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) else value


def _aware(value: Any) -> Any:
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value
