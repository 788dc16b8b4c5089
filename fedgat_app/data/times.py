"""One time, from text and back. Only the standard library: the coordinator uses this too."""

import math
import re
from datetime import UTC, datetime, timedelta

from fedgat_app.errors import FedGATError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The end of the year 9999 stands for "never" in many databases. As a float it rounds up to 10000.
LATEST = datetime.max.replace(tzinfo=UTC) - EPOCH
DATE_ORDERS = ("day-first", "month-first", "year-first")
# Splits a date from its time of day. Both Python and Arrow (RE2) read it.
DAY_AND_CLOCK = r"(?s)^(?P<day>.*?)(?:(?:[Tt_:]|[\s,]+(?:at )?)(?P<clock>\d\d?:\d\d.*))?$"

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAY = re.compile(r"^(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?\b")
_CLOCK = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?:(?P<am_pm>[ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?"
    r"\s*(?:(?P<zone_sign>[+-])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?"
)


def day_seconds(text: str, order: str | None) -> float:
    """Seconds from 1970 to the start of a date, or NaN if it is none.

    `order` settles dates such as 03/04/2026; with None they are not dates.
    """
    text = _WEEKDAY.sub("", text.lower())
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)
    if re.fullmatch(r"(19|20)[0-9]{6}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    parts = re.findall(r"[0-9]+|[a-z]+|[^\s,./-]", text)
    if len(parts) != 3:
        return math.nan
    if len(parts[0]) == 4 and parts[0].isdigit():
        year, month, day = parts
    elif parts[0].isalpha():
        month, day, year = parts
    elif order == "year-first":
        year, month, day = parts
    elif parts[1].isalpha() or order == "day-first":
        day, month, year = parts
    elif order == "month-first":
        month, day, year = parts
    else:
        return math.nan
    if month.isalpha() and len(month) >= 3:
        month = _month_number(month)
    if len(year) == 2:
        year = ("20" if year < "69" else "19") + year  # the POSIX rule
    if len(year) != 4 or len(month) > 2 or len(day) > 2:
        return math.nan
    try:
        return datetime(int(year), int(month), int(day), tzinfo=UTC).timestamp()
    except ValueError:
        return math.nan


def _month_number(prefix: str) -> str:
    """The number, as text, of the month whose name starts so; "" if there is none."""
    for number, name in enumerate(_MONTHS.split(), 1):
        if name.startswith(prefix):
            return str(number)
    return ""


def clock_microseconds(text: str) -> float:
    """Microseconds from midnight UTC to a time of day, or NaN if it is none."""
    if not text:
        return 0.0
    match = _CLOCK.fullmatch(text.lower())
    if not match:
        return math.nan
    hour, minute, am_pm = int(match["hour"]), int(match["minute"]), match["am_pm"]
    second = float((match["second"] or "0").replace(",", "."))
    if hour > (12 if am_pm else 23) or minute > 59 or second >= 61:
        return math.nan
    if am_pm == "a":
        hour = hour % 12
    elif am_pm == "p":
        hour = hour % 12 + 12
    if match["zone_sign"]:
        offset = int(match["zone_hours"]) * 60 + int(match["zone_minutes"] or 0)
        minute += -offset if match["zone_sign"] == "+" else offset
    return (hour * 60 + minute) * 60e6 + round(second * 1e6)


def pattern_seconds(text: str, pattern: str) -> float:
    """Seconds from 1970 to a time written in a `strptime` pattern, or NaN if it is not."""
    try:
        moment = datetime.strptime(text, pattern)
    except (ValueError, re.error):
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def parse_time(text: str, clock: str | None, time_unit: float) -> float:
    """A time that a user typed, on the scale of a ledger with this `clock` and `time_unit`."""
    text = text.strip()
    if clock is None:
        raise FedGATError(f"The time {text!r} cannot be used: site.toml names no `time` column.")
    if clock == "date":
        parts = re.match(DAY_AND_CLOCK, text)
        assert parts  # the pattern takes any text
        micros = day_seconds(parts["day"], None) * 1e6 + clock_microseconds(parts["clock"])
        if math.isnan(micros):
            raise FedGATError(
                f"{text!r} is not a clear date. Write it as 2026-03-31 or 2026-03-31T14:30."
            )
        return micros / 1e6
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise FedGATError(f"{text!r} is not a number, as the times in this ledger are.")
    return value * time_unit


def format_time(value: float, clock: str | None, time_unit: float) -> str:
    """A ledger's time as text that `parse_time` reads back. A blank time gives ""."""
    if clock is None or math.isnan(value):
        return ""
    if math.isinf(value):
        return str(value)
    if clock == "date":
        moment = (EPOCH + min(timedelta(seconds=float(value)), LATEST)).replace(tzinfo=None)
        return moment.isoformat(sep=" ").removesuffix(" 00:00:00")
    number = float(value / time_unit)
    short = f"{number:.15g}"  # hides the rounding error of scaling by the unit
    return short if float(short) * time_unit == value else repr(number)
