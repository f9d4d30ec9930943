"""What a rule is, and the fixes that rules share. A rule is a function in `vm_rules` or `mig_rules`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, ParamSpec

from pipeline.core.commands import gcloud
from pipeline.core.model.events import Severity
from pipeline.core.model.inventory import Instance
from pipeline.core.model.policy import Mig

P = ParamSpec("P")


@dataclass(frozen=True)
class Problem:
    why: str
    fix: str  # one command


@dataclass(frozen=True)
class Rule(Generic[P]):
    id: str  # never changes, since users put it in --ignore
    severity: Severity
    check: Callable[P, Problem | None]


def rule(
    table: list[Rule[P]], id: str, severity: Severity
) -> Callable[[Callable[P, Problem | None]], Callable[P, Problem | None]]:
    """Adds the decorated function to `table`."""

    def add(check: Callable[P, Problem | None]) -> Callable[P, Problem | None]:
        table.append(Rule(id, severity, check))
        return check

    return add


def scheduling_problem(instance: Instance, why: str, flag: str) -> Problem | None:
    """For a scheduling setting. `flag` fixes it, on a VM and on an instance template alike."""
    vm, policy = instance.vm, instance.policy
    if policy.gke:
        return None  # GKE writes its nodes' templates, so their owner cannot change this
    if policy.mig:
        why += (
            f" Do not stop it to change that: its group {policy.mig.name} may repair it. Make a new instance"
            f" template with {flag}, and roll it out."
        )
        if policy.local_ssds:
            why += " A VM that the rollout replaces loses its Local SSD data."
        rollout = "rolling-action start-update"
        return Problem(why, mig_command(rollout, vm.project, policy.mig, "--version=template=NEW_TEMPLATE"))
    if policy.local_ssds:
        why += " If gcloud asks you to stop the VM first, mind that a stop can discard its Local SSD data."
    command = gcloud("instances set-scheduling", [vm.name], [flag], zone=vm.zone, project=vm.project)
    return Problem(why, command)


def mig_command(verb: str, project: str, mig: Mig, *flags: str, **options: str) -> str:
    place = {"region" if mig.regional else "zone": mig.location}
    return gcloud(f"instance-groups managed {verb}", [mig.name], flags, **options, **place, project=project)
