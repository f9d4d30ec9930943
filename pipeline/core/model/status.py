"""A VM's state, as the Compute API shows it."""

from datetime import datetime

from pipeline.core.model.record import Record

RUNNING, REPAIRING = "RUNNING", "REPAIRING"
AT_REST = frozenset({"STOPPING", "PENDING_STOP", "STOPPED", "TERMINATED", "SUSPENDING", "SUSPENDED"})
# These two are our own.
GONE = "GONE"  # there is no such VM
UNREADABLE = "UNREADABLE"  # its project has been listed before, but this VM could not be read just now


class VmStatus(Record, frozen=True):
    status: str
    id: str | None = None
    last_started: datetime | None = None
    last_stopped: datetime | None = None  # or suspended
    # Off as its manager wants: in a MIG's standby pool, scaled in, or an idle Slurm node. This is inferred
    # from counts and labels, so an entry that says why the VM is off outranks it.
    retired: bool = False
    host: str | None = None  # its physical host, if Google shows one

    @property
    def off_since(self) -> datetime | None:
        """For a VM at rest. One that is still stopping shows the time of an earlier stop, or none."""
        stopped, started = self.last_stopped, self.last_started
        return None if stopped and started and started > stopped else stopped
