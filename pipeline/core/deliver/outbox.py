"""The machine for one receiver. It keeps the receiver in step with the alerts that stand.

- One attempt is under way at a time, and the most severe message goes first.
- A newer revision replaces one that is still waiting.
- A message that is refused, or fails for `retry_for`, gets a `failed` row. If its alert still stands, or it
  ends one that the receiver may hold open, it goes on being tried. Any other message expires.
- While the receiver is broken, its backup is given its messages too.
- A channel may ask to repeat a message, as Alertmanager's does. Repeats go last, and make no row.
- A silenced alert is sent when its silence ends or is lifted, unless it is over by then.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, ClassVar

from msgspec.structs import replace

from pipeline.core.config.schema import Timing
from pipeline.core.deliver.health import after_failure
from pipeline.core.deliver.records import (
    REMOVED,
    STILL_TRYING,
    Attempt,
    Attempted,
    Delivered,
    Destination,
    Failing,
    NextAttempt,
    Queued,
    ReceiverKnows,
    Resend,
    Setup,
    SilenceCheck,
    SilencedMessage,
    StillSilenced,
    ToBackup,
    UnderWay,
    known_of,
    waiting,
)
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.messages import Delivery, Message, Result, Send, State
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import BACKSTOP, Machine, Steps
from pipeline.core.state.memory import Memory

_FAILURES_WORTH_REPORTING = 5  # about half a minute of them
_POLL = timedelta(seconds=0.5)
_LONGEST_BACKOFF_SECONDS, _REPEAT_BACKOFF_SECONDS, _FAILED_BACKOFF_SECONDS = 120, 60, 180
_PAUSE_AFTER_FAILED_SECONDS = 5  # so that a long queue does not hammer a receiver that is broken
_LONGEST_FOR_REMOVED = timedelta(days=7)
_LONGEST_FIRING = timedelta(days=120)  # notices come up to 90 days ahead
# A worker's config can be this far behind. The two times add up to under the 15 s that a lift may take.
_CONFIG_LAG = timedelta(seconds=10)
_CHECK_SILENCES_EVERY = timedelta(seconds=4)
_CHECK_SETUP_EVERY = timedelta(seconds=10)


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
        Failing,
        Destination,
    )

    def key(self, item: Message) -> str:
        return item.receiver or ""

    def arrival(self, item: Message) -> tuple[datetime, Any]:
        return item.created_at, (item.alert_id, item.revision, item.withheld or "")

    def receive(self, memory: Memory, item: Message, now: datetime) -> Steps:
        known = known_of(memory, item)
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
            failing = memory.get(Failing)
            if backup := known.backup or (item.backup if failing and failing.broken else None):
                yield from self._hand_over(memory, item, backup, now)
            queued = Queued(
                item, now, now, owed_since=_owed_since(memory, item, now), handed_over=bool(backup)
            )
            yield from self._enqueue(memory, queued, now)

    def wake(self, memory: Memory, name: str, record: Record, now: datetime) -> Steps:
        if isinstance(record, NextAttempt):
            yield from self._send_due(memory, record, now)
        elif isinstance(record, Resend):
            yield from self._enqueue(
                memory, Queued(record.message, now, now, record.attempts, repeat=True), now
            )
        elif isinstance(record, Failing):
            yield from self._look_for_a_fix(memory, record, now)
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
        queue = sorted((each for _, each in memory.all(Queued)), key=_priority)
        for queued in filter(None, (next_attempt.under_way, *queue)):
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
        for kind in (SilenceCheck, Failing, Resend, Queued):
            for name, _ in memory.all(kind):
                memory.drop(kind, name)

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
                # Counted from the answer. A timer that is already due when it is set would starve the runner.
                memory.put("", NextAttempt(free_at, under_way=queued), max(now, attempted.at) + _POLL)
                return
            yield from self._record_outcome(memory, queued, attempted)
            in_vain = queued.failed and attempted.outcome.result is not Result.SENT
            pause = max(
                attempted.pace, attempted.outcome.retry_after or 0, in_vain * _PAUSE_AFTER_FAILED_SECONDS
            )
            pause = min(pause, self.timing.retry_for.total_seconds())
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
        known = known_of(memory, message)
        known = replace(known, thread=outcome.thread or known.thread)
        if attempted.receiver and memory.get(Destination) != (destination := Destination(attempted.receiver)):
            memory.put("", destination, now + BACKSTOP)
        if outcome.result is Result.SENT:
            resolved = message.state is State.RESOLVED
            known = replace(known, severity=message.severity, alarms=message.alarms, resolved=resolved)
        self._remember(memory, message, known, now)
        if outcome.result is Result.SENT:
            yield from self._succeeded(memory, queued, attempted)
        else:
            yield from self._failed(memory, queued, attempted)
        if outcome.refused and outcome.result is not Result.GIVE_UP:
            yield from _fail(queued, outcome.refused)

    def _succeeded(self, memory: Memory, queued: Queued, attempted: Attempted) -> Steps:
        message, now = queued.message, attempted.at
        if not queued.repeat:
            yield Delivered(message, self.success, queued.attempts)
        if newer := memory.get(Queued, message.alert_id):
            memory.put(message.alert_id, replace(newer, owed_since=newer.owed_since and now), now + BACKSTOP)
        elif attempted.outcome.repeat_after:
            self._resend(memory, queued, now + timedelta(seconds=attempted.outcome.repeat_after))
        if failing := memory.get(Failing):
            memory.drop(Failing)
            if failing.broken:
                _make_all_due(memory, now)

    def _failed(self, memory: Memory, queued: Queued, attempted: Attempted) -> Steps:
        message, outcome, now = queued.message, attempted.outcome, attempted.at
        if attempted.removed and now - queued.since > _CONFIG_LAG:
            # If its alert stands, it has gone to whoever the routes name now.
            if not (queued.repeat or queued.failed):
                yield from _fail(queued, outcome.reason)
            return
        # A refused repeat was accepted before, so the receiver may just be restarting.
        refused = outcome.result is Result.GIVE_UP and not queued.repeat
        expired = queued.failing_for >= self.timing.retry_for.total_seconds()
        if (refused or expired) and not queued.failed:
            lasted = "" if refused else f"still failing after {queued.attempts} attempts: "
            yield from _fail(queued, lasted + outcome.reason)
        elif queued.attempts == _FAILURES_WORTH_REPORTING and not (queued.repeat or queued.failed):
            yield _letter(message, f"{STILL_TRYING}, and will be tried again: {outcome.reason}")
        old = memory.get(Failing)
        # One message that it will never take says nothing more about a receiver that has taken others since.
        if not attempted.removed and (old or not queued.failed):
            setup = old.setup if old else (yield Setup(message.receiver or ""))
            failing = after_failure(old, outcome.reason, setup, now, refused=refused)
            memory.put("", failing, now + _CHECK_SETUP_EVERY)
        if not memory.get(Queued, message.alert_id) and (
            not expired or _must_get_through(memory, queued, now)
        ):
            queued = replace(queued, failed=queued.failed or refused or expired)
            wait = min(outcome.retry_after or _backoff_seconds(queued), self.timing.retry_for.total_seconds())
            queued = replace(queued, due=now + timedelta(seconds=wait), failing_for=queued.failing_for + wait)
            memory.put(message.alert_id, queued, now + BACKSTOP)
        if (failing_now := memory.get(Failing)) and failing_now.broken:
            for name, each in memory.all(Queued):
                if each.message.backup and not (each.handed_over or each.repeat):
                    memory.put(name, replace(each, handed_over=True), now + BACKSTOP)
                    yield from self._hand_over(memory, each.message, each.message.backup, now)

    def _hand_over(self, memory: Memory, message: Message, backup: str, now: datetime) -> Steps:
        known = known_of(memory, message)
        if known.backup or not message.backup_has_it:
            self._remember(memory, message, replace(known, backup=backup), now)
            yield ToBackup(
                replace(message, receiver=backup, as_backup=True, backup=None, only_if_heard=False)
            )

    def _look_for_a_fix(self, memory: Memory, failing: Failing, now: datetime) -> Steps:
        queue = waiting(memory)
        setup = (yield Setup(queue[0].message.receiver or "")) if queue else failing.setup
        memory.put(
            "", replace(failing, setup=setup), now + (_CHECK_SETUP_EVERY if queue and setup else BACKSTOP)
        )
        turn = memory.get(NextAttempt) or NextAttempt(now)
        if setup != failing.setup:
            _make_all_due(memory, now)
            if not turn.under_way:
                yield from self._send_due(memory, NextAttempt(now), now)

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


class BackupOutbox(Outbox):
    """The same machine, for what the first hands over. It is a step of its own, since Beam allows no loop."""

    name: ClassVar[str] = "backup"
    inputs: ClassVar[Any] = ToBackup

    def key(self, item: Any) -> str:
        return super().key(item.message)

    def arrival(self, item: Any) -> tuple[datetime, Any]:
        return super().arrival(item.message)

    def receive(self, memory: Memory, item: Any, now: datetime) -> Steps:
        return super().receive(memory, item.message if isinstance(item, ToBackup) else item, now)


def _names_hash(message: Message) -> str:
    return stable_id(*sorted(set(message.instance_names)))


def _ends_what_was_silenced(memory: Memory, message: Message) -> bool:
    """An alert that was silenced while it fired also resolves in silence, unless data was lost."""
    if message.state is not State.RESOLVED or message.data_lost:
        return False
    return known_of(memory, replace(message, withheld=Delivery.SILENCED)).silenced_vms == _names_hash(message)


def _backoff_seconds(queued: Queued) -> int:
    if queued.repeat:
        return _REPEAT_BACKOFF_SECONDS
    if queued.failed:
        return _FAILED_BACKOFF_SECONDS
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
    known = known_of(memory, queued.message)
    send = Send(
        queued.message, _notifies(queued.message, known), known.thread, queued.progress, queued.repeat
    )
    destination = memory.get(Destination) if _ends_something(queued.message, known) else None
    return Attempt(send, queued.attempts + 1, last_known=destination.receiver if destination else None)


def _ends_something(message: Message, known: ReceiverKnows) -> bool:
    """Even an attempt that failed may have opened a page, and the channel's thread then says so."""
    return message.state is State.RESOLVED and message.updatable and bool(known.severity or known.thread)


