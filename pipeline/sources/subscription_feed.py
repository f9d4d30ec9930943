"""Reads a Pub/Sub subscription by streaming pull.

Silence on the stream proves nothing, since the client hides a broken connection while it retries. So a small
pull probes the subscription every few seconds. It counts as read up to a probe that was answered, when no
old message has been seen for a while.
"""

import logging
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError
from google.cloud import pubsub_v1
from google.cloud.pubsub_v1.subscriber.scheduler import ThreadScheduler

from pipeline.core.errors import InputError
from pipeline.sources import google_api
from pipeline.sources.feed import Position, Reading, member_of

_PROBE_SECONDS = 4
_OLD = timedelta(seconds=10)  # a message that has waited this long belongs to a backlog
_LEASE_SECONDS = 10  # the least that Pub/Sub allows
# What a killed process held comes again when its lease ends, so a new stream waits a little longer than that.
_QUIET_SECONDS = _LEASE_SECONDS + 1
_MAX_HELD = 4000


class SubscriptionFeed:
    is_archive = False

    def __init__(self, path: str, *, emulated: bool) -> None:
        self.sources: Sequence[str] = (path,)
        self._path, self._emulated = path, emulated
        self._closed, self._backlog_seen = threading.Event(), time.monotonic()
        self._credentials: Any = None
        self._client: Any = None
        self._stream: Any = None
        # We report each fault once, in our own words.
        logging.getLogger("google.cloud.pubsub_v1").setLevel(logging.CRITICAL)
        logging.getLogger("google.api_core.bidi").setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", "The return_immediately flag")

    def start(self, positions: dict[str, Position], hand_over: Callable[[Reading], None]) -> None:
        self._hand_over = hand_over
        threading.Thread(target=self._keep_probing, name="hostwatch-pubsub", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if self._stream:
            time.sleep(0.2)  # the client sends acknowledgements in batches, and drops those left at a cancel
            self._stream.cancel()

    def _keep_probing(self) -> None:
        while True:
            try:
                self._probe()
            except Exception as error:
                self._backlog_seen = time.monotonic()
                self._hand_over(self._fault(error))
            if self._closed.wait(_PROBE_SECONDS):
                return

    def _probe(self) -> None:
        if self._client is None:
            self._credentials = None if self._emulated else google_api.credentials(None)
            self._client = pubsub_v1.SubscriberClient(credentials=self._credentials)
        asked = datetime.now(UTC)
        # A pull needs no role beyond the subscriber's, unlike a look at the subscription itself.
        request = {"subscription": self._path, "max_messages": 1, "return_immediately": True}
        for found in self._client.pull(request, retry=None, timeout=10).received_messages:
            self._note_age(found.message.publish_time)
            self._client.modify_ack_deadline(
                subscription=self._path,
                ack_ids=[found.ack_id],
                ack_deadline_seconds=0,
                retry=None,
                timeout=10,
            )
        if self._stream is None or self._stream.done():
            self._hand_over(Reading(self.sources))  # it can be reached
            self._open_stream()
        elif time.monotonic() - self._backlog_seen >= _QUIET_SECONDS:
            self._hand_over(Reading(self.sources, read_up_to=asked))

    def _open_stream(self) -> None:
        self._backlog_seen = time.monotonic()
        self._stream = self._client.subscribe(
            self._path,
            self._on_message,
            flow_control=pubsub_v1.types.FlowControl(
                max_messages=_MAX_HELD, max_duration_per_lease_extension=_LEASE_SECONDS
            ),
            scheduler=ThreadScheduler(ThreadPoolExecutor(max_workers=1)),
        )

    def _on_message(self, message: Any) -> None:
        self._note_age(message.publish_time)
        self._hand_over(
            Reading(self.sources, (message.data,), published=message.publish_time, acknowledge=message.ack)
        )

    def _note_age(self, published: datetime) -> None:
        if datetime.now(UTC) - published > _OLD:
            self._backlog_seen = time.monotonic()

    def _fault(self, error: Exception) -> Reading:
        match error:
            case InputError():
                cause = str(error)
            case exceptions.NotFound():
                cause = f"it does not exist: gcloud pubsub subscriptions create {self._path} --topic=TOPIC"
            case exceptions.PermissionDenied():
                cause = (
                    f"permission denied: gcloud pubsub subscriptions add-iam-policy-binding {self._path}"
                    f" --member={member_of(self._credentials)} --role=roles/pubsub.subscriber"
                )
            case exceptions.Unauthenticated() | GoogleAuthError():
                cause = f"could not sign in: {google_api.LOG_IN}"
            case _:
                cause = f"no usable answer ({type(error).__name__}): check the way to Pub/Sub"
                return Reading(self.sources, fault=cause)
        return Reading(self.sources, fault=cause, needs_person=True)
