from datetime import UTC, datetime

import pytest

from pipeline.check.config import cautions
from pipeline.check.explain import explain_vm
from tests.support.command import hostwatch, refusal, tables_in, write_json
from tests.support.instances import gke_node, instance
from tests.support.slack_server import Reply, SlackServer
from tests.support.timeline import fleet_of, log, settings_of

CONFIG = """
receivers:
  db: {slack: {webhook_url: "env:SLACK_URL"}}
  ops: {console: {}}
  spare: {console: {}}
routes:
  - {match: {labels: {team: db}}, receivers: [db], continue: true}
  - {receivers: [ops], min_severity: critical}
silences:
  - {match: {name: "db-*", kind: digest}, until: 2199-01-01, reason: noisy}
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "hostwatch.yaml").write_text(CONFIG, encoding="utf-16", newline="\r\n")
    return tmp_path / "hostwatch.yaml"


def with_template(tmp_path, name, text):
    (tmp_path / "mine" / name).parent.mkdir(parents=True)
    (tmp_path / "mine" / name).write_text(text)
    (tmp_path / "c.yaml").write_text("templates: mine")
    return tmp_path / "c.yaml"


def test_explain_shows_the_routes_that_a_vm_takes(config, tmp_path):
    inventory = write_json(tmp_path / "vms.json", [instance("db-1", labels={"team": "db"})])
    done = hostwatch("check", "--config", config, "--explain", "db-1", "--inventory", inventory)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]

    assert any(line.startswith("The receiver db could not send") and "SLACK_URL" in line for line in lines)
    assert "No route leads to the receiver spare." in lines
    assert "warning incident (host_error) -> db (route 1)" in lines
    assert "critical incident (host_error, overdue) -> db (route 1); ops (route 2)" in lines
    assert "info digest (migrate) -> db (route 1); silenced until 2199-01-01 00:00:00 UTC noisy" in lines


def test_explain_uses_the_severities_that_the_vm_would_have(config, tmp_path):
    config.write_text(CONFIG + "severities: [{match: {kind: migrate}, severity: critical}]")
    fleet = [instance("stays-off", scheduling={"automaticRestart": False})]
    inventory = write_json(tmp_path / "vms.json", fleet)
    done = hostwatch("check", "--config", config, "--explain", "stays-off", "--inventory", inventory)

    assert [" ".join(line.split()) for line in done.stdout.splitlines() if "->" in line] == [
        "critical incident (host_error) -> ops (route 2)",
        "critical incident (terminate) -> ops (route 2)",
        "critical incident (terminate, planned) -> ops (route 2)",
        "critical storm (host_error) -> ops (route 2)",
        "info notice (upcoming_maintenance) -> no route: a row only",
        "critical notice (migrate) -> ops (route 2)",
    ]


NOW = datetime(2026, 3, 1, tzinfo=UTC)
FLEET = [
    *(instance(f"db-{n}", labels={"team": "db", "ring": "orders"}, local_ssds=1) for n in range(3)),
    instance("web-1", group="web"),
    gke_node("node-1"),
    instance("alone"),
]


def config_with(text):
    return settings_of("receivers: {ops: {console: {}}}\n" + text).config


def cautions_of(text, resources=()):
    return list(cautions(config_with(text), fleet_of(resources), NOW))


@pytest.mark.parametrize(
    ("text", "caution"),
    [
        ("", None),
        ("routes: [{match: {name: db}, receivers: ops}]", "There is no catch-all route"),
        ("routes: [{match: {labels: {team: '*'}}, receivers: ops}]", "There is no catch-all route"),
        ("routes: [{match: {planned: false}, receivers: ops}]", "There is no catch-all route"),
        ("routes: [{match: {name: db}, receivers: ops}]\nfallback: ops", None),
        ("routes: [{match: {project: '*'}, receivers: ops}]", None),
        ("routes: [{receivers: ops, min_severity: warning}]", None),
        ("routes: [{receivers: ops, min_severity: critical}]", "takes only critical alerts"),
        ("routes: [{receivers: ops}, {receivers: ops}]", "Route 1 takes everything"),
        ("silences: [{match: {name: '*'}, until: 2199-01-01}]", "Silence 1 silences everything"),
        ("silences: [{match: {kind: watchdog}, until: 2199-01-01}]", "Silence 1 has no effect on watchdog"),
        ("silences: [{match: {name: db}, until: 2020-01-01}]", "Silence 1 ended"),
        ("silences: [{match: {name: db}, starts: 2199-02-01, until: 2199-01-01}]", "ends before it starts"),
    ],
)
def test_what_is_probably_not_meant(text, caution):
    assert [caution in each for each in cautions_of(text)] == ([True] if caution else [])


def test_each_match_that_fits_no_vm_is_named():
    text = """
