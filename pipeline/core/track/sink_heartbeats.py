"""Follows the heartbeats that Terraform sends through each log sink, once a minute.

They take the path that a host event takes, so they are the only evidence that a quiet subscription works.
"""

from datetime import datetime, timedelta
from typing import Any, ClassVar

from msgspec.structs import replace

from pipeline.core.model.coverage import Coverage
from pipeline.core.model.record import Record
from pipeline.core.state.machine import BACKSTOP, Machine, Steps
from pipeline.core.state.memory import Memory

HEARTBEAT_EVERY = timedelta(minutes=1)
MAX_GAP = timedelta(minutes=3)  # one or two may be late or missing, with no entry lost
_FORGET_AFTER = timedelta(days=1)  # a sink that is silent while others beat may have been removed on purpose


class SinkHeartbeats:
    def __init__(self, last: dict[str, datetime]) -> None:
        self.last = dict(last)  # by the project, folder or organization that the sink is in
        self._waiting: list[tuple[datetime, str]] = []
        self._spans: list[Coverage] = []

    def note(self, sink: str, published: datetime) -> None:
        self._waiting.append((published, sink))

    def caught_up(self) -> None:
        """A backlog comes in any order, so its heartbeats are looked at only once it has ended."""
        waiting, self._waiting = sorted(self._waiting), []
        for time, sink in waiting:
            before = min(self.last.values(), default=time)
            self.last = {name: at for name, at in self.last.items() if time - at < _FORGET_AFTER}
            self.last[sink] = max(time, self.last.get(sink, time))
            proved = min(self.last.values())
            if before < proved and time - before <= MAX_GAP:
                if self._spans and self._spans[-1].end == before:
                    before = self._spans.pop().start
                self._spans.append(Coverage(before, proved, "watch"))

    def take_coverage(self) -> list[Coverage]:
        """The time for which every sink was beating."""
        spans, self._spans = self._spans, []
        return spans

    def last_for(self, project: str) -> datetime | None:
        return self.last.get(f"projects/{project}") or max(self.last.values(), default=None)


class Beat(Record, frozen=True):
    """A heartbeat. One with no `sink` was published straight to the topic."""

    stored_as = "Beat"

    published: datetime
    sink: str | None = None


class LastBeats(Record, frozen=True):
    stored_as = "LastBeats"

    by_sink: dict[str, datetime]


class SinkCoverage(Machine):
    """Gives the job's coverage, a span at each direct heartbeat. With no sinks, that is all the evidence."""

    name: ClassVar[str] = "coverage"
    inputs: ClassVar[Any] = Beat
    stores: ClassVar[tuple[type[Record], ...]] = (Beat, LastBeats)

    def key(self, item: Beat) -> str:
        return ""

    def arrival(self, item: Beat) -> tuple[datetime, Any]:
        raise NotImplementedError("a replay has no heartbeats")

    def receive(self, memory: Memory, item: Beat, now: datetime) -> Steps:
        name = f"{item.published.isoformat()} {item.sink}"
        if item.sink:
            memory.put(name, item, now + _FORGET_AFTER, parent="sinks")
        elif memory.get(LastBeats) or memory.count(Beat, "sinks"):
            memory.put(name, item, item.published)  # it wakes once all that came before it has been read
        else:
            yield Coverage(item.published - HEARTBEAT_EVERY, item.published, "run")

    def wake(self, memory: Memory, name: str, record: Record, now: datetime) -> Steps:
        if isinstance(record, Beat) and not record.sink:
            sinks = SinkHeartbeats((memory.get(LastBeats) or LastBeats({})).by_sink)
            for each, beat in memory.all(Beat, "sinks"):
                if beat.sink and beat.published <= record.published:
                    sinks.note(beat.sink, beat.published)
                    memory.drop(Beat, each)
            sinks.caught_up()
            memory.put("", LastBeats(sinks.last), now + BACKSTOP)
            yield from (replace(span, source="run") for span in sinks.take_coverage())
