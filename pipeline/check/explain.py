"""Shows who would hear of each alert that a VM could cause."""

from collections.abc import Iterator
from datetime import datetime

from pipeline.core.alerts.registry import possible_alerts
from pipeline.core.config.schema import Config
from pipeline.core.deliver.routing import routes_for, silence_for, subject_of
from pipeline.core.errors import InputError
from pipeline.core.model.events import Vm
from pipeline.core.model.policy import Group, Policy
from pipeline.core.text import one_line, plural
from pipeline.core.times import format_time
from pipeline.sources.fleet.inventory import Inventory
from pipeline.steps import policy_of

_GROUPED_BY = {"gke": "its GKE node pool", "slurm": "its Slurm nodeset", "mig": "its managed instance group"}


def explain_vm(typed: str, inventory: Inventory, config: Config, now: datetime) -> list[str]:
    vms = [each.vm for each in inventory.instances]
    if found := [vm for vm in vms if typed.lower() in (vm.name, f"{vm.project}/{vm.name}", vm.path, vm.id)]:
        rules = config.rules
        return [line for vm in found for line in _explain(vm, policy_of(vm, inventory, rules), config, now)]
    if vms:
        raise InputError(f"--explain: the inventory has no VM {typed!r}")
    project, zone, name = typed.split("/") if typed.count("/") == 2 else ("", "", typed)
    return [
        *_explain(Vm(project, zone, name), None, config, now),
        "Add --inventory to match on its project, zone, labels and group too.",
    ]


def _explain(vm: Vm, policy: Policy | None, config: Config, now: datetime) -> Iterator[str]:
    mig = policy.mig.name if policy and policy.mig else None
    labels = [f"{key}={value}" for key, value in sorted(policy.labels.items())] if policy else []
    yield ""
    yield one_line(" / ".join(filter(None, (vm.name, vm.project, vm.zone, mig, *labels))))
    if policy:
        yield one_line(_group(policy.group)) if policy.group else "It is in no group."
        if policy.scratch_ssd:
            yield "Its Local SSDs count as scratch disks."
    numbers = {id(route): f"route {number}" for number, route in enumerate(config.routes or (), 1)}
    otherwise = "fallback" if config.fallback else "default"
    for kind, member in possible_alerts(vm, policy, config.rules, now):
        overdue = ", overdue" if member.incident and member.incident.was_overdue else ""
        case = f"{member.severity} {kind} ({member.cause}{overdue}{', planned' if member.planned else ''})"
        ways = [
            f"{', '.join(route.receivers) or 'nobody'} ({numbers.get(id(route), otherwise)})"
            for route in routes_for(member, subject_of(member, kind), config)
        ]
        silence = silence_for(member, subject_of(member, kind), config, now)
        quiet = f"; silenced until {format_time(silence.until)} {silence.reason}".rstrip() if silence else ""
        yield one_line(f"  {case:40} -> {'; '.join(ways) or 'no route: a row only'}{quiet}")


def _group(group: Group) -> str:
    facts = [f"by {_GROUPED_BY.get(group.by) or group.by.replace('label:', 'the label ')}"]
    if group.size is not None:
        facts.append(plural(group.size, "VM"))
    if group.critical_at:
        facts.append(f"critical at {group.critical_at:,} down")
    return f"Group {group.name}: {', '.join(facts)}."
