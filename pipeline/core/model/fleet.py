"""What the job may ask about VMs, whether files or the Compute API answer."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Protocol

from pipeline.core.model.events import Notice, Vm
from pipeline.core.model.policy import Policy
from pipeline.core.model.record import Record
from pipeline.core.model.status import VmStatus


class ListedVm(Record, frozen=True):
    vm: Vm
    policy: Policy  # without `zone_vms`, which would change every VM of a zone whenever one starts or stops
    status: VmStatus


class Listing(Record, frozen=True):
    """A project's VMs. One that has not changed is the same object as in the listing before."""

    project: str
    asked_at: datetime  # when the first page was asked for, so nothing in it is older
    vms: tuple[ListedVm, ...]
    complete: bool  # False if a zone was unreachable or a VM unreadable: a missing VM may then still exist
    zones: frozenset[str] = frozenset()  # all in which it has had VMs, so that an emptied one is compared too


class Unreadable(Record, frozen=True):
    since: datetime
    reason: str  # the cause and its fix, in words


class Fleet(Protocol):
    """No method raises, and none takes more than a few seconds: an alert is waiting."""

    def policy(self, vm: Vm) -> Policy | None:
        """Joins by id, and by name only when `vm` has no id. None when it is not known."""

    def status_of(self, vm: Vm) -> VmStatus | None:
        """The VM that has this name now. None if its project has never been listed, and it cannot be read."""

    def host_left(self, vm: Vm, time: datetime) -> str | None:
        """The physical host that the VM left at `time`. None unless it was seen there shortly before.

        `policy` never gives the host, since a look-up after a failure would find the new one.
        """

    def count(self, project: str, label: str, value: str) -> int | None:
        """How many members have this label. None until the project has been listed.

        Labels are as `rules.groups.group_labels` gives them, and `rules.groups.is_member` says who counts.
        """

    def running(self, project: str, label: str, value: str) -> frozenset[str] | None:
        """The paths of those that were last seen running. None unless the whole project was seen lately."""

    def notices(self) -> Iterable[tuple[Vm, Notice]]:
        """The maintenance notices that stand on instances."""

    def listings(self) -> Iterable[Listing]:
        """The newest listing of each watched project that has one. Never waits."""

    def has_tried_all(self) -> bool:
        """Whether each watched project's first listing has ended, well or badly."""

    def unreadable(self) -> Mapping[str, Unreadable]:
        """Each project whose last listing failed, or `--inventory`. Their last known policies stay in use."""
