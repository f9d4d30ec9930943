"""What release 5572b31 stored in mid-flight, and its templates. Never regenerate the files here.

make_state.py says what is in them. `alerts.jsonl.gz` has the messages that it had sent by then.
"""

import base64
import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pipeline.core.alerts.watchdog import Checkup, Trouble, Watchdog
from pipeline.core.deliver.records import Attempt, Attempted
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.messages import AlertKind
from pipeline.core.track.open_incidents import OpenIncidents
from pipeline.embedded.stage import Round, Stage
from pipeline.embedded.watch.state import State
from pipeline.job.journal import read_pages
from pipeline.job.stateful import unpack
from pipeline.notify.channels.registry import open_channel
from pipeline.notify.sender import DryRun
from pipeline.sources.config import load_settings
from tests.support.command import hostwatch, tables_in
from tests.support.paging_servers import Page, PagerDutyServer
from tests.support.timeline import DAY, TEMPLATES, LiveFlow, at, log, vm

HERE = Path(__file__).parent
CONFIG = (HERE / "config.yaml").read_text()
ENV = {"PD_KEY": PagerDutyServer.routing_key, "SLACK_TOKEN": "xoxb-1"}
ENV |= dict.fromkeys(("MANAGER_URL", "FAILING_URL"), "http://127.0.0.1:9/")


def unzipped(name):
    return gzip.decompress((HERE / f"{name}.gz").read_bytes())


FLEET, JOB = json.loads(unzipped("inventory.json")), json.loads(unzipped("job_state.json"))
SENT = sorted(map(json.loads, unzipped("alerts.jsonl").splitlines()), key=lambda row: row["revision"])
LATEST = {(row["receiver"], row["alert_id"]): row for row in SENT}
OPEN = {
    place: row
    for place, row in LATEST.items()
    if (row["state"], row["delivery"]) == ("firing", "sent")
    and row["kind"] not in ("digest", "reminder", "watchdog")
    and "will be stopped for maintenance within" not in row["title"]  # a warning that nothing follows
}
ZONES = {each["name"]: each["zone"].rpartition("/")[2] for each in FLEET if "zone" in each}
ZONES |= {"stranger": "us-south1-a", "unlucky": "us-west3-a"}
DOWN = ["db-0", "db-1", "s-2", "s-3", "node-1", "node-2", "solo", "muted", "late", "stranger", "unlucky"]


@pytest.fixture
def pager(monkeypatch):
    with PagerDutyServer() as server:
        monkeypatch.setenv("PD_KEY", server.routing_key)
        server.pages += map(Page, json.loads((HERE / "open_pages.json").read_text()))
        yield server


@pytest.fixture
def live(pager):
    """Today's flow, which really sends to the pager."""
    flow = LiveFlow(FLEET, CONFIG.replace("http://127.0.0.1:9/v2/enqueue", pager.api_url))
    channel = open_channel(flow.settings.current.config.receivers["pager"], TEMPLATES)

    def send(question):
        if isinstance(question, Attempt) and question.send.message.receiver == "pager":
            return Attempted(channel.send(question.send), question.send.message.created_at)
        return DryRun().answer(question)

    flow.flow.outbox._answer = send
    return flow


def check_that_it_goes_on(live, pager):
    for second, name in enumerate(DOWN, start=70):
        live.gets(second, log(second, "automaticRestart", vm(name, zone=ZONES[name])))
    live.gets(90, log(90, "insert", vm("member", zone=ZONES["member"])))
    played = live.until(at(500 * DAY)).checked()
    rows = sorted(played.tables["alerts"], key=lambda row: row["revision"])
    last = {(row["receiver"], row["alert_id"]): row for row in rows}

    assert {row["kind"] for row in OPEN.values()} == {"incident", "storm", "group", "notice", "repair_loop"}
    assert [row["title"] for place, row in OPEN.items() if last.get(place, row)["state"] == "firing"] == []
    # No shared alert starts again under a new id.
    shared = {row["alert_id"] for row in rows if row["kind"] in ("storm", "group", "repair_loop")}
    assert shared <= {alert_id for _, alert_id in OPEN}
    [watchdog] = {row["alert_id"] for row in SENT if row["kind"] == "watchdog"}
    assert [page.key for page in pager.pages if page.open and watchdog not in page.key] == []

    def names(kind, receiver="chat"):
        return {
            name for row in played.messages(kind=kind, receiver=receiver) for name in row["instance_names"]
        }

    assert names("digest") >= {"busy", "spot-0", "spot-3", "behind"}
    assert names("reminder") == {"gpu-0", "gpu-1"}
    assert names("incident") >= {"late", "unlucky"}  # one waited out a backlog, and one a retry
    assert names("incident", "failing") == {"db-0", "db-1", "db-2"}  # they were queued
    ended = {row["instance_name"]: row["status"] for row in played.incidents}
    assert {name: ended[name] for name in DOWN} == dict.fromkeys(DOWN, "recovered")
    assert [address for memory in played.memories.values() for address in memory.cells] == []


