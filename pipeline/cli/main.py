"""The `hostwatch` command."""

import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from pipeline.cli.audit import audit
from pipeline.cli.backfill import backfill
from pipeline.cli.calendar import calendar
from pipeline.cli.check import check
from pipeline.cli.demo import demo
from pipeline.cli.history import history
from pipeline.cli.replay import replay
from pipeline.cli.report import report
from pipeline.cli.run import run
from pipeline.cli.silence import silence
from pipeline.cli.simulate import simulate
from pipeline.cli.status import status
from pipeline.cli.watch import watch
from pipeline.core.errors import InputError
from pipeline.core.text import one_line

app = typer.Typer(
    help="One alert for each Compute Engine host incident. Start with: hostwatch demo",
    add_completion=False,
    rich_markup_mode=None,  # the rich help shows `<bool>` after each flag, as if it took a value
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,  # they would print local variables, secrets among them
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hostwatch {version('gce-hostwatch')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


_COMMANDS = (
    demo,
    watch,
    status,
    silence,
    history,
    calendar,
    report,
    audit,
    check,
    replay,
    backfill,
    simulate,
)
for command in _COMMANDS:
    app.command()(command)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(run)


def main() -> None:
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    logging.getLogger("google.auth").setLevel(logging.ERROR)  # we name missing credentials ourselves
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="hostwatch", standalone_mode=False))
    except InputError as error:
        _refuse(str(error))
    except typer.TyperException as error:
        _refuse(error.format_message())
    except typer.Abort:
        sys.exit(130)


def _refuse(cause: str) -> None:
    print(f"hostwatch: {one_line(cause)}", file=sys.stderr)
    sys.exit(2)
