"""Plays entries through a runner, so that a test reads as a timeline.

`replay` and `live` run the embedded flow, on the input's clock and on a scripted wall clock. `stream` runs
the Beam graph, and is a thousand times slower. tests/job/test_both_runners.py holds them to the same rows.
"""

import json
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from pipeline import steps
from pipeline.core.config.reader import parse_config
from pipeline.core.model.events import Event, Vm
from pipeline.core.model.fleet import ListedVm, Listing
from pipeline.core.model.messages import Delivery
from pipeline.core.model.provider import ProviderEvent
from pipeline.core.state.machine import INSTANT, ReadUpTo
from pipeline.embedded.flow import Flow
from pipeline.embedded.replay import Replay
from pipeline.embedded.stage import Round
from pipeline.notify.sender import DryRun
from pipeline.notify.wording.templating import Templates
from pipeline.simulation import entries as simulated
from pipeline.sources.config import Settings, SettingsWatcher
from pipeline.sources.files.exports import Chunk
from pipeline.sources.fleet.instances import parse_group, parse_instance
from pipeline.sources.fleet.inventory import Inventory
from pipeline.tables import folder
from pipeline.tables.schema import TABLES
from tests.support.instances import PROJECT, ZONE, vm_id
from tests.support.schemas import check_row

T = datetime(2026, 3, 3, 3, 0, tzinfo=UTC)
MINUTE, HOUR, DAY = 60, 3600, 86_400
TEMPLATES = Templates({})


def at(seconds):
    return T + timedelta(seconds=seconds)


def seconds(timestamp):
    """A row's time, as seconds after T."""
    return timestamp and (datetime.fromisoformat(timestamp) - T).total_seconds()


def vm(name, *, id="usual", zone=ZONE, project=PROJECT):
    return Vm(project, zone, name, vm_id(name) if id == "usual" else id)


def real(entry):
    return {key: value for key, value in entry.items() if key != "labels"}


def log(time, verb, who="web-1", **payload):
    return real(simulated.entry(verb, vm(who) if isinstance(who, str) else who, at(time), **payload))


def failed_call(time, verb="insert", who="web-1", message="ZONE_RESOURCE_POOL_EXHAUSTED"):
    return log(time, verb, who, status={"code": 8, "message": message}) | {"severity": "ERROR"}


def notice(time, who, start, hours=4, **fields):
    return real(
        simulated.notice(vm(who) if isinstance(who, str) else who, at(time), at(start), hours, **fields)
    )


def completion(time, who):
    message = "Maintenance window has completed for this instance."
    return log(time, "upcomingMaintenance", who, status={"message": message})


def agent(time, who, action, seconds_left):
    return real(simulated.agent_report(vm(who), at(time), action, seconds_left))


@dataclass
class Arrival:
    """An entry that reaches a live job at some other time than its own."""

    time: float
    entry: object


@dataclass
class Listed:
    """A listing of the fleet, which reaches a live runner at `time`."""

    time: float
    resources: list
    complete: bool = True
    asked: float | None = None

    @property
    def entry(self):
        return self

    @property
    def listing(self):
        listed = (
            ListedVm(
                each.vm, replace(each.policy, physical_host=each.physical_host), each.as_status(retired=False)
            )
            for each in fleet_of(self.resources).instances
        )
        return Listing(
            PROJECT, at(self.time if self.asked is None else self.asked), tuple(listed), self.complete
        )


@dataclass
class Played:
    tables: dict = field(default_factory=lambda: defaultdict(list))
    counters: Counter = field(default_factory=Counter)
    memories: dict = field(default_factory=dict)  # by machine and key

    def keep(self, records):
        self.counters.update(type(each).__name__ for each in records)
        for table, rows in steps.make_rows(records, None).items():
            self.tables[table] += rows

    def checked_rows(self):
        for table, found in self.tables.items():
            for row in found:
                check_row(table, row)
        return self

    def checked(self):
        """Also fails on a fault that the job turned into a dead letter."""
        assert [row for row in self.tables["dead_letters"] if row["step"] != "parse"] == []
        return self.checked_rows()

    @property
    def incidents(self):
        """The current revision of each, oldest first."""
        by_revision = sorted(self.tables["incidents"], key=lambda row: row["revision"])
        current = {row["incident_id"]: row for row in by_revision}.values()
        kept = (row for row in current if row["end_reason"] != "merged")
        return sorted(kept, key=lambda row: (row["started_at"], row["instance_name"], row["incident_id"]))

    @property
    def incident(self):
        [only] = self.incidents
        return only

    @property
    def windows(self):
        by_revision = sorted(self.tables["zone_windows"], key=lambda row: row["revision"])
        current = {(row["zone"], row["window_start"]): row for row in by_revision}
        return [current[key] for key in sorted(current)]

    def messages(self, **wanted):
        found = (row for row in self.tables["alerts"] if wanted.items() <= row.items())
        return sorted(found, key=lambda row: (row["created_at"], row["revision"], row["title"]))

    def story(self, **wanted):
        return [
            (seconds(row["created_at"]), row["state"], row["severity"]) for row in self.messages(**wanted)
        ]


