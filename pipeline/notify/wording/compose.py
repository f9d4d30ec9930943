"""Puts a receiver's copy of an alert into words.

A text/ template gives lines: the title, the subtitle, then the body. A line that starts with `$ ` is a
command, and the line before it says what it is for.
"""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from pipeline.core.config.receivers import CONSOLE
from pipeline.core.config.schema import Config
from pipeline.core.deliver.routing import RoutedAlert, copies, receivers_left_out, with_backups
from pipeline.core.model.alerts import Alert, Member
from pipeline.core.model.messages import AffectedVm, Link, Message, State, Step, Wording
from pipeline.core.text import first_few, one_line
from pipeline.notify.wording.facts import facts_of
from pipeline.notify.wording.links import vm_links, zone_links
from pipeline.notify.wording.phrases import Phrases, by_urgency
from pipeline.notify.wording.templating import TemplateError, Templates

_MAX_INSTANCE_NAMES, _MAX_VMS, _MAX_RUNBOOKS = 10_000, 500, 3
_COULD_NOT_WORD = "An error in hostwatch kept this alert from being worded: see the dead_letters table."
# Line breaks, terminal escapes, and the marks that turn the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def messages_for(alert: Alert, config: Config, templates: Templates) -> list[Message]:
    """Every receiver's message. A user's template that fails gives way to the built-in one."""

    def worded(copy: RoutedAlert) -> Message:
        return templates.with_fallback(lambda each: compose(copy, each, config))

    return _for_each_receiver(alert, config, worded)


def bare_messages(alert: Alert, config: Config) -> list[Message]:
    """For an alert that a fault has kept from being worded. It still fires and resolves."""

    def bare(copy: RoutedAlert) -> Message:
        names = one_line(first_few([member.vm.name for member in copy.members]))
        lines = [f"{alert.kind} in {one_line(alert.zone)}: {names}", "", _COULD_NOT_WORD]
        return _message(copy, copy.members, lines, [], {})

    return _for_each_receiver(alert, config, bare)


def _for_each_receiver(
    alert: Alert, config: Config, worded: Callable[[RoutedAlert], Message]
) -> list[Message]:
    routed = copies(alert, config)
    messages = list(map(worded, routed))
    if others := receivers_left_out(alert, routed, config):
        whole = len(routed[0].members) == len(alert.members)
        ending = messages[0] if whole else worded(RoutedAlert(alert, None, members=list(alert.members)))
        messages += [
            replace(ending, receiver=name, withheld=None, only_if_heard=True, mentions=()) for name in others
        ]
    if alert.updatable and not alert.firing:
        messages[-1] = replace(messages[-1], all_receivers=(*config.receivers, CONSOLE))
    return with_backups(messages, config)


def compose(copy: RoutedAlert, templates: Templates, config: Config) -> Message:
    alert, vms = copy.alert, by_urgency(copy.members)
    links = vm_links(vms[0]) if len(vms) == 1 else zone_links(vms)
    links += [Link("Runbook", url) for url in copy.runbooks[:_MAX_RUNBOOKS]]
    name = f"text/{alert.template}.j2"
    say = Phrases(copy, vms, config.label_keys, config.zone)
    text = templates.render(name, **_on_one_line(facts_of(copy, vms, config, say)))
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if not lines:
        raise TemplateError(name, "it gives no text")
    return _message(copy, vms, lines, links, {said: time for said, time in say.times.items() if said in text})


def _message(
    copy: RoutedAlert,
    vms: Sequence[Member],
    lines: Sequence[str],
    links: Sequence[Link],
    times: dict[str, datetime],
) -> Message:
    alert, simulated = copy.alert, all(member.simulated for member in vms)
    message = Message(
        alert_id=alert.id,
        revision=alert.revision,
        kind=alert.kind,
        state=copy.state,
        severity=copy.severity,
        zone=alert.zone,
        created_at=alert.created_at,
        receiver=copy.receiver,
        wording=Wording(""),
        project_ids=tuple(sorted({member.vm.project for member in vms})),
        vm_count=len(vms),
        instance_names=tuple(member.vm.name for member in vms[:_MAX_INSTANCE_NAMES]),
        vms=tuple(map(_affected, vms[:_MAX_VMS])),
        mentions=copy.mentions,
        simulated=simulated,
        withheld=copy.withheld,
        silenced_until=copy.silenced_until,
        updatable=alert.updatable,
        fingerprint=copy.fingerprint,
        alarms=copy.alarms,
        planned=alert.planned,
        bad_ending=copy.state is State.RESOLVED and not copy.good_news,
    )
    title = f"{message.heading}  {'[SIMULATED] ' if simulated else ''}{lines[0]}"
    return replace(message, wording=_wording(title, lines[1:], links, times))


def _wording(title: str, rest: Sequence[str], links: Sequence[Link], times: dict[str, datetime]) -> Wording:
    blocks: list[tuple[str, list[str]]] = []
    for line in rest[1:]:
        if line.startswith("$ ") and blocks:
            blocks[-1][1].append(line[2:])
        else:
            blocks.append((line, []))
    return Wording(
        title=title,
        subtitle=rest[0] if rest else "",
        lines=tuple(line for line, commands in blocks if not commands),
        steps=tuple(Step(line, tuple(commands)) for line, commands in blocks if commands),
        links=tuple(links),
        times=times,
    )


def _on_one_line(value: Any) -> Any:
    """No value may start a line of its own, or it could pass for a command."""
    if isinstance(value, str):
        return value if value.isprintable() else _UNPRINTABLE.sub(" ", value)
    if isinstance(value, dict):
        return {
            key if key.isprintable() else _on_one_line(key): item and _on_one_line(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_on_one_line(item) for item in value]
    return value


def _affected(member: Member) -> AffectedVm:
    vm, policy = member.vm, member.policy
    affected = AffectedVm(
        project_id=vm.project,
        instance_name=vm.name,
        instance_id=vm.id,
        cause=member.cause,
        mig=member.mig,
        labels=policy.labels if policy else {},
        started_at=member.at,
        group=policy.group.name if policy and policy.group else None,
        zone=vm.zone,
        physical_host=policy.physical_host if policy else None,
    )
    if notice := member.notice:
        return replace(affected, window_start=notice.window_start, window_end=notice.window_end)
    if incident := member.incident:
        return replace(
            affected,
            incident_id=incident.id,
            status=incident.status,
            expects=incident.expects,
            local_ssd=incident.local_ssd,
            deadline=incident.deadline,
            ended_at=incident.ended_at,
            planned=incident.planned,
        )
    return affected
