"""The config. docs/configuration.md explains each key."""

import math
import re
from datetime import datetime, timedelta, tzinfo
from typing import Annotated

import msgspec
from msgspec import Meta

from pipeline.core.config.matching import Match
from pipeline.core.config.receivers import CONSOLE, ConsoleReceiver, HttpUrl, Receiver, SecretRef, Section
from pipeline.core.model.events import Event, Severity
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.policy import DEFAULT_REBUILD
from pipeline.core.times import time_zone

_SLACK_ID = "[A-Z0-9]{8,20}"
_MENTION = re.compile(
    rf"@(here|channel)|<!(here|channel)>|@?[UWS]{_SLACK_ID}|<@[UW]{_SLACK_ID}>|<!subteam\^S{_SLACK_ID}>"
)
_ABOUT_ALERTS = ("kind", "severity", "planned", "status", "local_ssd")
Threshold = Annotated[int, Meta(ge=2)]
BY_MIG = "gce:mig"  # as a group rule's `by`, it stands for the VM's MIG


class Timing(Section, frozen=True):
    restart: timedelta = timedelta(seconds=330)
    maintenance_restart: timedelta = timedelta(minutes=60)
    overdue_after: timedelta = timedelta(seconds=90)
    give_up_after: timedelta = timedelta(days=7)
    repeat_window: timedelta = timedelta(days=30)
    backlog_age: timedelta = timedelta(minutes=2)
    backlog_quiet: timedelta = timedelta(seconds=30)
    backlog_limit: timedelta = timedelta(minutes=10)
    late_limit: timedelta = timedelta(days=7)
    window: timedelta = timedelta(minutes=5)
    digest: timedelta = timedelta(hours=1)
    update_every: timedelta = timedelta(minutes=1)
    reminders: tuple[timedelta, ...] = (timedelta(hours=24), timedelta(hours=1))
    retry_for: timedelta = timedelta(hours=4)
    blind_after: timedelta = timedelta(minutes=5)

    def __post_init__(self) -> None:
        for key in (
            "window",
            "digest",
            "update_every",
            "backlog_quiet",
            "backlog_limit",
            "backlog_age",
            "late_limit",
            "blind_after",
        ):
            if getattr(self, key) < timedelta(seconds=1):
                raise ValueError(f"{key} must be at least 1s")


class StormRule(Section, frozen=True):
    vms: Threshold = 5
    within: timedelta = timedelta(minutes=5)
    quiet: timedelta = timedelta(minutes=15)


class RepairLoopRule(Section, frozen=True):
    repairs: Threshold = 3
    within: timedelta = timedelta(hours=1)


class SeverityRule(Section, frozen=True):
    match: Match
    severity: Severity
    overdue: Severity = Severity.CRITICAL

    def __post_init__(self) -> None:
        if self.match.status or self.match.local_ssd:
            raise ValueError(
                "a severity is set as an incident opens, so it cannot depend on status or local_ssd"
            )
        if useless := self.match.kinds_only_among(
            AlertKind.STORM, AlertKind.DIGEST, AlertKind.REMINDER, AlertKind.GROUP
        ):
            raise ValueError(
                f"the severity of kind {useless[0]!r} follows from its events: name their kind instead"
            )


class GroupRule(Section, frozen=True):
    by: str  # a label's key
    critical_at: str | None = None  # a number of VMs, or a share such as 50%
    match: Match = Match()
    rebuild: timedelta = DEFAULT_REBUILD
    count_planned: bool = True

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]+|gke:pool|slurm:nodeset|gce:mig", self.label):
            raise ValueError("by must be a label's key, gke:pool, slurm:nodeset or gce:mig")
        if self.critical_at is not None and not re.fullmatch(
            r"[1-9][0-9]{0,5}|([1-9][0-9]?|100) ?%", self.critical_at
        ):
            raise ValueError("critical_at must be a number of VMs, such as 2, or a share, such as 50%")
        _refuse_keys(self.match, "groups", "group", *_ABOUT_ALERTS)

    @property
    def label(self) -> str:
        return self.by.lower()

    def threshold(self, size: int | None) -> int | None:
        """A share is rounded up, and gives no threshold while the group's size is not known."""
        if not self.critical_at:
            return None
        if not self.critical_at.endswith("%"):
            return int(self.critical_at)
        return math.ceil(size * int(self.critical_at[:-1]) / 100) if size else None


def _refuse_keys(match: Match, section: str, *keys: str) -> None:
    for key in keys:
        if getattr(match, key) is not None:
            raise ValueError(f"a match in {section} chooses VMs, and cannot use {key!r}")


