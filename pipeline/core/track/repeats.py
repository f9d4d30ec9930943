"""Whether an entry was seen before. Sinks overlap, Pub/Sub repeats, and a listing finds a notice again."""

from datetime import datetime, timedelta

from pipeline.core.model.events import Event, Origin, id_by_operation
from pipeline.core.model.record import Record
from pipeline.core.state.machine import INSTANT
from pipeline.core.state.memory import Memory

_MAX_IDS = 200


class Seen(Record, frozen=True):
    """The entries of one operation. A log and an operations list share its id, though not its time."""

    stored_as = "Seen"

    origin: Origin
    event_ids: tuple[str, ...]


def first_sight(memory: Memory, event: Event, late_limit: timedelta) -> bool:
    """Also remembers the event, for as long as a repeat of it would be accepted."""
    name = f"{event.vm.path}/{event.kind}/{event.operation}" if event.operation else event.id
    seen = memory.get(Seen, name)
    if seen and (event.id in seen.event_ids or event.origin is not seen.origin):
        return False
    if seen and id_by_operation(event) in seen.event_ids:  # the last half of an event whose first was seen
        return False
    # A listed notice is found again at every listing, until its window is over.
    wake = (last_relevant(event) if event.origin is Origin.LISTING else event.time) + late_limit + INSTANT
    if seen:
        ids = (*seen.event_ids[-_MAX_IDS:], event.id)
        memory.put(name, Seen(event.origin, ids), max(wake, memory.wake_of(Seen, name)))
    else:
        memory.put(name, Seen(event.origin, (event.id,)), wake)
    return True


def last_relevant(event: Event) -> datetime:
    window_end = event.notice.window_end if event.notice else None
    return max(event.time, window_end) if window_end else event.time
