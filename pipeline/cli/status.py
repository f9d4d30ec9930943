"""`hostwatch status`"""

from datetime import UTC, datetime
from typing import Annotated

import typer

from pipeline.cli.flags import From, FromDataset, open_store


def status(
    folder: From = None,
    dataset: FromDataset = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show what is down, what is at risk, and how fresh the data is."""
    from pipeline.report import terminal
    from pipeline.report.status.query import read_status
    from pipeline.report.status.text import as_record, print_status

    standing = read_status(open_store(folder, dataset, recent_only=True), datetime.now(UTC))
    if as_json:
        terminal.print_json(as_record(standing))
    else:
        print_status(standing)
