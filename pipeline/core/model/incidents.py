"""One VM's time away after a host error, a maintenance stop or a repair."""

from datetime import datetime
from enum import StrEnum

from pipeline.core.model.events import Severity, Vm
from pipeline.core.model.kinds import Kind
from pipeline.core.model.policy import Policy
from pipeline.core.model.record import Record


class Status(StrEnum):
    DOWN = "down"
    OVERDUE = "overdue"
    RECOVERED = "recovered"
    CLOSED = "closed"


class Expects(StrEnum):
    RESTART = "restart"
    MIG_REPAIR = "mig_repair"
    MANUAL_START = "manual_start"


class LocalSsd(StrEnum):
    AT_RISK = "at_risk"
    PROBABLY_KEPT = "probably_kept"
    LOST = "lost"


class EndReason(StrEnum):
    RESTARTED = "restarted"
    STARTED = "started"
    RECREATED = "recreated"
    SEEN_RUNNING = "seen_running"
    STOPPED = "stopped"
    DELETED = "deleted"
    REPLACED = "replaced"  # another VM has its name now
    UNCONFIRMED = "unconfirmed"  # its MIG has probably repaired it
    NO_RECOVERY_SEEN = "no_recovery_seen"
    UNWATCHED = "unwatched"  # the job was drained
    MERGED = "merged"  # an earlier failure arrived late, and this is part of that incident


UNKNOWN_ENDS = (EndReason.UNCONFIRMED, EndReason.NO_RECOVERY_SEEN, EndReason.UNWATCHED)
# Each is a pair: with no policy, and with one. What silence means hangs on the policy, so any verdict
# that knew it outranks every guess that did not.
_ENDED_BY_AN_ENTRY = (8, 9)
_STAGES: dict[str, tuple[int, int]] = {
    Status.DOWN: (0, 3),
    Status.OVERDUE: (1, 4),
    **dict.fromkeys(UNKNOWN_ENDS, (2, 5)),
    EndReason.SEEN_RUNNING: (6, 7),
    EndReason.MERGED: (10, 10),
}


class Incident(Record, frozen=True, tag="incident"):
    id: str
    vm: Vm
    policy: Policy | None
    cause: Kind
    expects: Expects
    status: Status
    severity: Severity
    started_at: datetime
    updated_at: datetime
    deadline: datetime | None = None
    local_ssd: LocalSsd | None = None
    mig: str | None = None
    repaired_at: datetime | None = None
    was_overdue: bool = False
    seen_as: str | None = None  # its status when it was looked up at the deadline
    recent_host_errors: int = 0
    ended_at: datetime | None = None
    end_reason: EndReason | None = None
    started_again_at: datetime | None = None  # soon after the stop that closed it
    downtime_seconds: float | None = None
    simulated: bool = False
    revision: int = 0
    planned: bool = False  # a maintenance stop under a standing notice
    ssd_recovery_until: datetime | None = None  # None: Google does not try to recover its Local SSDs
    start_error: str | None = None  # why the last start or recreation failed, in Google's words
    by_run_limit: bool = False  # its own run limit stopped or deleted it
    watched_until: datetime | None = None  # set once it is known to be down for longer than `give_up_after`
    same_host: bool | None = None  # whether it came back on the physical host that failed
    was_stopped: bool = False  # while it was down, even if a failed start has reopened it since

    @property
    def open(self) -> bool:
        return self.status in (Status.DOWN, Status.OVERDUE)

    @property
    def needs_person(self) -> bool:
        return self.open and (self.status is Status.OVERDUE or self.expects is Expects.MANUAL_START)

    @property
    def failed_host(self) -> str | None:
        """Maintenance is no failure of the host."""
        return self.policy.physical_host if self.policy and self.cause is Kind.HOST_ERROR else None

    @property
    def may_have_lost_data(self) -> bool:
        """Also if a stop ended the recovery of its Local SSDs, or it was seen back only after their time."""
        late = self.ssd_recovery_until and self.ended_at and self.ended_at >= self.ssd_recovery_until
        return self.local_ssd is LocalSsd.LOST or bool(
            self.local_ssd is LocalSsd.AT_RISK and (late or self.was_stopped)
        )

    @property
    def is_back(self) -> bool:
        return self.status is Status.RECOVERED or self.started_again_at is not None

    @property
    def stage(self) -> int:
        """How much is known. A revision at a later stage replaces one at an earlier stage, from any job."""
        return _STAGES.get(self.end_reason or self.status, _ENDED_BY_AN_ENTRY)[self.policy is not None]
