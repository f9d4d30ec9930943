"""A VM's stored events, in small pages, and which of them must be read again.

- The newest events are in the head, a `VmHistory`. Each page names the one before it.
- A page holds the bookmark from which it is read, the look-ups that reading it needs, and the last
  published revision of each incident that was settled in it. The head also holds the latest incident.
- So an event that arrives in order reads and writes the head alone. A late one has its own page read again,
  and those after it until one still has the right bookmark.
- A page expires once no entry that belongs in it would be accepted.
"""

from bisect import bisect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import field
from msgspec.structs import replace

from pipeline.core.config.schema import Rules
from pipeline.core.model.events import Event
from pipeline.core.model.incidents import Incident
from pipeline.core.model.kinds import FAILURES, Kind
from pipeline.core.model.policy import Policy
from pipeline.core.model.record import Record
from pipeline.core.state.machine import INSTANT
from pipeline.core.state.memory import Memory
from pipeline.core.track.repeats import last_relevant
from pipeline.core.track.transitions import Check, after_silence, incident_id
from pipeline.core.track.verdicts import Bookmark, Position, in_order, read_events

LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)
_MAY_OPEN = frozenset({*FAILURES, Kind.START_FAILED})
_PAGE_SIZE = 10
_KEPT_AT_A_SPLIT = 2  # so that an entry which is only a little late still belongs in the head
_SPARE = timedelta(hours=1)


class HistoryPage(Record, frozen=True):
    stored_as = "Page"

    events: tuple[Event, ...] = ()
    published: tuple[Incident, ...] = ()
    checks: dict[datetime, Check] = {}  # noqa: RUF012 - msgspec copies an empty default
    start: Bookmark = Bookmark()
    previous: str | None = None


class VmHistory(HistoryPage, frozen=True):
    stored_as = "History"

    unread: tuple[Position, Position] | None = None  # from where to where earlier pages have changed
    quiet_after: datetime | None = None  # after this, only a new failure can change an incident
    judged_at: datetime = LONG_AGO
    release_by: datetime | None = None  # set while a backlog holds the verdict back
    # Whether some events wait for the backlog too.
    has_unpublished: bool = field(default=False, name="has_old_news")


def with_quiet_event(head: VmHistory, event: Event) -> VmHistory | None:
    """The short path, which most starts and stops take. None if the event has to be judged."""
    if event.kind in _MAY_OPEN or head.release_by or len(head.events) >= _PAGE_SIZE:
        return None
    if not head.quiet_after or event.time <= head.quiet_after:
        return None
    if head.events and event.time <= head.events[-1].time:
        return None
    return replace(head, events=(*head.events, _slim(event)))


@dataclass
class _PageReading:
    name: str
    page: HistoryPage
    start: Bookmark
    incidents: list[Incident]
    checks: dict[datetime, Check]


@dataclass
class Reading:
    """What the pages that had to be read again say now."""

    pages: list[_PageReading]
    end: Bookmark
    unchecked: set[datetime]  # the deadlines that passed with no look-up

    @property
    def incidents(self) -> list[Incident]:
        return [incident for each in self.pages for incident in each.incidents]

    @property
    def published(self) -> dict[str, Incident]:
        return {incident.id: incident for each in self.pages for incident in each.page.published}


