"""The tokens that a category, list, text or date gives: for one value, and for a whole column.

The two forms of a rule stand side by side here, and a property test checks that they agree.
"""

import unicodedata
from datetime import datetime, timedelta
from functools import lru_cache, partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_sgd.data import arrow
from stream_sgd.data.cells.dates import to_moment
from stream_sgd.data.column import Column
from stream_sgd.data.feature_settings import Kind
from stream_sgd.data.values import is_missing, narrow, to_category, to_items
from stream_sgd.jit.compile import compiled
from stream_sgd.jit.types import Bounds, Bytes, Flags, Floats, Integers
from stream_sgd.model.encoding import tokenizer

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
    spans: Integers | None = None  # If None, each row has one.


def parts_of(kind: Kind | None) -> list[str]:
    """What follows a column's name in the names of its tokens, for each of its fields."""
    if kind == "datetime":
        return [f".{part}=" for part in CALENDAR]
    return [":" if kind == "text" else "="]


def moments_of_column(column: arrow.Array) -> arrow.Array:
    """A column as the local times that it shows."""
    if pa.types.is_timestamp(column.type):
        return pc.local_timestamp(column) if column.type.tz else column
    hours = arrow.map_to_floats(column, _hours)
    seconds = arrow.from_numpy(np.nan_to_num(hours).astype(np.int64) * 3600).cast(pa.timestamp("s"))
    return arrow.blank_out(seconds, arrow.from_numpy(np.isnan(hours)))


def tokens_of_value(column: Column, value: Any) -> tuple[list[bytes], ...]:
    """A value's cells, for each field of its kind."""
    if column.kind == "categorical":
        name = value if isinstance(value, str) else to_category(value)
        return _category_cells(name, column.spelling == "exact")
    if column.kind == "datetime":
        return _calendar_cells(_hours(value))
    if column.kind == "tags":
        return ([item.encode(errors="replace") for item in _items(value)],)
    prose = unicodedata.normalize("NFKC", _prose(value)).encode(errors="replace")
    cell = np.frombuffer(bytearray(prose), np.uint8), np.array([0, len(prose)], np.int32)
    text, bounds, _ = tokenizer.split(*cell)
    joined, ends = text.tobytes(), bounds.tolist()
    return ([joined[start:stop] for start, stop in pairwise(ends)],)


def tokens_of_column(kind: Kind | None, column: arrow.Array, is_exact: bool) -> list[Strings]:
    """A column's cells, for each field of its kind."""
    if kind == "tags":
        texts, codes = arrow.distinct(_as_strings(column, to_category))
        lists = list(map(_items, texts))
        bounds = arrow.from_numpy(np.cumsum([0, *map(len, lists)]).astype(np.int32))
        items = pa.ListArray.from_arrays(bounds, arrow.from_strings(chain.from_iterable(lists)))
        rows = items.take(arrow.from_numpy(codes))
        return [Strings(*arrow.to_bytes(rows.flatten()), arrow.to_integers(rows.offsets))]
    if kind == "datetime":
        return _calendar_columns(column)
    if kind == "text":
        column = pc.utf8_trim_whitespace(_as_strings(column, _prose))
        if arrow.to_bytes(column)[0].max(initial=0) > _DELETE:
            column = pc.utf8_normalize(column, "NFKC")
        return [Strings(*tokenizer.split(*arrow.to_bytes(column)))]
    column, suspects = _as_strings(column, to_category), np.empty(len(column), np.bool_)
    if _mark_untidy(*arrow.to_bytes(column), suspects):
        to_categories = partial(arrow.map_to_strings, rule=partial(_category, is_exact=is_exact))
        column = arrow.apply_where(column, suspects, to_categories)
    return [Strings(*arrow.to_bytes(column))]


def _as_strings(column: arrow.Array, rule: Any) -> arrow.Array:
    """A column of strings, with "" for null. `rule` spells values of other types."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return arrow.without_nulls(column.cast(pa.string()))
    return arrow.map_to_strings(column, rule)


@compiled
def _mark_untidy(text: Bytes, bounds: Bounds, suspects: Flags) -> int:
    """Mark and count the cells that `to_category` might change."""
    is_plain, count = True, 0
    for at in range(len(text)):
        is_plain &= (text[at] > _SPACE) & (text[at] <= _DELETE) & (text[at] != _POINT)
    if is_plain:
        return 0
    for cell in range(len(suspects)):
        value = text[bounds[cell] : bounds[cell + 1]]
        highest, last = np.uint8(0), len(value) - 1
        for byte in value:
            highest |= byte
        while last > 0 and value[last] == _ZERO:
            last -= 1
        suspects[cell] = len(value) > 0 and (
            highest > _DELETE or min(value[0], value[-1]) <= _SPACE or value[last] == _POINT
        )
        count += suspects[cell]
    return count


def _category(text: str, is_exact: bool) -> str:
    return to_category(text if is_exact else narrow(text))


@lru_cache(maxsize=1 << 12)
def _category_cells(text: str, is_exact: bool) -> tuple[list[bytes]]:
    return ([_category(text, is_exact).encode(errors="replace")],)


def _items(value: Any) -> list[str]:
    return [""] if is_missing(value) else list(map(narrow, to_items(value)))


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
    is_null = arrow.to_flags(moments.is_null())
    hours = np.where(is_null, np.nan, arrow.to_integers(moments) // per_hour)
    parts = zip(CALENDAR.values(), map(arrow.from_numpy, _calendar(hours)), strict=True)
    columns = (arrow.from_strings(["", *names]).take(places) for names, places in parts)
    return [Strings(*arrow.to_bytes(cells)) for cells in columns]
