"""The rules for a group that has a `critical_at`: whether one failure could take that many members."""

from collections import Counter
from collections.abc import Sequence

from pipeline.audit.rule import Problem, Rule, rule
from pipeline.core.commands import gcloud
from pipeline.core.model.events import Severity, region_of
from pipeline.core.model.inventory import Instance
from pipeline.core.text import first_few

Members = Sequence[Instance]

GROUP_RULES: list[Rule[[str, int, Members]]] = []

_MAX_DOMAINS = 8


@rule(GROUP_RULES, "group-shares-host", Severity.CRITICAL)
def shares_a_host(name: str, critical_at: int, members: Members) -> Problem | None:
    for host, count in Counter(each.physical_host for each in members if each.physical_host).most_common(1):
        if count >= critical_at:
            on_it = [each for each in members if each.physical_host == host]
            why = f"{_names(on_it)} are on the physical host {host}, and {critical_at} down is critical."
            return _spread(why, name, on_it)
    return None


@rule(GROUP_RULES, "group-not-spread", Severity.WARNING)
def not_spread(name: str, critical_at: int, members: Members) -> Problem | None:
    """Those that show a host are judged by that. Most VMs show none."""
    loose = [each for each in members if each.policy.availability_domain is None and not each.physical_host]
    for zone, count in Counter(each.vm.zone for each in loose).most_common(1):
        if count >= critical_at:
            in_it = [each for each in loose if each.vm.zone == zone]
            why = f"{_names(in_it)} are in {zone} with no spread policy, and {critical_at} down is critical."
            return _spread(why, name, in_it)
    return None


def _names(members: Members) -> str:
    return first_few(sorted(each.vm.name for each in members), 4)


def _spread(why: str, name: str, members: Members) -> Problem:
    vm, domains = members[0].vm, f"--availability-domain-count={min(len(members), _MAX_DOMAINS)}"
    policy = f"{name.replace('/', '-')}-spread"
    fix = gcloud(
        "resource-policies create group-placement",
        [policy],
        [domains],
        region=region_of(vm.zone),
        project=vm.project,
    )
    return Problem(
        f"{why} Move members to other zones, or recreate them one at a time under this policy.", fix
    )
