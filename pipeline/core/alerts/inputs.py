"""What a group's machine passes on to a zone's."""

from datetime import datetime

from pipeline.core.model.alerts import GroupDown
from pipeline.core.model.events import Vm
from pipeline.core.model.incidents import Incident
from pipeline.core.model.record import Record


class GroupedIncident(Record, frozen=True, tag="grouped"):
    incident: Incident
    at: datetime
    group: GroupDown | None = None
    shared: bool = False  # its group's planned maintenance reports it, so it needs no alert of its own


class VmDeleted(Record, frozen=True, tag="deleted"):
    """Tells a zone's digest of a deletion. The event itself goes to the region, to end the VM's notice."""

    vm: Vm
    at: datetime
