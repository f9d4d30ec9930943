"""The commands that several rules share, each in the form that fits the VM or group."""

from pipeline.audit.rule import Problem
from pipeline.core.commands import gcloud
from pipeline.core.model.inventory import Instance
from pipeline.core.model.policy import Mig


def scheduling_problem(instance: Instance, why: str, flag: str) -> Problem | None:
    """For a scheduling setting. `flag` mends it, on a VM and on an instance template alike."""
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
