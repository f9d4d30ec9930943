"""What a VM's policy predicts at the moment of a failure: who brings it back, by when, and with what data."""

from datetime import datetime

from pipeline.core.config.schema import Timing
from pipeline.core.model.events import Event, Notice, Severity
from pipeline.core.model.incidents import Expects, LocalSsd
from pipeline.core.model.kinds import Kind
from pipeline.core.model.record import Record
from pipeline.core.rules.local_ssd import data_after, kept_by_quick_restart, recovery_time
from pipeline.core.rules.restart import who_restarts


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
    expects = who_restarts(policy)

    plain = _end_of_maintenance(failure, notice, timing) if maintenance else failure.time + timing.restart
    recovery = recovery_time(policy, failure.kind)
    recovery_until = failure.time + recovery if recovery else None
    local_ssd = data_after(policy, failure.kind)

    needs_person = expects is Expects.MANUAL_START and not policy.spot
    bearable = notice or (policy.group and policy.group.can_bear_one_loss)
    grave = needs_person or local_ssd is LocalSsd.LOST or (local_ssd is LocalSsd.AT_RISK and not bearable)
    return Prediction(
        expects=expects,
        planned=notice is not None,
        severity=Severity.CRITICAL if grave else Severity.WARNING,
        deadline=max(plain, recovery_until + timing.restart) if recovery_until else plain,
        deadline_without_recovery=plain,
        local_ssd=local_ssd,
        recovery_until=recovery_until,
        kept_if_back_before=recovery_until if kept_by_quick_restart(policy, failure.kind, notice) else None,
    )


def _end_of_maintenance(stop: Event, notice: Notice | None, timing: Timing) -> datetime:
    """A stop that was started early does not get until the end of next week's window."""
    usual = stop.time + timing.maintenance_restart
    if notice and notice.window_start and notice.window_end and notice.window_start <= usual:
        return max(usual, notice.window_end)
    return usual
