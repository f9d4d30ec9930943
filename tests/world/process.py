"""`watch` as a process on a machine: it can be killed, and the machine's clock can be wrong."""

import os
from datetime import timedelta
from math import inf

from greenlet import GreenletExit

from pipeline.clock import Clock, SourceClock
from pipeline.core.errors import InputError
from pipeline.embedded.watch.loop import Outside, Watch
from pipeline.embedded.watch.state import State
from pipeline.notify.secrets import check_secrets
from pipeline.sources.config import SettingsWatcher, load_settings
from pipeline.sources.fleet.live import LiveFleet
from pipeline.sources.logging_feed import LoggingFeed

SECRETS = {"WORLD_KEY": "key", "WORLD_CHAT": "http://chat.test/", "WORLD_BEAT": "http://heartbeat.test/"}
CONFIG = """
receivers:
  %s: {pagerduty: {routing_key: "env:%s", api_url: "http://pager.test/"}%s}
  chat: {webhook: {url: "env:WORLD_CHAT"}}
groups: [{by: ring, critical_at: 2}]
heartbeat: {url: "env:WORLD_BEAT"}
"""


class _MachineClock(Clock):
    def __init__(self, process, world):
        self.alive, self._process, self._world = True, process, world

    def now(self):
        return self._world.now() + self._process.skew

    def monotonic(self):
        return self._world.elapsed

    def flag(self):
        return _MortalFlag(self, self._world.flag())

    def _spawn(self, name, run):
        self._world._spawn(name, lambda: self.alive and run())


class _MortalFlag:
    """A killed process's thread ends when it next wakes."""

    def __init__(self, clock, flag):
        self._clock, self._flag = clock, flag
        self.set, self.clear, self.is_set = flag.set, flag.clear, flag.is_set

    def wait(self, timeout=None):
        is_set = self._flag.wait(timeout)
        if not self._clock.alive:
            raise GreenletExit
        return is_set


class _WakesForEdits(SourceClock):
    """Reading an unchanged config every 10 s would take most of the simulation's time."""

    def __init__(self, machine):
        super().__init__(machine)
        self.edited = machine.flag()

    def sleep(self, seconds):
        self.edited.wait()
        self.edited.clear()
        super().sleep(seconds)


class Process:
    def __init__(self, clock, truth, receivers, folder, every, backup):
        os.environ.update(SECRETS)
        self._world, self._truth, self._receivers, self._every = clock, truth, receivers, every
        self.out, self._config, self.backup = folder / "out", folder / "config.yaml", backup
        self.out.mkdir()
        self.skew, self.up_since, self._machine = timedelta(), inf, None
        self.config_is_broken = False
        self.configure("pager")

    def configure(self, pager, secret="WORLD_KEY"):
        self._config.write_text(CONFIG % (pager, secret, ", backup: chat" * self.backup))
        self.pager, self.config_is_broken = pager, secret not in SECRETS
        if self._machine:
            self._reloads.edited.set()

    def start(self):
        settings = load_settings(str(self._config))
        try:
            check_secrets(settings.config)
        except InputError:
            return  # as the command would refuse to
        self._machine = machine = _MachineClock(self, self._world)
        clock, self._reloads = SourceClock(machine), _WakesForEdits(machine)
        late_limit, truth = settings.config.timing.late_limit, self._truth

        def read_log(request, timeout):
            reply = truth.read_log(request, timeout)
            if reply.body or not machine.alive:
                machine.sleep(0.2)
            return reply

        outside = Outside(
            clock,
            LoggingFeed(truth.projects, timedelta(seconds=self._every), late_limit, clock, read_log),
            LiveFleet(truth.projects, clock=clock, api=truth.compute_api(clock), folder=self.out / "fleet"),
            SettingsWatcher(
                settings, reload=True, check=lambda new: check_secrets(new.config), clock=self._reloads
            ),
            self._receivers.transport(machine),
        )
        self._state, self.up_since = State(self.out), self._world.elapsed
        machine.start("watch", Watch(outside, self._state, self.out).run)

    def kill(self):
        if self._machine:
            self._machine.alive, self._machine, self.up_since = False, None, inf
            self._state.close()
