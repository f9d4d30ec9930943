"""What manages a VM, which decides the commands that are safe for it."""

import re
from enum import StrEnum

from pipeline.core.model.events import Vm
from pipeline.core.model.policy import Policy

_GKE_NODE = re.compile(r"gk[e3]-.+-[0-9a-f]{8}-[0-9a-z]{4}")  # for a node that could not be looked up


class Platform(StrEnum):
    COMPUTE = "compute"
    GKE = "gke"  # gcloud's stop and start would skip draining and disruption budgets
    SLURM = "slurm"
    TPU = "tpu"  # an `instances` command on one worker takes down its whole slice


def platform_of(vm: Vm, policy: Policy | None) -> Platform:
    if policy.gke if policy else _GKE_NODE.fullmatch(vm.name):
        return Platform.GKE
    if vm.tpu_worker:
        return Platform.TPU
    return Platform.SLURM if policy and _is_slurm_node(policy.labels) else Platform.COMPUTE


def _is_slurm_node(labels: dict[str, str]) -> bool:
    """A controller or a login VM runs no jobs, so `scontrol` does not know it."""
    role = labels.get("slurm_instance_role")
    return role == "compute" if role else "slurm_nodeset" in labels


def is_powered_down_when_idle(vm: Vm, policy: Policy) -> bool:
    """Slurm stops a node that has no job. A Spot node that is off may have been preempted instead."""
    return not policy.spot and platform_of(vm, policy) is Platform.SLURM
