"""Numbers as people write them: decimal commas, thousands separators, a unit."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_sgd.data import arrow
from stream_sgd.data.cells import floats
from stream_sgd.data.cells.trimming import trimmed
from stream_sgd.data.values import (
    LARGEST_NUMBER,
    NUMBER_PATTERN,
    TRUTH_VALUES,
    is_plain,
    narrow,
    to_number,
)
from stream_sgd.errors import UsageError, quoted
from stream_sgd.jit.types import Flags, Floats

_SPACES = " \u00a0\u202f"
_CURRENCY = r"(?:[A-Z]{0,2}[$¢£¤¥₩₪€₱₴₹₺₽]|[A-Z]{3}(?= ))"
_DIGITS = rf"[+-]?\.?[0-9](?:[0-9.,'{_SPACES}]*[0-9])?"
_WITH_UNIT = re.compile(
    rf"(?P<sign>[+-]?)(?P<before>{_CURRENCY})\s?(?P<after>{_DIGITS})"
    rf"|(?P<number>{_DIGITS})(?P<unit>\s?(?:[%‰°]\w?|{_CURRENCY}|[^\W\d_]{{1,8}}(?:/\w+|[²³.])?))"
)
_MARKED = re.compile(_DIGITS + r"(?:[eE][+-]?[0-9]+)?")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-|[\u2212\u2013](.+)")
_SWAPPED = str.maketrans(".,", ",.")


class Style(NamedTuple):
    """A file's decimal mark and thousands separator."""

    decimal: str = "."
    thousands: str = ""

    @property
    def separators(self) -> str:
        return _SPACES if self.thousands == " " else self.thousands

    @property
    def thousands_pattern(self) -> str:
        """Matches a number that has thousands separators, each in its right place."""
        triples = rf"(?:[{self.separators}][0-9]{{3}})+"
        return rf"^[+-]?[1-9][0-9]{{0,2}}{triples}(?:\{self.decimal}[0-9]*)?$"

    def plain(self, text: str) -> str:
        """`text` with a plain sign, a decimal point and no thousands separators."""
        text = with_plain_sign(narrow(text))
        if self.thousands and re.match(self.thousands_pattern, text):
            text = re.sub(f"[{self.separators}]", "", text)
        return text if self.decimal == "." else text.translate(_SWAPPED)

    def reads(self, text: str) -> bool:
        return is_plain(self.plain(text)) or text.lower() in TRUTH_VALUES


STYLES = [Style(d, t) for t in ("", ",", ".", " ", "'") for d in ".," if d != t]


def with_plain_sign(text: str) -> str:
    """Rewrites (5), 5- and a 5 after a typographic minus as -5."""
    negative = _NEGATIVE.fullmatch(text)
    return "-" + "".join(filter(None, negative.groups())).strip() if negative else text


def split_unit(text: str) -> tuple[str, str]:
    """A cell's number and its unit, currency or percent sign; "" if it has none."""
    if not (match := _WITH_UNIT.fullmatch(with_plain_sign(text))):
        return text, ""
    if match["before"]:
        return match["sign"] + match["after"], match["before"]
    return match["number"], match["unit"]


def are_plain(column: arrow.Array) -> bool:
    """Whether a column of strings has plain numbers with no leading zeros, or empty cells."""
    plain, is_empty = _plain_cells(column), np.diff(arrow.to_bytes(column)[1]) == 0
    is_padded = pc.any(pc.match_substring_regex(column, "^0[0-9]")).as_py()
    return bool(plain.any() and (plain | is_empty).all() and not is_padded)


def looks_like_number(text: str) -> bool:
    return bool(_MARKED.fullmatch(with_plain_sign(text))) and any(s.reads(text) for s in STYLES)


def infer_style(
    cells: Counter[tuple[str, str]], allowed: list[Style], earlier: Style | None, file: str
) -> Style:
    """The style that parses the most `cells`, which are counts by (column, text)."""
    counts = {s: sum(n for (_, text), n in cells.items() if s.reads(text)) for s in allowed}
    best = [style for style in allowed if counts[style] == max(counts.values())]
    if earlier and (same_mark := [s for s in best if s.decimal == earlier.decimal]):
        return earlier if earlier in best else same_mark[0]
    for column, text in cells if best[0] != Style() else ():
        readings = {float(style.plain(text)) for style in best if style.reads(text)}
        if len(readings) > 1:
            raise UsageError(
                f"{file}, column {quoted(column)}: {quoted(text)} could be "
                f"{' or '.join(f'{value:g}' for value in sorted(readings))}.\n"
                'Set source.decimal to "," for a decimal comma, or source.thousands to ",".'
            )
    return best[0]


