"""Turns one log entry, or one Compute operation, into an event. No input makes `parse` raise.

An entry is ignored only when it has been understood. One that names a host method but cannot be read, or
that lacks a field which decides what it means, is a dead letter.
"""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.events import ENDED, AgentWarning, Event, Origin, Vm, id_by_operation
from pipeline.core.model.kinds import HOST_KINDS, Kind
from pipeline.core.model.provider import ProviderEvent
from pipeline.core.model.record import Record, stable_id
from pipeline.core.parse.dialects import respelled_entry
from pipeline.core.parse.fields import (
    MAX_FIELD,
    Audit,
    BrokenEntry,
    Entry,
    Labels,
    Operation,
    Status,
    time_or_none,
)
from pipeline.core.parse.methods import (
    ACTIVITY_METHODS,
    AGENT_LOG,
    HEALTH_LOG,
    HEARTBEAT_LOG,
    MEMORY_ALERT,
    PREFIX,
    SYSTEM_METHODS,
)
from pipeline.core.parse.notices import read_notice
from pipeline.core.parse.redaction import entry_letter, failure_reason, repair_reason, repairing_group
from pipeline.core.parse.service_health import read_report
from pipeline.core.text import excerpt

MAX_ENTRY_BYTES = 1 << 20
_MAX_AHEAD = timedelta(minutes=5)  # allows for a clock that is a little wrong
_VM_PATH = re.compile(r"(?:projects/([^/]+)/)?zones/([^/]+)/instances/(.+)", re.DOTALL)
# Logging checks that the writer may use this name, which is not true of anything in the payload.
_SINK_HEARTBEAT = re.compile(
    rf"((?:projects|folders|organizations)/[a-z0-9.:-]{{1,100}})/logs/{HEARTBEAT_LOG}"
)
# The last is where Compute logged before it had audit logs.
_GOOGLES_LOGS = ("cloudaudit.googleapis.com%2", "cloudaudit.googleapis.com/", "compute.googleapis.com%2Fact")
_KNOWN_METHOD = re.compile(
    rf"{re.escape(PREFIX)}(?:{'|'.join([*SYSTEM_METHODS, *ACTIVITY_METHODS])})\b".encode(), re.IGNORECASE
)
_KINDS = {verb.lower(): kind for verb, kind in (SYSTEM_METHODS | ACTIVITY_METHODS).items()}
_CALLS = frozenset(verb.lower() for verb in ACTIVITY_METHODS)
_QUOTED_KINDS = frozenset({Kind.INTERRUPTED, Kind.SSD_RECOVERY_FAILED, Kind.OTHER})
_KINDS_WITH_DETAILS = _QUOTED_KINDS | {Kind.UPCOMING_MAINTENANCE, Kind.MIG_REPAIR}
_TAKE_A_VM_DOWN = frozenset({Kind.STOPPED, Kind.RESET, Kind.DELETED})
_GOOGLES_ACCOUNT = re.compile(rb'"principalEmail":\s*"system@google\.com"')
_MAY_COME_IN_HALVES = frozenset({*HOST_KINDS, Kind.MIG_REPAIR})
_START_IN_ID = re.compile(r"[a-z]+-([0-9]{13})-")  # in milliseconds
_MAX_OPERATION = timedelta(days=8)  # Local SSD recovery may take 7 days
_TRUE = (True, "true")
# The Python clients' `to_json` writes an enum as its number.
_ERROR_SEVERITIES = ("ERROR", "error", 500)
_DONE, _NOT_DONE = ("DONE", "2104194"), ("PENDING", "35394935", "RUNNING", "121282975")


class Ignored(Record, frozen=True):
    """A sound entry that says nothing about a VM's host."""

    time: datetime | None


class Heartbeat(Record, frozen=True):
    """A scheduled message that shows that the path to the job works."""

    counts: bool  # False for the ticks that only keep local timers punctual
    sink: str | None = None  # the project, folder or organisation whose log sink it came through


Parsed = Event | ProviderEvent | Ignored | Heartbeat | DeadLetter


class _AgentReport(Struct):
    instance_name: str
    action: str
    seconds_left: float


class _Method(Struct, frozen=True):
    """What a method of a VM means in one log."""

    name: str
    verb: str  # in lower case, without `compute.instances.`
    kind: Kind | None
    is_call: bool
    by_google: bool


