"""The one table of event kinds: what each is called, what it leads to, and which log methods mean it.

A new kind is one row here. The parser, the log filter, the machines and the reports all read this table.
"""

from enum import Enum, StrEnum, auto


class Role(Enum):
    """What an event leads to, besides its row."""

    FAILURE = auto()  # opens an incident
    RETURN = auto()  # shows that a VM is back
    EVIDENCE = auto()  # changes an open incident in some other way
    ROUTINE = auto()  # goes into a digest
    INTERRUPTION = auto()  # gets one warning, which predicts nothing
    NONE = auto()


class Kind(StrEnum):
    label: str
    role: Role
    system_methods: tuple[str, ...]  # in the system event log, after `compute.instances.`
    user_methods: tuple[str, ...]  # in the activity log: calls that a person or a program made

    def __new__(
        cls, value: str, label: str = "", role: Role = Role.NONE, system: str = "", user: str = ""
    ) -> "Kind":
        kind = str.__new__(cls, value)
        kind._value_, kind.label, kind.role = value, label, role
        kind.system_methods, kind.user_methods = tuple(system.split()), tuple(user.split())
        return kind

    HOST_ERROR = "host_error", "host error", Role.FAILURE, "hostError"
    TERMINATE = (
        "terminate",
        "maintenance stop",
        Role.FAILURE,
        "terminateOnHostMaintenance blocks.terminateOnHostMaintenance",
    )
    UNDER_REPAIR = "under_repair", "repair of unknown cause", Role.FAILURE  # seen in a listing, with no entry
    MIGRATE = "migrate", "live migration", Role.ROUTINE, "migrateOnHostMaintenance"
    PREEMPTED = "preempted", "preemption", Role.ROUTINE, "preempted baremetalCaretakerPreempted"
    INTERRUPTED = (
        "interrupted",
        "interruption by Google",
        Role.INTERRUPTION,
        "stoppedDueToPdDoubleServe kmsKeyError shredmillKeyError invalidVmImage scratchDiskCreationFailed"
        " localSsdInitializationError localSsdInitializationKeyError localSsdVerifyTarError",
    )
    AUTOMATIC_RESTART = (
        "automatic_restart",
        "automatic restart",
        Role.RETURN,
        "automaticRestart successfulRestartInPlace",
    )
    MIG_REPAIR = "mig_repair", "MIG repair", Role.EVIDENCE, "repair.recreateInstance"
    SSD_RECOVERY_FAILED = (
        "ssd_recovery_failed",
        "failed Local SSD recovery",
        Role.EVIDENCE,
        "localSsdRecoveryFailedError localSsdRecoveryTimeoutError",
    )
    GUEST_TERMINATE = "guest_terminate", "guest shutdown", Role.NONE, "guestTerminate"
    STARTED = (
        "started",
        "requested start",
        Role.RETURN,
        "",
        "start startWithEncryptionKey resume insert bulkInsert",
    )
    STOPPED = "stopped", "requested stop", Role.EVIDENCE, "deferredStop", "stop suspend"
    START_FAILED = "start_failed", "failed start", Role.EVIDENCE  # a call of STARTED that ended in an error
    RESET = "reset", "requested reset", Role.NONE, "", "reset"
    DELETED = "deleted", "deletion", Role.EVIDENCE, "deferredDelete", "delete"
    UPCOMING_MAINTENANCE = (
        "upcoming_maintenance",
        "maintenance notice",
        Role.EVIDENCE,
        "upcomingMaintenance upcomingInfraMaintenance",
    )
    HOST_REPORTED = "host_reported", "faulty-host report", Role.EVIDENCE, "", "reportHostAsFaulty"
    SEEN = "seen", "status seen in a listing", Role.EVIDENCE
    MAINTENANCE_WARNING = "maintenance_warning", "in-VM warning", Role.NONE
    # Also any system event that no row names.
    OTHER = (
        "other",
        "other system event",
        Role.NONE,
        "host_event_notify instanceManagerHaltForRestart localSsdRecoveryAttempting",
    )


def is_run_limit(method: str) -> bool:
    """Whether a stop or a deletion came from the VM's own `maxRunDuration` or `terminationTime`."""
    return method.endswith(("deferredStop", "deferredDelete"))


def _with_role(*roles: Role) -> tuple[Kind, ...]:
    return tuple(kind for kind in Kind if kind.role in roles)


FAILURES = _with_role(Role.FAILURE)
RETURNS = _with_role(Role.RETURN)
DIGESTED = _with_role(Role.ROUTINE)
EVIDENCE = frozenset(_with_role(Role.FAILURE, Role.RETURN, Role.EVIDENCE))
# What Google does to a VM. The other kinds follow from these, or are somebody else's doing.
HOST_KINDS = _with_role(Role.FAILURE, Role.ROUTINE, Role.INTERRUPTION)
