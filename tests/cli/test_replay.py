import gzip
import json

import pytest

from tests.support.command import hostwatch, refusal, tables_in, write_json
from tests.support.instances import instance
from tests.support.needs import sample
from tests.support.timeline import log, seconds

OUTAGE = [log(0, "hostError"), log(130, "automaticRestart")]


@pytest.fixture
def replay(tmp_path):
    def run(*args, **options):
        done = hostwatch("replay", *args, "--out", tmp_path / "out", **options)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout, tables_in(tmp_path / "out")

    return run


def test_the_summary_counts_every_entry_and_shows_the_messages(replay, tmp_path):
    entries = [
        *OUTAGE,
        OUTAGE[0],
        log(5, "hostError", methodName="ScheduledVMs"),
        log(9, "migrateOnHostMaintenance"),
    ]
    lines = "".join(f"{json.dumps(each)}\r\n" for each in entries) + '{"insertId": "cut'
    inventory = write_json(tmp_path / "vms.json", [instance("web-1", labels={"team": "shop"})])
    summary, played = replay("-", "--inventory", inventory, input=lines)

    assert "Read 6 entries: 3 events, 1 ignored, 1 broken, 1 repeat." in summary
    assert "1 incident: 1 recovered." in summary
    assert "3 messages would have gone out" in summary
    assert "n2-standard-4 / team=shop" in summary
    assert "Broken: standard input:6: not JSON" in summary
    assert [row["kind"] for row in played.messages(delivery="dry_run")] == ["incident", "incident", "digest"]
    [covered] = played.tables["coverage"]
    assert (seconds(covered["covered_from"]), seconds(covered["covered_to"])) == (0, 130)


def test_until_ends_the_replay_and_a_later_one_revises_it_without_doubling(replay, tmp_path):
    export = write_json(tmp_path / "export.json", [log(0, "hostError"), log(900, "start")])
    summary, played = replay(export, "--until", "2026-03-03 03:10")
    assert played.incident["status"] == "overdue"
    assert "1 after --until" in summary
    assert [seconds(row["covered_to"]) for row in played.tables["coverage"]] == [600]
    assert "manual starts cannot be seen" in summary
    assert "cloudaudit.googleapis.com/activity" in summary

    summary, played = replay(export)
    assert "manual starts" not in summary
    assert [row["status"] for row in played.tables["incidents"]] == ["down", "overdue", "recovered"]
    assert (len(played.tables["events"]), len(played.tables["alerts"])) == (2, 3)


def test_a_later_until_claims_no_data_that_the_export_lacks(replay, tmp_path):
    _, played = replay(write_json(tmp_path / "export.json", OUTAGE), "--until", "2026-03-09")
    assert [seconds(row["covered_to"]) for row in played.tables["coverage"]] == [130]


def test_a_second_replay_with_an_inventory_replaces_the_guess_of_the_first(replay, tmp_path):
    export = write_json(tmp_path / "export.json", [log(0, "hostError"), log(600, "stop", "other")])
    summary, played = replay(export)
    assert (played.incident["status"], "earlier run" in summary) == ("overdue", False)

    inventory = write_json(tmp_path / "vms.json", [instance("web-1", local_ssds=2)])
    summary, played = replay(export, "--inventory", inventory)
    assert (played.incident["status"], played.incident["local_ssd"]) == ("down", "at_risk")
    assert "an earlier run's alerts" in summary


def test_an_empty_export_is_no_error(replay, tmp_path):
    assert "Read 0 entries" in replay(write_json(tmp_path / "export.json", []))[0]


