"""Services and not VMs: replicas across zones, and a group's planned maintenance."""

import pytest

from pipeline import steps
from pipeline.core.config.reader import parse_config
from pipeline.core.errors import InputError
from pipeline.core.model.policy import Group
from tests.support.instances import gke_node, instance, managed_group, slurm_node
from tests.support.timeline import (
    DAY,
    HOUR,
    MINUTE,
    Arrival,
    completion,
    fleet_of,
    live,
    log,
    notice,
    replay,
    seconds,
    stream,
    vm,
)

ZONES = [f"us-central1-{letter}" for letter in "abc"]
RING = [vm(f"db-{n}", zone=ZONES[n % 3]) for n in range(36)]
RING_FLEET = [instance(each.name, zone=each.zone, local_ssds=2, labels={"ring": "orders"}) for each in RING]
THREE_FAIL = [log(n * 7 * MINUTE, "hostError", RING[n]) for n in range(3)]
NODES = [vm(f"node-{n}", zone=ZONES[n % 3]) for n in range(128)]
POOL = [gke_node(each.name, zone=each.zone, pool="a3", gpus=8, local_ssds=16) for each in NODES]


def by_ring(critical_at=None):
    return f"groups: [{{by: ring{f', critical_at: {critical_at}' if critical_at else ''}}}]\n"


def roll(nodes, begin, batch, every, window=DAY, hours=12):
    """Announced at time 0. Each batch is stopped for 20 minutes."""
    entries = [notice(n / 10, each, start=window, hours=hours) for n, each in enumerate(nodes)]
    for n, each in enumerate(nodes):
        stop = begin + n // batch * every + n % batch
        entries += [
            log(stop, "terminateOnHostMaintenance", each),
            log(stop + 20 * MINUTE, "automaticRestart", each),
            completion(stop + 21 * MINUTE, each),
        ]
    return entries


def policy(resource, config=""):
    fleet = fleet_of([resource, managed_group("web", size=7)])
    return steps.policy_of(vm(resource["name"]), fleet, parse_config(config, "config").rules)


