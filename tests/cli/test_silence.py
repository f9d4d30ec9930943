"""`hostwatch silence`. What needs no process of its own runs in this one."""

import re
import shlex
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import typer
from typer.testing import CliRunner

from pipeline.cli.silence import silence
from pipeline.core.config.matching import Match
from pipeline.core.errors import InputError
from pipeline.sources.config import load_settings
from pipeline.sources.silences.file import read_silences
from tests.support.command import HOSTWATCH, hostwatch, refusal, tables_in, write_json
from tests.support.instances import instance
from tests.support.timeline import log
from tests.support.watching import Watching, logged

YAML = "# Ours.\nsilences: [{match: {name: 'load-*'}, until: 2199-01-01, reason: load test}]\n"
PLACE = {"project": "shop-prod", "zone": "us-central1-a"}

app = typer.Typer()
app.command()(silence)


@pytest.fixture
def config(tmp_path):
    (tmp_path / "c.yaml").write_text(YAML)
    return tmp_path / "c.yaml"


def typed(config, words):
    return CliRunner().invoke(app, [*shlex.split(words), "--config", str(config)], catch_exceptions=False)


def stored(config):
    return read_silences(f"{config}.silences.json")


@pytest.mark.parametrize(
    ("words", "match"),
    [
        ("' DB-1 '", Match(name="db-1")),
        ("shop-prod2-web/db-1", Match(project="shop-prod2-web", name="db-1")),
        ("shop-prod/us-central1-a/db-1", Match(**PLACE, name="db-1")),
        ("projects/shop-prod/zones/us-central1-a/instances/db-1", Match(**PLACE, name="db-1")),
        ("example.com:shop/db-1", Match(project="example.com:shop", name="db-1")),
        ("--group shop/default-pool", Match(group="shop/default-pool")),
        ("--label Team=DB --label goog-gke-node=", Match(labels={"team": "db", "goog-gke-node": ""})),
        ("--label team=db,team=ml --group ring", Match(labels={"team": ("db", "ml")}, group="ring")),
    ],
)
def test_what_is_typed_becomes_the_match(config, words, match):
    typed(config, f"{words} --for 4h")
    assert [each.match for each in stored(config)] == [match]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--for 4h", "a silence of everything is refused"),
        ("'' --group ring --for 4h", "is not NAME"),
        ("'*' --for 4h", "a pattern goes under `silences`"),
        ("'db-[12]' --for 4h", "a pattern goes under `silences`"),
        ("--group '*' --for 4h", "a pattern goes under `silences`"),
        ("--label 'team=?b' --for 4h", "a pattern goes under `silences`"),
        ("--group '' --for 4h", "not a group's name"),
        ("--label team --for 4h", "not KEY=VALUE"),
        ("us-central1-a/db-1 --for 4h", "is not NAME"),
        ("db-1", "either --for DURATION or --until TIME"),
        ("db-1 --for 4h --until 2199-01-01", "either --for DURATION or --until TIME"),
        ("db-1 --for 4", "--for: '4' is not a duration"),
        ("db-1 --for 0s", "before it has begun"),
        ("db-1 --for 400d", "a year at most"),
        ("db-1 --until 2h", "--until: .* has passed"),
        ("db-1 --starts 2h --for 4h", "--starts: .* has passed"),
        ("db-1 --starts 1m --for 4h", "--starts: .* has passed"),
        ("db-1 --starts 2199-01-02 --until 2199-01-01", "before it has begun"),
        (f"db-1 --for 4h --reason {'x' * 501}", "--reason: longer than 500"),
        ("db-1 --list", "take no other flag"),
        ("--list --lift abc", "take no other flag"),
        ("--lift abc", "there is no silence 'abc'"),
    ],
    ids=lambda text: text[:40],
)
def test_what_is_refused_writes_nothing(config, words, cause):
    with pytest.raises(InputError, match=cause):
        typed(config, words)
    assert list(config.parent.iterdir()) == [config]


