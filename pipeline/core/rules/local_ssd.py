"""What a host error or a maintenance stop does to the data on a VM's Local SSDs.

Any `cause` but `Kind.TERMINATE` is taken to be as bad as a host error.
Incidents, notices and the audit all ask here.
"""

from datetime import timedelta

from pipeline.core.model.events import Notice
from pipeline.core.model.incidents import LocalSsd
from pipeline.core.model.kinds import Kind
from pipeline.core.model.policy import Policy
from pipeline.core.rules.restart import restarts_automatically, stops_for_maintenance


def holds_data(policy: Policy) -> bool:
    return bool(policy.local_ssds) and not policy.scratch_ssd


def recovery_time(policy: Policy, cause: Kind) -> timedelta:
    """How long Google tries to recover the disks. It tries only as part of an automatic restart."""
    tries = policy.local_ssds and restarts_automatically(policy) and _can_recover(policy, cause)
    return policy.ssd_recovery if tries else timedelta()


def data_after(policy: Policy, cause: Kind) -> LocalSsd | None:
    """At the moment when the VM goes down. None if it has no data there."""
    if not holds_data(policy):
        return None
    if not restarts_automatically(policy):
        return LocalSsd.LOST
    if _can_recover(policy, cause):
        return LocalSsd.AT_RISK if policy.ssd_recovery else LocalSsd.LOST
    # A VM that could have migrated restarts on another host. Google's pages disagree on the others.
    return LocalSsd.LOST if policy.can_migrate else LocalSsd.AT_RISK


def kept_by_quick_restart(policy: Policy, cause: Kind, notice: Notice | None) -> bool:
    """Whether a restart within `recovery_time` shows that the data was probably kept."""
    if cause is Kind.UNDER_REPAIR:
        return False  # there is no telling when the recovery began
    # A MIG may recreate its member at any moment, and a hardware repair may replace the disks.
    doubtful = policy.mig or policy.gpus or (notice and notice.repairs_hardware)
    return bool(recovery_time(policy, cause)) and not (cause is Kind.TERMINATE and doubtful)


def needs_backup(policy: Policy, notice: Notice) -> bool:
    """Whether the data must be copied elsewhere before announced maintenance begins."""
    at_stake = stops_for_maintenance(policy) and holds_data(policy)
    return at_stake and not kept_by_quick_restart(policy, Kind.TERMINATE, notice)


def _can_recover(policy: Policy, cause: Kind) -> bool:
    return cause is not Kind.TERMINATE or policy.restarts_in_place
