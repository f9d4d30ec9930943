"""Simulated time. Threads take turns in a fixed order, and the clock jumps to when the next one wakes."""

import heapq
import itertools
from datetime import timedelta

from greenlet import getcurrent, greenlet

from pipeline.clock import Clock


class SimulatedClock(Clock):
    """Whoever makes it is its first thread: `sleep` there lets the others run for that long."""

    def __init__(self, start):
        self.start_time, self.elapsed = start, 0.0
        self._now = 0.0, start
        self._main, self._order, self._due = getcurrent(), itertools.count(), []

    def now(self):
        if self._now[0] != self.elapsed:
            self._now = self.elapsed, self.start_time + timedelta(seconds=self.elapsed)
        return self._now[1]

    def monotonic(self):
        return self.elapsed

    def flag(self):
        return _Flag(self)

    def sleep_until(self, time):
        self.sleep((time - self.now()).total_seconds())

    def _spawn(self, name, run):
        # A thread that ends, or raises, returns to the first thread.
        self._schedule([greenlet(run, parent=self._main)], 0)

    def _schedule(self, waiter, seconds):
        """`waiter` is a list of one thread. It is emptied by whatever wakes that thread first."""
        heapq.heappush(self._due, (round(self.elapsed + max(seconds, 0), 6), next(self._order), waiter))

    def _run_others(self, waiter):
        while waiter:
            assert self._due, "every thread is waiting for another"
            time, _, woken = heapq.heappop(self._due)
            if woken:
                self.elapsed = max(self.elapsed, time)
                woken.pop().switch()


class _Flag:
    def __init__(self, clock):
        self._clock, self._set, self._waiters = clock, False, []

    def is_set(self):
        return self._set

    def clear(self):
        self._set = False

    def set(self):
        self._set = True
        while self._waiters:
            self._clock._schedule(self._waiters.pop(0), 0)

    def wait(self, timeout=None):
        if not self._set:
            waiter = [getcurrent()]
            self._waiters = [*filter(None, self._waiters), waiter]
            if timeout is not None:
                self._clock._schedule(waiter, timeout)
            self._clock._run_others(waiter)
        return self._set