def refuse_unclear_points(columns: Mapping[str, arrow.Array], file: str) -> None:
    """Raise if every point in these columns could be a thousands separator, as in 1.234."""
    example, ambiguous = None, re.compile(Style(",", ".").thousands_pattern)
    for name, cells in columns.items():
        pointed = pc.utf8_trim_whitespace(cells.filter(pc.match_substring(cells, ".")))
        for text, _ in map(split_unit, pointed.to_pylist()):
            if not ambiguous.match(text):
                return
            example = example or (name, text)
    if example:
        name, text = example
        raise UsageError(
            f"{file}, column {quoted(name)}: {quoted(text)} could be {text} or "
            f'{text.replace(".", "")}.\nSet source.decimal to ".", or source.thousands to ".".'
        )


def checked(column: arrow.Array) -> arrow.Array:
    """A typed column as floats. If any is too large, as text, so that `parse` reports its row."""
    cells = column if column.type == pa.float64() else column.cast(pa.float64(), safe=False)
    values = arrow.stored_values(cells, np.float64)
    if not -LARGEST_NUMBER <= values.min(initial=0) <= values.max(initial=0) <= LARGEST_NUMBER:
        cells = arrow.blank_out(cells, pc.is_nan(cells))
        if (np.abs(arrow.to_floats(cells)) > LARGEST_NUMBER).any():
            return cells.cast(pa.string())
    return cells


def parse(
    column: arrow.Array, style: Style, unit: str, missing: Collection[str] = ()
) -> tuple[Floats, dict[int, str]]:
    """A column of strings as floats, NaN where missing, and what is wrong with the other cells.

    pyarrow parses the plain numbers in one cast. The few other cells take the slow path.
    """
    column = arrow.without_nulls(column)
    found = floats.parse(_without_thousands(_without_unit(unit, column), style), style.decimal)
    if found is None:
        return _parse_slowly(trimmed(column, missing), style, unit)
    values, left = found
    if not len(left):
        return values, {}
    odd = trimmed(column.take(arrow.from_numpy(left)), missing)
    values[left], faults = _parse_slowly(odd, style, unit)
    return values, {int(left[place]): fault for place, fault in faults.items()}


def _without_unit(unit: str, column: arrow.Array) -> arrow.Array:
    if not unit:
        return column
    return pc.utf8_trim_whitespace(pc.replace_substring(column, unit, "", max_replacements=1))


def _without_thousands(column: arrow.Array, style: Style) -> arrow.Array:
    """Removes thousands separators from the cells in which they are rightly placed."""
    if not style.thousands:
        return column

    def strip(cells: arrow.Array) -> arrow.Array:
        bare = cells
        for mark in style.separators:
            bare = pc.replace_substring(bare, mark, "")
        return pc.if_else(pc.match_substring_regex(cells, style.thousands_pattern), bare, cells)

    marked = [arrow.to_flags(pc.match_substring(column, mark)) for mark in style.separators]
    return arrow.apply_where(column, np.any(marked, axis=0), strip)


def _parse_slowly(column: arrow.Array, style: Style, unit: str) -> tuple[Floats, dict[int, str]]:
    written = _without_unit(unit, column)
    data, bounds = arrow.to_bytes(_without_thousands(written, style))
    text = arrow.from_bytes(floats.with_points(data, style.decimal), bounds)
    plain = _plain_cells(text)
    values = arrow.to_floats(arrow.blank_out(text, arrow.from_numpy(~plain)))

    # Missing values, true, false and bad cells are left. Python parses each spelling once.
    odd = np.flatnonzero((~plain & (np.diff(bounds) > 0)) | (np.abs(values) > LARGEST_NUMBER))
    spellings, codes = arrow.distinct(written.take(arrow.from_numpy(odd)))
    numbers = np.full(len(spellings), np.inf)
    for code, word in enumerate(spellings):
        with suppress(ValueError):
            numbers[code] = to_number(style.plain(word))
    values[odd] = numbers[codes]
    bad = np.flatnonzero(np.isinf(values))
    values[bad] = np.nan
    cells = zip(bad.tolist(), column.take(arrow.from_numpy(bad)).to_pylist(), strict=True)
    faults = "not a number", "larger than 1e100"
    return values, {row: f"{quoted(cell)} is {faults[bool(plain[row])]}" for row, cell in cells}


def _plain_cells(column: arrow.Array) -> Flags:
    return arrow.to_flags(pc.match_substring_regex(column, f"^(?:{NUMBER_PATTERN})$"))
