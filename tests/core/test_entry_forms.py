"""The rarer methods, and entries as other tools rewrite them. Each is read rightly, or is a dead letter."""

import json
import re
from datetime import timedelta

import pytest
from msgspec.structs import replace

from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.events import Notice
from pipeline.core.model.kinds import Kind
from pipeline.core.model.policy import Policy
from pipeline.core.parse.entries import Heartbeat, Ignored, parse
from pipeline.simulation import entries as simulated
from tests.core.test_entries import OPERATION, parsed
from tests.support.needs import ROOT, sample
from tests.support.timeline import DAY, HOUR, T, at, failed_call, log, notice, replay, vm

STOPPING = "instance should be RUNNING, but is STOPPING"


def failed(verb, message):
    return failed_call(0, verb, message=message)


def without(entry, *fields):
    return {key: value for key, value in entry.items() if key not in fields}


def snake_case(value):
    if not isinstance(value, dict):
        return value
    return {re.sub("[A-Z]", r"_\g<0>", key).lower(): snake_case(item) for key, item in value.items()}


def bigquery_row(entry, zone=" UTC"):
    audit = without(entry["protoPayload"], "metadata", "@type")
    metadata = entry["protoPayload"].get("metadata")
    return without(entry, "protoPayload") | {
        "protopayload_auditlog": audit | {"metadataJson": metadata and json.dumps(metadata)},
        "timestamp": entry["timestamp"].replace("T", " ").replace("Z", zone),
        "operation": entry["operation"] | {"last": "true", "first": None},
        "textPayload": None,
    }


def log_analytics_row(entry):
    return snake_case(entry | {"protoPayload": {"auditLog": entry["protoPayload"]}})


@pytest.mark.parametrize(
    ("verbs", "kind"),
    [
        ("blocks.terminateOnHostMaintenance", "terminate"),
        ("baremetalCaretakerPreempted", "preempted"),
        ("successfulRestartInPlace", "automatic_restart"),
        ("deferredStop", "stopped"),
        ("deferredDelete", "deleted"),
        ("localSsdRecoveryFailedError localSsdRecoveryTimeoutError", "ssd_recovery_failed"),
        ("stoppedDueToPdDoubleServe kmsKeyError shredmillKeyError invalidVmImage", "interrupted"),
        ("scratchDiskCreationFailed localSsdInitializationError", "interrupted"),
        ("localSsdInitializationKeyError localSsdVerifyTarError", "interrupted"),
        ("instanceManagerHaltForRestart localSsdRecoveryAttempting host_event_notify", "other"),
        ("reset", "reset"),
        ("HOSTERROR", "host_error"),
    ],
)
def test_kinds(verbs, kind):
    for verb in verbs.split():
        event = parsed(log(0, verb))
        assert (event.kind, event.by_run_limit) == (kind, verb.startswith("deferred"))


def test_an_event_keeps_googles_id_and_a_bounded_line_of_its_words():
    entry = log(0, "kmsKeyError", status={"code": 9, "message": "The key\nwas \x1b disabled. " + "x" * 999})
    event = parsed(entry)

    assert event.insert_id == entry["insertId"]
    assert event.detail.startswith("The key was disabled. xx")
    assert len(event.detail) <= 300


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"protoPayload": {"resourceName": "projects/1/zones/us-central1-a/instances/web-1"}}, "web-1"),
        (
            {"operation": None, "jsonPayload": {"resourceName": "zones/us-central1-a/instances/web-1"}},
            "web-1",
        ),
        ({"operation": None, "jsonPayload": {"methodName": "compute.instances.host_event_notify"}}, None),
    ],
)
def test_a_memory_alert_is_a_row_wherever_its_method_is(fields, name):
    event = parsed(without(log(0, "host_event_notify"), "protoPayload") | fields)

    assert (event.kind, event.method) == ("other", "compute.instances.host_event_notify")
    assert event.vm == replace(vm("web-1"), name=name or vm("web-1").id)


