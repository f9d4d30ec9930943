"""The loop of `watch`. It is safe to kill at any moment, because each round goes in this order:

1. Take what the feed has read and the fleet has listed, and run it through the flow.
2. Store, in one transaction, the changed records, the rows, the waiting messages and the place in the source.
3. Only then act outside: start sending, acknowledge to Pub/Sub, and write the rows.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pipeline import steps
from pipeline.clock import SourceClock
from pipeline.core.alerts.first_start import is_news
from pipeline.core.alerts.watchdog import Watchdog, WatchdogAlert
from pipeline.core.deliver.follow_ups import LostPage
from pipeline.core.deliver.health import delivery_health
from pipeline.core.deliver.records import NextAttempt, Queued, waiting
from pipeline.core.errors import InputError
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.events import Event
from pipeline.core.model.fleet import Fleet
from pipeline.core.model.incidents import Incident
from pipeline.core.model.messages import Delivery
from pipeline.core.model.provider import ProviderEvent
from pipeline.core.model.record import Record, stable_id
from pipeline.core.parse import entries
from pipeline.core.state.machine import Question, ReadUpTo
from pipeline.core.track.open_incidents import OpenIncident, OpenIncidents
from pipeline.core.track.tracker import GapStart
from pipeline.embedded.flow import Flow
from pipeline.embedded.stage import Round, Stage
from pipeline.embedded.watch.checkups import ALL_WELL, Health, health_of, is_all_well
from pipeline.embedded.watch.heartbeat import HeartbeatSender
from pipeline.embedded.watch.lost_state import find_lost_state
from pipeline.embedded.watch.metrics import Metrics
from pipeline.embedded.watch.output import Output
from pipeline.embedded.watch.progress import Progress
from pipeline.embedded.watch.pulse_writer import News
from pipeline.embedded.watch.sending import SendAfterCommit
from pipeline.embedded.watch.state import State
from pipeline.notify.channels.network import Transport, over_http
from pipeline.notify.sender import Sender
from pipeline.notify.wording.watchdog import probe_message, watchdog_messages
from pipeline.sources.config import SettingsWatcher
from pipeline.sources.feed import Feed, Position, Reading
from pipeline.tables.destination import DatasetId

_MAX_READINGS_IN_A_ROUND = 1000
_LONGEST_WAIT_SECONDS = 60
_JUMP_SECONDS = 90  # a round that comes this much later than planned means a sleep, or a new time
_FIRST_ANSWER_SECONDS = 20  # how long timers wait, at a start, for every source and listing to answer
_ONCE_SECONDS, _STOP_SECONDS = 40, 3  # the time left for sending, with --once and after a signal
_NEVER = datetime(1970, 1, 1, tzinfo=UTC)
_UNPROVED = "No heartbeat comes through the log sink, so a quiet subscription is not proved to work."


@dataclass(frozen=True)
class Outside:
    """All that `watch` deals with but its folder. A test can bring its own, on simulated time."""

    clock: SourceClock
    feed: Feed
    fleet: Fleet
    settings: SettingsWatcher
    transport: Transport = over_http


class Watch:
    def __init__(self, outside: Outside, state: State, out: Path, dataset: DatasetId | None = None) -> None:
        clock, feed = outside.clock, outside.feed
        self._clock, self._feed, self._fleet = clock, feed, outside.fleet
        self._settings, self._state = outside.settings, state
        self._rules, now = self._settings.current.config.rules, clock.now()
        self._inbox: deque[Reading] = deque()
        self._nudged, self._stopping = clock.flag(), False
        self._began, self._last_round, self._list_at = clock.monotonic(), now, _NEVER
        self._listed: dict[str, datetime] = {}
        self._sending = SendAfterCommit(
            Sender(self._settings, clock=clock, transport=outside.transport), self._nudge
        )
        self._flow = Flow(
            self._rules, self._settings, ask=self._ask, send=self._sending.answer, success=Delivery.SENT
        )
        self._watchdog = Stage(Watchdog(self._rules.timing), self._ask)
        self._open = Stage(OpenIncidents(), self._ask)
        self._stages = (*self._flow.stages, self._watchdog, self._open)
        positions, self._found = state.load(self._stages), list[Record]()
        if state.is_new and (lost := find_lost_state(out, now)):
            self._found = [lost.letter, *lost.pages]
            if lost.since and feed.is_archive and now - lost.since > self._rules.timing.late_limit / 2:
                positions = dict.fromkeys(feed.sources, Position(now, lost.since, lost.since))
        self._lost_alerts = {each.ending.alert_id for each in self._found if isinstance(each, LostPage)}
        self.progress = Progress(feed, positions, now, self._rules.timing.blind_after)
        self.metrics = Metrics(self._flow, self._open, self.progress, self._settings, clock)
        self.health = Health([], "starting", ())
        self._output = Output(out, state, dataset, feed.every, clock, self._nudge)
        self._heartbeat = HeartbeatSender(clock, outside.transport)

    @property
    def has_read_all(self) -> bool:
        return self.progress.all_have_answered and self._fleet.has_tried_all()

    def run(self, after_round: Callable[[], None] = lambda: None) -> None:
        """Until `stop`."""
        self._feed.start(dict(self.progress.positions), self._take)
        ready = False
        while not self._stopping:
            readings = self._wait()
            was_ready, ready = ready, self._is_ready(self.progress.all_have_answered)
            self.round(
                readings,
                wake=ready,
                caught_up=ready
                and not was_ready
                and self._feed.is_archive
                and self.progress.all_have_answered,
            )
            after_round()
        self._finish(_STOP_SECONDS)

    def run_once(self) -> bool:
        """Catches up and sends what it can. Says whether every source was read, and every receiver works."""
        self._feed.start(dict(self.progress.positions), self._take)
        ready = False
        while not (ready or self._stopping):
            readings = self._wait()
            ready = self.progress.finished and self._is_ready(answered=True)
            self.round(readings, wake=ready, caught_up=ready)
        self._finish(_ONCE_SECONDS)
        return ready and not (self.progress.errors or self.health.blocked or self.metrics.broken_receivers)

    def stop(self) -> None:
        """It closes no incident: the next start goes on from the state file."""
        self._stopping = True
        self._nudge()

    def round(
        self, readings: Sequence[Reading], *, wake: bool = True, caught_up: bool = False, ending: bool = False
    ) -> None:
        now, state = self._clock.now(), self._state
        self._sending.forget_ended()
        with state.transaction():
            records = self._track(readings, now, wake=wake, caught_up=caught_up)
            records += self._deliver(now, wake=wake)
            self._open.run(records, Round(now, now))
            coverage = self.progress.take_coverage(ending=ending)
            records += self._output.queue(records, coverage, now)
            state.save_changes(self._stages)
            state.save_positions(self.progress.take_unsaved(everything=ending or bool(records)))

        if not self._stopping:
            self._sending.start_asked()
        for reading in readings:
            if reading.acknowledge:
                reading.acknowledge()
        self._output.write(self._news(), now, upload=not self._stopping)
        for record in records:
            if isinstance(record, DeadLetter):
                steps.log_dead_letter(record)
        self.metrics.count_round(records, self.health.blocked)
        if not self.health.blocked and (heartbeat := self._settings.current.config.heartbeat):
            self._heartbeat.beat(heartbeat.url)

    def _track(
        self, readings: Sequence[Reading], now: datetime, *, wake: bool, caught_up: bool
    ) -> list[Record]:
        parsed = [each for reading in readings for each in self._parse(reading, now)]
        inputs = steps.add_policy(parsed, self._fleet, self._rules)
        if wake:
            inputs += steps.new_listings(self._fleet, self._rules, self._listed)
        if wake and now >= self._list_at:
            notices = steps.list_notices(self._fleet, self._rules, now)
            self._list_at = now + (steps.LIST_NOTICES_EVERY if self._fleet.has_tried_all() else timedelta())
            self._state.forget_broken_entries(now)
            inputs += notices
        # A project's first reading is its whole past week, so nothing need wait for more of that.
        caught_up = caught_up or any(each.history_since for each in readings)
        round, found, self._found = Round(now if wake else _NEVER, now, caught_up), self._found, []
        if not (inputs or found or caught_up or ((due := self._flow.next_wake()) and due <= round.until)):
            return []
        if found:
            found += self._flow.send(found, round)
        return found + self._flow.run(inputs, round, self._is_news if self._feed.is_archive else None)

    def _is_news(self, record: Record) -> bool:
        if not isinstance(record, Event | Incident):
            return True
        memory = self._open.memories.get("")
        was_open = record.id in self._lost_alerts or bool(memory and memory.get(OpenIncident, record.id))
        since = self.progress.watched_since(record.vm.project)
        return is_news(record, since, self._rules.timing, was_open=was_open)

    def _parse(self, reading: Reading, now: datetime) -> list[Record]:
        records: list[Record] = []
        for data in reading.entries:
            parsed = steps.parse_entry(data, "Cloud Logging" if self._feed.is_archive else "Pub/Sub", now)
            if isinstance(parsed, entries.Heartbeat) and parsed.sink and reading.published:
                self.progress.sinks.note(parsed.sink, reading.published)
            elif isinstance(parsed, Event | ProviderEvent) or (
                isinstance(parsed, DeadLetter) and self._state.is_newly_broken(stable_id(data), now)
            ):
                records.append(parsed)
        return records

    def _deliver(self, now: datetime, *, wake: bool) -> list[Record]:
        """Settles the attempts to send that have ended, and says if `watch` itself is in trouble."""
        flow, config = self._flow, self._settings.current.config
        records = (
            flow.send((), Round(now if wake else _NEVER, now, caught_up=True)) if self._sending.ended else []
        )
        outboxes = flow.outbox.memories
        delivery = delivery_health(
            outboxes, flow.backups.memories, config.receivers, now, config.timing.blind_after
        )
        self.metrics.broken_receivers = set(delivery.broken)
        source, skew = self.progress.checkup(now), self._clock.skew
        if not self._watchdog.drivers and is_all_well(source, self._fleet, delivery, skew):
            self.health = ALL_WELL
            return records
        self.health = health_of(source, self._fleet, delivery, skew, config, now)
        alerts = self._watchdog.run(self.health.checkups, Round(now, now))
        messages = [
            m for each in alerts if isinstance(each, WatchdogAlert) for m in watchdog_messages(each, config)
        ]
        idle = (name for name in delivery.broken if name in outboxes and not waiting(outboxes[name]))
        messages += [probe_message(name, delivery.broken[name].since, now) for name in idle]
        return records + alerts + (flow.send(messages, Round(_NEVER, now)) if messages else [])

    def _news(self) -> News:
        problems = (*self.health.problems, *self._settings.not_in_use)
        if self._heartbeat.error:
            problems += (f"The heartbeat fails: {self._heartbeat.error}",)
        caveats = (_UNPROVED,) * self.progress.path_is_unproved
        return News(dict(self.progress.errors), problems, caveats, self.metrics.vms_down)

    def _finish(self, seconds: float) -> None:
        """Lets what is under way end, within a bound. The rest waits in the state file for the next start."""
        self._feed.close()
        self.round([], wake=False, ending=True)
        began = self._clock.monotonic()
        while self._has_work() and self._clock.monotonic() - began < (
            _STOP_SECONDS if self._stopping else seconds
        ):
            self._clock.sleep(0.05)
            self.round([], wake=not self._stopping)

    def _has_work(self) -> bool:
        if self._sending.busy or self._heartbeat.busy or self._output.busy:
            return True
        # A message that only waits out its receiver's pace, or a first retry, is worth staying for.
        soon = self._clock.now() + timedelta(seconds=2.5)
        memories = (*self._flow.outbox.memories.values(), *self._flow.backups.memories.values())
        return not self._stopping and any(
            each.count(Queued) and each.get(NextAttempt) and each.wake_of(NextAttempt, "") < soon
            for each in memories
        )

    def _is_ready(self, answered: bool) -> bool:
        """Timers wait for the first answers, or they would judge by what was known before the stop."""
        waited = self._clock.monotonic() - self._began > _FIRST_ANSWER_SECONDS
        return waited or (answered and self._fleet.has_tried_all())

    def _wait(self) -> list[Reading]:
        """Until there is a reading or a nudge, or a record is due."""
        clock = self._clock
        seconds = min(_LONGEST_WAIT_SECONDS, self._rules.timing.blind_after.total_seconds() / 5)
        if not self._is_ready(self.progress.all_have_answered) or self._list_at is _NEVER:
            seconds = 0.1
        elif wake := self._flow.next_wake():
            seconds = min(seconds, max((wake - clock.now()).total_seconds(), 0.05))
        if 0 < (until_beat := self._heartbeat.seconds_until_due) < seconds:
            seconds = until_beat + 0.001
        if not self._inbox:
            self._nudged.wait(seconds)
        self._nudged.clear()
        readings = [self._inbox.popleft() for _ in range(min(len(self._inbox), _MAX_READINGS_IN_A_ROUND))]
        now, last, self._last_round = clock.now(), self._last_round, clock.now()
        if not -_JUMP_SECONDS < (now - last).total_seconds() < seconds + _JUMP_SECONDS:
            self.progress.resume(now)
            self._list_at = min(self._list_at, now)
        for reading in readings:
            self.progress.note(reading, now)
        # On the very first start, exit if every source denies access: someone is there to fix it.
        if self.progress.all_refuse_a_first_start:
            name, error = next(iter(self.progress.errors.items()))
            raise InputError(f"cannot read {name}: {error}")
        return readings

    def _take(self, reading: Reading) -> None:
        self._inbox.append(reading)
        self._nudge()

    def _nudge(self) -> None:
        self._nudged.set()

    def _ask(self, question: Question) -> Any:
        if isinstance(question, ReadUpTo):
            return self.progress.read_up_to(question.project)
        if isinstance(question, GapStart):
            return self.progress.gap_start
        return steps.ask_fleet(self._fleet, self._rules, question)
