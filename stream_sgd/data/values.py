"""What counts as missing, as a number, as the same label, and as the same column name."""

import json
import math
import re
import unicodedata
import zlib
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from stream_sgd.errors import quoted

Task: TypeAlias = Literal["classification", "regression"]

LARGEST_NUMBER = 1e100  # Sums of its square cannot overflow a float.
LONGEST_NAME = 1_000
MOST_COLUMNS = 100_000
MOST_CLASSES = 1_000

_SECOND = timedelta(seconds=1)

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
# Among words, only these exact spellings are missing: "None" is an answer, and "Nan" is a name.
MISSING_WORDS = (
    "",
    "NA",
    "N/A",
    "n/a",
    "NaN",
    "nan",
    "null",
    "NULL",
    "\\N",
    "?",
    *_SPREADSHEET_ERRORS,
)
# Among numbers, any letter case will do.
MISSING_NUMBERS = frozenset({word.lower() for word in MISSING_WORDS} | {"none"})
TRUTH_VALUES = {"true": 1.0, "false": 0.0}

NUMBER_PATTERN = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_NUMBER = re.compile(NUMBER_PATTERN)
TIME_PATTERN = r"(?:[T ]+[0-9]{1,2}[:.][0-9]{2}(?:[:.][0-9]{2}(?:[.,][0-9]+)?)?)?"
ZONE_PATTERN = r"(?: ?(?:Z|UTC|[+-][0-9]{2}(?::?[0-9]{2})?))?"
_ISO_DATE = re.compile(r"[0-9]{4}-[01][0-9]-[0-3][0-9]" + TIME_PATTERN + ZONE_PATTERN)
_WHOLE_WITH_POINT = re.compile(r"(-?[0-9]+)\.0+")
_NARROW = {0x3000: " ", **{wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)}}
_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,;|]+))""")

LISTS = list, set, frozenset, np.ndarray


class Text(str):
    """A string that is free text, to be learnt word by word rather than as one category."""

    __slots__ = ()


class Category(str):
    """A string that is a category, though it may look like a date, a number or prose."""

    __slots__ = ()


class Row(dict[str, Any]):
    """A row in which some columns have `changed` their kinds. A model starts those afresh."""

    def __init__(self, values: dict[str, Any], changed: set[str]) -> None:
        super().__init__(values)
        self.changed = changed


def is_missing(value: Any) -> bool:
    """None, NaN, pandas' NA and NaT, or blank text."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, LISTS):
        return False
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def tidy(text: str) -> str:
    """Text without outer spaces, in one Unicode form."""
    return unicodedata.normalize("NFC", text.strip())


def narrow(text: str) -> str:
    """Full-width letters, digits and signs as the ordinary ones."""
    return text if text.isascii() else text.translate(_NARROW)


def name_key(name: object) -> str:
    """What column names are matched and ordered by."""
    text = str(name)
    return text.strip().lower() if text.isascii() else tidy(text).casefold()


def twin_key(name: object) -> str:
    """A `name_key` that tells A from a."""
    return f"{name_key(name)} {zlib.crc32(str(name).strip().encode(errors='replace')):x}"


def is_plain(text: str) -> bool:
    """Whether it is a number as Python writes one: no unit, and no separator but a point."""
    return _NUMBER.fullmatch(text) is not None


def to_number(value: Any) -> float:
    """A numeric column's value as a float, or NaN if it is missing. Raises ValueError if bad."""
    if is_missing(value):
        return math.nan
    if isinstance(value, str):
        value = narrow(value)
        word = value.strip().lower()
        if word in MISSING_NUMBERS:
            return math.nan
        if word in TRUTH_VALUES:
            return TRUTH_VALUES[word]
        if not is_plain(word):
            raise ValueError(f"{quoted(value)} is not a number")
    try:
        number = value / _SECOND if isinstance(value, timedelta) else float(value)
    except OverflowError:
        number = math.inf
    except TypeError:
        raise ValueError(f"{quoted(value)} is not a number") from None
    if abs(number) > LARGEST_NUMBER:
        raise ValueError(f"{quoted(value)} is larger than {LARGEST_NUMBER:g}")
    return number


def to_weight(value: Any) -> float:
    """A row's weight. Raises ValueError unless it is a number from 0 up."""
    weight = to_number(value)
    if not weight >= 0:
        raise ValueError(f"{quoted(value)} is not a weight, which is a number from 0 up")
    return weight


def is_value(text: str, na_values: Collection[str] = ()) -> bool:
    return text.lower() not in MISSING_NUMBERS and text not in na_values


def is_utf8(line: bytes) -> bool:
    return line.decode(errors="replace").encode() == line


def to_category(value: Any) -> str:
    """A value of a categorical column as its name, "" if it is missing. 12.0 is 12; True is 1."""
    if is_missing(value):
        return ""
    if isinstance(value, bytes):
        value = value.decode() if is_utf8(value) else value.hex()
    text = tidy(str(int(value) if isinstance(value, bool | np.bool_) else value))
    whole = _WHOLE_WITH_POINT.fullmatch(text)
    return whole[1] if whole else text


def to_items(value: Any) -> list[str]:
    """The different items of a list; or of text that spells one, or has commas or bars between."""
    if isinstance(value, str):
        text, value = value.strip(), None
        with suppress(ValueError, RecursionError):
            value = json.loads(text) if text.startswith("[") else None
        inside = text[1:-1] if text[:1] + text[-1:] in ("[]", "{}") else text
        value = list(map("".join, _ITEM.findall(inside))) if value is None else value
    return sorted(
        set(map(to_category, value if isinstance(value, (*LISTS, tuple)) else [value])) - {""}
    )


def is_iso_date(text: str) -> bool:
    return _ISO_DATE.fullmatch(text.strip()) is not None


def label_key(label: Any) -> Decimal | str:
    """What labels are matched by: 1, 1.0, "+1" and True are one label, as are Good and "good."."""
    return _label_key(str(label))


@lru_cache(maxsize=1 << 12)
def _label_key(text: str) -> Decimal | str:
    word = name_key(narrow(text))
    word = word.rstrip(".,;:!").strip("'\" ") or word
    if word in TRUTH_VALUES:
        return Decimal(TRUTH_VALUES[word])
    with suppress(InvalidOperation):  # If its exponent is too large for Decimal, it stays a word.
        if is_plain(word):
            return Decimal(word)
    return word


def label_order(label: Any) -> tuple[bool, Decimal | str]:
    """What labels are sorted by: numbers as numbers, and then words."""
    key = label_key(label)
    return isinstance(key, str), key
