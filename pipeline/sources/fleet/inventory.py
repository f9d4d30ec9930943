"""The fleet as saved lists of VMs and MIGs describe it."""

import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from pipeline.core.model import fleet
from pipeline.core.model.events import Notice, Vm
from pipeline.core.model.inventory import Instance, ManagedGroup
from pipeline.core.model.policy import Mig, Policy
from pipeline.core.model.status import RUNNING, VmStatus
from pipeline.core.rules.groups import group_labels, is_member
from pipeline.core.rules.platform import is_powered_down_when_idle
from pipeline.sources.files.formats import Unreadable
from pipeline.sources.files.items import BROKEN, LOG_ENTRY, ItemReader, open_items
from pipeline.sources.files.paths import spooled
from pipeline.sources.fleet.fields import BadResource
from pipeline.sources.fleet.instances import parse_group, parse_instance, resource_kind

MAX_ITEM_BYTES = 4 << 20  # a VM may carry 512 KB of metadata, which grows when it is escaped
_REMEDY = "Make an inventory with: gcloud compute instances list --format=json > vms.json"
_LOG_FIELDS = frozenset({"logName", "log_name", "operationType", "operation_type"})

MigKey = tuple[str, str, str]


def mig_key(project: str, mig: Mig) -> MigKey:
    return project, mig.location, mig.name


def is_idle_node(instance: Instance) -> bool:
    off = instance.at_rest or instance.status == "DEPROVISIONING"
    return off and is_powered_down_when_idle(instance.vm, instance.policy)


class VmCounts:
    """How many VMs are meant to be running in each zone and each MIG, and which VMs have each label."""

    def __init__(self, instances: Collection[Instance] = ()) -> None:
        self.zones: Counter[str] = Counter()
        self.members: Counter[MigKey] = Counter()
        # By project, key and value: each member's path, and whether it is running.
        self._labelled: dict[tuple[str, str, str], dict[str, bool]] = {}
        # A file does not say when it was made. It is no older than the newest time in it.
        times = (time for each in instances for time in (each.last_started, each.last_stopped) if time)
        made_at = max(times, default=datetime.fromtimestamp(0, UTC))
        for instance in instances:
            self.add(instance, made_at)

    def add(self, instance: Instance, now: datetime) -> None:
        self._count(instance, 1)
        self.label(instance, member=is_member(instance.as_status(retired=is_idle_node(instance)), now))

    def remove(self, instance: Instance) -> None:
        self._count(instance, -1)
        self.label(instance, member=False)

    def label(self, instance: Instance, *, member: bool) -> None:
        for label in group_labels(instance.policy).items():
            paths = self._labelled.setdefault(key := (instance.vm.project, *label), {})
            if member:
                paths[instance.vm.path] = instance.status == RUNNING
            else:
                paths.pop(instance.vm.path, None)
            if not paths:
                del self._labelled[key]

    def size(self, project: str, label: str, value: str) -> int:
        return len(self._labelled.get((project, label, value), ()))

    def running(self, project: str, label: str, value: str) -> frozenset[str]:
        return frozenset(
            path for path, runs in self._labelled.get((project, label, value), {}).items() if runs
        )

    def _count(self, instance: Instance, change: int) -> None:
        if not instance.at_rest:
            self.zones[instance.vm.zone] += change
            if mig := instance.policy.mig:
                key = mig_key(instance.vm.project, mig)
                self.members[key] += change
                if not self.members[key]:
                    del self.members[key]

    def mig(self, instance: Instance, migs: Mapping[MigKey, Mig]) -> Mig | None:
        """The record of the VM's MIG. Without one, the MIG's size is how many of its members are running."""
        if not (mig := instance.policy.mig):
            return None
        key = mig_key(instance.vm.project, mig)
        return migs.get(key) or replace(mig, size=self.members[key])

    def policy(self, instance: Instance, migs: Mapping[MigKey, Mig]) -> Policy:
        """The VM's policy, with its MIG's record and the counts filled in."""
        return replace(instance.policy, mig=self.mig(instance, migs), zone_vms=self.zones[instance.vm.zone])


