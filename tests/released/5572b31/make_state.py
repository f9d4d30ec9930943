"""Made the files beside it, by running release 5572b31. It is kept as a record: never run it over them.

    cd CHECKOUT_OF_5572b31 && PYTHONPATH=. .venv/bin/python PATH/TO/make_state.py FOLDER

That release's own `watch` loop plays a bad two hours, on a scripted clock and against loopback receivers,
and stops at T with a record of every type in its memory.
"""

import base64
import gzip
import json
import os
import shutil
import sys
import tempfile
from concurrent.futures import Future
from contextlib import closing
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from msgspec.structs import replace
from pipeline.core.machine.stored import stored_types
from pipeline.job.host import pack

from pipeline.core.config.schema import Silence
from pipeline.core.config.silences import match_for
from pipeline.core.deliver.outbox import UnderWay
from pipeline.core.track.tracker import Tracker
from pipeline.embedded.watch import loop
from pipeline.embedded.watch.state import State
from pipeline.job.journal import Journal
from pipeline.notify.sender import Sender
from pipeline.sources.config import SettingsWatcher, load_settings
from pipeline.sources.feed import Reading
from pipeline.sources.silences.file import add_silence
from tests.job.test_stored_state import Cell
from tests.support.instances import PROJECT, gke_node, instance, managed_group
from tests.support.paging_servers import PagerDutyServer
from tests.support.slack_server import HttpServer, Reply, SlackServer
from tests.support.timeline import DAY, HOUR, Arrival, agent, as_bytes, at, fleet_of, log, notice, seconds, vm

HERE, OUT = Path(__file__).parent, Path(sys.argv[1])
START, BLIND_PROJECT = -2 * HOUR, "shop-locked"
STORM = [vm(f"s-{n}", zone="europe-west4-a") for n in range(4)]
RING = [vm(f"db-{n}", zone=f"us-central1-{zone}") for n, zone in enumerate("abc")]
NODES = [vm(f"node-{n}", zone=f"asia-east1-{'ab'[n % 2]}") for n in range(5)]
SPOT = [vm(f"spot-{n}", zone="us-west1-a") for n in range(4)]
SOLO, MUTED = vm("solo", zone="us-east4-a"), vm("muted", zone="us-east5-a")
MEMBER, LATE = vm("member", zone="us-west2-a"), vm("late", zone="us-east1-b")
FLEET = [
    *(instance(each.name, zone=each.zone) for each in (*STORM, SOLO, MUTED, LATE)),
    *(instance(each.name, zone=each.zone, local_ssds=2, labels={"ring": "a"}) for each in RING),
    *(gke_node(each.name, zone=each.zone, gpus=1) for each in NODES),
    *(instance(each.name, zone=each.zone, scheduling={"provisioningModel": "SPOT"}) for each in SPOT),
    *(instance(name, gpus=1) for name in ("gpu-0", "gpu-1")),
    instance("busy"),
    instance("member", zone=MEMBER.zone, group="web"),
    managed_group("web", location=MEMBER.zone),
]
ENTRIES = [
    # A notice with one reminder sent and one to come.
    *(notice(START + 10, name, start=DAY - HOUR) for name in ("gpu-0", "gpu-1")),
    # A long history, a digest that was sent and one that is collecting.
    *(log(START + 100 * n, "hostError", "busy") for n in range(1, 8)),
    *(log(START + 100 * n + 30, "automaticRestart", "busy") for n in range(1, 8)),
    *(log(time, "migrateOnHostMaintenance", "busy") for time in (START + 2000, -600)),
    *(log(-20 + n, "preempted", each) for n, each in enumerate(SPOT)),
    agent(-15, "gpu-1", "terminate", 3600),
    # Planned maintenance: one VM is back, two are stopped, and two are to come.
    *(notice(START + 20 + n, each, start=-HOUR) for n, each in enumerate(NODES)),
    *(log(-1500 + 300 * n, "terminateOnHostMaintenance", each) for n, each in enumerate(NODES[:3])),
    log(-700, "automaticRestart", NODES[0]),
    # A group's emergency: all three went down, and one is back.
    *(log(-500 + 70 * n, "hostError", each) for n, each in enumerate(RING)),
    log(-200, "automaticRestart", RING[2]),
    # A storm, with an update that waits for its turn.
    *(log(-200 + n, "hostError", each) for n, each in enumerate(STORM)),
    log(-70, "automaticRestart", STORM[0]),
    log(-30, "automaticRestart", STORM[1]),
    # A repair loop, whose VM is down again.
    *(log(time, "repair.recreateInstance", MEMBER) for time in (-1800, -1200, -600)),
    *(log(time + 60, "insert", MEMBER) for time in (-1800, -1200, -600)),
    log(-50, "hostError", MEMBER),
    # Lone incidents: overdue, silenced, of an unknown VM, and from a backlog.
    log(-900, "hostError", SOLO),
    log(-100, "hostError", MUTED),
    log(-2, "hostError", vm("stranger", zone="us-south1-a")),
    Arrival(-33, log(-300, "hostError", LATE)),
    Arrival(-10, log(-400, "migrateOnHostMaintenance", vm("behind", zone="us-east1-c"))),
]
UNLUCKY = log(0, "hostError", vm("unlucky", zone="us-west3-a"))  # its step raises, so it waits for a retry
SHUFFLED = log(0, "hostError", vm("shuffled", zone="us-west4-a"))  # only the job has it, between two steps


