"""VMs and managed instance groups, as an inventory or the Compute API describes them."""

from datetime import datetime

from pipeline.core.model.events import Notice, Vm
from pipeline.core.model.policy import Mig, Policy
from pipeline.core.model.record import Record
from pipeline.core.model.status import AT_REST, VmStatus


class Instance(Record, frozen=True):
    vm: Vm
    policy: Policy
    status: str
    notice: Notice | None = None
    last_started: datetime | None = None
    last_suspended: datetime | None = None
    sole_tenant: bool = False
    confidential: bool = False
    csek: bool = False  # a disk has a customer-supplied encryption key
    memory_gb: float | None = None  # estimated from the machine type
    created: datetime | None = None
    physical_host: str | None = None  # not in `policy`, which would name it for a failure on an earlier host
    last_stopped: datetime | None = None  # or suspended

    @property
    def at_rest(self) -> bool:
        """Stopped or suspended, or on its way there."""
        return self.status in AT_REST

    def as_status(self, *, retired: bool) -> VmStatus:
        return VmStatus(
            self.status, self.vm.id, self.last_started, self.last_stopped, retired, self.physical_host
        )


class ManagedGroup(Record, frozen=True):
    project: str
    mig: Mig
    initial_delay_seconds: int = 0  # before a new VM of the standby pool is stopped or suspended
    canary: bool = False  # has a second instance template
    flex_start: bool = False  # known from its members, since its own record does not say
