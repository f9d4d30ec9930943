"""What every kind of alert gets from the lifecycle that they share."""

import dataclasses

import pytest

from pipeline.core.alerts.lifecycle import Handler, publish
from pipeline.core.alerts.machines import ZoneAlerts
from pipeline.core.model.alerts import Alert, event_member
from pipeline.core.model.events import Severity
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind, Delivery
from pipeline.notify.wording import templating
from pipeline.simulation.entries import repair
from tests.support.instances import instance
from tests.support.timeline import DAY, LiveFlow, at, log, notice, real, settings_of, vm


class ResetAlert(Alert, frozen=True, kw_only=True):
    kind = AlertKind.NOTICE
    template = "reset"
    updatable = False

    method: str


class Resets(Handler):
    event_kinds = (Kind.RESET,)

    def receive(self, memory, event, now):
        member = event_member(event, Severity.WARNING)
        yield from publish(memory, ResetAlert(event.id, event.vm.zone, (member,), now, method=event.method))


def test_a_new_kind_needs_only_a_module_a_line_in_the_registry_and_a_template(monkeypatch):
    monkeypatch.setattr(ZoneAlerts, "kinds", (*ZoneAlerts.kinds, Resets))
    templates = templating.Templates({"text/reset.j2": "{{ vm.name }} got {{ method }}"})
    monkeypatch.setattr("pipeline.steps.templates_with", lambda _: templates)
    flow = LiveFlow()
    flow.gets(0, log(0, "reset"))
    [message] = flow.until(at(60)).checked().messages()
    assert message["title"].startswith("WARNING  web-1 got ")
    assert message["title"].endswith("compute.instances.reset")


RING = [instance(f"db-{n}", labels={"ring": "a"}, scheduling={"automaticRestart": False}) for n in range(2)]
STANDING = {
    "incident": [log(0, "hostError", "db-0")],
    "group": [log(0, "hostError", "db-0"), log(0, "hostError", "db-1")],
    "storm": [log(0, "hostError", f"web-{n}") for n in range(5)],
    "notice": [notice(0, "db-0", start=9 * DAY)],
    "repair_loop": [real(repair(vm("web-1"), at(-n), "web")) for n in range(3)],
}


@pytest.mark.parametrize("kind", STANDING)
def test_a_standing_alert_goes_to_whoever_the_routes_name_now(kind):
    config = "groups: [{by: ring, critical_at: 2}]\nreceivers: {%s: {console: {}}}"
    flow = LiveFlow(RING, config % "old", success=Delivery.SENT)
    flow.settings.live_path = "/etc/hostwatch.yaml"
    for entry in STANDING[kind]:
        flow.gets(0, entry)
    flow.until(at(70))
    flow.settings.current = dataclasses.replace(
        flow.settings.current, config=settings_of(config % "new").config
    )
    played = flow.until(at(200)).checked()
    assert [row["state"] for row in played.messages(kind=kind, receiver="new")] == ["firing"]
