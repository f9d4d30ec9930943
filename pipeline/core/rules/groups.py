"""Which group a VM is in: the VMs of one project that make one service."""

from collections.abc import Callable
from datetime import datetime, timedelta

from msgspec.structs import replace

from pipeline.core.config.schema import BY_MIG, Rules
from pipeline.core.model.events import Vm, region_of
from pipeline.core.model.policy import Group, Policy
from pipeline.core.model.status import AT_REST, VmStatus

Count = Callable[[str, str, str], int | None]  # `Fleet.count`

STAYS_A_MEMBER = timedelta(days=7)  # after it stops

# Not real labels, which cannot hold a colon. The value of each is CLUSTER/NAME.
GKE_POOL, SLURM_NODESET = "gke:pool", "slurm:nodeset"
# The groups that need no rule, in order of preference, each with its `Group.by`.
_BUILT_IN = {GKE_POOL: "gke", SLURM_NODESET: "slurm", BY_MIG: "mig"}


def with_config(vm: Vm, policy: Policy, rules: Rules, count: Count) -> Policy:
    """Adds what the config decides: the VM's group, and whether its Local SSDs are scratch disks."""
    mig = policy.mig.name if policy.mig else None
    if group := _group_of(vm, policy, mig, rules, count):
        policy = replace(policy, group=group)
    if policy.local_ssds and (policy.gke or any(m.takes_vm(vm, policy, mig) for m in rules.scratch_ssd)):
        policy = replace(policy, scratch_ssd=True)
    return policy


def group_id(vm: Vm, policy: Policy | None, mig: str | None = None) -> str | None:
    """The same for all the VMs of a group. `mig` stands in if only a repair entry says whose VM it is."""
    if not (policy and policy.group):
        return f"{vm.project}/{vm.zone}/mig/{mig}" if mig else None
    return f"{vm.project}/{_place(policy)}/{policy.group.by}/{policy.group.name}"


def regional_group_id(vm: Vm, policy: Policy | None) -> str | None:
    """Like `group_id`, for the part of the group that is in the VM's region. Notices' ids hash this."""
    if not (policy and policy.group):
        return None
    if _place(policy) and policy.mig and not policy.mig.regional:
        return f"{vm.project}/{vm.zone}/{policy.group.name}"
    return f"{vm.project}/{region_of(vm.zone)}/{policy.group.by}/{policy.group.name}"


def is_member(status: VmStatus, now: datetime) -> bool:
    """Whether a VM counts toward its group's size. One that stopped at an unknown time does."""
    if status.status in AT_REST and status.off_since and now - status.off_since >= STAYS_A_MEMBER:
        return False
    return not status.retired


def label_of_group(policy: Policy, group: Group) -> tuple[str, str]:
    """The one of `group_labels` that all the group's members share."""
    label = next((key for key, by in _BUILT_IN.items() if by == group.by), group.by.removeprefix("label:"))
    return label, group_labels(policy).get(label, "")


def group_labels(policy: Policy) -> dict[str, str]:
    """The VM's labels, with its GKE node pool, its Slurm nodeset and its MIG among them."""
    labels = dict(policy.labels)
    if policy.mig:
        labels[BY_MIG] = f"{policy.mig.location}/{policy.mig.name}"
    if policy.gke and policy.gke.pool:
        labels[GKE_POOL] = f"{policy.gke.cluster}/{policy.gke.pool}"
    if nodeset := labels.get("slurm_nodeset"):
        labels[SLURM_NODESET] = "/".join(filter(None, (labels.get("slurm_cluster_name"), nodeset)))
    return labels


def _place(policy: Policy) -> str:
    """Two MIGs may have one name if they are in different places. Other groups span their project."""
    return policy.mig.location if policy.mig and policy.group and policy.group.by == "mig" else ""


def _group_of(vm: Vm, policy: Policy, mig: str | None, rules: Rules, count: Count) -> Group | None:
    if not (rules.groups or mig or policy.gke or "slurm_nodeset" in policy.labels):
        return None  # most VMs, on the path of every event
    labels = group_labels(policy)
    rule = None
    for each in rules.groups:
        if labels.get(each.label) and each.match.takes_vm(vm, policy, mig):
            rule = each
            break
    label = rule.label if rule else next(filter(labels.get, _BUILT_IN), None)
    if label is None:
        return None
    if policy.mig and label == BY_MIG:
        name, size = policy.mig.name, policy.mig.size
    else:
        name, size = labels[label], count(vm.project, label, labels[label])
    by = _BUILT_IN.get(label) or f"label:{label}"
    if not rule:
        return Group(name, by, size)
    return Group(name, by, size, rule.threshold(size), rule.rebuild.total_seconds(), rule.count_planned)
