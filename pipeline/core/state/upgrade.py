"""The only place that knows what earlier releases stored. Records are upgraded as they are loaded.

An upgrade works on the plain form of a record, and leaves one of today's as it is. It may change the parent,
but not the name. A record that only gained a field with a default needs none.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Stored:
    name: str
    parent: str
    fields: dict[str, Any]


def _history(stored: Stored) -> None:
    """619af23 kept the host errors whose events were gone beside the events, and not in the bookmark.

    Up to 5572b31, a history with an open incident was not filed under its project.
    """
    if any(each.get("status") in ("down", "overdue") for each in stored.fields.get("published", ())):
        stored.parent = stored.name.rsplit("/", 2)[0]
    if errors := stored.fields.pop("earlier_errors", None):
        stored.fields["start"] = {"host_errors": [{"at": at, "vm_id": vm.get("id")} for at, vm in errors]}


def _recent_incident(stored: Stored) -> None:
    """619af23 named it by its incident. Up to 5572b31, the lane of failures had no name."""
    stored.fields.setdefault("incident_id", stored.name)
    stored.parent = stored.parent or "live"


def _down_vm(stored: Stored) -> None:
    """Up to 5572b31, it was not filed under its VM."""
    vm = stored.fields["incident"]["vm"]
    stored.parent = f"{vm['project']}/{vm['zone']}/{vm['name']}"


def _ended_in_emergency(stored: Stored) -> None:
    """Up to 5572b31, only VMs with an incident were in a group's alert."""
    if incident := stored.fields.pop("incident", None):
        member = {key: incident.get(key) for key in ("vm", "policy", "mig", "cause")}
        stored.fields["member"] = member | {
            "at": incident["started_at"],
            "severities": ["critical"],
            "over": True,
            "simulated": incident.get("simulated", False),
            "incident": incident,
        }


UPGRADES: dict[str, Callable[[Stored], None]] = {
    "DownVm": _down_vm,
    "EndedInEmergency": _ended_in_emergency,
    "History": _history,
    "Opening": _recent_incident,
}
OBSOLETE = frozenset({"Branch"})  # 619af23 split a notice's alert by zone


def upgrade_input(machine: str, item: Any) -> Any:
    """For an item that was in a shuffle, or waiting for a retry, when the release changed."""
    if machine == "watch" and isinstance(item, dict) and item.get("type") == "incident":
        # In 619af23, incidents went straight to their zone.
        return {"type": "grouped", "incident": item, "at": item.get("updated_at")}
    return item
