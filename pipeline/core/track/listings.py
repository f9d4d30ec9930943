"""Compares a listing of the fleet with what the tracker believes, and gives the differences as events.

Each is dated when the listing was asked for. It then takes its place among the VM's entries, so an old
listing cannot end a newer incident. A VM that has not changed gives no event, and changes no record.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from pipeline.core.config.schema import Rules
from pipeline.core.model.events import Event, Origin, Vm
from pipeline.core.model.fleet import ListedVm, Listing
from pipeline.core.model.kinds import Kind
from pipeline.core.model.policy import Policy
from pipeline.core.model.record import Record, stable_id
from pipeline.core.model.status import GONE, REPAIRING, VmStatus
from pipeline.core.state.memory import Memory
from pipeline.core.track.history import History, VmHistory
from pipeline.core.track.transitions import after_event

_SHARDS = 4  # part of the stored state's keys: changing it orphans open incidents
_STATUS_LAG = timedelta(minutes=1)  # a VM may still show as under repair just after its restart
_SUSPECT_KEPT = timedelta(days=1)


class ShardListing(Record, frozen=True, tag="shard_listing"):
    """The part of a project's listing that belongs to one of the tracker's keys. VMs are by name."""

    project: str
    zone: str
    shard: int
    asked_at: datetime
    complete: bool
    statuses: dict[str, VmStatus]
    policies: dict[str, Policy]  # of those under repair
    short_migs: frozenset[str]  # those with fewer VMs than they want


class Suspect(Record, frozen=True):
    """A VM under repair with no entry. The entry may be on its way, so an incident takes a second listing."""

    stored_as = "Suspect"

    event: Event
    settled: bool = False  # an incident covers it


class Difference(NamedTuple):
    event: Event
    is_row: bool
    is_evidence: bool  # it goes into the VM's history


def shard_of(name: str) -> int:
    return zlib.crc32(name.encode()) % _SHARDS


def shard_listings(listing: Listing, policy_of: Callable[[ListedVm], Policy]) -> list[ShardListing]:
    present = Counter(each.policy.mig for each in listing.vms if each.policy.mig and not each.status.retired)
    short = frozenset(mig.name for mig, count in present.items() if count < (mig.size or 0))
    shards = {
        (zone, shard): ShardListing(
            listing.project, zone, shard, listing.asked_at, listing.complete, {}, {}, short
        )
        for zone in sorted(listing.zones.union(each.vm.zone for each in listing.vms))
        for shard in range(_SHARDS)
    }
    for each in listing.vms:
        part = shards[each.vm.zone, shard_of(each.vm.name)]
        part.statuses[each.vm.name] = each.status
        if each.status.status == REPAIRING:
            part.policies[each.vm.name] = policy_of(each)
    return list(shards.values())


def compare(memory: Memory, listing: ShardListing, rules: Rules, now: datetime) -> Iterator[Difference]:
    if not (
        listing.policies or memory.count(VmHistory, listing.project) or memory.count(Suspect, listing.project)
    ):
        return
    names = {
        path.rpartition("/")[2]
        for kind in (VmHistory, Suspect)
        for path, _ in memory.all(kind, listing.project)
    }
    for name in sorted(names.union(listing.policies)):
        status = listing.statuses.get(name)
        if status or listing.complete:
            yield from _compare_vm(memory, listing, name, status, rules, now)


def _compare_vm(
    memory: Memory, listing: ShardListing, name: str, status: VmStatus | None, rules: Rules, now: datetime
) -> Iterator[Difference]:
    vm, at = Vm(listing.project, listing.zone, name, status.id if status else None), listing.asked_at
    head, suspect = memory.get(VmHistory, vm.path), memory.get(Suspect, vm.path)
    state = History(memory, vm.path, head, rules, now).read(head.judged_at).end.state if head else None
    incident = state.incident if state else None
    entries = (each.time for each in (head.events if head else ()) if not each.notice)
    newest = max(filter(None, (*entries, incident.ended_at if incident else None)), default=None)
    if (newest and newest >= at) or (suspect and suspect.event.time >= at):
        return
    status = status or VmStatus(GONE, retired=not (incident and incident.mig in listing.short_migs))
    policy = (
        listing.policies.get(name) or (incident and incident.policy) or (suspect and suspect.event.policy)
    )
    seen = _event(Kind.SEEN, vm, at, policy or None, status)
    changes = bool(state and after_event(state, seen, rules) != state)
    covered = bool(incident and incident.open)

    if suspect and not suspect.settled and not covered and not (newest and newest > suspect.event.time):
        if status.status in (REPAIRING, "TERMINATED"):  # a VM with no automatic restart ends its repair off
            memory.put(vm.path, Suspect(suspect.event, settled=True), now + _SUSPECT_KEPT, listing.project)
            yield Difference(suspect.event, is_row=False, is_evidence=True)
            changes = covered = True
    elif status.status == REPAIRING and not covered and not (newest and at - newest < _STATUS_LAG):
        first = _event(Kind.UNDER_REPAIR, vm, at, listing.policies[name], None)
        memory.put(vm.path, Suspect(first), now + _SUSPECT_KEPT, listing.project)
        yield Difference(first, is_row=True, is_evidence=False)
    cleared = suspect is not None and status.status != REPAIRING
    if cleared:
        memory.drop(Suspect, vm.path)
    if changes or cleared:
        yield Difference(seen, is_row=True, is_evidence=changes)


def _event(kind: Kind, vm: Vm, at: datetime, policy: Policy | None, seen: VmStatus | None) -> Event:
    detail = seen.status if seen else REPAIRING
    event_id = stable_id(kind, vm.path, at)
    return Event(event_id, at, kind, "listing", vm, None, Origin.LISTING, policy, detail=detail, seen=seen)
