"""What a live source of entries hands to `watch`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Protocol

from pipeline.core.model.record import Record


class Position(Record, frozen=True):
    """How far one source has been read. It is stored in the same transaction as what was read."""

    watched_since: datetime  # what had ended before this is old news
    read_up_to: datetime | None = None
    swept_at: datetime | None = None  # when Logging was last searched for very late entries
    covered_to: datetime | None = None  # how far the `coverage` table has it
    checked_at: datetime | None = None  # when it was last read alone, which proves that it is not skipped
    sinks: dict[str, datetime] = {}  # noqa: RUF012 - the last heartbeat through each of a subscription's sinks

    def after(self, reading: "Reading") -> "Position":
        read_up_to, swept_at = reading.read_up_to or self.read_up_to, reading.swept_at or self.swept_at
        if (
            reading.needs_person
            and swept_at
            and read_up_to
            and (proved := self.checked_at or self.covered_to)
        ):
            # Logging may have been skipping this project, with no error, since it was last read alone.
            read_up_to, swept_at = min(read_up_to, proved), min(swept_at, proved)
        covered_to = self.covered_to or reading.history_since or reading.read_up_to
        checked_at = reading.checked_at or self.checked_at
        return Position(self.watched_since, read_up_to, swept_at, covered_to, checked_at, self.sinks)


@dataclass(slots=True)
class Reading:
    """Entries, news of how far the sources have been read, or the reason why they could not be."""

    sources: Sequence[str]  # project ids, or a subscription's path
    entries: Sequence[bytes] = ()
    read_up_to: datetime | None = None  # every entry from before this time has now been handed over
    swept_at: datetime | None = None
    checked_at: datetime | None = None
    history_since: datetime | None = None  # set on a first reading, or one that fills a gap: where it began
    published: datetime | None = None  # of a Pub/Sub message
    acknowledge: Callable[[], None] | None = None  # called once the entries are stored
    error: str = ""  # the cause and its fix
    needs_person: bool = False  # the error will not pass by itself
    finished: bool = False  # a feed that reads only once has no more for these sources


class Feed(Protocol):
    sources: Sequence[str]
    every: timedelta | None  # the usual time between readings; None if it reads only once
    is_archive: bool  # it can be read from any time, so what was missed while `watch` was off is made up

    def start(self, positions: dict[str, Position], hand_over: Callable[[Reading], None]) -> None:
        """Reads on threads of its own from then on."""

    def close(self) -> None: ...


def date_of(headers: Mapping[str, str]) -> datetime | None:
    try:
        return parsedate_to_datetime(headers.get("Date", "")).replace(tzinfo=UTC)  # HTTP's are all in GMT
    except ValueError:
        return None