class Inventory:
    """A Fleet that never changes. `remarks` say where its files admit to being incomplete."""

    def __init__(
        self,
        instances: Iterable[Instance] = (),
        groups: Iterable[ManagedGroup] = (),
        remarks: Iterable[str] = (),
    ) -> None:
        managed = {mig_key(each.project, each.mig): each for each in groups}
        records = {key: each.mig for key, each in managed.items()}
        # Lists from different days may hold several VMs of one name. A look-up by name finds the newest.
        by_age = sorted(instances, key=lambda each: each.created.timestamp() if each.created else 0)
        counts = VmCounts({each.vm.path: each for each in by_age}.values())
        joined = {each.vm: replace(each, policy=counts.policy(each, records)) for each in by_age}
        for each in by_age:
            mig = each.policy.mig
            if mig and each.policy.flex_start and (key := mig_key(each.vm.project, mig)) in managed:
                managed[key] = replace(managed[key], flex_start=True)
        self._fill(list(joined.values()), list(managed.values()), list(remarks))

    def _fill(self, instances: list[Instance], groups: list[ManagedGroup], remarks: list[str]) -> None:
        self._all = instances
        self._by_id = {each.vm.id: each for each in instances}
        self._by_path = {each.vm.path: each for each in instances}
        self.instances = list(self._by_path.values())
        self._counts = VmCounts(self.instances)
        self.groups = groups
        self.remarks = remarks

    def policy(self, vm: Vm) -> Policy | None:
        found = self._by_id.get(vm.id) if vm.id else self._by_path.get(vm.path)
        return found.policy if found else None

    def status_of(self, vm: Vm) -> VmStatus | None:
        return None

    def host_left(self, vm: Vm, time: datetime) -> str | None:
        """A file does not say when it was made, and the VM may have moved since, or just before."""
        return None

    def count(self, project: str, label: str, value: str) -> int | None:
        return self._counts.size(project, label, value)

    def running(self, project: str, label: str, value: str) -> frozenset[str] | None:
        return self._counts.running(project, label, value)

    def notices(self) -> list[tuple[Vm, Notice]]:
        return [(each.vm, each.notice) for each in self.instances if each.notice]

    def listings(self) -> list[fleet.Listing]:
        """A file does not say when it was made, so it is no evidence of what is running."""
        return []

    def has_tried_all(self) -> bool:
        return True

    def unreadable(self) -> dict[str, fleet.Unreadable]:
        return {}

    # Beam pickles a transform several times over, and is slow at it object by object.
    def __getstate__(self) -> bytes:
        return zlib.compress(msgspec.msgpack.encode((self._all, self.groups, self.remarks)), 1)

    def __setstate__(self, state: bytes) -> None:
        shape = tuple[list[Instance], list[ManagedGroup], list[str]]
        self._fill(*msgspec.msgpack.decode(zlib.decompress(state), type=shape))


def read_inventory(paths: Sequence[str]) -> Inventory:
    """`paths` are as for `spooled`. Of two records of one VM or MIG, the later wins."""
    found: list[Instance | ManagedGroup] = []
    remarks = []
    with spooled(paths) as files:
        for path in files:
            with open_items(path, MAX_ITEM_BYTES, _REMEDY) as reader:
                found += _resources(reader)
                remarks += reader.remarks()
    instances = [each for each in found if isinstance(each, Instance)]
    if paths and not instances:
        remarks.append(f"the inventory holds no VMs. {_REMEDY}")
    return Inventory(instances, [each for each in found if isinstance(each, ManagedGroup)], remarks)


def _resources(reader: ItemReader) -> Iterator[Instance | ManagedGroup]:
    for position, value, _ in reader:
        if _is_log_entry(value):
            raise Unreadable("this is a log export, not an inventory")
        if value is BROKEN:
            raise Unreadable(f"line {position:,} is cut off, too long or not valid JSON")
        kind = resource_kind(value)
        if isinstance(value, dict) and ("assetType" in value or "asset_type" in value):
            if kind is None:
                continue  # an export of all assets holds disks, buckets and much else
            value = _asset_data(value, position)
        if kind is None:
            raise Unreadable(f"item {position:,} is not a whole VM or managed instance group")
        try:
            yield parse_instance(value) if kind == "instance" else parse_group(value)
        except BadResource as error:
            raise Unreadable(f"item {position:,}: {error}") from error


def _is_log_entry(value: Any) -> bool:
    return value is LOG_ENTRY or (isinstance(value, dict) and not _LOG_FIELDS.isdisjoint(value))


def _asset_data(asset: dict[str, Any], position: int) -> Any:
    match asset:
        case {"resource": {"data": data}} | {"versionedResources": [{"resource": data}, *_]}:
            return data
    raise Unreadable(f"asset {position:,} has no resource data: export it with --content-type=resource")