class Route(Section, frozen=True):
    receivers: tuple[str, ...]
    match: Match = Match()
    min_severity: Severity = Severity.INFO
    keep_going: bool = msgspec.field(default=False, name="continue")
    runbook: HttpUrl | None = None
    mention: str | None = None

    def __post_init__(self) -> None:
        if self.mention is not None and not _MENTION.fullmatch(self.mention):
            raise ValueError(
                f"the mention {self.mention} would ping nobody;"
                " give @here, @channel, or the id of the Slack user or group, such as U024BE7LH"
            )


class Silence(Section, frozen=True):
    match: Match
    until: datetime
    reason: str = ""
    starts: datetime | None = None
    id: str = ""  # set on those that `hostwatch silence` wrote


class HeartbeatSection(Section, frozen=True):
    url: SecretRef


class Rules(Section, frozen=True):
    """The part that shapes job state, and so is fixed at launch."""

    timing: Timing = Timing()
    storm: StormRule = StormRule()
    repair_loop: RepairLoopRule = RepairLoopRule()
    severities: tuple[SeverityRule, ...] = ()
    groups: tuple[GroupRule, ...] = ()
    scratch_ssd: tuple[Match, ...] = ()
    timezone: str = "UTC"  # a name in the tz database; `zone` gives the zone itself

    def __post_init__(self) -> None:
        for match in self.scratch_ssd:
            _refuse_keys(match, "scratch_ssd", *_ABOUT_ALERTS)

    @property
    def zone(self) -> tzinfo:
        return time_zone(self.timezone)

    def severity_rule(
        self, event: Event, default: Severity, alert: AlertKind | None, planned: bool = False
    ) -> SeverityRule | None:
        """`alert` is the kind that the event leads to with no rule, if any."""
        kinds = (event.kind, alert) if alert else (event.kind,)
        for rule in self.severities:
            if rule.match.takes(event.vm, event.policy, event.mig, kinds, default, planned):
                return rule
        return None

    def severity(self, event: Event, default: Severity, alert: AlertKind | None) -> Severity:
        rule = self.severity_rule(event, default, alert)
        return rule.severity if rule else default


class Config(Rules, frozen=True):
    receivers: dict[str, Receiver] = {}  # noqa: RUF012 - msgspec copies an empty default
    routes: tuple[Route, ...] | None = None  # None: see `routes_in_force`
    fallback: tuple[str, ...] = ()
    silences: tuple[Silence, ...] = ()
    silences_file: str | None = None
    templates: str | None = None
    heartbeat: HeartbeatSection | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        backups = {name: each.backup for name, each in self.receivers.items() if each.backup is not None}
        if own := [name for name, backup in backups.items() if name == backup]:
            raise ValueError(f"the receiver {own[0]!r} cannot be its own backup")
        routed = (name for route in self.routes or () for name in route.receivers)
        for name in (*self.fallback, *backups.values(), *routed):
            if not self.receiver(name):
                raise ValueError(
                    f"no receiver is named {name!r}; there are {', '.join([*self.receivers, CONSOLE])}"
                )

    @property
    def rules(self) -> Rules:
        return Rules(**{key: getattr(self, key) for key in Rules.__struct_fields__})

    @property
    def matches(self) -> tuple[Match, ...]:
        """The matches of its routes and rules. Silences come and go, so theirs are left out."""
        sections: tuple[Route | SeverityRule | GroupRule, ...] = (
            *(self.routes or ()),
            *self.severities,
            *self.groups,
        )
        return (*(each.match for each in sections), *self.scratch_ssd)

    @property
    def label_keys(self) -> tuple[str, ...]:
        """The labels that it groups or matches by, which are the ones that mean something to its readers."""
        matched = (key.lower() for match in self.matches for key in match.labels)
        return tuple(dict.fromkeys((*(rule.label for rule in self.groups), *matched)))

    @property
    def routes_in_force(self) -> tuple[Route, ...]:
        """With no routes, a pager gets what is critical, and every other receiver gets everything."""
        if self.routes is not None or self.fallback:
            return self.routes or ()
        pagers = tuple(name for name, each in self.receivers.items() if each.pagerduty)
        others = tuple(name for name in self.receivers or (CONSOLE,) if name not in pagers)
        danger = Route(pagers, min_severity=Severity.CRITICAL, keep_going=True)
        return tuple(route for route in (danger, Route(others)) if route.receivers)

    def receiver(self, name: str) -> Receiver | None:
        return self.receivers.get(name) or (Receiver(console=ConsoleReceiver()) if name == CONSOLE else None)
