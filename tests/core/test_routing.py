import pytest

from pipeline import steps
from pipeline.core.config.reader import parse_config
from pipeline.core.deliver.records import Delivered
from pipeline.core.deliver.routing import still_silenced
from pipeline.core.model.alerts import Alert
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AffectedVm
from pipeline.core.parse.entries import parse
from pipeline.embedded.replay import Replay
from pipeline.embedded.stage import Round
from pipeline.sources.config import SettingsWatcher, load_settings
from pipeline.sources.files.exports import Chunk
from tests.support.instances import instance
from tests.support.messages import down
from tests.support.timeline import (
    DAY,
    HOUR,
    Arrival,
    LiveFlow,
    as_bytes,
    at,
    fleet_of,
    live,
    log,
    notice,
    replay,
    seconds,
    settings_of,
)

RECEIVERS = "receivers: {db: {console: {}}, ops: {console: {}}, pager: {console: {}}}\n"
FLEET = [instance("db-1", labels={"team": "db", "tier": "1", "pci": "no"}, group="orders")]
OUTAGE = [log(0, "hostError", "db-1"), log(100, "automaticRestart", "db-1")]


def deliveries(config, entries=OUTAGE[:1], fleet=FLEET, until=1):
    messages = replay(entries, fleet, until=until, config=RECEIVERS + config).messages()
    return sorted((row["receiver"] or "", row["delivery"]) for row in messages)


@pytest.mark.parametrize(
    ("match", "taken"),
    [
        ("{project: 'shop-*', zone: 'US-central1-?', name: [web-1, db-1]}", True),
        ("{mig: orders, labels: {team: d*, tier: 1, pci: no}}", True),
        ("{kind: incident, severity: warning}", True),
        ("{kind: host_error}", True),
        ("{kind: [storm, terminate]}", False),
        ("{name: db}", False),
        ("{labels: {owner: '*'}}", False),
        ("{project: shop-prod, severity: critical}", False),
    ],
)
def test_matching(match, taken):
    expected = [("db", "dry_run")] if taken else [("", "unrouted")]
    assert deliveries(f"routes: [{{match: {match}, receivers: [db]}}]") == expected


@pytest.mark.parametrize(
    ("config", "receivers"),
    [
        ("routes: [{receivers: [db]}, {receivers: [ops]}]", ["db"]),
        ("routes: [{receivers: [db], continue: true}, {receivers: [db, ops]}]", ["db", "ops"]),
        ("routes: [{receivers: [pager], min_severity: critical}, {receivers: [ops]}]", ["ops"]),
        ("routes: [{match: {name: x}, receivers: [db]}]\nfallback: [ops]", ["ops"]),
        ("routes: [{receivers: [db], continue: true}]\nfallback: [ops]", ["db"]),
        ("", ["db", "ops", "pager"]),
    ],
)
def test_the_first_route_wins_unless_it_continues(config, receivers):
    assert deliveries(config) == [(name, "dry_run") for name in receivers]


def test_whoever_heard_of_an_alert_hears_how_it_ends():
    routes = "routes: [{receivers: [pager], min_severity: critical}, {receivers: [ops]}]"
    played = replay([log(0, "hostError"), log(900, "start")], until=HOUR, config=RECEIVERS + routes)
    assert [time for time, *_ in played.story(receiver="ops")] == [0, 420, 900]
    assert [time for time, *_ in played.story(receiver="pager")] == [420, 900]


def test_a_silence_leaves_a_row_and_expires_by_itself():
    config = "routes: [{receivers: [ops]}]\nsilences: [{match: {name: 'db-*'}, until: 2026-03-03T03:02:00Z}]"
    played = replay([*OUTAGE, log(200, "hostError", "db-1")], FLEET, until=201, config=RECEIVERS + config)
    assert [row["delivery"] for row in played.messages()] == ["silenced", "silenced", "dry_run"]


