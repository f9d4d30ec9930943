"""The machine for one receiver: the one loop that paces, retries and gives up, for every channel.

- One attempt is under way at a time, and the most severe message goes first.
- A newer revision replaces one that is still waiting.
- A message ends as a `Delivered` only after its attempt has ended.
- A message that keeps failing leaves a dead letter long before it is given up, so that someone learns of it.
- A channel may ask to repeat a firing message, as Alertmanager's does. Repeats go last, and make no row.
- A silenced alert is sent when its silence ends or is lifted, unless it is over by then.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, ClassVar

from msgspec.structs import replace

from pipeline.core.config.schema import Timing
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.events import Severity
from pipeline.core.model.messages import Delivery, Message, Outcome, Result, Send, State
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import BACKSTOP, Machine, Question, Steps
from pipeline.core.state.memory import Memory

STILL_TRYING = "not sent yet"  # starts the reason of a dead letter whose message is still being retried

_FAILURES_WORTH_REPORTING = 5  # about half a minute of them
_POLL = timedelta(seconds=0.5)
_LONGEST_BACKOFF_SECONDS = 120
_REPEAT_BACKOFF_SECONDS = 60
_LONGEST_FIRING = timedelta(days=120)  # notices come up to 90 days ahead
# A worker's config can be this far behind. The two times add up to under the 15 s that a lift may take.
_CONFIG_LAG = timedelta(seconds=10)
_CHECK_SILENCES_EVERY = timedelta(seconds=4)


class Attempt(Question, frozen=True):
    """Answered with `Attempted`, or with `UnderWay`, in which case it is asked again."""

    send: Send
    number: int
    wait: bool = False  # the answer must be `Attempted`


class StillSilenced(Question, frozen=True):
    """Answered with the time at which the silence now ends, or None."""

    message: Message
    now: datetime


class Attempted(Record, frozen=True):
    outcome: Outcome
    at: datetime
    pace: float = 0  # seconds that the receiver needs between messages


class UnderWay(Record, frozen=True):
    at: datetime  # when this answer was given


class Delivered(Record, frozen=True):
    """How a message ended: a row of `alerts`."""

    message: Message
    delivery: Delivery
    attempts: int = 0
    error: str | None = None


class Queued(Record, frozen=True):
    stored_as = "Queued"

    message: Message
    since: datetime
    due: datetime
    attempts: int = 0
    progress: tuple[str, ...] = ()
    repeat: bool = False  # it has been delivered before


class Resend(Record, frozen=True):
    """A delivered message that its receiver needs again. It wakes when it is to join the queue."""

    stored_as = "Resend"

    message: Message
    attempts: int  # so far, so that each attempt has a number of its own


class SilencedMessage(Record, frozen=True):
    """An alert that is firing under a silence. It is sent when the silence ends."""

    stored_as = "Muted"

    message: Message


class SilenceCheck(Record, frozen=True):
    """Wakes to see if any silence was lifted, so that each `SilencedMessage` need not wake for that."""

    stored_as = "SilenceCheck"


class ReceiverKnows(Record, frozen=True):
    """What the receiver knows of an alert. The alert's withheld messages are tracked in a second record."""

    stored_as = "Heard"

    revision: int = 0
    fingerprint: str = ""
    awaits_end: bool = False  # its latest revision, sent or not, is firing
    thread: dict[str, str] = {}  # noqa: RUF012 - msgspec copies an empty default
    severity: Severity | None = None  # None: nothing has reached it yet
    alarms: int = 0
    resolved: bool = False
    silenced_vms: str = ""  # a hash of their names


class NextAttempt(Record, frozen=True):
    """Wakes when the next attempt may start, or the current one may have ended."""

    stored_as = "Turn"

    free_at: datetime
    under_way: Queued | None = None


