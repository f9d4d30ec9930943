"""What a receiver's outbox asks, stores and gives."""

from datetime import datetime

from pipeline.core.config.receivers import Receiver
from pipeline.core.model.events import Severity
from pipeline.core.model.messages import Delivery, Message, Outcome, Send
from pipeline.core.model.record import Record
from pipeline.core.state.machine import Question
from pipeline.core.state.memory import Memory

STILL_TRYING = "not sent yet"  # starts the reason of a dead letter whose message is still being retried
REMOVED = "removed"


class Attempt(Question, frozen=True):
    """Answered with `Attempted`, or with `UnderWay`, in which case it is asked again."""

    send: Send
    number: int
    wait: bool = False  # the answer must be `Attempted`
    last_known: Receiver | None = None  # where an ending goes if the config no longer has its receiver


class Setup(Question, frozen=True):
    """Answered with text that changes at a start, and with the receiver's config or secret files.

    It is `REMOVED` if the config has no such receiver.
    """

    receiver: str


class StillSilenced(Question, frozen=True):
    """Answered with the time at which the silence now ends, or None."""

    message: Message
    now: datetime


class Attempted(Record, frozen=True):
    outcome: Outcome
    at: datetime
    pace: float = 0  # seconds that the receiver needs between messages
    receiver: Receiver | None = None  # where it went
    removed: bool = False  # the config has no such receiver, so nothing was tried


class UnderWay(Record, frozen=True):
    at: datetime  # when this answer was given


class ToBackup(Record, frozen=True, tag="to_backup"):
    message: Message


class Delivered(Record, frozen=True):
    """How a message ended: a row of `alerts`."""

    message: Message
    delivery: Delivery
    attempts: int = 0
    error: str | None = None


class Queued(Record, frozen=True):
    stored_as = "Queued"

    message: Message
    since: datetime
    due: datetime
    attempts: int = 0
    progress: tuple[str, ...] = ()
    repeat: bool = False  # it has been delivered before
    failed: bool = False  # its `failed` row has been written, and it is tried now and then
    failing_for: float = 0  # seconds, without those for which hostwatch was stopped or asleep
    owed_since: datetime | None = None  # since when a person should have been paged, by any revision
    handed_over: bool = False  # to the backup


class Resend(Record, frozen=True):
    """A delivered message that its receiver needs again. It wakes when it is to join the queue."""

    stored_as = "Resend"

    message: Message
    attempts: int  # so far, so that each attempt has a number of its own


class SilencedMessage(Record, frozen=True):
    """An alert that is firing under a silence. It is sent when the silence ends."""

    stored_as = "Muted"

    message: Message


class SilenceCheck(Record, frozen=True):
    """Wakes to see if any silence was lifted, so that each `SilencedMessage` need not wake for that."""

    stored_as = "SilenceCheck"


class ReceiverKnows(Record, frozen=True):
    """What the receiver knows of an alert. The alert's withheld messages are tracked in a second record."""

    stored_as = "Heard"

    revision: int = 0
    fingerprint: str = ""
    awaits_end: bool = False  # its latest revision, sent or not, is firing
    thread: dict[str, str] = {}  # noqa: RUF012 - msgspec copies an empty default
    severity: Severity | None = None  # None: nothing has reached it yet
    alarms: int = 0
    resolved: bool = False
    silenced_vms: str = ""  # a hash of their names
    backup: str | None = None  # the receiver that was given this alert meanwhile, and must hear how it ends


class NextAttempt(Record, frozen=True):
    """Wakes when the next attempt may start, or the current one may have ended."""

    stored_as = "Turn"

    free_at: datetime
    under_way: Queued | None = None


class Failing(Record, frozen=True):
    """Stored from a receiver's first failed attempt until its next success. It wakes to look for a fix."""

    stored_as = "Failing"

    since: datetime
    reason: str
    failures: int
    broken: bool  # it has refused a message, or goes on failing
    setup: str | None  # the last answer to `Setup`


class Destination(Record, frozen=True):
    """The receiver's section of the config, for ending its alerts once it is removed. It holds no secret."""

    stored_as = "Destination"

    receiver: Receiver


def known_of(memory: Memory, message: Message) -> ReceiverKnows:
    return memory.get(ReceiverKnows, f"{message.alert_id}/{message.withheld}") or ReceiverKnows()


def waiting(memory: Memory) -> list[Queued]:
    """The queue, and the attempt that is under way."""
    turn = memory.get(NextAttempt)
    return [each for _, each in memory.all(Queued)] + ([turn.under_way] if turn and turn.under_way else [])
