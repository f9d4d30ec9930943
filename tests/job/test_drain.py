"""A drain must end, whatever timers a machine sets and however slowly the runner fires them.

No local runner drains as Dataflow does, so `Draining` stands in for it and calls the real DoFn.
"""

import gzip
import json
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial
from pathlib import Path

import pytest
from apache_beam.utils.timestamp import Timestamp

from pipeline import steps
from pipeline.core.deliver.records import Attempt, Attempted, UnderWay
from pipeline.core.model.messages import Delivery, Outcome, Result
from pipeline.core.model.record import Record
from pipeline.core.state.machine import Machine
from pipeline.core.state.memory import Memory
from pipeline.embedded.flow import Flow
from pipeline.job.clock import JobClock, as_datetime
from pipeline.job.journal import Journal
from pipeline.job.stateful import _Step, pack
from pipeline.notify.sender import DryRun
from tests.support.beam_state import Cell
from tests.support.timeline import LiveFlow, T, in_arrival_order

BAD_NIGHT = Path(__file__).parents[1] / "released/5572b31"
CONFIG = """
receivers: {well: {console: {}}, failing: {console: {}}, hanging: {console: {}}, repeating: {console: {}}}
groups: [{by: ring, critical_at: 2}]
storm: {vms: 3}
silences: [{match: {name: "gpu-*"}, until: 2026-03-10T00:00:00Z}]
"""
ROUND_TRIPS = [0.01, 1, 5, 12]
ORDERS = ["wake first", "nudge first"]


class Timer:
    time = None

    def set(self, time):
        self.time = time

    def clear(self):
        self.time = None


class Draining(JobClock):
    """One key on a runner that takes `round_trip` seconds from one bundle to the next."""

    def __init__(self, machine, memory, answer=lambda _: None, *, punctual):
        self.time, self.outputs = T, []
        self.head, self.pages, self.wake, self.nudge = Cell(), Cell(), Timer(), Timer()
        journal = Journal(self.head, self.pages, machine)
        for (_, name), cell in memory.cells.items():
            journal.memory.put(name, cell.record, cell.wake, cell.parent)
        journal.commit()
        self.step = _Step(machine, self, answer, punctual)
        self._call(partial(self.step.process, ("key", pack([]))), Timestamp.from_utc_datetime(T))

    def now(self, element_time):
        return self.time

    def run(self, round_trip, order="wake first", *, seconds, draining=True):
        """Says whether every timer was gone in time."""
        end = self.time + timedelta(seconds=seconds)
        while (self.wake.time or self.nudge.time) and self.time < end:
            self.time += timedelta(seconds=round_trip)
            bundle = []
            for timer, callback in ((self.wake, self.step.on_wake), (self.nudge, self.step.on_nudge)):
                if timer.time and (as_datetime(timer.time) <= self.time or (draining and timer is self.wake)):
                    bundle.append((callback, timer.time))
                    timer.clear()
            for callback, time in bundle if order == "wake first" else reversed(bundle):
                self._call(callback, time)
        return not (self.wake.time or self.nudge.time)

    def _call(self, callback, time):
        for batch in callback(time, self.head, self.pages, self.wake, self.nudge):
            self.outputs += batch  # a dead letter's output is not a list, and fails the test here


def send(now, question):
    if not isinstance(question, Attempt):
        return DryRun().answer(question)
    receiver = question.send.message.receiver
    if receiver == "hanging" and not question.wait:
        return UnderWay(now())
    if receiver == "failing" and not question.wait:
        return Attempted(Outcome(Result.RETRY, "HTTP 500"), now())
    return Attempted(Outcome(Result.SENT, repeat_after=60 if receiver == "repeating" else None), now())


@cache
def mid_flight():
    """Today's machines, in the middle of a night with every kind of alert."""
    entries = map(json.loads, gzip.decompress((BAD_NIGHT / "entries.jsonl.gz").read_bytes()).splitlines())
    live = LiveFlow(json.loads(gzip.decompress((BAD_NIGHT / "inventory.json.gz").read_bytes())), CONFIG)
    ask = partial(steps.ask_fleet, live.fleet, live.rules)
    # Every answer is dated T, so that nothing is polled or tried again before then.
    live.flow = Flow(live.rules, live.settings, ask=ask, send=partial(send, lambda: T), success=Delivery.SENT)
    for arrival in in_arrival_order(entries):
        live.gets(arrival.time, arrival.entry)
    live.until(T)
    return live.flow, ask


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("round_trip", ROUND_TRIPS)
def test_every_key_of_every_machine_drains_within_minutes(round_trip, order):
    flow, ask = mid_flight()
    assert any(kind == "Muted" for each in flow.outbox.drivers.values() for kind, _ in each.memory.cells)
    for stage in flow.stages:
        assert stage.drivers or stage is flow.backups
        for key, driver in stage.drivers.items():
            assert drains(stage.machine, driver.memory, ask, stage is flow.outbox, round_trip, order), key


def drains(machine, memory, ask, is_outbox, round_trip, order):
    answer = partial(send, lambda: runner.time) if is_outbox else ask
    runner = Draining(machine, memory, answer, punctual=is_outbox)
    return runner.run(round_trip, order, seconds=30 if is_outbox else 240)


class Tick(Record, frozen=True):
    stored_as = "Tick"


@dataclass
class Restless(Machine):
    """Wakes itself for ever, and does nothing about a drain."""

    every: float
    name, inputs, stores = "restless", Tick, (Tick,)

    def wake(self, memory, name, record, now):
        memory.put(name, record, now + timedelta(seconds=self.every))
        yield record


def restless(every, punctual):
    memory = Memory()
    memory.put("one", Tick(), T)
    memory.put("other", Tick(), T + timedelta(seconds=every / 2))
    return Draining(Restless(every), memory, punctual=punctual)


@pytest.mark.parametrize("punctual", [False, True])
@pytest.mark.parametrize("every", [0.5, 4, 60])
def test_a_machine_that_never_stops_waking_itself_drains_too(every, punctual):
    for round_trip in ROUND_TRIPS:
        for order in ORDERS:
            assert restless(every, punctual).run(round_trip, order, seconds=600), (round_trip, order)


@pytest.mark.parametrize(("punctual", "fewest"), [(True, 600), (False, 550)])
def test_with_no_drain_it_goes_on_and_loses_little_time(punctual, fewest):
    runner = restless(4, punctual)
    assert not runner.run(1, seconds=1200, draining=False)
    assert fewest <= len(runner.outputs) <= 602
