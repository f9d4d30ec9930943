"""The tables, and the schema files that the job, the queries and Terraform all read."""

import json
from pathlib import Path
from typing import Any

TABLES = (
    "events",
    "incidents",
    "zone_windows",
    "alerts",
    "dead_letters",
    "coverage",
    "group_health",
    "provider_events",
)
ADDED_TABLES = ("group_health", "provider_events")  # a folder or a dataset of an earlier release lacks them


def columns(table: str) -> list[dict[str, Any]]:
    """The table's fields, in BigQuery's JSON schema format."""
    fields: list[dict[str, Any]] = json.loads((Path(__file__).parent / f"schemas/{table}.json").read_bytes())
    return fields


def table_file(folder: Path, table: str) -> Path:
    return folder / f"{table}.jsonl"
