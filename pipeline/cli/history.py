"""`hostwatch history`"""

from datetime import UTC, datetime
from typing import Annotated

import typer

from pipeline.cli.flags import (
    From,
    FromDataset,
    Group,
    Json,
    Labels,
    Since,
    Until,
    open_store,
    read_labels,
    read_range,
    span_flag,
)
from pipeline.core.errors import InputError

_TABLE_ROWS = 100


def history(
    vm: Annotated[
        str | None, typer.Argument(metavar="VM", help="A name, which may hold *, or a numeric id.")
    ] = None,
    folder: From = None,
    dataset: FromDataset = None,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Such as 'yesterday 03:12', '2h ago' or a whole day. In this machine's zone."
        ),
    ] = None,
    around: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How far either side of --at.", show_default="30m")
    ] = None,
    since: Since = None,
    until: Until = None,
    group: Group = None,
    mig: Annotated[str | None, typer.Option(metavar="NAME", help="Only this managed instance group.")] = None,
    label: Labels = None,
    zone: Annotated[str | None, typer.Option(metavar="NAME", help="Only this zone.")] = None,
    project: Annotated[str | None, typer.Option(metavar="ID", help="Only this project.")] = None,
    host: Annotated[
        str | None, typer.Option(metavar="ID", help="Only what happened on this physical host.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=10**9,
            metavar="N",
            help="The newest rows to show; 0 for all.",
            show_default="100; all in JSON and CSV",
        ),
    ] = None,
    as_json: Json = False,
    as_csv: Annotated[
        bool,
        typer.Option("--csv", help="Print the events with Google's ids, for a support case."),
    ] = False,
) -> None:
    """Was it Google? Show the host events and incidents around a time."""
    from pipeline.core.times import parse_duration
    from pipeline.report import terminal
    from pipeline.report.history import text
    from pipeline.report.history.query import HistoryQuery, read_history
    from pipeline.report.history.verdict import summary
    from pipeline.report.selection import Selection

    if as_json and as_csv:
        raise InputError("give either --json or --csv")
    now = datetime.now(UTC)
    start, end = read_range(since, until, now, end_included=True)
    if at is not None:
        if start or end:
            raise InputError("give either --at, or --since and --until")
        first, last = span_flag("--at", at, now)
        reach = parse_duration(around or ("30m" if first == last else "0s"))
        start, end = first - reach, last + reach
    elif around:
        raise InputError("--around needs --at")
    vms = Selection(vm, group, mig, zone, project, read_labels(label), host)
    if limit is None and not (as_json or as_csv):
        limit = _TABLE_ROWS
    answer = read_history(open_store(folder, dataset), HistoryQuery(vms, start, end, limit), now)
    if not (as_json or as_csv):
        text.print_history(answer)
        return
    if as_json:
        terminal.print_json(text.as_records(answer))
    else:
        typer.echo(text.as_csv(answer), nl=False)
    terminal.remark("\n".join(summary(answer)))
