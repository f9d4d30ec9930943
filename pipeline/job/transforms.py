"""The stateless steps of `pipeline.steps`, each wrapped for Beam."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import apache_beam as beam

from pipeline import steps
from pipeline.core.config.schema import Rules
from pipeline.core.deliver.records import Delivered
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.events import Event
from pipeline.core.model.fleet import Fleet
from pipeline.core.parse.entries import Heartbeat, Ignored
from pipeline.core.track.sink_heartbeats import Beat
from pipeline.job.batches import Batch, count, emit
from pipeline.job.clock import JobClock, as_datetime
from pipeline.job.per_process import PerProcess
from pipeline.sources.config import SettingsWatcher
from pipeline.tables.schema import TABLES

HEARTBEATS = "coverage"  # the output keeps its name, for the update of a running job

log = logging.getLogger(__name__)


class ParseEntries(beam.DoFn):
    """An entry in; its event, heartbeat or dead letter out."""

    def __init__(self, clock: JobClock) -> None:
        self._clock = clock

    def process(self, data: bytes, timestamp: Any = beam.DoFn.TimestampParam) -> Iterator[Any]:
        parsed = steps.parse_entry(data, "Pub/Sub", self._clock.now(timestamp))
        if not isinstance(parsed, Heartbeat):
            count("entries")
            if isinstance(parsed, Ignored):
                count("ignored")
            else:
                yield from emit("parse", [parsed])
        elif parsed.sink:
            log.info("hostwatch sink heartbeat: %s", parsed.sink)  # watchdogs count both lines
            yield beam.pvalue.TaggedOutput(HEARTBEATS, [Beat(as_datetime(timestamp), parsed.sink)])
        elif parsed.counts:
            count("heartbeats")
            log.info("hostwatch heartbeat")
            yield beam.pvalue.TaggedOutput(HEARTBEATS, [Beat(as_datetime(timestamp))])


class _UsesFleet(beam.DoFn):
    """Making the fleet starts its first listing, so that is under way before the first entry comes."""

    def __init__(self, fleet: PerProcess[Fleet], rules: Rules) -> None:
        self._fleet, self._rules = fleet, rules

    def setup(self) -> None:
        self._fleet.acquire()

    def teardown(self) -> None:
        self._fleet.release()


class AddPolicy(_UsesFleet):
    def process(self, events: Batch) -> Iterator[Any]:
        enriched = steps.add_policy(events, self._fleet.get(), self._rules)
        count("policy_unknown", sum(isinstance(each, Event) and each.policy is None for each in enriched))
        return emit("policy", enriched)


@dataclass
class _LastListed:
    notices_at: datetime | None = None
    listings: dict[str, datetime] = field(default_factory=dict)
    reported: dict[str, datetime] = field(default_factory=dict)


class ListFleet(_UsesFleet):
    """At a direct heartbeat, passes on the fleet's new listings, and the notices on its instances."""

    def __init__(self, fleet: PerProcess[Fleet], rules: Rules) -> None:
        super().__init__(fleet, rules)
        self._last = PerProcess(_LastListed)

    def default_label(self) -> str:
        return "ListNotices"  # an update of a running job matches its steps by label

    def process(self, beats: Batch) -> Iterator[Any]:
        if beats[-1].sink:
            return
        last, heartbeat = self._last.get(), beats[-1].published
        # A listing that is lost with a failed bundle is made good by the next.
        yield from emit("list", steps.new_listings(self._fleet.get(), self._rules, last.listings))
        yield from emit(
            "list", steps.unlisted_letters(self._fleet.get(), self._rules, heartbeat, last.reported)
        )
        # A bundle that is retried brings the heartbeat of the last notices again, and must list them again.
        if last.notices_at and last.notices_at < heartbeat < last.notices_at + steps.LIST_NOTICES_EVERY:
            return
        notices = steps.list_notices(self._fleet.get(), self._rules, heartbeat)
        # An empty answer may only mean that the fleet's first listing is still under way.
        last.notices_at = heartbeat if notices else None
        yield from emit("list", notices)


class RouteAlerts(beam.DoFn):
    """Batches of alerts in; batches of worded messages, one for each receiver, out."""

    def __init__(self, settings: PerProcess[SettingsWatcher]) -> None:
        self._settings = settings

    def process(self, alerts: Batch) -> Iterator[Any]:
        return emit("route", steps.route_alerts(alerts, self._settings.get()))


class MakeRows(beam.PTransform):
    """Batches of any step's records in; batches of rows, by table, out."""

    def __init__(self, clock: JobClock) -> None:
        super().__init__()
        self._clock = clock

    def expand(self, records: Any) -> Any:
        gathered = records | "Gather" >> beam.Flatten()
        rows = gathered | "Sort by table" >> beam.ParDo(_Rows(self._clock)).with_outputs(*TABLES)
        return {table: rows[table] for table in TABLES}


class _Rows(beam.DoFn):
    def __init__(self, clock: JobClock) -> None:
        self._clock = clock

    def process(self, batch: Batch, timestamp: Any = beam.DoFn.TimestampParam) -> Iterator[Any]:
        for record in batch:
            if isinstance(record, Delivered):
                count(f"alerts_{record.delivery}")
            elif isinstance(record, DeadLetter):
                count("dead_letters")
                steps.log_dead_letter(record)
        for table, rows in steps.make_rows(batch, self._clock.now(timestamp)).items():
            yield beam.pvalue.TaggedOutput(table, rows)
