"""Turns Compute's JSON for a VM or a MIG into core types. gcloud and the API write the same JSON.

Custom metadata holds keys and scripts, so nothing of it is quoted in an error, and nothing is kept but the
names of a VM's MIG, GKE cluster and node pool.
"""

import re
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from pipeline.core.model import machine_types
from pipeline.core.model.events import Notice, Vm
from pipeline.core.model.inventory import Instance, ManagedGroup
from pipeline.core.model.policy import GkeNode, Mig, Policy
from pipeline.core.model.status import AT_REST
from pipeline.core.parse.fields import MAX_FIELD, BrokenEntry
from pipeline.core.parse.notices import read_notice, window_texts
from pipeline.sources.fleet.fields import (
    BadResource,
    DiskFields,
    InstanceFields,
    ManagerFields,
    ResourceStatusFields,
    SchedulingFields,
    convert,
)
from pipeline.sources.google_api import PROJECT

# What may go into a URL or a command line.
NAME = re.compile(r"[a-z][-a-z0-9]{0,62}")

_PLACE = re.compile(rf"(?:^|/)projects/({PROJECT.pattern})/(?:zones|regions)/({NAME.pattern})(?:/|\Z)")
_CREATED_BY = re.compile(
    rf"projects/{PROJECT.pattern}/(?:zones|regions)/({NAME.pattern})/instanceGroupManagers/({NAME.pattern})"
)
_KINDS = {
    "compute#instance": "instance",
    "compute#instanceGroupManager": "group",
    "compute.googleapis.com/Instance": "instance",
    "compute.googleapis.com/InstanceGroupManager": "group",
    "compute.googleapis.com/RegionInstanceGroupManager": "group",
}
_LOCAL_SSD_GIB = 375
_LIST_WHOLE_VMS = "list whole VMs, not chosen fields"
_GKE_POOL = re.compile(rf"(?:^|,)cloud\.google\.com/gke-nodepool=({NAME.pattern})(?:,|$)")

_YEARS = range(1970, 2200)
_STATUSES = (
    frozenset({"PENDING", "PROVISIONING", "STAGING", "RUNNING", "REPAIRING", "DEPROVISIONING"}) | AT_REST
)
# Compute leaves out an empty list. A stopped VM's disks can all be detached, and one that is being created or
# deleted may have none just then.
_MAY_LACK_DISKS = frozenset(
    {"TERMINATED", "STOPPED", "STOPPING", "PENDING", "PROVISIONING", "DEPROVISIONING"}
)
_PROVISIONING_MODELS = ("STANDARD", "SPOT", "FLEX_START", "RESERVATION_BOUND")


def resource_kind(value: Any) -> str | None:
    """`instance` or `group` for one of those, as Compute or Cloud Asset Inventory writes it."""
    if not isinstance(value, dict):
        return None
    if kind := value.get("kind") or value.get("assetType") or value.get("asset_type"):
        return _KINDS.get(kind) if isinstance(kind, str) else None
    if "scheduling" in value:
        return "instance"
    return "group" if "targetSize" in value or "target_size" in value else None


def parse_instance(value: Any) -> Instance:
    """Its policy has only the name and location of its group, and no count of the zone."""
    fields = convert(value, InstanceFields)
    project, zone = _place(fields.self_link, fields.zone, fields.machine_type)
    if not re.fullmatch(r"[0-9]{1,20}", str(fields.id)):
        raise BadResource("`id` is not a whole number")
    status = _one_of(_STATUSES, fields.status, "status")
    stopped = _time(fields.last_stop_timestamp, "lastStopTimestamp")
    suspended = _time(fields.last_suspended_timestamp, "lastSuspendedTimestamp")
    instance = Instance(
        vm=Vm(project, zone, _name(fields.name), str(fields.id)),
        policy=_policy(fields, status),
        status=status,
        notice=_notice(fields.resource_status.upcoming_maintenance or fields.upcoming_maintenance or {}),
        last_started=_time(fields.last_start_timestamp, "lastStartTimestamp"),
        last_suspended=suspended,
        last_stopped=max(filter(None, (stopped, suspended)), default=None),
        sole_tenant=bool(fields.scheduling.node_affinities),
        confidential=_confidential_type(fields) is not None,
        csek=any(_has_supplied_key(disk) for disk in fields.disks or ()),
        memory_gb=machine_types.memory_gb(fields.machine_type.rpartition("/")[2]),
        created=_time(fields.creation_timestamp, "creationTimestamp"),
        physical_host=_physical_host(fields.resource_status),
    )
    _check_text(instance)
    # Labels choose who is told, so a garbled one must not pass.
    if "\ufffd" in str(instance.policy.labels):
        raise BadResource("a label is not UTF-8 or UTF-16 text; save the file as UTF-8")
    return instance


