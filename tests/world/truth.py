"""What really happens to a small fleet, and what Google's log and Compute API show of it."""

import json
import re
from bisect import bisect_left, insort
from dataclasses import dataclass
from datetime import timedelta
from math import inf

from pipeline.core.model.events import Vm
from pipeline.simulation.entries import entry
from pipeline.sources.cloud_logging import Reply
from pipeline.sources.fleet.compute_api import ComputeApi
from tests.support.compute_server import FORBIDDEN, UNAVAILABLE, google_error
from tests.support.instances import aggregated, instance, vm_id
from tests.support.timeline import HOUR, MINUTE, T, at, real, seconds

ZONES = ["us-central1-a", "us-central1-b"]
_RECEIVED = re.compile(r'receiveTimestamp>="([^"]+)"')
_STAMPED = re.compile(r' timestamp>="([^"]+)"')
_NO_GROUPS = json.dumps(aggregated([], "instanceGroupManagers")).encode()


@dataclass
class Outage:
    """Times are in seconds. `inf` is for what has not happened, or could not be seen."""

    since: float
    by_google: bool
    logged_at: float = inf  # when the entry of its cause could first be read
    listed_at: float = inf  # when two listings could have shown it under repair
    stop_logged_at: float = inf
    failed_start_at: float = inf  # when such an entry could first be read, if no stop has followed
    stopped: bool = False  # by a person, who has thereby taken it over

    @property
    def known_at(self):
        return min(self.logged_at, self.listed_at)


@dataclass
class Machine:
    vm: Vm
    shape: dict
    status: str = "RUNNING"
    started: float = -30 * 24 * HOUR
    stopped: float | None = None
    outage: Outage | None = None
    wiped: bool = False
    blank_until: float = -inf
    blank_known_at: float = inf

    @property
    def replica(self):
        return "local_ssds" in self.shape

    @property
    def restarts(self):
        return "scheduling" not in self.shape

    def resource(self):
        times = {"lastStartTimestamp": at(self.started).isoformat()}
        if self.stopped is not None:
            times["lastStopTimestamp"] = at(self.stopped).isoformat()
        vm = self.vm
        return instance(vm.name, project=vm.project, zone=vm.zone, status=self.status, **self.shape, **times)


def _machine(name, project, zone, **shape):
    return Machine(Vm(project, zone, name, vm_id(name)), shape)


