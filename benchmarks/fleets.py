"""A generated month for each of three fleets: how many messages its people get, and which page."""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pipeline.core.model.events import Vm
from pipeline.simulation.entries import repair
from tests.support.instances import gke_node, instance, managed_group, slurm_node
from tests.support.timeline import DAY, HOUR, MINUTE, Played, at, completion, log, notice, real, replay, vm

Json = dict[str, Any]
Month = tuple[list[Json], list[Json], str]  # the inventory, the entries and the config

MONTH = 30 * DAY
ZONES = [f"us-central1-{letter}" for letter in "abc"]
SPOT = {"provisioningModel": "SPOT", "automaticRestart": False, "onHostMaintenance": "TERMINATE"}


_GPU_RULE = "groups: [{by: 'slurm:nodeset', critical_at: 5%, count_planned: false}]"
RECEIVERS = """
receivers:
  pager: {pagerduty: {routing_key: "env:PD_KEY"}, backup: chat}
  chat: {slack: {webhook_url: "env:SLACK_WEBHOOK_URL"}}
"""


def measure(_: Path) -> Iterator[str]:
    for make in (databases, gpus, web):
        played = month_of(make)
        messages = played.messages(receiver="chat")
        kinds = ", ".join(f"{n} {kind}" for kind, n in Counter(row["kind"] for row in messages).most_common())
        yield f"{make.__name__}: {len(played.tables['events']):,} events, {len(messages)} messages ({kinds})"
        for row in played.messages(receiver="pager"):
            if row["state"] == "firing" or "data lost" in row["title"]:
                yield f"  to the pager: {row['title']}"


def month_of(make: Callable[[random.Random], Month]) -> Played:
    """With the README's pager config, and all the comings and goings that are nobody's emergency."""
    inventory, entries, config = make(random.Random(1))
    more_vms, more_entries = _routine(random.Random(2))
    return replay(entries + more_entries, inventory + more_vms, until=MONTH + DAY, config=RECEIVERS + config)


def _routine(rng: random.Random) -> tuple[list[Json], list[Json]]:
    """A test ring that is stopped each night, a MIG that scales with the day, and Spot workers that churn."""
    staging, workers = _spread("staging", 3), [vm(f"spot-{n}") for n in range(6)]
    scaled = [vm(f"api-{n}") for n in range(6)]
    inventory = [
        *(instance(each.name, zone=each.zone, labels={"ring": "staging"}) for each in staging),
        managed_group("api", size=6),
        managed_group("spot", size=6),
        *(instance(each.name, group="api") for each in scaled),
        *(instance(each.name, group="spot", scheduling=SPOT) for each in workers),
    ]
    entries = []
    for day in (each * DAY for each in range(30)):
        entries += [
            log(day + hour * HOUR, verb, each)
            for each in staging
            for hour, verb in ((1, "stop"), (9, "start"))
        ]
        entries += [
            log(day + hour * HOUR, verb, each)
            for each in scaled[2:]
            for hour, verb in ((2, "delete"), (10, "insert"))
        ]
        if day % (10 * DAY) == 0:
            for each in workers:
                entries += _preempted(each, "spot", day + 14 * HOUR + rng.uniform(0, 300))
    return inventory, entries


def _preempted(who: Vm, mig: str, time: float) -> list[Json]:
    reason = "instance should be RUNNING, but is STOPPING"
    return [
        log(time, "preempted", who),
        real(repair(who, at(time + 20), mig, reason)),
        log(time + 90, "insert", who),
    ]


def databases(rng: random.Random) -> Month:
    """Two rings of 30 with Local SSD. One migrates; the other is stopped for maintenance, a VM at a time."""
    orders, events = _spread("orders", 30), _spread("events", 30)
    stops = {"onHostMaintenance": "TERMINATE"}
    inventory = [
        *(instance(v.name, zone=v.zone, local_ssds=4, labels={"ring": "orders"}) for v in orders),
        *(
            instance(
                v.name,
                zone=v.zone,
                machine_type="z3-highmem-176",
                local_ssds=96,
                labels={"ring": "events"},
                scheduling=stops,
            )
            for v in events
        ),
    ]
    entries = [log(rng.uniform(0, MONTH), "migrateOnHostMaintenance", each) for each in orders]
    for n, each in enumerate(events):
        entries += _maintained(each, n * 20, 8 * DAY + n * 12 * HOUR, rng)
    for day, each, minutes in ((2.3, orders[4], 3), (11.7, events[20], 25), (26.1, orders[9], 70)):
        entries += _crashed(each, day * DAY, minutes * MINUTE)
    for n in range(2):  # two replicas at once
        entries += _crashed(orders[n], 17.1 * DAY + n * 7 * MINUTE, 20 * MINUTE)
    return inventory, entries, "groups: [{by: ring, critical_at: 2}]"


