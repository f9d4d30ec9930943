"""The calendar as an iCalendar file."""

from datetime import UTC, datetime

import icalendar

from pipeline.core.text import first_few, one_line
from pipeline.report.calendar.clashes import can_start_early
from pipeline.report.calendar.query import Calendar, CalendarEntry
from pipeline.report.calendar.text import effect, notes, overlap, start_early, which_vms
from pipeline.report.store.base import Row

# SEQUENCE is a 32-bit number, so its seconds count from a recent date.
_SEQUENCE_EPOCH = datetime(2020, 1, 1, tzinfo=UTC)


def as_ics(calendar: Calendar) -> bytes:
    file = icalendar.Calendar()
    file.add("version", "2.0")
    file.add("prodid", "-//hostwatch//maintenance//EN")
    file.add("x-wr-calname", "Compute Engine maintenance")
    for entry in calendar.entries:
        file.add_component(_event(entry, calendar.notices[entry.id][0]))
    content: bytes = file.to_ical()
    return content


def _event(entry: CalendarEntry, first_notice: Row) -> icalendar.Event:
    description = [
        f"VMs: {first_few(entry.instance_names, 100)}",
        *(note[0].upper() + note[1:] for note in (overlap(entry), *notes(entry)) if note),
        *(start_early([first_notice]) if can_start_early(first_notice) else []),
    ]
    event = icalendar.Event()
    # With the same UID and a higher SEQUENCE, importing again moves an event and does not copy it.
    event.add("uid", f"{entry.id}@hostwatch")
    event.add("sequence", max(0, int((entry.announced_at - _SEQUENCE_EPOCH).total_seconds())))
    event.add("dtstamp", entry.announced_at)
    event.add("dtstart", entry.window_start)
    if entry.window_end > entry.window_start:
        event.add("dtend", entry.window_end)
    title = "Simulated maintenance" if entry.simulated else "Maintenance"
    event.add("summary", _text(f"{title}: {which_vms(entry, 2)} ({effect(entry)})"))
    event.add("location", _text(f"{entry.project_id} / {entry.zone}"))
    event.add("description", "\n".join(map(_text, description)))
    event.add("transp", "TRANSPARENT")
    return event


def _text(value: str) -> str:
    """icalendar turns a backslash followed by N into a line break, so a space is put between them."""
    return one_line(value).replace("\\N", "\\ N")
