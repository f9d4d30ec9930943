"""The shape that every state machine has.

- A machine gets the time as an argument, and does no I/O. To learn something from outside, it yields a
  `Question` and is sent the answer.
- Its state is a set of small records, so that one input changes a few of them and not the whole.
- Every record has a wake-up time. Waking removes it, so what a machine does not put back has expired.
"""

from collections.abc import Generator
from datetime import datetime, timedelta
from typing import Any, ClassVar, Protocol

import msgspec

from pipeline.core.model.record import Record
from pipeline.core.state.memory import Memory
from pipeline.core.state.upgrade import upgrade_input

Steps = Generator[Record, Any, None]

INSTANT = timedelta(microseconds=1)
BACKSTOP = timedelta(days=400)  # the wake-up of a record that is meant to be dropped along with another


class Question(Record, frozen=True):
    pass


class ReadUpTo(Question, frozen=True):
    """Asked before concluding anything from silence: up to when have this project's entries been read?

    The answer is None from a runner that wakes a record only once its input has been read that far.
    """

    project: str


def ask_again_at(read_up_to: datetime, now: datetime) -> datetime:
    """When to ask `ReadUpTo` again. Soon if the source is a little behind, and less often if it is down."""
    return now + min(max((now - read_up_to) / 4, timedelta(seconds=1)), timedelta(minutes=1))


class Machine(Protocol):
    name: ClassVar[str]  # the `step` of its dead letters
    inputs: ClassVar[Any]  # the union of the record types that it receives
    stores: ClassVar[tuple[type[Record], ...]]

    def wants(self, item: Record) -> bool:
        """Whether the item is one of its inputs."""
        return isinstance(item, self.inputs)

    def key(self, item: Any) -> str:
        """Items with one key share one memory."""

    def arrival(self, item: Any) -> tuple[datetime, Any]:
        """When a replay delivers the item, and a tie-breaker."""

    def receive(self, memory: Memory, item: Any, now: datetime) -> Steps: ...

    def wake(self, memory: Memory, name: str, record: Any, now: datetime) -> Steps:
        yield from ()

    def caught_up(self, memory: Memory, now: datetime) -> Steps:
        """The runner has read its whole backlog, so nothing need wait any longer for the rest of one."""
        yield from ()

    def pending(self, memory: Memory) -> Steps:
        """The input has ended. Flushes pending output. Does not fire deadlines."""
        yield from ()

    def drain(self, memory: Memory, now: datetime) -> Steps:
        """The job is stopping for good."""
        yield from ()


def decode_input(machine: Machine, data: bytes | msgspec.Raw) -> Any:
    """Raises `msgspec.DecodeError` for an item that this release cannot read."""
    try:
        return msgspec.msgpack.decode(data, type=machine.inputs)
    except msgspec.ValidationError:
        upgraded = upgrade_input(machine.name, msgspec.msgpack.decode(data))
        return msgspec.msgpack.decode(msgspec.msgpack.encode(upgraded), type=machine.inputs)
