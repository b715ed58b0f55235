"""Times as people and machines write them. Each is kept as shown, whatever zone follows it."""

import math
import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_sgd.data import arrow
from stream_sgd.data.cells import floats
from stream_sgd.data.values import MISSING_NUMBERS, ZONE_PATTERN, is_missing, is_plain, narrow
from stream_sgd.errors import quoted
from stream_sgd.jit.types import Floats

MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>[0-9]{4}|[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    r"(?P<b>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?:(?P=mark) ?|[.,] )(?P<c>[0-9]{4}|[0-9]{1,2})"
    r"(?:(?:T|,? +)(?P<hour>[0-9]{1,2})[:.](?P<minute>[0-9]{2})"
    r"(?:[:.](?P<second>[0-9]{2})(?:[.,][0-9]+)?)?(?: ?(?P<half>[ap])m)?" + ZONE_PATTERN + ")?",
    re.IGNORECASE,
)
_PARTS = (
    r"^(?P<day>[^:]*[ T])(?P<clock>[0-9]{1,2}:[0-9]{2})"
    r"(?::(?P<second>[0-5][0-9])(?:[.,][0-9]+)?)?(?P<rest>[^.,:0-9].*|)$"
)
_EPOCH, _SECOND = datetime(1970, 1, 1), timedelta(seconds=1)
_FIRST_MOMENT = (datetime.min - _EPOCH) // timedelta(microseconds=1)
MOMENTS = pa.timestamp("us")

CLOCK = re.compile(r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[ap]m)?", re.IGNORECASE)
_COMPACT = re.compile(r"((?:19|20)[0-9]{6})([0-9]{4}|[0-9]{6})?(?:\.0+)?")  # As 202501311200.
_NO_DATE = "0000-00-00"  # MySQL's.
# A spreadsheet counts days from the last but one of 1899. These are the years 1927 to 2173.
SERIAL_DAYS, SERIAL_OF_1970, DAY = (10_000, 100_000), 25_569, 86_400
UNIX_SECONDS = 1e8, 1e11  # From 1973. Each further three digits are a finer unit.


def read(text: str, day_first: bool) -> datetime | None:
    """`text` as a datetime, or None if it is no date. `day_first` says how to read 01/02/2025."""
    if not (match := _DATE.fullmatch(narrow(text))):
        return None
    a, b, c = (match[part].lower() for part in "abc")
    if a.isalpha():
        month, day, year = a, b, c
    elif len(a) == 4:
        year, month, day = a, b, c
    elif b.isalpha() or day_first or match["mark"] == ".":
        day, month, year = a, b, c
    else:
        month, day, year = a, b, c
    is_version = len(year) == 2 and match["mark"] != "/" and min(len(day), len(month)) < 2
    if len(year) == 1 or (month.isdigit() and (is_version or match["mark"] == " ")):
        return None
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    with suppress(ValueError):
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # POSIX's rule.
        number = _MONTH_NUMBERS.get(month) or int(month)
        return datetime(century + int(year), number, int(day), hour, minute, second)
    return None


def to_moment(value: Any) -> datetime | None:
    """A datetime column's value as local time, with any zone dropped. Raises ValueError if bad."""
    if isinstance(value, datetime) and not is_missing(value):
        return value.replace(tzinfo=None)
    text = narrow(str(value)).strip()
    if is_missing(value) or text.lower() in MISSING_NUMBERS or text.startswith(_NO_DATE):
        return None
    with suppress(ValueError):
        if compact := _COMPACT.fullmatch(text):
            return datetime.fromisoformat(f"{compact[1]}T{compact[2] or '00'}")
        if is_plain(number := text.replace(",", ".")):
            return _EPOCH + int(seconds_of_numbers(np.array([float(number)]))[0]) * _SECOND
        if CLOCK.fullmatch(text) and (moment := read(f"1970-01-01 {text}", day_first=False)):
            return moment
        return datetime.fromisoformat(text).replace(tzinfo=None)
    raise ValueError(f"{quoted(value)} is not a date such as 2025-01-31")


