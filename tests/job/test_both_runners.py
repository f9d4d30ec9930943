"""Generated histories give the same incidents in any order, with any repeats, in either runner."""

import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pipeline.core.model.record import stable_id
from pipeline.simulation.entries import TICK
from tests.support.instances import gke_node, instance, managed_group
from tests.support.timeline import DAY, HOUR, Arrival, Listed, live, log, notice, replay, seconds, stream, vm

NODES = {f"node-{n}": f"us-central1-{'ab'[n % 2]}" for n in range(4)}
CONFIG = """
groups: [{by: ring, critical_at: 2}, {by: "gke:pool", critical_at: 75%}]
storm: {vms: 3}
timing: {update_every: 53s}
"""
FLEET = [
    instance("plain", labels={"ring": "a"}),
    instance("ssd", local_ssds=2, labels={"ring": "a"}),
    instance("manual", scheduling={"automaticRestart": False}),
    instance("gpu", gpus=1, local_ssds=1, labels={"ring": "a"}),
    *(gke_node(name, zone=zone, gpus=1) for name, zone in NODES.items()),
    instance("member", group="web"),
    instance("member-ssd", group="web", local_ssds=1),
    managed_group("web"),
]
NAMES = ["plain", "ssd", "manual", "gpu", "member", "member-ssd", "unknown"]
VERBS = [
    *["hostError", "automaticRestart"] * 4,
    *["terminateOnHostMaintenance", "start", "insert", "stop", "delete", "repair.recreateInstance"],
    *["migrateOnHostMaintenance", "preempted", "guestTerminate", "setLabels", "notice", "broken", "foreign"],
]
END = 3 * DAY
ARRIVAL_BOUND = ("revision", "updated_at")


def history(rng, size):
    entries, names, scale = [], NAMES[: rng.randint(1, len(NAMES))], rng.choice([10, 100, 1000])
    for _ in range(size):
        time, verb, name = scale * rng.randint(0, 40), rng.choice(VERBS), rng.choice(names)
        who = vm(name, id=rng.choice(["usual"] * 8 + ["42", None]))
        if verb == "notice":
            entry = notice(time, name, start=time + rng.choice([60, DAY]))
        elif verb == "broken":
            entry = log(time, "hostError", who, resourceName=None)
        elif verb == "foreign":
            entry = log(time, "hostError", who, methodName="ScheduledVMs")
        else:
            entry = log(time, verb, who)
        entries.append(entry | {"insertId": stable_id(entry)})
    return with_maintenance(rng, entries) if rng.random() < 0.5 else entries


def with_maintenance(rng, entries):
    """Adds a node pool's notices, most of their stops, and some of what can go wrong."""
    for name, zone in NODES.items():
        who, stop = vm(name, zone=zone), rng.choice([600, 610, 2000, 20_000])
        entries += [notice(rng.choice([0, 700]), who, start=rng.choice([600, DAY]))]
        for verb, after in (("terminateOnHostMaintenance", 0), ("hostError", 50), ("automaticRestart", 900)):
            if rng.random() < (0.2 if verb == "hostError" else 0.85):
                entries += [log(stop + after, verb, who)]
    return entries