def parse_group(value: Any) -> ManagedGroup:
    fields = convert(value, ManagerFields)
    project, location = _place(fields.self_link, fields.zone, fields.region)
    mode, on_failure = fields.standby_policy.mode, fields.instance_lifecycle_policy.default_action_on_failure
    mig = Mig(
        name=_name(fields.name),
        location=location,
        size=fields.target_size,
        repairs=_one_of(("REPAIR", "DO_NOTHING"), on_failure, "defaultActionOnFailure") == "REPAIR",
        standby_mode=_one_of(("MANUAL", "SCALE_OUT_POOL"), mode, "standbyPolicy.mode") if mode else None,
        standby_stopped=fields.target_stopped_size,
        standby_suspended=fields.target_suspended_size,
        even=_upper(fields.distribution_policy.target_shape) == "EVEN",
    )
    _check_text(mig)
    return ManagedGroup(
        project, mig, fields.standby_policy.initial_delay_sec, canary=len(fields.versions) > 1
    )


def _policy(fields: InstanceFields, status: str) -> Policy:
    scheduling, place = fields.scheduling, fields.resource_status
    machine_type = fields.machine_type.rpartition("/")[2]
    if not machine_type:
        raise BadResource(f"`machineType` is missing; {_LIST_WHOLE_VMS}")
    if scheduling == SchedulingFields():
        raise BadResource(f"`scheduling` is missing or has no field that Compute writes; {_LIST_WHOLE_VMS}")
    model = _one_of(_PROVISIONING_MODELS, scheduling.provisioning_model or "STANDARD", "provisioningModel")
    spot = bool(scheduling.preemptible) or model == "SPOT"
    ssds = _local_ssd_sizes(fields.disks, machine_type, status)
    attached = sum(accelerator.accelerator_count for accelerator in fields.guest_accelerators)
    recovery = scheduling.local_ssd_recovery_timeout
    labels = {k: v if isinstance(v, str) else str(v).lower() for k, v in (fields.labels or {}).items()}
    metadata = {item.key: item.value for item in fields.metadata.items if isinstance(item.value, str)}
    policy = Policy(
        machine_type=machine_type,
        automatic_restart=not spot if scheduling.automatic_restart is None else scheduling.automatic_restart,
        spot=spot,
        deleted_when_preempted=spot and (scheduling.instance_termination_action or "").upper() == "DELETE",
        gpus=attached or machine_types.built_in_accelerators(machine_type),
        local_ssds=len(ssds),
        local_ssd_gib=sum(ssds),
        ssd_recovery_seconds=recovery.seconds if recovery else None,
        host_error_timeout_seconds=scheduling.host_error_timeout_seconds or None,
        pinned_to_host=model in ("FLEX_START", "RESERVATION_BOUND") or _is_pinned(fields, machine_type),
        labels=labels,
        mig=_creator(metadata),
        flex_start=model == "FLEX_START",
        gke=_gke_node(labels, metadata),
        physical_cluster=place.physical_host_topology.cluster[:MAX_FIELD] or None,
        availability_domain=place.scheduling.availability_domain or scheduling.availability_domain or None,
    )
    action = scheduling.on_host_maintenance or ("MIGRATE" if policy.can_migrate else "TERMINATE")
    return replace(policy, on_host_maintenance=_one_of(("MIGRATE", "TERMINATE"), action, "onHostMaintenance"))


def _local_ssd_sizes(disks: tuple[DiskFields, ...] | None, machine_type: str, status: str) -> list[int]:
    if (
        disks is None
        and status not in _MAY_LACK_DISKS
        and machine_types.family_of(machine_type).can_have_local_ssd
    ):
        raise BadResource(f"`disks` is missing, so it may have Local SSDs; {_LIST_WHOLE_VMS}")
    return [disk.disk_size_gb or _LOCAL_SSD_GIB for disk in disks or () if _is_local_ssd(disk)]


