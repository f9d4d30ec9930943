"""Google's own incidents and the physical host: scenarios 84 to 88."""

import json
from itertools import groupby

import pytest

from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.parse.entries import Ignored, parse
from pipeline.simulation.entries import service_health
from tests.support.command import hostwatch, write_json
from tests.support.instances import PROJECT, ZONE, instance
from tests.support.questions import ask, ask_json
from tests.support.sending import SendingFlow
from tests.support.slack_server import HttpServer
from tests.support.timeline import DAY, HOUR, Listed, as_bytes, at, live, log, real, replay, stream

TITLE = "VMs in <b>trouble</b> @here"
NAMES = [f"web-{n}" for n in range(5)]
STORM = [
    log(time, verb, name) for name in NAMES for time, verb in ((0, "hostError"), (300, "automaticRestart"))
]
FLEET = [instance(name) for name in NAMES]
HOST = "/b1/s2/h3"


def report(time, where=ZONE, **fields):
    return real(service_health(PROJECT, at(time), at(-120), TITLE, where, **fields))


def named(played, **wanted):
    """Whether each run of messages names the report."""
    says = (f"Google also reports: {TITLE}" in row["text"] for row in played.messages(**wanted))
    return [each for each, _ in groupby(says)]


@pytest.mark.parametrize("play", [live, replay, stream])
@pytest.mark.parametrize(
    ("time", "where", "says"),
    [
        (-60, ZONE, [True]),
        (100, "us-central1", [False, True]),
        (900, "global", [False]),
        (100, "us-central10", [False]),
    ],
    ids=["before", "during", "after", "a region that only begins alike"],
)
def test_a_storm_gains_googles_report(play, time, where, says):
    played = play([*STORM[::2], report(time, where), *STORM[1::2]], FLEET, until=1000)
    assert named(played, kind="storm") == says
    assert not any(named(played, kind="incident"))
    assert [row["title"] for row in played.tables["provider_events"]] == [TITLE]


def test_an_overdue_vm_gains_it_quietly_and_loses_it_if_it_proves_false(monkeypatch):
    with HttpServer() as hook:
        monkeypatch.setenv("URL", hook.url)
        flow = SendingFlow("receivers: {ops: {webhook: {url: 'env:URL'}}}", FLEET)
        for time, entry in (
            (0, STORM[0]),
            (600, report(600)),
            (700, report(700, detailedState="FALSE_POSITIVE")),
        ):
            flow.gets(time, entry)
        flow.until(at(800))
    sent = [each.json for each in hook.requests]
    assert [(TITLE in each["text"], each["notify"]) for each in sent] == [
        (False, True),
        (False, True),
        (True, False),
        (False, False),
    ]
    assert sent[2]["links"][-1]["url"].startswith(
        "https://console.cloud.google.com/servicehealth/incidentDetails/"
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"impactedProducts": "['Cloud SQL']"},
        {"detailedState": "MERGED"},
        {"state": "CLOSED", "endTime": at(-90).isoformat()},
    ],
)
def test_what_is_not_about_this_outage_is_not_named(fields):
    assert named(replay([report(-60, **fields), *STORM], FLEET, until=1000), kind="storm") == [False]


@pytest.mark.parametrize(
    "fields",
    [
        {"impactedLocations": "['us-east1', 'US-CENTRAL1']", "state": "SOMETHING_NEW"},
        {
            "impactedLocations": ["us-central1"],
            "impactedProducts": None,
            "impactedProductIds": "['L3ggmi3Jy4xJmgodFA9K']",
        },
    ],
)
def test_its_fields_are_read_loosely(fields):
    parsed = parse(as_bytes(report(0, **fields)), "test")
    assert ("us-central1" in parsed.locations, parsed.affects_vms) == (True, True)


def test_an_entry_that_cannot_be_read_is_a_dead_letter_and_delays_nothing():
    broken = report(0) | {"jsonPayload": "?"}
    assert isinstance(parse(as_bytes(broken), "test"), DeadLetter)
    assert isinstance(parse(as_bytes(report(0, category="MAINTENANCE")), "test"), Ignored)
    assert replay([broken, *STORM], FLEET, until=1000).story(kind="storm")[0][0] == 0


