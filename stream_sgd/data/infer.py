"""Infers a column's kind: from a Python value's type, or from the text of its first cells."""

import logging
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np

from stream_sgd.data.cells import dates, numbers
from stream_sgd.data.cells.numbers import Style
from stream_sgd.data.column import Column, Spelling
from stream_sgd.data.feature_settings import Kind
from stream_sgd.data.values import LISTS, MISSING_WORDS, Category, Text, is_iso_date
from stream_sgd.errors import UsageError, quoted

STRAY_SHARE = 0.05
MANY_NUMBERS = 20
MOST_PLACEHOLDERS = 3
PROSE_WORDS = 4  # A column of mostly different values with this many words each is free text.

_HEX_CODE = re.compile(r"[0-9a-f]{6,}", re.IGNORECASE)
_LEADING_ZERO = re.compile(r"0[0-9]+")
_LIST = re.compile(r"\[.*\]", re.DOTALL)
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}|\w+")

log = logging.getLogger(__name__)


def kind_of_value(value: Any) -> Kind:
    """The kind that a Python value has by its type."""
    if isinstance(value, Number | np.bool_ | timedelta):
        return "numeric"
    if isinstance(value, LISTS):
        return "tags"
    if isinstance(value, Text | Category):
        return "text" if isinstance(value, Text) else "categorical"
    if isinstance(value, str):
        return "datetime" if is_iso_date(value) else "categorical"
    return "datetime" if isinstance(value, date | time | np.datetime64) else "categorical"


