"""One key's state: small records, each with the time at which it wakes."""

import heapq
from collections import defaultdict
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from pipeline.core.model.record import Record

R = TypeVar("R", bound=Record)
Address = tuple[str, str]  # the record's `stored_as`, and its name


class Cell(msgspec.Struct, frozen=True, gc=False):
    record: Any
    wake: datetime
    parent: str  # files it with others of its type, so that `Memory.all` finds them together


class Memory:
    """Every change is logged, so that a failed step can be undone and only what changed is stored."""

    def __init__(self) -> None:
        self.cells: dict[Address, Cell] = {}
        self._log: list[tuple[Address, Cell | None]] = []  # what each change replaced
        self._children: defaultdict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
        self._wakes: list[tuple[datetime, Address]] = []  # a heap, which may hold outdated times

    def get(self, kind: type[R], name: str = "") -> R | None:
        cell = self.cells.get((kind.stored_as, name))
        return cell.record if cell else None

    def wake_of(self, kind: type[Record], name: str) -> datetime:
        return self.cells[kind.stored_as, name].wake

    def all(self, kind: type[R], parent: str = "") -> list[tuple[str, R]]:
        """Sorted by name, so that no result depends on the order in which state was stored."""
        return sorted(self._children.get((kind.stored_as, parent), {}).items())

    def every(self, kind: type[R]) -> list[tuple[str, R]]:
        """Like `all`, whatever the parent."""
        # Copied first, since /metrics reads from another thread.
        filed = (each for (tag, _), each in list(self._children.items()) if tag == kind.stored_as)
        return sorted(item for each in filed for item in list(each.items()))

    def count(self, kind: type[Record], parent: str = "") -> int:
        return len(self._children.get((kind.stored_as, parent), ()))

    def put(self, name: str, record: Record, wake: datetime, parent: str = "") -> None:
        address = (record.stored_as, name)
        self._log.append((address, self._set(address, Cell(record, wake, parent))))

    def drop(self, kind: type[Record], name: str = "") -> None:
        address = (kind.stored_as, name)
        if address in self.cells:
            self._log.append((address, self._set(address, None)))

    def next_wake(self) -> datetime | None:
        while self._wakes:
            wake, address = self._wakes[0]
            cell = self.cells.get(address)
            if cell and cell.wake == wake:
                return wake
            heapq.heappop(self._wakes)
        return None

    def take_due(self, until: datetime) -> tuple[str, Cell] | None:
        """Removes the record that wakes first, if it is due by `until`, and gives it with its name."""
        wake = self.next_wake()
        if wake is None or wake > until:
            return None
        address = heapq.heappop(self._wakes)[1]
        cell = self.cells[address]
        self._log.append((address, self._set(address, None)))
        return address[1], cell

    def mark(self) -> int:
        return len(self._log)

    def undo(self, mark: int) -> None:
        while len(self._log) > mark:
            self._set(*self._log.pop())

    def take_changes(self) -> set[Address]:
        """What was put or dropped since the last call."""
        changed = {address for address, _ in self._log}
        self.forget_changes()
        return changed

    def forget_changes(self) -> None:
        self._log.clear()

    def _set(self, address: Address, cell: Cell | None) -> Cell | None:
        kind, name = address
        old = self.cells.pop(address, None)
        if old:
            siblings = self._children[kind, old.parent]
            del siblings[name]
            if not siblings:
                del self._children[kind, old.parent]
        if cell:
            self.cells[address] = cell
            self._children[kind, cell.parent][name] = cell.record
            if not old or old.wake != cell.wake:
                heapq.heappush(self._wakes, (cell.wake, address))
                if len(self._wakes) > 2 * len(self.cells) + 100:
                    self._wakes = sorted((each.wake, place) for place, each in self.cells.items())
        return old
