"""The SQL that says which stored rows count. Terraform makes views of it, and the commands run it inline.

The files are in BigQuery's dialect. In what these functions return, a table is named as {events}.
"""

import re
from pathlib import Path

# The files of upgrade/ that fill in what a table's older rows lack, in order. bigquery.tf lists them too.
_UPGRADES = {"events": ("vm_columns", "events"), "incidents": ("vm_columns",), "alerts": ("alerts",)}


def upgraded(table: str, where: str = "TRUE") -> str:
    """The rows that meet `where`, with repeats and old revisions, as this release would have written them."""
    rows = f"(SELECT * FROM {{{table}}} WHERE {where})"
    for name in _UPGRADES.get(table, ()):
        rows = _subquery(f"upgrade/{name}", source=rows)
    return rows


def current(table: str, where: str = "TRUE") -> str:
    """The view `current_TABLE`, over only the rows that meet `where`, which makes it cheaper.

    `where` must take all of a key's rows or none, or a superseded revision could count as current.
    """
    return _subquery(f"current_{table}", source=upgraded(table, where), events="{events}")


def _subquery(name: str, **sources: str) -> str:
    sql = (Path(__file__).parent / f"{name}.sql").read_text()
    return "(\n" + re.sub(r"\$\{(\w+)\}", lambda found: sources[found[1]], sql) + ")"
