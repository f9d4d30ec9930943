"""The fields that hostwatch reads of a log entry or a Compute operation, and the values they may hold."""

from datetime import UTC, datetime
from typing import Any

from msgspec import Raw, Struct

MAX_FIELD = 256  # characters; far above any real name or id
_EARLIEST, _LATEST = datetime(2000, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)


class BrokenEntry(Exception):
    """Why an entry cannot be read. It never quotes a payload, which may hold a VM's metadata."""


class Status(Struct, gc=False):
    code: Any = None
    message: Any = None


class Audit(Struct, rename="camel", gc=False):
    method_name: str | None = None
    resource_name: str | None = None
    status: Status | None = None
    metadata: Raw = Raw()
    authentication_info: Raw = Raw()


class Labels(Struct, gc=False):
    project_id: str | None = None
    zone: str | None = None
    instance_id: str | int | None = None


class Resource(Struct, gc=False):
    labels: Labels | None = None


class Operation(Struct, gc=False):
    id: str | None = None
    producer: str | None = None
    first: bool | str | None = None
    last: bool | str | None = None  # `bq` prints a boolean as text


class Entry(Struct, rename="camel", gc=False):
    """A LogEntry or, from `operation_type` on, a Compute operation."""

    log_name: str | None = None
    insert_id: str | int | None = None
    timestamp: Any = None
    severity: Any = None
    resource: Resource | None = None
    operation: Operation | None = None
    proto_payload: Audit | None = None
    json_payload: Raw = Raw()
    labels: dict[str, Any] | None = None
    hostwatch: Any = None
    operation_type: str | None = None
    name: Any = None
    target_link: str | None = None
    target_id: str | int | None = None
    status: Any = None
    status_message: str | None = None
    error: Any = None
    user: Any = None
    insert_time: Any = None
    end_time: Any = None


def time_or_none(text: object) -> datetime | None:
    """In UTC. A time with no zone could be hours out, so it is none."""
    try:
        time = datetime.fromisoformat(text) if isinstance(text, str) else None
    except ValueError:
        return None
    if time and time.tzinfo and _EARLIEST <= time < _LATEST:
        return time if time.tzinfo is UTC else time.astimezone(UTC)
    return None
