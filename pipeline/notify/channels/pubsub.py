"""Publishes the JSON payload to a Pub/Sub topic. Google's client is imported late, since that is slow."""

import functools
import os
from typing import Any

from pipeline.core.config.receivers import PubSubReceiver
from pipeline.core.model.messages import Outcome, Result, Send
from pipeline.notify.channels import errors, payload
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.network import Client
from pipeline.sources import google_api


class PubSub(Channel[PubSubReceiver]):
    def attempt(self, send: Send, client: Client) -> Outcome:
        from google.api_core.exceptions import GoogleAPICallError
        from google.cloud.pubsub_v1.publisher.exceptions import MessageTooLargeError

        publisher, topic = _publisher(os.environ.get("PUBSUB_EMULATOR_HOST")), self.config.topic
        # gRPC opens its own sockets, but its timeout covers the whole call.
        timeout = min(errors.TIMEOUT, client.seconds_left)
        if not timeout:
            return errors.network_error("Pub/Sub", TimeoutError())
        try:
            published = publisher.publish(
                topic, payload.body(send), retry=None, timeout=timeout, **payload.attributes(send)
            )
            published.result(client.seconds_left)
        except MessageTooLargeError:
            return Outcome(Result.GIVE_UP, "the alert is over Pub/Sub's limit of 10 MB")
        except GoogleAPICallError as error:
            failure = google_api.explain(error, google_api.Need("pubsub", "roles/pubsub.publisher", topic))
            refused = failure.status in (400, 403, 404) and not failure.transient
            return Outcome(Result.GIVE_UP if refused else Result.RETRY, f"{topic}: {failure}")
        except TimeoutError as error:
            return errors.network_error("Pub/Sub", error)
        return Outcome(Result.SENT)


@functools.cache
def _publisher(emulator: str | None) -> Any:
    """One for the process, since a channel is never closed. The client finds an emulator by itself."""
    from google.cloud.pubsub_v1 import PublisherClient
    from google.cloud.pubsub_v1.types import BatchSettings

    credentials = None if emulator else google_api.credentials(None)
    return PublisherClient(BatchSettings(max_messages=1), credentials=credentials)
