"""Times and durations, as people type them and as they read them."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import product
from zoneinfo import ZoneInfo, available_timezones

from dateutil import parser, tz
from dateutil.relativedelta import relativedelta

from pipeline.core.errors import InputError

_UNIT_SECONDS = {
    name: seconds
    for names, seconds in (
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86_400),
        ("w week weeks", 604_800),
    )
    for name in names.split()
}
_PART = rf"(\d{{1,12}}(?:\.\d+)?) ?({'|'.join(_UNIT_SECONDS)})(?![a-z])"
_DURATION = re.compile(rf"(?:{_PART},? ?(?:and )?)+")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST = timedelta(days=36_500)

# CST, IST, BST and the like are left out: each is in everyday use for zones that are hours apart.
_ZONE_HOURS = {
    **{"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CDT": -5, "EST": -5, "EDT": -4},
    **{"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    **{"SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
_ZONE_NAME = re.compile(r" ([A-Za-z]+(?:/[A-Za-z][\w+-]*){1,2})$")
_DAYS_FROM_TODAY = {"YESTERDAY": -1, "TODAY": 0, "TOMORROW": 1}
_DAY_WORD = re.compile(rf"\b({'|'.join(_DAYS_FROM_TODAY)})\b,?")
_DEFAULTS = (datetime(2008, 8, 1, tzinfo=UTC), datetime(2012, 2, 2, 1, tzinfo=UTC))
_WEEKDAY = re.compile(r"\b(MON|TUE|WED|THU|FRI|SAT|SUN)")


def parse_duration(text: str) -> timedelta:
    """Such as 90s, 1h30m or 2 hours. A bare number is refused, since its unit would be a guess."""
    words = " ".join(text.lower().split())
    if not _DURATION.fullmatch(words):
        raise InputError(f"{text!r} is not a duration such as 90s, 5m, 1h30m or 7d")
    seconds = sum(float(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(_PART, words))
    if seconds > _LONGEST.total_seconds():
        raise InputError(f"{text!r} is longer than 100 years")
    return timedelta(seconds=seconds)


def time_zone(name: str) -> ZoneInfo:
    """By its name in the tz database, in any letter case."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        if known := next((each for each in available_timezones() if each.lower() == name.lower()), None):
            return ZoneInfo(known)
    raise InputError(f"there is no time zone called {name!r:.60}; give one such as Europe/Amsterdam")


def parse_time(text: str, now: datetime, zone: tzinfo = UTC, after: datetime | None = None) -> datetime:
    """A time in UTC. `zone` is that of a text that names none, and a duration means that long ago.

    A weekday is the latest one, or with `after`, the first from that time on.
    """
    return parse_span(text, now, zone, after)[0]


def parse_span(
    text: str, now: datetime, zone: tzinfo = UTC, after: datetime | None = None
) -> tuple[datetime, datetime]:
    """The first and last instant that a text names. They differ for a whole day or month."""
    words, length = " ".join(text.split()), relativedelta()
    ago = words.lower().removesuffix("ago").removeprefix("-").strip()
    try:
        if words.lower() == "now":
            time = now
        elif _DURATION.fullmatch(ago):
            time = now - parse_duration(ago)
        elif re.fullmatch(r"\d{10}(\.\d+)?|\d{13}", words):  # Unix time, in seconds or milliseconds
            time = datetime.fromtimestamp(float(words) / (1000 if words[10:].isdigit() else 1), UTC)
        else:
            time, length = _on_calendar(words, now, zone, after)
        if not 1900 < time.year < 9000:
            raise ValueError(time)
        last = time + length - timedelta.resolution if length else time
        return time.astimezone(UTC), last.astimezone(UTC)
    except (ValueError, ArithmeticError):
        raise InputError(
            f"{text!r} is not a time such as '2026-12-24 03:12', 'yesterday 15:00 +01:00' or '2h ago'"
        ) from None


def period_of(time: datetime, length: timedelta) -> tuple[datetime, datetime]:
    """The start and end of the period that holds `time`, counting from 1970 as Beam's fixed windows do."""
    start = time - (time - _EPOCH) % length
    return start, start + length


