"""Gathers how `watch` itself is doing: for the watchdog, the heartbeat, /healthz and `status`."""

from datetime import datetime, timedelta
from typing import NamedTuple

from pipeline.core.alerts.watchdog import Checkup, Problem, Trouble
from pipeline.core.config.schema import Config
from pipeline.core.deliver.health import DeliveryHealth
from pipeline.core.model.fleet import Fleet
from pipeline.core.text import first_few, one_line
from pipeline.core.times import format_duration, format_time

_MAX_SKEW = timedelta(seconds=60)
_CLOCK = "this machine's clock"
_MAX_SENTENCES = 5


class Health(NamedTuple):
    checkups: list[Checkup]
    blocked: str  # why a page might not get through, if so
    problems: tuple[str, ...]  # in sentences


ALL_WELL = Health([], "", ())


def is_all_well(source: Checkup, fleet: Fleet, delivery: DeliveryHealth, skew: timedelta | None) -> bool:
    """As it is in nearly every round."""
    return not (source.problems or any(delivery) or fleet.unreadable() or _is_wrong(skew))


def health_of(
    source: Checkup,
    fleet: Fleet,
    delivery: DeliveryHealth,
    skew: timedelta | None,
    config: Config,
    now: datetime,
) -> Health:
    unlisted = tuple(Problem(name, each.since, each.reason) for name, each in fleet.unreadable().items())
    listed = tuple(each.project for each in fleet.listings())
    broken = tuple(
        Problem(name, each.since, each.reason, urgent=True) for name, each in delivery.broken.items()
    )
    wrong_clock = _wrong_clock(skew, now)
    routing = ",".join(config.receivers)
    checkups = [
        Checkup(Trouble.SOURCE, source.problems, source.working, routing=routing),
        Checkup(Trouble.FLEET, unlisted, (*listed, "--inventory"), fleet.has_tried_all(), routing),
        Checkup(Trouble.RECEIVER, broken, tuple(config.receivers), routing=routing),
        Checkup(Trouble.CLOCK, wrong_clock, (_CLOCK,) if skew is not None else (), skew is not None, routing),
    ]
    unread = source.problems and f"not reading {first_few([each.name for each in source.problems], 3)}"
    problems = [
        *(f"The VMs of {each.name} cannot be listed: {each.detail}" for each in unlisted[:_MAX_SENTENCES]),
        *(f"{each.name} has been failing since {format_time(each.since)}: {each.detail}" for each in broken),
        *(f"The clock of the machine that runs `watch`: {each.detail}" for each in wrong_clock),
        *([f"Nobody may have been told: {delivery.blocked}."] if delivery.blocked else []),
    ]
    return Health(checkups, unread or delivery.blocked, tuple(map(one_line, problems)))


def _is_wrong(skew: timedelta | None) -> bool:
    return skew is not None and abs(skew) >= _MAX_SKEW


def _wrong_clock(skew: timedelta | None, now: datetime) -> tuple[Problem, ...]:
    if not (skew and _is_wrong(skew)):
        return ()
    # In whole tens of seconds, so that the text does not change with each reply.
    by, way = (
        format_duration(round(abs(skew).total_seconds(), -1)),
        "ahead of" if skew > timedelta() else "behind",
    )
    return (
        Problem(_CLOCK, now, f"it is {by} {way} Google's. Check its time service: timedatectl", urgent=True),
    )