def test_a_misspelt_config_is_refused(config):
    assert "no such file" in refusal("silence", "db-1", "--for", "1h", "--config", config.with_name("d.yaml"))
    assert list(config.parent.iterdir()) == [config]


def test_a_later_silence_runs_from_its_start_and_says_when_it_ends(config):
    said = typed(config, "db-1 --starts '2199-01-05 03:00 +01:00' --for 90m").stdout
    assert re.search(r"from 2199-01-05 02:00:00 UTC .* until 2199-01-05 03:30:00 UTC", said)
    [later] = stored(config)
    assert (later.starts, later.until - later.starts) == (
        datetime(2199, 1, 5, 2, tzinfo=UTC),
        timedelta(minutes=90),
    )


def test_a_weekday_is_the_coming_one_in_the_machines_zone(config):
    flags = ["--starts", "saturday 02:00", "--until", "saturday 01:00", "--config", config]
    said = hostwatch("silence", "db-1", *flags, env={"TZ": "Australia/Brisbane"}).stdout
    assert re.search(r"from \S+ 02:00:00 AEST .* until \S+ 01:00:00 AEST", said)
    [later] = stored(config)
    assert f"{later.starts:%a %H:%M %Z}" == "Fri 16:00 UTC"
    assert -timedelta(minutes=1) < later.starts - datetime.now(UTC) <= timedelta(days=7)
    assert later.until - later.starts == timedelta(days=7, hours=-1)


def test_a_time_in_the_config_follows_its_timezone(config):
    config.write_text(YAML + "timezone: asia/tokyo")
    said = hostwatch("silence", "--list", "--config", config).stdout
    assert "2198-12-31 15:00:00 UTC" in said
    config.write_text("routes: []\ntimezone: Mars/Olympus")
    assert "line 2: timezone: there is no time zone called" in refusal("check", "--config", config)


def test_the_config_can_name_the_file_even_while_it_is_broken(config):
    (config.parent / "data").mkdir()
    config.write_text("silences_file: data/quiet.json\nroutes: [")
    typed(config, "db-1 --for 1h")
    config.write_text("silences_file: data/quiet.json")
    typed(config, "db-2 --for 1h")
    assert [each.match.name for each in load_settings(str(config)).config.silences] == ["db-1", "db-2"]
    assert (len(read_silences(str(config.parent / "data/quiet.json"))), stored(config)) == (2, ())
    config.write_text("{silences_file: data/quiet.json, routes: [")
    with pytest.raises(InputError, match="`silences_file` is not known"):
        typed(config, "db-3 --for 1h")


def test_a_name_that_watch_has_not_listed_is_pointed_out(config, tmp_path):
    config.write_text("groups: [{by: ring}]")
    assert typed(config, "odrers-1 --for 1h").stderr == ""
    with Watching(tmp_path, [instance("orders-1", labels={"ring": "orders"})]) as host, host.running():
        host.wait_for(lambda: list(host.out.glob("fleet/*.msgpack")))
    host.out.rename(tmp_path / "hostwatch-data")
    assert (
        "No VM called odrers-1 is known, so this may silence nothing. Did you mean orders-1?"
        in typed(config, "odrers-1 --for 1h").stderr
    )
    assert "Did you mean shop-prod/orders-1?" in typed(config, "shop-test/orders-1 --for 1h").stderr
    assert (
        "Did you mean orders?"
        in typed(config, f"--group order --for 1h --from {tmp_path}/hostwatch-data").stderr
    )
    assert typed(config, "shop-prod/us-central1-a/orders-1 --group orders --for 1h").stderr == ""


