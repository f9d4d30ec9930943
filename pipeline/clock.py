"""Time, waiting and background work, for everything that `watch` runs.

Code that gets these from a `Clock` can be run on simulated time, by a test that brings its own.
"""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Protocol


class Flag(Protocol):
    """What `threading.Event` offers."""

    def set(self) -> None: ...
    def clear(self) -> None: ...
    def is_set(self) -> bool: ...
    def wait(self, timeout: float | None = None) -> bool: ...


class Clock:
    """The machine's own. Hold no lock while waiting, since simulated threads take turns."""

    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()

    def flag(self) -> Flag:
        return threading.Event()

    def sleep(self, seconds: float) -> None:
        self.flag().wait(seconds)

    def start(self, name: str, work: Callable[[], object]) -> Flag:
        """Runs `work` on a thread that does not hold up the exit. The flag is set when it has ended."""
        done = self.flag()

        def run() -> None:
            try:
                work()
            finally:
                done.set()

        self._spawn(name, run)
        return done

    def note_reply(self, date: datetime, seconds_taken: float) -> None:
        """`date` is the Date header of a reply that has just come from Google. Only a `SourceClock` cares."""

    def _spawn(self, name: str, run: Callable[[], None]) -> None:
        threading.Thread(target=run, name=name, daemon=True).start()


SYSTEM_CLOCK = Clock()

_TOLERANCE = timedelta(seconds=2)  # an HTTP Date has whole seconds


class SourceClock(Clock):
    """The time according to Google, which stamps the entries. Until Google has answered, the machine's.

    Between answers it runs on the monotonic clock. So a step of the machine's clock changes nothing, and
    after a sleep it jumps forward with the first answer.
    """

    def __init__(self, machine: Clock = SYSTEM_CLOCK) -> None:
        self.machine = machine
        self._anchor: tuple[datetime, float] | None = None
        self.skew: timedelta | None = None  # how far the machine's clock was ahead at the last answer

    def now(self) -> datetime:
        if anchor := self._anchor:
            return anchor[0] + timedelta(seconds=self.machine.monotonic() - anchor[1])
        return self.machine.now()

    def monotonic(self) -> float:
        return self.machine.monotonic()

    def flag(self) -> Flag:
        return self.machine.flag()

    def note_reply(self, date: datetime, seconds_taken: float) -> None:
        earliest, latest = date - _TOLERANCE, date + _TOLERANCE + timedelta(seconds=seconds_taken)
        now = own = self.machine.now()
        if not earliest <= now <= latest and not earliest <= (now := self.now()) <= latest:
            now = date
        self._anchor, self.skew = (now, self.monotonic()), own - now

    def note_past(self, time: datetime) -> None:
        """Google has stamped something with `time`, so it is no earlier than that."""
        if time - self.now() > _TOLERANCE:
            self._anchor, self.skew = (time, self.monotonic()), self.machine.now() - time

    def _spawn(self, name: str, run: Callable[[], None]) -> None:
        self.machine._spawn(name, run)
