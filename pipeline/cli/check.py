"""`hostwatch check`"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.flags import Inventory, project_list
from pipeline.core.errors import InputError
from pipeline.tables.destination import dataset_id

if TYPE_CHECKING:
    from pipeline.check.access import AccessCheck, Finding
    from pipeline.sources.config import Settings


def check(
    config: Annotated[str | None, typer.Option(metavar="FILE", help="YAML, local or gs://.")] = None,
    # An option takes one value, so those that follow it arrive as arguments.
    more_projects: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="ID")] = None,
    project: Annotated[
        list[str] | None, typer.Option(metavar="ID...", help="Try each read that `watch` makes of these.")
    ] = None,
    subscription: Annotated[
        str | None, typer.Option(metavar="PATH", help="Or try projects/PROJECT/subscriptions/NAME.")
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="ID", help="Check that rows can be added to PROJECT.DATASET.")
    ] = None,
    explain: Annotated[
        str | None, typer.Option(metavar="VM", help="Show who hears of this VM: NAME or PROJECT/ZONE/NAME.")
    ] = None,
    inventory: Inventory = None,
    send_test: Annotated[
        bool, typer.Option("--send-test", help="Send each receiver a sample incident. It pages.")
    ] = False,
) -> None:
    """Check a config and its templates, access to Google Cloud, and the receivers."""
    from pipeline.check.config import cautions
    from pipeline.check.explain import explain_vm
    from pipeline.report.terminal import remark, say
    from pipeline.sources.fleet.inventory import read_inventory

    projects = project_list([*(project or []), *(more_projects or [])])
    if (project and subscription) or bool(project) != bool(projects):
        raise InputError("give either --project ID... or --subscription PATH")
    online = bool(projects or subscription or dataset)
    if config is None and (send_test or not online):
        raise InputError("give --config FILE")
    settings, now = _valid_settings(config), datetime.now(UTC)
    fleet, failures = read_inventory(inventory or []), []
    for line in fleet.remarks:
        remark(line)
    if online:
        access = _check_access(settings, projects, subscription, dataset, compute=not inventory)
        fleet, failures = access.inventory or fleet, _sum_up(access.findings)
    for caution in cautions(settings.config, fleet, now):
        say(caution, "yellow")
    for line in explain_vm(explain, fleet, settings.config, now) if explain else ():
        say(line)
    if send_test:
        failures += _send_tests(settings)
    if failures:
        raise InputError("; ".join(failures))


def _valid_settings(path: str | None) -> "Settings":
    from pipeline.check.samples import render_samples
    from pipeline.report.terminal import say
    from pipeline.sources.config import Settings, load_without_silences
    from pipeline.sources.silences.file import read_silences

    if path is None:
        return Settings()
    # `watch` and the job go on past a broken silences file, but a check must fail on it.
    settings = load_without_silences(path)
    settings = settings.with_silences(read_silences(settings.silences_path))
    samples, config = render_samples(settings), settings.config
    say(
        f"{path} is valid. Receivers: {len(config.receivers)}, routes: {len(config.routes or ())},"
        f" silences: {len(config.silences)}. {samples} sample alerts render."
    )
    return settings


def _check_access(
    settings: "Settings", projects: list[str], subscription: str | None, dataset: str | None, *, compute: bool
) -> "AccessCheck":
    from pipeline.check.access import AccessCheck
    from pipeline.simulation.publisher import check_path, emulator
    from pipeline.sources.google_api import check_projects

    check_projects(projects)
    if subscription:
        check_path("--subscription", subscription, "subscriptions")
    home = subscription.split("/")[1] if subscription else projects[0] if len(projects) == 1 else None
    tables = None if dataset is None else dataset_id(dataset, home)

    access = AccessCheck(_show)
    if projects:
        access.projects(projects, compute=compute)
    if subscription:
        access.subscription(subscription, emulated=bool(emulator()), compute=compute)
    if tables:
        access.dataset(tables)
    access.secrets(settings.config)
    return access


def _show(finding: "Finding") -> None:
    from pipeline.check.access import Verdict
    from pipeline.report.terminal import say

    colour = {Verdict.PASSED: "green", Verdict.FAILED: "red", Verdict.UNKNOWN: "yellow"}[finding.verdict]
    say(f"{finding.subject}: {finding.verdict}{f': {finding.detail}' if finding.detail else ''}", colour)
    if finding.fix:
        say(f"    {finding.fix}")


def _sum_up(findings: "list[Finding]") -> list[str]:
    """Prints the counts, and gives the first failure, if any, for the exit."""
    from pipeline.check.access import Verdict
    from pipeline.report.terminal import say

    verdicts = [each.verdict for each in findings]
    say(", ".join(f"{verdicts.count(each)} {each.lower()}" for each in Verdict) + ".", "bold")
    return [f"{each.subject}: {each.detail}" for each in findings if each.verdict is Verdict.FAILED][:1]


def _send_tests(settings: "Settings") -> list[str]:
    from pipeline.check.send_test import send_tests
    from pipeline.report.terminal import say

    errors = send_tests(settings, say)
    for name, error in errors.items():
        say(f"{name}: {f'FAILED: {error}' if error else 'sent'}", "red" if error else "green")
    return [f"the test did not reach {name} ({error})" for name, error in errors.items() if error]
