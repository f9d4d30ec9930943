"""Runs a machine's steps on one key's memory, so that a fault in one step harms nothing else.

- A step is all or nothing. If it raises, its changes are undone and its outputs are dropped.
- The input or record is then tried again, after each of `RETRY_DELAYS`.
- The first failure and the last each leave a dead letter, with the traceback and the record.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import msgspec

from pipeline.core.model.dead_letters import bug_letter
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import Machine, Question, Steps, decode_input
from pipeline.core.state.memory import Cell, Memory

RETRY_DELAYS = (timedelta(seconds=1), timedelta(seconds=15), timedelta(minutes=2))
_COUNTED_FOR = timedelta(minutes=10)  # a record that then wakes without a fault starts afresh

Answer = Callable[[Any], Any]


class Retry(Record, frozen=True):
    """An input that waits to be tried again. With no `item`, it counts a record's failures to wake."""

    stored_as = "Retry"

    failures: int
    item: bytes | None = None


@dataclass
class Driver:
    machine: Machine
    memory: Memory
    answer: Answer

    def receive(self, item: Record, now: datetime, failures: int = 0) -> list[Record]:
        try:
            return self._run(self.machine.receive(self.memory, item, now))
        except Exception as error:
            if failures < len(RETRY_DELAYS):
                packed = msgspec.msgpack.encode(item)
                self.memory.put(stable_id(packed), Retry(failures + 1, packed), now + RETRY_DELAYS[failures])
            return self._letters(error, item, failures)

    def wake(self, until: datetime, now: datetime | None = None) -> list[Record]:
        """Wakes what is due by `until`. With no `now`, each record wakes exactly on time."""
        outputs: list[Record] = []
        while due := self.memory.take_due(until):
            name, cell = due
            if type(cell.record) is Retry:
                outputs += self._retry(cell.record, now or cell.wake)
            else:
                outputs += self._wake(name, cell, now or cell.wake)
        return outputs

    def caught_up(self, now: datetime) -> list[Record]:
        return self._once(self.machine.caught_up(self.memory, now))

    def pending(self) -> list[Record]:
        return self._once(self.machine.pending(self.memory))

    def drain(self, now: datetime) -> list[Record]:
        outputs: list[Record] = []
        for name, retry in self.memory.all(Retry):
            self.memory.drop(Retry, name)
            outputs += self._retry(Retry(len(RETRY_DELAYS), retry.item), now)
        return outputs + self._once(self.machine.drain(self.memory, now))

    def _wake(self, name: str, cell: Cell, now: datetime) -> list[Record]:
        try:
            return self._run(self.machine.wake(self.memory, name, cell.record, now))
        except Exception as error:
            counter = f"{cell.record.stored_as}/{name}"
            failures = (self.memory.get(Retry, counter) or Retry(0)).failures
            if failures < len(RETRY_DELAYS):
                again = now + RETRY_DELAYS[failures]
                self.memory.put(name, cell.record, again, cell.parent)
                self.memory.put(counter, Retry(failures + 1), again + _COUNTED_FOR)
            else:
                self.memory.drop(Retry, counter)
            return self._letters(error, cell.record, failures)

    def _retry(self, retry: Retry, now: datetime) -> list[Record]:
        if retry.item is None:
            return []
        try:
            item = decode_input(self.machine, retry.item)
        except msgspec.DecodeError as error:
            return self._letters(error, retry, len(RETRY_DELAYS))
        return self.receive(item, now, retry.failures)

    def _once(self, steps: Steps) -> list[Record]:
        try:
            return self._run(steps)
        except Exception as error:
            return [bug_letter(self.machine.name, error, None, "not tried again")]

    def _run(self, steps: Steps) -> list[Record]:
        mark, outputs = self.memory.mark(), []
        try:
            output = next(steps, None)
            while output is not None:
                if isinstance(output, Question):
                    output = steps.send(self.answer(output))
                else:
                    outputs.append(output)
                    output = next(steps, None)
        except StopIteration:
            pass
        except Exception:
            self.memory.undo(mark)
            raise
        return outputs

    def _letters(self, error: Exception, subject: Record, earlier_failures: int) -> list[Record]:
        if earlier_failures == 0:
            return [bug_letter(self.machine.name, error, subject, "will be tried again")]
        if earlier_failures == len(RETRY_DELAYS):
            return [bug_letter(self.machine.name, error, subject, "given up")]
        return []
