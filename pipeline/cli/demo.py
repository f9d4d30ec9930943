"""`hostwatch demo`"""

import json
import shlex
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.core.errors import InputError

if TYPE_CHECKING:
    from pipeline.report.summary import Summary

_INPUT = "demo-input"


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the tables and the report go.")] = Path(
        "hostwatch-demo"
    ),
) -> None:
    """Watch a made-up fleet have a bad night. Needs no credentials and no network."""
    from pipeline.report.terminal import say

    midnight = (datetime.now(UTC) - timedelta(hours=6)).replace(hour=0, minute=0, second=0, microsecond=0)
    inputs = _write_inputs(out, midnight)
    say("A made-up fleet has a bad night. Running its logs through the Beam job...\n", "dim")

    from pipeline.report.html.page import write_report

    summary = _play(inputs, out)
    for row in summary.messages:  # the first line has said so
        row["title"], row["text"] = (row[key].replace("[SIMULATED] ", "") for key in ("title", "text"))
    summary.print_counts()
    summary.print_titles()
    firing = [row for row in summary.messages if row["state"] == "firing"]
    latest = {(row["kind"], row["receiver"]): row for row in firing if row["kind"] != "storm"}
    second_failure = next(row for row in firing if "Second host error" in row["text"])
    bad_host = next(row for row in firing if "Its host also failed" in row["text"])
    storm = next(row for row in firing if "Google also reports" in row["text"])
    say("\nFour of them in full", "bold")
    summary.print_in_full([bad_host, storm, second_failure, latest["group", "db-oncall"]])

    folder = shlex.quote(str(out))
    say(f"\nOpen the report: {write_report(out)}", "bold")
    say("Then try:")
    say(f"  hostwatch history orders-db-2 --from {folder}")
    say(f"  hostwatch calendar --from {folder}")
    say(f"  hostwatch audit --inventory {shlex.quote(str(inputs / 'inventory.json'))}")


def _play(inputs: Path, out: Path) -> "Summary":
    from pipeline.core.model.coverage import Coverage
    from pipeline.core.model.events import Vm
    from pipeline.job.playback import play
    from pipeline.report.summary import Summary
    from pipeline.simulation.night import FAILING_HOST
    from pipeline.sources.config import load_settings
    from pipeline.sources.fleet.inventory import Inventory, read_inventory
    from pipeline.tables import folder
    from pipeline.tables.rows import coverage_row

    lines = (inputs / "entries.jsonl").read_bytes().splitlines()
    arrivals = [(datetime.fromisoformat(json.loads(line)["timestamp"]), line) for line in lines]

    class ShowsHosts(Inventory):
        """As the Compute API does for large GPU machines. A saved inventory cannot."""

        def host_left(self, vm: Vm, time: datetime) -> str | None:
            return FAILING_HOST.get(vm.name)

    saved, settings = (
        read_inventory([str(inputs / "inventory.json")]),
        load_settings(str(inputs / "config.yaml")),
    )
    fleet = ShowsHosts(saved.instances, saved.groups)
    play(arrivals, arrivals[-1][0], fleet, settings, out)
    # A live job learns what time it has covered from heartbeats, and the night has none.
    projects = frozenset(each.vm.project for each in fleet.instances)
    folder.append(
        out, "coverage", [coverage_row(Coverage(arrivals[0][0], arrivals[-1][0], "replay", projects))]
    )
    events = sum(1 for _ in folder.lines(out, "events"))
    return Summary(out, Counter(entries=len(lines), track_event=events), [])


def _write_inputs(out: Path, midnight: datetime) -> Path:
    """Each demo replaces the last one's tables, and nobody else's."""
    from pipeline.simulation import night
    from pipeline.tables import folder
    from pipeline.tables.schema import TABLES, table_file

    folder.prepare(out)
    if any(not row.get("simulated") for row in folder.read(out, "events")):
        raise InputError(f"{out} holds real events; give the demo a folder of its own")
    for table in TABLES:
        table_file(out, table).unlink()
    inputs = out / _INPUT
    inputs.mkdir(exist_ok=True)
    (inputs / "entries.jsonl").write_text(
        "".join(f"{json.dumps(each)}\n" for each in night.entries(midnight))
    )
    (inputs / "inventory.json").write_text(json.dumps(night.inventory(), indent=1))
    (inputs / "config.yaml").write_text(night.CONFIG)
    return inputs
