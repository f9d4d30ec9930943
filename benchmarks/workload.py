"""A seeded fleet and its log."""

import heapq
import random
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from pipeline.simulation.entries import entry
from tests.support.instances import instance, managed_group
from tests.support.timeline import T, real, vm

ZONES = [f"{region}-{letter}" for region in ("us-central1", "us-east1", "europe-west4") for letter in "abc"]
# Per cent of the entries. Each host error's restart makes up the last one.
ALL_EVENTS = {"hostError": 1, "migrateOnHostMaintenance": 60, "preempted": 8, "start": 15, "stop": 15}
# In a real export that we have, 77% of the entries say nothing about a host.
MIXED = {
    "hostError": 1,
    "migrateOnHostMaintenance": 13,
    "preempted": 2,
    "start": 4,
    "stop": 4,
    "ScheduledVMs": 75,
}


def fleet(size: int) -> list[dict[str, Any]]:
    """A quarter of the VMs are in groups, and one in twenty has Local SSDs."""
    return [
        *(managed_group(f"group-{n}", location=ZONES[n], size=size // 36) for n in range(len(ZONES))),
        *(
            instance(
                f"vm-{n}",
                zone=ZONES[n % len(ZONES)],
                labels={"team": f"team-{n % 7}", "env": "prod"},
                local_ssds=2 * (n % 20 == 1),
                group=None if n % 4 else f"group-{n % len(ZONES)}",
            )
            for n in range(size)
        ),
    ]


def entries(number: int, vms: int, days: float, verbs: dict[str, int]) -> Iterator[dict[str, Any]]:
    """In time order. 1% are host errors, and each has its restart."""
    rng, restarts = random.Random(1), list[tuple[float, int]]()
    for index in range(number):
        now = index * days * 86_400 / number
        if restarts and restarts[0][0] <= now:
            (now, n), verb = heapq.heappop(restarts), "automaticRestart"
        else:
            n, [verb] = rng.randrange(vms), rng.choices(list(verbs), list(verbs.values()))
        if verb == "hostError":
            heapq.heappush(restarts, (now + rng.uniform(60, 300), n))
        foreign = {"methodName": verb} if verb == "ScheduledVMs" else {}
        who = vm(f"vm-{n}", zone=ZONES[n % len(ZONES)])
        yield as_logged(entry(verb, who, T + timedelta(seconds=now), **foreign))


def as_logged(made: dict[str, Any]) -> dict[str, Any]:
    """Adds the fields that hostwatch skips, so that an entry is as long as a real one."""
    caller = "admin@example.com" if made["logName"].endswith("activity") else "system@google.com"
    made["protoPayload"] |= {
        "authenticationInfo": {"principalEmail": caller},
        "requestMetadata": {"requestAttributes": {}, "destinationAttributes": {}},
        "request": {"@type": f"type.googleapis.com/{made['protoPayload']['methodName']}"},
    }
    return real(made) | {"receiveTimestamp": made["timestamp"]}
