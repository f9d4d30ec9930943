"""What the Compute API has said about VMs, and when. No I/O, and no locking: the owner does both."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from cachetools import TTLCache
from msgspec.structs import replace

from pipeline.clock import Clock
from pipeline.core.model.events import Notice, Vm
from pipeline.core.model.fleet import ListedVm, Listing
from pipeline.core.model.inventory import Instance, ManagedGroup
from pipeline.core.model.policy import Mig, Policy
from pipeline.core.model.status import GONE, RUNNING, VmStatus
from pipeline.core.rules.groups import is_member
from pipeline.sources.fleet.inventory import MigKey, VmCounts, is_idle_node, mig_key

FRESH_SECONDS = 30
_DELETED_SECONDS = 7 * 86_400  # as late as an entry can come
_MAX_DELETED = 50_000
_HOST_MAX_AGE = timedelta(minutes=10)  # listings are 5 to 6 minutes apart
_HOST_KEPT = timedelta(hours=1)  # for an entry that arrives late
_MAX_VMS_WITH_HOST = 100_000


class Gaps(NamedTuple):
    """What a listing left out."""

    zones: set[str]  # unreachable
    names: set[str]  # of unreadable VMs; "" stands for one whose name was unreadable too

    def may_hide(self, vm: Vm) -> bool:
        return vm.zone in self.zones or vm.name in self.names or "" in self.names


@dataclass(slots=True)
class _Seen:
    instance: Instance
    at: float  # when the call began, so that the answer is no older
    listed: ListedVm | None = None  # as the last listing gave it


class _Listed(NamedTuple):
    began: float
    gaps: Gaps


class FleetCache:
    """Holds every VM that exists, and a bounded number that have been deleted."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.hosts = HostLog(clock)
        self.zones: defaultdict[str, set[str]] = defaultdict(set)  # all that each project has had VMs in
        self._projects: defaultdict[str, dict[tuple[str, str], _Seen]] = defaultdict(dict)  # by zone and name
        self._by_id: dict[str | None, Instance] = {}
        self._migs: dict[MigKey, Mig] = {}
        self._counts = VmCounts()
        self._listed: dict[str, _Listed] = {}  # each project's last listing that reached its end
        # By id and by path, so two keys a VM.
        self._deleted: TTLCache[str | None, Policy] = TTLCache(
            2 * _MAX_DELETED, _DELETED_SECONDS, clock.monotonic
        )
        self._absent: TTLCache[str, float] = TTLCache(10_000, FRESH_SECONDS, clock.monotonic)

    def policy(self, vm: Vm) -> Policy | None:
        seen = self._seen(vm)
        instance = self._by_id.get(vm.id) if vm.id else seen and seen.instance
        return self._full_policy(instance) if instance else self._deleted.get(vm.id or vm.path)

    def status_of(self, vm: Vm) -> VmStatus | None:
        """None unless a recent call has shown the VM, or shown that there is none."""
        oldest = self._clock.monotonic() - FRESH_SECONDS
        if seen := self._seen(vm):
            retired = bool(seen.listed and seen.listed.status.retired) or is_idle_node(seen.instance)
            return seen.instance.as_status(retired=retired) if seen.at >= oldest else None
        listed = self._listed.get(vm.project)
        left_out = listed and listed.began >= oldest and not listed.gaps.may_hide(vm)
        return VmStatus(GONE) if left_out or vm.path in self._absent else None

    def has_listed(self, project: str) -> bool:
        return project in self._listed

    def count(self, project: str, label: str, value: str) -> int | None:
        return self._counts.size(project, label, value) if project in self._listed else None

    def running(self, project: str, label: str, value: str) -> frozenset[str]:
        return self._counts.running(project, label, value)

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
        self.hosts.saw(instance, self._clock.now())
        if before and before.instance == instance:
            before.at = at
            return
        if before:
            self._drop(before.instance, deleted=before.instance.vm.id != vm.id)
        if renamed := self._by_id.get(vm.id):
            self._drop(renamed, deleted=False)
        self._projects[vm.project][vm.zone, vm.name] = _Seen(instance, at)
        self._by_id[vm.id] = instance
        self.zones[vm.project].add(vm.zone)
        self._counts.add(instance, self._clock.now())

    def saw_none(self, vm: Vm, at: float) -> None:
        self._absent[vm.path] = at
        if (before := self._seen(vm)) and before.at <= at:
            self._drop(before.instance, deleted=True)

    def saw_all(
        self, project: str, began: float, gaps: Gaps
    ) -> tuple[tuple[ListedVm, ...], tuple[ListedVm, ...]]:
        """Ends a listing. Gives the VMs that it showed, and those plus any that its gaps hide."""
        vms = self._projects[project].values()
        missing = [each.instance for each in vms if each.at < began and not gaps.may_hide(each.instance.vm)]
        # The policies are taken before any VM is dropped, so that each has the counts from when it existed.
        for instance, policy in [(each, self._full_policy(each)) for each in missing]:
            self._drop(instance, deleted=False)
            self._remember_deleted(instance.vm, policy)
        self._listed[project] = _Listed(began, gaps)
        retired = _retired([each.instance for each in vms], self._migs)
        known = tuple(self._as_listed(each, each.instance.vm in retired) for each in vms)
        now = self._clock.now()
        for listed, seen in zip(known, vms, strict=True):
            if listed.status.status != RUNNING:
                self._counts.label(seen.instance, member=is_member(listed.status, now))
        return tuple(listed for listed, seen in zip(known, vms, strict=True) if seen.at >= began), known

    def saw_migs(self, project: str, groups: Iterable[ManagedGroup]) -> None:
        listed = {mig_key(project, each.mig): each.mig for each in groups}
        for key in [key for key in self._migs if key[0] == project]:
            # A deleted MIG's record stays until its last member is known to have gone too.
            if key not in self._counts.members:
                del self._migs[key]
        self._migs |= listed

    def remember(self, listing: Listing) -> None:
        """Adds what an earlier process knew, as older than anything that this one has seen."""
        listed_since = listing.project in self._listed
        for each in listing.vms:
            vm, policy, status = each.vm, each.policy, each.status
            if vm.id in self._by_id:
                continue
            policy = replace(policy, physical_host=None)  # the VM may have moved since
            if listed_since or self._seen(vm):
                self._remember_deleted(vm, policy)
                continue
            if mig := policy.mig:
                self._migs.setdefault(mig_key(vm.project, mig), mig)
                policy = replace(policy, mig=Mig(mig.name, mig.location))
            self.saw(Instance(vm, policy, status.status, last_stopped=status.last_stopped), -math.inf)
        self._listed.setdefault(listing.project, _Listed(-math.inf, Gaps(set(), set())))

    def _seen(self, vm: Vm) -> _Seen | None:
        return self._projects.get(vm.project, {}).get((vm.zone, vm.name))

    def _as_listed(self, seen: _Seen, retired: bool) -> ListedVm:
        instance, policy = seen.instance, seen.instance.policy
        mig = self._counts.mig(instance, self._migs)
        if not (seen.listed and seen.listed.policy.mig == mig and seen.listed.status.retired == retired):
            policy = replace(policy, mig=mig, physical_host=instance.physical_host)
            seen.listed = ListedVm(instance.vm, policy, instance.as_status(retired=retired))
        return seen.listed

    def _full_policy(self, instance: Instance) -> Policy:
        policy = self._counts.policy(instance, self._migs)
        if instance.vm.project in self._listed:
            return policy
        # Counts from an unfinished listing are left out: they could say "1 of 2 down" of thousands.
        mig = instance.policy.mig if self.lacks_mig(instance) else policy.mig
        return replace(policy, mig=mig, zone_vms=None)

    def _drop(self, instance: Instance, *, deleted: bool) -> None:
        vm = instance.vm
        if deleted:
            self._remember_deleted(vm, self._full_policy(instance))
        del self._projects[vm.project][vm.zone, vm.name], self._by_id[vm.id]
        self._counts.remove(instance)

    def _remember_deleted(self, vm: Vm, policy: Policy) -> None:
        self._deleted[vm.id] = self._deleted[vm.path] = policy


