"""The path from a heartbeat or a fault to its watchdog, link by link, as Terraform plans it."""

import base64
import json
import logging
import re
import shutil
import subprocess

import pytest
from apache_beam.utils.timestamp import Timestamp
from google.cloud.logging_v2.types import LogEntry, WriteLogEntriesRequest

from pipeline.core.parse.methods import LOG_FILTER
from pipeline.job import sinks, transforms
from pipeline.job.clock import JobClock
from pipeline.job.transforms import ParseEntries
from tests.support.needs import missing


@pytest.fixture(scope="module")
def plans(terraform):
    """A first plan with Dataflow and one without: each resource by its address."""
    flags = ("-json", "-verbose", "-var-file=example.tfvars", "-filter=tests/first_plan.tftest.hcl")
    lines = [json.loads(line) for line in terraform("test", *flags).splitlines()]
    return {
        line["@testrun"]: {each["address"]: each["change"]["after"] for each in plan["resource_changes"]}
        for line in lines
        if (plan := line.get("test_plan"))
    }


@pytest.fixture
def planned(plans):
    return plans["for_dataflow"]


def pattern(text):
    """The regular expression in a filter or a label's extractor."""
    return re.findall(r'"(\^.*?)"', text)[0]


def test_the_sink_carries_what_the_parser_reads_and_the_heartbeat(planned):
    sink = planned['google_logging_project_sink.sink["projects/acme-prod"]']
    assert sink["filter"] == f'({LOG_FILTER}) OR log_id("hostwatch-heartbeat")'


def test_each_sinks_heartbeat_becomes_the_log_line_that_its_watchdog_counts(planned, caplog):
    body = base64.b64decode(planned["google_cloud_scheduler_job.sink_heartbeat"]["http_target"][0]["body"])
    request = WriteLogEntriesRequest.from_json(body)  # Google's own type refuses unknown fields.
    with caplog.at_level(logging.INFO, "pipeline"):
        for entry in request.entries:
            [beats] = ParseEntries(JobClock()).process(LogEntry.to_json(entry).encode(), Timestamp(0))
            assert beats.value[0].sink

    metric = planned["google_logging_metric.sink_heartbeats[0]"]
    counted = [line for line in caplog.messages if re.search(pattern(metric["filter"]), line)]
    labels = [re.search(pattern(metric["label_extractors"]["sink"]), line)[1] for line in counted]
    assert labels == ["projects/acme-batch", "projects/acme-prod"]
    assert request.partial_success
    direct = pattern(planned["google_logging_metric.heartbeats[0]"]["filter"])
    assert not any(re.search(direct, line) for line in counted)


def test_the_direct_heartbeat_becomes_the_log_line_that_its_watchdog_counts(planned, caplog):
    data = base64.b64decode(planned["google_cloud_scheduler_job.heartbeat"]["pubsub_target"][0]["data"])
    with caplog.at_level(logging.INFO, "pipeline"):
        list(ParseEntries(JobClock()).process(data, Timestamp(60)))
    [line] = caplog.messages
    assert re.search(pattern(planned["google_logging_metric.heartbeats[0]"]["filter"]), line)


def test_a_broken_entry_and_a_refused_row_each_log_a_line_that_the_dead_letter_watchdog_matches(
    planned, caplog
):
    [letters] = ParseEntries(JobClock()).process(b"not JSON", Timestamp(0))
    list(transforms._Rows(JobClock()).process(letters.value, Timestamp(0)))
    [row] = sinks._letter_rows("events", {"zone": 7}, "invalid")
    sinks._log_lost("dead_letters", row, "invalid")

    [condition] = planned['google_monitoring_alert_policy.logged["dead_letters"]']["conditions"]
    words = pattern(condition["condition_matched_log"][0]["filter"])
    assert [bool(re.search(words, line)) for line in caplog.messages] == [True] * 3


@pytest.fixture
def evaluate(tmp_path):
    """Has Prometheus evaluate the policies' own queries for each minute of an hour.

    A case is its series, and the minute from which each policy that should fire does.
    """
    if not shutil.which("promtool"):
        missing("promtool is not installed: it comes with Prometheus")

    def rule(name, policy):
        [query] = policy["conditions"][0]["condition_prometheus_query_language"]
        return {"alert": name, "expr": query["query"], "for": query["duration"]}

    def expectations(name, start, first_minute):
        # Prometheus 2 and 3 disagree on whether a window includes its first instant, so skip a minute.
        return [
            {"alertname": name, "eval_time": f"{minute}m", "exp_alerts": [{}] if minute >= start else []}
            for minute in range(first_minute, 60)
            if minute != start - 1
        ]

    def run(policies, cases, first_minute):
        rules = [rule(name, policy) for name, policy in policies.items()]
        tests = [
            {
                "interval": "1m",
                "input_series": [{"series": key, "values": value} for key, value in series.items()],
                "alert_rule_test": [
                    each
                    for name in policies
                    for each in expectations(name, firing.get(name, 99), first_minute)
                ],
            }
            for series, firing in cases
        ]
        (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "watchdogs", "rules": rules}]}))
        (tmp_path / "cases").write_text(json.dumps({"rule_files": ["rules"], "tests": tests}))
        done = subprocess.run(
            ["promtool", "test", "rules", "cases"], cwd=tmp_path, capture_output=True, text=True, timeout=60
        )
        return done.returncode and done.stdout + done.stderr

    return run


def test_each_fault_fires_its_own_watchdog_and_no_other(planned, evaluate):
    policies = {
        "job": planned["google_monitoring_alert_policy.heartbeat[0]"],
        "prod": planned['google_monitoring_alert_policy.silent_sink["projects/acme-prod"]'],
        "batch": planned['google_monitoring_alert_policy.silent_sink["projects/acme-batch"]'],
    }
    name = 'logging_googleapis_com:user_hostwatch_{}heartbeats{{monitored_resource="dataflow_job"{}}}'
    job = name.format("", "")
    prod, batch = (name.format("sink_", f',sink="projects/acme-{each}"') for each in ("prod", "batch"))
    steady, stops_at_20, ends_at_19 = "0+1x60", "0+1x20 20+0x40", "0+1x19"
    cases = [
        ({job: steady, prod: steady, batch: steady}, {}),
        ({job: steady, prod: stops_at_20, batch: steady}, {"prod": 38}),
        ({job: steady, prod: steady}, {"batch": 4}),
        ({job: stops_at_20, prod: ends_at_19, batch: ends_at_19}, {"job": 35}),
        ({}, {"job": 0}),
    ]
    assert not evaluate(policies, cases, first_minute=2)


def test_without_dataflow_a_topic_with_only_the_direct_heartbeat_fires_a_watchdog(plans, evaluate):
    policies = {"silent": plans["for_watch"]["google_monitoring_alert_policy.all_sinks_silent[0]"]}
    topic = (
        "pubsub_googleapis_com:topic_message_sizes_count"
        '{monitored_resource="pubsub_topic",topic_id="hostwatch-entries"}'
    )
    cases = [({topic: "0+2x60"}, {}), ({topic: "0+2x30 61+1x30"}, {"silent": 50}), ({}, {"silent": 0})]
    assert not evaluate(policies, cases, first_minute=25)
