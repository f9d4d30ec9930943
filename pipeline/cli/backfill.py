"""`hostwatch backfill`"""

from datetime import UTC, datetime
from functools import partial
from typing import Annotated

import typer

from pipeline.cli.flags import Config, Dataset, Inventory, Out, destination, project_list, time_flag
from pipeline.core.errors import InputError


def backfill(
    project: Annotated[list[str], typer.Option(metavar="ID...", help="The projects whose logs to read.")],
    more_projects: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="ID")] = None,
    since: Annotated[
        str, typer.Option(metavar="TIME", help="How far back, such as 30d or 2026-11-01.")
    ] = "30d",
    inventory: Inventory = None,
    config: Config = None,
    out: Out = None,
    dataset: Dataset = None,
) -> None:
    """Fill the tables from Cloud Logging's history. Sends nothing."""
    from pipeline.sources.config import load_settings
    from pipeline.sources.fleet.inventory import read_inventory
    from pipeline.sources.google_api import check_projects

    now, projects = datetime.now(UTC), project_list([*project, *(more_projects or [])])
    check_projects(projects)
    start, settings = time_flag("--since", since, now), load_settings(config)
    if start >= now:
        raise InputError(f"--since {since!r} is not in the past")
    where = destination(out, dataset, projects[0] if len(projects) == 1 else None)

    from pipeline.cli.replaying import run_replay
    from pipeline.core.model.coverage import Coverage
    from pipeline.sources.cloud_logging import read_history
    from pipeline.sources.fleet.compute_api import list_inventory
    from pipeline.sources.fleet.inventory import Inventory as Fleet

    try:
        fleet = read_inventory(inventory) if inventory else list_inventory(projects)
    except InputError as error:
        if inventory:
            raise
        fleet = Fleet(remarks=[f"The VMs could not be listed, so their policies are unknown: {error}"])
    summary = run_replay(
        partial(read_history, since=start, until=now),
        projects,
        fleet=fleet,
        settings=settings,
        until=now,
        covered=Coverage(start, now, "backfill", frozenset(projects)),
        out=where,
        remarks=fleet.remarks,
    )
    if summary.rejected_rows:
        raise InputError(
            f"{dataset}: BigQuery rejected {summary.rejected_rows:,} rows; the log above says why"
        )
    summary.print_all(f"The tables are in {out or dataset}.")