def seconds_of_numbers(values: Floats) -> Floats:
    """From 1970, by each number's size: a share of a day, a serial day or a Unix time. Else NaN."""
    scales = [10.0**digits for digits in (0, 3, 6, 9)]
    ranges = [(0, 1), SERIAL_DAYS, *((UNIX_SECONDS[0] * k, UNIX_SECONDS[1] * k) for k in scales)]
    days = np.round(values * DAY), np.round((values - SERIAL_OF_1970) * DAY)
    is_in = [(low <= values) & (values < high) for low, high in ranges]
    return np.select(is_in, [*days, *(np.floor(values / k) for k in scales)], np.nan)


def parse(column: arrow.Array, day_first: bool) -> tuple[arrow.Array, dict[int, str]]:
    """Trimmed strings as timestamps, to the second, and a message for each that is no date."""
    with suppress(pa.ArrowInvalid):
        moments = pc.ascii_rtrim(column, "Z").cast(MOMENTS)
        if arrow.to_integers(moments).min(initial=0) >= _FIRST_MOMENT:
            return pc.floor_temporal(moments, unit="second"), {}
    seconds = _by_size(column)
    if np.isnan(seconds).all():
        seconds = _by_parts(column, day_first)
    left = np.flatnonzero(np.isnan(seconds) & arrow.to_flags(column.is_valid()))
    one_by_one = partial(_seconds_of_any, day_first=day_first)
    seconds[left] = arrow.map_to_floats(column.take(arrow.from_numpy(left)), one_by_one)
    bad = np.flatnonzero(np.isinf(seconds))
    cells = zip(bad.tolist(), column.take(arrow.from_numpy(bad)).to_pylist(), strict=True)
    problems = {row: f"{quoted(text)} is not a date" for row, text in cells}
    is_known = np.isfinite(seconds)
    whole = arrow.from_numpy(np.where(is_known, seconds, 0).astype(np.int64))
    moments = whole.cast(pa.timestamp("s")).cast(MOMENTS)
    return arrow.blank_out(moments, arrow.from_numpy(~is_known)), problems


def _by_size(column: arrow.Array) -> Floats:
    """Seconds from 1970 for the cells that are plain numbers, but for those like 202501311200."""
    first = column.drop_null()[:1].to_pylist()
    found = floats.parse(arrow.without_nulls(column), ".") if first and is_plain(first[0]) else None
    if found is None:
        return np.full(len(column), np.nan)
    is_compact = arrow.to_flags(pc.match_substring_regex(column, f"^{_COMPACT.pattern}$"))
    return np.where(is_compact, np.nan, seconds_of_numbers(found[0]))


def _by_parts(column: arrow.Array, day_first: bool) -> Floats:
    """Seconds from 1970, or NaN. Days and clock times repeat, so each is parsed only once."""
    day, clock, second, rest = pc.extract_regex(column, _PARTS).flatten()
    time = pc.binary_join_element_wise(clock, rest, arrow.text(""))
    return (
        arrow.map_to_floats(day, lambda text: _seconds(f"{text}0:00", day_first))
        + arrow.map_to_floats(time, lambda text: _seconds(f"1970-01-01 {text}", day_first))
        + arrow.map_to_floats(second, lambda text: float(text or 0))
    )


@lru_cache(maxsize=1 << 14)
def _seconds(text: str, day_first: bool) -> float:
    return _since_1970(read(text, day_first))


def _seconds_of_any(text: str, day_first: bool) -> float:
    """Seconds from 1970; NaN if the value is missing, and infinity if it is no date."""
    try:
        return _since_1970(read(text, day_first) or to_moment(text))
    except ValueError:
        return math.inf


def _since_1970(moment: datetime | None) -> float:
    return (moment - _EPOCH) // _SECOND if moment else math.nan
