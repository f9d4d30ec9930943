"""What the machines that raise alerts receive, besides events and incidents."""

from collections.abc import Callable
from datetime import datetime

from pipeline.core.model.alerts import GroupDown
from pipeline.core.model.events import Event, Vm
from pipeline.core.model.fleet import ListedVm, Listing
from pipeline.core.model.incidents import Incident
from pipeline.core.model.policy import Group, Policy
from pipeline.core.model.record import Record
from pipeline.core.model.status import RUNNING, VmStatus
from pipeline.core.rules.groups import group_id


class GroupedIncident(Record, frozen=True, tag="grouped"):
    incident: Incident
    at: datetime
    group: GroupDown | None = None
    shared: bool = False  # its group's planned maintenance reports it, so it needs no alert of its own


class VmDeleted(Record, frozen=True, tag="deleted"):
    """Tells a zone's digest of a deletion. The event itself goes to the region, to end the VM's notice."""

    vm: Vm
    at: datetime


class OldNews(Record, frozen=True, tag="old"):
    """From before `watch` was watching. It raises no alert, but a member may still be off or rebuilding."""

    record: Event | Incident


class GroupListing(Record, frozen=True, tag="group_listing"):
    """The part of a project's listing that is about one group."""

    group_id: str
    group: Group
    asked_at: datetime
    complete: bool
    statuses: dict[str, VmStatus]  # by path
    not_running: list[ListedVm]


def group_listings(listing: Listing, policy_of: Callable[[ListedVm], Policy]) -> list[GroupListing]:
    found: dict[str, GroupListing] = {}
    for each in listing.vms:
        policy = policy_of(each)
        if policy.group and (key := group_id(each.vm, policy)):
            if key not in found:
                found[key] = GroupListing(key, policy.group, listing.asked_at, listing.complete, {}, [])
            found[key].statuses[each.vm.path] = each.status
            if each.status.status != RUNNING:
                found[key].not_running.append(ListedVm(each.vm, policy, each.status))
    return list(found.values())
