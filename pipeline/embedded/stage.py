"""Runs one machine over all its keys, a round at a time.

A round is on the wall clock when it has a `now`. Without one it is on the input's clock: each item arrives
at its own time, and each record wakes exactly on time.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from pipeline.core.model.record import Record
from pipeline.core.state.driver import Answer, Driver
from pipeline.core.state.machine import INSTANT, Machine
from pipeline.core.state.memory import Memory


@dataclass(frozen=True)
class Round:
    until: datetime  # what is due by then wakes
    now: datetime | None = None
    caught_up: bool = False  # the source has no backlog left
    flush: bool = False  # the input has ended


class Stage:
    """One machine, and the memory of each of its keys. A round costs nothing for a key with nothing to do."""

    def __init__(self, machine: Machine, answer: Answer) -> None:
        self.machine, self._answer = machine, answer
        self.drivers: dict[str, Driver] = {}
        self._touched: dict[str, Driver] = {}
        self._next_wake: datetime | None = None
        self._knows_next_wake = False

    def driver(self, key: str) -> Driver:
        """For a caller that may change its memory."""
        if key not in self.drivers:
            self.drivers[key] = Driver(self.machine, Memory(), self._answer)
        self._touched[key], self._knows_next_wake = self.drivers[key], False
        return self.drivers[key]

    @property
    def memories(self) -> dict[str, Memory]:
        """To read. Another thread may do so, since this is a copy."""
        return {key: driver.memory for key, driver in list(self.drivers.items())}

    def next_wake(self) -> datetime | None:
        if not self._knows_next_wake:
            wakes = (driver.memory.next_wake() for driver in self.drivers.values())
            self._next_wake, self._knows_next_wake = min(filter(None, wakes), default=None), True
        return self._next_wake

    def take_touched(self) -> Iterable[tuple[str, Driver]]:
        """The keys that may have changed since the last call. One that stores nothing is forgotten."""
        if not self._touched:
            return ()
        touched, self._touched = self._touched, {}
        for key, driver in touched.items():
            if not driver.memory.cells:
                del self.drivers[key]
        return touched.items()

    def run(self, records: Iterable[Record], round: Round) -> list[Record]:
        machine, outputs = self.machine, list[Record]()
        keyed: dict[str, list[Record]] = {}
        for item in filter(machine.wants, records):
            keyed.setdefault(machine.key(item), []).append(item)
        for key, items in keyed.items():
            outputs += self._feed(self.driver(key), items, round.now)
        for_all = round.caught_up or round.flush
        if for_all or ((wake := self.next_wake()) and wake <= round.until):
            for key, driver in self.drivers.items():
                if for_all or ((wake := driver.memory.next_wake()) and wake <= round.until):
                    outputs += self.driver(key).wake(round.until, round.now)
                if round.caught_up:
                    outputs += driver.caught_up(round.now or round.until)
                if round.flush:
                    outputs += driver.pending()
        return outputs

    def _feed(self, driver: Driver, items: list[Record], now: datetime | None) -> list[Record]:
        outputs: list[Record] = []
        if now:
            for item in items:
                outputs += driver.receive(item, now)
            return outputs
        arrivals = list(map(self.machine.arrival, items))
        for index in sorted(range(len(items)), key=arrivals.__getitem__):
            time = arrivals[index][0]
            # An input that comes exactly at a deadline has met it, so only earlier wake-ups go first.
            if (wake := driver.memory.next_wake()) and wake < time:
                outputs += driver.wake(time - INSTANT)
            outputs += driver.receive(items[index], time)
        return outputs