_decode = msgspec.json.Decoder(Entry).decode
_decode_object = msgspec.json.Decoder(dict[str, Any] | None).decode
_NO_AUDIT, _NO_LABELS, _NO_STATUS, _NO_OPERATION = Audit(), Labels(), Status(), Operation()


def parse(data: bytes, source: str, now: datetime | None = None) -> Parsed:
    """`now` is the wall clock's. An entry from the future would move every deadline, so it is refused."""
    try:
        if len(data) > MAX_ENTRY_BYTES:
            raise BrokenEntry("the entry is over the limit of 1 MiB")
        entry = _decode(data)
        if entry.hostwatch in ("heartbeat", "tick"):
            return Heartbeat(counts=entry.hostwatch == "heartbeat")
        audit = entry.proto_payload
        if audit and audit.method_name and entry.log_name:
            # Most of an export is about something else, and this is all the time that it gets.
            relevant = PREFIX in audit.method_name.lower()
            parsed: Event | ProviderEvent | Ignored = (
                _from_log(entry, audit.method_name) if relevant else Ignored(time_or_none(entry.timestamp))
            )
        elif sink := _SINK_HEARTBEAT.fullmatch(entry.log_name or ""):
            return Heartbeat(counts=False, sink=sink[1])
        else:
            parsed = _from_any_form(entry, data)
        if now and parsed.time and parsed.time > now and parsed.time - now > _MAX_AHEAD:
            raise BrokenEntry("the entry is dated over 5 minutes ahead of this machine's clock")
        return parsed
    except BrokenEntry as error:
        reason = str(error)
    except msgspec.ValidationError as error:
        reason = f"not a log entry: {error}"
    except (msgspec.DecodeError, UnicodeError) as error:
        reason = f"not JSON: {error}"
    except RecursionError:
        reason = "the entry is nested too deeply"
    return entry_letter(reason, source, data)


def _from_any_form(entry: Entry, data: bytes) -> Event | ProviderEvent | Ignored:
    """The slower way, for what is not an audit log entry as the Logging API writes it."""
    if not (entry.operation_type or _is_users_log(_log_id(entry))):
        entry = _decode(respelled_entry(data))
    if _log_id(entry).replace("%2F", "/").replace("%2f", "/") == HEALTH_LOG:
        return read_report(data) or Ignored(time_or_none(entry.timestamp))
    if entry.operation_type:
        return _from_operation(entry, entry.operation_type)
    method = (entry.proto_payload or _NO_AUDIT).method_name
    if not method and not _is_users_log(_log_id(entry)):
        producer = entry.operation and entry.operation.producer
        if producer and PREFIX in producer:
            method = producer
        elif _log_id(entry).endswith(MEMORY_ALERT):
            method = PREFIX + MEMORY_ALERT
        elif named := _KNOWN_METHOD.search(data):
            raise BrokenEntry(f"names {named[0].decode()}, but not in `protoPayload.methodName`")
    return _from_log(entry, method or "")


def _from_log(entry: Entry, name: str) -> Event | Ignored:
    time, log = time_or_none(entry.timestamp), _log_id(entry)
    if log == AGENT_LOG:
        return _from_agent(entry, time)
    method = _method(name[:MAX_FIELD], log[:MAX_FIELD])
    if not (method and (kind := method.kind)):
        return Ignored(time)
    audit, verb = entry.proto_payload or _NO_AUDIT, method.verb
    status = audit.status or _NO_STATUS
    failed = status.code not in (None, 0, "0") or entry.severity in _ERROR_SEVERITIES
    if method.is_call and not (_has_ended(entry, method, failed) and (kind := _outcome(kind, failed=failed))):
        return Ignored(time)

    vm = _vm_or_none(audit.resource_name, _labels(entry))
    if not vm and verb == MEMORY_ALERT:
        vm = _vm_of_memory_alert(entry)
    # A bulk insert also logs the request as a whole, and a call may be refused before it has a VM.
    if not vm and (verb not in _KINDS or verb == "bulkinsert" or kind is Kind.START_FAILED):
        return Ignored(time)
    if not (time and vm):
        raise BrokenEntry(f"{method.name} has no {'VM' if time else 'usable timestamp'}")

    operation = entry.operation or _NO_OPERATION
    event = Event(
        stable_id(vm.path, name, _isoformat(time), entry.insert_id),
        time,
        kind,
        method.name,
        vm,
        operation.id[:MAX_FIELD] if operation.id else None,
        simulated=_is_simulated(entry),
        insert_id=_insert_id(entry),
        by_google=(method.by_google or _is_googles_call(audit)) if kind in _TAKE_A_VM_DOWN else None,
    )
    if failed or kind in _KINDS_WITH_DETAILS:
        event = _with_details(event, audit, status, failed_call=failed and verb not in _KINDS)
    if event.operation and kind in _MAY_COME_IN_HALVES:
        first, last = operation.first in _TRUE, operation.last in _TRUE
        if first != last:
            return _from_half(event, event.operation, first=first)
    return event


