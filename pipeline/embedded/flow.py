"""The whole flow in one process: the same steps and machines as `job/graph.py`, called in rounds."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from pipeline import steps
from pipeline.core.alerts.groups import GroupAlerts
from pipeline.core.alerts.inputs import GroupListing, OldNews
from pipeline.core.alerts.machines import ZoneAlerts
from pipeline.core.config.schema import Rules
from pipeline.core.deliver.follow_ups import FollowUps
from pipeline.core.deliver.outbox import BackupOutbox, Outbox
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.events import Event
from pipeline.core.model.incidents import Incident
from pipeline.core.model.messages import Delivery
from pipeline.core.model.provider import ProviderEvent
from pipeline.core.model.record import Record
from pipeline.core.state.driver import Answer
from pipeline.core.state.machine import Question
from pipeline.core.track.tracker import Tracker
from pipeline.core.track.windows import WindowTotals, count_per_zone
from pipeline.embedded.stage import Round, Stage
from pipeline.notify.wording.provider import with_reports
from pipeline.sources.config import SettingsWatcher


class Flow:
    def __init__(
        self, rules: Rules, settings: SettingsWatcher, *, ask: Answer, send: Answer, success: Delivery
    ) -> None:
        """`ask` answers questions about VMs and the source, and `send` those of the outbox."""
        self._rules, self._settings = rules, settings
        self.tracker = Stage(Tracker(rules), ask)
        self.windows = Stage(WindowTotals(rules.timing), ask)

        def ask_either(question: Question) -> Any:
            return steps.ask_settings(settings, question) or ask(question)

        self.groups = Stage(GroupAlerts(rules), ask_either)
        self.zones = Stage(ZoneAlerts(rules), ask_either)
        self.follow_ups = Stage(FollowUps(with_reports), ask)
        self.outbox = Stage(Outbox(rules.timing, success), send)
        self.backups = Stage(BackupOutbox(rules.timing, success), send)
        self.stages = (
            self.tracker,
            self.windows,
            self.groups,
            self.zones,
            self.follow_ups,
            self.outbox,
            self.backups,
        )

    def run(
        self, events: Sequence[Record], round: Round, announce: Callable[[Record], bool] | None = None
    ) -> list[Record]:
        """Takes events with their policy, listings and dead letters. Gives every step's outputs.

        With `announce`, only the tracked records that it accepts can lead to an alert. All become rows.
        """
        tracked, news = self.track(events, round, announce)
        return tracked + self.finish(tracked, round, news)

    def track(
        self, events: Sequence[Record], round: Round, announce: Callable[[Record], bool] | None = None
    ) -> tuple[list[Record], list[Record]]:
        """The first half of `run`: VMs, groups and windows. Gives its outputs, and those that are news."""
        tracked = self.tracker.run(events, round)
        news = list(filter(announce, tracked)) if announce else tracked
        old = (
            [OldNews(each) for each in tracked if isinstance(each, Event | Incident) and not announce(each)]
            if announce
            else []
        )
        listed = [each for each in events if type(each) is GroupListing]
        grouped = self.groups.run([*old, *news, *listed], round)
        windows = self.windows.run(count_per_zone(tracked, self._rules.timing.window), round)
        others = (each for each in events if type(each) is DeadLetter or type(each) is ProviderEvent)
        return [*others, *tracked, *grouped, *windows], [*news, *grouped]

    def finish(self, tracked: Sequence[Record], round: Round, news: Sequence[Record]) -> list[Record]:
        """The second half of `run`. The first needs nothing from it, so another process can run it."""
        watched = self.zones.run(news, round)
        return watched + self.deliver([*tracked, *watched], round)

    def deliver(self, records: Sequence[Record], round: Round) -> list[Record]:
        """Routes, words and sends the alerts among `records`."""
        routed = list(steps.route_alerts(records, self._settings))
        return routed + self.send(routed + [each for each in records if type(each) is ProviderEvent], round)

    def send(self, messages: Sequence[Record], round: Round) -> list[Record]:
        followed = self.follow_ups.run(messages, round)
        delivered = self.outbox.run(followed, round)
        return followed + delivered + self.backups.run(delivered, round)

    def forget_changes(self) -> None:
        """For a caller that stores nothing."""
        for stage in self.stages:
            for _, driver in stage.take_touched():
                driver.memory.forget_changes()

    def next_wake(self) -> datetime | None:
        return min(filter(None, (stage.next_wake() for stage in self.stages)), default=None)
