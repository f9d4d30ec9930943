"""Whether maintenance may take most of a group away at once."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from itertools import accumulate

from pipeline.core.model.alerts import Member

Window = tuple[datetime, datetime]


class OpenWindows:
    """How many windows are open at each moment. One that opens as another closes does not overlap it."""

    def __init__(self, windows: Iterable[Window]) -> None:
        changes: Counter[datetime] = Counter()
        for start, end in windows:
            if start < end:
                changes[start] += 1
                changes[end] -= 1
        self._times = sorted(changes)
        self._counts = list(accumulate(changes[time] for time in self._times))  # from each time to the next

    @property
    def most(self) -> int:
        return max(self._counts, default=0)

    def most_during(self, window: Window) -> int:
        """`window` is one of those that were counted."""
        start, end = window
        return max(self._counts[bisect_right(self._times, start) - 1 : bisect_left(self._times, end)])

    def first_reaching(self, count: int) -> datetime | None:
        return next((time for time, n in zip(self._times, self._counts, strict=True) if n >= count), None)


def standing_windows(members: Iterable[Member]) -> list[Window]:
    notices = (member.notice for member in members if member.notice and not member.over)
    return [(each.window_start, each.window_end) for each in notices if each.window_start and each.window_end]


def most_at_once(windows: Iterable[Window]) -> int:
    return OpenWindows(windows).most


def overlaps_most(at_once: int, group_size: int | None) -> bool:
    """Nothing is claimed of a group whose size is not known."""
    return bool(group_size and at_once >= 2 and 2 * at_once > group_size)
