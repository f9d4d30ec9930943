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
) -> None:
    """Write a report on incidents, downtime and alerts, as one HTML file."""
    from pipeline.report import terminal
    from pipeline.report.html.page import FILE_NAME, write_report_to
    from pipeline.report.selection import Selection

    now = datetime.now(UTC)
    start, end = read_range(since, until, now)
    vms = Selection(group=group, labels=read_labels(label))
    store = open_store(folder, dataset)
    target = out or folder or Path()
    file = out if out and out.suffix.lower() in (".html", ".htm") else target / FILE_NAME
    terminal.say(f"Wrote {write_report_to(file, store, now, start, end, vms)}")
    for remark in store.remarks:
        terminal.remark(remark)