@lru_cache(maxsize=1024)
def _method(name: str, log: str) -> _Method | None:
    version, prefix, verb = name.lower().partition(PREFIX)
    if not prefix or _is_users_log(log):
        return None
    by_google = log.endswith(("system_event", MEMORY_ALERT)) if log else not version
    kind = _KINDS.get(verb) or (Kind.OTHER if by_google else None)
    return _Method(name, verb, kind, verb in _CALLS, by_google)


def _isoformat(time: datetime) -> str:
    """What `isoformat` gives for a time in UTC, in a fraction of its time."""
    return f"{msgspec.to_builtins(time)[:-1]}+00:00"


def _with_details(event: Event, audit: Audit, status: Status, *, failed_call: bool) -> Event:
    kind, message = event.kind, status.message if isinstance(status.message, str) else ""
    if kind is Kind.UPCOMING_MAINTENANCE:
        notice = read_notice(_decode_object(audit.metadata or b"null") or {}, message)
        last_words = excerpt(message) if notice.status == ENDED else None
        return replace(event, notice=notice, detail=last_words or None)
    if kind is Kind.START_FAILED or failed_call:
        return replace(event, detail=failure_reason(message, status.code))
    repaired_by = repairing_group(message) if kind is Kind.MIG_REPAIR else None
    return replace(event, repaired_by=repaired_by, detail=_detail(kind, message))


def _from_half(event: Event, operation: str, *, first: bool) -> Event:
    """Google may log one event as it begins and again as it ends: for Local SSDs, after their recovery.

    The operation's id says when it began. So either half gives the same event, even if the other is missing.
    """
    found = _START_IN_ID.match(operation)
    began = datetime.fromtimestamp(int(found[1]) / 1000, UTC) if found else None
    if began and timedelta() <= event.time - began <= (_MAX_AHEAD if first else _MAX_OPERATION):
        return replace(event, id=id_by_operation(event), time=began)
    return replace(event, id=id_by_operation(event)) if first else event


def _is_googles_call(audit: Audit) -> bool:
    return bool(_GOOGLES_ACCOUNT.search(memoryview(audit.authentication_info)))


def _has_ended(entry: Entry, method: _Method, failed: bool) -> bool:
    """A call logs two entries that differ only in `operation`: one when it is made, and one when it ends."""
    if not entry.operation:
        if failed or method.by_google:
            return True
        missing = "`operation`"
    elif entry.operation.last not in _TRUE:
        return False
    elif method.by_google or entry.severity is not None or (entry.proto_payload or _NO_AUDIT).status:
        return True
    else:
        missing = "`severity` or `protoPayload.status`"
    raise BrokenEntry(f"{method.name} has no {missing} to say whether it worked; export whole entries")


def _outcome(kind: Kind, *, failed: bool) -> Kind | None:
    """A stop, reset or deletion that failed has changed nothing."""
    if not failed:
        return kind
    return Kind.START_FAILED if kind is Kind.STARTED else None


def _detail(kind: Kind, message: str) -> str | None:
    if kind is Kind.MIG_REPAIR:
        return repair_reason(message)
    return (excerpt(message) or None) if kind in _QUOTED_KINDS else None


