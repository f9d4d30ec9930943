"""Calls a URL once a minute while `watch` can see, so that another service notices when it dies."""

import logging
import threading
import time

from pipeline.core.errors import InputError
from pipeline.notify.channels.network import Client
from pipeline.notify.secrets import Secrets

_EVERY_SECONDS = 60
_TIMEOUT_SECONDS = 10

log = logging.getLogger(__name__)


class HeartbeatSender:
    def __init__(self) -> None:
        self._secrets, self._due, self._fault = Secrets(), 0.0, ""
        self._call: threading.Thread | None = None

    @property
    def busy(self) -> bool:
        return bool(self._call and self._call.is_alive())

    def beat(self, url_ref: str) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _EVERY_SECONDS
            self._call = threading.Thread(target=self._post, args=(url_ref,), daemon=True)
            self._call.start()

    def _post(self, url_ref: str) -> None:
        try:
            fault = Client(_TIMEOUT_SECONDS).post("the service", self._secrets.url(url_ref), b"{}").reason
        except InputError as error:
            fault = str(error)
        if fault and fault != self._fault:
            log.warning("The heartbeat in %s failed: %s", url_ref, fault)
        self._fault = fault