def test_list_and_lift(config):
    said = typed(config, "db-1 --for 4h --reason 'disk\nswap \x1b[2J[bold]'").stdout
    typed(config, "db-1 --for 5h")
    first, second = (each.id for each in stored(config))
    assert "(in 4 h)" in said
    rows = [" ".join(line.split()) for line in typed(config, "--list").stdout.splitlines()[4:]]
    assert [row.split()[0] for row in rows] == [first, second, "(config)"]
    assert re.fullmatch(rf"{first} name db-1 in force .* UTC \(in .*\) disk swap \[2J\[bold\]", rows[0])

    lifted = hostwatch(*shlex.split(said.splitlines()[-1])[1:])
    assert f"Silence {second} has the same match" in lifted.stdout
    assert [each.id for each in stored(config)] == [second]
    assert config.read_text() == YAML


def test_a_broken_config_stops_no_silence(config):
    config.write_text("routes: [")
    typed(config, "db-1 --for 4h")
    listed = typed(config, "--list")
    assert "name db-1" in listed.stdout
    assert "The config's own silences are not shown" in listed.stderr


def test_commands_run_at_once_lose_nothing(config):
    names = [f"db-{n}" for n in range(8)]
    commands = [[HOSTWATCH, "silence", name, "--for", "1h", "--config", config] for name in names]
    writers = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    assert [writer.wait(120) for writer in writers] == [0] * len(names)
    assert sorted(each.match.name for each in stored(config)) == names


def test_replay_obeys_those_that_have_started_and_offers_no_command(config, tmp_path):
    config.write_text("groups: [{by: ring}]")
    for words in ("db-1", "--group orders", "--label team=ml", "db-10 --starts 2199-01-01"):
        typed(config, f"{words} --for 1h")
    labels = {"db-1": {}, "db-10": {}, "ring-1": {"ring": "orders"}, "gpu-1": {"team": "ml"}}
    inventory = write_json(tmp_path / "vms.json", [instance(name, labels=labels[name]) for name in labels])
    export = write_json(tmp_path / "e.json", [log(n, "hostError", name) for n, name in enumerate(labels)])
    hostwatch("replay", export, "--inventory", inventory, "--config", config, "--out", tmp_path / "out")

    rows = tables_in(tmp_path / "out").messages()
    assert {row["instance_names"][0]: row["delivery"] for row in rows} == {
        "db-1": "silenced",
        "db-10": "dry_run",
        "ring-1": "silenced",
        "gpu-1": "silenced",
    }
    assert "hostwatch silence" not in str(rows)


def test_a_file_that_is_no_config_is_pointed_out(tmp_path):
    inventory = write_json(tmp_path / "vms.json", [instance("db-1")])
    assert "Is this the config that hostwatch runs with?" in typed(inventory, "db-1 --for 1h").stderr


def test_a_running_host_obeys_the_command_in_its_alert_and_a_lift_though_its_config_broke(tmp_path):
    def deliveries(name):
        rows = host.played.messages(state="firing")
        return [row["delivery"] for row in rows if row["instance_names"] == [name]]

    config = tmp_path / "config.yaml"
    with Watching(tmp_path, [instance("db-1"), instance("web-1", group="web")]) as host:
        typed(config, "--group web --for 1h")
        [of_group] = stored(config)
        with host.running("--config", config.name, cwd=tmp_path):
            host.logs.receive(logged(30, "hostError", "db-1"), logged(30, "hostError", "web-1"))
            host.wait_for(lambda: deliveries("db-1") == ["sent"] and deliveries("web-1") == ["silenced"])

            config.write_text("routes: [")
            command = re.search(r"hostwatch (silence .* --for 4h)", host.slack.messages[0].shown)[1]
            assert hostwatch(*shlex.split(command), cwd="/").returncode == 0
            assert deliveries("web-1") == ["silenced"]
            typed(config, f"--lift {of_group.id}")
            host.wait_for(lambda: deliveries("web-1") == ["silenced", "sent"])

            host.logs.receive(logged(20, "automaticRestart", "db-1"), logged(0, "hostError", "db-1"))
            host.wait_for(lambda: deliveries("db-1") == ["sent", "silenced"])
