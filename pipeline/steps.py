"""The steps that keep no state, in the order of the flow. Both runners call these, and core's machines.

No step raises. On Dataflow an exception would retry its bundle for ever, and every other VM would wait.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from pipeline.core.alerts.health import RunningMembers
from pipeline.core.alerts.inputs import group_listings
from pipeline.core.alerts.kinds.notice import listed_notice
from pipeline.core.alerts.lifecycle import RoutingVersion
from pipeline.core.config.schema import Config, Rules
from pipeline.core.deliver.routing import lacks_a_route, routing_version
from pipeline.core.model.alerts import Alert
from pipeline.core.model.dead_letters import DeadLetter, bug_letter
from pipeline.core.model.events import Event, Vm
from pipeline.core.model.fleet import Fleet, ListedVm, Listing
from pipeline.core.model.kinds import HOST_KINDS
from pipeline.core.model.messages import Delivery, Message
from pipeline.core.model.policy import Policy
from pipeline.core.model.record import Record
from pipeline.core.parse.entries import Parsed, parse
from pipeline.core.parse.redaction import entry_letter
from pipeline.core.rules.groups import with_config
from pipeline.core.state.machine import Question
from pipeline.core.text import excerpt
from pipeline.core.track.listings import shard_listings
from pipeline.core.track.tracker import LookUp, LookUpPolicy
from pipeline.notify.wording.compose import bare_messages, messages_for
from pipeline.notify.wording.silence import with_silence_command
from pipeline.notify.wording.templating import templates_with
from pipeline.sources.config import SettingsWatcher
from pipeline.tables.rows import ROWS, Row, dead_letter_row

R = TypeVar("R", bound=Record)
T = TypeVar("T")

LIST_NOTICES_EVERY = timedelta(minutes=10)
_REPORT_UNLISTED_EVERY = timedelta(hours=1)
_TRIES = 3

log = logging.getLogger(__name__)


def parse_entry(data: bytes, source: str, now: datetime) -> Parsed:
    """`now` is the wall clock's, even in a replay."""
    try:
        return parse(data, source, now)
    except Exception as error:
        error.args = ()  # its text could quote a VM's metadata
        return entry_letter(bug_letter("parse", error, None, "given up").reason, source, data)


def add_policy(events: Iterable[Record], fleet: Fleet, rules: Rules) -> list[Record]:
    """An event whose policy cannot be added goes on without one. Other records pass as they are."""

    def with_policy(event: Event) -> Event:
        policy = policy_of(event.vm, fleet, rules)
        if policy and event.kind in HOST_KINDS and (host := fleet.host_left(event.vm, event.time)):
            policy = replace(policy, physical_host=host)
        return replace(event, policy=policy)

    outputs: list[Record] = []
    for event in events:
        if type(event) is not Event:
            outputs.append(event)
            continue
        enriched = _guarded("policy", with_policy, event)
        outputs += (event, enriched) if isinstance(enriched, DeadLetter) else (enriched,)
    return outputs


def policy_of(vm: Vm, fleet: Fleet, rules: Rules) -> Policy | None:
    policy = fleet.policy(vm)
    return policy and with_config(vm, policy, rules, fleet.count)


def list_notices(fleet: Fleet, rules: Rules, now: datetime) -> list[Record]:
    return add_policy((listed_notice(vm, notice, now) for vm, notice in fleet.notices()), fleet, rules)


def new_listings(fleet: Fleet, rules: Rules, taken: dict[str, datetime]) -> list[Record]:
    """The listings that have come since the last call, split by key. `taken` remembers which those were."""

    def full_policy(listed: ListedVm) -> Policy:
        return with_config(listed.vm, listed.policy, rules, fleet.count)

    def split(listing: Listing) -> list[Record]:
        return [*shard_listings(listing, full_policy), *group_listings(listing, full_policy)]

    outputs: list[Record] = []
    for listing in fleet.listings():
        if taken.get(listing.project) != listing.asked_at:
            taken[listing.project] = listing.asked_at
            parts = _guarded("list", split, listing)
            outputs += [parts] if isinstance(parts, DeadLetter) else parts
    return outputs


def unlisted_letters(
    fleet: Fleet, rules: Rules, now: datetime, reported: dict[str, datetime]
) -> list[Record]:
    """The job's watchdogs are outside it, and read its dead letters. `reported` spaces these out."""
    letters: list[Record] = []
    for project, trouble in fleet.unreadable().items():
        if now >= max(trouble.since + rules.timing.blind_after, reported.get(project, now)):
            reported[project] = now + _REPORT_UNLISTED_EVERY
            letters.append(DeadLetter("policy", f"its VMs cannot be listed: {trouble.reason}", project, ""))
    return letters


def ask_fleet(fleet: Fleet, rules: Rules, question: Question) -> Any:
    """Answers the machines' questions about VMs."""
    if isinstance(question, RunningMembers):
        return fleet.running(question.project, question.label, question.value)
    if isinstance(question, LookUpPolicy):
        return policy_of(question.vm, fleet, rules)
    return fleet.status_of(question.vm) if isinstance(question, LookUp) else None


def ask_settings(watcher: SettingsWatcher, question: Question) -> Any:
    """Answers the questions of the machines that raise alerts."""
    if isinstance(question, RoutingVersion) and watcher.live_path:
        return routing_version(watcher.current.config)
    return None


def route_alerts(records: Iterable[Record], watcher: SettingsWatcher) -> Iterator[Record]:
    """Each receiver's message for each alert among `records`. One that cannot be worded goes out bare."""
    yield from watcher.take_dead_letters()
    config, templates = watcher.current.config, templates_with(watcher.current.templates)
    for alert in records:
        if isinstance(alert, Alert):
            messages = _guarded("render", partial(messages_for, config=config, templates=templates), alert)
            if isinstance(messages, DeadLetter):
                yield messages
                messages = _guarded("render", partial(bare_messages, config=config), alert)
            if isinstance(messages, DeadLetter):
                yield messages
            else:
                if watcher.live_path:
                    _log_unrouted(alert, messages, config)
                yield from (with_silence_command(each, watcher.live_path) for each in messages)


def make_rows(records: Iterable[Record], now: datetime | None) -> dict[str, list[Row]]:
    """By table. `now` dates the dead letters, and is None in a replay."""
    tables: defaultdict[str, list[Row]] = defaultdict(list)
    for record in records:
        if found := ROWS.get(type(record)):
            row = _guarded("write", found[1], record)
            if not isinstance(row, DeadLetter):
                tables[found[0]].append(row)
                continue
            record = row
        if isinstance(record, DeadLetter):
            tables["dead_letters"].append(dead_letter_row(record, now))
    return tables


def log_dead_letter(letter: DeadLetter) -> None:
    """A deployment's watchdog looks for these words."""
    reason = excerpt(letter.reason.partition("\n")[0])
    log.warning("hostwatch dead letter: %s: %s: %s", letter.step, excerpt(letter.source), reason)


def _log_unrouted(alert: Alert, messages: list[Message], config: Config) -> None:
    for message in messages:
        if message.withheld is Delivery.UNROUTED and lacks_a_route(alert, config):
            log.warning("no route takes this alert, so nobody is told: %s", excerpt(message.wording.title))


def _guarded(step: str, function: Callable[[R], T], record: R, tries: int = _TRIES) -> T | DeadLetter:
    try:
        return function(record)
    except Exception as error:
        if tries == 1:
            return bug_letter(step, error, record, "given up")
    return _guarded(step, function, record, tries - 1)
