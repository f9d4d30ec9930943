"""`hostwatch report`"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.flags import (
    From,
    FromDataset,
    Group,
    Labels,
    Since,
    Until,
    open_store,
    read_labels,
    read_range,
)
from pipeline.core.errors import InputError


def report(
    folder: From = None,
    dataset: FromDataset = None,
    since: Since = None,
    until: Until = None,
    group: Group = None,
    label: Labels = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="An .html file, or a folder for report.html.",
            show_default="the --from folder, or here",
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print its figures as one JSON object instead.")
    ] = False,
) -> None:
    """Write a report on incidents, downtime and alerts, as one HTML file."""
    from pipeline.report import terminal
    from pipeline.report.html.figures import read_figures
    from pipeline.report.html.page import FILE_NAME, write_report_to
    from pipeline.report.html.record import as_record
    from pipeline.report.selection import Selection

    now = datetime.now(UTC)
    start, end = read_range(since, until, now)
    vms = Selection(group=group, labels=read_labels(label))
    store = open_store(folder, dataset)
    if as_json:
        if out:
            raise InputError("give either --json or --out")
        terminal.print_json(as_record(read_figures(store, now, start, end, vms)))
        return
    target = out or folder or Path()
    file = out if out and out.suffix.lower() in (".html", ".htm") else target / FILE_NAME
    terminal.say(f"Wrote {write_report_to(file, store, now, start, end, vms)}")
    for remark in store.remarks:
        terminal.remark(remark)
