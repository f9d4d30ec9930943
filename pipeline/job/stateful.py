"""The one transform that runs any of the state machines, on Beam's state and timers.

Beam does not tell a step that the job is draining, and a drain ends only when no timer is left. What a
drain does is fire event-time timers at once. So a timer that fires far ahead of the clock means a drain,
and `_Step` makes sure that a machine which keeps waking itself comes to set such a timer.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.coders import BytesCoder
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import BagStateSpec, ReadModifyWriteStateSpec, TimerSpec, on_timer
from apache_beam.utils.timestamp import Timestamp

from pipeline.core.model.dead_letters import DeadLetter, undecodable_letter
from pipeline.core.model.record import Record
from pipeline.core.state.driver import Answer, Driver
from pipeline.core.state.machine import Machine, decode_input
from pipeline.job.batches import DEAD, MAIN, Batch, count, emit
from pipeline.job.clock import JobClock, as_datetime
from pipeline.job.journal import Journal, Timers

# The watermark follows publish time, so only a drain can carry it this far past the clock.
_DRAINING = timedelta(seconds=60)
# A timer also wakes whatever is due this soon after it, so that a storm does not fire one timer for each VM.
_SAME_MOMENT = timedelta(seconds=1)
# A drain waits for processing-time timers, so they are set for short waits only.
_LONGEST_PUNCTUAL = timedelta(minutes=3)
# A shorter wait may be over before a draining runner gets round to its timer, which then looks on time.
# So after `_LONGEST_LOOP` of nothing but shorter waits, a key waits this long once.
_TELLING_WAIT = timedelta(seconds=30)
_LONGEST_LOOP = timedelta(minutes=5)


class Stateful(beam.PTransform):
    """Batches of a machine's inputs in; batches of its outputs, and dead letters, out."""

    def __init__(
        self, machine: Machine, clock: JobClock, answer: Answer = lambda _: None, *, punctual: bool = False
    ) -> None:
        """A `punctual` machine also wakes by the worker's clock, so a backlog does not hold it up."""
        super().__init__()
        self._machine, self._step = machine, _Step(machine, clock, answer, punctual and clock.has_timers)

    def expand(self, inputs: Any) -> Any:
        """`inputs` is a dict of PCollections. Each name becomes part of a step's label."""
        # Bytes cross the shuffle, so that no coder depends on a class and an update stays compatible.
        parts = [each | f"Key {name}" >> beam.ParDo(_Key(self._machine)) for name, each in inputs.items()]
        keyed = parts | "Gather" >> beam.Flatten() if len(parts) > 1 else parts[0]
        return keyed | "Step" >> beam.ParDo(self._step).with_outputs(DEAD, main=MAIN)


class _Key(beam.DoFn):
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def process(self, batch: Batch) -> Iterator[tuple[str, bytes]]:
        keyed: defaultdict[str, list[Record]] = defaultdict(list)
        for item in filter(self._machine.wants, batch):
            keyed[self._machine.key(item)].append(item)
        return ((key, pack(items)) for key, items in keyed.items())


def pack(items: list[Any]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(items), 1)


def unpack(packed: bytes, machine: Machine) -> Iterator[Record]:
    """An item that cannot be decoded comes as a dead letter, and spoils none of the others."""
    try:
        items = msgspec.msgpack.decode(zlib.decompress(packed), type=list[msgspec.Raw])
    except (msgspec.DecodeError, zlib.error) as error:
        yield undecodable_letter(machine.name, "a shuffled batch", error, packed)
        return
    for item in items:
        try:
            yield decode_input(machine, item)
        except (msgspec.DecodeError, UnicodeError) as error:
            yield undecodable_letter(machine.name, "a shuffled item", error, bytes(item))


def _timer_time(time: datetime) -> Timestamp:
    """Rounded up. A runner keeps whole milliseconds, and a timer that fired early would be set again."""
    return Timestamp.from_utc_datetime(time + timedelta(microseconds=-time.microsecond % 1000))


