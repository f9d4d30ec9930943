import contextlib
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.cloud import pubsub_v1

from pipeline.core.config.receivers import PubSubReceiver, Receiver
from pipeline.core.model.messages import Result, Send
from pipeline.notify.channels import errors, payload
from pipeline.notify.channels.registry import open_channel
from pipeline.notify.wording.templating import Templates
from tests.support.messages import back, down, filled_with, group_down, storm, watchdog


def send(topic, message, **how):
    return open_channel(Receiver(pubsub=PubSubReceiver(topic)), Templates({})).send(Send(message, **how))


@pytest.fixture
def topic(pubsub_emulator):
    return pubsub_v1.PublisherClient().create_topic(name=f"projects/p/topics/t{uuid.uuid4().hex}").name


def subscribe(topic):
    client, name = pubsub_v1.SubscriberClient(), topic.replace("/topics/", "/subscriptions/")
    client.create_subscription({"name": name, "topic": topic})
    return lambda: [r.message for r in client.pull(subscription=name, max_messages=9).received_messages]


def test_a_subscriber_gets_the_payload_and_its_attributes(topic):
    pull = subscribe(topic)
    assert send(topic, back(), notify=False).result is Result.SENT
    [received] = pull()
    assert json.loads(received.data) == payload.payload(back()) | {"notify": False}
    assert dict(received.attributes) == {
        "version": "1",
        "alert_id": "5f0c1d9be27a44c0d1aa",
        "revision": "3",
        "kind": "incident",
        "state": "resolved",
        "severity": "critical",
        "receiver": "ops",
        "zone": "europe-west4-b",
        "project_id": "shop-prod",
        "simulated": "false",
        "notify": "false",
    }


@pytest.mark.parametrize("message", [storm(10_000), filled_with("😀" * 1_000_000), watchdog(), group_down()])
def test_any_alert_fits(topic, message):
    pull = subscribe(topic)
    assert send(topic, message).result is Result.SENT
    [received] = pull()
    assert json.loads(received.data)["vm_count"] == message.vm_count
    assert max(len(value.encode()) for value in received.attributes.values()) <= 1024


def test_a_missing_topic_is_final(pubsub_emulator):
    outcome = send("projects/p/topics/missing", down())
    assert outcome.result is Result.GIVE_UP
    assert outcome.reason.startswith("projects/p/topics/missing: it does not exist")


@contextlib.contextmanager
def refusing_pubsub(code):
    """The emulator cannot be made to fail. With no code, this one never answers."""
    calls, done = [], threading.Event()

    def publish(request, context):
        calls.append(request)
        if code is None:
            done.wait(60)
        context.abort(code or grpc.StatusCode.CANCELLED, "no")

    methods = {"Publish": grpc.unary_unary_rpc_method_handler(publish)}
    handler = grpc.method_handlers_generic_handler("google.pubsub.v1.Publisher", methods)
    server = grpc.server(ThreadPoolExecutor(2), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}", calls
    finally:
        done.set()
        server.stop(None)


@pytest.mark.parametrize(
    ("code", "result", "reason"),
    [
        (grpc.StatusCode.UNAVAILABLE, Result.RETRY, "no usable answer"),
        (grpc.StatusCode.RESOURCE_EXHAUSTED, Result.RETRY, "a quota is used up"),
        (None, Result.RETRY, "Deadline Exceeded"),
        (grpc.StatusCode.PERMISSION_DENIED, Result.GIVE_UP, "roles/pubsub.publisher"),
    ],
)
def test_a_fault_ends_the_one_attempt(monkeypatch, code, result, reason):
    monkeypatch.setattr(errors, "TIMEOUT", 60 if code else 0.3)
    with refusing_pubsub(code) as (address, calls):
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", address)
        outcome = send("projects/p/topics/t", down())
    assert outcome.result is result
    assert reason in outcome.reason
    assert len(calls) <= 1