class SeenFleet(Inventory):
    """An inventory that can also be looked at, as the Compute API can."""

    sighting = None
    shown = ()  # listings
    to_come = ()  # if there are any, one is shown each time that it is asked
    hosts = {}  # noqa: RUF012 - by the VM's name

    def status_of(self, vm):
        return self.sighting

    def listings(self):
        if self.to_come:
            self.shown, self.to_come = self.to_come[:1], self.to_come[1:]
        return self.shown

    def host_left(self, vm, time):
        return self.hosts.get(vm.name)


def fleet_of(resources, sighting=None, *, shows_hosts=False):
    instances = [parse_instance(each) for each in resources if each["kind"] == "compute#instance"]
    groups = [parse_group(each) for each in resources if each["kind"] != "compute#instance"]
    fleet = SeenFleet(instances, groups)
    fleet.sighting = sighting
    fleet.hosts = {each.vm.name: each.physical_host for each in instances} if shows_hosts else {}
    return fleet


def as_bytes(entry):
    return entry if isinstance(entry, bytes) else json.dumps(entry).encode()


def in_arrival_order(entries):
    timed = [
        each if isinstance(each, Arrival | Listed) else Arrival(seconds(each["timestamp"]), each)
        for each in entries
    ]
    return sorted(timed, key=lambda each: each.time)


def settings_of(config):
    return Settings(parse_config(config, "config"))


class LiveFlow:
    """The embedded flow, on a wall clock that the test moves. Each record wakes exactly on time."""

    def __init__(self, resources=(), config="", sighting=None, success=Delivery.DRY_RUN):
        self.settings, self.fleet = (
            SettingsWatcher(settings_of(config), reload=False),
            fleet_of(resources, sighting, shows_hosts=True),
        )
        self.rules, self.played = self.settings.current.config.rules, Played()
        self.flow = Flow(self.rules, self.settings, ask=self._ask, send=DryRun().answer, success=success)
        self.reads_up_to, self.now = False, T

    def _ask(self, question):
        """With `reads_up_to` it answers as `watch` does, and otherwise as the job does."""
        if isinstance(question, ReadUpTo) and self.reads_up_to:
            return self.now
        return steps.ask_fleet(self.fleet, self.rules, question)

    def gets(self, time, entry):
        self.until(at(time) - INSTANT)
        if isinstance(entry, Listed):
            self.fleet.shown = [entry.listing]
            self._run(steps.new_listings(self.fleet, self.rules, {}), Round(at(time) - INSTANT, at(time)))
            return
        parsed = steps.parse_entry(as_bytes(entry), "test", at(time))
        if isinstance(parsed, Event | ProviderEvent):
            self._run(steps.add_policy([parsed], self.fleet, self.rules), Round(at(time) - INSTANT, at(time)))
        else:
            self.played.keep([parsed])

    def until(self, time):
        while (wake := self.flow.next_wake()) and wake <= time:
            self._run([], Round(wake, wake))
        self.played.memories = {
            (stage.machine.name, key): driver.memory
            for stage in self.flow.stages
            for key, driver in stage.drivers.items()
        }
        return self.played

    def _run(self, events, round):
        self.now = round.now
        self.played.keep(self.flow.run(events, round))
        self.flow.forget_changes()


def live(entries, resources=(), *, until, config="", sighting=None):
    flow = LiveFlow(resources, config, sighting)
    flow.reads_up_to = True
    for arrival in in_arrival_order(entries):
        flow.gets(arrival.time, arrival.entry)
    return flow.until(at(until)).checked()


def replay(entries, resources=(), *, until, config=""):
    played = Played()
    run = Replay(fleet_of(resources), settings_of(config), played.keep, at(until))
    run.read([Chunk("test", list(map(as_bytes, entries)), list(range(1, len(entries) + 1)))])
    run.run(flush=False)
    played.counters.update(run.counters)
    return played.checked()


def stream(entries, resources=(), *, until, config="", sighting=None, drained=False):
    """Every TestStream ends in a drain. Unless `drained`, what the drain wrote is left out."""
    from pipeline.job.playback import play  # Beam takes seconds to import

    timed, fleet = in_arrival_order(entries), fleet_of(resources, sighting, shows_hosts=True)
    # The job takes up a new listing at a heartbeat.
    fleet.to_come = [each.listing for each in timed if isinstance(each, Listed)]
    arrivals = [
        (at(each.time), as_bytes(simulated.HEARTBEAT if isinstance(each, Listed) else each.entry))
        for each in timed
    ]
    with tempfile.TemporaryDirectory() as scratch:
        play(arrivals, at(until), fleet, settings_of(config), Path(scratch))
        tables = {table: list(folder.read(Path(scratch), table)) for table in TABLES}
    if not drained:
        tables["incidents"] = [row for row in tables["incidents"] if seconds(row["updated_at"]) <= until]
        tables["alerts"] = [row for row in tables["alerts"] if seconds(row["created_at"]) <= until]
    return Played(tables).checked()
