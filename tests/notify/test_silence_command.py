import shlex

import pytest
from msgspec.structs import replace

from pipeline.core.config.silences import match_for
from pipeline.core.model.events import Severity, Vm
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AffectedVm, AlertKind, Link, Message, State, Step, Wording
from pipeline.notify.wording.silence import with_silence_command
from tests.support.needs import ROOT
from tests.support.timeline import at

VM = AffectedVm("shop-prod", "db-1", "1", Kind.HOST_ERROR)
WORDING = Wording("WARNING  db-1 is down", links=(Link("Runbook", "https://wiki.example.com/db"),))
DOWN = Message(
    *("a", 1, AlertKind.INCIDENT, State.FIRING, Severity.WARNING, "us-central1-a", at(0), "ops", WORDING),
    vm_count=1,
    vms=(VM,),
)


def test_the_command_silences_this_vm_and_no_other_of_its_name():
    [step] = with_silence_command(DOWN, "/etc/host watch/$(x).yaml").wording.steps
    words = shlex.split(*step.commands)
    assert words[3:] == ["--config", "/etc/host watch/$(x).yaml", "--for", "4h"]
    places = [("shop-prod", "us-central1-a"), ("shop-test", "us-central1-a"), ("shop-prod", "us-central1-b")]
    match = match_for(words[2], None, [])
    assert [match.takes_vm(Vm(*place, "db-1"), None, None) for place in places] == [True, False, False]


@pytest.mark.parametrize(
    "changes",
    [
        {"state": State.RESOLVED},
        {"vm_count": 2},
        {"kind": AlertKind.DIGEST},
        {"kind": AlertKind.GROUP},
        {"kind": AlertKind.WATCHDOG},
        {"vms": (replace(VM, instance_name="*"),)},
        {"vms": (replace(VM, instance_name="db-1\n"),)},
        {"vms": (replace(VM, project_id="--list"),)},
        {"wording": replace(WORDING, steps=(Step("Start it:", ("x" * 8_400,)),))},
    ],
)
def test_other_messages_are_left_as_they_are(changes):
    message = replace(DOWN, **changes)
    assert with_silence_command(message, "/etc/hostwatch.yaml") == message


def test_the_command_is_spelt_as_the_set_up_needs(monkeypatch):
    unit = (ROOT / "pipeline/embedded/watch/hostwatch.service").read_text()
    [setting] = (line.partition("=")[2] for line in unit.splitlines() if "HOSTWATCH_COMMAND" in line)
    monkeypatch.setenv(*setting.strip('"').split("="))
    [step] = with_silence_command(DOWN, "/etc/hostwatch/hostwatch.yaml").wording.steps
    assert step.commands[0].startswith("sudo hostwatch silence shop-prod/us-central1-a/db-1 ")
