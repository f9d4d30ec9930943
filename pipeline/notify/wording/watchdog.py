"""The message that says that hostwatch is blind. It goes to every receiver, past all routes and silences."""

from pipeline.core.alerts.watchdog import WatchdogAlert
from pipeline.core.config.receivers import CONSOLE
from pipeline.core.config.schema import Config
from pipeline.core.model.events import Severity
from pipeline.core.model.messages import AlertKind, Message, State, Wording
from pipeline.core.text import first_few, one_line
from pipeline.core.times import format_duration, format_time

_NO_FAULT = "it has a backlog, or is slow to answer. If that lasts, check this machine's load and network."


def watchdog_messages(alert: WatchdogAlert, config: Config) -> list[Message]:
    return [
        Message(
            alert_id=alert.id,
            revision=alert.revision,
            kind=AlertKind.WATCHDOG,
            state=State.RESOLVED if alert.over else State.FIRING,
            severity=Severity.CRITICAL,
            zone="",
            created_at=alert.at,
            receiver=receiver,
            wording=_wording(alert),
            project_ids=tuple(each.name for each in alert.sources if "/" not in each.name),
            fingerprint=str(alert.revision),
            alarms=alert.alarms,
        )
        for receiver in config.receivers or (CONSOLE,)
    ]


def _wording(alert: WatchdogAlert) -> Wording:
    names = first_few([each.name for each in alert.sources], 3)
    if not alert.sources:
        return Wording("RESOLVED  hostwatch no longer watches what it could not read", "hostwatch watch")
    if alert.over:
        lasted = format_duration((alert.at - alert.since).total_seconds())
        lines = (f"It was blind for {lasted}. What it has read of that time has alerts of its own.",)
        return Wording(f"RESOLVED  hostwatch can read {names} again", "hostwatch watch", lines)
    return Wording(
        f"CRITICAL  hostwatch is blind: it cannot read {names}",
        "hostwatch watch",
        (
            f"Nothing has been read since {format_time(alert.since)}, so a VM may be down with no alert.",
            *(one_line(f"{each.name}: {each.fault or _NO_FAULT}") for each in alert.sources[:10]),
            "Deadlines there are held until it can read again.",
        ),
    )
