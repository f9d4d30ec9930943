"""What the Compute API has said about VMs, and when. No I/O, and no locking: the owner does both."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cachetools import TTLCache
from msgspec.structs import replace

from pipeline.core.model.events import Notice, Vm
from pipeline.core.model.fleet import VmStatus
from pipeline.core.model.inventory import Instance, ManagedGroup
from pipeline.core.model.policy import Mig, Policy
from pipeline.sources.fleet.inventory import MigKey, VmCounts, mig_key

FRESH_SECONDS = 30
_DELETED_SECONDS = 7 * 86_400  # as late as an entry can come
_MAX_DELETED = 50_000
_GONE = VmStatus("GONE")


class _Seen(NamedTuple):
    instance: Instance
    at: float  # when the call began, so that the answer is no older


class _Listed(NamedTuple):
    at: float
    unreachable: set[str]


class FleetCache:
    """Holds every VM that exists, and a bounded number that have been deleted."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._zones: defaultdict[tuple[str, str], dict[str, _Seen]] = defaultdict(dict)
        self._by_id: dict[str | None, Instance] = {}
        self._migs: dict[MigKey, Mig] = {}
        self._counts = VmCounts()
        self._fully_listed: set[str] = set()  # projects that have been listed to the end
        # By id and by path, so two keys a VM.
        self._deleted: TTLCache[str | None, Policy] = TTLCache(2 * _MAX_DELETED, _DELETED_SECONDS, clock)
        self._absent: TTLCache[str, float] = TTLCache(10_000, FRESH_SECONDS, clock)
        self._listed: TTLCache[tuple[str, str | None], _Listed] = TTLCache(10_000, FRESH_SECONDS, clock)

    def policy(self, vm: Vm) -> Policy | None:
        seen = self._seen(vm)
        instance = self._by_id.get(vm.id) if vm.id else seen and seen.instance
        return self._full_policy(instance) if instance else self._deleted.get(vm.id or vm.path)

    def status_of(self, vm: Vm) -> VmStatus | None:
        """None unless a recent call has shown the VM, or shown that there is none."""
        oldest = self._clock() - FRESH_SECONDS
        if seen := self._seen(vm):
            found = seen.instance
            return VmStatus(found.status, found.vm.id, found.last_started) if seen.at >= oldest else None
        listings = (self._listed.get((vm.project, zone)) for zone in (vm.zone, None))
        left_out = any(each and each.at >= oldest and vm.zone not in each.unreachable for each in listings)
        return _GONE if left_out or vm.path in self._absent else None

    def count(self, project: str, label: str, value: str) -> int | None:
        return self._counts.labels[project, label, value] if project in self._fully_listed else None

    def notices(self) -> list[tuple[Vm, Notice]]:
        return [(each.vm, each.notice) for each in self._by_id.values() if each.notice]

    def lacks_mig(self, instance: Instance) -> bool:
        mig = instance.policy.mig
        return mig is not None and mig_key(instance.vm.project, mig) not in self._migs

    def saw(self, instance: Instance, at: float) -> None:
        vm = instance.vm
        # Calls overlap, and a slow one must not undo what a later one found.
        before = self._seen(vm)
        if at < (before.at if before else self._absent.get(vm.path, at)):
            return
        if before:
            self._drop(before.instance, deleted=before.instance.vm.id != vm.id)
        if renamed := self._by_id.get(vm.id):
            self._drop(renamed, deleted=False)
        self._zones[vm.project, vm.zone][vm.name] = _Seen(instance, at)
        self._by_id[vm.id] = instance
        self._counts.count(instance, 1)

    def saw_none(self, vm: Vm, at: float) -> None:
        self._absent[vm.path] = at
        if (before := self._seen(vm)) and before.at <= at:
            self._drop(before.instance, deleted=True)

    def saw_all(
        self, project: str, zone: str | None, began: float, unreachable: set[str], *, whole: bool
    ) -> None:
        """A listing has ended. What it did not show is dropped, and is known to be gone if it was `whole`."""
        missing = [
            seen.instance
            for (its_project, its_zone), vms in self._zones.items()
            if its_project == project and zone in (None, its_zone) and its_zone not in unreachable
            for seen in vms.values()
            if seen.at < began
        ]
        # The policies are taken before any VM is dropped, so that each has the counts from when it existed.
        for instance, policy in [(each, self._full_policy(each)) for each in missing]:
            self._drop(instance, deleted=False)
            self._remember_deleted(instance.vm, policy)
        if whole:
            self._listed[project, zone] = _Listed(began, unreachable)
        if zone is None:
            self._fully_listed.add(project)

    def saw_migs(self, project: str, groups: Iterable[ManagedGroup]) -> None:
        listed = {mig_key(project, each.mig): each.mig for each in groups}
        for key in [key for key in self._migs if key[0] == project]:
            # A deleted MIG's record stays until its last member is known to have gone too.
            if key not in self._counts.members:
                del self._migs[key]
        self._migs |= listed

    def _seen(self, vm: Vm) -> _Seen | None:
        return self._zones.get((vm.project, vm.zone), {}).get(vm.name)

    def _full_policy(self, instance: Instance) -> Policy:
        policy = self._counts.policy(instance, self._migs)
        if instance.vm.project in self._fully_listed:
            return policy
        # Counts from an unfinished listing are left out: they could say "1 of 2 down" of thousands.
        mig = instance.policy.mig if self.lacks_mig(instance) else policy.mig
        return replace(policy, mig=mig, zone_vms=None)

    def _drop(self, instance: Instance, *, deleted: bool) -> None:
        vm = instance.vm
        if deleted:
            self._remember_deleted(vm, self._full_policy(instance))
        del self._zones[vm.project, vm.zone][vm.name], self._by_id[vm.id]
        self._counts.count(instance, -1)

    def _remember_deleted(self, vm: Vm, policy: Policy) -> None:
        self._deleted[vm.id] = self._deleted[vm.path] = policy
