"""What a VM's policy predicts at the moment of a failure: who brings it back, by when, and with what data."""

from datetime import datetime, timedelta

from pipeline.core.config.schema import Timing
from pipeline.core.model.events import Event, Notice, Severity
from pipeline.core.model.incidents import Expects, LocalSsd
from pipeline.core.model.kinds import Kind
from pipeline.core.model.policy import Policy
from pipeline.core.model.record import Record


class Prediction(Record, frozen=True):
    expects: Expects
    planned: bool
    severity: Severity  # unless a rule of the config says otherwise
    deadline: datetime
    deadline_without_recovery: datetime  # applies once there are no Local SSDs left to recover
    local_ssd: LocalSsd | None
    recovery_until: datetime | None  # None: Google does not try to recover Local SSDs
    kept_if_back_before: datetime | None  # None: not even a quick restart shows that the data was kept


def predict(failure: Event, notice: Notice | None, timing: Timing) -> Prediction:
    """`notice` is the one that stood for the VM when it failed."""
    policy = failure.policy or failure.vm.assumed_policy
    maintenance = failure.kind is Kind.TERMINATE
    notice = notice if maintenance else None
    expects = _who_brings_it_back(policy)

    plain = _end_of_maintenance(failure, notice, timing) if maintenance else failure.time + timing.restart
    recovery = _ssd_recovery(policy, maintenance)
    recovery_until = failure.time + recovery if recovery else None
    # A group may recreate its member at any moment, and a hardware repair may replace the disks.
    in_doubt = maintenance and bool(policy.mig or (notice and notice.repairs_hardware))
    local_ssd = _ssd_verdict(policy, maintenance)

    needs_person = expects is Expects.MANUAL_START and not policy.spot
    grave = needs_person or local_ssd is LocalSsd.LOST or (local_ssd is LocalSsd.AT_RISK and not notice)
    return Prediction(
        expects=expects,
        planned=notice is not None,
        severity=Severity.CRITICAL if grave else Severity.WARNING,
        deadline=max(plain, recovery_until + timing.restart) if recovery_until else plain,
        deadline_without_recovery=plain,
        local_ssd=local_ssd,
        recovery_until=recovery_until,
        kept_if_back_before=None if in_doubt else recovery_until,
    )


def _who_brings_it_back(policy: Policy) -> Expects:
    if policy.mig and policy.mig.repairs:
        return Expects.MIG_REPAIR
    return Expects.RESTART if _restarts(policy) else Expects.MANUAL_START


def _restarts(policy: Policy) -> bool:
    return policy.automatic_restart and not policy.spot


def _end_of_maintenance(stop: Event, notice: Notice | None, timing: Timing) -> datetime:
    """A stop that was started early does not get until the end of next week's window."""
    usual = stop.time + timing.maintenance_restart
    if notice and notice.window_start and notice.window_end and notice.window_start <= usual:
        return max(usual, notice.window_end)
    return usual


def _ssd_recovery(policy: Policy, maintenance: bool) -> timedelta:
    """How long Google tries to recover the Local SSDs. It tries only as part of an automatic restart."""
    tries = policy.local_ssds and _restarts(policy) and (policy.restarts_in_place or not maintenance)
    return policy.ssd_recovery if tries else timedelta()


def _ssd_verdict(policy: Policy, maintenance: bool) -> LocalSsd | None:
    if not policy.local_ssds or policy.scratch_ssd:
        return None
    if not _restarts(policy):
        return LocalSsd.LOST
    if policy.restarts_in_place or not maintenance:
        return LocalSsd.AT_RISK if policy.ssd_recovery else LocalSsd.LOST
    # A VM that could have migrated restarts on another host. Google's pages disagree on the others.
    return LocalSsd.LOST if policy.can_migrate else LocalSsd.AT_RISK