def _is_local_ssd(disk: DiskFields) -> bool:
    # Only a persistent disk can boot, or have a source or a key.
    if not disk.type and (disk.boot or disk.source or disk.disk_encryption_key):
        return False
    return _one_of(("PERSISTENT", "SCRATCH"), disk.type, "disks[].type") == "SCRATCH"


def _is_pinned(fields: InstanceFields, machine_type: str) -> bool:
    migratable = (None, "SEV") if machine_types.family_of(machine_type).migrates_with_sev else (None,)
    rdma = any(_upper(nic.nic_type).endswith("RDMA") for nic in fields.network_interfaces)
    return rdma or _confidential_type(fields) not in migratable


def _confidential_type(fields: InstanceFields) -> str | None:
    config = fields.confidential_instance_config
    named = _upper(config.confidential_instance_type)
    if named and not named.endswith("UNSPECIFIED"):
        return named
    return "SEV" if config.enable_confidential_compute else None


def _has_supplied_key(disk: DiskFields) -> bool:
    key = disk.disk_encryption_key or {}
    return "sha256" in key and "kmsKeyName" not in key


def _creator(metadata: dict[str, str]) -> Mig | None:
    # Anyone who can set metadata can write this key.
    path = _CREATED_BY.fullmatch(metadata.get("created-by", ""))
    return Mig(name=path[2], location=path[1]) if path else None


def _gke_node(labels: dict[str, str], metadata: dict[str, str]) -> GkeNode | None:
    """Older nodes have their cluster and pool only in metadata."""
    pool = _GKE_POOL.search(metadata.get("kube-labels", ""))
    cluster = labels.get("goog-k8s-cluster-name")
    # Other products set `cluster-name` too, so it counts only on a VM that is plainly a node.
    if not (cluster or pool or "goog-gke-node" in labels):
        return None
    cluster, location, pool_name = (
        text if text and NAME.fullmatch(text) else None
        for text in (
            cluster or metadata.get("cluster-name"),
            labels.get("goog-k8s-cluster-location") or metadata.get("cluster-location"),
            labels.get("goog-k8s-node-pool-name") or (pool[1] if pool else None),
        )
    )
    return GkeNode(cluster, location, pool_name) if cluster else None


def _physical_host(status: ResourceStatusFields) -> str | None:
    place = status.physical_host_topology
    host = status.physical_host or (
        place.host and "/".join(filter(None, (place.block, place.subblock, place.host)))
    )
    # Google writes it both with and without a leading slash, and one host must have one name.
    return f"/{name}"[:MAX_FIELD] if (name := host.strip("/")) else None


def _notice(fields: dict[str, Any]) -> Notice | None:
    """None if there is no notice, or it has ended."""
    if not any(fields.values()):
        return None
    for text, field in zip(window_texts(fields), ("windowStartTime", "windowEndTime"), strict=True):
        _time(text, field)  # only to refuse a bad time by its field's name
    try:
        notice = read_notice(fields)
    except BrokenEntry as error:
        raise BadResource(str(error)) from None
    return None if notice.ended else notice


def _check_text(record: msgspec.Struct) -> None:
    """Half a surrogate pair is valid JSON, but could not be stored in job state."""
    try:
        msgspec.msgpack.encode(record)
    except UnicodeError:
        raise BadResource("a field is not valid Unicode") from None


def _place(*links: str) -> tuple[str, str]:
    for link in links:
        if place := _PLACE.search(link):
            return place[1], place[2]
    raise BadResource("no `selfLink` or `zone` gives its project and zone")


def _upper(text: str) -> str:
    return text.strip().upper()


def _one_of(words: Collection[str], text: str, field: str) -> str:
    """A word that we do not know could mean anything, so it is never taken for the default."""
    word = _upper(text).replace("-", "_")
    if word not in words:
        problem = f"is none of {', '.join(sorted(words))}" if word else f"is missing; {_LIST_WHOLE_VMS}"
        raise BadResource(f"`{field}` {problem}")
    return word


def _name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise BadResource("`name` is not a Compute Engine name")
    return name


def _time(text: str, field: str) -> datetime | None:
    if not text:
        return None
    try:
        time = datetime.fromisoformat(_upper(text))
    except ValueError:
        time = None
    if time is None or time.tzinfo is None or time.year not in _YEARS:
        raise BadResource(f"`{field}` is not a time such as 2026-01-31T09:00:00Z")
    return time.astimezone(UTC)
