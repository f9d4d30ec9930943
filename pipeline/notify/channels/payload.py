"""An alert for programs. Its names are released: add to them freely, but change one only with VERSION."""

import json
from typing import Any

import msgspec

from pipeline.core.model.messages import AffectedVm, AlertKind, Message, Send
from pipeline.core.text import one_line
from pipeline.notify.wording.limits import ROOMY, abridge, clip

VERSION = 1

_LONGEST_VALUE = 1000  # Pub/Sub allows an attribute 1,024 bytes; no real name or label comes near
_LONGEST_LABEL, _MAX_LABELS = 200, 64  # Compute Engine allows 63 characters, and 64 labels


def payload(message: Message, room: int = ROOMY) -> dict[str, Any]:
    wording = abridge(message.wording, room)
    facts = {
        "version": VERSION,
        "alert_id": message.alert_id,
        "revision": message.revision,
        "kind": message.kind,
        "state": message.state,
        "severity": message.severity,
        "receiver": message.receiver,
        "created_at": message.created_at,
        "zone": message.zone,
        "simulated": message.simulated,
        "project_ids": message.project_ids,
        "vm_count": message.vm_count,
        "instance_names": message.instance_names,
        "vms": message.vms,
    }
    return {
        **_clipped(msgspec.to_builtins(facts)),
        "title": wording.title,
        "text": wording.text,
        "steps": [{"purpose": step.purpose, "commands": list(step.commands)} for step in wording.steps],
        "links": [{"label": link.label, "url": link.url} for link in wording.links],
    }


def body(send: Send) -> bytes:
    return json.dumps({**payload(send.message), "notify": send.notify}).encode()


def attributes(send: Send) -> dict[str, str]:
    """For a subscription's filter, which cannot see into the body."""
    message = send.message
    values = {
        "version": str(VERSION),
        "alert_id": message.alert_id,
        "revision": str(message.revision),
        "kind": message.kind.value,
        "state": message.state.value,
        "severity": message.severity.value,
        "receiver": message.receiver,
        "zone": message.zone,
        "project_id": message.project_ids[0] if len(message.project_ids) == 1 else None,
        "simulated": json.dumps(message.simulated),
        "notify": json.dumps(send.notify),
    }
    return {name: clip(value, _LONGEST_VALUE) for name, value in values.items() if value}


def shared_facts(message: Message) -> dict[str, str]:
    """What is true of every VM in the message, for a service to route on."""
    vms = _all_vms(message)
    others_may_join = message.updatable and message.kind not in (AlertKind.INCIDENT, AlertKind.REPAIR_LOOP)
    spans_zones = message.kind is AlertKind.GROUP or (others_may_join and any(vm.planned for vm in vms))
    zones = {message.zone, *(vm.zone for vm in message.vms if vm.zone)}
    values: dict[str, set[Any]] = {
        "project": set(message.project_ids),
        "zone": set() if spans_zones else zones,
        "instance": set() if others_may_join else {vm.instance_name for vm in vms},
        "group": {vm.group or vm.mig for vm in vms},
        "cause": {vm.cause.value for vm in vms},
    }
    return {name: _label(only) for name, found in values.items() if len(found) == 1 and (only := found.pop())}


def shared_labels(message: Message) -> dict[str, str]:
    """The labels that every VM in the message has."""
    vms = _all_vms(message)
    shared = set.intersection(*(set(vm.labels.items()) for vm in vms)) if vms else set()
    return {_label(key): _label(value) for key, value in sorted(shared)[:_MAX_LABELS]}


def template_variables(message: Message, room: int = ROOMY) -> dict[str, Any]:
    """What every slack/, email/ and webhook/ template gets."""
    wording = msgspec.structs.asdict(abridge(message.wording, room))
    return {**wording, "heading": message.heading, "alert": payload(message, room)}


def _all_vms(message: Message) -> tuple[AffectedVm, ...]:
    """Empty if the message lists only some of its VMs, since the others may differ."""
    return message.vms if len(message.vms) == message.vm_count else ()


def _label(text: str) -> str:
    return clip(one_line(text), _LONGEST_LABEL)


def _clipped(value: Any) -> Any:
    match value:
        case str():
            return clip(value, _LONGEST_VALUE)
        case dict():
            return {_clipped(key): _clipped(item) for key, item in value.items()}
        case list() | tuple():
            return [_clipped(item) for item in value]
    return value