routes:
  - {match: {group: orders, kind: storm, planned: true}, receivers: ops}
  - {match: {labels: {taem: db}}, receivers: ops}
  - {match: {group: shop/default-pool}, receivers: ops}
fallback: ops
silences: [{match: {name: "db-*"}, until: 2199-01-01}, {match: {mig: api}, until: 2199-01-01}]
severities: [{match: {kind: migrate, zone: [eu-*, asia-*]}, severity: warning}]
groups: [{by: ring}, {by: rnig}, {by: team, match: {project: other}}, {by: "gke:pool"}, {by: "gce:mig"}]
scratch_ssd: [{name: "db-?"}, {name: cache}]
"""
    assert cautions_of(text) == []
    assert cautions_of(text, FLEET) == [
        "Route 2 fits no VM in the inventory: label taem=db.",
        "Silence 2 fits no VM in the inventory: mig api.",
        "Severity rule 1 fits no VM in the inventory: zone eu-* or asia-*, kind migrate.",
        "scratch_ssd match 2 fits no VM in the inventory: name cache.",
        "Group rule 2 fits no VM in the inventory: none that it matches has rnig.",
        "Group rule 3 fits no VM in the inventory: project other.",
    ]


@pytest.mark.parametrize(
    ("vm", "group", "way"),
    [
        ("db-1", "Group orders: by the label ring, 3 VMs, critical at 2 down.", "ops (route 1)"),
        ("node-1", "Group shop/default-pool: by its GKE node pool, 1 VM.", "no route: a row only"),
        ("shop-prod/alone", "It is in no group.", "no route: a row only"),
    ],
)
def test_explain_shows_the_group_and_routes_by_it(vm, group, way):
    text = "groups: [{by: ring, critical_at: 50%}]\nroutes: [{match: {group: orders}, receivers: ops}]"
    lines = explain_vm(vm, fleet_of(FLEET), config_with(text), NOW)
    assert group in lines
    assert {line.partition("-> ")[2] for line in lines if "->" in line} == {way}


@pytest.mark.parametrize("mention", ["@SRE", "WEB", "<@U1>"])
def test_a_mention_that_cannot_ping_is_refused(config, mention):
    config.write_text(f"routes: [{{receivers: [console], mention: '{mention}'}}]")
    assert "would ping nobody" in refusal("check", "--config", config)


def test_a_broken_silences_file_fails_the_check(config):
    config.with_name("hostwatch.yaml.silences.json").write_text("{")
    assert "hostwatch.yaml.silences.json: not a silences file" in refusal("check", "--config", config)


def test_send_test_sends_a_marked_message_and_reports_a_refusal(config):
    with SlackServer() as slack:
        env = {"SLACK_URL": slack.webhook_url}
        assert hostwatch("check", "--config", config, "--send-test", env=env).returncode == 0
        assert "[SIMULATED]" in slack.messages[0].shown
        slack.fail(Reply(404, "no_service"))
        said = refusal("check", "--config", config, "--send-test", env=env)
    assert "did not reach db" in said
    assert slack.webhook_path not in said


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("text/storm.j2", "Storm\n{{ nonsense }}", "text/storm.j2, line 2"),
        ("text/reminder.j2", "{% if %}", "text/reminder.j2, line 1"),
        ("slack/message.json.j2", "not json", "slack/message.json.j2"),
        ("text/strom.j2", "x", "did you mean text/storm.j2"),
    ],
)
def test_a_broken_template_is_named(tmp_path, name, text, cause):
    assert cause in refusal("check", "--config", with_template(tmp_path, name, text))


def test_an_override_words_the_alert_and_one_that_fails_on_a_real_alert_loses_nothing(tmp_path):
    config = with_template(
        tmp_path, "text/incident.j2", "{{ vm.name }} of {{ vm.labels.team }}: {{ vm.status }}"
    )
    export = write_json(tmp_path / "e.json", [log(0, "hostError", "db-1"), log(1, "hostError", "stray")])
    inventory = write_json(tmp_path / "vms.json", [instance("db-1", labels={"team": "db"})])
    hostwatch("replay", export, "--inventory", inventory, "--config", config, "--out", tmp_path / "out")

    own, built_in = (row["title"] for row in tables_in(tmp_path / "out").messages())
    assert own == "WARNING  db-1 of db: down"
    assert built_in.startswith("WARNING  stray is down")
