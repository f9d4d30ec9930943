"""Tries a config's templates and receivers before a real alert depends on them."""

import difflib
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from pipeline.core.config.reader import parse_config
from pipeline.core.config.schema import Config
from pipeline.core.deliver.routing import copies
from pipeline.core.errors import InputError
from pipeline.core.model.alerts import Alert
from pipeline.core.model.events import Severity
from pipeline.core.model.messages import AlertKind, Message, Outcome, Result, Send, State, Wording
from pipeline.core.model.record import Record, stable_id
from pipeline.embedded.replay import Replay
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.registry import check_templates, open_channel
from pipeline.notify.channels.webhook import is_body_template
from pipeline.notify.wording.compose import compose
from pipeline.notify.wording.templating import Templates, overridable_names
from pipeline.simulation import night
from pipeline.sources.config import Settings
from pipeline.sources.files.exports import Chunk
from pipeline.sources.fleet.instances import parse_instance
from pipeline.sources.fleet.inventory import Inventory

_CLOSING_DELAYS = (0, 1, 4)  # seconds before each try to close a test's page


def render_samples(settings: Settings) -> int:
    """Renders every kind of alert through every template, and says how many. Raises InputError on a fault."""
    templates, config = Templates(settings.templates), Config()
    _check_template_names(settings, templates)
    samples = [copy for alert in _sample_alerts() for copy in copies(alert, config)]
    for copy in samples:
        check_templates(templates, compose(copy, templates, config))
    return len(samples)


def send_test(settings: Settings, name: str, now: datetime) -> Outcome:
    """Sends the receiver a marked message. If that opens a page, it is closed again."""
    channel = open_channel(settings.config.receivers[name], Templates(settings.templates))
    lines = (f"This is a test of the receiver {name}. No VM is affected.",)
    message = Message(
        alert_id=stable_id("test", name, now),
        revision=1,
        kind=AlertKind.NOTICE,
        state=State.FIRING,
        severity=Severity.INFO,
        zone="simulated1-a",
        created_at=now,
        receiver=name,
        wording=Wording("INFO  [TEST] hostwatch can reach you", "hostwatch check --send-test", lines),
        simulated=True,
        updatable=channel.opens_pages,
    )
    outcome = channel.send(Send(message))
    # Even after a fault that is worth a retry: the page may have opened, and only the reply been lost.
    if channel.opens_pages and outcome.result is not Result.GIVE_UP:
        closing = _close_page(channel, message, outcome.thread)
        if closing.reason:
            reason = outcome.reason or closing.reason
            return replace(closing, reason=f"{reason}; if the test opened a page, resolve it by hand")
    return outcome


def _close_page(channel: Channel[Any], message: Message, thread: dict[str, str]) -> Outcome:
    ending = replace(message, revision=message.revision + 1, state=State.RESOLVED)
    for delay in _CLOSING_DELAYS:
        time.sleep(delay)
        outcome = channel.send(Send(ending, notify=False, thread=thread))
        if not outcome.reason or outcome.result is Result.GIVE_UP:
            break
    return outcome


def _check_template_names(settings: Settings, templates: Templates) -> None:
    def closest(name: str, names: Iterable[str]) -> str:
        return difflib.get_close_matches(name, list(names), n=1, cutoff=0)[0]

    for name in sorted(settings.templates.keys() - overridable_names()):
        if not is_body_template(name):
            hint = f"did you mean {closest(name, overridable_names())}?"
            raise InputError(f"{settings.path}: templates: hostwatch has no {name}; {hint}")
    for name, receiver in settings.config.receivers.items():
        if (body := receiver.webhook and receiver.webhook.body) and body not in templates.names:
            hint = f"did you mean {closest(body, filter(is_body_template, templates.names))}?"
            raise InputError(f"{settings.path}: receiver {name}: there is no template {body}; {hint}")


def _sample_alerts() -> Iterator[Alert]:
    midnight = datetime(2026, 1, 1, tzinfo=UTC)
    instances = (each for each in night.inventory() if each["kind"] == "compute#instance")
    fleet = Inventory(map(parse_instance, instances))
    entries = list(map(msgspec.json.encode, night.entries(midnight)))
    records: list[Record] = []
    settings = Settings(parse_config(night.CONFIG, "sample"))
    replay = Replay(fleet, settings, records.extend, until=midnight + timedelta(days=2))
    replay.read([Chunk("sample", entries, list(range(len(entries))))])
    replay.run(flush=True)
    return (each for each in records if isinstance(each, Alert))
