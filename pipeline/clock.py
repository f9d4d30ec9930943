"""Time, waiting and background work, for everything that `watch` runs.

Code that gets these from a `Clock` can be run on simulated time, by a test that brings its own.
"""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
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

    def _spawn(self, name: str, run: Callable[[], None]) -> None:
        threading.Thread(target=run, name=name, daemon=True).start()


SYSTEM_CLOCK = Clock()
