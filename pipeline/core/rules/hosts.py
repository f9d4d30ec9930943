"""What the physical host says about failures. Google shows one for few VMs; without it, nothing is said."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.core.model.alerts import Member
from pipeline.core.model.machine_types import family_of
from pipeline.core.model.policy import Policy


class SharedHardware(NamedTuple):
    level: str  # host or sub-block
    name: str
    vms: int


def shared_hardware(members: Sequence[Member]) -> SharedHardware | None:
    """The host, or else the sub-block, of all the VMs that failed. Failing that, the host of the most."""
    failed = {each.vm.path: each for each in members if each.incident and not each.planned}
    for level, whole in (("host", True), ("sub-block", True), ("host", False)):
        # A host's id holds within one project only.
        places = Counter(
            (each.vm.project, each.policy.physical_host if level == "host" else each.policy.sub_block)
            for each in failed.values()
            if each.policy
        )
        for (_, name), count in sorted(places.items(), key=lambda each: (-each[1], str(each[0]))):
            if name and count > 1 and (count == len(failed) or not whole):
                return SharedHardware(level, name, count)
    return None


def can_report_host(policy: Policy) -> bool:
    return family_of(policy.machine_type).can_report_host