def _from_operation(entry: Entry, method: str) -> Event | Ignored:
    time = time_or_none(entry.end_time or entry.insert_time)
    verb = method.lower().removeprefix(PREFIX)
    kind = _KINDS.get(verb) or (Kind.OTHER if method.startswith(PREFIX) else None)
    vm = _vm_or_none(entry.target_link, Labels(instance_id=entry.target_id))
    # Disks and networks are inserted and deleted too.
    about_something_else = not vm and (verb not in _KINDS or (verb in _CALLS and entry.target_link))
    # An operation has neither the window nor the stage of a notice.
    if kind in (None, Kind.UPCOMING_MAINTENANCE) or about_something_else:
        return Ignored(time_or_none(entry.end_time))
    if not (kind and time and vm):
        raise BrokenEntry(f"{method[:MAX_FIELD]} has no {'VM' if time else 'usable time'}")
    if verb in _CALLS:
        status = str(entry.status).upper()
        if status not in (*_DONE, *_NOT_DONE):
            raise BrokenEntry(f"{method[:MAX_FIELD]} has no `status` to say whether it has ended")
        kind = _outcome(kind, failed=bool(entry.error)) if status in _DONE else None
        if not kind:
            return Ignored(time_or_none(entry.end_time))
    message = entry.status_message or ""
    return Event(
        id=stable_id(vm.path, method, time.isoformat(), entry.name),
        time=time,
        kind=kind,
        method=method[:MAX_FIELD],
        vm=vm,
        operation=entry.name[:MAX_FIELD] if isinstance(entry.name, str) else None,
        origin=Origin.OPERATION,
        repaired_by=repairing_group(message) if kind is Kind.MIG_REPAIR else None,
        detail=_error_code(entry.error) if entry.error else _detail(kind, message),
        by_google=(entry.user == "system" or method.startswith(PREFIX)) if kind in _TAKE_A_VM_DOWN else None,
    )


def _error_code(error: Any) -> str | None:
    match error:
        case {"errors": [{"code": str(code)}, *_]}:
            return failure_reason(code)
    return None


def _from_agent(entry: Entry, time: datetime | None) -> Event:
    report = msgspec.json.decode(entry.json_payload or b"null", type=_AgentReport)
    if report.action not in ("migrate", "terminate", "preempt") or not 0 <= report.seconds_left <= 86_400:
        raise BrokenEntry("the agent's report has an unknown action or time left")
    vm = _vm_named(report.instance_name, _labels(entry))
    if not (time and vm):
        raise BrokenEntry(f"the agent's report has no {'VM' if time else 'usable timestamp'}")
    return Event(
        id=stable_id(vm.path, AGENT_LOG, time.isoformat(), entry.insert_id),
        time=time,
        kind=Kind.MAINTENANCE_WARNING,
        method=AGENT_LOG,
        vm=vm,
        warning=AgentWarning(report.action, int(report.seconds_left)),
        simulated=_is_simulated(entry),
        insert_id=_insert_id(entry),
    )


def _log_id(entry: Entry) -> str:
    return entry.log_name.rpartition("/logs/")[2] if entry.log_name else ""


def _is_users_log(log: str) -> bool:
    """A VM may write anything to a log of its own, but nothing to an audit log."""
    return bool(log) and not log.startswith(_GOOGLES_LOGS)


def _labels(entry: Entry) -> Labels:
    return (entry.resource and entry.resource.labels) or _NO_LABELS


def _vm_or_none(path: str | None, labels: Labels) -> Vm | None:
    instance_id = str(labels.instance_id)[:MAX_FIELD] if labels.instance_id else None
    project, zone = (labels.project_id or "")[:MAX_FIELD], (labels.zone or "")[:MAX_FIELD]
    return _vm_at(path[: 8 * MAX_FIELD], project, zone, instance_id) if path else None


@lru_cache(maxsize=1 << 16)  # so that the events of one VM share one record
def _vm_at(path: str, project: str, zone: str, instance_id: str | None) -> Vm | None:
    found = _VM_PATH.search(path)
    # The path may hold the project's number, so the labels come first.
    if not (found and (project or found[1])):
        return None
    return Vm(
        project or found[1][:MAX_FIELD], zone or found[2][:MAX_FIELD], found[3][:MAX_FIELD], instance_id
    )


def _vm_named(name: object, labels: Labels) -> Vm | None:
    return _vm_or_none(f"zones/{labels.zone}/instances/{name}", labels) if name and labels.zone else None


def _vm_of_memory_alert(entry: Entry) -> Vm | None:
    """Google documents only this entry's labels. If nothing names the VM, its id stands in for the name."""
    labels, payload = _labels(entry), _decode_object(entry.json_payload or b"null") or {}
    return _vm_or_none(str(payload.get("resourceName")), labels) or _vm_named(labels.instance_id, labels)


def _insert_id(entry: Entry) -> str | None:
    return str(entry.insert_id)[:MAX_FIELD] if entry.insert_id else None


def _is_simulated(entry: Entry) -> bool:
    return entry.labels is not None and "hostwatch-simulated" in entry.labels
