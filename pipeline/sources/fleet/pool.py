"""A bounded pool of daemon threads.

The standard library's pool joins its threads at exit, so one hung call would hold up Ctrl-C for a minute.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable

_MAX_QUEUED = 2500

log = logging.getLogger(__name__)


class Pool:
    """Its threads start when there is work, and end when there is none."""

    def __init__(self, name: str, size: int) -> None:
        self._name, self._size = name, size
        self._lock = threading.Lock()
        self._queue: deque[tuple[Callable[[], None], threading.Event]] = deque()
        self._unfinished: set[threading.Event] = set()
        self._threads: set[threading.Thread] = set()
        self._closed = False

    def submit(self, work: Callable[[], None]) -> threading.Event:
        """The event is set when the work has ended, or was dropped because the pool is full or closed."""
        done = threading.Event()
        with self._lock:
            if self._closed or len(self._queue) >= _MAX_QUEUED:
                done.set()
                return done
            self._queue.append((work, done))
            self._unfinished.add(done)
            if len(self._threads) < self._size:
                thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                thread.start()
                self._threads.add(thread)
        return done

    def close(self) -> list[threading.Thread]:
        """Drops the work that has not begun, frees whoever waits, and returns the threads still at work."""
        with self._lock:
            self._closed = True
            self._queue.clear()
            for done in self._unfinished:
                done.set()
            return list(self._threads)

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads.remove(threading.current_thread())
                    return
                work, done = self._queue.popleft()
            try:
                work()
            except Exception as error:
                # The error's text could quote a VM's metadata.
                log.error("%s: a fault in hostwatch: %s", self._name, type(error).__name__)
            with self._lock:
                self._unfinished.remove(done)
                done.set()
