"""The loop of `watch`. It is safe to kill at any moment, because each round goes in this order:

1. Take what the feed has read, and run it through the host.
2. Store, in one transaction, the changed records, the rows, the waiting messages and the place in the source.
3. Only then act outside: start sending, acknowledge to Pub/Sub, and write the rows.
"""

import queue
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pipeline import steps
from pipeline.core.alerts.first_start import is_news
from pipeline.core.alerts.watchdog import Watchdog, WatchdogAlert
from pipeline.core.deliver.outbox import NextAttempt, Queued
from pipeline.core.errors import InputError
from pipeline.core.model.coverage import Coverage
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.events import Event
from pipeline.core.model.fleet import Fleet
from pipeline.core.model.incidents import Incident
from pipeline.core.model.messages import Delivery
from pipeline.core.model.record import Record, stable_id
from pipeline.core.parse import entries
from pipeline.core.state.machine import Question, ReadUpTo
from pipeline.core.track.open_incidents import OpenIncident, OpenIncidents
from pipeline.embedded.flow import Flow
from pipeline.embedded.stage import Round, Stage
from pipeline.embedded.watch.heartbeat import HeartbeatSender
from pipeline.embedded.watch.metrics import Metrics
from pipeline.embedded.watch.progress import Progress
from pipeline.embedded.watch.rows import FolderWriter, Uploader
from pipeline.embedded.watch.sending import SendAfterCommit
from pipeline.embedded.watch.state import State
from pipeline.notify.sender import Sender
from pipeline.notify.wording.watchdog import watchdog_messages
from pipeline.sources.config import SettingsWatcher
from pipeline.sources.feed import Feed, Reading
from pipeline.tables.destination import DatasetId

_MAX_READINGS_IN_A_ROUND = 1000
_LONGEST_WAIT_SECONDS = 5.0
_FIRST_ANSWER = timedelta(seconds=20)  # how long timers wait, at a start, for every source to answer
_ONCE_SECONDS, _STOP_SECONDS = 40, 3  # the time left for sending, with --once and after a signal
_NEVER = datetime(1970, 1, 1, tzinfo=UTC)


