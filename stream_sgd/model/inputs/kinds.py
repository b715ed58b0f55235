"""The kinds of Python's columns. A type settles one; strings are read as a file's would be.

But strings of whole numbers stay categories, since that is how a program asks for them.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from stream_sgd.data.cells import numbers
from stream_sgd.data.column import Column
from stream_sgd.data.feature_settings import FeatureSettings
from stream_sgd.data.infer import Evidence, kind_of_value
from stream_sgd.data.provisional import Tally, announce, settle
from stream_sgd.data.values import Category, Text, is_iso_date, is_missing, is_value, to_category
from stream_sgd.errors import UsageError


def new_column(
    name: str, values: Sequence[Any], features: FeatureSettings, is_sparse: bool
) -> tuple[Column, Tally | None]:
    """A column from its first values, none of them missing; and its tally if it is provisional."""
    given, first = features.kind_of(name), values[0]
    is_plain = isinstance(first, str) and not isinstance(first, Text | Category)
    if is_plain and not (given or is_sparse) and (texts := texts_of(values)):
        return _settled(name, Counter(texts)), Tally(len(texts))
    column = Column(name, kind=given or kind_of_value(first))
    if column.kind == "categorical":
        evidence = Evidence("", column, Counter(map(to_category, values)), numbers.Style())
        column = column._replace(spelling=evidence.spelling())
    if column.kind == "datetime" and is_plain:
        column = column._replace(day_first=_settled(name, Counter(texts_of(values))).day_first)
    return column, Tally(1) if is_plain and not (given or is_sparse) else None


def reviewed(column: Column, tally: Tally, values: Sequence[Any]) -> tuple[Column, Tally]:
    """A provisional column after some more values."""
    texts = texts_of(values)
    for _, counts in tally.reviews(texts):
        settled = _settled(column.name, counts)
        if settled.kind != column.kind or settled.kind in ("numeric", "datetime"):
            announce(column, settled, counts)
            column = settled._replace(is_twin=column.is_twin)
    return column, tally.plus(texts)


def fitting(column: Column, value: Any) -> Any:
    """A provisional column's value, or None if it does not fit."""
    try:
        column.parse_value(value)
    except ValueError:
        return None
    return value


def texts_of(values: Sequence[Any]) -> list[str]:
    def text_of(value: Any) -> str:
        return "0.5" if kind_of_value(value) == "numeric" else str(value).strip()

    return list(filter(is_value, (text_of(value) for value in values if not is_missing(value))))


def _settled(name: str, texts: Counter[str]) -> Column:
    column = Column(name, kind="categorical")
    with suppress(UsageError):  # Such as 01/02/2025, which later values may clear up.
        column = settle("", Column(name), texts, numbers.STYLES, None)
    has_amounts = any(not t.lstrip("+-").isdecimal() and any(map(str.isdigit, t)) for t in texts)
    if column.kind == "numeric":
        has_amounts &= not column.unit.isalpha()  # Such as the seat 12A.
        spelling = Evidence("", column, texts, numbers.Style()).spelling()
        return column if has_amounts else Column(name, kind="categorical", spelling=spelling)
    is_iso = column.kind == "datetime" and all(map(is_iso_date, texts))
    return column._replace(missing=(), day_first=None if is_iso else column.day_first)