def scrambled(rng, entries):
    repeated = entries + rng.sample(entries, len(entries) // 3)
    delays = rng.choice([[0], [0, 5, 100], [0, 100, 1000, 10 * HOUR], [DAY]])
    return [
        Arrival(seconds(each["timestamp"]) + rng.choice(delays) + rng.random(), each) for each in repeated
    ]


def final(played):
    return [{key: row[key] for key in row if key not in ARRIVAL_BOUND} for row in played.incidents]


def event_ids(played):
    return sorted(row["event_id"] for row in played.tables["events"])


@settings(max_examples=100)
@example(3197, 34)  # two VMs of one name fail at one instant
@given(st.integers(0, 2**32), st.integers(1, 40))
def test_any_order_and_any_repeats_give_the_same_incidents_and_lose_no_entry(seed, size):
    rng = random.Random(seed)
    entries = history(rng, size)
    arrivals = scrambled(rng, entries)
    in_order, shuffled = (
        replay(entries, FLEET, until=END, config=CONFIG),
        live(arrivals, FLEET, until=END, config=CONFIG),
    )

    assert final(shuffled) == final(in_order)
    assert event_ids(shuffled) == event_ids(in_order)
    ends = len(shuffled.tables["events"]) + len(shuffled.tables["dead_letters"])
    assert ends + shuffled.counters["Repeat"] + shuffled.counters["Ignored"] == len(arrivals)


@settings(max_examples=100)
@given(st.integers(0, 2**32), st.integers(1, 40))
def test_in_the_end_every_alert_is_resolved_and_all_state_has_expired(seed, size):
    rng = random.Random(seed)
    played = live(scrambled(rng, history(rng, size)), FLEET, until=60 * DAY, config=CONFIG)

    assert [address for memory in played.memories.values() for address in memory.cells] == []
    lasting = (row for row in played.messages() if row["kind"] not in ("digest", "reminder"))
    last = {row["alert_id"]: row for row in sorted(lasting, key=lambda row: row["revision"])}
    assert [row["title"] for row in last.values() if row["state"] == "firing"] == []


@pytest.mark.parametrize("seed", range(3))
def test_replay_and_the_streaming_graph_agree(seed):
    rng = random.Random(seed)
    entries = history(rng, 40)
    arrivals = scrambled(rng, entries)
    replayed = replay([each.entry for each in arrivals], FLEET, until=END, config=CONFIG)
    streamed = stream(arrivals, FLEET, until=END, config=CONFIG)

    assert final(streamed) == final(replayed) != []
    assert streamed.windows == replayed.windows
    assert event_ids(streamed) == event_ids(replayed)
    assert len(streamed.tables["dead_letters"]) == len(replayed.tables["dead_letters"])
    rows = len(replayed.tables["events"]) + len(replayed.tables["dead_letters"])
    assert rows + replayed.counters["track_repeat"] + replayed.counters["ignored"] == len(arrivals)
    assert sum(row["events"] for row in replayed.windows) == len(replayed.tables["events"])


def test_in_order_both_runners_send_the_same_messages():
    """Beam gives no order to what happens at one instant, so no two things here share one."""
    rng = random.Random(1)
    entries = with_maintenance(rng, [log(n * 107, "hostError", name) for n, name in enumerate(NAMES)])
    entries += [log(rng.randint(800, 9000), "automaticRestart", name) for name in NAMES[:5]]
    entries.sort(key=lambda each: each["timestamp"])
    arrivals = [Arrival(seconds(each["timestamp"]) + 2.1 * n, each) for n, each in enumerate(entries)]
    played = played_alike(arrivals, until=DAY)
    assert {row["kind"] for row in played.messages()} >= {"incident", "storm", "group", "notice"}


def test_both_runners_take_the_same_listings_as_evidence():
    def listed(time, *, gone=(), complete=True, asked=None, **statuses):
        shown = [each | {"status": statuses.get(each["name"], "RUNNING")} for each in FLEET[:8]]
        return Listed(time, [each for each in shown if each["name"] not in gone], complete, asked)

    arrivals = [
        listed(0, plain="REPAIRING"),
        log(50, "hostError", "manual"),
        log(130, "hostError", vm("node-0")),
        listed(310, plain="REPAIRING", manual="TERMINATED", gone=["node-0"], complete=False),
        listed(620, plain="REPAIRING", manual="TERMINATED", gone=["node-0"]),
        listed(730, plain="REPAIRING", manual="TERMINATED", ssd="TERMINATED", gone=["node-0"]),
        log(800, "hostError", "gpu"),
        listed(930, plain="REPAIRING", ssd="TERMINATED", gone=["node-0"], asked=790),
        listed(1240, gpu="REPAIRING", ssd="TERMINATED", gone=["node-0"]),
        listed(1550, ssd="TERMINATED", gone=["node-0"]),
        listed(1860, gone=["node-0"]),
    ]
    played = played_alike(arrivals, until=2 * HOUR)
    assert [(row["instance_name"], row["cause"], row["end_reason"]) for row in played.incidents] == [
        ("plain", "under_repair", "seen_running"),
        ("manual", "host_error", "seen_running"),
        ("node-0", "host_error", "deleted"),
        ("gpu", "host_error", "seen_running"),
    ]
    assert max(row["unavailable"] for row in played.tables["group_health"]) == 3
    assert [state for _, state, _ in played.story(kind="group")][-2:] == ["firing", "resolved"]


def played_alike(arrivals, until):
    embedded = live(arrivals, FLEET, until=until, config=CONFIG)
    # A TestStream that jumps over several timers fires those of different keys in any order.
    moments = {row["created_at"] for row in embedded.messages()} | {
        row["updated_at"] for row in embedded.tables["incidents"]
    }
    ticks = [Arrival(seconds(each) + 0.001, TICK) for each in moments]
    streamed = stream(arrivals + ticks, FLEET, until=until, config=CONFIG)

    def sent(played):
        return [(row["created_at"], row["alert_id"], row["text"]) for row in played.messages()]

    assert sent(streamed) == sent(embedded)
    assert streamed.incidents == embedded.incidents
    return streamed


def test_shared_alerts_have_the_same_ids_whichever_of_simultaneous_entries_comes_first():
    nodes = [vm(name, zone=zone) for name, zone in NODES.items()]
    entries = [notice(0, who, start=600) for who in nodes]
    entries += [log(600, "terminateOnHostMaintenance", who) for who in nodes]
    entries += [log(700, "hostError", name) for name in NAMES[:4]]

    def shared(played):
        return {
            (row["kind"], row["planned"], row["alert_id"])
            for row in played.messages()
            if row["kind"] in ("storm", "group")
        }

    replayed = shared(replay(entries, FLEET, until=HOUR, config=CONFIG))
    assert {each[:2] for each in replayed} >= {("storm", True), ("storm", False), ("group", False)}
    for seed in range(20):
        shuffled = random.Random(seed).sample(entries, len(entries))
        assert shared(live(shuffled, FLEET, until=HOUR, config=CONFIG)) == replayed, seed