@dataclass(frozen=True)
class Outbox(Machine):
    timing: Timing
    success: Delivery = Delivery.SENT

    name: ClassVar[str] = "deliver"
    inputs: ClassVar[Any] = Message
    stores: ClassVar[tuple[type[Record], ...]] = (
        Queued,
        Resend,
        SilencedMessage,
        SilenceCheck,
        ReceiverKnows,
        NextAttempt,
    )

    def key(self, item: Message) -> str:
        return item.receiver or ""

    def arrival(self, item: Message) -> tuple[datetime, Any]:
        return item.created_at, (item.alert_id, item.revision, item.withheld or "")

    def receive(self, memory: Memory, item: Message, now: datetime) -> Steps:
        known = _known(memory, item)
        if item.revision <= known.revision:
            return
        if item.only_if_heard and not known.awaits_end:
            memory.drop(SilencedMessage, item.alert_id)  # sent after its end, it would never resolve
            return
        latest = replace(
            known,
            revision=item.revision,
            fingerprint=item.fingerprint,
            awaits_end=item.state is State.FIRING,
            silenced_vms=_names_hash(item) if item.withheld is Delivery.SILENCED else "",
        )
        self._remember(memory, item, latest, now)
        if known.revision and item.fingerprint == known.fingerprint:
            return  # only other owners' VMs changed
        memory.drop(SilencedMessage, item.alert_id)
        if item.silenced_until:
            self._hold_back(memory, item, item.silenced_until, now)
        if item.withheld:
            yield Delivered(item, item.withheld)
        elif not known.revision and _ends_what_was_silenced(memory, item):
            yield Delivered(item, Delivery.SILENCED)
        else:
            memory.drop(Resend, item.alert_id)
            yield from self._enqueue(memory, Queued(item, since=now, due=now), now)

    def wake(self, memory: Memory, name: str, record: Record, now: datetime) -> Steps:
        if isinstance(record, NextAttempt):
            yield from self._send_due(memory, record, now)
        elif isinstance(record, Resend):
            yield from self._enqueue(
                memory, Queued(record.message, now, now, record.attempts, repeat=True), now
            )
        elif isinstance(record, SilenceCheck):
            yield from self._check_silences(memory, now)
        elif isinstance(record, SilencedMessage):
            if until := (yield StillSilenced(record.message, now)):
                self._hold_back(memory, record.message, until, now)
            else:
                yield from self._release(memory, record.message, now)

    def caught_up(self, memory: Memory, now: datetime) -> Steps:
        """Asks after the attempt that is under way, without waiting for the next poll."""
        if (next_attempt := memory.get(NextAttempt)) and next_attempt.under_way:
            yield from self._send_due(memory, next_attempt, now)

    def drain(self, memory: Memory, now: datetime) -> Steps:
        """One last try for each. After the first that would need a retry, the rest fail untried."""
        next_attempt, reason = memory.get(NextAttempt) or NextAttempt(now), ""
        memory.drop(NextAttempt)
        waiting = sorted((each for _, each in memory.all(Queued)), key=_priority)
        for queued in filter(None, (next_attempt.under_way, *waiting)):
            memory.drop(Queued, queued.message.alert_id)
            if queued.repeat:
                if queued is next_attempt.under_way:  # it must not land after the alert's resolution
                    yield replace(_attempt(memory, queued), wait=True)
                continue
            if reason:
                yield from _fail(queued, reason)
                continue
            attempted = yield replace(_attempt(memory, queued), wait=True)
            if attempted.outcome.result is Result.RETRY:
                reason = f"the job was drained while the receiver was failing: {attempted.outcome.reason}"
                attempted = replace(
                    attempted, outcome=replace(attempted.outcome, result=Result.GIVE_UP, reason=reason)
                )
            yield from self._record_outcome(memory, queued, attempted)
        # A timer that went on setting itself would keep the drain from ending.
        memory.drop(SilenceCheck)
        for name, _ in memory.all(Resend):
            memory.drop(Resend, name)

    def _enqueue(self, memory: Memory, queued: Queued, now: datetime) -> Steps:
        memory.put(queued.message.alert_id, queued, now + BACKSTOP)
        next_attempt = memory.get(NextAttempt) or NextAttempt(now)
        if next_attempt.under_way is None and next_attempt.free_at <= now:
            yield from self._send_due(memory, next_attempt, now)
        elif next_attempt.under_way is None:
            memory.put("", next_attempt, next_attempt.free_at)

    def _send_due(self, memory: Memory, next_attempt: NextAttempt, now: datetime) -> Steps:
        queued, free_at = next_attempt.under_way, next_attempt.free_at
        while queued or (free_at <= now and (queued := _take_next(memory, now))):
            attempted: Attempted | UnderWay = yield _attempt(memory, queued)
            if isinstance(attempted, UnderWay):
                # Counted from the answer. A timer that is already due when it is set would starve the host.
                memory.put("", NextAttempt(free_at, under_way=queued), max(now, attempted.at) + _POLL)
                return
            yield from self._record_outcome(memory, queued, attempted)
            pause = min(
                max(attempted.pace, attempted.outcome.retry_after or 0), self.timing.retry_for.total_seconds()
            )
            queued, now = None, max(now, attempted.at)
            free_at = now + timedelta(seconds=pause)
        next_due = min((each.due for _, each in memory.all(Queued)), default=now)
        if (wake := max(free_at, next_due)) > now:
            memory.put("", NextAttempt(free_at), wake)
        else:
            memory.drop(NextAttempt)

    def _record_outcome(self, memory: Memory, queued: Queued, attempted: Attempted) -> Steps:
        message, outcome, now = queued.message, attempted.outcome, attempted.at
        queued = replace(queued, attempts=queued.attempts + 1, progress=outcome.progress or queued.progress)
        superseded = memory.get(Queued, message.alert_id) is not None
        known = _known(memory, message)
        known = replace(known, thread=outcome.thread or known.thread)
        if outcome.result is Result.SENT:
            known = replace(
                known,
                severity=message.severity,
                alarms=message.alarms,
                resolved=message.state is State.RESOLVED,
            )
            if not queued.repeat:
                yield Delivered(message, self.success, queued.attempts)
            if outcome.repeat_after and not superseded:
                self._resend(memory, queued, now + timedelta(seconds=outcome.repeat_after))
        # A refused repeat is tried again: it was accepted before, so the receiver may just be restarting.
        elif outcome.result is Result.GIVE_UP and not queued.repeat:
            yield from _fail(queued, outcome.reason)
        elif now - queued.since >= self.timing.retry_for:
            yield from _fail(queued, f"still failing after {queued.attempts} attempts: {outcome.reason}")
        elif not superseded:
            backoff = outcome.retry_after or _backoff_seconds(queued)
            due = now + min(timedelta(seconds=backoff), self.timing.retry_for)
            memory.put(message.alert_id, replace(queued, due=due), now + BACKSTOP)
            if queued.attempts == _FAILURES_WORTH_REPORTING and not queued.repeat:
                yield _letter(message, f"{STILL_TRYING}, and will be tried again: {outcome.reason}")
        if outcome.refused and outcome.result is not Result.GIVE_UP:
            yield from _fail(queued, outcome.refused)
        self._remember(memory, message, known, now)

    def _resend(self, memory: Memory, queued: Queued, due: datetime) -> None:
        message = queued.message
        longest = _LONGEST_FIRING if message.state is State.FIRING else self.timing.retry_for
        if due - message.created_at <= longest:
            # Without its lists of VMs, which in a storm are too large to store again every minute.
            memory.put(
                message.alert_id, Resend(replace(message, vms=(), instance_names=()), queued.attempts), due
            )

    def _hold_back(self, memory: Memory, message: Message, until: datetime, now: datetime) -> None:
        # Updates about several VMs are spaced out. Wait for the next, which may say that they are all back.
        next_update = message.created_at + self.timing.update_every + _CHECK_SILENCES_EVERY
        wake = max(until, next_update) if message.vm_count > 1 else until
        memory.put(message.alert_id, SilencedMessage(replace(message, silenced_until=until)), wake)
        # A dry run never reloads its config, so there no silence can be lifted.
        if self.success is not Delivery.DRY_RUN and not memory.get(SilenceCheck):
            memory.put("", SilenceCheck(), now + _CHECK_SILENCES_EVERY)

    def _check_silences(self, memory: Memory, now: datetime) -> Steps:
        for _, silenced in memory.all(SilencedMessage):
            if (silenced.message.silenced_until or now) <= now:
                continue  # its silence has run out, and it wakes by itself
            # The worker that routed a newer message may know of a silence that this one has yet to load.
            if now - silenced.message.created_at < _CONFIG_LAG:
                continue
            if not (yield StillSilenced(silenced.message, now)):
                yield from self._release(memory, silenced.message, now)
        if memory.count(SilencedMessage):
            memory.put("", SilenceCheck(), now + _CHECK_SILENCES_EVERY)

    def _release(self, memory: Memory, message: Message, now: datetime) -> Steps:
        memory.drop(SilencedMessage, message.alert_id)
        # Its revision rises by only one, so that a later revision that is on its way still wins.
        released = replace(message, revision=message.revision + 1, withheld=None, silenced_until=None)
        yield from self.receive(memory, replace(released, created_at=now), now)

    def _remember(self, memory: Memory, message: Message, known: ReceiverKnows, now: datetime) -> None:
        if not message.updatable:
            keep = self.timing.backlog_limit
        elif message.state is State.RESOLVED or message.withheld:
            keep = self.timing.late_limit + self.timing.retry_for
        else:
            keep = _LONGEST_FIRING
        memory.put(f"{message.alert_id}/{message.withheld}", known, now + keep)


