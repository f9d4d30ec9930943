"""The fields that hostwatch reads of a VM or a MIG, in whichever case a client library spelled them."""

import re
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec

# Far above any real value, and small enough for date arithmetic and BigQuery.
_Amount = Annotated[int, msgspec.Meta(ge=0, le=10_000_000)]


class BadResource(Exception):
    """Names the field, never its value."""


class _Fields(msgspec.Struct, rename="camel", frozen=True):
    pass


# An empty duration is zero, so one in a unit that we do not know must not look empty.
class _Duration(_Fields, frozen=True, forbid_unknown_fields=True):
    seconds: _Amount = 0
    nanos: int = 0  # never read, but it must not count as unknown


class SchedulingFields(_Fields, frozen=True):
    on_host_maintenance: str | None = None
    automatic_restart: bool | None = None
    preemptible: bool | None = None
    provisioning_model: str = ""
    instance_termination_action: str | None = None
    host_error_timeout_seconds: _Amount = 0
    local_ssd_recovery_timeout: _Duration | None = None
    node_affinities: tuple[Any, ...] = ()
    availability_domain: _Amount = 0


class DiskFields(_Fields, frozen=True):
    type: str = ""
    boot: bool = False
    source: str = ""
    disk_size_gb: _Amount = 0
    disk_encryption_key: dict[str, Any] | None = None


class _Accelerator(_Fields, frozen=True):
    accelerator_count: _Amount = 1


class _Nic(_Fields, frozen=True):
    nic_type: str = ""


class _Confidential(_Fields, frozen=True):
    enable_confidential_compute: bool = False
    confidential_instance_type: str = ""


class _Topology(_Fields, frozen=True):
    cluster: str = ""
    block: str = ""
    subblock: str = ""
    host: str = ""


class _Placement(_Fields, frozen=True):
    availability_domain: _Amount = 0


class ResourceStatusFields(_Fields, frozen=True):
    upcoming_maintenance: dict[str, Any] | None = None
    physical_host: str = ""
    physical_host_topology: _Topology = _Topology()
    scheduling: _Placement = _Placement()


class _MetadataItem(_Fields, frozen=True):
    key: str = ""
    value: Any = None


class _Metadata(_Fields, frozen=True):
    items: tuple[_MetadataItem, ...] = ()


class InstanceFields(_Fields, frozen=True):
    id: str | int
    name: str
    self_link: str = ""
    zone: str = ""
    machine_type: str = ""
    status: str = ""
    labels: dict[str, str | int | bool] | None = None
    scheduling: SchedulingFields = SchedulingFields()
    disks: tuple[DiskFields, ...] | None = None
    guest_accelerators: tuple[_Accelerator, ...] = ()
    network_interfaces: tuple[_Nic, ...] = ()
    confidential_instance_config: _Confidential = _Confidential()
    resource_status: ResourceStatusFields = ResourceStatusFields()
    upcoming_maintenance: dict[str, Any] | None = None  # where older replies had it
    metadata: _Metadata = _Metadata()
    creation_timestamp: str = ""
    last_start_timestamp: str = ""
    last_stop_timestamp: str = ""
    last_suspended_timestamp: str = ""


class _Standby(_Fields, frozen=True):
    mode: str | None = None
    initial_delay_sec: _Amount = 0


class _Lifecycle(_Fields, frozen=True):
    default_action_on_failure: str = "REPAIR"


class _Distribution(_Fields, frozen=True):
    target_shape: str = "EVEN"


class ManagerFields(_Fields, frozen=True):
    name: str
    target_size: _Amount | None = None
    self_link: str = ""
    zone: str = ""
    region: str = ""
    target_stopped_size: _Amount = 0
    target_suspended_size: _Amount = 0
    standby_policy: _Standby = _Standby()
    instance_lifecycle_policy: _Lifecycle = _Lifecycle()
    distribution_policy: _Distribution = _Distribution()
    versions: tuple[Any, ...] = ()


_F = TypeVar("_F", bound=_Fields)
_NAMES = {name.lower(): name for shape in _Fields.__subclasses__() for name in shape.__struct_encode_fields__}
_NAMES["kmskeyname"] = "kmsKeyName"  # read from the dict `disk_encryption_key`
# The keys inside labels and metadata values are the user's own, and stay as they are.
_WITH_FIELDS = frozenset(_NAMES.values()) - {"labels", "value"}


def convert(value: Any, shape: type[_F]) -> _F:
    try:
        return msgspec.convert(_respelled(value), shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadResource(str(error)) from None


def _respelled(value: Any) -> Any:
    """With the API's own names for the fields above, and without those that are null."""
    if isinstance(value, list):
        return [_respelled(item) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {_api_name(key): item for key, item in value.items() if item is not None}
    for name in renamed.keys() & _WITH_FIELDS:
        if isinstance(renamed[name], dict | list):
            renamed[name] = _respelled(renamed[name])
    return renamed


@lru_cache(maxsize=1024)
def _api_name(key: str) -> str:
    """`disk_size_gb` and `DiskSizeGb` are both `diskSizeGb`."""
    return _NAMES.get(re.sub("[-_ ]", "", key).lower(), key)
