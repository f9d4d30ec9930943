"""A long history is stored in pages. That changes no incident, and keeps each step small."""

import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pipeline.core.config.schema import Rules
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.events import Event, Notice
from pipeline.core.model.incidents import EndReason, Incident, Status
from pipeline.core.model.kinds import EVIDENCE, Kind
from pipeline.core.model.policy import Mig, Policy
from pipeline.core.model.status import VmStatus
from pipeline.core.state.driver import Driver
from pipeline.core.state.machine import INSTANT, ReadUpTo
from pipeline.core.state.memory import Memory
from pipeline.core.state.stored import Change, change_of, restore, stored_types
from pipeline.core.track.tracker import LookUp, Tracker
from pipeline.core.track.verdicts import in_order, incidents_of
from tests.support.timeline import DAY, HOUR, at, vm

RULES = Rules()
POLICIES = [Policy(), Policy(local_ssds=1), Policy(mig=Mig("web", "us-central1-a")), None]


def event(number, time, kind, policy=POLICIES[0], id="usual"):
    notice = Notice("PENDING", window_start=at(time), window_end=at(time + HOUR))
    notice = notice if kind is Kind.UPCOMING_MAINTENANCE else None
    return Event(f"{number:06}", at(time), kind, kind, vm("web-1", id=id), policy=policy, notice=notice)


class Tracked:
    """The tracker alone, with every change stored and read back as a host would."""

    def __init__(self, answer=lambda _: None):
        self.driver, self.incidents, self.sizes = Driver(Tracker(RULES), Memory(), answer), {}, []

    def gets(self, now, item):
        self.until(now - INSTANT)
        self._keep(self.driver.receive(item, now))

    def until(self, now):
        self._keep(self.driver.wake(now))
        return (each for each in self.incidents.values() if each.end_reason is not EndReason.MERGED)

    def _keep(self, outputs):
        memory = self.driver.memory
        changes = [change_of(memory, address) for address in sorted(memory.take_changes())]
        self.sizes.append(len(msgspec.msgpack.encode(changes)))
        for change in changes:
            restore(memory, change, stored_types(self.driver.machine))
        memory.forget_changes()
        for each in outputs:
            assert not isinstance(each, DeadLetter), each.reason
            if isinstance(each, Incident):
                assert each.id not in self.incidents or each.revision > self.incidents[each.id].revision
                self.incidents[each.id] = each


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_pages_in_any_order_give_what_one_reading_of_the_whole_history_gives(seed):
    rng = random.Random(seed)
    kinds = [*sorted(EVIDENCE), *rng.choice([[Kind.HOST_ERROR], [Kind.STARTED, Kind.STOPPED]]) * 8]
    policy, step, tracked = rng.choice(POLICIES), rng.choice([10, 200, 3000, DAY]), Tracked()
    events = [
        event(n, step * rng.randrange(60), rng.choice(kinds), policy, rng.choice(["usual"] * 20 + ["42"]))
        for n in range(70)
    ]
    delays = rng.choice([[0], [0, 0, 0, 100], [0] * 9 + [DAY], [0, 1000, 10 * HOUR, 6 * DAY]])
    arrivals = [(each.time + (at(rng.choice(delays) + rng.random()) - at(0)), each) for each in events]
    for now, each in sorted(arrivals, key=lambda pair: pair[0]):
        tracked.gets(now, each)

    found = [replace(each, revision=0, updated_at=each.started_at) for each in tracked.until(at(80 * DAY))]
    expected = incidents_of(sorted(events, key=in_order), {}, at(80 * DAY), RULES)
    assert {each.id: each for each in found} == {each.id: each for each in expected}
    tracked.until(at(120 * DAY))
    assert tracked.driver.memory.cells == {}


@pytest.mark.parametrize(
    ("first", "repeated"),
    [
        ([], [Kind.HOST_ERROR, Kind.AUTOMATIC_RESTART]),
        ([Kind.HOST_ERROR, Kind.AUTOMATIC_RESTART], [Kind.STOPPED, Kind.STARTED]),
        ([Kind.HOST_ERROR], [Kind.MIG_REPAIR, Kind.START_FAILED]),
    ],
    ids=["flapping", "stops and starts", "one endless incident"],
)
def test_a_step_stores_no_more_as_the_history_grows(first, repeated):
    tracked = Tracked()
    for number, kind in enumerate([*first, *repeated * 300]):
        tracked.gets(at(30 * number), event(number, 30 * number, kind))
    assert max(tracked.sizes[-200:]) <= 1.1 * max(tracked.sizes[:200])


def test_every_host_error_of_a_flapping_vm_is_counted():
    kinds = [Kind.HOST_ERROR, Kind.AUTOMATIC_RESTART] * 100
    incidents = incidents_of([event(n, n * HOUR, kind) for n, kind in enumerate(kinds)], {}, at(0), RULES)
    assert [each.recent_host_errors for each in incidents] == list(range(1, 101))


def test_a_long_history_of_version_1_goes_on_with_its_earlier_errors():
    tracked = Tracked()
    quiet = tuple(event(n, n - 500, Kind.STARTED, None) for n in range(200))
    stored = msgspec.msgpack.encode({"events": quiet, "earlier_errors": [(at(-20 * DAY), vm("web-1"))]})
    change = Change("History", vm("web-1").path, at(7 * DAY), record=msgspec.Raw(stored))
    restore(tracked.driver.memory, change, stored_types(tracked.driver.machine))
    tracked.gets(at(0), event(200, 0, Kind.HOST_ERROR))
    assert [each.recent_host_errors for each in tracked.until(at(1))] == [2]


def test_a_look_up_is_made_once_and_still_counts_when_its_page_is_read_again():
    sightings = [VmStatus("RUNNING", last_started=at(150))]
    tracked = Tracked(lambda question: sightings.pop() if isinstance(question, LookUp) else None)
    tracked.gets(at(0), event(0, 0, Kind.HOST_ERROR))
    for number in range(1, 40):
        tracked.gets(at(number * HOUR), event(number, number * HOUR, Kind.STOPPED))
    tracked.gets(at(2 * DAY), event(40, 100, Kind.START_FAILED))

    [incident] = tracked.until(at(3 * DAY))
    assert (incident.end_reason, incident.downtime_seconds) == (EndReason.SEEN_RUNNING, 150)
    assert incident.start_error


def test_no_deadline_passes_beyond_where_the_source_has_been_read():
    read_up_to = at(10)
    tracked = Tracked(lambda question: read_up_to if isinstance(question, ReadUpTo) else None)
    for number in range(-15, 0):
        tracked.gets(at(HOUR), event(number, number, Kind.STARTED))
    tracked.gets(at(2 * HOUR), event(0, 0, Kind.HOST_ERROR))
    assert [each.status for each in tracked.until(at(3 * HOUR))] == [Status.DOWN]

    read_up_to = at(3 * HOUR)
    assert [each.status for each in tracked.until(at(3 * HOUR + 60))] == [Status.OVERDUE]


def test_a_page_of_old_events_that_is_split_off_in_a_backlog_is_still_read():
    tracked = Tracked()
    for number, kind in enumerate([Kind.HOST_ERROR, Kind.AUTOMATIC_RESTART] * 5):
        tracked.gets(at(number), event(number, number, kind))
    tracked.gets(at(20 * DAY + HOUR), event(10, 20 * DAY, Kind.HOST_ERROR))
    assert [each.recent_host_errors for each in tracked.until(at(21 * DAY))] == [1, 2, 3, 4, 5, 6]
