"""Reads a maintenance notice, from a log entry or from an instance, in each shape that Google has used."""

import re
from typing import Any

from pipeline.core.model.events import CANCELLED, COMPLETED, ENDED, ONGOING, PENDING, Notice
from pipeline.core.parse.dialects import in_camel_case
from pipeline.core.parse.fields import MAX_FIELD, BrokenEntry, time_or_none

_MAX_REASONS = 10
# Any word that is not here ends the notice.
_STATUSES = {
    **dict.fromkeys(("PENDING", "SCHEDULED", "RESCHEDULED", "UNKNOWN", "UNSPECIFIED"), PENDING),
    **dict.fromkeys(("ONGOING", "IN_PROGRESS", "STARTED"), ONGOING),
    **dict.fromkeys(("COMPLETED", "COMPLETE", "DONE", "SUCCEEDED"), COMPLETED),
    **dict.fromkeys(("CANCELLED", "CANCELED"), CANCELLED),
}
_STATUS_WORD = re.compile(r"(?:(?:UNDEFINED_)?MAINTENANCE_STATUS_?)?([A-Z][A-Z_]*)?")
_SAYS_CANCELLED = re.compile(r"\b(?:been|was|is) cancell?ed")
_SAYS_ONGOING = re.compile(r"ongoing|has started|in progress")


def read_notice(fields: dict[str, Any], message: str = "") -> Notice:
    """`message` is that of the log entry. Raises BrokenEntry if nothing says which stage this is."""
    fields = in_camel_case(fields)
    if isinstance(nested := fields.get("upcomingMaintenance"), dict):
        fields = nested
    start, end = window_texts(fields)
    status = _status(fields, message.lower(), has_window=bool(start))
    if status not in (PENDING, ONGOING):
        return Notice(status)
    kind = fields.get("type") or fields.get("maintenanceType")
    reasons = fields.get("maintenanceReasons") or fields.get("maintenanceReason") or []
    reasons = reasons if isinstance(reasons, list) else [reasons]
    return Notice(
        status=status,
        type=_word(kind) if kind else None,
        can_reschedule=_word(fields.get("canReschedule")) == "TRUE",
        window_start=time_or_none(start),
        window_end=time_or_none(end),
        reasons=tuple(str(reason)[:MAX_FIELD] for reason in reasons[:_MAX_REASONS]),
    )


def window_texts(fields: dict[str, Any]) -> tuple[str, str]:
    """The window's start and end as written. Older notices give the earliest and the latest start instead."""
    older = fields.get("startTimeWindow")
    older = older if isinstance(older, dict) else {}
    start = fields.get("windowStartTime") or older.get("earliest") or ""
    return _word(start), _word(fields.get("windowEndTime") or older.get("latest") or "")


def _status(fields: dict[str, Any], message: str, *, has_window: bool) -> str:
    # The entry that ends a notice may repeat its fields, so the message comes first.
    if "has completed" in message:
        return COMPLETED
    if _SAYS_CANCELLED.search(message) and "rescheduled" not in message:
        return CANCELLED
    if status := fields.get("maintenanceStatus"):
        if not (word := _STATUS_WORD.fullmatch(_word(status).replace(" ", "_"))):
            raise BrokenEntry("the notice's `maintenanceStatus` is not a word")
        return _STATUSES.get(word[1] or "UNSPECIFIED", ENDED)
    if _word(fields.get("type") or "") == "NONE":
        return ENDED
    if _SAYS_ONGOING.search(message):
        return ONGOING
    if has_window or fields.get("type") or re.search(r"is (?:re)?scheduled|rescheduled", message):
        return PENDING
    if message and fields.keys() <= {"@type"}:
        return ENDED
    raise BrokenEntry("the notice has no `maintenanceStatus`, window or message that can be read")


def _word(value: object) -> str:
    return str(value)[:MAX_FIELD].strip().upper()
