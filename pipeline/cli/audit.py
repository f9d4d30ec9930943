"""`hostwatch audit`"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.flags import Json, project_list
from pipeline.core.errors import InputError
from pipeline.core.model.events import Severity

if TYPE_CHECKING:
    from pipeline.core.model.inventory import Instance
    from pipeline.sources.fleet.inventory import Inventory


def audit(
    # An option takes one value, so those that follow it arrive as arguments.
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="FILE|ID")] = None,
    inventory: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE...", help="Saved lists of VMs and managed instance groups."),
    ] = None,
    project: Annotated[list[str] | None, typer.Option(metavar="ID...", help="Projects to list live.")] = None,
    config: Annotated[
        str | None, typer.Option(metavar="FILE", help="A config, whose groups are checked too.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RULE[:NAME]", help="Leave out a rule, for all or for one name. May be repeated."
        ),
    ] = None,
    fail_on: Annotated[
        Severity | None, typer.Option(case_sensitive=False, help="Exit 1 on a finding this severe or worse.")
    ] = None,
    as_json: Json = False,
) -> None:
    """What is at risk? Find the settings that will hurt at the next host event."""
    from pipeline.audit.findings import Exemption, find, gaps
    from pipeline.report import audit as audit_text
    from pipeline.report import terminal

    exemptions = [Exemption.parse(text) for flag in ignore or [] for text in flag.split(",")]
    fleet = _read_fleet(inventory or [], project or [], more or [])
    if fail_on and not fleet.instances:
        sources = ", ".join([*(inventory or project or []), *(more or [])])
        raise InputError(f"--fail-on: there is no VM to check in {sources}")
    missing = [*fleet.remarks, *(gaps(fleet.instances, fleet.groups) if inventory else ())]
    instances = _with_groups(fleet, config) if config else fleet.instances
    found = find(instances, fleet.groups, datetime.now(UTC))
    findings = [each for each in found if not any(exemption.covers(each) for exemption in exemptions)]
    summary = audit_text.summary(
        findings, len(found) - len(findings), len(fleet.instances), len(fleet.groups), complete=not missing
    )
    if as_json:
        terminal.print_json(findings)
        terminal.remark(summary)
    else:
        terminal.say(summary)
        audit_text.print_findings(findings)
    for remark in missing:
        terminal.remark(remark)
    if fail_on and any(finding.severity.rank >= fail_on.rank for finding in findings):
        raise typer.Exit(1)


def _with_groups(fleet: "Inventory", config: str) -> "list[Instance]":
    from msgspec.structs import replace

    from pipeline.core.rules.groups import with_config
    from pipeline.sources.config import read_config

    rules = read_config(config).rules
    return [
        replace(each, policy=with_config(each.vm, each.policy, rules, fleet.count))
        for each in fleet.instances
    ]


def _read_fleet(files: list[str], projects: list[str], more: list[str]) -> "Inventory":
    if bool(files) == bool(projects):
        raise InputError("give either --inventory FILE... or --project ID...")
    if files:
        from pipeline.sources.fleet.inventory import read_inventory

        return read_inventory(files + more)
    from pipeline.sources.fleet.compute_api import list_inventory

    return list_inventory(project_list(projects + more))