class Truth:
    def __init__(self, clock, rng, note, projects):
        self.clock, self.rng, self.note, self.projects = clock, rng, note, projects
        replica = {"local_ssds": 2, "labels": {"ring": "orders"}}
        spot = {"provisioningModel": "SPOT", "automaticRestart": False, "onHostMaintenance": "TERMINATE"}
        self.replicas = [_machine(f"db-{n}", projects[0], ZONES[n % 2], **replica) for n in range(3)]
        self.solo = _machine("solo", projects[-1], ZONES[0], scheduling={"automaticRestart": False})
        self.web = _machine("web", projects[-1], ZONES[0])
        self.batch = _machine("batch", projects[-1], ZONES[0], scheduling=spot)
        self.machines = {each.vm.name: each for each in (*self.replicas, self.solo, self.web, self.batch)}
        self.restart_moves_last_start = rng.random() < 0.5  # Google does not say
        self.loses_entries = True
        self.log_fault = self.compute_fault = None
        self.last_entry_at = 0.0
        self.data_in_doubt = False  # the log did not show in time how long a replica was down
        self._entries, self._shown, self._pages = [], {}, {}
        for each in self.machines.values():
            self._shown[each.vm.name] = each.resource()

    @property
    def now(self):
        return self.clock.elapsed

    def log(self, verb, machine, *, certain=False, **payload):
        """Gives when the entry can first be read."""
        chance = self.rng.random()
        if chance < 0.12 and self.loses_entries and not certain:
            self.note(f"{machine.vm.name}: {verb}, never logged")
            return inf
        late = self.rng.uniform(MINUTE, 45 * MINUTE) if chance > 0.88 else self.rng.uniform(1, 8)
        self.note(
            f"{machine.vm.name}: {verb}{' fails' * bool(payload)}"
            + f", logged {late:.0f} s late" * (late > 8)
        )
        logged = real(entry(verb, machine.vm, at(self.now), **payload))
        for delay in [late] + [late + self.rng.uniform(1, 600)] * (self.rng.random() < 0.1):
            received = self.now + delay
            copy = logged | {"receiveTimestamp": at(received).isoformat()}
            insort(self._entries, (received, self.now, machine.vm.project, copy), key=lambda each: each[0])
        self.last_entry_at = max(self.last_entry_at, self.now + late)
        return self.now + late

    def set_status(self, machine, status):
        """Compute shows it up to 40 s later."""
        machine.status = status

        def show():
            self.clock.sleep(self.rng.uniform(0, 40))
            self._shown[machine.vm.name] = machine.resource()
            self._pages.clear()

        self.clock.start("show", show)

    # What Google does.

    def host_error(self, machine, repair_seconds):
        if machine.outage:
            return
        machine.outage = outage = Outage(self.now, by_google=True, logged_at=self.log("hostError", machine))
        self.set_status(machine, "REPAIRING")
        self.clock.sleep(repair_seconds)
        if machine.outage is not outage or machine.status != "REPAIRING":
            return
        if not machine.restarts:
            machine.stopped = self.now
            self.note(f"{machine.vm.name}: the repair ends, and it stays off")
            self.set_status(machine, "TERMINATED")
            return
        machine.wiped = machine.replica and repair_seconds > HOUR
        machine.started = self.now if self.restart_moves_last_start else machine.started
        self._back(machine, self.log("automaticRestart", machine))

    def preempt(self, machine):
        if not machine.outage:
            machine.outage, machine.stopped = Outage(self.now, True, self.log("preempted", machine)), self.now
            self.set_status(machine, "TERMINATED")

    # What people do. Their calls are always logged.

    def stop(self, machine):
        if machine.status == "TERMINATED":
            return
        machine.wiped = machine.replica and machine.status == "REPAIRING"
        outage = machine.outage = machine.outage or Outage(self.now, by_google=False)
        outage.stopped, outage.stop_logged_at = True, self.log("stop", machine, certain=True)
        machine.stopped = self.now
        self.set_status(machine, "TERMINATED")

    def start(self, machine, *, capacity=True):
        if machine.status != "TERMINATED":
            return
        if capacity:
            machine.started = self.now
            self._back(machine, self.log("start", machine, certain=True))
        else:
            error = {"code": 8, "message": "ZONE_RESOURCE_POOL_EXHAUSTED"}
            read_at = self.log("start", machine, certain=True, status=error)
            machine.outage.failed_start_at = min(machine.outage.failed_start_at, read_at)

    def _back(self, machine, logged_at):
        unclear = self.log_fault or max(machine.outage.logged_at, logged_at) > self.now + 10
        self.data_in_doubt |= bool(machine.replica and unclear)
        if machine.wiped:
            stop = machine.outage.stop_logged_at if machine.outage.stopped else 0
            machine.blank_until = self.now + HOUR
            machine.blank_known_at = max(machine.outage.logged_at, logged_at, stop)
            self.note(f"{machine.vm.name}: its Local SSDs are blank")
        machine.outage, machine.wiped = None, False
        self.set_status(machine, "RUNNING")

    # Google's APIs.

    def read_log(self, request, timeout):
        named = [each.removeprefix("projects/") for each in request["resourceNames"]]
        if self.log_fault == "hangs":
            self.clock.sleep(timeout)
            raise TimeoutError
        date = T + timedelta(seconds=int(self.now))
        if self.log_fault == "down":
            return Reply(*UNAVAILABLE, date)
        if self.log_fault in named:
            named.remove(self.log_fault)  # Logging skips a denied project, unless it is the only one
            if not named:
                return Reply(*FORBIDDEN, date)
        received = _RECEIVED.search(request["filter"])
        first = bisect_left(self._entries, seconds(received[1]), key=lambda each: each[0]) if received else 0
        if first == len(self._entries):
            return Reply(200, {}, date)
        stamped = seconds(_STAMPED.search(request["filter"])[1])
        found = [
            each
            for each in self._entries[first:]
            if each[0] <= self.now and each[1] >= stamped and each[2] in named
        ]
        found.sort(key=lambda each: each[1], reverse=request["orderBy"].endswith("desc"))
        return Reply(200, {"entries": [each[3] for each in found]}, date)

    def compute_api(self, clock):
        def request(path, query, timeout):
            clock.note_reply(T + timedelta(seconds=int(self.now)), 0)
            status, body = self._compute(*path.split("/"))
            return status, body if isinstance(body, bytes) else json.dumps(body).encode()

        api = ComputeApi(clock)
        api.request = request
        return api

    def _compute(self, project, scope, *rest):
        fault = self.compute_fault
        if fault in ("denied", "down") or (scope == "zones" and rest[0] == fault):
            return FORBIDDEN if fault == "denied" else UNAVAILABLE
        if scope == "zones":
            shown = self._shown.get(rest[-1])
            return (200, shown) if shown else google_error(404, "not found", "notFound")
        if rest != ("instances",):
            return 200, _NO_GROUPS
        if (project, fault) not in self._pages:
            vms = (each.vm for each in self.machines.values())
            shown = [self._shown[vm.name] for vm in vms if vm.project == project and vm.zone != fault]
            more = {"unreachables": [f"zones/{fault}"]} if fault else {}
            self._pages[project, fault] = json.dumps(aggregated(shown, **more)).encode()
        return 200, self._pages[project, fault]
