"""Commands for a person to paste, to fit each VM. A name can become neither a command nor a flag."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from pipeline.core.model.events import Vm
from pipeline.core.model.machine_types import family_of
from pipeline.core.model.policy import Policy
from pipeline.core.rules.platform import Platform, platform_of

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})")


class Target(NamedTuple):
    """A VM, with what decides the commands for it."""

    vm: Vm
    platform: Platform
    machine_type: str = ""
    mig: str | None = None
    mig_region: str | None = None  # set if its MIG is regional


def target_of(vm: Vm, policy: Policy | None, mig: str | None) -> Target:
    region = policy.mig.location if policy and policy.mig and policy.mig.regional else None
    return Target(vm, platform_of(vm, policy), policy.machine_type if policy else "", mig, region)


def gcloud(verb: str, names: Iterable[str] = (), flags: Iterable[str] = (), **options: str) -> str:
    """Such as `gcloud("instances start", ["db-1"], zone=zone, project=project)`.

    `verb` and `flags` are our own words. `names` and the values of `options` may come from anywhere.
    """
    place = (word for key, value in options.items() for word in (f"--{key}", as_argument(value)))
    return shlex.join(["gcloud", "compute", *verb.split(), *map(as_argument, names), *place, *flags])


def as_argument(value: str) -> str:
    """No real name starts with a dash, and a program would read one that does as a flag."""
    return f"./{value}" if value.startswith("-") else value


def start_commands(targets: Sequence[Target]) -> list[str]:
    """None for GKE nodes and TPU workers, which only their own service should start."""
    vms = _vms_on(targets, Platform.COMPUTE, Platform.SLURM)
    return [*instances_command("start", vms), *resume_commands(targets)]


def inspect_commands(targets: Sequence[Target]) -> list[str]:
    """Shows the state of each VM. A member of a MIG is shown with its whole group."""
    nodes = [as_argument(vm.name) for vm in _vms_on(targets, Platform.GKE)]
    commands = [shlex.join(["kubectl", "get", "nodes", *nodes])] if nodes else []
    for target in targets:
        if target.platform is not Platform.GKE:
            commands.append(list_group_command(target) if target.mig else describe_command(target))
    return list(dict.fromkeys(commands))


def describe_command(target: Target) -> str:
    vm, platform = target.vm, target.platform
    if platform is Platform.GKE:
        return shlex.join(["kubectl", "get", "nodes", as_argument(vm.name)])
    if platform is Platform.TPU:
        return gcloud("tpus tpu-vm list", zone=vm.zone, project=vm.project)
    return instances_command("describe", [vm], "--format=value(status)")[0]


def early_maintenance_commands(targets: Sequence[Target]) -> list[str]:
    """Starts announced maintenance now. None for a TPU worker. Slurm nodes are to be drained first."""
    commands = []
    if nodes := [as_argument(vm.name) for vm in _vms_on(targets, Platform.GKE)]:
        label = "cloud.google.com/perform-maintenance=true"
        commands.append(shlex.join(["kubectl", "label", "nodes", *nodes, label]))
    plain = [each for each in targets if each.platform in (Platform.COMPUTE, Platform.SLURM)]
    # `perform-maintenance` fails on X4, where a stop and a start do the same.
    restarted = [each.vm for each in plain if not family_of(each.machine_type).can_perform_maintenance]
    commands += [*instances_command("stop", restarted), *instances_command("start", restarted)]
    places: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for vm in (each.vm for each in plain if each.vm not in restarted):
        places[vm.zone, vm.project].append(vm.name)
    for (zone, project), names in places.items():
        if len(names) == 1:
            commands.append(gcloud("instances perform-maintenance", names, zone=zone, project=project))
        else:  # it takes one VM at a time
            each = gcloud("instances perform-maintenance", zone=zone, project=project)
            nodes = [shlex.quote(as_argument(host_list(names)))]
            commands.append(f"scontrol show hostnames {nodes[0]} | xargs -n1 {each}")
    return commands


def drain_commands(targets: Sequence[Target]) -> list[str]:
    """Keeps new jobs off the Slurm nodes among `targets`."""
    return _scontrol(targets, "State=DRAIN", "Reason=host-maintenance")


def resume_commands(targets: Sequence[Target]) -> list[str]:
    """Returns the Slurm nodes among `targets` to service."""
    return _scontrol(targets, "State=RESUME")


def discard_command(target: Target) -> str | None:
    """Ends the wait for Local SSD recovery, by giving up the data."""
    vms = _vms_on([target], Platform.COMPUTE, Platform.SLURM)
    return instances_command("stop", vms, "--discard-local-ssd=true")[0] if vms else None


def host_list(names: Iterable[str]) -> str:
    """Slurm's short form, such as `a3-[0-63,70],login`."""
    numbers: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    parts = []
    for name in dict.fromkeys(names):
        if found := _NUMBERED.fullmatch(name):
            width = len(found[2]) if found[2].startswith("0") else 1
            numbers[found[1], width].add(int(found[2]))
        else:
            parts.append(name)
    for (prefix, width), each in numbers.items():
        runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(each)), lambda p: p[1] - p[0])]
        ranges = ",".join("-".join(f"{n:0{width}}" for n in sorted({run[0], run[-1]})) for run in runs)
        parts.append(f"{prefix}[{ranges}]" if len(each) > 1 else prefix + ranges)
    return ",".join(parts)


def _scontrol(targets: Sequence[Target], *settings: str) -> list[str]:
    nodes = host_list(vm.name for vm in _vms_on(targets, Platform.SLURM))
    return [shlex.join(["scontrol", "update", f"NodeName={nodes}", *settings])] if nodes else []


def _vms_on(targets: Sequence[Target], *platforms: Platform) -> list[Vm]:
    return [target.vm for target in targets if target.platform in platforms]


def instances_command(verb: str, vms: Iterable[Vm], *flags: str) -> list[str]:
    """One command for each zone and project, whatever manages the VMs."""
    names: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for vm in vms:
        names[vm.zone, vm.project].append(vm.name)
    return [
        gcloud(f"instances {verb}", each, flags, zone=zone, project=project)
        for (zone, project), each in names.items()
    ]


def list_group_command(target: Target) -> str:
    place = {"region": target.mig_region} if target.mig_region else {"zone": target.vm.zone}
    if not target.mig:
        return gcloud("instance-groups managed list", project=target.vm.project)
    return gcloud(
        "instance-groups managed list-instances", [target.mig], (), **place, project=target.vm.project
    )
