"""What a store of rows offers.

Queries are written once, in BigQuery's SQL. They name a table as {events} and a bound value as @name.
A table that an older release made reads as if it had every newer column, with null in it.
"""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Protocol

from pipeline.tables.pulse import Pulse

Row = dict[str, Any]
Parameter = str | int | bool | datetime

TABLE_NAME = re.compile(r"\{([a-z_]+)\}")
VM_PATH = "CONCAT(project_id, '/', zone, '/', instance_name)"


class Store(Protocol):
    name: str
    shared: bool  # True for a dataset, which is always read as of now
    remarks: list[str]  # a sentence for each table, of those queried so far, that is missing or damaged

    @property
    def pulse(self) -> Pulse | None:
        """What `watch` says of itself, if it writes here."""

    def has(self, table: str) -> bool:
        """False for a table that an earlier release did not make."""

    def query(self, sql: str, **parameters: Parameter) -> list[Row]:
        """Times come back in UTC. Parameters that the SQL does not name are ignored."""


def sql_list(constants: Iterable[str]) -> str:
    """For the right side of IN. Only for our own words: what a user types is bound as a parameter."""
    return "(" + ", ".join(f"'{each}'" for each in constants) + ")"


def all_of(conditions: Iterable[str]) -> str:
    return " AND ".join(conditions) or "TRUE"


def only_simulated(store: Store) -> bool:
    """Whether every event was made up, as by the demo. Otherwise a drill must not count as something real."""
    [row] = store.query("SELECT LOGICAL_AND(simulated) AS every_one FROM {events}")
    return bool(row["every_one"])


def vm_of(row: Row) -> tuple[str, str, str]:
    """Identifies a VM by where it is, so that a VM and the one recreated in its place count as one."""
    return row["project_id"], row["zone"], row["instance_name"]
