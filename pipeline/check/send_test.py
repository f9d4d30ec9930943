"""`check --send-test`: every receiver gets a sample incident, from its start to its end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pipeline.check.samples import sample_incident
from pipeline.clock import SYSTEM_CLOCK, Clock
from pipeline.core.deliver.routing import RoutedAlert
from pipeline.core.model.alerts import Alert
from pipeline.core.model.messages import Message, Outcome, Result, Send
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.registry import open_channel
from pipeline.notify.wording.compose import compose
from pipeline.notify.wording.templating import Templates
from pipeline.sources.config import Settings

# Alertmanager tells nobody of an alert that ends within its group_wait, which is 30 s by default.
PAGE_SECONDS = 45
_ENDING_DELAYS = (0, 1, 4)  # seconds before each try


@dataclass
class _Test:
    channel: Channel[Any]
    start: Message
    end: Message
    # Until its reply comes, the receiver may or may not have the start.
    started: Outcome = field(default_factory=lambda: Outcome(Result.RETRY, "interrupted"))


def send_tests(
    settings: Settings, tell: Callable[[str], None], clock: Clock = SYSTEM_CLOCK
) -> dict[str, str]:
    """What went wrong for each receiver, or "". Routes and silences do not apply."""
    templates, alerts = Templates(settings.templates), sample_incident(clock.now())

    def message(alert: Alert, name: str) -> Message:
        return compose(RoutedAlert(alert, name, members=list(alert.members)), templates, settings.config)

    tests: dict[str, _Test] = {}
    try:
        for name, receiver in settings.config.receivers.items():
            start, end = (message(alert, name) for alert in alerts)
            tests[name] = test = _Test(open_channel(receiver, templates, clock), start, end)
            test.started = test.channel.send(Send(start))
        sent = [each.channel for each in tests.values() if each.started.result is Result.SENT]
        if any(channel.opens_pages for channel in sent):
            tell(f"The test page stays open for {PAGE_SECONDS} s, to reach a person. Ctrl-C closes it.")
            clock.sleep(PAGE_SECONDS)
        else:
            clock.sleep(max((channel.pace() for channel in sent), default=0))
    finally:
        errors = {name: _end(test, clock) for name, test in tests.items()}
    return errors


def _end(test: _Test, clock: Clock) -> str:
    started, opens_pages = test.started, test.channel.opens_pages
    error = started.reason or started.refused
    # After an error that is worth a retry, a page may have opened and only the reply been lost.
    if started.result is Result.GIVE_UP or (started.result is Result.RETRY and not opens_pages):
        return error
    ended = Outcome(Result.RETRY)
    for delay in _ENDING_DELAYS:
        clock.sleep(delay)
        thread = ended.thread or started.thread
        ended = test.channel.send(Send(test.end, notify=False, thread=thread, progress=ended.progress))
        if not ended.reason or ended.result is Result.GIVE_UP:
            break
    by_hand = "; if the test opened a page, resolve it by hand" if ended.reason and opens_pages else ""
    return (error or ended.reason) + by_hand
