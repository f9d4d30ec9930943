"""Answers the outbox's questions: makes its attempts to send, under the config that is in force.

Each attempt runs on a thread of its own, so a sick receiver holds up neither the runner nor another receiver.
"""

import logging
import re
import threading
from collections.abc import Callable
from datetime import datetime
from typing import Any, Protocol

from cachetools import LRUCache, TTLCache

from pipeline.clock import SYSTEM_CLOCK, Clock
from pipeline.core.config.receivers import Receiver
from pipeline.core.deliver.records import REMOVED, Attempt, Attempted, Setup, StillSilenced, UnderWay
from pipeline.core.deliver.routing import still_silenced
from pipeline.core.model.messages import Outcome, Result
from pipeline.core.model.record import stable_id
from pipeline.core.text import excerpt
from pipeline.notify.channels import network
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.registry import open_channel
from pipeline.notify.secrets import secret_files_version
from pipeline.notify.wording.templating import Templates, templates_with
from pipeline.sources.config import SettingsWatcher

# An attempt ends itself at its deadline. This is how much longer we wait to hear how far it got.
_GRACE_SECONDS = 1
# A healthy receiver answers within this, and its message is then settled with no timer.
_PATIENCE_SECONDS = 0.1

log = logging.getLogger(__name__)

Asked = Attempt | StillSilenced | Setup
Answer = Attempted | UnderWay | datetime | str | None


class Sends(Protocol):
    """What a runner needs in order to send: a `Sender`, or a `DryRun`."""

    def answer(self, question: Asked) -> Answer: ...


class DryRun:
    """Every message goes out at once, and no silence ever changes."""

    def answer(self, question: Asked) -> Answer:
        if isinstance(question, Setup):
            return None
        if isinstance(question, StillSilenced):
            until = question.message.silenced_until
            return until if until and question.now < until else None
        return Attempted(Outcome(Result.SENT), question.send.message.created_at)


class Started:
    """An attempt on its thread."""

    def __init__(self, clock: Clock) -> None:
        self.at, self.done = clock.monotonic(), clock.flag()
        self.attempted: Attempted | None = None

    def result(self, seconds: float | None = None) -> Attempted | None:
        self.done.wait(seconds)
        return self.attempted


class Sender:
    def __init__(
        self,
        settings: SettingsWatcher,
        *,
        clock: Clock = SYSTEM_CLOCK,
        transport: network.Transport = network.over_http,
    ) -> None:
        self._settings, self._clock, self._transport = settings, clock, transport
        self._lock, self._started = threading.Lock(), clock.now()
        self._channels: LRUCache[tuple[Receiver, Templates], Channel[Any]] = LRUCache(1000)
        # Kept after they end, which spares a receiver the repeat when a step or a bundle is tried again.
        self._attempts: TTLCache[object, Started] = TTLCache(10_000, 900, clock.monotonic)
        self._failing: set[str | None] = set()

    def answer(self, question: Asked) -> Answer:
        if isinstance(question, StillSilenced):
            return still_silenced(question.message, self._settings.current.config, question.now)
        if isinstance(question, Setup):
            receiver = self._settings.current.config.receiver(question.receiver)
            return stable_id(self._started, receiver, secret_files_version(receiver)) if receiver else REMOVED
        self.start(question)
        ended = self.result(question, _max_wait() if question.wait else _PATIENCE_SECONDS)
        if question.wait and isinstance(ended, Attempted):
            self._clock.sleep(ended.pace)  # a drain has no timers to pace it
        return ended

    def start(self, attempt: Attempt, on_done: Callable[[], None] = lambda: None) -> Started:
        """Does nothing more if this attempt has been started already."""
        with self._lock:
            if known := self._attempts.get(_identity(attempt)):
                return known
            started = self._attempts[_identity(attempt)] = Started(self._clock)

        def work() -> None:
            started.attempted = self._send_and_log(attempt)
            started.done.set()
            on_done()

        self._clock.start("hostwatch-send", work)
        return started

    def result(self, attempt: Attempt, patience: float = 0) -> Attempted | UnderWay:
        """`patience` counts from the start of the attempt, so asking again does not wait again."""
        with self._lock:
            started = self._attempts.get(_identity(attempt))
        if started:
            age = self._clock.monotonic() - started.at
            if attempted := started.result(patience - age) if patience > age else started.attempted:
                return attempted
            if max(patience, age) >= _max_wait():
                # It is stuck in a call that cannot be cut, such as reading a secret, and can no longer send.
                return Attempted(Outcome(Result.RETRY, network.overrun_reason()), self._clock.now())
        return UnderWay(self._clock.now())

    def _send_and_log(self, attempt: Attempt) -> Attempted:
        """Logs when a receiver starts to fail and when it recovers. The outbox reports what it gives up."""
        attempted, receiver = self._send(attempt), attempt.send.message.receiver
        outcome = attempted.outcome
        if outcome.result is Result.RETRY and receiver not in self._failing:
            self._failing.add(receiver)
            log.warning("Cannot send to %s, so its messages wait: %s", receiver, excerpt(outcome.reason))
        elif outcome.result is Result.SENT and receiver in self._failing:
            self._failing.discard(receiver)
            log.warning("Sending to %s again.", receiver)
        return attempted

    def _send(self, attempt: Attempt) -> Attempted:
        settings, send = self._settings.current, attempt.send
        receiver = settings.config.receiver(send.message.receiver or "") or attempt.last_known
        if receiver is None:
            # This worker's copy of the config may be a few seconds behind the one that routed it.
            return Attempted(
                Outcome(Result.RETRY, "the config has no such receiver"), self._clock.now(), removed=True
            )
        try:
            channel = self._channel(receiver, templates_with(settings.templates))
            # A URL that is written in the config may hold a login, which must not be stored.
            storable = not re.search(r"://[^/']*@", repr(receiver))
            return Attempted(
                channel.send(send), self._clock.now(), channel.pace(), receiver if storable else None
            )
        except Exception as error:
            # The message stays in its queue. The error's text could hold a secret.
            outcome = Outcome(Result.RETRY, type(error).__name__, progress=send.progress)
            return Attempted(outcome, self._clock.now())

    def _channel(self, receiver: Receiver, templates: Templates) -> Channel[Any]:
        with self._lock:
            if (receiver, templates) not in self._channels:
                self._channels[receiver, templates] = open_channel(
                    receiver, templates, self._clock, self._transport
                )
            return self._channels[receiver, templates]


def _max_wait() -> float:
    return network.ATTEMPT_SECONDS + _GRACE_SECONDS


def _identity(attempt: Attempt) -> object:
    message = attempt.send.message
    return message.receiver, message.as_backup, message.alert_id, message.revision, attempt.number
