"""From a seed, mixes failures, faults and an operator, and has the judge look on."""

import logging
import random
import shlex
import tempfile
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from math import inf
from pathlib import Path

from tests.support.clock import SimulatedClock
from tests.support.timeline import DAY, HOUR, MINUTE, T, at
from tests.world.judge import Judge, Violation
from tests.world.process import Process
from tests.world.receivers import Receivers
from tests.world.truth import ZONES, Truth

REPAIRS = [90, 200, 15 * MINUTE, 40 * MINUTE, 70 * MINUTE, 70 * MINUTE, 5 * HOUR]


def run(seed, days):
    """Gives counts of what happened and was checked. Raises Violation, with the seed and the timeline."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        world = World(seed, Path(folder))
        try:
            return world.run(days)
        except Exception as error:
            story = "\n".join(f"{at(time):%d %b %H:%M:%S}  {text}" for time, text in world.timeline[-60:])
            kind = Violation if isinstance(error, Violation) else RuntimeError
            raise kind(
                f"seed {seed}, {days} days, at {world.clock.now():%d %b %H:%M:%S}: {error}\n{story}"
            ) from error
        finally:
            world.process.kill()
            logging.disable(logging.NOTSET)


class World:
    def __init__(self, seed, folder):
        self.rng, self.clock, self.timeline = random.Random(seed), SimulatedClock(T), []
        self.routine, self.calm = seed % 10 == 0, 5 * HOUR if seed % 9 == 1 else 2 * DAY
        self.faults, self.counts, self._changed = set(), Counter(), self.clock.flag()
        self.compute_well_since = self.log_well_since = self.mended_at = 0
        self.truth = Truth(self.clock, self.rng, self.note, ["shop-db", "shop-web"][: 1 + (seed % 4 == 3)])
        self.truth.loses_entries = not self.routine
        self.receivers = Receivers(self.clock, self.note)
        every = (
            15 if seed % 100 == 2 else 4 * MINUTE
        )  # most poll seldom, which is faster to run and harder to pass
        self.process = Process(self.clock, self.truth, self.receivers, folder, every, backup=seed % 2 == 0)
        self.judge = Judge(self)

    def note(self, text):
        self.timeline.append((self.clock.elapsed, text))
        self._changed.set()

    def run(self, days):
        self.process.start()
        self.clock.sleep(MINUTE)
        self._every(DAY, self._routine_event)
        if not self.routine:
            self._every(self.calm, self._trouble)
        while (left := days * DAY - self.clock.elapsed) > 0:
            self._changed.clear()
            if self.judge.look():
                self._changed.wait(min(left, 6 * HOUR))
            else:
                self.clock.sleep(MINUTE if self.process.up_since < inf else 20 * MINUTE)
        return self.counts + self.judge.checks + Counter(days=days, pages=self.receivers.rang)

    def _every(self, mean, happen):
        def keep_on():
            while True:
                self.clock.sleep(self.rng.expovariate(1 / mean))
                self.clock.start("event", happen)

        self.clock.start("chance", keep_on)

    def _later(self, most, happen):
        def wait_first():
            self.clock.sleep(self.rng.uniform(0, most))
            happen()

        self.clock.start("event", wait_first)

    def _routine_event(self):
        truth, choice = self.truth, self.rng.randrange(4)
        if choice == 0:
            truth.log("migrateOnHostMaintenance", self.rng.choice(truth.replicas))
        elif choice == 1:
            truth.preempt(truth.batch)
            self._later(2 * HOUR, partial(truth.start, truth.batch))
        elif choice == 2:
            truth.host_error(truth.web, self.rng.uniform(30, 200))
        else:  # people stop the whole ring, or one of it
            for each in truth.replicas if self.routine else [self.rng.choice(truth.replicas)]:
                if not each.outage:
                    truth.stop(each)
                    self._later(3 * HOUR, partial(truth.start, each))

    def _trouble(self):
        """Faults come around a failure, since that is when they matter."""
        truth, rng = self.truth, self.rng
        faults = [
            self._receiver_fault,
            self._log_fault,
            self._compute_fault,
            self._kill,
            self._skew,
            self._edit,
        ]
        for fault in rng.sample(faults, rng.choice([0, 1, 1, 2, 3])):
            self._later(40 * MINUTE, fault)
        victims = rng.choice([[truth.solo], [truth.web], *(rng.sample(truth.replicas, n) for n in (1, 2, 3))])
        for each in victims:
            self.counts["host errors"] += 1
            repair = 10 * DAY if rng.random() < 0.004 else rng.choice(REPAIRS)
            self._later(rng.choice([MINUTE, 40 * MINUTE, 100 * MINUTE]), partial(self._fail, each, repair))

    def _fail(self, machine, repair):
        self.clock.start("operator", partial(self._operate, machine))
        self.truth.host_error(machine, repair)

    def _operate(self, machine):
        """Types the commands in the VM's alert, or stops it unasked, and in the end gets it started."""
        truth, rng = self.truth, self.rng
        self.clock.sleep(rng.uniform(3, 50) * MINUTE)
        capacity = rng.random() < 0.5
        if rng.random() < 0.15:
            truth.stop(machine) if machine.outage else None
        elif rng.random() < 0.4:
            about_it = (
                each for each in self.receivers.chat.values() if each["instance_names"] == [machine.vm.name]
            )
            for command in [line for each in about_it for step in each["steps"] for line in step["commands"]]:
                match shlex.split(command):
                    case ["gcloud", "compute", "instances", "stop", name, *_] if machine.outage:
                        self.counts["commands typed"] += 1
                        truth.stop(truth.machines[name])
                        self.clock.sleep(50)
                    case ["gcloud", "compute", "instances", "start", name, *_]:
                        self.counts["commands typed"] += 1
                        truth.start(truth.machines[name], capacity=capacity)
        while machine.outage:
            self.clock.sleep(rng.uniform(5, 90) * MINUTE)
            truth.start(machine, capacity=rng.random() < 0.6)

    @contextmanager
    def _fault(self, name, what):
        self.faults.add(name)
        self.counts[f"faults of {name}"] += 1
        self.note(f"FAULT {name}: {what}")
        yield
        self.faults.discard(name)
        self.mended_at = self.clock.elapsed
        self.note(f"MENDED {name}")

    def _a_while(self):
        self.clock.sleep(self.rng.choice([20, 4 * MINUTE, 30 * MINUTE, HOUR, 5 * HOUR]))

    def _receiver_fault(self):
        name = self.rng.choice(["pager", "pager", "chat"])
        if name not in self.faults:
            with self._fault(name, fault := self.rng.choice([404, 404, 503, "hangs", "loses replies"])):
                self.receivers.set_fault(name, fault)
                self._a_while()
                self.receivers.set_fault(name, None)

    def _log_fault(self):
        if "Logging" not in self.faults:
            with self._fault("Logging", fault := self.rng.choice(["down", "hangs", *self.truth.projects])):
                self.truth.log_fault = fault
                self._a_while()
                self.truth.log_fault, self.log_well_since = None, self.clock.elapsed

    def _compute_fault(self):
        if "Compute" not in self.faults:
            with self._fault("Compute", fault := self.rng.choice(["denied", "down", *ZONES])):
                self.truth.compute_fault, self.compute_well_since = fault, inf
                self._a_while()
                self.truth.compute_fault, self.compute_well_since = None, self.clock.elapsed

    def _kill(self):
        if "watch" not in self.faults:
            off = 9 * DAY if self.rng.random() < 0.02 else self.rng.choice([1, 1, 10 * MINUTE, 3 * HOUR])
            with self._fault("watch", f"killed, for {off} s"):
                self.process.kill()
                self.clock.sleep(off)
                self.counts["days stopped"] += off / DAY
                while self.process.config_is_broken:
                    self.clock.sleep(MINUTE)
                self.process.start()

    def _skew(self):
        if "clock" not in self.faults:
            with self._fault("clock", skew := self.rng.choice([100, -100, 2 * HOUR, -2 * HOUR])):
                self.process.skew = timedelta(seconds=skew)
                self._a_while()
                self.process.skew = timedelta()

    def _edit(self):
        process = self.process
        if "config" not in self.faults:
            broken = self.rng.random() < 0.3
            with self._fault("config", "names an unset secret" if broken else "renames the pager"):
                if broken:
                    process.configure(process.pager, "UNSET")
                    self._a_while()
                process.configure(process.pager if broken else f"pager-{self.rng.randrange(3)}")
