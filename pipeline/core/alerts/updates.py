"""Paces an alert about many VMs: it is sent at once, and again when it changes, but not too often."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from pipeline.core.config.schema import Timing
from pipeline.core.model.alerts import next_revision
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record
from pipeline.core.state.memory import Memory

LONGEST_WAIT = timedelta(hours=8)  # for a change that nobody need act on


class UpdateTimer(Record, frozen=True):
    """Stored under its alert's id. While `changed`, it wakes when the next update is due."""

    stored_as = "Rolling"

    kind: AlertKind
    catch_up: bool = False
    revision: int = 0
    sent_at: datetime | None = None
    changed: bool = False
    firing: bool = False
    planned: bool = False
    updates: int = 0  # how many have been sent
    zone: str = ""  # the one that an alert about several zones is filed under


def schedule_update(
    memory: Memory,
    alert_id: str,
    timer: UpdateTimer,
    now: datetime,
    timing: Timing,
    earliest: datetime,
) -> UpdateTimer | None:
    """Notes a change. Gives the timer if the update may go out now; if not, it wakes when it may."""
    due = max(timer.sent_at + timing.update_every if timer.sent_at else now, earliest)
    changed = replace(timer, changed=True)
    # A later change may bring an update forward, but it puts off only the alert's first message.
    if not timer.changed or not timer.sent_at or due < memory.wake_of(UpdateTimer, alert_id):
        memory.put(alert_id, changed, due)
    return changed if due <= now else None


def next_routine_update(timer: UpdateTimer, now: datetime, timing: Timing) -> datetime:
    """Each wait is four times the last, so that work which lasts for days makes few messages."""
    if not timer.sent_at:
        return now
    exponent = min(max(timer.updates - 1, 0), 10)  # capped, so that the product cannot overflow
    return timer.sent_at + min(timing.update_every * 4**exponent, LONGEST_WAIT)


def mark_sent(
    memory: Memory, alert_id: str, timer: UpdateTimer, now: datetime, wake: datetime, *, firing: bool
) -> int:
    """Gives the revision to send."""
    revision = next_revision(timer.revision, now)
    # An alert that has not changed is only routed again, which must not hold up the next real update.
    if timer.changed:
        timer = replace(timer, sent_at=now, updates=timer.updates + 1)
    memory.put(alert_id, replace(timer, revision=revision, changed=False, firing=firing), wake)
    return revision
