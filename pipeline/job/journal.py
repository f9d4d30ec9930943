"""How a machine's memory is stored in Beam state.

Python's SDK has no map state. So memory is a bag of pages, each with the records that one step changed,
and a head that says how long the bag is. A worker keeps the decoded memory between steps, under the
stamp that it wrote to the head, and reads the bag only when it finds another stamp there.
"""

import threading
import uuid
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

import cachetools
import msgspec

from pipeline.core.model.dead_letters import DeadLetter, undecodable_letter
from pipeline.core.state.machine import Machine
from pipeline.core.state.memory import Memory
from pipeline.core.state.stored import VERSION, Change, change_of, restore, stored_types

_RECORDS_PER_PAGE = 500
_MAX_CACHED_RECORDS = 1_000_000


class _Page(msgspec.Struct):
    version: int
    number: int  # a bag has no order of its own
    changes: list[Change]


class Timers(msgspec.Struct, frozen=True, omit_defaults=True):
    """What stateful.py remembers of a key's timers since its last input."""

    looping_since: datetime | None = None
    drained: bool = False


class _Head(msgspec.Struct):
    stamp: str = ""
    pages: int = 0
    changes: int = 0
    timers: Timers = Timers()


_encode = msgspec.msgpack.Encoder().encode
_memories: cachetools.LRUCache[str, Memory] = cachetools.LRUCache(
    _MAX_CACHED_RECORDS, getsizeof=lambda memory: min(len(memory.cells) + 10, _MAX_CACHED_RECORDS)
)
_lock = threading.Lock()


class Journal:
    """One step's use of one key's state: make it, change `memory` and `timers`, then `commit`.

    `set_aside` has a dead letter for each page or record that could not be decoded. The commit removes them.
    """

    def __init__(self, head: Any, pages: Any, machine: Machine) -> None:
        self._head_state, self._pages, self._head = head, pages, _Head()
        if stored := head.read():
            # The head only counts the pages, so a new one can be made from them.
            with suppress(msgspec.DecodeError):
                self._head = msgspec.msgpack.decode(stored, type=_Head)
        # The cached memory is taken out, so that a bundle that fails cannot leave its changes in the cache.
        with _lock:
            cached = _memories.pop(self._head.stamp, None)
        self.memory, self.set_aside = cached or Memory(), list[DeadLetter]()
        self.timers = self._head.timers
        if stored and not cached:
            self.memory, self.set_aside = read_pages(pages.read(), machine)

    def commit(self) -> None:
        head, memory = self._head, self.memory
        changed = sorted(memory.take_changes())
        if not memory.cells:
            self._pages.clear()
            self._head_state.clear()
            return
        too_long = head.changes + len(changed) > 2 * len(memory.cells) + 50
        if too_long or self.set_aside or not head.stamp:
            self._pages.clear()
            head, changed = _Head(), list(memory.cells)
        if changed or head.timers != self.timers:
            head.timers = self.timers
            for start in range(0, len(changed), _RECORDS_PER_PAGE):
                changes = [change_of(memory, each) for each in changed[start : start + _RECORDS_PER_PAGE]]
                self._pages.add(_encode(_Page(VERSION, head.pages, changes)))
                head.pages += 1
            head.stamp, head.changes = uuid.uuid4().hex, head.changes + len(changed)
            self._head_state.write(_encode(head))
        with _lock:
            _memories[head.stamp] = memory


def read_pages(stored: Iterable[bytes], machine: Machine) -> tuple[Memory, list[DeadLetter]]:
    memory, pages, letters = Memory(), [], []
    for data in stored:
        try:
            page = msgspec.msgpack.decode(data, type=_Page)
            if page.version > VERSION:
                raise msgspec.DecodeError(f"it is in format {page.version}, from a later release")
            pages.append(page)
        except (msgspec.DecodeError, UnicodeError) as error:
            letters.append(undecodable_letter(machine.name, "a page of job state", error, data))
    pages.sort(key=lambda page: page.number)
    latest = {(change.kind, change.name): change for page in pages for change in page.changes}
    types = stored_types(machine)
    for change in latest.values():
        try:
            restore(memory, change, types)
        except (msgspec.DecodeError, UnicodeError) as error:
            source = f"job state: {change.kind} {change.name}"
            letters.append(undecodable_letter(machine.name, source, error, _encode(change)))
    memory.take_changes()
    return memory, letters
