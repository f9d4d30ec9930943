"""`hostwatch watch --subscription` on the Pub/Sub emulator, and `--listen`."""

import shutil
import subprocess
import time
from datetime import timedelta

import requests
from google.cloud import pubsub_v1

from pipeline.clock import SourceClock
from pipeline.core.alerts.watchdog import Checkup, Problem, Trouble, Watchdog
from pipeline.core.config.schema import Timing
from pipeline.embedded.stage import Round, Stage
from pipeline.sources import subscription_feed
from pipeline.sources.subscription_feed import SubscriptionFeed
from tests.support.command import refusal
from tests.support.emulator import free_port, wait_until
from tests.support.logging_server import UNAVAILABLE
from tests.support.needs import missing
from tests.support.timeline import at
from tests.support.watching import logged


def test_a_subscription_that_does_not_exist_is_one_line(watch, pubsub_emulator):
    watch.source = ["--subscription", "projects/shop-ops/subscriptions/nothing"]
    assert "gcloud pubsub subscriptions create" in refusal(*watch.arguments(), env=watch.env)


def test_it_is_not_read_to_its_end_while_old_messages_come_and_a_deletion_is_a_fault(
    watch, pubsub_emulator, monkeypatch
):
    topic, readings = watch.subscribe(), []
    for name, value in (("_PROBE_SECONDS", 0.1), ("_QUIET_SECONDS", 1), ("_OLD", timedelta())):
        monkeypatch.setattr(subscription_feed, name, value)
    feed = SubscriptionFeed(watch.source[1], SourceClock(), emulated=True)
    topic.publish([logged(0, "stop")])
    feed.start({}, lambda reading: (readings.append(reading), reading.acknowledge and reading.acknowledge()))
    try:
        for _ in range(8):
            topic.publish([logged(0, "stop")])
            time.sleep(0.2)
        first = wait_until(lambda: next((each for each in readings if each.read_up_to), None))
        assert sum(len(each.entries) for each in readings[: readings.index(first)]) >= 9

        with pubsub_v1.SubscriberClient() as client:
            client.delete_subscription(subscription=watch.source[1])
        assert "does not exist" in wait_until(lambda: readings[-1].error)
    finally:
        feed.close()


def test_the_watchdog_fires_for_a_backlog_and_again_for_a_further_source():
    stage = Stage(Watchdog(Timing()), None)

    def check(second, **unread_since):
        unread = tuple(Problem(name, at(since)) for name, since in unread_since.items() if since < second)
        alerts = stage.run(
            [Checkup(Trouble.SOURCE, unread, tuple(unread_since))], Round(at(second), at(second))
        )
        return [([each.name for each in alert.problems], alert.over, alert.alarms) for alert in alerts]

    assert check(299, a=0, b=100) == []
    assert check(300, a=0, b=100) == [(["a"], False, 1)]
    assert check(301, a=0, b=100) == []
    assert check(400, a=0, b=100) == [(["a", "b"], False, 1)]  # one outage, and one page
    assert check(500, a=500, b=100) == [(["b"], False, 1)]
    assert check(2000, a=1000, b=100) == [(["a", "b"], False, 2)]
    assert check(2100, a=2100) == [(["a"], True, 2)]  # b is no longer watched, which is not "readable again"


def test_metrics_pass_promtool_outlast_a_restart_and_nothing_else_is_served(watch):
    if not shutil.which("promtool"):
        missing("needs promtool: apt-get install prometheus")
    address = f"127.0.0.1:{free_port()}"
    url, down = (
        f"http://{address}",
        'hostwatch_vms_down{group="",project="shop-prod",zone="us-central1-a"} 1.0',
    )
    with watch.running("--listen", address):
        watch.logs.receive(logged(0, "hostError"))
        watch.wait_for(lambda: 'result="sent"} 1.0' in requests.get(f"{url}/metrics").text)
        text = requests.get(f"{url}/metrics").text
        assert [requests.get(url + path).status_code for path in ("/healthz", "/", "/state.sqlite")] == [
            200,
            404,
            404,
        ]
        assert "--listen" in refusal(
            *watch.arguments("--listen", address, "--out", watch.folder), env=watch.env
        )

    checked = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    assert {
        down,
        'hostwatch_events_total{kind="host_error"} 1.0',
        'hostwatch_incidents_total{cause="host_error"} 1.0',
        'hostwatch_deliveries_total{receiver="bot",result="sent"} 1.0',
    } <= set(text.splitlines())
    assert ("web-1" not in text, "hostwatch_source_lag_seconds{" in text) == (True, True)

    watch.logs.fail(UNAVAILABLE)
    with watch.running("--listen", address, until="Cannot read"):
        assert down in requests.get(f"{url}/metrics").text
        assert requests.get(f"{url}/healthz").status_code == 503
