"""The one table of facts about machine types, so that no call is needed to look them up.

Each `source` is a page under https://docs.cloud.google.com/compute/docs/, as it read in October 2026.
"""

import re
from typing import NamedTuple

_MIGRATION = "instances/live-migration-process"
_MAINTENANCE = "instances/host-maintenance-overview"
_HOST_OPTIONS = "instances/setting-vm-host-options"
_MEMORY_OPTIMIZED = "memory-optimized-machines"
_LOCAL_SSD = "disks/local-ssd"
_GPU_MAINTENANCE = "gpus/gpu-host-maintenance"


class Family(NamedTuple):
    """The defaults are those of an ordinary family, such as N2."""

    source: tuple[str, ...] = (_MIGRATION, _HOST_OPTIONS)
    # Maintenance stops the VM and starts it again on the same host, instead of migrating it.
    restarts_in_place: bool = False
    restarts_in_place_over_gib: int | None = None  # the same, but only with more Local SSD than this
    # How long Google tries to recover Local SSDs, unless the VM sets its own timeout.
    ssd_recovery_hours: int = 1
    metal_ssd_recovery_hours: int = 1
    can_have_local_ssd: bool = True
    accelerated: bool = False  # comes with GPUs or TPUs, and so never migrates
    migrates_with_sev: bool = False  # no other Confidential VM migrates
    can_perform_maintenance: bool = True  # if not, its owner starts maintenance early by a stop and a start
    long_repairs: bool = False  # in All Capacity mode it waits for its own host, for 3 to 14 days or more
    can_report_host: bool = False  # as faulty, for a VM that is bound to a reservation


def _storage_optimized(most_migratable_gib: int) -> Family:
    return Family(
        (_MIGRATION, _MAINTENANCE, _HOST_OPTIONS),
        restarts_in_place_over_gib=most_migratable_gib,
        ssd_recovery_hours=6,
        metal_ssd_recovery_hours=168,
    )


_ORDINARY = Family()
_GPU = Family((_MIGRATION, _GPU_MAINTENANCE), accelerated=True)
_TPU = Family((_MIGRATION,), accelerated=True)
FAMILIES = {
    "z3": _storage_optimized(18_000),
    "z4d": _storage_optimized(42_000),
    "z4m": _storage_optimized(42_000),
    "x4": Family((_MAINTENANCE, _MEMORY_OPTIMIZED), restarts_in_place=True, can_perform_maintenance=False),
    "x5": Family((_MAINTENANCE,), restarts_in_place=True),
    "h4d": Family((_MAINTENANCE,), restarts_in_place=True, can_report_host=True),
    "n2d": Family((_MIGRATION,), migrates_with_sev=True),
    "c3d": Family((_MIGRATION,), migrates_with_sev=True),
    **dict.fromkeys(("a2", "g2", "g4"), _GPU),
    **dict.fromkeys(("a3", "a4"), _GPU._replace(can_report_host=True)),
    "a4x": _GPU._replace(long_repairs=True, can_report_host=True),
    **dict.fromkeys(("e2", "t2a", "t2d", "f1", "g1"), Family((_LOCAL_SSD,), can_have_local_ssd=False)),
}
_TPU_FAMILY = re.compile(r"ct[0-9]\w*|tpu\w*")  # each generation adds some, such as ct5lp and tpu7x
_TPU_WORKER = re.compile(r"t1v-n-[-a-z0-9]+-w-[0-9]+")

_CUSTOM = re.compile(r"(?:\w+-)?custom-\w+-([0-9]{1,9})(?:-ext)?")
_PREDEFINED = re.compile(r"(\w+)-([a-z]+)-([0-9]{1,5})(?:-.+)?")
_ACCELERATOR_COUNT = re.compile(r"-([0-9]{1,2})[gt]\b")

# From general-purpose-machines and memory-optimized-machines, rounded across families.
_SHARED_CORE_GB = {"f1-micro": 0.6, "g1-small": 1.7, "e2-micro": 1.0, "e2-small": 2.0, "e2-medium": 4.0}
_GB_PER_VCPU = {
    "highcpu": 2.0,
    "standard": 4.0,
    "highmem": 8.0,
    "megamem": 14.0,
    "hypermem": 15.0,
    "ultramem": 24.0,
}
_FAMILY_GB_PER_VCPU = {
    ("n1", "highcpu"): 0.9,
    ("n1", "standard"): 3.75,
    ("n1", "highmem"): 6.5,
    ("n2", "highcpu"): 1.0,
    ("n2d", "highcpu"): 1.0,
    ("e2", "highcpu"): 1.0,
}


def family_of(machine_type: str) -> Family:
    name = machine_type.partition("-")[0]
    return FAMILIES.get(name) or (_TPU if _TPU_FAMILY.fullmatch(name) else _ORDINARY)


def is_tpu_worker(vm_name: str) -> bool:
    """A worker of a Cloud TPU slice. Compute does not list it, so its name is all there is to go by."""
    return bool(_TPU_WORKER.fullmatch(vm_name))


def built_in_accelerators(machine_type: str) -> int:
    """GPUs or TPUs that come with the machine type; 1 where its name gives no count."""
    if not family_of(machine_type).accelerated:
        return 0
    count = _ACCELERATOR_COUNT.search(machine_type)
    return int(count[1]) if count else 1


def memory_gb(machine_type: str) -> float | None:
    """An estimate, good enough to compare with a limit. None if the name does not say."""
    if custom := _CUSTOM.fullmatch(machine_type):
        return int(custom[1]) / 1024
    if predefined := _PREDEFINED.fullmatch(machine_type):
        family, shape, vcpus = predefined.groups()
        if per_vcpu := _FAMILY_GB_PER_VCPU.get((family, shape), _GB_PER_VCPU.get(shape)):
            return per_vcpu * int(vcpus)
    return _SHARED_CORE_GB.get(machine_type)
