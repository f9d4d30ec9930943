"""`hostwatch calendar`"""

from datetime import UTC, datetime
from typing import Annotated

import typer

from pipeline.cli.flags import From, FromDataset, Json, open_store
from pipeline.core.errors import InputError


def calendar(
    folder: From = None,
    dataset: FromDataset = None,
    as_json: Json = False,
    ics: Annotated[bool, typer.Option("--ics", help="Print an iCalendar file.")] = False,
) -> None:
    """Show the coming maintenance windows, by group."""
    from pipeline.report import terminal
    from pipeline.report.calendar.ics import as_ics
    from pipeline.report.calendar.query import read_calendar
    from pipeline.report.calendar.text import clash_warning, heading, print_calendar
    from pipeline.report.coverage import read_coverage
    from pipeline.report.doubts import read_doubts

    if as_json and ics:
        raise InputError("give either --json or --ics")
    store, now = open_store(folder, dataset), datetime.now(UTC)
    coverage = read_coverage(store)
    found = read_calendar(store, coverage, now)
    doubts = read_doubts(store, coverage, coverage.projects, found.notice_period, now)
    lines = [heading(found, coverage, doubts), *doubts]
    if not (as_json or ics):
        terminal.say("\n".join(lines))
        print_calendar(found)
        return
    terminal.remark("\n".join([*lines, *map(clash_warning, found.clashes)]))
    if as_json:
        terminal.print_json(found.entries)
    else:
        typer.echo(as_ics(found), nl=False)
