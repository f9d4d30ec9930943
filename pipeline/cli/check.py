"""`hostwatch check`"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.flags import Inventory
from pipeline.core.errors import InputError

if TYPE_CHECKING:
    from pipeline.sources.config import Settings


def check(
    config: Annotated[str, typer.Option(metavar="FILE", help="YAML, local or gs://.")],
    explain: Annotated[
        str | None, typer.Option(metavar="VM", help="Show who hears of this VM: NAME or PROJECT/ZONE/NAME.")
    ] = None,
    inventory: Inventory = None,
    send_test: Annotated[
        bool, typer.Option("--send-test", help="Send each receiver a marked message.")
    ] = False,
) -> None:
    """Check a config and its templates."""
    from pipeline.check.config import cautions
    from pipeline.check.explain import explain_vm
    from pipeline.check.samples import render_samples
    from pipeline.report.terminal import remark, say
    from pipeline.sources.config import load_without_silences
    from pipeline.sources.fleet.inventory import read_inventory
    from pipeline.sources.silences.file import read_silences

    # A host goes on past a broken silences file, but a check must fail on it.
    settings = load_without_silences(config).with_silences(read_silences(config))
    now, samples, found = datetime.now(UTC), render_samples(settings), settings.config
    fleet = read_inventory(inventory or [])
    explained = explain_vm(explain, fleet, found, now) if explain else []
    say(
        f"{config} is valid. Receivers: {len(found.receivers)}, routes: {len(found.routes or ())},"
        f" silences: {len(found.silences)}. {samples} sample alerts render."
    )
    for line in fleet.remarks:
        remark(line)
    for caution in cautions(found, fleet, now):
        say(caution, "yellow")
    for line in explained:
        say(line)
    if send_test:
        _send_tests(settings, now)


def _send_tests(settings: "Settings", now: datetime) -> None:
    from pipeline.check.samples import send_test
    from pipeline.report.terminal import say

    failures = []
    for name in settings.config.receivers:
        outcome = send_test(settings, name, now)
        fault = outcome.reason or outcome.refused
        say(f"{name}: {f'FAILED: {fault}' if fault else 'sent'}", "red" if fault else "green")
        failures += [f"{name} ({fault})"] if fault else []
    if failures:
        raise InputError(f"{settings.path}: the test did not reach {', '.join(failures)}")
