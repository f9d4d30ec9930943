"""The flags that several commands share."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.core.errors import InputError
from pipeline.tables.destination import Destination, dataset_id

if TYPE_CHECKING:
    from pipeline.report.store.base import Store

Config = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="YAML, local or gs://. With none, the console is the only receiver."),
]
Inventory = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FILE", help="gcloud's list of instances or of MIGs, for policies. May be repeated."
    ),
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Add the tables' rows to this folder.")]
Dataset = Annotated[str | None, typer.Option(metavar="ID", help="Add them to BigQuery: PROJECT.DATASET.")]

# Those of the commands that read stored rows.
From = Annotated[
    Path | None, typer.Option("--from", metavar="DIR", help="An output folder, as written by --out.")
]
FromDataset = Annotated[str | None, typer.Option(metavar="ID", help="A BigQuery dataset: PROJECT.DATASET.")]
Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="The start of a range, such as 2026-12-01 or 30d.")
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="The end of a range.")]
Group = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Only this group: a label's value, node pool, nodeset or MIG."),
]
Labels = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only VMs with this label. May be repeated.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON array. Remarks go to stderr.")]


def destination(out: Path | None, dataset: str | None, project: str | None) -> Destination:
    """`project` holds the dataset, unless the flag names another."""
    if (out is None) == (dataset is None):
        raise InputError("give either --out DIR or --dataset ID")
    return Destination(out, None if dataset is None else dataset_id(dataset, project))


def time_flag(flag: str, text: str, now: datetime) -> datetime:
    return _echoed(flag, span_flag(flag, text, now)[0])


def span_flag(
    flag: str, text: str, now: datetime, after: datetime | None = None
) -> tuple[datetime, datetime]:
    """A time that names no zone is in the machine's."""
    from dateutil.tz import tzlocal

    from pipeline.core.times import parse_span

    try:
        return parse_span(text, now, tzlocal(), after)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def _echoed(flag: str, time: datetime) -> datetime:
    """Results are in UTC, so on a machine that is not, this says how a typed time was read."""
    from dateutil.tz import tzlocal

    from pipeline.core.times import format_time

    if (local := format_time(time, tzlocal())) != format_time(time):
        typer.echo(f"{flag} is {local} ({format_time(time)}).", err=True)
    return time


def project_list(values: list[str] | None) -> list[str]:
    return list(
        dict.fromkeys(each.strip() for value in values or () for each in value.split(",") if each.strip())
    )


def open_store(folder: Path | None, dataset: str | None, *, recent_only: bool = False) -> "Store":
    if folder is not None and dataset is None:
        from pipeline.report.store.folder import Folder

        return Folder(folder, recent_only=recent_only)
    if dataset is not None and folder is None:
        from pipeline.report.store.bigquery import BigQuery

        return BigQuery(dataset)
    raise InputError("give either --from DIR or --dataset ID")


def read_range(
    since: str | None, until: str | None, now: datetime, *, end_included: bool = False
) -> tuple[datetime | None, datetime | None]:
    from pipeline.core.times import format_time

    start = None if since is None else time_flag("--since", since, now)
    end = (
        None
        if until is None
        else _echoed("--until", span_flag("--until", until, now)[1 if end_included else 0])
    )
    if start and end and start >= end:
        raise InputError(f"--since {format_time(start)} is not before --until {format_time(end)}")
    return start, end


def read_labels(flags: list[str] | None) -> dict[str, str]:
    labels = {}
    for pair in (pair for flag in flags or () for pair in flag.split(",")):
        key, equals, value = map(str.strip, pair.partition("="))
        if not key or not equals:
            raise InputError(f"--label {pair!r} is not KEY=VALUE")
        if key in labels:
            raise InputError(f"--label {key!r} is given twice, and a VM has only one value for it")
        labels[key] = value
    return labels
