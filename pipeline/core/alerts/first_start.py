"""What is worth announcing of the past that `watch` reads, at a first start or after a long gap."""

from datetime import datetime, timedelta

from pipeline.core.config.schema import Timing
from pipeline.core.model.events import Event
from pipeline.core.model.incidents import Incident
from pipeline.core.model.kinds import Kind

LONG_GAP = timedelta(days=1)  # all that happened in a shorter one is announced


def is_news(record: Event | Incident, watched_since: datetime, timing: Timing, *, was_open: bool) -> bool:
    """Of the time before `watched_since`, only VMs that were still down and notices are announced."""
    recent = watched_since - timing.backlog_age
    if isinstance(record, Incident):
        return record.open or was_open or (record.ended_at or record.started_at) >= recent
    return record.time >= recent or record.kind in (Kind.UPCOMING_MAINTENANCE, Kind.DELETED)
