"""The rules for a managed instance group (MIG). Its template is not read, so its VMs stand in for it."""

from collections.abc import Sequence

from pipeline.audit.rule import Problem, Rule, mig_command, rule
from pipeline.core.model.events import Severity
from pipeline.core.model.inventory import Instance, ManagedGroup

Members = Sequence[Instance]

MIG_RULES: list[Rule[[ManagedGroup, Members]]] = []

_MAX_SUSPENDABLE_GB = 208
_NEEDS_NEW_GCLOUD = "The command needs gcloud 556 or later: earlier versions ignore a size of 0."


@rule(MIG_RULES, "mig-repairs-off", Severity.WARNING)
def mig_repairs_off(group: ManagedGroup, members: Members) -> Problem | None:
    # Flex-start requires repairs to be off. Such a group is empty while it waits for capacity.
    empty = not members and group.mig.size == 0
    if group.mig.repairs or empty or group.flex_start:
        return None
    why = "Repairs are off, so the group does not replace a VM that fails."
    return Problem(why, _update(group, "--default-action-on-vm-failure=repair"))


@rule(MIG_RULES, "standby-repairs-off", Severity.WARNING)
def standby_repairs_off(group: ManagedGroup, members: Members) -> Problem | None:
    if group.mig.repairs or not group.mig.has_standby_pool:
        return None
    why = "The standby pool cannot work: a group stops and suspends VMs only while its repairs are on."
    return Problem(why, _update(group, "--default-action-on-vm-failure=repair"))


@rule(MIG_RULES, "standby-cannot-suspend", Severity.WARNING)
def standby_cannot_suspend(group: ManagedGroup, members: Members) -> Problem | None:
    obstacles = sorted({obstacle for member in members for obstacle in _obstacles_to_suspension(member)})
    if not (group.mig.standby_suspended and obstacles):
        return None
    why = (
        f"The standby pool asks for suspended VMs, but these cannot be suspended: {', '.join(obstacles)}. "
        f"Keep them stopped instead. {_NEEDS_NEW_GCLOUD}"
    )
    pool_size = group.mig.standby_stopped + group.mig.standby_suspended
    return Problem(why, _update(group, "--suspended-size=0", f"--stopped-size={pool_size}"))


@rule(MIG_RULES, "standby-canary", Severity.WARNING)
def standby_canary(group: ManagedGroup, members: Members) -> Problem | None:
    if not (group.mig.standby_mode == "SCALE_OUT_POOL" and group.canary):
        return None
    why = (
        "Scale-out-pool mode does not work with a second, canary template. "
        "Finish the rollout, or use manual mode until then."
    )
    return Problem(why, _update(group, "--standby-policy-mode=manual"))


@rule(MIG_RULES, "standby-no-delay", Severity.INFO)
def standby_no_delay(group: ManagedGroup, members: Members) -> Problem | None:
    if group.mig.standby_mode != "SCALE_OUT_POOL" or group.initial_delay_seconds:
        return None
    why = (
        "With no initial delay, a new VM of the standby pool may be stopped or suspended before it has "
        "set itself up. Allow as long as your VMs need."
    )
    return Problem(why, _update(group, "--standby-policy-initial-delay=300"))


@rule(MIG_RULES, "standby-local-ssd", Severity.INFO)
def standby_local_ssd(group: ManagedGroup, members: Members) -> Problem | None:
    if not (group.mig.has_standby_pool and any(member.policy.local_ssds for member in members)):
        return None
    why = (
        "VMs lose their Local SSD data on entering the standby pool, and return with blank disks. "
        f"If they cannot refill them, do without the pool. {_NEEDS_NEW_GCLOUD}"
    )
    return Problem(why, _update(group, "--stopped-size=0", "--suspended-size=0"))


def _obstacles_to_suspension(instance: Instance) -> list[str]:
    obstacles = {
        "GPU": instance.policy.gpus > 0,
        "bare metal": instance.policy.bare_metal,
        "Confidential VM": instance.confidential,
        "CSEK disk": instance.csek,
        f"over {_MAX_SUSPENDABLE_GB} GB of memory": (instance.memory_gb or 0) > _MAX_SUSPENDABLE_GB,
    }
    return [obstacle for obstacle, present in obstacles.items() if present]


def _update(group: ManagedGroup, *flags: str) -> str:
    return mig_command("update", group.project, group.mig, *flags)