def _must_get_through(memory: Memory, queued: Queued, now: datetime) -> bool:
    message, failing = queued.message, memory.get(Failing)
    if queued.repeat or not message.updatable or now - queued.since > _LONGEST_FIRING:
        return False
    if failing and failing.setup == REMOVED and now - queued.since > _LONGEST_FOR_REMOVED:
        return False
    return (
        message.state is State.FIRING
        or message.data_lost
        or _ends_something(message, known_of(memory, message))
    )


def _owed_since(memory: Memory, message: Message, now: datetime) -> datetime | None:
    if not message.pages:
        return None
    turn = memory.get(NextAttempt)
    earlier = (memory.get(Queued, message.alert_id), turn.under_way if turn else None)
    same = (each for each in earlier if each and each.message.alert_id == message.alert_id)
    return min((each.owed_since for each in same if each.owed_since), default=now)


def _make_all_due(memory: Memory, now: datetime) -> None:
    for name, queued in memory.all(Queued):
        if queued.due > now:
            memory.put(name, replace(queued, due=now), now + BACKSTOP)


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
    elif queued.failed:
        return
    else:
        yield Delivered(queued.message, Delivery.FAILED, queued.attempts, reason)
    yield _letter(queued.message, reason)


def _letter(message: Message, reason: str) -> DeadLetter:
    return DeadLetter("deliver", reason, message.receiver or "", message.wording.text)
