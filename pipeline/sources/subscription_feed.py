"""Reads a Pub/Sub subscription by streaming pull.

Silence on the stream proves nothing, since the client hides a broken connection while it retries. So a small
pull probes the subscription every few seconds, and takes over if the stream has stalled. The subscription
counts as caught up when a probe is answered and no old message has come for a while. That does not show that
entries can reach it: only heartbeats through the log sink do, and `watch` follows those.
"""

import logging
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import requests
from google.api_core import exceptions
from google.cloud import pubsub_v1
from google.cloud.pubsub_v1.subscriber.scheduler import ThreadScheduler

from pipeline.clock import SourceClock
from pipeline.sources import google_api
from pipeline.sources.feed import Position, Reading, date_of

_PROBE_SECONDS = 4
_OLD = timedelta(seconds=10)  # a message that has waited this long belongs to a backlog
_LEASE_SECONDS = 10  # the least that Pub/Sub allows
# What a killed process held comes again when its lease ends, so a new stream waits a little longer than that.
_QUIET_SECONDS = _LEASE_SECONDS + 1
_STALLED_SECONDS = 60
_ASK_TIME_SECONDS = 60
_MAX_HELD, _MAX_PROBED = 4000, 500


class SubscriptionFeed:
    is_archive = False

    def __init__(self, path: str, clock: SourceClock, *, emulated: bool) -> None:
        self.sources: Sequence[str] = (path,)
        self.every: timedelta | None = timedelta(seconds=_PROBE_SECONDS)
        self._path, self._clock, self._emulated = path, clock, emulated
        self._need = google_api.Need("pubsub", "roles/pubsub.subscriber", path)
        self._time_url = google_api.endpoint("pubsub") or (
            "" if emulated else "https://pubsub.googleapis.com/"
        )
        self._closed = clock.flag()
        self._backlog_seen = self._streamed_at = self._ask_time_at = clock.monotonic()
        self._client: Any = None
        self._stream: Any = None
        self._acknowledger = ThreadPoolExecutor(max_workers=1)
        # We report each error once, in our own words.
        logging.getLogger("google.cloud.pubsub_v1").setLevel(logging.CRITICAL)
        logging.getLogger("google.api_core.bidi").setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", "The return_immediately flag")

    def start(self, positions: dict[str, Position], hand_over: Callable[[Reading], None]) -> None:
        self._hand_over = hand_over
        self._clock.start("hostwatch-pubsub", self._keep_probing)

    def close(self) -> None:
        self._closed.set()
        if self._stream:
            self._clock.sleep(
                0.2
            )  # the client sends acknowledgements in batches, and a cancel drops the rest
            self._stream.cancel()

    def _keep_probing(self) -> None:
        while True:
            try:
                self._ask_time()
                self._probe()
            except Exception as error:
                self._backlog_seen = self._clock.monotonic()
                failure = self._explain(error)
                self._hand_over(Reading(self.sources, error=str(failure), needs_person=not failure.transient))
            if self._closed.wait(_PROBE_SECONDS):
                return

    def _ask_time(self) -> None:
        """The client shows no Date header, so a plain request, with no credentials, gets one."""
        if self._time_url and (asked := self._clock.monotonic()) >= self._ask_time_at:
            self._ask_time_at = asked + _ASK_TIME_SECONDS
            with suppress(requests.RequestException):
                if date := date_of(requests.head(self._time_url, timeout=5).headers):
                    self._clock.note_reply(date, self._clock.monotonic() - asked)

    def _probe(self) -> None:
        if self._client is None:
            credentials = None if self._emulated else google_api.credentials(None)
            self._client = pubsub_v1.SubscriberClient(credentials=credentials)
        asked = self._clock.now()
        # A pull needs no role beyond the subscriber's, unlike a look at the subscription itself.
        request = {"subscription": self._path, "max_messages": _MAX_PROBED, "return_immediately": True}
        found = list(self._client.pull(request, retry=None, timeout=10).received_messages)
        for each in found:
            # One call acknowledges them all, once the last is stored.
            ids = [one.ack_id for one in found] if each is found[-1] else None
            acknowledge = partial(self._acknowledge, ids) if ids else None
            self._take(each.message.data, each.message.publish_time, acknowledge)
        stalled = found and self._clock.monotonic() - self._streamed_at > _STALLED_SECONDS
        if self._stream is None or self._stream.done() or stalled:
            self._hand_over(Reading(self.sources))  # it can be reached
            self._open_stream()
        elif self._clock.monotonic() - self._backlog_seen >= _QUIET_SECONDS:
            self._hand_over(Reading(self.sources, read_up_to=asked))

    def _acknowledge(self, ids: list[str]) -> None:
        """If it fails, the messages come again, and are known as repeats."""
        request = {"subscription": self._path, "ack_ids": ids}
        self._acknowledger.submit(self._client.acknowledge, request, retry=None, timeout=2)

    def _open_stream(self) -> None:
        if self._stream:
            self._stream.cancel()
        self._backlog_seen = self._streamed_at = self._clock.monotonic()
        self._stream = self._client.subscribe(
            self._path,
            self._on_message,
            flow_control=pubsub_v1.types.FlowControl(
                max_messages=_MAX_HELD, max_duration_per_lease_extension=_LEASE_SECONDS
            ),
            scheduler=ThreadScheduler(ThreadPoolExecutor(max_workers=1)),
        )

    def _on_message(self, message: Any) -> None:
        self._streamed_at = self._clock.monotonic()
        self._take(message.data, message.publish_time, message.ack)

    def _take(self, data: bytes, published: datetime, acknowledge: Callable[[], None] | None) -> None:
        if (age := self._clock.now() - published) > _OLD:
            self._backlog_seen = self._clock.monotonic()
        elif age.days < 0:
            self._clock.note_past(published)
        self._hand_over(Reading(self.sources, (data,), published=published, acknowledge=acknowledge))

    def _explain(self, error: Exception) -> google_api.GoogleError:
        create = f"gcloud pubsub subscriptions create {self._path} --topic=TOPIC"
        if isinstance(error, exceptions.NotFound):
            return google_api.GoogleError("it does not exist", fix=create, kind="missing")
        if isinstance(error, exceptions.FailedPrecondition):
            fix = f"if it is detached, delete it and run {create}"
            return google_api.GoogleError("it is detached from its topic, or suspended", error.message, fix)
        return google_api.explain(error, self._need)
