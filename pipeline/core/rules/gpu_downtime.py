"""For how long an incident takes GPUs away.

Slurm and GKE answer a failed node by removing it. That ends its incident, but not the loss, which lasts
until a replacement runs.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from pipeline.core.model.events import Vm
from pipeline.core.model.incidents import EndReason
from pipeline.core.model.record import Record
from pipeline.core.rules.platform import Platform

MAX_REPLACEMENT_WAIT = timedelta(days=1)  # after this, the pool is taken to have shrunk on purpose


class GpuOutage(Record, frozen=True):
    stored_as = "GpuOutage"

    incident_id: str
    vm: Vm
    gpus: int
    started_at: datetime
    ended_at: datetime | None
    awaits_replacement: bool
    group: str = ""

    @property
    def counts_until(self) -> datetime | None:
        """None while its incident is open."""
        if self.ended_at and self.awaits_replacement:
            return self.ended_at + MAX_REPLACEMENT_WAIT
        return self.ended_at

    def gpu_seconds(self, since: datetime, until: datetime) -> float:
        end = min(self.counts_until or until, until)
        return self.gpus * max(0.0, (end - max(self.started_at, since)).total_seconds())


class VmStart(Record, frozen=True):
    stored_as = "VmStart"

    vm: Vm
    time: datetime
    created: bool


def is_removed_node(platform: str | None, end_reason: str | None) -> bool:
    return platform in (Platform.GKE, Platform.SLURM) and end_reason in (EndReason.STOPPED, EndReason.DELETED)


def with_replacements(outages: Iterable[GpuOutage], starts: Iterable[VmStart]) -> list[GpuOutage]:
    """Ends each removed node's outage when a VM of its name starts, or else a new VM of its pool.

    One start replaces one node, the one that failed first.
    """
    pools: defaultdict[tuple[str, str], list[GpuOutage]] = defaultdict(list)
    for outage in sorted(outages, key=lambda each: (each.started_at, each.incident_id)):
        pools[_pool(outage.vm)].append(outage)
    for start in sorted(starts, key=lambda each: (each.time, each.vm.path)):
        pool = pools.get(_pool(start.vm), [])
        down = [i for i, each in enumerate(pool) if _is_down_at(each, start.time)]
        # A start that is one VM's own return replaces no other.
        own = [i for i in down if pool[i].vm.name == start.vm.name]
        for i in own or (down if start.created else ()):
            if pool[i].awaits_replacement:
                # GKE may create the new node before it deletes the old one, whose incident still counts.
                end = max(start.time, pool[i].ended_at or start.time)
                pool[i] = replace(pool[i], ended_at=end, awaits_replacement=False)
                break
    return [outage for pool in pools.values() for outage in pool]


def _is_down_at(outage: GpuOutage, time: datetime) -> bool:
    return outage.started_at < time <= (outage.counts_until or time)


def _pool(vm: Vm) -> tuple[str, str]:
    """Both name a node POOL-SUFFIX. Its group would not do, since a new VM's may not be known yet."""
    return vm.project, vm.name.rpartition("-")[0]
