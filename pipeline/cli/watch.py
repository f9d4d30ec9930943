"""`hostwatch watch`"""

import signal
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.flags import Config, Inventory, project_list
from pipeline.clock import SourceClock
from pipeline.core.errors import InputError
from pipeline.tables.destination import dataset_id

if TYPE_CHECKING:
    from pipeline.sources.config import Settings
    from pipeline.sources.feed import Feed


def watch(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for its state and its tables.")],
    # An option takes one value, so those that follow it arrive as arguments.
    more_projects: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="ID")] = None,
    project: Annotated[
        list[str] | None,
        typer.Option(metavar="ID...", help="Poll these projects' logs. Needs only read roles."),
    ] = None,
    subscription: Annotated[
        str | None, typer.Option(metavar="PATH", help="Or read projects/PROJECT/subscriptions/NAME.")
    ] = None,
    config: Config = None,
    inventory: Inventory = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="ID", help="Add the rows to BigQuery too: PROJECT.DATASET.")
    ] = None,
    every: Annotated[str, typer.Option(metavar="DURATION", help="How often to poll with --project.")] = "15s",
    once: Annotated[bool, typer.Option("--once", help="Catch up, send and exit, as from cron.")] = False,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /metrics and /healthz.")
    ] = None,
) -> None:
    """Send real alerts from this machine. After a stop or a kill, it goes on where it was."""
    from pipeline.sources.config import SettingsWatcher, load_settings
    from pipeline.tables import folder

    projects = project_list([*(project or []), *(more_projects or [])])
    if bool(project) == bool(subscription) or bool(project) != bool(projects):
        raise InputError("give either --project ID... or --subscription PATH")
    settings = load_settings(config)
    _check_sending(settings)
    interval = _interval(every)
    clock = SourceClock()
    feed = _feed(projects, subscription, None if once else interval, settings, clock)
    home = subscription.split("/")[1] if subscription else projects[0] if len(projects) == 1 else None
    tables = None if dataset is None else dataset_id(dataset, home)
    with folder.explained(out):
        out.mkdir(parents=True, exist_ok=True)

    from pipeline.cli.greeting import Greeting
    from pipeline.cli.live_fleet import open_fleet
    from pipeline.embedded.watch.loop import Outside, Watch
    from pipeline.embedded.watch.metrics import serve
    from pipeline.embedded.watch.state import State

    with ExitStack() as stack:
        state = stack.enter_context(closing(State(out)))
        fleet = stack.enter_context(closing(open_fleet(inventory, projects, out, clock)))
        reloading = SettingsWatcher(settings, reload=True, check=_check_sending, clock=clock)
        watcher = Watch(Outside(clock, feed, fleet, reloading), state, out, tables)
        stack.callback(feed.close)
        if listen:
            serve(listen, watcher.metrics)
        for each in (signal.SIGINT, signal.SIGTERM):
            # On a thread, since the signal may come while this one holds a lock that `stop` takes.
            signal.signal(each, lambda *_: clock.start("hostwatch-stop", watcher.stop))
        greeting = Greeting(watcher, feed, fleet, settings.config, out, first_start=state.is_new)
        if not once:
            watcher.run(greeting.after_round)
        else:
            all_well = watcher.run_once()
            greeting.say_what_was_found()
            if not all_well:
                raise typer.Exit(1)


def _interval(every: str) -> timedelta:
    from pipeline.core.times import parse_duration

    if not timedelta(seconds=1) <= (interval := parse_duration(every)) <= timedelta(hours=1):
        raise InputError(f"--every {every!r} is not between 1s and 1h")
    return interval


def _check_sending(settings: "Settings") -> None:
    """Fails now on what would otherwise fail with the first alert."""
    from pipeline.notify.secrets import Secrets, check_secrets

    if settings.templates:
        from pipeline.check.samples import render_samples

        render_samples(settings)
    check_secrets(settings.config)
    if settings.config.heartbeat:
        Secrets().url(settings.config.heartbeat.url)


def _feed(
    projects: list[str],
    subscription: str | None,
    every: timedelta | None,
    settings: "Settings",
    clock: SourceClock,
) -> "Feed":
    timing = settings.config.timing
    if subscription:
        from pipeline.simulation.publisher import check_path, emulator
        from pipeline.sources.subscription_feed import SubscriptionFeed

        check_path("--subscription", subscription, "subscriptions")
        return SubscriptionFeed(subscription, clock, emulated=bool(emulator()))
    from pipeline.sources.google_api import check_projects
    from pipeline.sources.logging_feed import LoggingFeed

    check_projects(projects)
    if every and every >= timing.blind_after:
        raise InputError("--every must be shorter than timing.blind_after, or each wait would count as blind")
    return LoggingFeed(projects, every, timing.late_limit, clock)
