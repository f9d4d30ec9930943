"""For how long a maintenance notice stands, if Google says no more about it."""

from datetime import datetime, timedelta

from pipeline.core.config.schema import Timing
from pipeline.core.model.events import Notice

_OVERRUN = timedelta(hours=1)  # maintenance may run a little past its window


def stands_until(notice: Notice, announced_at: datetime, timing: Timing) -> datetime:
    last_known = notice.window_end or notice.window_start
    return last_known + _OVERRUN if last_known else announced_at + timing.give_up_after


def stands(notice: Notice, announced_at: datetime, time: datetime, timing: Timing) -> bool:
    return not notice.ended and time < stands_until(notice, announced_at, timing)
