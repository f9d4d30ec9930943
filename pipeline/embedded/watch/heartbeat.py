"""Calls a URL once a minute while a page would get through, so that another service notices when not."""

import logging

from pipeline.clock import Clock, Flag
from pipeline.core.errors import InputError
from pipeline.notify.channels.network import Client, NoAnswer, Transport, judge
from pipeline.notify.secrets import Secrets

_EVERY_SECONDS = 60
_TIMEOUT_SECONDS = 10
# Healthchecks answers 200 to these too, and then raises no alarm when the calls stop.
_IGNORED = ("OK (not found)", "OK (rate limited)")

log = logging.getLogger(__name__)


class HeartbeatSender:
    def __init__(self, clock: Clock, transport: Transport) -> None:
        self._clock, self._transport = clock, transport
        self._secrets, self._due = Secrets(clock.monotonic), clock.monotonic()
        self._done: Flag | None = None
        self.error = ""  # of the last call

    @property
    def busy(self) -> bool:
        return bool(self._done and not self._done.is_set())

    @property
    def seconds_until_due(self) -> float:
        return self._due - self._clock.monotonic()

    def beat(self, url_ref: str) -> None:
        if self._clock.monotonic() >= self._due:
            self._due = self._clock.monotonic() + _EVERY_SECONDS
            self._done = self._clock.start("hostwatch-heartbeat", lambda: self._post(url_ref))

    def _post(self, url_ref: str) -> None:
        try:
            client = Client(_TIMEOUT_SECONDS, self._clock, self._transport)
            reply = client.exchange("the service", self._secrets.url(url_ref), b"{}")
            said = reply.text.strip()
            error = f"the service answered {said}" if said in _IGNORED else judge("the service", reply).reason
        except NoAnswer as failure:
            error = failure.outcome.reason
        except InputError as failure:
            error = str(failure)
        if error and error != self.error:
            log.warning("The heartbeat in %s failed: %s", url_ref, error)
        self.error = error
