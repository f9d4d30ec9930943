"""Prints findings: a ranked table, then each reason once with its commands."""

from collections import Counter, defaultdict

from pipeline.audit.findings import Finding
from pipeline.core.text import plural
from pipeline.report.terminal import print_table, say

# One bad template gives the same finding for every VM of a group.
_MAX_FOR_A_RULE = 20


def _place(finding: Finding) -> str:
    _, project, scope, place, *_ = finding.resource.split("/")
    return project if scope == "groups" else f"{project} {place}"


def summary(findings: list[Finding], ignored: int, vms: int, groups: int, *, complete: bool) -> str:
    """Says "no findings" only when there were VMs to check, and nothing is known to be missing."""
    counts = Counter(finding.severity for finding in findings)
    found = [f"{count:,} {severity}" for severity, count in counts.items()]
    if ignored:
        found.append(f"{ignored:,} ignored")
    checked = f"Checked {plural(vms, 'VM')} and {plural(groups, 'group')}"
    if vms and complete:
        return f"{checked}: {', '.join(found) or 'no findings'}."
    caveat = (
        "The inventory is incomplete, so findings may be missing." if vms else "There was no VM to check."
    )
    return f"{checked}: {', '.join(found)}. {caveat}" if found else f"{checked}. {caveat}"


def print_findings(findings: list[Finding]) -> None:
    by_rule: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_rule[finding.rule].append(finding)
    shown = [finding for alike in by_rule.values() for finding in alike[:_MAX_FOR_A_RULE]]
    if shown:
        rows = ((each.severity, each.rule, each.name, _place(each)) for each in shown)
        print_table("Findings", ("Severity", "Rule", "VM or group", "Where"), rows)
    for rule, alike in by_rule.items():
        say(f"\n{alike[0].severity.upper()}  {rule}", "bold")
        fixes: dict[str, list[str]] = defaultdict(list)
        for finding in alike[:_MAX_FOR_A_RULE]:
            fixes[finding.why].append(finding.fix)
        for why, commands in fixes.items():
            say("\n  ".join([why, *dict.fromkeys(commands)]))
        if len(alike) > _MAX_FOR_A_RULE:
            say(f"  +{len(alike) - _MAX_FOR_A_RULE:,} more; --json lists them all.")