def _retired(instances: Iterable[Instance], migs: Mapping[MigKey, Mig]) -> set[Vm]:
    """The VMs that are off because Slurm or their MIG wants no more of them running.

    A MIG's record says how many those are, but not which. They are taken to be the ones that have been off
    longest, so that a member that has just failed is not mistaken for one.
    """
    members: defaultdict[Mig, list[Instance]] = defaultdict(list)
    retired: set[Vm] = set()
    for each in instances:
        if each.policy.mig and (mig := migs.get(mig_key(each.vm.project, each.policy.mig))):
            members[mig].append(each)
        if is_idle_node(each):
            retired.add(each.vm)
    for mig, vms in members.items():
        off = [each for each in vms if each.at_rest or each.status == "DEPROVISIONING"]
        off.sort(key=_off_since)
        suspended = [each for each in off if each.status in ("SUSPENDING", "SUSPENDED")]
        stopped = [each for each in off if each.status in ("STOPPED", "TERMINATED")]
        pool = {each.vm for each in suspended[: mig.standby_suspended] + stopped[: mig.standby_stopped]}
        surplus = 0 if mig.size is None else max(0, len(vms) - len(pool) - mig.size)
        retired.update(pool, [each.vm for each in off if each.vm not in pool][:surplus])
    return retired


def _off_since(instance: Instance) -> float:
    since = instance.as_status(retired=False).off_since
    return since.timestamp() if since else math.inf


@dataclass(slots=True)
class _OnHost:
    at: datetime  # when the answer came, so that what it says is no newer
    host: str
    left_at: datetime | None = None


class HostLog:
    """Which physical host each VM was lately seen on, so that a failure can name the host."""

    def __init__(self, clock: Clock) -> None:
        self._by_id: TTLCache[str | None, list[_OnHost]] = TTLCache(
            _MAX_VMS_WITH_HOST, _HOST_KEPT.total_seconds(), clock.monotonic
        )

    def saw(self, instance: Instance, at: datetime) -> None:
        if instance.physical_host:
            recent = [each for each in self._by_id.get(instance.vm.id, ()) if at - each.at < _HOST_KEPT]
            self._by_id[instance.vm.id] = [*recent, _OnHost(at, instance.physical_host)]

    def left(self, vm: Vm, time: datetime) -> str | None:
        before = [
            each for each in self._by_id.get(vm.id, ()) if timedelta() < time - each.at <= _HOST_MAX_AGE
        ]
        if not before:
            return None
        # If the VM fails again before the next listing, it does so on a host that nobody has seen.
        last = before[-1]
        last.left_at = min(last.left_at or time, time)
        return last.host if last.left_at == time else None