def gpus(rng: random.Random) -> Month:
    """Two GKE pools and two Slurm nodesets of 128, each maintained once. A node fails every other day."""
    inventory, entries, everyone = list[Json](), list[Json](), list[Vm]()
    shape: Json = {"machine_type": "a3-highgpu-8g", "gpus": 8, "local_ssds": 16}
    for index, name in enumerate(("train", "serve", "big", "small")):
        nodes = [vm(f"{name}-{n}") for n in range(128)]
        everyone += nodes
        for n, each in enumerate(nodes):
            inventory.append(
                gke_node(each.name, cluster="ml", pool=name, **shape)
                if index < 2
                else slurm_node(each.name, nodeset=name, **shape)
            )
            announced, opens = index * 5 * DAY + n * 3, (7 + index * 5) * DAY
            if name == "small":  # its operators start it early, 16 nodes at a time
                entries += _maintained(each, announced, opens, rng, stop=opens - 3 * DAY + n // 16 * HOUR)
            else:
                entries += _maintained(each, announced, opens + (n // 32 * 4 * HOUR if index else 0), rng)
    for n in range(15):
        entries += _crashed(
            rng.choice(everyone), rng.uniform(0, MONTH), 3 * HOUR if n == 0 else rng.uniform(200, 900)
        )
    return inventory, entries, "scratch_ssd: [{labels: {slurm_cluster_name: hpc}}]\n" + _GPU_RULE


def web(rng: random.Random) -> Month:
    """A regional MIG of 15, 8 Spot workers in a MIG, a Spot VM of its own and a bastion."""
    servers, workers = _spread("web", 15), [vm(f"worker-{n}") for n in range(8)]
    inventory = [
        managed_group("web", location="us-central1", size=15),
        managed_group("workers", size=8),
        *(instance(v.name, zone=v.zone, group="web", group_location="us-central1") for v in servers),
        *(instance(v.name, group="workers", scheduling=SPOT) for v in workers),
        instance("reports", scheduling=SPOT),
        instance("bastion"),
    ]
    entries = [log(rng.uniform(0, MONTH), "migrateOnHostMaintenance", each) for each in servers]
    for day in range(30):  # Spot capacity runs short most afternoons
        for _ in range(rng.randint(0, 6)):
            each, time = rng.choice(workers), day * DAY + 12 * HOUR + rng.uniform(0, 2 * HOUR)
            entries += _preempted(each, "workers", time)
    for day in (4, 19):
        entries += [log(day * DAY, "preempted", "reports"), log(day * DAY + 5 * HOUR, "start", "reports")]
    entries += [real(repair(servers[2], at(9 * DAY + n * 8 * MINUTE), "web")) for n in range(4)]
    entries += [*_crashed(vm("bastion"), 13 * DAY, 150), *_crashed(servers[7], 22 * DAY, 200)]
    return inventory, entries, "groups: [{by: 'gce:mig', critical_at: 50%, match: {mig: web}}]"


def _spread(role: str, number: int) -> list[Vm]:
    return [vm(f"{role}-{n}", zone=ZONES[n % 3]) for n in range(number)]


def _crashed(who: Vm, time: float, down_for: float) -> list[Json]:
    return [log(time, "hostError", who), log(time + down_for, "automaticRestart", who)]


def _maintained(who: Vm, announced: float, opens: float, rng: random.Random, stop: float = 0) -> list[Json]:
    stop = stop + rng.uniform(0, 30) if stop else opens + rng.uniform(0, 3 * HOUR)
    back = stop + rng.uniform(15, 40) * MINUTE
    return [
        notice(announced, who, start=opens),
        notice(stop - 5, who, start=opens, maintenanceStatus="ONGOING"),
        log(stop, "terminateOnHostMaintenance", who),
        log(back, "automaticRestart", who),
        completion(back + 30, who),
    ]