@pytest.mark.parametrize(
    ("resource", "config", "group"),
    [
        (gke_node("n", labels={"ring": "a"}), "groups: [{by: Ring}]", Group("a", "label:ring", 1)),
        (gke_node("n"), by_ring(2), Group("shop/default-pool", "gke", 1)),
        (slurm_node("n", group="web"), "", Group("hpc/a3", "slurm", 1)),
        (instance("n", group="web"), "", Group("web", "mig", 7)),
        (
            instance("n", group="web"),
            "groups: [{by: 'gce:mig', critical_at: 50%}]",
            Group("web", "mig", 7, 4),
        ),
        (slurm_node("n"), "groups: [{by: 'slurm:nodeset', critical_at: 3}]", Group("hpc/a3", "slurm", 1, 3)),
        (instance("n", labels={"ring": "a"}), "groups: [{by: ring, match: {project: other}}]", None),
    ],
)
def test_a_vms_group_is_the_first_of_a_rule_a_pool_a_nodeset_and_a_mig(resource, config, group):
    assert policy(resource, config).group == group


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        *((by_ring(value), "critical_at must be") for value in ("'0'", "-1", "101%", "half", "1.5")),
        ("groups: [{by: ring=a}]", "by must be a label's key"),
        ("groups: [{by: ring, match: {group: a}}]", "cannot use 'group'"),
        ("scratch_ssd: [{planned: true}]", "cannot use 'planned'"),
        ("severities: [{match: {kind: group}, severity: info}]", "follows from its events"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(config, cause):
    with pytest.raises(InputError, match=cause):
        parse_config(config, "config")


@pytest.mark.parametrize(("play", "critical_at"), [(replay, 2), (replay, "5%"), (stream, 2)])
def test_three_replicas_fail_in_three_zones(play, critical_at):
    back = [log((20 + 5 * n) * MINUTE, "automaticRestart", RING[n]) for n in range(3)]
    played = play([*THREE_FAIL, *back], RING_FLEET, until=HOUR, config=by_ring(critical_at))

    first, second = (played.messages(kind="incident", instance_names=[name])[0] for name in ("db-0", "db-1"))
    assert [seconds(row["created_at"]) for row in (first, second)] == [0, 7 * MINUTE]
    assert "2 of 36 down (also db-0)" in second["text"]
    assert [(seconds(row["created_at"]) / MINUTE, row["title"]) for row in played.messages(kind="group")] == [
        (7, "CRITICAL  Group orders has 2 of 36 down, in 2 zones, Local SSD data at risk"),
        (14, "CRITICAL  Group orders has 3 of 36 down, in 3 zones, Local SSD data at risk"),
        (20, "CRITICAL  Group orders has 2 of 36 down, in 2 zones, Local SSD data at risk"),
        (25, "RESOLVED  Group orders is below its critical level: 1 of 36 down, Local SSD data at risk"),
    ]
    assert len({row["alert_id"] for row in played.messages(kind="group")}) == 1


def test_with_no_critical_at_a_group_has_no_alert_of_its_own():
    played = replay(THREE_FAIL, RING_FLEET, until=20 * MINUTE, config=by_ring())
    assert {row["kind"] for row in played.messages()} == {"incident"}
    assert "3 of 36 down (also db-0, db-1)" in played.messages()[-1]["text"]


def test_planned_stops_count_toward_critical_at():
    entries = [
        notice(0, RING[0], start=HOUR),
        log(HOUR, "terminateOnHostMaintenance", RING[0]),
        log(HOUR + 9, "hostError", RING[1]),
    ]
    played = replay(entries, RING_FLEET, until=HOUR + 10, config=by_ring(2))
    assert played.story(kind="group") == [(HOUR + 9, "firing", "critical")]


def test_a_groups_alert_does_not_end_as_good_news_when_its_vms_were_deleted():
    entries = [*THREE_FAIL[:2], *(log(600, "delete", each) for each in RING[:2])]
    last = replay(entries, RING_FLEET, until=HOUR, config=by_ring(2)).messages(kind="group")[-1]
    assert last["title"].startswith("CLOSED  Group orders is below its critical level")
    assert "not seen back: db-0" in last["text"]


def test_the_offer_to_discard_is_withdrawn_when_a_second_replica_fails():
    played = replay(THREE_FAIL, RING_FLEET, until=20 * MINUTE, config=by_ring())
    offers = [
        (seconds(row["created_at"]) / MINUTE, *row["instance_names"], "--discard-local-ssd" in row["text"])
        for row in played.messages(kind="incident")
    ]
    assert offers == [(0, "db-0", True), (7, "db-0", False), (7, "db-1", False), (14, "db-2", False)]


def test_routes_and_silences_match_on_the_group_and_on_planned():
    config = """
    receivers: {calm: {console: {}}, db: {console: {}}}
    routes: [{match: {planned: true}, receivers: [calm]}, {match: {group: ord*}, receivers: [db]}]
    groups: [{by: ring}]
    silences: [{match: {group: orders, zone: us-central1-c}, until: 2027-01-01}]
    """
    entries = [notice(0, RING[0], start=9), log(9, "terminateOnHostMaintenance", RING[0]), *THREE_FAIL[1:]]
    played = live(entries, RING_FLEET, until=30 * MINUTE, config=config)
    assert {
        (*row["instance_names"], row["receiver"], row["delivery"]) for row in played.messages(kind="incident")
    } == {
        ("db-0", "calm", "dry_run"),
        ("db-1", "db", "dry_run"),
        ("db-2", "db", "silenced"),
    }


@pytest.mark.parametrize(
    "shape",
    [
        {"begin": DAY, "batch": 128, "every": 0},
        {"begin": DAY, "batch": 16, "every": HOUR},
        {"begin": DAY, "batch": 1, "every": 5 * MINUTE},
        {"begin": HOUR, "batch": 8, "every": 30 * MINUTE, "window": 7 * DAY},
    ],
    ids=["all at once", "in batches", "one by one", "started early"],
)
def test_128_nodes_under_notice_are_one_calm_alert(shape):
    played = replay(roll(NODES, **shape), POOL, until=10 * DAY)
    stops = [row for row in played.messages() if row["kind"] in ("storm", "incident")]
    shared = played.messages(kind="storm")

    assert [row["planned"] for row in played.incidents] == [True] * 128
    assert len(stops) <= 15
    assert len({row["alert_id"] for row in shared}) == 1
    assert [row["state"] for row in shared] == ["firing"] * (len(shared) - 1) + ["resolved"]
    count = 128 - len(played.messages(kind="incident", state="resolved"))
    assert count >= 127
    assert (
        shared[-1]["title"]
        == f"RESOLVED  Planned maintenance of shop/a3: {count} of {count} stopped VMs back"
    )
    assert "to come" in shared[0]["title"]
    for row in played.messages():
        assert row["severity"] == "warning"
        assert not any(words in row["text"] for words in ("fail over", "gcloud compute instances", "data"))


def test_the_streaming_graph_gathers_planned_stops_too():
    entries = roll(NODES[:5], begin=HOUR, batch=5, every=0, window=HOUR)
    assert (
        stream(entries, POOL, until=2 * HOUR).story(kind="storm")
        == replay(entries, POOL, until=2 * HOUR).story(kind="storm")
        != []
    )


def test_planned_stops_of_vms_that_cannot_be_looked_up_are_no_storm_of_failures():
    nodes = [vm(f"node-{n}") for n in range(128)]
    played = replay(roll(nodes, begin=DAY, batch=128, every=0), until=2 * DAY)
    assert {row["title"].split("  ")[1].partition(":")[0] for row in played.messages(kind="storm")} == {
        "Planned maintenance in us-central1-a"
    }
    assert len(played.messages(kind="storm")) + len(played.messages(kind="incident")) <= 20


def test_a_node_that_is_overdue_in_planned_maintenance_is_critical_at_once():
    entries = [
        each
        for each in roll(NODES[:20], DAY, 20, 0, hours=2)
        if "node-7" not in str(each) or seconds(each["timestamp"]) < DAY + 99
    ]
    played = replay(entries, POOL, until=DAY + 5 * HOUR)
    [critical] = played.messages(severity="critical")
    assert seconds(critical["created_at"]) == DAY + 2 * HOUR + 90
    assert "Needs a person (1 overdue): node-7" in critical["text"]
    assert "kubectl get nodes node-7" in critical["text"]


def test_a_pager_hears_of_an_overdue_node_and_its_return_and_later_progress_is_calm_again():
    config = """
    receivers: {pager: {console: {}}, chat: {console: {}}}
    routes: [{receivers: [pager], min_severity: critical, continue: true}, {receivers: [chat]}]
    """
    entries = roll(NODES[:20], HOUR, 5, HOUR, window=7 * DAY)
    late = log(HOUR + 1 + 20 * MINUTE, "automaticRestart", NODES[1])
    entries[entries.index(late)] = log(2.5 * HOUR, "automaticRestart", NODES[1])
    played = replay(entries, POOL, until=DAY, config=config)

    assert played.story(receiver="pager") == [
        (2 * HOUR + 91, "firing", "critical"),
        (2.5 * HOUR, "resolved", "critical"),
    ]
    later = [
        each for each in played.story(receiver="chat", kind="storm", state="firing") if each[0] >= 2.5 * HOUR
    ]
    assert {severity for *_, severity in later} == {"warning"}


def test_a_drain_ends_a_groups_alert_and_its_planned_maintenance_without_calling_anything_back():
    entries = [notice(0, each, start=9) for each in NODES[:6]]
    entries += [log(9, "terminateOnHostMaintenance", each) for each in NODES[:3]]
    config = "groups: [{by: 'gke:pool', critical_at: 2}]"
    played = stream(entries, POOL[:6], until=20, config=config, drained=True)
    for kind in ("group", "storm"):
        last = max(played.messages(kind=kind), key=lambda row: row["revision"])
        assert last["state"] == "resolved"
        assert last["title"].startswith("CLOSED")
        assert ("3 not seen back" if kind == "group" else "3 not confirmed") in last["title"]


def test_an_earlier_failure_that_arrives_late_does_not_end_a_groups_alert():
    entries = [*THREE_FAIL[:2], Arrival(600, log(-60, "hostError", RING[0]))]
    played = live(entries, RING_FLEET, until=HOUR, config=by_ring(2))
    assert {row["state"] for row in played.messages(kind="group")} == {"firing"}


def test_failures_during_planned_maintenance_are_reported_apart_from_it():
    failures = [log(DAY + 100 + n, "hostError", f"web-{n}") for n in range(5)]
    entries = [*roll(NODES[:20], DAY, 20, 0), *failures, log(DAY + 200, "hostError", NODES[1])]
    played = replay(entries, POOL, until=DAY + 300)

    [storm] = [row for row in played.messages(kind="storm") if "Storm in" in row["title"]]
    assert storm["instance_names"] == [f"web-{n}" for n in range(5)]
    assert played.story(kind="incident", instance_names=["node-1"])[0][:2] == (DAY + 200, "firing")


def test_a_stop_whose_notice_arrives_after_it_keeps_its_own_alert_to_the_end():
    entries = roll(NODES[:9], DAY, 9, 0)
    played = live([Arrival(DAY + 10 * MINUTE, entries[0]), *entries[1:]], POOL, until=2 * DAY)
    assert played.messages(kind="incident", instance_names=["node-0"])[-1]["state"] == "resolved"


@pytest.mark.parametrize(
    ("resource", "scratch"),
    [
        (gke_node("n", local_ssds=1), True),
        (instance("n", local_ssds=1, labels={"team": "ml"}), True),
        (instance("n", local_ssds=1, labels={"team": "db"}), False),
    ],
)
def test_scratch_disks_get_no_word_in_a_notice_or_a_storm(resource, scratch):
    resource["scheduling"]["onHostMaintenance"] = "TERMINATE"
    entries = [notice(0, "n", start=9 * DAY), *(log(1, "hostError", name) for name in "abcdn")]
    played = replay(entries, [resource], until=2, config="scratch_ssd: [{labels: {team: ml}}]")
    assert ["Local SSD data" in played.messages(kind=kind)[0]["text"] for kind in ("notice", "storm")] == [
        not scratch
    ] * 2
