"""Reads an entry of Service Health's log. No real one has been seen, so its fields are read loosely."""

import re
from typing import Any

import msgspec

from pipeline.core.model.provider import ProviderEvent
from pipeline.core.parse.dialects import in_camel_case
from pipeline.core.parse.fields import BrokenEntry, time_or_none
from pipeline.core.text import excerpt

# By name and by id: Compute Engine, Persistent Disk and VPC.
_PRODUCTS = re.compile(
    r"compute engine|persistent disk|virtual private cloud|\bvpc\b"
    r"|L3ggmi3Jy4xJmgodFA9K|SzESm2Ux129pjDGKWD68|BSGtCUnz6ZmyajsjgTKv",
    re.IGNORECASE,
)
_MAX_ITEMS = 300


def read_report(data: bytes) -> ProviderEvent | None:
    """None for what is no incident."""
    entry = in_camel_case(msgspec.json.decode(data, type=dict[str, Any]))
    match entry:
        case {"logName": str(log), "jsonPayload": dict(raw), "resource": {"labels": dict(labels)}}:
            payload, labels = in_camel_case(raw), in_camel_case(labels)
        case _:
            raise BrokenEntry("a Service Health entry has no jsonPayload or no resource labels")
    if _word(payload.get("category")) not in (None, "INCIDENT"):
        return None
    time = time_or_none(payload.get("updateTime")) or time_or_none(entry.get("timestamp"))
    if not (time and (event_id := _last_part(labels.get("eventId")))):
        raise BrokenEntry(f"a Service Health entry has no {'event id' if time else 'usable time'}")
    products = _items(payload.get("impactedProducts"))
    return ProviderEvent(
        id=event_id,
        project=_last_part(log.partition("/logs/")[0]) or "",
        time=time,
        title=excerpt(payload.get("title") or "an incident with no title", 200),
        state=_word(payload.get("state")),
        detailed_state=_word(payload.get("detailedState")),
        relevance=_word(payload.get("relevance")),
        started_at=time_or_none(payload.get("startTime")) or time,
        ended_at=time_or_none(payload.get("endTime")),
        locations=tuple(each.lower() for each in _items(payload.get("impactedLocations"))),
        products=products,
        affects_vms=any(map(_PRODUCTS.search, (*products, *_items(payload.get("impactedProductIds"))))),
        parent=_last_part(payload.get("parentEvent")),
    )


def _word(value: object) -> str | None:
    return excerpt(value, 40).upper() if value else None


def _last_part(name: object) -> str | None:
    return excerpt(str(name).rpartition("/")[2], 100) if name else None


def _items(value: object) -> tuple[str, ...]:
    """Google writes a list as text, such as `['us-east1', 'us-east4']`."""
    parts = value if isinstance(value, list) else str(value or "").split(",")
    return tuple(filter(None, (excerpt(each, 100).strip("[]'\" ") for each in parts[:_MAX_ITEMS])))
