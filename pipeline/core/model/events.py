"""What happened to a VM, in the terms that the rest of the job uses."""

import re
from datetime import datetime, timedelta
from enum import StrEnum

from pipeline.core.model.kinds import Kind, is_run_limit
from pipeline.core.model.machine_types import is_tpu_worker
from pipeline.core.model.policy import ASSUMED_POLICY, TPU_WORKER_POLICY, Policy
from pipeline.core.model.record import Record, stable_id
from pipeline.core.model.status import VmStatus

# The stages of a notice. ENDED is an end that Google calls neither completed nor cancelled.
PENDING, ONGOING, COMPLETED, CANCELLED, ENDED = "PENDING", "ONGOING", "COMPLETED", "CANCELLED", "ENDED"

# A group may start its repair while the VM is still stopping, just before the preemption is logged.
_REPAIR_BEFORE_PREEMPTION, _REPAIR_AFTER_PREEMPTION = timedelta(minutes=2), timedelta(minutes=15)
_REPAIRED_FOR_STOPPING = re.compile(r"stopp|terminat|preempt", re.IGNORECASE)


class Origin(StrEnum):
    LOG = "log"
    OPERATION = "operation"  # an operations list
    LISTING = "listing"  # a notice or a status found on the instance itself


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {severity: rank for rank, severity in enumerate(Severity)}


def worst(*severities: Severity) -> Severity:
    return max(severities, key=_RANKS.__getitem__)


class Vm(Record, frozen=True):
    project: str
    zone: str
    name: str
    id: str | None = None  # some repair entries have none

    @property
    def path(self) -> str:
        """Names the place of the VM, which a recreated VM inherits."""
        return f"{self.project}/{self.zone}/{self.name}"

    @property
    def tpu_worker(self) -> bool:
        """Maintenance always stops it, and `gcloud compute instances` takes down its whole slice."""
        return is_tpu_worker(self.name)

    @property
    def assumed_policy(self) -> Policy:
        """What to go by when the VM cannot be looked up."""
        return TPU_WORKER_POLICY if self.tpu_worker else ASSUMED_POLICY


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


class Notice(Record, frozen=True):
    """Maintenance that Google has announced."""

    status: str  # one of the stages above
    type: str | None = None  # SCHEDULED or UNSCHEDULED
    can_reschedule: bool = False
    window_start: datetime | None = None
    window_end: datetime | None = None
    reasons: tuple[str, ...] = ()

    @property
    def ended(self) -> bool:
        return self.status not in (PENDING, ONGOING)

    @property
    def repairs_hardware(self) -> bool:
        """The host is faulty, so its Local SSDs may be replaced."""
        return self.type in ("UNSCHEDULED", "MULTIPLE") or any("FAILURE" in each for each in self.reasons)


class AgentWarning(Record, frozen=True):
    """What the in-VM agent saw. Any VM can write one, so it is a claim and not a fact."""

    action: str  # migrate, terminate or preempt
    seconds_left: int  # at most


class Event(Record, frozen=True, tag="event"):
    id: str
    time: datetime
    kind: Kind
    method: str
    vm: Vm
    operation: str | None = None
    origin: Origin = Origin.LOG
    policy: Policy | None = None  # None: not known
    repaired_by: str | None = None  # the MIG that a repair entry names
    notice: Notice | None = None
    warning: AgentWarning | None = None
    simulated: bool = False
    insert_id: str | None = None  # Google's own id of the entry
    detail: str | None = None  # Google's own words, such as why a start failed
    by_google: bool | None = None  # for a stop, reset or deletion: whether Google's own system made the call
    seen: VmStatus | None = None  # for the kind `seen`

    @property
    def mig(self) -> str | None:
        return self.policy.mig.name if self.policy and self.policy.mig else self.repaired_by

    @property
    def by_run_limit(self) -> bool:
        return is_run_limit(self.method)

    def follows_preemption(self, preempted_at: datetime | None) -> bool:
        """Whether this repair only replaces a preempted VM. `preempted_at` is its last known preemption."""
        reason = self.detail or ""
        if self.kind is not Kind.MIG_REPAIR or "unhealthy" in reason:
            return False
        if (
            preempted_at
            and -_REPAIR_BEFORE_PREEMPTION <= self.time - preempted_at <= _REPAIR_AFTER_PREEMPTION
        ):
            return True
        # Google may log no preemption for a VM that its group deletes at once.
        return bool(self.policy and self.policy.spot and _REPAIRED_FOR_STOPPING.search(reason))


def id_by_operation(event: Event) -> str:
    """The id of an event that is logged in two halves."""
    return stable_id(event.vm.path, event.method, event.operation)