def _known(memory: Memory, message: Message) -> ReceiverKnows:
    return memory.get(ReceiverKnows, f"{message.alert_id}/{message.withheld}") or ReceiverKnows()


def _names_hash(message: Message) -> str:
    return stable_id(*sorted(set(message.instance_names)))


def _ends_what_was_silenced(memory: Memory, message: Message) -> bool:
    """An alert that was silenced while it fired also resolves in silence, unless data was lost."""
    if message.state is not State.RESOLVED or message.data_lost:
        return False
    return _known(memory, replace(message, withheld=Delivery.SILENCED)).silenced_vms == _names_hash(message)


def _backoff_seconds(queued: Queued) -> int:
    if queued.repeat:
        return _REPEAT_BACKOFF_SECONDS
    return min(1 << min(queued.attempts, 10), _LONGEST_BACKOFF_SECONDS)


def _priority(queued: Queued) -> tuple[bool, bool, int, int, datetime]:
    """Repeats last, and resolutions before them. Then the most severe, least tried and oldest first."""
    message = queued.message
    if queued.repeat:
        return True, False, 0, 0, queued.due
    return False, message.state is State.RESOLVED, -message.severity.rank, queued.attempts, queued.since


def _take_next(memory: Memory, now: datetime) -> Queued | None:
    queued = min((each for _, each in memory.all(Queued) if each.due <= now), key=_priority, default=None)
    if queued:
        memory.drop(Queued, queued.message.alert_id)
    return queued


def _attempt(memory: Memory, queued: Queued) -> Attempt:
    known = _known(memory, queued.message)
    send = Send(queued.message, _notifies(queued.message, known), known.thread, queued.progress)
    return Attempt(send, queued.attempts + 1)


def _notifies(message: Message, known: ReceiverKnows) -> bool:
    """Whether the message must get a person's attention, and not only update what they have."""
    worse = (
        known.severity is None or message.severity.rank > known.severity.rank or message.alarms > known.alarms
    )
    if message.state is State.RESOLVED:
        return worse and message.data_lost
    return worse or known.resolved


def _fail(queued: Queued, reason: str) -> Steps:
    if queued.repeat:
        reason = f"the alert is no longer repeated, so the receiver will drop it: {reason}"
    else:
        yield Delivered(queued.message, Delivery.FAILED, queued.attempts, reason)
    yield _letter(queued.message, reason)


def _letter(message: Message, reason: str) -> DeadLetter:
    return DeadLetter("deliver", reason, message.receiver or "", message.wording.text)