@pytest.mark.parametrize(
    ("message", "detail"),
    [
        ("ZONE_RESOURCE_POOL_EXHAUSTED", "ZONE_RESOURCE_POOL_EXHAUSTED"),
        ("Quota 'GPUS' exceeded.  Limit: 8.0 globally.", "Quota 'GPUS' exceeded. Limit: 8.0 globally"),
        ("Invalid value for field 'resource.metadata.items[0].value': 'hunter2'", "RESOURCE_EXHAUSTED"),
        ("BAD_KEY hunter2", "RESOURCE_EXHAUSTED"),
    ],
)
def test_a_failed_start_says_why_but_never_quotes_the_request(message, detail):
    for verb in ("start", "insert"):
        event = parsed(failed(verb, message))
        assert (event.kind, event.detail) == ("start_failed", detail)


@pytest.mark.parametrize("form", [dict, bigquery_row, snake_case])
@pytest.mark.parametrize("cut", [None, -30])
def test_nor_does_its_dead_letter(form, cut):
    entry = form(failed("insert", "Invalid value 'hunter2'")) | {"timestamp": None}
    letter = parsed(json.dumps(entry).encode()[:cut])

    assert "instances.insert" in letter.payload
    assert "hunter2" not in letter.payload


def test_an_operation_may_be_a_failed_start_and_may_give_its_status_as_a_number():
    start = OPERATION | {"operationType": "start", "status": 2104194}
    error = {"errors": [{"code": "QUOTA_EXCEEDED", "message": "hunter2"}]}
    event = parsed(start | {"error": error})

    assert (event.kind, event.detail) == ("start_failed", "QUOTA_EXCEEDED")
    assert parsed(start).kind == "started"
    assert parsed(snake_case(start)) == parsed(start)
    assert isinstance(parsed(start | {"status": 121282975}), Ignored)


def test_real_calls_that_started_nothing():
    event = parsed(sample("logs/insert-failed.json").read_bytes())

    assert (event.kind, event.detail) == ("start_failed", "IP_SPACE_EXHAUSTED")
    assert isinstance(parsed(sample("logs/start-requested.json").read_bytes()), Ignored)


@pytest.mark.parametrize(
    ("reason", "spot", "preempted", "follows"),
    [
        (STOPPING, False, -30, True),
        (STOPPING, False, 20, True),
        (STOPPING, False, -HOUR, False),
        (STOPPING, False, None, False),
        (STOPPING, True, None, True),
        ("instance unhealthy", True, -30, False),
    ],
)
def test_a_repair_has_its_reason_and_may_follow_a_preemption(reason, spot, preempted, follows):
    event = replace(parsed(simulated.repair(vm("web-1"), T, "web", reason)), policy=Policy(spot=spot))

    assert (event.repaired_by, event.detail) == ("web", reason)
    assert event.follows_preemption(preempted and at(preempted)) is follows


@pytest.mark.parametrize(
    ("word", "message", "status"),
    [
        ("CANCELLED", "", "CANCELLED"),
        ("canceled", "", "CANCELLED"),
        ("PENDING", "Maintenance has been cancelled for this instance.", "CANCELLED"),
        ("COMPLETED", "", "COMPLETED"),
        ("WITHDRAWN", "", "ENDED"),
        ("UNKNOWN", "", "PENDING"),
        ("ongoing", "", "ONGOING"),
        (None, "Maintenance window has completed for this instance.", "COMPLETED"),
        (None, "All notifications have been removed.", "ENDED"),
        (None, "Maintenance is scheduled for this instance.", "PENDING"),
    ],
)
def test_the_stage_of_a_notice(word, message, status):
    entry = notice(0, "gpu-1", DAY, maintenanceStatus=word) if word else log(0, "upcomingMaintenance")
    entry["protoPayload"]["status"] = {"message": message}
    found = parsed(entry).notice

    assert (found.status, found.ended) == (status, status not in ("PENDING", "ONGOING"))


