"""Sums over incidents: for all of them, and by group, VM and physical host."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from statistics import median

from pipeline.core.model.kinds import Kind
from pipeline.report.store.base import Row, vm_of

# When a host fails, each of its VMs logs its own host error, as its own timeout runs out.
_SAME_HOST_FAILURE = timedelta(minutes=10)


@dataclass(frozen=True)
class IncidentTotals:
    incidents: list[Row]  # oldest first

    @property
    def planned(self) -> "IncidentTotals":
        return IncidentTotals([row for row in self.incidents if row["planned"]])

    @property
    def unplanned(self) -> "IncidentTotals":
        """A stop is planned only on evidence, so these include the `maybe_planned`."""
        return IncidentTotals([row for row in self.incidents if not row["planned"]])

    @property
    def maybe_planned(self) -> int:
        """Maintenance stops in rows from before `planned` was recorded."""
        return sum(row["planned"] is None and row["cause"] == Kind.TERMINATE for row in self.incidents)

    @property
    def vms(self) -> int:
        return len(set(map(vm_of, self.incidents)))

    @property
    def downtimes(self) -> list[float]:
        """Only those that are known, which takes a recovery at a known time."""
        return [row["downtime_seconds"] for row in self.incidents if row["downtime_seconds"] is not None]

    @property
    def downtime(self) -> float | None:
        """None if there are incidents and none has a known downtime."""
        return sum(self.downtimes) if self.downtimes or not self.incidents else None

    @property
    def median(self) -> float | None:
        return median(self.downtimes) if self.downtimes else None

    @property
    def longest(self) -> float | None:
        return max(self.downtimes, default=None)

    @property
    def unknown(self) -> int:
        return len(self.incidents) - len(self.downtimes)

    @property
    def gpu_hours(self) -> float:
        return float(sum(row["gpu_seconds"] or 0 for row in self.incidents) / 3600)

    @property
    def gpu_hours_unknown(self) -> int:
        """Incidents that may have cost GPU time, and that `gpu_hours` cannot count."""
        return sum(row["gpu_seconds"] is None for row in self.incidents)

    @property
    def ssd_unknown(self) -> int:
        """Incidents of VMs that may or may not have had Local SSDs."""
        return sum(not (row["policy_known"] or row["local_ssd"]) for row in self.incidents)

    @property
    def host_failures(self) -> int:
        """For the incidents of one physical host: how many times it failed."""
        starts = [row["started_at"] for row in self.incidents]
        return 1 + sum(later - earlier > _SAME_HOST_FAILURE for earlier, later in pairwise(starts))

    def count(self, column: str, *values: object) -> int:
        return sum(row[column] in values for row in self.incidents)


def by_group(incidents: list[Row]) -> list[IncidentTotals]:
    """The most unplanned downtime first. A VM that is in no group stands alone."""
    # A row that could not look its VM up has no count of GPUs, and may lack the group that other rows have.
    groups = {vm_of(row): row["group_id"] for row in incidents if row["gpus"] is not None and row["group_id"]}

    def key(row: Row) -> Hashable:
        own = row["group_id"] if row["gpus"] is not None else None
        return own or groups.get(vm_of(row)) or row["group_id"] or vm_of(row)

    totals = _split(incidents, key)
    return sorted(
        totals,
        key=lambda each: (-(each.unplanned.downtime or 0), -(each.downtime or 0), -len(each.incidents)),
    )


def repeating_vms(incidents: list[Row]) -> list[IncidentTotals]:
    """The VMs with more than one unplanned incident, most first."""
    totals = _split((row for row in incidents if not row["planned"]), vm_of)
    repeating = (each for each in totals if len(each.incidents) > 1)
    return sorted(repeating, key=lambda each: (-len(each.incidents), -(each.downtime or 0)))


def repeating_hosts(incidents: list[Row]) -> list[IncidentTotals]:
    """The physical hosts that failed more than once, most first."""
    placed = (row for row in incidents if row["physical_host"] and row["cause"] == Kind.HOST_ERROR)
    totals = _split(placed, lambda row: (row["zone"], row["physical_host"]))
    return sorted((each for each in totals if each.host_failures > 1), key=lambda each: -each.host_failures)


def _split(incidents: Iterable[Row], key: Callable[[Row], Hashable]) -> list[IncidentTotals]:
    parts: dict[Hashable, list[Row]] = defaultdict(list)
    for row in incidents:
        parts[key(row)].append(row)
    return [IncidentTotals(rows) for rows in parts.values()]
