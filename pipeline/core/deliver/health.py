"""Whether a receiver is broken, and whether a page would get through."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from pipeline.core.deliver.records import Failing, Queued, known_of, waiting
from pipeline.core.model.events import Severity
from pipeline.core.state.memory import Memory

# Both must be reached, since a storm can fail five times in a moment's outage.
_MAX_FAILURES, _MAX_FAILING = 5, timedelta(seconds=25)

_REPORT_REMOVED_FOR = timedelta(hours=4)

Outboxes = Mapping[str, Memory]  # by receiver


class DeliveryHealth(NamedTuple):
    broken: dict[str, Failing]  # by receiver
    blocked: str  # why nobody may be told, if so


def after_failure(
    old: Failing | None, reason: str, setup: str | None, now: datetime, *, refused: bool
) -> Failing:
    since, failures = (old.since, old.failures + 1) if old else (now, 1)
    lasting = failures >= _MAX_FAILURES and now - since >= _MAX_FAILING
    return Failing(since, reason, failures, refused or lasting or bool(old and old.broken), setup)


def delivery_health(
    outboxes: Outboxes, backups: Outboxes, receivers: Mapping[str, object], now: datetime, patience: timedelta
) -> DeliveryHealth:
    """`receivers` are those of the config. One that was removed matters while it has an alert to end."""
    broken, late = {}, []
    for name, memory in (*backups.items(), *outboxes.items()):
        if failing := memory.get(Failing):
            queue = waiting(memory)
            # Nobody may be able to mend one that was removed, so that is not reported for ever.
            removed = name not in receivers and (not queue or now - failing.since > _REPORT_REMOVED_FOR)
            if failing.broken and not removed and (queue or memory is outboxes.get(name)):
                broken[name] = failing
        elif not memory.count(Queued):
            continue
        if memory is outboxes.get(name):
            overdue = (
                each for each in waiting(memory) if each.owed_since and now - each.owed_since >= patience
            )
            late += [name for each in overdue if not _backup_has_it(each, outboxes, backups)]
    if receivers and broken.keys() >= receivers.keys():
        return DeliveryHealth(broken, "every receiver is failing")
    return DeliveryHealth(broken, f"a critical message has not reached {late[0]}" if late else "")


def _backup_has_it(queued: Queued, outboxes: Outboxes, backups: Outboxes) -> bool:
    message = queued.message
    memory = (outboxes if message.backup_has_it else backups).get(message.backup or "")
    if not memory or known_of(memory, message).severity is not Severity.CRITICAL:
        return False
    return not any(each.owed_since and each.message.alert_id == message.alert_id for each in waiting(memory))
