"""An alert as one receiver gets it, and what a channel says of an attempt to send it."""

from datetime import datetime
from enum import StrEnum

from pipeline.core.model.events import Severity
from pipeline.core.model.incidents import LocalSsd
from pipeline.core.model.kinds import Kind
from pipeline.core.model.record import Record


class AlertKind(StrEnum):
    INCIDENT = "incident"
    STORM = "storm"
    DIGEST = "digest"
    NOTICE = "notice"
    REMINDER = "reminder"
    REPAIR_LOOP = "repair_loop"
    GROUP = "group"
    WATCHDOG = "watchdog"


class State(StrEnum):
    FIRING = "firing"
    RESOLVED = "resolved"


class Delivery(StrEnum):
    SENT = "sent"
    DRY_RUN = "dry_run"
    SILENCED = "silenced"
    UNROUTED = "unrouted"
    FAILED = "failed"


class Step(Record, frozen=True):
    """Something to type, and why."""

    purpose: str
    commands: tuple[str, ...]


class Link(Record, frozen=True):
    label: str
    url: str


class Wording(Record, frozen=True):
    """Plain, unescaped text. Each channel makes it safe for its own markup."""

    title: str  # stands alone on a lock screen; starts with the message's `heading`
    subtitle: str = ""
    lines: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    links: tuple[Link, ...] = ()
    times: dict[str, datetime] = {}  # noqa: RUF012 - each time in the text, for a reader in another zone

    @property
    def text(self) -> str:
        """Everything but the links, for a console or a table."""
        steps = ("\n  ".join((step.purpose, *step.commands)) for step in self.steps)
        return "\n".join(filter(None, (self.title, self.subtitle, *self.lines, *steps)))


class AffectedVm(Record, frozen=True, omit_defaults=False):
    """One VM of an alert, for subscribers that are programs."""

    project_id: str
    instance_name: str
    instance_id: str | None
    cause: Kind
    mig: str | None = None
    labels: dict[str, str] = {}  # noqa: RUF012 - msgspec copies an empty default
    incident_id: str | None = None
    status: str | None = None
    expects: str | None = None
    local_ssd: str | None = None
    started_at: datetime | None = None
    deadline: datetime | None = None
    ended_at: datetime | None = None
    window_start: datetime | None = None
    window_end: datetime | None = None
    group: str | None = None
    planned: bool = False
    zone: str | None = None  # a group's alert spans zones
    physical_host: str | None = None


class Message(Record, frozen=True, tag="message"):
    alert_id: str
    revision: int
    kind: AlertKind
    state: State
    severity: Severity
    zone: str
    created_at: datetime
    receiver: str | None  # None: no route took it
    wording: Wording
    project_ids: tuple[str, ...] = ()
    vm_count: int = 0
    instance_names: tuple[str, ...] = ()  # the first 10,000
    vms: tuple[AffectedVm, ...] = ()  # the first 500, those that need a person first
    mentions: tuple[str, ...] = ()  # from routes
    simulated: bool = False
    withheld: Delivery | None = None  # silenced or unrouted: a row only
    silenced_until: datetime | None = None  # set if it is to be sent then, should it still be firing
    only_if_heard: bool = False  # an ending, for a receiver that may never have had the beginning
    updatable: bool = True  # False: no later revision follows
    fingerprint: str = ""  # equal when nothing changed for this receiver
    alarms: int = 0  # grows with each turn for the worse
    planned: bool = False  # it reports planned maintenance, under the kind `storm`
    bad_ending: bool = False  # it is over, but that is no good news
    backup: str | None = None  # gets it while its receiver is broken
    backup_has_it: bool = False  # the routes have sent it there anyway
    as_backup: bool = False
    all_receivers: tuple[str, ...] = ()  # set on one message of an alert's end: who else was sent one
    lost_pages: int = 0  # at most how many pages its receiver has for it, that hostwatch's state has lost

    @property
    def pages(self) -> bool:
        """Whether it must reach a person."""
        return self.severity is Severity.CRITICAL and (self.state is State.FIRING or self.data_lost)

    @property
    def leaves_page_open(self) -> bool:
        """An ending that tells of lost data. A group's alert leaves that to its VMs' own."""
        return self.state is State.RESOLVED and self.data_lost and self.kind is not AlertKind.GROUP

    @property
    def heading(self) -> str:
        if self.state is State.FIRING:
            return self.severity.upper()
        return "CLOSED" if self.bad_ending else "RESOLVED"

    @property
    def data_lost(self) -> bool:
        return any(vm.local_ssd == LocalSsd.LOST for vm in self.vms)


class Send(Record, frozen=True):
    """One attempt to send a message."""

    message: Message
    notify: bool = True  # it fires, escalates or tells of lost data, so it must get a person's attention
    thread: dict[str, str] = {}  # noqa: RUF012 - the channel's last Outcome.thread for this alert
    progress: tuple[str, ...] = ()  # the channel's last Outcome.progress for this revision
    repeat: bool = False  # it has been sent before, and the channel asked for it again


class Result(StrEnum):
    SENT = "sent"
    RETRY = "retry"
    GIVE_UP = "give_up"


class Outcome(Record, frozen=True):
    result: Result
    reason: str = ""  # why not sent; never holds a secret
    retry_after: float | None = None  # seconds for which the receiver asked to be left alone
    thread: dict[str, str] = {}  # noqa: RUF012 - finds this alert's first message again; empty keeps the old
    progress: tuple[str, ...] = ()  # the parts of this revision that a retry must not repeat
    refused: str = ""  # a part that failed for good in this attempt, such as one address of several
    repeat_after: float | None = None  # seconds after which the receiver needs the same message again
