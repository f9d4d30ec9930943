"""The messages about hostwatch's own trouble. They go past all routes and silences."""

from datetime import datetime, tzinfo
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.core.alerts.watchdog import Trouble, WatchdogAlert
from pipeline.core.config.receivers import CONSOLE
from pipeline.core.config.schema import Config
from pipeline.core.deliver.routing import with_backups
from pipeline.core.model.alerts import next_revision
from pipeline.core.model.events import Severity
from pipeline.core.model.messages import AlertKind, Message, State, Wording
from pipeline.core.model.record import stable_id
from pipeline.core.text import first_few, one_line
from pipeline.core.times import format_duration, format_time
from pipeline.sources.google_api import is_project_id

_MAX_DETAILS = 10
_NO_DETAIL = "it has a backlog, or is slow to answer. If that lasts, check this machine's load and network."


class _Words(NamedTuple):
    severity: Severity
    title: str
    danger: str
    resolved: str
    aftermath: str
    dropped: str = ""  # the title when what had the problem is no longer watched


_WORDS = {
    Trouble.SOURCE: _Words(
        Severity.CRITICAL,
        "hostwatch is blind: it cannot read {names}",
        "Nothing has been read since {since}, so a VM may be down with no alert.",
        "hostwatch can read {names} again",
        "It was blind for {lasted}. What it has read of that time has alerts of its own.",
        "hostwatch no longer watches what it could not read",
    ),
    Trouble.FLEET: _Words(
        Severity.CRITICAL,
        "hostwatch cannot list the VMs of {names}",
        "Since {since}, it has used their last known settings. An alert may be too mild, or miss its route.",
        "hostwatch can list the VMs of {names} again",
        "It could not for {lasted}.",
        "hostwatch no longer lists the VMs that it could not list",
    ),
    Trouble.CLOCK: _Words(
        Severity.WARNING,
        "The clock of hostwatch's machine is wrong",
        "Alerts follow Google's clock, and are on time. `status` there does not, and signing in may fail.",
        "The clock of hostwatch's machine is right again",
        "It was wrong for {lasted}.",
    ),
    Trouble.RECEIVER: _Words(
        Severity.CRITICAL,
        "hostwatch cannot send to {names}",
        "Since {since}, alerts have not got through there.",
        "hostwatch can send to {names} again",
        "It could not for {lasted}.",
        "hostwatch no longer sends to the receiver that was failing",
    ),
}


def watchdog_messages(alert: WatchdogAlert, config: Config) -> list[Message]:
    names = [each.name for each in alert.problems]
    about_projects = alert.kind in (Trouble.SOURCE, Trouble.FLEET)
    messages = [
        Message(
            alert_id=alert.id,
            revision=alert.revision,
            kind=AlertKind.WATCHDOG,
            state=State.RESOLVED if alert.over else State.FIRING,
            severity=_WORDS[alert.kind].severity,
            zone="",
            created_at=alert.at,
            receiver=receiver,
            wording=_wording(alert, config.zone),
            project_ids=tuple(filter(is_project_id, names)) if about_projects else (),
            only_if_heard=alert.over and alert.kind is Trouble.RECEIVER,
            fingerprint=stable_id(alert.over, *names),
            bad_ending=alert.over and not names,
            alarms=alert.alarms,
        )
        for receiver in _receivers(alert, config) or (CONSOLE,)
    ]
    if alert.over:
        messages[-1] = replace(messages[-1], all_receivers=(*config.receivers, CONSOLE))
    return with_backups(messages, config)


def probe_message(receiver: str, since: datetime, now: datetime) -> Message:
    """For a broken receiver with nothing left to try. It is true if it arrives, and pages nobody."""
    return Message(
        alert_id=stable_id("probe", receiver, since),
        revision=next_revision(0, now),
        kind=AlertKind.WATCHDOG,
        state=State.RESOLVED,
        severity=Severity.INFO,
        zone="",
        created_at=now,
        receiver=receiver,
        wording=Wording(f"RESOLVED  hostwatch can send to {one_line(receiver)} again", "hostwatch watch"),
        updatable=False,
        fingerprint=str(now),
    )


def _receivers(alert: WatchdogAlert, config: Config) -> list[str]:
    if alert.kind is Trouble.RECEIVER and not alert.over:
        broken = {each.name for each in alert.problems}
        return [name for name in config.receivers if name not in broken]
    if _WORDS[alert.kind].severity is not Severity.CRITICAL:
        # A warning wakes nobody, unless there is no other way to tell it.
        return [name for name, each in config.receivers.items() if not each.pagerduty] or [*config.receivers]
    return [*config.receivers]


def _wording(alert: WatchdogAlert, zone: tzinfo) -> Wording:
    words = _WORDS[alert.kind]
    facts = {
        "names": one_line(first_few([each.name for each in alert.problems], 3)),
        "since": format_time(alert.since, zone),
        "lasted": format_duration(max((alert.at - alert.since).total_seconds(), 0)),
    }
    if not alert.problems:
        return Wording(f"CLOSED  {words.dropped}", "hostwatch watch")
    if alert.over:
        lines = [words.aftermath.format_map(facts)]
        return Wording(f"RESOLVED  {words.resolved.format_map(facts)}", "hostwatch watch", tuple(lines))
    lines = [words.danger.format_map(facts)]
    lines += (one_line(f"{each.name}: {each.detail or _NO_DETAIL}") for each in alert.problems[:_MAX_DETAILS])
    if rest := [each.name for each in alert.problems[_MAX_DETAILS:]]:
        lines.append(one_line(f"Also {first_few(rest, 20)}."))
    return Wording(
        f"{words.severity.upper()}  {words.title.format_map(facts)}", "hostwatch watch", tuple(lines)
    )