def test_state_sqlite_opens_whole_and_its_alerts_are_resolved_under_their_ids(tmp_path, live, pager):
    (tmp_path / "state.sqlite").write_bytes(unzipped("state.sqlite"))
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as stored:
        [(records, kinds)] = stored.execute("SELECT count(*), count(DISTINCT kind) FROM records")
    watchdog, incidents = Stage(Watchdog(live.rules.timing), None), Stage(OpenIncidents(), None)
    stages = (*live.flow.stages, watchdog, incidents)
    with closing(State(tmp_path)) as state:
        positions = state.load(stages)

    assert kinds == 40  # every type of record that the release wrote
    assert sum(len(each.memory.cells) for stage in stages for each in stage.drivers.values()) == records
    assert positions["shop-prod"].read_up_to == at(0)
    seeing = Checkup(Trouble.SOURCE, (), ("shop-locked",))
    [ended] = watchdog.run([seeing], Round(at(1), at(1)))
    assert (ended.over, LATEST["pager", ended.id]["state"]) == (True, "firing")
    check_that_it_goes_on(live, pager)


def test_job_state_opens_whole_and_its_alerts_are_resolved_under_their_ids(live, pager):
    stages = {stage.machine.name: stage for stage in live.flow.stages}
    for stored in JOB["keys"]:
        stage = stages[stored["machine"]]
        memory, set_aside = read_pages(map(base64.b64decode, stored["pages"]), stage.machine)
        assert (len(memory.cells), set_aside) == (stored["records"], [])
        stage.driver(stored["key"]).memory = memory
    check_that_it_goes_on(live, pager)


@pytest.mark.parametrize("stored", JOB["shuffled"], ids=lambda each: each["machine"])
def test_what_waits_in_a_shuffle_during_an_update_is_read(stored):
    [machine] = [each.machine for each in LiveFlow().flow.stages if each.machine.name == stored["machine"]]
    items = list(unpack(base64.b64decode(stored["element"]), machine))
    assert len(items) == stored["items"] > 0
    assert not any(isinstance(each, DeadLetter) for each in items)


def test_its_silences_file_opens_whole():
    muted, move = load_settings(str(HERE / "config.yaml")).config.silences
    assert (muted.id, muted.match.name, muted.until, muted.reason) == (
        "0a1b2c3d",
        "muted",
        at(600),
        "disk swap",
    )
    assert (move.match.group, move.match.labels, move.starts) == ("web", {"team": "ml"}, at(DAY))


def test_its_templates_still_render_every_kind_of_alert(tmp_path):
    shutil.copytree(HERE / "templates", tmp_path / "copied")
    (config := tmp_path / "config.yaml").write_text(f"{CONFIG}templates: copied\n")
    # `check` renders its samples through the Slack, email and webhook templates too.
    checked = hostwatch("check", "--config", config, env=ENV)
    assert checked.returncode == 0, checked.stderr
    files = [HERE / "entries.jsonl.gz", "--inventory", HERE / "inventory.json.gz"]
    done = hostwatch(
        "replay", *files, "--config", config, "--until", at(9 * DAY).isoformat(), "--out", tmp_path
    )
    assert done.returncode == 0, done.stderr

    played = tables_in(tmp_path)
    assert played.tables["dead_letters"] == []
    kinds = {row["kind"] for row in SENT} - {AlertKind.WATCHDOG}  # that one has no template
    assert {row["kind"] for row in played.messages()} >= kinds
    assert any(row["title"].startswith("WARNING  Planned maintenance of") for row in played.messages())