class _Step(beam.DoFn):
    HEAD = ReadModifyWriteStateSpec("head", BytesCoder())
    PAGES = BagStateSpec("pages", BytesCoder())
    # In event time, a deadline cannot pass while the entry that meets it is still in the subscription.
    WAKE = TimerSpec("wake", TimeDomain.WATERMARK)
    # Only a punctual machine sets this one.
    NUDGE = TimerSpec("nudge", TimeDomain.REAL_TIME)
    _HEAD, _PAGES = beam.DoFn.StateParam(HEAD), beam.DoFn.StateParam(PAGES)
    _WAKE, _NUDGE = beam.DoFn.TimerParam(WAKE), beam.DoFn.TimerParam(NUDGE)
    _TIME = beam.DoFn.TimestampParam

    def __init__(self, machine: Machine, clock: JobClock, answer: Answer, punctual: bool) -> None:
        self._machine, self._clock, self._answer, self._punctual = machine, clock, answer, punctual

    def default_label(self) -> str:
        return "Machine"  # Dataflow finds the state by this label, which by default is the class's name

    def process(
        self,
        element: tuple[str, bytes],
        time: Any = _TIME,
        head: Any = _HEAD,
        pages: Any = _PAGES,
        wake: Any = _WAKE,
        nudge: Any = _NUDGE,
    ) -> Iterator[Any]:
        journal, driver = self._open(head, pages)
        now, outputs = self._clock.now(time), list[Record]()
        for item in unpack(element[1], self._machine):
            outputs += [item] if isinstance(item, DeadLetter) else driver.receive(item, now)
        journal.timers = Timers()
        self._set_timers(journal, wake, nudge, now, earliest=as_datetime(time))
        return self._commit(journal, outputs)

    @on_timer(WAKE)
    def on_wake(
        self,
        time: Any = _TIME,
        head: Any = _HEAD,
        pages: Any = _PAGES,
        wake: Any = _WAKE,
        nudge: Any = _NUDGE,
    ) -> Iterator[Any]:
        journal, driver = self._open(head, pages)
        now, watermark = self._clock.now(time), as_datetime(time)
        if watermark - now > _DRAINING:
            count(f"{self._machine.name}_drained")
            nudge.clear()
            journal.timers = Timers(drained=True)
            return self._commit(journal, driver.drain(now))
        outputs = driver.wake(min(now, watermark + _SAME_MOMENT), now)
        # A timer that fires a little early may mean clock skew, or a drain. The next one is set twice as
        # far ahead: in a drain it too fires at once, and so the lead soon grows past `_DRAINING`.
        earliest = watermark + max(watermark - now, timedelta())
        due, since = journal.memory.next_wake(), journal.timers.looping_since or now
        looping = due is not None and due - now < _TELLING_WAIT
        if looping and now - since >= _LONGEST_LOOP:
            looping, earliest = False, max(earliest, now + _TELLING_WAIT)
        journal.timers = Timers(looping_since=since if looping else None)
        self._set_timers(journal, wake, nudge, now, earliest)
        return self._commit(journal, outputs)

    @on_timer(NUDGE)
    def on_nudge(
        self,
        time: Any = _TIME,
        head: Any = _HEAD,
        pages: Any = _PAGES,
        wake: Any = _WAKE,
        nudge: Any = _NUDGE,
    ) -> Iterator[Any]:
        journal, driver = self._open(head, pages)
        if journal.timers.drained:  # a timer that was already in the bundle fires though it was cleared
            return self._commit(journal, [])
        now = self._clock.now(time)
        outputs = driver.wake(now, now)
        self._set_timers(journal, wake, nudge, now, earliest=now)
        return self._commit(journal, outputs)

    def _open(self, head: Any, pages: Any) -> tuple[Journal, Driver]:
        journal = Journal(head, pages, self._machine)
        return journal, Driver(self._machine, journal.memory, self._answer)

    def _set_timers(self, journal: Journal, wake: Any, nudge: Any, now: datetime, earliest: datetime) -> None:
        due = journal.memory.next_wake()
        if not due:
            return
        if self._punctual and due - now <= _LONGEST_PUNCTUAL:
            nudge.set(_timer_time(due))
            # The nudge does the waking. That frees the other timer to stay where only a drain fires it early.
            earliest = max(earliest, now + 2 * _DRAINING)
        wake.set(_timer_time(max(due, earliest)))

    def _commit(self, journal: Journal, outputs: list[Record]) -> Iterator[Any]:
        journal.commit()
        return emit(self._machine.name, [*journal.set_aside, *outputs])
