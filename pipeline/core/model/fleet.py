"""What the job may ask about VMs, whether files or the Compute API answer."""

from collections.abc import Iterable
from datetime import datetime
from typing import Protocol

from pipeline.core.model.events import Notice, Vm
from pipeline.core.model.policy import Policy
from pipeline.core.model.record import Record


class VmStatus(Record, frozen=True):
    """A VM as the Compute API shows it now."""

    status: str  # Compute's instance status, or GONE if there is no such VM
    id: str | None = None
    last_started: datetime | None = None


class Fleet(Protocol):
    """No method raises, and none takes more than a few seconds: an alert is waiting."""

    def policy(self, vm: Vm) -> Policy | None:
        """Joins by id, and by name only when `vm` has no id. None when it is not known."""

    def status_of(self, vm: Vm) -> VmStatus | None:
        """The VM that has this name now. None when there is no way to tell."""

    def host_left(self, vm: Vm, time: datetime) -> str | None:
        """The physical host that the VM left at `time`. None unless it was seen there shortly before.

        `policy` never gives the host, since a look-up after a failure would find the new one.
        """

    def count(self, project: str, label: str, value: str) -> int | None:
        """How many VMs with this label are meant to be running. None until the project has been listed.

        Labels are as `rules.groups.group_labels` gives them.
        """

    def notices(self) -> Iterable[tuple[Vm, Notice]]:
        """The maintenance notices that stand on instances."""