def local_period_of(time: datetime, length: timedelta, zone: tzinfo) -> tuple[datetime, datetime]:
    """Like `period_of`, by the zone's wall clock, so that a day starts at its midnight."""
    start, end = period_of(time.astimezone(zone).replace(tzinfo=UTC), length)
    return start.replace(tzinfo=zone).astimezone(UTC), end.replace(tzinfo=zone).astimezone(UTC)


def format_time(time: datetime, zone: tzinfo = UTC) -> str:
    return f"{time.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def format_duration(seconds: float) -> str:
    """The two largest units, such as 2 min 10 s or 3 d 4 h."""
    left = round(seconds)
    parts: list[tuple[int, str]] = []
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count:,} {unit}" for count, unit in parts[:2] if count) or "0 s"


def _on_calendar(
    text: str, now: datetime, place: tzinfo, after: datetime | None
) -> tuple[datetime, relativedelta]:
    words = text.upper()
    if named := _ZONE_NAME.search(text):
        words, place = words[: named.start()], time_zone(named[1])
    # dateutil reads UTC+2 as POSIX does, two hours behind. People mean two hours ahead.
    words = re.sub(r"(?:UTC|GMT) ?(?=[+-]\d)", "", words)
    day_word = _DAY_WORD.search(words)
    words = _DAY_WORD.sub("", words).strip()
    whole_day = bool(day_word) and not re.search(r"(?<![-+:\d])\d", words)  # no digit but an offset's
    if whole_day:
        words = f"00:00 {words}"
    if re.fullmatch(r"\d{1,7}|\d{1,2}\.\d{1,2}", words):
        raise ValueError(words)

    # What two different defaults agree on is what the text says.
    time, other = (_read(text, words, default, place) for default in _DEFAULTS)
    length = relativedelta()
    if whole_day or time.hour != other.hour:
        whole_month = time.month == other.month and time.day != other.day
        length = relativedelta(months=1) if whole_month else relativedelta(days=1)
    if time.month != other.month:
        weekday = not day_word and _WEEKDAY.search(words)
        base = after if weekday and after else now
        midnight = base.astimezone(time.tzinfo).replace(hour=0, minute=0, second=0, microsecond=0)
        # dateutil reads a weekday forward from the default, so starting six days back finds the latest one.
        days = _DAYS_FROM_TODAY[day_word[1]] if day_word else -6 if weekday and not after else 0
        time = _read(text, words, midnight + timedelta(days=days), place)
        if weekday and after and time < after:
            time += timedelta(days=7)
    elif day_word:
        raise ValueError(words)
    elif time.year != other.year:
        time = min((time.replace(year=now.year + n) for n in (-1, 0, 1)), key=lambda near: abs(near - now))
    if tz.datetime_ambiguous(time) or not tz.datetime_exists(time):
        raise InputError(f"{text!r} is ambiguous, as the clocks change then; give an offset such as +01:00")
    return time, length


def _read(text: str, words: str, default: datetime, place: tzinfo) -> datetime:
    def zone(name: str | None, offset: int | None) -> tzinfo:
        if offset is not None:
            return tz.tzoffset(None, offset)
        if name is None:
            return place
        if name not in _ZONE_HOURS:
            raise InputError(f"{text!r}: the time zone {name} is ambiguous; give an offset such as +05:30")
        return tz.tzoffset(None, _ZONE_HOURS[name] * 3600)

    year_leads = re.search(r"(?<![\d.:])\d{4}([-/.]\d\d?[-/.]\d)|^\d{8}|^\d{4} \d", words)
    orders = [(False, True)] if year_leads else product((False, True), repeat=2)
    readings = set()
    for day_first, year_first in orders:
        try:
            readings.add(
                parser.parse(words, default=default, dayfirst=day_first, yearfirst=year_first, tzinfos=zone)
            )
        except parser.ParserError:
            continue
    if len(readings) > 1:
        raise InputError(f"{text!r} is ambiguous; write the date as YYYY-MM-DD")
    if not readings:
        raise ValueError(words)
    return readings.pop()
