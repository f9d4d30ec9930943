"""Generated histories give the same incidents in any order, with any repeats, on either host."""

import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pipeline.core.model.record import stable_id
from pipeline.simulation.entries import TICK
from tests.support.instances import gke_node, instance, managed_group
from tests.support.timeline import DAY, HOUR, Arrival, live, log, notice, replay, seconds, stream, vm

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


@settings(max_examples=200)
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


def test_in_order_both_hosts_send_the_same_messages():
    """Beam gives no order to what happens at one instant, so no two things here share one."""
    rng = random.Random(1)
    entries = with_maintenance(rng, [log(n * 107, "hostError", name) for n, name in enumerate(NAMES)])
    entries += [log(rng.randint(800, 9000), "automaticRestart", name) for name in NAMES[:5]]
    entries.sort(key=lambda each: each["timestamp"])
    arrivals = [Arrival(seconds(each["timestamp"]) + 2.1 * n, each) for n, each in enumerate(entries)]
    embedded = live(arrivals, FLEET, until=DAY, config=CONFIG)
    # A TestStream that jumps over several timers fires those of different keys in any order.
    moments = {row["created_at"] for row in embedded.messages()} | {
        row["updated_at"] for row in embedded.tables["incidents"]
    }
    ticks = [Arrival(seconds(each) + 0.001, TICK) for each in moments]
    streamed = stream(arrivals + ticks, FLEET, until=DAY, config=CONFIG)

    def sent(played):
        return [(row["created_at"], row["alert_id"], row["text"]) for row in played.messages()]

    assert sent(streamed) == sent(embedded)
    assert {row["kind"] for row in streamed.messages()} >= {"incident", "storm", "group", "notice"}
