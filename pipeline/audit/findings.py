"""Checks every VM and managed instance group (MIG) against the rules, and says what it could not check."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from fnmatch import fnmatchcase

from pipeline.audit.group_rules import GROUP_RULES
from pipeline.audit.mig_rules import MIG_RULES
from pipeline.audit.vm_rules import VM_RULES
from pipeline.core.commands import gcloud
from pipeline.core.errors import InputError
from pipeline.core.model.events import Severity, Vm
from pipeline.core.model.inventory import Instance, ManagedGroup
from pipeline.core.model.policy import Mig
from pipeline.core.model.record import Record
from pipeline.core.rules.groups import group_id
from pipeline.core.text import first_few, plural

RULE_IDS = (
    [rule.id for rule in VM_RULES] + [rule.id for rule in MIG_RULES] + [rule.id for rule in GROUP_RULES]
)


class Finding(Record, frozen=True):
    rule: str
    severity: Severity
    resource: str  # such as projects/P/zones/Z/instances/NAME
    why: str
    fix: str

    @property
    def name(self) -> str:
        return _last_part(self.resource)


class Exemption(Record, frozen=True):
    rule: str
    names: str = "*"

    @classmethod
    def parse(cls, text: str) -> "Exemption":
        """RULE, or RULE:NAME, where NAME may hold * and ?."""
        rule, colon, names = map(str.strip, text.lower().partition(":"))
        if rule not in RULE_IDS:
            raise InputError(f"--ignore: there is no rule {rule!r}; the rules are {', '.join(RULE_IDS)}")
        return cls(rule, names if colon else "*")

    def covers(self, finding: Finding) -> bool:
        return finding.rule == self.rule and any(
            fnmatchcase(name, self.names) for name in (finding.name, finding.resource.lower())
        )


def find(instances: Sequence[Instance], groups: Sequence[ManagedGroup], now: datetime) -> list[Finding]:
    """The worst first. Groups are checked if the VMs' policies name them."""
    findings = [
        Finding(rule.id, rule.severity, _vm_path(instance.vm), problem.why, problem.fix)
        for instance in instances
        for rule in VM_RULES
        if (problem := rule.check(instance, now))
    ]
    members = _members_by_mig(instances)
    for group in groups:
        path = _mig_path(group.project, group.mig)
        if not _run_by_gke(members[path]):
            findings += [
                Finding(rule.id, rule.severity, path, problem.why, problem.fix)
                for rule in MIG_RULES
                if (problem := rule.check(group, members[path]))
            ]
    findings += _about_groups(instances)
    return sorted(findings, key=lambda each: (-each.severity.rank, RULE_IDS.index(each.rule), each.resource))


def gaps(instances: Sequence[Instance], groups: Sequence[ManagedGroup]) -> Iterator[str]:
    """What saved lists mention but do not hold, and so could not be checked."""
    members = _members_by_mig(instances)
    listed = {_mig_path(group.project, group.mig): group.mig for group in groups}
    if unlisted := [path for path, vms in members.items() if path not in listed and not _run_by_gke(vms)]:
        yield f"Not checked: {_named(unlisted)}. {_add_the_list_of('instance-groups managed')}"
    if bare := [path for path, mig in listed.items() if path not in members and mig.size != 0]:
        yield f"Not checked: the VMs of {_named(bare)}. {_add_the_list_of('instances')}"


def _about_groups(instances: Sequence[Instance]) -> Iterator[Finding]:
    groups: defaultdict[str | None, list[Instance]] = defaultdict(list)
    for instance in instances:
        if instance.policy.group and not instance.at_rest:
            groups[group_id(instance.vm, instance.policy)].append(instance)
    for members in groups.values():
        vm, group = members[0].vm, members[0].policy.group
        if group and group.critical_at and group.critical_at > 1:
            path = f"projects/{vm.project}/groups/{group.name}"
            for rule in GROUP_RULES:
                if problem := rule.check(group.name, group.critical_at, members):
                    yield Finding(rule.id, rule.severity, path, problem.why, problem.fix)


def _run_by_gke(members: Iterable[Instance]) -> bool:
    """GKE sets up a node pool's groups, and they must not be changed by hand."""
    return any(member.policy.gke for member in members)


def _named(paths: Sequence[str]) -> str:
    return f"{plural(len(paths), 'group')} ({first_few(sorted(map(_last_part, paths)), 3)})"


def _add_the_list_of(resources: str) -> str:
    return f"Add the output of: {gcloud(f'{resources} list', flags=['--format=json'])}"


def _members_by_mig(instances: Iterable[Instance]) -> defaultdict[str, list[Instance]]:
    members = defaultdict(list)
    for instance in instances:
        if mig := instance.policy.mig:
            members[_mig_path(instance.vm.project, mig)].append(instance)
    return members


def _vm_path(vm: Vm) -> str:
    return f"projects/{vm.project}/zones/{vm.zone}/instances/{vm.name}"


def _mig_path(project: str, mig: Mig) -> str:
    scope = "regions" if mig.regional else "zones"
    return f"projects/{project}/{scope}/{mig.location}/instanceGroupManagers/{mig.name}"


def _last_part(path: str) -> str:
    return path.rpartition("/")[2]
