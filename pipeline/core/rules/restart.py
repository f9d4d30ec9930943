"""Whether a VM stops when its host goes away, and who starts it again."""

from pipeline.core.model.incidents import Expects
from pipeline.core.model.policy import Policy


def stops_for_maintenance(policy: Policy) -> bool:
    return policy.on_host_maintenance == "TERMINATE"


def restarts_automatically(policy: Policy) -> bool:
    """Google never restarts a Spot VM, whatever its setting says."""
    return policy.automatic_restart and not policy.spot


def who_restarts(policy: Policy) -> Expects:
    if policy.mig and policy.mig.repairs:
        return Expects.MIG_REPAIR
    return Expects.RESTART if restarts_automatically(policy) else Expects.MANUAL_START


def stays_off(policy: Policy) -> bool:
    """After a host event, only a person can bring it back."""
    return who_restarts(policy) is Expects.MANUAL_START