@pytest.mark.parametrize("verb", ["upcomingMaintenance", "upcomingInfraMaintenance"])
def test_older_shapes_of_a_notice_keep_their_window(verb):
    start, end = at(DAY).isoformat(), at(DAY + HOUR).isoformat()
    for metadata in (
        {"type": "SCHEDULED", "startTimeWindow": {"earliest": start, "latest": end}},
        {"type": "SCHEDULED", "window_start_time": start, "window_end_time": end},
        {"upcomingMaintenance": {"type": "SCHEDULED", "windowStartTime": start, "windowEndTime": end}},
    ):
        found = parsed(log(0, verb, metadata=metadata)).notice
        assert found == Notice("PENDING", "SCHEDULED", False, at(DAY), at(DAY + HOUR))


@pytest.mark.parametrize("form", [snake_case, bigquery_row, lambda e: bigquery_row(e, ""), log_analytics_row])
def test_another_dialect_gives_the_same_events(form):
    for entry in (log(0, "hostError"), log(9, "start"), notice(0, "gpu-1", DAY), failed("start", "NO_ROOM")):
        assert parsed(form(entry)) == parsed(entry)
        assert parsed(entry).id


def test_rows_of_a_bigquery_sink_make_an_incident():
    rows = [bigquery_row(log(0, "hostError")), bigquery_row(log(60, "automaticRestart"))]

    assert replay(rows, until=HOUR).incident["downtime_seconds"] == 60


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (without(log(0, "start"), "operation"), "no `operation`"),
        (without(log(0, "start", status=None), "severity"), "no `severity`"),
        (log(0, "upcomingMaintenance"), "no `maintenanceStatus`"),
        (notice(0, "gpu-1", DAY, maintenanceStatus=35394935), "not a word"),
        (log(0, "somethingNew") | {"timestamp": "yesterday"}, "timestamp"),
        ({"insertId": "a", "protoPayload.methodName": "compute.instances.hostError"}, "hostError"),
        ({"insertId": "a", "payload": {"methodName": "compute.instances.preempted"}}, "preempted"),
        (
            {
                "logName": "projects/p/logs/compute.googleapis.com%2Factivity_log",
                "jsonPayload": {"event_subtype": "compute.instances.hostError"},
            },
            "hostError",
        ),
        (without(OPERATION, "status") | {"operationType": "start"}, "no `status`"),
        (without(OPERATION, "targetLink") | {"operationType": "start"}, "no VM"),
    ],
    ids=range(10),
)
def test_what_cannot_be_judged_is_a_dead_letter(entry, reason):
    assert reason in parsed(entry).reason


def test_a_vms_own_log_is_never_taken_for_googles():
    own = {"logName": "projects/p/logs/app"}
    for entry in (log(0, "hostError") | own, snake_case(log(0, "hostError") | own)):
        assert isinstance(parsed(entry), Ignored)
    assert isinstance(parsed(own | {"textPayload": "saw compute.instances.hostError"}), Ignored)


@pytest.mark.parametrize("entry", [log(0, "hostError"), log(0, "start", methodName="ScheduledVMs")])
def test_an_entry_from_the_future_is_a_dead_letter(entry):
    data, allowed = json.dumps(entry).encode(), T - timedelta(minutes=5)

    assert not isinstance(parse(data, "test", allowed), DeadLetter)
    assert "5 minutes ahead" in parse(data, "test", allowed - timedelta(seconds=1)).reason


def test_a_sinks_heartbeat_vouches_only_for_the_scope_in_its_logs_name():
    entry = {"logName": "folders/22/logs/hostwatch-heartbeat", "textPayload": "projects/other"}

    assert parsed(entry) == Heartbeat(counts=False, sink="folders/22")


def test_the_manual_has_every_kind():
    named = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/reference.md").read_text()))

    assert set(Kind) <= named