class History:
    """Changes earlier pages in `memory` at once. The caller must `keep` the head, with a time to wake."""

    def __init__(self, memory: Memory, path: str, head: VmHistory, rules: Rules, now: datetime) -> None:
        self.memory, self.path, self.head, self._rules, self._now = memory, path, head, rules, now

    def update(self, **changes: Any) -> None:
        self.head = replace(self.head, **changes)

    def keep(self, wake: datetime) -> None:
        """Stores the head. One that a listing could change is filed under its project."""
        listed = any(
            each.open or (each.failed_host and each.same_host is None) for each in self.head.published
        )
        self.memory.put(self.path, self.head, wake, parent=self.project if listed else "")

    @property
    def project(self) -> str:
        return self.path.rsplit("/", 2)[0]

    def add(self, event: Event) -> None:
        position = in_order(event)
        name, page = self._pages_from(position)[0]
        place = bisect(page.events, position, key=in_order)
        events = (*page.events[:place], _slim(event), *page.events[place:])
        if len(events) <= _PAGE_SIZE:
            self._put(name, replace(page, events=events))
            self._mark_unread(position, position)
            return
        older, newer = events[:-_KEPT_AT_A_SPLIT], events[-_KEPT_AT_A_SPLIT:]
        older_name = f"{self.path}/{older[-1].id}"
        self._put(older_name, HistoryPage(older, start=page.start, previous=page.previous))
        self._put(name, replace(page, events=newer, previous=older_name))
        self._mark_unread(in_order(events[0]), in_order(events[-1]))

    def set_policy(self, failure: Event, policy: Policy) -> None:
        position = in_order(failure)
        name, page = self._pages_from(position)[0]
        events = (replace(each, policy=policy) if each.id == failure.id else each for each in page.events)
        self._put(name, replace(page, events=tuple(events)))
        self._mark_unread(position, position)

    def add_check(self, deadline: datetime, check: Check) -> None:
        self.update(checks={**self.head.checks, deadline: check})
        self._mark_unread((deadline, (0, "")), in_order(self.head.events[-1]))

    def read(self, as_of: datetime) -> Reading:
        """Changes nothing. Silence counts up to `as_of`."""
        unread = self.head.unread
        *earlier, head = self._pages_from(unread[0]) if unread else [(self.path, self.head)]
        known = dict(self.head.checks)
        used: dict[datetime, Check] = {}
        reading = Reading([], (earlier[0][1] if earlier else self.head).start, set())

        def check_at(deadline: datetime) -> Check | None:
            if deadline in known:
                return used.setdefault(deadline, known[deadline])
            reading.unchecked.add(deadline)
            return None

        def read_page(name: str, page: HistoryPage) -> None:
            nonlocal used
            used, start = {}, reading.end
            settled, reading.end = read_events(start, page.events, check_at, self._rules)
            reading.pages.append(_PageReading(name, page, start, settled, used))

        for _, page in earlier:
            known |= page.checks
        for name, page in earlier:
            if unread and in_order(page.events[0]) > unread[1] and page.start == reading.end:
                reading.end = self.head.start
                break
            read_page(name, page)
        read_page(*head)
        if state := reading.end.state:
            reading.end = replace(reading.end, state=after_silence(state, as_of, check_at, self._rules))
            reading.pages[-1].incidents += [reading.end.state.incident] if reading.end.state else []
        return reading

    def store(self, reading: Reading, published: Mapping[str, Incident]) -> None:
        """`published` has each incident of the reading, and those that it no longer finds: the merged."""
        merged = published.keys() - {incident.id for incident in reading.incidents}
        for each in reading.pages:
            ids = [incident.id for incident in each.incidents]
            if merged:
                # Each stays with its failure, which another late entry may make an incident again.
                ids += [id for id in map(incident_id, _failures(each.page)) if id in merged]
            kept = tuple(published[id] for id in ids)
            page = replace(each.page, start=each.start, checks=each.checks, published=kept)
            if each.name == self.path or page != each.page:
                self._put(each.name, page)
        state = reading.end.state
        self.update(unread=None, quiet_after=state.phase_until if state else LONG_AGO)

    def expiry(self, end: Bookmark) -> datetime:
        """When no entry that would be accepted can need the head, given that no incident is open."""
        timing = self._rules.timing
        ends = [self.head.events[-1].time if self.head.events else LONG_AGO]
        if end.notice:
            ends.append(last_relevant(end.notice))
        if end.state and end.state.incident.ended_at:
            ends.append(end.state.incident.ended_at)
        if end.host_errors:
            ends.append(end.host_errors[-1].at + timing.repeat_window)
        return max(ends) + timing.late_limit + INSTANT

    def _pages_from(self, position: Position) -> list[tuple[str, HistoryPage]]:
        """From the page where `position` belongs up to the head."""
        pages: list[tuple[str, HistoryPage]] = [(self.path, self.head)]
        while (name := pages[-1][1].previous) and (page := self.memory.get(HistoryPage, name)):
            if in_order(page.events[-1]) < position:
                break
            pages.append((name, page))
        return pages[::-1]

    def _mark_unread(self, first: Position, last: Position) -> None:
        if unread := self.head.unread:
            first, last = min(first, unread[0]), max(last, unread[1])
        self.update(unread=(first, last))

    def _put(self, name: str, page: HistoryPage) -> None:
        if isinstance(page, VmHistory):
            self.head = page
        else:
            # However old its events are, it must outlast a backlog that holds back the reading of it.
            needed_until = max(page.events[-1].time + self._rules.timing.late_limit, self._now)
            self.memory.put(name, page, needed_until + self._rules.timing.backlog_limit + _SPARE)


def _failures(page: HistoryPage) -> Iterator[Event]:
    return (event for event in page.events if event.kind in _MAY_OPEN)


def _slim(event: Event) -> Event:
    """Without what no verdict reads. Only the policy at an incident's start counts."""
    if event.kind in FAILURES or event.kind is Kind.MIG_REPAIR:
        return event
    return replace(event, policy=None, operation=None, insert_id=None, repaired_by=event.mig)
