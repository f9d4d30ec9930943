"""What a VM's settings say will happen when its host goes away."""

from datetime import timedelta

from msgspec import field

from pipeline.core.model.machine_types import family_of
from pipeline.core.model.record import Record

DEFAULT_REBUILD = timedelta(hours=1)
_DEFAULT_HOST_ERROR_TIMEOUT = timedelta(seconds=330)


class Mig(Record, frozen=True):
    """A managed instance group (MIG). Only the name and location are known without the group's own record."""

    name: str
    location: str  # a zone, or a region
    size: int | None = None  # VMs meant to be running; the standby pool is not among them
    repairs: bool = True
    standby_mode: str | None = None  # MANUAL or SCALE_OUT_POOL
    standby_stopped: int = 0
    standby_suspended: int = 0
    even: bool = True  # a regional group keeps its zones the same size, as is Google's default

    @property
    def regional(self) -> bool:
        return self.location.count("-") < 2

    @property
    def has_standby_pool(self) -> bool:
        return self.standby_stopped + self.standby_suspended > 0


class GkeNode(Record, frozen=True):
    cluster: str
    location: str | None = None
    pool: str | None = None


class Group(Record, frozen=True):
    """The VMs of one project that make one service, in all their zones."""

    name: str
    by: str  # what makes it a group: `label:KEY`, `gke`, `slurm` or `mig`
    size: int | None = None  # its members, running or not
    critical_at: int | None = None  # how many of them unavailable at once is an emergency
    rebuild_seconds: float = DEFAULT_REBUILD.total_seconds()  # for which a member with blank disks counts
    count_planned: bool = True

    @property
    def can_bear_one_loss(self) -> bool:
        """Its owner has said so, and its own alert will tell of further losses."""
        return bool(self.critical_at and self.size and 1 < self.critical_at <= self.size)


class Policy(Record, frozen=True):
    """The defaults are Google's, so `Policy()` is what we assume of a VM that we cannot look up."""

    machine_type: str = ""
    on_host_maintenance: str = "MIGRATE"
    automatic_restart: bool = True
    spot: bool = False  # Spot or preemptible
    gpus: int = 0  # or TPUs
    local_ssds: int = 0
    local_ssd_gib: int = 0
    ssd_recovery_seconds: int | None = None
    host_error_timeout_seconds: int | None = None
    pinned_to_host: bool = False  # RDMA, Flex-start, reservation-bound, or most Confidential VMs
    labels: dict[str, str] = {}  # noqa: RUF012 - msgspec copies an empty default
    mig: Mig | None = field(default=None, name="group")  # stored under the name that version 1 gave it
    zone_vms: int | None = None  # VMs known to be meant to run in this VM's zone
    flex_start: bool = False
    deleted_when_preempted: bool = False
    gke: GkeNode | None = None
    # As /BLOCK/SUB-BLOCK/HOST. In a listing, where the VM is. On a host event, where it was just before.
    physical_host: str | None = None
    physical_cluster: str | None = None  # the cluster of hosts that holds the block
    availability_domain: int | None = None  # under a spread placement policy
    # These two follow from the config too, and are filled in by `steps.policy_of`.
    group: Group | None = field(default=None, name="vm_group")
    scratch_ssd: bool = False  # its Local SSDs hold nothing worth keeping

    @property
    def family(self) -> str:
        return self.machine_type.partition("-")[0]

    @property
    def sub_block(self) -> str | None:
        """The same for all the hosts of one rack, as /BLOCK/SUB-BLOCK."""
        return (self.physical_host or "").rpartition("/")[0] or None

    @property
    def block(self) -> str | None:
        return (self.sub_block or "").rpartition("/")[0] or None

    @property
    def bare_metal(self) -> bool:
        return "-metal" in self.machine_type

    @property
    def restarts_in_place(self) -> bool:
        """Maintenance brings these back on the same host, where Google tries to recover their Local SSDs."""
        family = family_of(self.machine_type)
        most = family.restarts_in_place_over_gib
        return family.restarts_in_place or (most is not None and self.local_ssd_gib > most)

    @property
    def long_repairs(self) -> bool:
        return family_of(self.machine_type).long_repairs

    @property
    def can_migrate(self) -> bool:
        return not (
            self.spot or self.gpus or self.pinned_to_host or self.bare_metal or self.restarts_in_place
        )

    @property
    def default_ssd_recovery(self) -> timedelta:
        family = family_of(self.machine_type)
        return timedelta(
            hours=family.metal_ssd_recovery_hours if self.bare_metal else family.ssd_recovery_hours
        )

    @property
    def ssd_recovery(self) -> timedelta:
        """How long Google tries to recover Local SSDs before it restarts the VM with blank ones."""
        if self.ssd_recovery_seconds is None:
            return self.default_ssd_recovery
        return timedelta(seconds=self.ssd_recovery_seconds)

    @property
    def host_error_timeout(self) -> timedelta:
        """How long the VM may have hung before Google logged the host error."""
        return timedelta(seconds=self.host_error_timeout_seconds or 0) or _DEFAULT_HOST_ERROR_TIMEOUT


ASSUMED_POLICY = Policy()
TPU_WORKER_POLICY = Policy(on_host_maintenance="TERMINATE", pinned_to_host=True)
