"""Every kind of alert about VMs. The watchdog, which is about hostwatch itself, has a machine of its own."""

from collections.abc import Iterator
from datetime import datetime

from pipeline.core.alerts.kinds.digest import Digests
from pipeline.core.alerts.kinds.event import OneOffs
from pipeline.core.alerts.kinds.group import Emergencies
from pipeline.core.alerts.kinds.incident import Incidents
from pipeline.core.alerts.kinds.notice import Notices
from pipeline.core.alerts.kinds.planned import PlannedWork
from pipeline.core.alerts.kinds.repair_loop import RepairLoops
from pipeline.core.alerts.kinds.storm import Storms
from pipeline.core.alerts.lifecycle import Handler, Possible
from pipeline.core.config.schema import Rules
from pipeline.core.model.events import Event, Vm
from pipeline.core.model.kinds import Kind
from pipeline.core.model.policy import Policy

# By whose memory a handler keeps its records. An input goes to each that takes it, in this order.
PER_GROUP: tuple[type[Handler], ...] = (Emergencies, PlannedWork)
PER_ZONE: tuple[type[Handler], ...] = (Incidents, Storms, RepairLoops, Notices, Digests, OneOffs)


def possible_alerts(vm: Vm, policy: Policy | None, rules: Rules, now: datetime) -> Iterator[Possible]:
    """The alerts that one VM could cause, at the severities that its policy and the rules would give them."""
    failure = Event("", now, Kind.HOST_ERROR, "", vm, policy=policy)
    for handler in (*PER_ZONE, *PER_GROUP):
        yield from handler(rules).possible(failure)
