"""Publishes made-up entries to Pub/Sub, and the ticks that make a local job's timers fire on time."""

import logging
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count

import msgspec
from google.api_core import exceptions
from google.auth.credentials import Credentials
from google.cloud import pubsub_v1

from pipeline.core.errors import InputError
from pipeline.simulation.entries import HEARTBEAT, TICK, Entry
from pipeline.sources import google_api

_TIMEOUT = 10
_TICK_SECONDS = 0.5
_TICKS_PER_HEARTBEAT = 120  # one a minute

log = logging.getLogger(__name__)


def emulator() -> str | None:
    return os.environ.get("PUBSUB_EMULATOR_HOST") or None


def check_path(flag: str, path: str, collection: str) -> None:
    if not re.fullmatch(rf"projects/[^/\s]+/{collection}/[^/\s]+", path):
        raise InputError(f"{flag} {path!r} is not projects/PROJECT/{collection}/NAME")
    # An emulator takes any name, but Beam does not.
    if not re.fullmatch(r"[a-z][-a-z0-9:.]{4,61}[a-z0-9]", path.split("/")[1]):
        raise InputError(f"{flag} {path!r}: a project id is 6 or more lower-case letters, digits and dashes")


class Topic:
    def __init__(self, path: str) -> None:
        self._path = path
        self._client = pubsub_v1.PublisherClient(credentials=_credentials())

    def create(self, subscription: str) -> None:
        with _explained(self._path):
            with suppress(exceptions.AlreadyExists):
                self._client.create_topic(name=self._path, retry=None, timeout=_TIMEOUT)
            with suppress(exceptions.AlreadyExists), pubsub_v1.SubscriberClient() as subscriber:
                subscriber.create_subscription(
                    name=subscription, topic=self._path, retry=None, timeout=_TIMEOUT
                )

    def publish(self, entries: Sequence[Entry]) -> None:
        with _explained(self._path):
            sent = [
                self._client.publish(self._path, msgspec.json.encode(each), retry=None, timeout=_TIMEOUT)
                for each in entries
            ]
            for future in sent:
                future.result()


def topic_of(subscription: str) -> str:
    with _explained(subscription), pubsub_v1.SubscriberClient(credentials=_credentials()) as client:
        return str(client.get_subscription(subscription=subscription, retry=None, timeout=_TIMEOUT).topic)


def keep_ticking(path: str) -> None:
    """The local runner fires timers only between pulls, and a pull of an idle subscription takes 30 s."""
    topic = Topic(path)

    def tick() -> None:
        reachable = True
        for number in count():
            try:
                topic.publish([TICK if number % _TICKS_PER_HEARTBEAT else HEARTBEAT])
                reachable = True
            except InputError as error:
                if reachable:
                    log.warning("%s", error)
                reachable = False
            except RuntimeError:
                return  # the process is ending
            time.sleep(_TICK_SECONDS)

    threading.Thread(target=tick, name="hostwatch-tick", daemon=True).start()


def _credentials() -> Credentials | None:
    return None if emulator() else google_api.credentials(None)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    role = "roles/pubsub.publisher" if "/topics/" in path else "roles/pubsub.viewer"
    try:
        yield
    except google_api.call_errors() as error:
        failure = google_api.explain(error, google_api.Need("pubsub", role, path))
        if emulator() and failure.kind == "missing":
            create = "`hostwatch simulate --topic TOPIC --subscription PATH heartbeat` creates it"
            raise InputError(f"{path} does not exist; {create}") from error
        if emulator() and failure.kind == "no answer":
            raise InputError(f"{path}: cannot reach the Pub/Sub emulator at {emulator()}") from error
        raise InputError(f"{path}: {failure}") from error
