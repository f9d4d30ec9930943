"""The machine that lists the incidents that are open now, for `watch` and its `/metrics`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar

from pipeline.core.model.incidents import Incident, Status
from pipeline.core.model.record import Record
from pipeline.core.state.machine import BACKSTOP, Machine, Steps
from pipeline.core.state.memory import Memory


class OpenIncident(Record, frozen=True):
    stored_as = "OpenIncident"

    project: str
    zone: str
    group: str
    status: Status


@dataclass(frozen=True)
class OpenIncidents(Machine):
    name: ClassVar[str] = "open"
    inputs: ClassVar[Any] = Incident
    stores: ClassVar[tuple[type[Record], ...]] = (OpenIncident,)

    def key(self, item: Incident) -> str:
        return ""

    def arrival(self, item: Incident) -> tuple[datetime, Any]:
        return item.updated_at, (item.id, item.revision)

    def receive(self, memory: Memory, item: Incident, now: datetime) -> Steps:
        if item.open:
            group = item.policy.group.name if item.policy and item.policy.group else item.mig or ""
            memory.put(
                item.id, OpenIncident(item.vm.project, item.vm.zone, group, item.status), now + BACKSTOP
            )
        else:
            memory.drop(OpenIncident, item.id)
        yield from ()
