"""Which physical host each VM was lately seen on, so that a failure names the host that it happened on."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from cachetools import TTLCache

from pipeline.core.model.events import Vm
from pipeline.core.model.inventory import Instance

_MAX_AGE = timedelta(minutes=10)  # listings are 5 to 6 minutes apart
_KEPT = timedelta(hours=1)  # for an entry that arrives late
_MAX_VMS = 100_000


@dataclass(slots=True)
class _Seen:
    at: datetime  # when the answer came, so that what it says is no newer
    host: str
    left_at: datetime | None = None


class HostLog:
    """Holds only the VMs whose host Google shows. Its owner does the locking."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._by_id: TTLCache[str | None, list[_Seen]] = TTLCache(_MAX_VMS, _KEPT.total_seconds(), clock)

    def saw(self, instance: Instance, at: datetime) -> None:
        if instance.physical_host:
            recent = [each for each in self._by_id.get(instance.vm.id, ()) if at - each.at < _KEPT]
            self._by_id[instance.vm.id] = [*recent, _Seen(at, instance.physical_host)]

    def left(self, vm: Vm, time: datetime) -> str | None:
        before = [each for each in self._by_id.get(vm.id, ()) if timedelta() < time - each.at <= _MAX_AGE]
        if not before:
            return None
        # If the VM fails again before the next listing, it does so on a host that nobody has seen.
        last = before[-1]
        last.left_at = min(last.left_at or time, time)
        return last.host if last.left_at == time else None
