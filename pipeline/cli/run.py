"""`hostwatch run`"""

import copy
import dataclasses
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.flags import Config, Dataset, Inventory, Out, destination, project_list
from pipeline.core.errors import InputError
from pipeline.tables.destination import Destination

if TYPE_CHECKING:
    from pipeline.core.model.fleet import Fleet
    from pipeline.job.per_process import PerProcess
    from pipeline.sources.config import Settings


def run(
    context: typer.Context,
    subscription: Annotated[str, typer.Option(metavar="PATH", help="projects/PROJECT/subscriptions/NAME")],
    inventory: Inventory = None,
    watch: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID", help="Projects whose VMs to list from the start, if there is no --inventory."
        ),
    ] = None,
    config: Config = None,
    out: Out = None,
    dataset: Dataset = None,
) -> None:
    """Launch the streaming job on Dataflow, with --runner=DataflowRunner and Beam's other flags.

    With no runner it runs here, only for testing. For real alerts from one machine, use hostwatch watch.
    """
    from pipeline.check.samples import render_samples
    from pipeline.report.terminal import remark
    from pipeline.simulation.publisher import check_path
    from pipeline.sources.config import load_settings

    check_path("--subscription", subscription, "subscriptions")
    where, settings = destination(out, dataset, subscription.split("/")[1]), load_settings(config)
    if settings.templates:
        render_samples(settings)

    from pipeline.job import streaming

    options = streaming.read_options(context.args)
    local = streaming.runner_name(options) == "direct"
    _check_reach(settings, where, local=local)
    if not local and config and not config.startswith("gs://"):
        remark(f"{config} is copied into the job and will not reload; a gs:// path would.")
        settings = dataclasses.replace(settings, path=None)
    fleet = _fleet(inventory, project_list(watch), local=local)
    pipeline = streaming.streaming_pipeline(subscription, where, fleet, settings, options)
    if local:
        from pipeline.job.local import run_until_stopped

        run_until_stopped(pipeline, subscription, out)
    else:
        print(streaming.submit(pipeline))


def _check_reach(settings: "Settings", where: Destination, *, local: bool) -> None:
    """Fails now on what would otherwise fail with the first alert."""
    from pipeline.notify.secrets import check_secret, secret_refs
    from pipeline.report.terminal import remark

    if not local and where.folder:
        raise InputError("Dataflow's workers cannot write to --out; give --dataset")
    for name, receiver in settings.config.receivers.items():
        for ref in secret_refs(receiver):
            if local:
                check_secret(receiver, ref)
            elif not ref.startswith("secret:"):
                remark(f"The receiver {name} reads {ref} on Dataflow's workers; did you mean secret:?")


def _fleet(inventory: list[str] | None, projects: list[str], *, local: bool) -> "PerProcess[Fleet]":
    from pipeline.cli.live_fleet import fixed_fleet
    from pipeline.job.per_process import PerProcess
    from pipeline.sources.fleet.live import LiveFleet
    from pipeline.sources.google_api import check_projects

    check_projects(projects)
    if inventory and projects:
        raise InputError("give either --inventory or --watch")
    fleet = fixed_fleet(inventory, projects, local=local)
    if local:
        return PerProcess.here(fleet or LiveFleet(projects))
    # An inventory is pickled into the job, and each worker takes a copy.
    return PerProcess(copy.copy, fleet) if fleet else PerProcess(LiveFleet, projects)
