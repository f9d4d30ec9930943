"""Runs input that ends through the embedded runner, on the input's own clock: `replay` and `backfill`."""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from pipeline import steps
from pipeline.core.alerts.health import GroupHealth, RunningMembers
from pipeline.core.config.schema import Timing
from pipeline.core.model.coverage import Coverage
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.events import Event
from pipeline.core.model.fleet import Fleet
from pipeline.core.model.incidents import Incident
from pipeline.core.model.messages import Delivery
from pipeline.core.model.provider import ProviderEvent
from pipeline.core.model.record import Record
from pipeline.core.parse.entries import Ignored
from pipeline.core.state.driver import Answer
from pipeline.core.state.machine import INSTANT, Question
from pipeline.core.times import period_of
from pipeline.core.track.tracker import Repeat
from pipeline.core.track.windows import ZoneWindow
from pipeline.embedded.flow import Flow
from pipeline.embedded.second_process import Consumer, second_process
from pipeline.embedded.stage import Round
from pipeline.notify.sender import DryRun
from pipeline.sources.config import Settings, SettingsWatcher
from pipeline.sources.files.exports import Chunk

Keep = Callable[[list[Record]], None]

_EVENTS_PER_ROUND = 2000
_MIN_ROUNDS_FOR_SECOND_PROCESS = 20  # fewer do not repay its start
# Named as the job's counters are.
_COUNTERS = {Event: "track_event", Repeat: "track_repeat", DeadLetter: "dead_letters"}
# No later step reads these, so they are not sent to the second process, which has more to do.
_ONLY_ROWS = frozenset({Incident, ZoneWindow, GroupHealth})
_time = attrgetter("time")


@dataclass
class Replay:
    """`read` each source, then `run`. Both hand their records to `keep`, and count them in `counters`."""

    fleet: Fleet
    settings: Settings
    keep: Keep
    until: datetime | None = None  # None: the newest entry's time
    use_second_process: bool = False  # if the input is large; `keep` is then pickled, and called there too
    counters: Counter[str] = field(default_factory=Counter)
    spans: list[Coverage] = field(default_factory=list)  # from each source's oldest entry to its newest
    _events: list[Event] = field(default_factory=list)
    _reports: list[ProviderEvent] = field(default_factory=list)  # Google's own, which mark no time as read

    def read(self, chunks: Iterable[Chunk]) -> None:
        """Holds the events back, since an export may be in any order."""
        now, until = datetime.now(UTC), self.until
        extremes, projects = list[datetime](), set[str]()
        for chunk in chunks:
            events, letters, times, heartbeats, later = [], list[Record](), [], 0, 0
            reports: list[ProviderEvent] = []
            for data, position in zip(chunk.entries, chunk.positions, strict=True):
                parsed = steps.parse_entry(data, chunk.source, now)
                # `type` is quicker here than `isinstance`, which is slow to say no about a Struct.
                if type(parsed) is Event or type(parsed) is Ignored:
                    if until and parsed.time and parsed.time > until:
                        later += 1
                    elif parsed.time:
                        times.append(parsed.time)
                        if type(parsed) is Event:
                            events.append(parsed)
                elif isinstance(parsed, ProviderEvent):
                    reports.append(parsed)
                elif isinstance(parsed, DeadLetter):
                    letters.append(replace(parsed, source=f"{chunk.source}:{position}"))
                else:
                    heartbeats += 1
            if until and later:
                times.append(until)  # the export reaches at least this far
            extremes += (min(times), max(times)) if times else ()
            projects.update(event.vm.project for event in events)
            entries = len(chunk.entries) - heartbeats
            ignored = entries - len(events) - len(letters) - len(reports) - later
            self.counters.update(
                entries=entries, ignored=ignored, after_until=later, parse_deadletter=len(letters)
            )
            self._events += events
            self._reports += [each for each in reports if not (until and each.time > until)]
            self.counters["dead_letters"] += len(letters)
            self.keep(letters)
        if extremes:
            self.spans.append(Coverage(min(extremes), max(extremes), "replay", frozenset(projects)))

    def run(self, *, flush: bool) -> None:
        """With `flush`, the messages that only wait for their turn go out at the end."""
        times = [*(span.end for span in self.spans), *(each.time for each in self._reports)]
        newest = max(times, default=self.until)
        if newest is None:
            return
        rules = self.settings.config.rules
        # The inventory's notices are taken to be known as of the newest entry.
        listed = [each for each in steps.list_notices(self.fleet, rules, newest) if isinstance(each, Event)]
        self.counters["listed"] = len(listed)
        rounds, self._events = _rounds(self._events + listed, rules.timing), []
        flow, last = _dry_flow(self.settings, self._ask), Round(self.until or newest, flush=flush)
        finisher = partial(_finisher, self.settings, self.keep)
        apart = self.use_second_process and len(rounds) >= _MIN_ROUNDS_FOR_SECOND_PROCESS
        with (
            second_process(finisher, self.counters)
            if apart
            else nullcontext(finisher(self.counters)) as finish
        ):
            while rounds:
                # Policies are added only now, and each round is let go once it has run, to save memory.
                events, next_time = rounds.popleft()
                round = Round(next_time - INSTANT) if next_time else last
                reports = [each for each in self._reports if each.time <= round.until]
                self._reports = [each for each in self._reports if each.time > round.until]
                tracked, _ = flow.track([*steps.add_policy(events, self.fleet, rules), *reports], round)
                self.keep([each for each in tracked if type(each) in _ONLY_ROWS])
                finish([each for each in tracked if type(each) not in _ONLY_ROWS], round)
                flow.forget_changes()

    def _ask(self, question: Question) -> Any:
        """Looking at a VM now says nothing about the past, so only a group's members are told."""
        rules = self.settings.config.rules
        return steps.ask_fleet(self.fleet, rules, question) if isinstance(question, RunningMembers) else None


def _dry_flow(settings: Settings, ask: Answer = lambda _: None) -> Flow:
    return Flow(
        settings.config.rules,
        SettingsWatcher(settings, reload=False),
        ask=ask,
        send=DryRun().answer,
        success=Delivery.DRY_RUN,
    )


def _finisher(settings: Settings, keep: Keep, counters: Counter[str]) -> Consumer:
    """The rest of each round: it raises and words the alerts, and keeps the records."""
    flow = _dry_flow(settings)

    def finish(records: list[Record], round: Round) -> None:
        records += flow.finish(records, round, news=records)
        flow.forget_changes()
        kinds = Counter(map(type, records))
        counters.update({name: kinds[kind] for kind, name in _COUNTERS.items()})
        keep(records)

    return finish


def _rounds(events: list[Event], timing: Timing) -> deque[tuple[list[Event], datetime | None]]:
    """Each round's events, and when the next round starts. No zone window is split, so each gets one row."""
    events.sort(key=_time)
    rounds, start = deque[tuple[list[Event], datetime | None]](), 0
    while start + _EVENTS_PER_ROUND < len(events):
        boundary = period_of(events[start + _EVENTS_PER_ROUND].time, timing.window)[1]
        end = bisect_left(events, boundary, start, key=_time)
        if end == len(events):
            break
        rounds.append((events[start:end], boundary))
        start = end
    rounds.append((events[start:], None))
    return rounds
