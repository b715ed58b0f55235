"""What each kind of column that is not a number gives the vocabulary, from a value or a column.

The two forms of a rule stand side by side here, and a property test holds them to the same bits.
"""

import unicodedata
from datetime import date, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_sgd import arrow
from stream_sgd.compiled import compiled
from stream_sgd.features import Kind
from stream_sgd.model import words
from stream_sgd.values import (
    Bounds,
    Bytes,
    Floats,
    Integers,
    Text,
    is_iso_date,
    is_missing,
    to_category,
    to_moment,
    to_number,
)

CALENDAR = {
    "hour": [str(hour) for hour in range(24)],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
}
EPOCH, HOUR = datetime(1970, 1, 1), timedelta(hours=1)

_SPACE, _DELETE, _POINT, _ZERO = ord(" "), 0x7F, ord("."), ord("0")


class Strings(NamedTuple):
    """One field's cells for some rows: row i has those from spans[i] to spans[i + 1]."""

    text: Bytes
    bounds: Bounds | Integers
    spans: Integers


def parts_of(kind: Kind) -> list[str]:
    """What follows a column's name in the names of its marks, for each of its fields."""
    if kind == "datetime":
        return [f".{part}=" for part in CALENDAR]
    return [":" if kind == "text" else "="]


def kind_of_value(value: Any) -> Kind:
    if isinstance(value, Number | np.bool_):
        return "numeric"
    if isinstance(value, Text):
        return "text"
    is_date = (
        is_iso_date(value) if isinstance(value, str) else isinstance(value, date | np.datetime64)
    )
    return "datetime" if is_date else "categorical"


def numbers_of_column(column: arrow.Array) -> arrow.Array:
    """A column as floats, with null or NaN where it is missing."""
    if column.type == pa.float64():
        return column
    return arrow.from_numpy(arrow.map_to_floats(column, to_number))


def moments_of_column(column: arrow.Array) -> arrow.Array:
    """A column as the local times that it shows."""
    if pa.types.is_timestamp(column.type):
        return pc.local_timestamp(column) if column.type.tz else column
    hours = arrow.map_to_floats(column, _hours)
    seconds = arrow.from_numpy(np.nan_to_num(hours).astype(np.int64) * 3600).cast(pa.timestamp("s"))
    return arrow.blank_out(seconds, arrow.from_numpy(np.isnan(hours)))


def cells_of_value(kind: Kind, value: Any) -> tuple[list[bytes], ...]:
    """A value's cells, for each field of its kind."""
    if kind == "categorical":
        return _category_cells(value if type(value) is str else to_category(value))
    if kind == "datetime":
        return _calendar_cells(_hours(value))
    prose = unicodedata.normalize("NFKC", _prose(value)).encode(errors="replace")
    text, bounds, _ = words.split(
        np.frombuffer(bytearray(prose), np.uint8), np.array([0, len(prose)], np.int32)
    )
    joined, ends = text.tobytes(), bounds.tolist()
    return ([joined[start:stop] for start, stop in pairwise(ends)],)


def cells_of_column(kind: Kind, column: arrow.Array) -> list[Strings]:
    """A column's cells, for each field of its kind."""
    if kind == "datetime":
        return _calendar_columns(column)
    if kind == "text":
        column = _as_strings(column, _prose)
        column = pc.utf8_trim_whitespace(column)
        if arrow.to_bytes(column)[0].max(initial=0) > _DELETE:
            column = pc.utf8_normalize(column, "NFKC")
        return [Strings(*words.split(*arrow.to_bytes(column)))]
    text, bounds = arrow.to_bytes(column := _as_strings(column, to_category))
    if not _are_plain(text, bounds):
        text, bounds = arrow.to_bytes(arrow.map_to_strings(column, to_category))
    return [Strings(text, bounds, np.arange(len(column) + 1))]


def _as_strings(column: arrow.Array, rule: Any) -> arrow.Array:
    """A column of strings, with "" for null. `rule` spells values of other types."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        column = column if pa.types.is_string(column.type) else column.cast(pa.string())
        return pc.fill_null(column, arrow.text("")) if column.null_count else column
    return arrow.map_to_strings(column, rule)


@compiled()
def _are_plain(text: Bytes, bounds: Bounds) -> bool:
    """Whether `to_category` is sure to leave every cell as it is."""
    highest = np.uint8(0)
    for at in range(len(text)):
        highest = np.uint8(highest | text[at])
    for cell in range(len(bounds) - 1):
        start, last = bounds[cell], bounds[cell + 1] - 1
        if start <= last and (text[start] <= _SPACE or text[last] <= _SPACE):
            return False
        while start < last and text[last] == _ZERO:
            last -= 1
        if start < last and text[last] == _POINT:
            return False
    return bool(highest <= _DELETE)


@lru_cache(maxsize=1 << 12)
def _category_cells(text: str) -> tuple[list[bytes]]:
    return ([to_category(text).encode(errors="replace")],)


def _prose(value: Any) -> str:
    return "" if is_missing(value) else str(value).strip()


def _hours(value: Any) -> float:
    """Whole hours from 1970 to the local time that a value shows; NaN if it is missing."""
    moment = to_moment(value)
    return np.nan if moment is None else (moment - EPOCH) // HOUR


def _calendar(hours: Floats) -> list[Integers]:
    """Each moment's place in each list of CALENDAR, from 1; 0 if it is missing."""
    known = ~np.isnan(hours)
    whole = np.where(known, hours, 0).astype(np.int64)
    months = (whole // 24).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    places = whole % 24, (whole // 24 + EPOCH.weekday()) % 7, months % 12
    return [(place + 1) * known for place in places]


@lru_cache(maxsize=1 << 14)
def _calendar_cells(hours: float) -> tuple[list[bytes], ...]:
    pairs = zip(CALENDAR.values(), _calendar(np.array([hours])), strict=True)
    return tuple([["", *names][place[0]].encode()] for names, place in pairs)


def _calendar_columns(column: arrow.Array) -> list[Strings]:
    moments = moments_of_column(column)
    per_hour = np.timedelta64(1, "h") // np.timedelta64(1, moments.type.unit)
    hours = np.where(
        arrow.to_flags(moments.is_null()), np.nan, arrow.to_integers(moments) // per_hour
    )
    spans = np.arange(len(column) + 1)
    return [
        Strings(
            *arrow.to_bytes(arrow.from_strings(["", *names]).take(arrow.from_numpy(place))), spans
        )
        for names, place in zip(CALENDAR.values(), _calendar(hours), strict=True)
    ]