@pytest.mark.parametrize(("last", "shown"), [({}, True), ({"detailedState": "FALSE_POSITIVE"}, False)])
def test_the_commands_join_a_late_report_by_its_latest_state(tmp_path, last, shown):
    entries = write_json(tmp_path / "log.json", [*STORM, report(3 * HOUR), report(4 * HOUR, **last)])
    assert hostwatch("replay", entries, "--out", tmp_path / "out").returncode == 0
    source = ("--from", tmp_path / "out")
    assert (TITLE in ask("history", "web-1", *source).stdout) == shown
    assert (TITLE in ask("status", *source).stdout) == shown
    assert len(ask_json("report", *source)["provider_events"]) == shown
    ask("report", *source)
    assert ("VMs in &lt;b&gt;trouble" in (tmp_path / "out/report.html").read_text()) == shown


@pytest.mark.parametrize("play", [live, stream])
@pytest.mark.parametrize(
    ("hosts", "line"),
    [
        ([HOST] * 5, f"All were on one physical host: {HOST}"),
        ([f"/b1/s2/h{n}" for n in range(5)], "All were on one sub-block: /b1/s2"),
        ([None] * 5, None),
    ],
)
def test_a_storm_names_the_hardware_that_its_vms_shared(play, hosts, line):
    fleet = [instance(name, physical_host=host) for name, host in zip(NAMES, hosts, strict=True)]
    text = play(STORM[::2], fleet, until=30).messages(kind="storm")[0]["text"]
    assert line in text if line else "were on" not in text


def gpu(name, host=HOST):
    return instance(name, machine_type="a3-highgpu-8g", physical_host=host)


@pytest.mark.parametrize("play", [live, stream])
def test_a_host_that_fails_again_under_another_name_is_named(play):
    entries = [
        log(0, "hostError", "gpu-1"),
        log(60, "automaticRestart", "gpu-1"),
        log(DAY, "hostError", "gpu-2"),
    ]
    played = play(entries, [gpu("gpu-1"), gpu("gpu-2")], until=DAY + 30)
    assert (
        "Its host also failed under gpu-1, 03 Mar 03:00 UTC. To report it, see"
        in played.messages()[-1]["text"]
    )
    assert played.incidents[-1]["physical_host"] == HOST


@pytest.mark.parametrize(("host", "messages"), [(HOST, 3), ("/b1/s2/h4", 2)])
def test_a_vm_that_comes_back_on_the_host_that_failed_is_named(host, messages):
    entries = [
        log(0, "hostError", "gpu-1"),
        log(60, "automaticRestart", "gpu-1"),
        Listed(300, [gpu("gpu-1", host)]),
    ]
    played = live(entries, [gpu("gpu-1")], until=HOUR)
    assert len(played.messages()) == messages
    assert ("back on the host that failed" in played.messages()[-1]["text"]) == (host == HOST)


def test_history_lists_what_happened_on_a_host(tmp_path):
    entries = [log(n * DAY, "hostError", f"gpu-{n}") for n in range(3)]
    played = live(entries, [gpu("gpu-0"), gpu("gpu-1", "/b1/s2/xh3"), gpu("gpu-2")], until=3 * DAY)
    for table in ("events", "incidents"):
        (tmp_path / f"{table}.jsonl").write_text(
            "".join(f"{json.dumps(row)}\n" for row in played.tables[table])
        )
    for host in (HOST, "h3"):
        assert {row["instance_name"] for row in ask_json("history", "--host", host, "--from", tmp_path)} == {
            "gpu-0",
            "gpu-2",
        }


@pytest.mark.parametrize(
    ("members", "rules"),
    [
        ([{"physical_host": HOST}] * 2, ["group-shares-host"]),
        ([{"physical_host": HOST}, {"physical_host": "/b1/s2/h4"}], []),
        ([{}, {}], ["group-not-spread"]),
        ([{}, {"zone": "us-central1-b"}], []),
        ([{"resourceStatus": {"scheduling": {"availabilityDomain": n}}} for n in (1, 2)], []),
    ],
)
def test_the_audit_finds_replicas_that_one_failure_could_take(tmp_path, members, rules):
    fleet = [instance(f"db-{n}", labels={"ring": "a"}, **each) for n, each in enumerate(members)]
    (tmp_path / "config.yaml").write_text("groups: [{by: ring, critical_at: 2}]")
    flags = ("--inventory", write_json(tmp_path / "vms.json", fleet), "--config", tmp_path / "config.yaml")
    assert [each["rule"] for each in ask_json("audit", *flags)] == rules
    assert all(rule in ask("audit", *flags).stdout for rule in rules)