def test_a_vm_that_is_still_down_when_its_silence_ends_is_then_announced():
    config = "routes: [{receivers: [ops]}]\nsilences: [{match: {name: 'web-*'}, until: 2026-03-03T04:00:00Z}]"
    played = replay([log(0, "hostError")], until=2 * HOUR, config=RECEIVERS + config)
    assert [row["delivery"] for row in played.messages()] == ["silenced", "silenced", "dry_run"]
    assert played.story()[-1] == (HOUR, "firing", "critical")
    assert played.messages()[-1]["text"].count("Down since 03 Mar 03:00 UTC.") == 1


def test_a_silenced_vm_is_left_out_of_a_digest_that_others_still_get():
    config = "routes: [{receivers: [ops]}]\nsilences: [{match: {name: 'load-*'}, until: 2027-01-01}]"
    entries = [log(0, "migrateOnHostMaintenance", name) for name in ("load-1", "web-1")]
    messages = replay(entries, until=2 * HOUR, config=RECEIVERS + config).messages()
    assert {row["delivery"]: row["instance_names"] for row in messages} == {
        "silenced": ["load-1"],
        "dry_run": ["web-1"],
    }


def test_a_silence_that_was_extended_meanwhile_still_holds():
    vm = AffectedVm("shop-prod", "db-1", None, Kind.HOST_ERROR, labels={"team": "db"})
    config = parse_config("silences: [{match: {labels: {team: db}}, until: 2026-03-03T05:00:00Z}]", "config")
    assert still_silenced(down(vms=(vm,)), config, at(HOUR)) == at(2 * HOUR)
    assert still_silenced(down(vms=(vm,)), config, at(2 * HOUR)) is None


def test_a_receiver_hears_the_end_of_an_alert_that_a_repair_entry_routed_elsewhere():
    status = {"message": "Instance Group Manager 'web' initiated recreateInstance"}
    entries = [log(0, "hostError"), log(20, "repair.recreateInstance", status=status), log(99, "insert")]
    config = "routes: [{match: {mig: web}, receivers: [db]}, {receivers: [ops]}]"
    played = replay(entries, until=HOUR, config=RECEIVERS + config)

    assert [state for _, state, _ in played.story(receiver="ops")] == ["firing", "resolved"]
    assert played.messages(receiver="pager") == played.messages(receiver="console") == []


def test_silencing_a_vm_that_has_paged_does_not_swallow_its_end():
    config = RECEIVERS + "routes: [{receivers: [ops]}]\n"
    host = LiveFlow(FLEET, config)
    host.gets(0, OUTAGE[0])
    host.settings.current = settings_of(config + "silences: [{match: {}, until: 2027-01-01}]")
    host.gets(100, OUTAGE[1])
    assert [row["state"] for row in host.played.messages(delivery="dry_run")] == ["firing", "resolved"]


def test_a_storm_says_that_silenced_vms_are_down_and_names_them_when_the_silence_ends():
    config = (
        "routes: [{receivers: [ops]}]\nsilences: [{match: {name: 'load-*'}, until: 2026-03-03T04:00:00Z}]"
    )
    entries = [
        log(0, "hostError"),
        *(log(n, "hostError", f"load-{n}") for n in range(1, 9)),
        log(99, "start"),
    ]
    played = replay(entries, until=2 * HOUR, config=RECEIVERS + config)
    *_, resolved, again = played.messages(kind="storm", delivery="dry_run")

    assert "Silenced, and still down: 8 more VMs." in resolved["text"]
    assert (again["state"], again["vm_count"]) == ("firing", 9)
    assert HOUR <= seconds(again["created_at"]) <= 1.1 * HOUR