class Clock(datetime):
    second = START

    @classmethod
    def now(cls, tz=None):
        return at(cls.second)


class SendAtOnce(Sender):
    """Real channels on the scripted clock. From a minute before the end, `failing` hangs."""

    def result(self, attempt, patience=0):
        if attempt.send.message.receiver == "failing" and Clock.second > -60:
            return UnderWay(Clock.now())
        return replace(self._send(attempt.send), at=Clock.now())

    def start(self, attempt):
        return Future()


def play(watch):
    timed = [
        each if isinstance(each, Arrival) else Arrival(seconds(each["timestamp"]), each) for each in ENTRIES
    ]
    for Clock.second in range(START, 1):
        entries = [as_bytes(each.entry) for each in timed if each.time == Clock.second]
        wake = watch._host.next_wake()
        if entries or (wake and wake <= Clock.now()) or Clock.second % 60 == 0:
            readings = [Reading([PROJECT], entries, Clock.now())]
            if Clock.second < -600:
                readings.append(Reading([BLIND_PROJECT], [], Clock.now()))
            else:
                readings.append(Reading([BLIND_PROJECT], fault="Permission denied.", needs_person=True))
            watch._note(readings)
            watch.round(readings)
    with patch.object(Tracker, "_is_new", side_effect=RuntimeError):
        watch.round([Reading([PROJECT], [as_bytes(UNLUCKY)], Clock.now())])


def job_state(watch):
    """What the job's Journal writes for the same memories, and an element that waits in a shuffle."""
    host, keys, text = watch._host, [], lambda data: base64.b64encode(data).decode()
    for stage in (host.tracker, host.groups, host.zones, host.outbox):
        for key, driver in sorted(stage.drivers.items()):
            head, pages = Cell(), Cell()
            journal = Journal(head, pages, stage.machine)
            for (_, name), cell in driver.memory.cells.items():
                journal.memory.put(name, cell.record, cell.wake, cell.parent)
            journal.commit()
            if pages.value:
                place = {"machine": stage.machine.name, "key": key, "records": len(driver.memory.cells)}
                keys.append(place | {"head": text(head.value), "pages": list(map(text, pages.value))})
    shuffled, items = [], [loop.steps.parse_entry(as_bytes(SHUFFLED), "Pub/Sub", at(0))]
    for stage in (host.tracker, host.groups, host.zones, host.outbox):
        if stage is host.outbox:
            items = list(loop.steps.route_alerts(items, watch._settings))
        wanted = list(filter(stage.machine.wants, items))
        shuffled.append({"machine": stage.machine.name, "items": len(wanted), "element": text(pack(wanted))})
        items = stage.run(wanted, loop.Round(at(0), at(0)))
    return {"keys": keys, "shuffled": shuffled}


def save(name, data):
    (OUT / name).write_bytes(gzip.compress(data, mtime=0))


def main(scratch, pager, slack, manager, failing):
    failing.outage = Reply(503)
    os.environ.update(
        PD_KEY=pager.routing_key, SLACK_TOKEN=slack.token, MANAGER_URL=manager.url, FAILING_URL=failing.url
    )
    text = (HERE / "config.yaml").read_text().replace("http://127.0.0.1:9/v2/enqueue", pager.api_url)
    (config := scratch / "config.yaml").write_text(text.replace("http://127.0.0.1:9/api/", slack.api_url))
    for silence in (
        Silence(match_for("muted", None, []), at(600), "disk swap", id="0a1b2c3d"),
        Silence(match_for(None, "web", ["team=ml"]), at(2 * DAY), "move", at(DAY), id="4e5f6a7b"),
    ):
        add_silence(str(config), silence, at(START))

    settings = SettingsWatcher(load_settings(str(config)), reload=False)
    feed = SimpleNamespace(sources=[PROJECT, BLIND_PROJECT], is_archive=True)
    with closing(State(scratch)) as state, patch.multiple(loop, datetime=Clock, Sender=SendAtOnce):
        watch = loop.Watch(feed, fleet_of(FLEET), settings, state, scratch, None)
        play(watch)
        held = {
            kind
            for stage in watch._stages
            for each in stage.drivers.values()
            for kind, _ in each.memory.cells
        }
        lacking = {kind for stage in watch._stages for kind in stored_types(stage.machine)} - held
        assert lacking == {"Branch"}, lacking  # only 619af23 wrote that one
        state._db.execute("VACUUM")
        save("job_state.json.gz", json.dumps(job_state(watch)).encode())

    save("state.sqlite.gz", (scratch / "state.sqlite").read_bytes())
    save("alerts.jsonl.gz", (scratch / "alerts.jsonl").read_bytes())
    save("inventory.json.gz", json.dumps(FLEET).encode())
    save("entries.jsonl.gz", b"\n".join(as_bytes(getattr(each, "entry", each)) for each in ENTRIES))
    (OUT / "open_pages.json").write_text(
        json.dumps([each.key for each in pager.pages if each.open], indent=1) + "\n"
    )
    shutil.copy(scratch / "config.yaml.silences.json", OUT)
    shutil.copytree(
        "templates", OUT / "templates", ignore=shutil.ignore_patterns("report", "__*"), dirs_exist_ok=True
    )


with (
    tempfile.TemporaryDirectory() as folder,
    PagerDutyServer() as pager,
    SlackServer() as slack,
    HttpServer() as manager,
    HttpServer() as failing,
):
    main(Path(folder), pager, slack, manager, failing)