class Watch:
    def __init__(
        self,
        feed: Feed,
        fleet: Fleet,
        settings: SettingsWatcher,
        state: State,
        out: Path,
        dataset: DatasetId | None,
    ) -> None:
        self._feed, self._fleet, self._settings, self._state = feed, fleet, settings, state
        self._rules, self._started = settings.current.config.rules, datetime.now(UTC)
        self._inbox: queue.SimpleQueue[Reading | None] = queue.SimpleQueue()
        self._stopping, self._list_at = False, _NEVER
        self._sending = SendAfterCommit(Sender(settings), self._nudge)
        self._flow = Flow(
            self._rules, settings, ask=self._ask, send=self._sending.answer, success=Delivery.SENT
        )
        self._watchdog = Stage(Watchdog(self._rules.timing), self._ask)
        self._open = Stage(OpenIncidents(), self._ask)
        self._stages = (*self._flow.stages, self._watchdog, self._open)
        self.progress = Progress(feed, state.load(self._stages), self._started)
        self.metrics = Metrics(self._open.driver("").memory, self.progress)
        self._folder, self._heartbeat = FolderWriter(out, state), HeartbeatSender()
        self._uploader = Uploader(dataset, state, self._nudge) if dataset else None

    def run(self, on_first_read: Callable[[], None]) -> None:
        """Until `stop`. A first start that no source lets in ends at once, since its user is looking on."""
        self._feed.start(self.progress.positions, self._inbox.put)
        refusals: dict[str, Reading] = {}
        has_read = False
        while not self._stopping:
            readings = self._wait(_LONGEST_WAIT_SECONDS)
            if self.progress.never_read:
                refusals |= {name: each for each in readings if each.needs_person for name in each.sources}
                if len(refusals) == len(self._feed.sources):
                    name, first = next(iter(refusals.items()))
                    raise InputError(f"cannot read {name}: {first.fault}")
            if not has_read and (has_read := any(not each.fault for each in readings)):
                on_first_read()
            self._note(readings)
            answered = self.progress.all_have_answered or datetime.now(UTC) - self._started > _FIRST_ANSWER
            self.round(readings, wake=answered)
        self._finish(_STOP_SECONDS)

    def run_once(self) -> bool:
        """Catches up and sends what it can. Says whether every source was read."""
        self._feed.start(self.progress.positions, self._inbox.put)
        while not (self.progress.all_have_answered or self._stopping):
            readings = self._wait(_LONGEST_WAIT_SECONDS)
            self._note(readings)
            answered = self.progress.all_have_answered
            self.round(readings, wake=answered, caught_up=answered)
        self._finish(_ONCE_SECONDS)
        return self.progress.all_have_answered and not self.progress.faults

    def stop(self) -> None:
        """Safe in a signal handler. It closes no incident: the next start goes on from the state file."""
        self._stopping = True
        self._nudge()

    def round(
        self, readings: Sequence[Reading], *, wake: bool = True, caught_up: bool = False, ending: bool = False
    ) -> None:
        now, state = datetime.now(UTC), self._state
        self._sending.forget_ended()
        with state.transaction():
            records = self._track(readings, now, wake=wake, caught_up=caught_up)
            records += self._deliver(now)
            records += self.progress.take_coverage(ending=ending)
            records += self._uploader.settle() if self._uploader else ()
            self._open.run(records, Round(now, now))
            tables = steps.make_rows(records, now)
            state.save_changes(self._stages)
            state.save_positions(self.progress.take_unsaved())
            self._folder.queue(tables)
            if self._uploader:
                self._uploader.queue(tables)

        if not self._stopping:
            self._sending.start_asked()
        for reading in readings:
            if reading.acknowledge:
                reading.acknowledge()
        self._folder.flush()
        if self._uploader and not self._stopping:
            self._uploader.start_next()
        self._report(records, now)

    def _track(
        self, readings: Sequence[Reading], now: datetime, *, wake: bool, caught_up: bool
    ) -> list[Record]:
        inputs = [each for reading in readings for each in self._parse(reading, now)]
        events = steps.add_policy(
            (each for each in inputs if isinstance(each, Event)), self._fleet, self._rules
        )
        if wake and now >= self._list_at:
            notices = steps.list_notices(self._fleet, self._rules, now)
            # An empty answer may only mean that the fleet's first listing is still under way.
            self._list_at = now + (steps.LIST_NOTICES_EVERY if notices else timedelta(minutes=1))
            self._state.forget_broken_entries(now)
            events += notices
        # A project's first reading is its whole past week, so nothing need wait for more of that.
        caught_up = caught_up or any(each.history_since for each in readings)
        outputs = self._flow.run(events, Round(now if wake else _NEVER, now, caught_up), self._is_news)
        return [each for each in inputs if not isinstance(each, Event)] + outputs

    def _is_news(self, record: Record) -> bool:
        if isinstance(record, Event | Incident) and (
            position := self.progress.positions.get(record.vm.project)
        ):
            was_open = self._open.driver("").memory.get(OpenIncident, record.id) is not None
            return is_news(record, position.watched_since, self._rules.timing, was_open=was_open)
        return True

    def _parse(self, reading: Reading, now: datetime) -> list[Record]:
        records: list[Record] = []
        for data in reading.entries:
            parsed = steps.parse_entry(data, "Cloud Logging" if self._feed.is_archive else "Pub/Sub", now)
            if isinstance(parsed, entries.Heartbeat) and parsed.counts and reading.published:
                records.append(Coverage(reading.published - timedelta(minutes=1), reading.published, "watch"))
            elif isinstance(parsed, Event) or (
                isinstance(parsed, DeadLetter) and self._state.is_newly_broken(stable_id(data), now)
            ):
                records.append(parsed)
        return records

    def _deliver(self, now: datetime) -> list[Record]:
        """Says if we are blind, and settles the attempts to send that have ended."""
        alerts, config = (
            self._watchdog.run([self.progress.states()], Round(now, now)),
            self._settings.current.config,
        )
        messages = [
            m for each in alerts if isinstance(each, WatchdogAlert) for m in watchdog_messages(each, config)
        ]
        return alerts + self._flow.outbox.run(messages, Round(now, now, caught_up=True))

    def _report(self, records: list[Record], now: datetime) -> None:
        for record in records:
            if isinstance(record, DeadLetter):
                steps.log_dead_letter(record)
        can_see = self.progress.can_see(now, self._rules.timing.blind_after)
        self.metrics.count_round(records, can_see=can_see)
        if can_see and (heartbeat := self._settings.current.config.heartbeat):
            self._heartbeat.beat(heartbeat.url)

    def _finish(self, seconds: float) -> None:
        """Lets what is under way end, within a bound. The rest waits in the state file for the next start."""
        self._feed.close()
        self.round([], wake=False, ending=True)
        began = time.monotonic()
        while self._has_work() and time.monotonic() - began < (_STOP_SECONDS if self._stopping else seconds):
            time.sleep(0.05)
            self.round([], wake=False)

    def _has_work(self) -> bool:
        if self._sending.busy or self._heartbeat.busy or (self._uploader and self._uploader.busy):
            return True
        # A message that only waits out its receiver's pace, or a first retry, is worth staying for.
        soon = datetime.now(UTC) + timedelta(seconds=2.5)
        memories = (driver.memory for driver in self._flow.outbox.drivers.values())
        return not self._stopping and any(
            each.count(Queued) and each.get(NextAttempt) and each.wake_of(NextAttempt, "") < soon
            for each in memories
        )

    def _wait(self, longest: float) -> list[Reading]:
        """Until there is a reading or a nudge, or a record is due."""
        if wake := self._flow.next_wake():
            longest = min(longest, max((wake - datetime.now(UTC)).total_seconds(), 0.05))
        taken: list[Reading | None] = []
        try:
            taken.append(self._inbox.get(timeout=longest))
            while len(taken) < _MAX_READINGS_IN_A_ROUND:
                taken.append(self._inbox.get_nowait())
        except queue.Empty:
            pass
        return [each for each in taken if each]

    def _note(self, readings: Sequence[Reading]) -> None:
        for reading in readings:
            self.progress.note(reading)

    def _nudge(self) -> None:
        self._inbox.put(None)

    def _ask(self, question: Question) -> Any:
        if isinstance(question, ReadUpTo):
            return self.progress.read_up_to(question.project)
        return steps.ask_fleet(self._fleet, self._rules, question)
