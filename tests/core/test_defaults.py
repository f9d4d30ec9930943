"""Who hears of what with little config: scenarios 77 to 81, and Slurm's host lists."""

import pytest

from pipeline.core.commands import host_list
from tests.support.command import hostwatch
from tests.support.instances import instance, slurm_node
from tests.support.timeline import DAY, HOUR, MINUTE, completion, log, notice, replay, seconds, vm

PAGER = "pager: {pagerduty: {routing_key: 'env:PD_KEY'}}"
BOTH = f"receivers: {{{PAGER}, chat: {{console: {{}}}}}}\ngroups: [{{by: ring, critical_at: 2}}]\n"
RING = [instance(f"db-{n}", local_ssds=2, labels={"ring": "a"}) for n in range(6)]
SPOT = {"provisioningModel": "SPOT", "automaticRestart": False, "onHostMaintenance": "TERMINATE"}


def crash(name, time, lasts=20 * MINUTE):
    return [log(time, "hostError", name), log(time + lasts, "automaticRestart", name)]


def paged(played):
    return [row["kind"] for row in played.messages(receiver="pager", state="firing")]


@pytest.mark.parametrize(
    ("entries", "pages"),
    [
        ([log(0, "migrateOnHostMaintenance", "db-0"), *crash("db-1", 0)], []),
        ([*crash("db-0", 0), *crash("db-1", 300)], ["group"]),
        (crash("db-0", 0, 3 * HOUR)[:1], ["incident"]),
    ],
    ids=["one member", "two", "overdue"],
)
def test_with_no_routes_only_danger_pages_and_chat_gets_everything(entries, pages):
    played = replay(entries, RING, until=2 * HOUR, config=BOTH)
    assert paged(played) == pages
    assert {row["alert_id"] for row in played.messages(receiver="chat")} == {
        row["alert_id"] for row in played.messages()
    }


def test_a_route_that_names_the_pager_keeps_its_meaning():
    assert paged(
        replay(crash("db-0", 0), RING, until=HOUR, config=BOTH + "routes: [{receivers: [pager]}]")
    ) == ["incident"]


def test_check_says_if_only_a_pager_listens(tmp_path):
    (tmp_path / "config.yaml").write_text(f"receivers: {{{PAGER}}}")
    assert "no receiver gets the rest" in hostwatch("check", "--config", tmp_path / "config.yaml").stdout


@pytest.mark.parametrize(
    ("match", "states"), [("status: overdue", ["firing", "resolved"]), ("local_ssd: lost", ["resolved"])]
)
def test_a_route_can_match_the_status_or_the_data_and_hears_the_end(match, states):
    config = BOTH + f"routes: [{{match: {{{match}}}, receivers: [pager]}}, {{receivers: [chat]}}]"
    played = replay([*crash("db-0", 0, 2 * HOUR), *crash("db-1", 5 * HOUR)], RING, until=DAY, config=config)
    assert [row["state"] for row in played.messages(receiver="pager")] == states
    assert played.messages(receiver="chat", instance_names=["db-0"])[-1]["state"] == "resolved"


def test_a_ring_that_is_maintained_one_vm_at_a_time_is_one_alert():
    fleet, entries = [instance(f"db-{n}", gpus=1, labels={"ring": "a"}) for n in range(12)], []
    for n in range(12):
        name, opens = f"db-{n}", 2 * DAY + n * 12 * HOUR
        entries += [notice(0, name, start=opens), log(opens + 60, "terminateOnHostMaintenance", name)]
        entries += [log(opens + 1200, "automaticRestart", name), completion(opens + 1300, name)]
    played = replay(entries, fleet, until=10 * DAY, config=BOTH)
    assert (
        played.messages(kind="incident"),
        len({row["alert_id"] for row in played.messages(kind="storm")}),
    ) == ([], 1)
    assert len(played.messages()) < 2 * 12


def test_a_daily_digest_is_one_message_for_the_day_of_the_configs_zone():
    moved = [
        log(n * HOUR, "migrateOnHostMaintenance", vm("web", zone=f"us-central1-{zone}"))
        for n, zone in enumerate("abc")
    ]
    config = "timing: {digest: 1d}\ntimezone: Australia/Sydney"
    [digest] = replay(moved, until=2 * DAY, config=config).messages()
    assert digest["title"].endswith("us-central1-c, 03 Mar 00:00 to 04 Mar 00:00 AEDT")
    assert seconds(digest["created_at"]) == 10 * HOUR + 120


@pytest.mark.parametrize(("then", "early"), [([], 1), ([log(300, "start", "spot")], 0)])
def test_a_spot_vm_that_stays_off_does_not_wait_for_a_daily_digest(then, early):
    fleet = [instance("spot", scheduling=SPOT)]
    played = replay([log(0, "preempted", "spot"), *then], fleet, until=HOUR, config="timing: {digest: 1d}")
    assert ["instances start spot" in row["text"] for row in played.messages()] == [True] * early


def test_one_command_covers_64_slurm_nodes():
    names = [f"a3-{n}" for n in range(64)]
    entries = [notice(0, name, start=HOUR) for name in names]
    entries += [
        log(time, verb, name)
        for name in names
        for time, verb in ((HOUR, "terminateOnHostMaintenance"), (HOUR + 900, "automaticRestart"))
    ]
    played = replay(entries, [slurm_node(name, gpus=8) for name in names], until=2 * HOUR)
    assert "scontrol update 'NodeName=a3-[0-63]' State=DRAIN" in played.messages(kind="notice")[1]["text"]
    assert "scontrol update 'NodeName=a3-[0-63]' State=RESUME" in played.messages(kind="storm")[-1]["text"]


@pytest.mark.parametrize(
    ("names", "short"),
    [
        ("a-1", "a-1"),
        ("a-9 a-10 a-12 b-1 login", "login,a-[9-10,12],b-1"),
        ("n008 n009 n010 n1", "n[008-010],n1"),
    ],
)
def test_host_lists(names, short):
    assert host_list(names.split()) == short
