"""The DoFns that use the fleet."""

from pipeline.core.config.schema import Rules
from pipeline.core.model.coverage import Coverage
from pipeline.job import per_process
from pipeline.job.per_process import PerProcess
from pipeline.job.transforms import AddPolicy, ListFleet
from pipeline.sources.fleet.live import LiveFleet
from tests.support.compute_server import ComputeServer
from tests.support.emulator import wait_until
from tests.support.instances import PROJECT, instance
from tests.support.timeline import DAY, at, fleet_of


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
        return sum(map(len, step.process([Coverage(at(second - 60), at(second), "run")])))

    assert [listed(0), listed(60), listed(0), listed(60), listed(600)] == [1, 0, 1, 0, 1]
