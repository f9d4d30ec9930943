import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from pipeline.agent.main import NoticeHook, parse_notice
from tests.agent.running import HOLD, NOTE, TERMINATE
from tests.support.metadata_server import MAINTENANCE, NO_NOTICE, UPCOMING, Reply
from tests.support.needs import ROOT

NOON = datetime(2027, 3, 2, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)
NOTE_WINDOW = 'echo "$HOSTWATCH_WINDOW_START" >> notes'


def stamp(moment):
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def notice(start, status="PENDING"):
    window = f"window_start_time {stamp(start)}\nwindow_end_time {stamp(start + 4 * HOUR)}"
    return f"type SCHEDULED\nmaintenance_status {status}\n{window}"


def in_seconds(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def runs(*looks):
    """The seconds left at each look, or None where the hook does not run."""
    hook = NoticeHook("true", 3600)
    due = [hook.take_if_due(parse_notice(text), NOON + hours * HOUR) for hours, text in looks]
    return [variables and int(variables["HOSTWATCH_SECONDS_LEFT"]) for variables in due]


def poll_again(server):
    server.wait_for_requests(UPCOMING, len(server.requests[UPCOMING]) + 3)


def example(word):
    scripts = re.findall(r"```sh\n(#!/bin/sh\n.*?)```", (ROOT / "docs/agent.md").read_text(), re.DOTALL)
    [script] = [script for script in scripts if word in script]
    return script


def test_it_runs_once_when_the_window_is_near():
    looks = [(hours, notice(NOON)) for hours in (-48, -1.01, -1, -0.5)]
    assert runs(*looks, (0, notice(NOON, "ONGOING"))) == [None, None, 3600, None, None]


def test_a_window_that_moves_later_gets_its_own_lead():
    later = notice(NOON + 24 * HOUR)
    assert runs((-1, notice(NOON)), (-0.5, later), (23, later), (23.5, later)) == [3600, None, 3600, None]


def test_a_window_that_moves_inside_the_lead_runs_it_at_once():
    assert runs((-1, notice(NOON)), (-0.75, notice(NOON - HOUR / 2))) == [3600, 900]


def test_maintenance_that_has_begun_runs_it_whatever_the_window_says():
    assert runs((-48, notice(NOON)), (-47, notice(NOON, "ONGOING"))) == [None, 0]
    assert runs((0, "maintenance_status ONGOING")) == [0]


def test_a_notice_without_a_time_says_why_nothing_runs(capfd):
    assert runs((0, "type SCHEDULED"), (1, "type SCHEDULED")) == [None, None]
    assert capfd.readouterr().err.count("no start time") == 1


def test_the_hook_gets_the_window_an_hour_ahead_by_default(server, start):
    server.set(UPCOMING, notice(in_seconds(3700)))
    agent = start(
        "--on-notice", "env | grep ^HOSTWATCH_ | grep -v _SAMPLES= >> notes", NOTICE_POLL_SECONDS=0.02
    )
    poll_again(server)
    server.set(UPCOMING, notice(window := in_seconds(3590)))
    agent.wait_until_it_says("the maintenance notice hook exited with status 0")
    agent.stop()

    variables = dict(line.removeprefix("HOSTWATCH_").split("=") for line in agent.notes())
    assert len(variables) == len(agent.notes())
    assert 3500 < int(variables.pop("SECONDS_LEFT")) <= 3590
    assert datetime.fromisoformat(variables.pop("TIME")) < window
    assert variables == {
        "PHASE": "notice",
        "ACTION": "maintenance",
        "WINDOW_START": stamp(window),
        "WINDOW_END": stamp(window + 4 * HOUR),
        "NOTICE_STATUS": "PENDING",
        "INSTANCE": "trainer-1",
        "ZONE": "us-central1-a",
        "PROJECT": "acme-prod",
    }


def test_it_runs_on_time_while_the_metadata_server_is_down(server, start):
    agent = start("--on-notice", NOTE_WINDOW, "--notice-lead", "600", NOTICE_POLL_SECONDS=0.02)
    poll_again(server)
    server.set(UPCOMING, notice(window := in_seconds(602)))
    agent.changes(1)
    server.set(UPCOMING, Reply(503, "overloaded"))
    assert agent.notes(1) == [stamp(window)]


def test_a_notice_that_flickers_runs_nothing_twice(server, start):
    server.set(UPCOMING, near := notice(window := in_seconds(60)))
    agent = start("--on-notice", NOTE_WINDOW, NOTICE_POLL_SECONDS=0.02)
    agent.notes(1)
    for count, value in enumerate([NO_NOTICE, near, notice(in_seconds(9000)), NO_NOTICE], 2):
        server.set(UPCOMING, value)
        agent.changes(count)
    poll_again(server)
    agent.stop()
    assert agent.notes() == [stamp(window)]


def test_a_moved_window_waits_for_the_running_hook_and_a_warning_does_not(server, start):
    server.set(UPCOMING, notice(first := in_seconds(600)))
    hook = f"{NOTE_WINDOW}; {HOLD}; echo saved >> notes"
    warn = f"{NOTE}; env | grep -e WINDOW -e NOTICE >> notes"
    agent = start("--on-notice", hook, "--exec", warn, NOTICE_POLL_SECONDS=0.02, WIND_UP_SECONDS=0)
    agent.notes(1)
    server.set(UPCOMING, notice(second := in_seconds(300)))
    agent.changes(2)
    poll_again(server)
    server.set(MAINTENANCE, TERMINATE)
    agent.notes(2)
    agent.release()
    agent.stop()
    assert agent.notes() == [stamp(first), "terminate begin", "saved", stamp(second), "saved"]


def test_the_manuals_slurm_hook_drains_this_node(server, start, tmp_path):
    (tmp_path / "scontrol").write_text('#!/bin/sh\nprintf "%s\\n" "$@" >> notes\n')
    (tmp_path / "scontrol").chmod(0o755)
    server.set(UPCOMING, notice(window := in_seconds(600)))
    agent = start("--on-notice", example("scontrol"), env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    reason = f"Reason=Host maintenance at {stamp(window)}"
    assert agent.notes(4) == ["update", "NodeName=trainer-1", "State=DRAIN", reason]


def test_the_manuals_checkpoint_hook_signals_the_trainer(server, start, tmp_path):
    code = "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [s.SIGUSR1]); s.alarm(30); print(flush=True)"
    code += "; s.sigwait([s.SIGUSR1]); print('saved')"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as trainer:
        trainer.stdout.readline()
        (tmp_path / "trainer.pid").write_text(str(trainer.pid))
        server.set(UPCOMING, notice(in_seconds(600)))
        start("--on-notice", example("trainer.pid").replace("/run/", ""), "--notice-lead", "900")
        assert trainer.stdout.read() == "saved\n"


@pytest.mark.parametrize(
    "flags",
    [["--notice-lead", "60"], *(["--on-notice", "true", "--notice-lead", bad] for bad in ("0", "inf"))],
)
def test_a_lead_that_cannot_work_is_refused(start, flags):
    agent = start(*flags)
    assert agent.process.wait(30) == 2
    assert "--notice-lead" in agent.read("err")[0]
