"""Takes from an entry what is worth keeping, and safe to. An `insert` can carry a VM's startup script."""

import re
from typing import Any

import msgspec

from pipeline.core.model.dead_letters import MAX_PAYLOAD, DeadLetter
from pipeline.core.text import excerpt

_REPAIRING_GROUP = re.compile(r"Instance Group Manager '(?:[^']{0,200}/)?([a-z0-9-]{1,63})'")
# A call that Google rejects may be quoted back, VM metadata and keys included. So only these are kept.
_SAFE_FAILURE = re.compile(
    r"[A-Z]{2,20}(?:_[A-Z]{2,20}){1,8}\Z"
    r"|The zone '[-\w./:]{1,150}' does not have enough resources available"
    r"|Quota '[A-Z0-9_]{1,60}' exceeded(?:\. +Limit: [0-9.]{1,20} (?:in region [-a-z0-9]{1,40}|globally))?"
    r"|Required '[a-zA-Z.]{1,60}' permission"
    r"|The resource '[-\w./:]{1,200}' (?:was not found|already exists|is not ready)"
)
_STATUS_CODES = {
    "1": "CANCELLED",
    "3": "INVALID_ARGUMENT",
    "4": "DEADLINE_EXCEEDED",
    "5": "NOT_FOUND",
    "6": "ALREADY_EXISTS",
    "7": "PERMISSION_DENIED",
    "8": "RESOURCE_EXHAUSTED",
    "9": "FAILED_PRECONDITION",
    "10": "ABORTED",
    "13": "INTERNAL",
    "14": "UNAVAILABLE",
}
_REMOVED = "[removed]"
# Metadata is a list of `items` with a `value` each; `data` is a Pub/Sub envelope, which may hide the same.
# The `message` of a call that failed may quote the request.
_MAY_BE_SECRET = re.compile(
    r"""\b((request|response|metadata)(_?json)?|items|value|data|(status_?)?message)"""
    r"""\\*["']?\s*:(?!\s*\{\s*"@type":\s*"[^"]*"\s*\})""",
    re.IGNORECASE,
)


def failure_reason(message: str, code: object = None) -> str | None:
    """Google's words if they are known to quote nothing of the request, or else the name of the code."""
    safe = _SAFE_FAILURE.match(message)
    return excerpt(safe[0]) if safe else _STATUS_CODES.get(str(code))


def repair_reason(message: str) -> str | None:
    """Such as `instance unhealthy`."""
    reason = message.rpartition("Reason:")[2].strip().removeprefix("Instance eligible for repair:")
    return excerpt(reason).rstrip(".") or None


def repairing_group(message: str) -> str | None:
    found = _REPAIRING_GROUP.search(message[:1000])
    return found[1] if found else None


def entry_letter(reason: str, source: str, data: bytes) -> DeadLetter:
    text = data[:MAX_PAYLOAD].decode(errors="backslashreplace")
    try:
        entry = msgspec.json.decode(text, type=dict[str, Any])
        cleaned = _without_bodies(entry)
        payload = text if cleaned == entry else msgspec.json.encode(cleaned).decode()
    except (msgspec.DecodeError, RecursionError):
        found = _MAY_BE_SECRET.search(text)
        payload = text[: found.end()] + _REMOVED if found else text
    return DeadLetter("parse", reason, source, payload[:MAX_PAYLOAD])


def _without_bodies(value: Any, key: str = "") -> Any:
    # A system event's request holds only its type.
    bare = isinstance(value, dict) and set(value) <= {"@type"}
    if _MAY_BE_SECRET.match(f"{key}:") and not bare:
        return _REMOVED
    if isinstance(value, dict):
        return {name: _without_bodies(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_bodies(item) for item in value]
    return value