@pytest.mark.parametrize(
    ("kind", "entries"),
    [
        ("notice", [notice(0, name, start=DAY) for name in ("web-1", "web-2")]),
        ("repair_loop", [log(time, "repair.recreateInstance") for time in (0, 60, 120)]),
    ],
)
def test_any_alert_that_outlasts_its_silence_is_announced_before_it_resolves(kind, entries):
    config = "routes: [{receivers: [ops]}]\nsilences: [{match: {name: 'web-*'}, until: 2026-03-03T03:30:00Z}]"
    played = replay(entries, until=2 * DAY, config=RECEIVERS + config)
    first, last = played.messages(kind=kind, delivery="dry_run")
    assert (seconds(first["created_at"]), first["state"], last["state"]) == (HOUR / 2, "firing", "resolved")
    assert first["instance_names"] == last["instance_names"]


def test_the_silenced_part_of_a_notice_never_replaces_the_part_that_was_sent():
    config = "routes: [{receivers: [ops]}]\nsilences: [{match: {name: web-2}, until: 2026-03-03T03:30:00Z}]"
    entries = [notice(0, "web-2", start=3 * DAY), notice(5, "web-1", start=3 * DAY)]
    sent = replay(entries, until=2.5 * DAY, config=RECEIVERS + config).messages(delivery="dry_run")
    assert [(row["kind"], row["instance_names"]) for row in sent] == [
        ("notice", ["web-1"]),
        ("reminder", ["web-1", "web-2"]),
    ]


def messages_of(config, entries, fleet):
    records = []
    run = Replay(fleet_of(fleet), settings_of(RECEIVERS + config), records.extend, at(2 * HOUR))
    run.read([Chunk("test", list(map(as_bytes, entries)), list(range(len(entries))))])
    run.run(flush=False)
    return [each.message for each in records if isinstance(each, Delivered)]


@pytest.mark.parametrize(("end", "mentions"), [("automaticRestart", ()), ("delete", ("@here",))])
def test_a_resolution_mentions_nobody_unless_data_was_lost(end, mentions):
    entries, config = [OUTAGE[0], log(100, end, "db-1")], "routes: [{receivers: [ops], mention: '@here'}]"
    messages = messages_of(config, entries, [instance("db-1", local_ssds=1)])
    assert [each.mentions for each in messages] == [("@here",), mentions]


def test_what_began_and_ended_under_a_silence_sends_nothing_even_if_the_news_comes_after_it():
    config = RECEIVERS + "routes: [{receivers: [ops]}]\nsilences: [{match: {}, until: 2026-03-03T03:30:00Z}]"
    entries = [log(0, "migrateOnHostMaintenance"), *(Arrival(HOUR, each) for each in OUTAGE)]
    played = live(entries, FLEET, until=DAY, config=config)
    assert {(row["kind"], row["delivery"]) for row in played.messages()} == {
        ("digest", "silenced"),
        ("incident", "silenced"),
    }


def test_once_a_policy_is_learnt_its_owner_hears_and_whoever_heard_first_gets_the_end():
    config = "routes: [{match: {labels: {team: db}}, receivers: [db]}, {receivers: [ops]}]"
    host = LiveFlow([], RECEIVERS + config)
    host.gets(0, OUTAGE[0])
    host.fleet.policy = fleet_of(FLEET).policy
    host.gets(300, log(300, "automaticRestart", "db-1"))
    for receiver in ("ops", "db"):
        assert [row["state"] for row in host.played.messages(receiver=receiver)] == ["firing", "resolved"]


@pytest.mark.parametrize(
    ("routes", "logged"), [("{match: {name: x}, receivers: [db]}", 1), ("{receivers: []}", 0)]
)
def test_a_running_job_logs_an_alert_that_no_route_takes(tmp_path, caplog, routes, logged):
    path = tmp_path / "config.yaml"
    path.write_text(f"{RECEIVERS}routes: [{routes}]")
    [alert] = (
        each
        for each in LiveFlow().flow.run([parse(as_bytes(OUTAGE[0]), "test")], Round(at(0)))
        if isinstance(each, Alert)
    )
    [message] = steps.route_alerts([alert], SettingsWatcher(load_settings(str(path)), reload=True))
    assert message.withheld == "unrouted"
    assert caplog.text.count("no route takes this alert, so nobody is told: WARNING db-1 is down") == logged
