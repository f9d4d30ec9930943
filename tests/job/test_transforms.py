"""What the job does at heartbeats, and the DoFns that use the fleet."""

from itertools import pairwise

from pipeline.core.config.schema import Rules
from pipeline.core.model.fleet import Unreadable
from pipeline.core.track.sink_heartbeats import Beat
from pipeline.job import per_process
from pipeline.job.per_process import PerProcess
from pipeline.job.transforms import AddPolicy, ListFleet
from pipeline.simulation.entries import HEARTBEAT
from pipeline.sources.fleet.live import LiveFleet
from tests.support.compute_server import ComputeServer
from tests.support.emulator import wait_until
from tests.support.instances import PROJECT, instance
from tests.support.timeline import DAY, HOUR, Arrival, at, fleet_of, seconds, stream


def test_setup_fills_the_fleet_and_the_last_teardown_closes_it(monkeypatch):
    monkeypatch.setattr(per_process, "IDLE_SECONDS", 0)
    with ComputeServer([instance("web-1")]) as compute:
        monkeypatch.setenv(compute.VARIABLE, compute.url)
        handle = PerProcess(LiveFleet, [PROJECT])
        first, second = AddPolicy(handle, Rules()), ListFleet(handle, Rules())
        first.setup()
        second.setup()
        wait_until(lambda: any(call.endswith("aggregated/instances") for call in compute.calls))
        fleet = handle.get()

        first.teardown()
        assert handle.get() is fleet
        assert not fleet._closed.is_set()
        second.teardown()
        wait_until(fleet._closed.is_set)


def test_a_bundle_that_is_retried_lists_the_notices_again():
    window = {"maintenanceStatus": "PENDING", "windowStartTime": at(DAY).isoformat()}
    step = ListFleet(PerProcess.here(fleet_of([instance("gpu-1", notice=window)])), Rules())

    def listed(second):
        return sum(map(len, step.process([Beat(at(second))])))

    assert [listed(0), listed(60), listed(0), listed(60), listed(600)] == [1, 0, 1, 0, 1]


def test_a_project_that_cannot_be_listed_leaves_a_dead_letter_every_hour():
    fleet = fleet_of([])
    fleet.unreadable = lambda: {PROJECT: Unreadable(since=at(0), reason="permission denied")}
    step = ListFleet(PerProcess.here(fleet), Rules())
    letters = [
        (time, each.value[0]) for time in range(0, 2 * HOUR, 60) for each in step.process([Beat(at(time))])
    ]
    assert [(time, each.source) for time, each in letters] == [(300, PROJECT), (HOUR + 300, PROJECT)]
    assert "permission denied" in letters[0][1].reason


def test_time_in_which_a_sink_was_silent_is_not_covered():
    arrivals = [Arrival(60 * minute + 30, HEARTBEAT) for minute in range(12)]
    for second, sink, minutes in ((1, "folders/22", range(12)), (2, "projects/shop-prod", (0, 1, 2, 10, 11))):
        beat = {"logName": f"{sink}/logs/hostwatch-heartbeat"}
        arrivals += [Arrival(60 * minute + second, beat) for minute in minutes]
    rows = stream(arrivals, until=800).tables["coverage"]
    spans = sorted((seconds(row["covered_from"]), seconds(row["covered_to"])) for row in rows)
    assert (spans[0][0], spans[-1][1]) == (1, 661)
    assert [(earlier[1], later[0]) for earlier, later in pairwise(spans) if earlier[1] != later[0]] == [
        (122, 601)
    ]