def test_a_cut_off_file_is_named_and_nothing_is_written(tmp_path):
    whole = write_json(tmp_path / "a.json", OUTAGE)
    (tmp_path / "b.json.gz").write_bytes(gzip.compress(whole.read_bytes())[:-20])
    assert "b.json.gz: cut off" in refusal("replay", whole, tmp_path / "b.json.gz", "--out", tmp_path / "out")
    assert not any(tables_in(tmp_path / "out").tables.values())


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["replay"], "Missing argument"),
        (["replay", "nowhere.json"], "nowhere.json: no such file"),
        (["replay", "e.json", "--untl", "x"], "--untl"),
        (["replay", "e.json", "--until", "01/02/2026"], "--until: "),
        (["replay", "e.json", "--config", "e.json"], "e.json: line 1"),
        (["replay", "e.json", "--inventory", "e.json"], "e.json"),
        (["replay", "e.json", "--out", "e.json"], "cannot write tables"),
        (["run", "--subscription", "mine", "--out", "x"], "projects/PROJECT/subscriptions/NAME"),
        (["run", "--subscription", "projects/shop-ops/subscriptions/s"], "--out DIR or --dataset ID"),
        (["simulate", "--topic", "projects/shop-ops/topics/t", "meteor"], "host-error"),
        (["run", "--subscription", "projects/demo/subscriptions/s", "--out", "x"], "6 or more"),
        (["reply"], "reply"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(args, cause, tmp_path):
    write_json(tmp_path / "e.json", OUTAGE)
    assert cause in refusal(*args, cwd=tmp_path)


def kinds(played):
    found = [row["kind"] for row in played.tables["events"]]
    return {kind: found.count(kind) for kind in found}


def test_real_single_entries(replay):
    names = ("host-error", "migrate", "mig-repair", "insert-failed", "start-requested")
    _, played = replay(*(sample(f"logs/{name}.json") for name in names))
    by_kind = {row["kind"]: row for row in played.tables["events"]}

    assert kinds(played) == {"host_error": 1, "migrate": 1, "mig_repair": 1, "start_failed": 1}
    keys = ("project_id", "zone", "instance_name", "event_time")
    assert [*map(by_kind["host_error"].get, keys)] == [
        "project-1",
        "us-central1-a",
        "instance-1",
        "2019-12-14T01:50:03.626000Z",
    ]
    keys = ("zone", "instance_name", "instance_id")
    assert [*map(by_kind["migrate"].get, keys)] == ["us-west2-a", "reset-tb", "9190313930175174271"]
    assert played.incident["cause"] == "host_error"


def test_a_real_maintenance_stop(replay):
    _, played = replay(sample("logs/terminate-then-restart.json"))
    assert [row["status"] for row in played.tables["incidents"]] == ["down", "recovered"]
    assert (played.incident["cause"], played.incident["downtime_seconds"]) == ("terminate", 1567.781)


def test_a_real_page_of_entries(replay):
    summary, played = replay(sample("logs/entries-list-response.json"))
    assert "Read 169 entries" in summary
    assert "nextPageToken" in summary
    assert (kinds(played)["preempted"], played.incidents, played.tables["dead_letters"]) == (1, [], [])


def test_real_operations_beside_the_log_of_the_same_project(replay):
    inventory = [
        f"--inventory={sample(f'inventory/{name}-aggregated.json')}" for name in ("instances", "migs")
    ]
    _, played = replay(
        sample("logs/operations-aggregated.json"), sample("logs/entries-list-response.json"), *inventory
    )

    assert kinds(played).items() >= {"preempted": 3, "guest_terminate": 1, "mig_repair": 11}.items()
    assert len({row["alert_id"] for row in played.messages(kind="repair_loop")}) == 1
    by_kind = {row["kind"]: row for row in played.tables["events"]}
    assert (by_kind["preempted"]["spot"], by_kind["mig_repair"]["mig_size"]) == (True, 2)
    assert not by_kind["guest_terminate"]["policy_known"], "its name was reused with a new id"


def test_each_export_covers_its_own_span_and_an_entry_from_the_future_moves_no_clock(replay, tmp_path):
    future = log(0, "stop") | {"timestamp": "2199-01-01T00:00:00Z"}
    first = write_json(tmp_path / "first.json", [log(0, "stop"), log(60, "start")])
    second = write_json(
        tmp_path / "second.json", [log(9000, "hostError"), log(9060, "stop", "other"), future]
    )
    _, played = replay(first, second)
    spans = [(seconds(row["covered_from"]), seconds(row["covered_to"])) for row in played.tables["coverage"]]
    assert spans == [(0, 60), (9000, 9060)]
    assert (played.incident["status"], len(played.tables["dead_letters"])) == ("down", 1)


def test_a_replay_that_fills_the_disk_says_so_in_one_line_and_adds_nothing(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "incidents.jsonl").write_text("\n" * 99_900)
    export = write_json(tmp_path / "export.json", OUTAGE)
    assert "cannot write tables" in refusal("replay", export, "--out", out, largest_file=100_000)
    assert {file.name: file.stat().st_size for file in out.iterdir() if file.stat().st_size} == {
        "incidents.jsonl": 99_900
    }


def test_replay_never_imports_beam(tmp_path):
    done = hostwatch(
        "replay", write_json(tmp_path / "export.json", OUTAGE), env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert ("pipeline.embedded.flow" in done.stderr, "apache_beam" in done.stderr) == (True, False)