@dataclass(frozen=True)
class Evidence:
    """A column's first cells, counted by their text. Ambiguous ones raise UsageError."""

    file: str
    column: Column
    values: Counter[str]  # Those that are not missing.
    style: Style
    is_text: bool = False  # The format says that these are strings, so a mix is no mistake.
    must_choose: bool = False  # The rows are being learnt already, so a mix cannot be refused.

    def typed(self, given: Kind | None, before: Column | None, day_first: bool | None) -> Column:
        """The column with the `given` kind, or else the one that these cells show.

        `before` is the same column in an earlier input.
        """
        column = self.column
        kind = given or ("numeric" if self.is_numeric() else self._other_kind())
        if kind == "numeric":
            unit = column.unit or (before.unit if before else "")
            added = before.missing if before else () if given else self._placeholders
            missing = tuple(dict.fromkeys([*column.missing, *added]))
            return column._replace(kind=kind, unit=unit, missing=missing, **self.style._asdict())
        if kind == "categorical" and before:
            column = column._replace(spelling=before.spelling, width=before.width)
        elif kind == "categorical":
            column = column._replace(spelling=self.spelling(), width=self._width())
        if kind == "datetime":
            day_first = self._is_day_first(before) if day_first is None else day_first
            column = column._replace(day_first=day_first)
        missing = MISSING_WORDS
        if kind != "datetime" and ("NA" not in before.missing if before else self._is_codes()):
            missing = tuple(word for word in missing if word != "NA")
        return column._replace(kind=kind, missing=(*missing, *column.missing))

    def _unit(self, must_be_numbers: bool) -> str:
        """The unit, currency or percent sign that most of the numbers carry."""
        units, examples = Counter[str](), {}
        for text, count in self.values.items():
            number, unit = numbers.split_unit(text)
            if unit and self.style.reads(number):
                units[unit.strip()] += count
                examples[unit.strip()] = text
        if not self._is_most(units.total()):
            return ""
        if len(units) == 1:
            (unit,) = units
            log.info(f"Column {quoted(self.column.name)} is read as numbers in {quoted(unit)}.")
            return unit
        # Seats such as 12A and ranks such as 2nd are words. 5 kg beside 11 lb is an error.
        are_words = all(u.isalpha() and " " not in examples[u] for u in units)
        if self.must_choose or (are_words and not must_be_numbers):
            return ""
        first, second, *_ = (quoted(examples[unit]) for unit, _ in units.most_common())
        raise self._error(
            f"{first} and {second} are numbers in different units.\n"
            "Convert them to one unit, or list the column under features.categorical."
        )

    def without_unit(self, must_be_numbers: bool) -> "Evidence":
        """If the numbers carry a unit, a copy that has it in `column` and not in `values`."""
        if not (unit := self._unit(must_be_numbers)):
            return self
        bare = Counter[str]()
        for text, count in self.values.items():
            bare[numbers.split_unit(text)[0]] += count
        column = self.column._replace(unit=unit)
        return replace(self, column=column, values=bare)

    def is_numeric(self) -> bool:
        if self._is_hashes or (self.column.role == "feature" and self._is_padded_codes):
            return False
        if self._placeholders or (self.is_text and not self.column.unit):
            return bool(self._placeholders or (self.values and not self._words))
        return self._is_nearly_all(self.values.total() - self._words.total())

    def spelling(self) -> Spelling:
        """Values with digits are codes, as are those with capitals in odd places."""
        odd = sum(bool(re.search("[a-z][A-Z]", text)) for text in self.values)
        with_digits = sum(any(map(str.isdigit, text)) for text in self.values)
        return "code" if max(5 * odd, 2 * with_digits) > len(self.values) else "word"

    def _width(self) -> int:
        widths = {len(text) for text in self.values if text.isdecimal()}
        return widths.pop() if self._is_padded_codes and len(widths) == 1 else 0

    @cached_property
    def _is_padded_codes(self) -> bool:
        """Whole numbers, some of them with leading zeros."""
        numbers = (text for text in self.values if text not in self._words)
        is_padded = any(map(_LEADING_ZERO.fullmatch, self.values))
        return is_padded and not self.column.unit and all(map(str.isdecimal, numbers))

    @cached_property
    def _placeholders(self) -> tuple[str, ...]:
        """The few words among numbers, such as "-", that most likely stand for a missing value."""
        words = self._words
        are_few = len(words) <= MOST_PLACEHOLDERS and not re.search("[0-9]", "".join(words))
        has_amounts = any(not text.isdecimal() and text not in words for text in self.values)
        has_amounts &= self.values.total() >= MANY_NUMBERS
        is_numeric = has_amounts or self._is_most(self.values.total() - words.total())
        return tuple(sorted(words)) if self.must_choose and are_few and is_numeric else ()

    def _is_codes(self) -> bool:
        """Whether the values are upper-case codes such as EU, so that NA is a value too."""
        are_codes = (t.isalpha() and t.isupper() and len(t) > 1 for t in self.values)
        return bool(self.values) and all(are_codes)

    def _other_kind(self) -> Kind:
        """The kind of a feature that is not numeric."""
        values, total = self.values, self.values.total()
        if not (self.is_text or self.must_choose or self._is_hashes or self._is_padded_codes):
            self._refuse_half_numbers()
        if self._is_nearly_all(self._where(_LIST.fullmatch).total()):
            return "tags"
        if self._is_nearly_all(max(self._dates(day_first) for day_first in (False, True))):
            return "datetime"
        # Prose has spaces, or a script that does without them. A path or a UUID has neither.
        phrases = self._where(lambda text: " " in text or not text.isascii())
        words = sum(len(_WORD.findall(text)) * count for text, count in phrases.items())
        is_prose = words >= PROSE_WORDS * total and self._is_most(len(values))
        return "text" if is_prose else "categorical"

    def _is_day_first(self, before: Column | None) -> bool:
        if (by_month := self._dates(day_first=False)) != (by_day := self._dates(day_first=True)):
            return by_day > by_month
        if before:
            return bool(before.day_first)
        for text in self.values:
            if dates.read(text, day_first=False) != dates.read(text, day_first=True):
                raise self._error(
                    f"the date {quoted(text)} could have its day or its month first.\n"
                    "Set source.day_first to true or false."
                )
        return False

    def refuse_words(self) -> None:
        """Raise if a column that the settings say is numeric holds mostly words."""
        if self._is_most(self._words.total()) and self.values.total() > 1:
            remedy = {
                "target": "For labels, set task to classification.",
                "weight": "Name another column as the weight.",
            }.get(self.column.role, "Take it out of features.numeric.")
            raise self._error(f"holds words, such as {quoted(next(iter(self._words)))}. {remedy}")

    def _refuse_half_numbers(self) -> None:
        words, total = self._words, self.values.total()
        numeric = [text for text in self.values if text not in words]
        # One word among many different numbers is most likely how the file spells a missing value.
        has_lone_word = len(words) == 1 and len(numeric) >= MANY_NUMBERS
        if has_lone_word or self._is_most(total - words.total()):
            raise self._error(
                f"holds numbers, such as {quoted(numeric[0])}, but {words.total()} of {total} "
                f"values are words, such as {quoted(next(iter(words)))}.\n"
                "List the column under features.categorical; or under features.numeric, to "
                "reject those rows; or put the words in source.na_values if they mean missing."
            )
        if self._is_most((marked := self._where(numbers.looks_like_number) & words).total()):
            raise self._error(
                f"{quoted(next(iter(marked)))} is not marked as the other numbers are.\nSet "
                "source.decimal and source.thousands, or list it under features.categorical."
            )

    @cached_property
    def _words(self) -> Counter[str]:
        return self._where(lambda text: not self.style.reads(text))

    @property
    def _is_hashes(self) -> bool:
        """Hexadecimal codes of one length, of which some may happen to be all digits."""
        is_one_length = len(set(map(len, self.values))) == 1
        return bool(self._words) and is_one_length and all(map(_HEX_CODE.fullmatch, self.values))

    def _where(self, test: Callable[[str], object]) -> Counter[str]:
        return Counter({text: count for text, count in self.values.items() if test(text)})

    def _dates(self, day_first: bool) -> int:
        return self._where(lambda text: dates.read(text, day_first)).total()

    def _is_most(self, count: int) -> bool:
        return 2 * count > self.values.total()

    def _is_nearly_all(self, count: int) -> bool:
        total = self.values.total()
        return self._is_most(count) and total - count <= max(1, STRAY_SHARE * total)

    def _error(self, problem: str) -> UsageError:
        return UsageError(f"{self.file}, column {quoted(self.column.name)}: {problem}")
