"""Where the job's steps get the time."""

from datetime import UTC, datetime

from apache_beam.utils.timestamp import Timestamp


class JobClock:
    """The wall clock. `playback.StreamClock` replaces it, and reads the time from the element instead."""

    has_timers = True  # Beam's processing-time timers follow it

    def now(self, element_time: Timestamp) -> datetime:
        return datetime.now(UTC)


def as_datetime(timestamp: Timestamp) -> datetime:
    time: datetime = timestamp.to_utc_datetime(has_tz=True)
    return time
