from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.core.errors import InputError
from pipeline.core.times import format_duration, parse_duration, parse_span, parse_time

NOW = datetime(2027, 1, 2, 1, 30, tzinfo=UTC)  # a Saturday


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("2026-12-24T03:12:07.123456789Z", "2026-12-24 03:12:07.123456"),
        ("2026-01-02t03:12:00z", "2026-01-02 03:12"),
        (" 2026-12-24  03:12 ", "2026-12-24 03:12"),
        ("2026/01/02", "2026-01-02"),
        ("03:12 2026-01-02", "2026-01-02 03:12"),
        ("20260102T031200Z", "2026-01-02 03:12"),
        ("2026-11", "2026-11-01"),
        ("24 Dec 2026 3:12pm", "2026-12-24 15:12"),
        ("December 4th, 2026 at 3 am", "2026-12-04 03:00"),
        ("Thu, 24 Dec 2026 03:12:00 GMT", "2026-12-24 03:12"),
        ("24 dec 03:12", "2026-12-24 03:12"),
        ("5 Jan", "2027-01-05"),
        ("24/12/2026 03:12", "2026-12-24 03:12"),
        ("12/24/2026", "2026-12-24"),
        ("24.12.2026 03:12", "2026-12-24 03:12"),
        ("2026-12-24 03:12 +05:30", "2026-12-23 21:42"),
        ("2026-12-24 03:12 UTC+2", "2026-12-24 01:12"),
        ("2026-12-24 03:12 pst", "2026-12-24 11:12"),
        ("2026-07-01 12:00 Europe/Berlin", "2026-07-01 10:00"),
        ("2026-12-24 03:12 Etc/GMT+9", "2026-12-24 12:12"),
        ("2026-12-24 03:12 etc/gmt-9", "2026-12-23 18:12"),
        ("2026-12-24 03:12 america/port-au-prince", "2026-12-24 08:12"),
        ("2h ago", "2027-01-01 23:30"),
        ("30D", "2026-12-03 01:30"),
        ("now", "2027-01-02 01:30"),
        ("00:45", "2027-01-02 00:45"),
        ("yesterday", "2027-01-01"),
        ("Yesterday 03:00", "2027-01-01 03:00"),
        ("3pm yesterday", "2027-01-01 15:00"),
        ("yesterday 15:00 PST", "2026-12-31 23:00"),  # it is still 1 January there
        ("thursday 09:00", "2026-12-31 09:00"),
        ("1798081920", "2026-12-24 03:12"),
        ("1798081920000", "2026-12-24 03:12"),
    ],
)
def test_time(text, utc):
    time = parse_time(text, NOW)
    assert (time, time.tzinfo) == (datetime.fromisoformat(utc).replace(tzinfo=UTC), UTC)


@pytest.mark.parametrize(
    "text",
    [
        "01/02/2026",
        "1.2.2026 03:00",
        "24/12/26",
        "3/4 10:00",
        "03:12 IST",
        "2026-12-24 03:12 cst",
        "2026-10-25 02:30 Europe/Berlin",
    ],
)
def test_ambiguous_time_is_refused(text):
    with pytest.raises(InputError, match="ambiguous"):
        parse_time(text, NOW)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "30",
        "soon",
        "2026-02-30",
        "25:00",
        "yesterday 2026-12-24",
        "03:00 +99:00",
        "3 months ago",
        "0001-01-01",
    ],
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(InputError, match="is not a time"):
        parse_time(text, NOW)


@given(
    st.lists(st.sampled_from([*"0129:-/+. TZ", "12", "2026", "dec", "pm", "ago", "h", "today"])).map("".join)
)
def test_any_text_is_a_time_or_a_clear_error(text):
    try:
        assert parse_time(text, NOW).tzinfo is UTC
    except InputError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("5M", 300),
        ("1h30m", 5400),
        ("7d", 604_800),
        (" 2 Hours", 7200),
        ("1.5h", 5400),
        ("0s", 0),
        ("1 hour, 5 min", 3900),
    ],
)
def test_duration(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "30", "h", "-5m", "5ms", "1 month", "1h30", "999999999999d"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(InputError):
        parse_duration(text)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0 s"), (59.6, "1 min"), (130, "2 min 10 s"), (3605, "1 h"), (273_700, "3 d 4 h")],
)
def test_format_duration(seconds, text):
    assert format_duration(seconds) == text


@pytest.mark.parametrize(
    ("text", "first", "hours"),
    [
        ("2026-12-20", "2026-12-20", 24),
        ("20 Dec", "2026-12-20", 24),
        ("sunday", "2026-12-27", 24),
        ("Yesterday", "2027-01-01", 24),
        ("yesterday +05:30", "2026-12-31 18:30", 24),
        ("2026-10-25 Europe/Berlin", "2026-10-24 22:00", 25),
        ("2026-11", "2026-11-01", 30 * 24),
        ("Feb 2026", "2026-02-01", 28 * 24),
        ("2026-12-20 00:00", "2026-12-20", 0),
        ("yesterday 3pm", "2027-01-01 15:00", 0),
        ("yesterday 00:00 +01:00", "2026-12-31 23:00", 0),
        ("1d", "2027-01-01 01:30", 0),
    ],
)
def test_a_day_or_month_with_no_time_is_all_of_it(text, first, hours):
    start = datetime.fromisoformat(first).replace(tzinfo=UTC)
    length = timedelta(hours=hours, microseconds=-1) if hours else timedelta()
    assert parse_span(text, NOW) == (start, start + length)


@pytest.mark.parametrize(("text", "day"), [("saturday 02:00", 2), ("saturday 01:00", 9), ("friday 09:00", 8)])
def test_the_coming_weekday(text, day):
    assert parse_time(text, NOW, after=NOW).day == day
