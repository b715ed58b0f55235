"""Each column's role and kind, settled once from the head of an input."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from stream_sgd import arrow
from stream_sgd.errors import UsageError, quoted, suggestion
from stream_sgd.features import Kind, matches
from stream_sgd.read import dates, numbers
from stream_sgd.read.cells import TOTALS, is_label
from stream_sgd.read.layout import Column, Layout, Raw, Role
from stream_sgd.read.numbers import Style
from stream_sgd.read.settings import Roles, Source
from stream_sgd.values import (
    LONGEST_NAME,
    MOST_COLUMNS,
    NUMBER_GAPS,
    label_key,
    name_key,
    tidy,
)

HEAD_ROWS = 1_000
STRAY_SHARE = 0.05
PROSE_WORDS = 4  # A column of mostly different values with this many words each is free text.
MANY_NUMBERS, MANY_LABELS = 20, 100

_HEX_CODE = re.compile(r"[0-9a-f]{6,}", re.IGNORECASE)
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}|\w+")

log = logging.getLogger(__name__)

Cells = Counter[str]


@dataclass(frozen=True)
class Settler:
    """Settles one input. `earlier` is the layout of the last, whose kinds still hold."""

    file: str
    source: Source
    roles: Roles
    earlier: Layout | None

    def choose_columns(self, layout: Layout) -> Layout:
        """Say which columns are read, and for what. None has a kind yet."""
        self._check_names(layout)
        chosen = {name: self.choose(name) for name in layout.names if name}
        return replace(layout, columns={name: column for name, column in chosen.items() if column})

    def choose(self, name: str) -> Column | None:
        roles, key = self.roles, name_key(name)
        special: dict[Role, str | None] = {
            "target": roles.target,
            "id": roles.id,
            "weight": roles.weight,
        }
        for role, wanted in special.items():
            if wanted is not None and name_key(wanted) == key:
                return None if roles.predicting and role != "id" else Column(wanted, role)
        if key in self.needed:
            return Column(self.needed[key][0], "feature")
        is_feature = roles.features.uses(name) and (not roles.predicting or roles.sparse)
        return Column(tidy(name), "feature") if is_feature else None

    def settle(self, layout: Layout, head: Raw, is_whole: bool) -> Layout:
        """Give a kind to each column that has a value in `head`, whose columns are strings."""
        plain = {
            name for name in layout.columns if self._is_plain(layout.columns[name], head, name)
        }
        cells = {
            name: self._cells(head.columns[name]) for name in layout.columns if name not in plain
        }
        if layout.format == "csv":
            layout = replace(layout, style=self._settle_style(layout, head, plain, cells))
            if layout.style != Style():
                cells.update({name: self._cells(head.columns[name]) for name in plain})
        columns = {
            name: self.settle_column(column, cells[name], layout.style, name in head.worded)
            if name in cells
            else column._replace(kind="numeric")
            for name, column in layout.columns.items()
        }
        numeric = [name for name in cells if columns[name].kind == "numeric"]
        gaps = {text for name in numeric for text in cells[name] if text.lower() in NUMBER_GAPS}
        layout = replace(layout, columns=columns, gaps=tuple(sorted(gaps)), types=head.types)
        for name, column in columns.items():
            if column.role == "target" and column.kind == "categorical":
                layout = replace(layout, labels=self._labels(column, cells[name]))
        if layout.format in ("csv", "excel"):
            layout = self._watch_for_totals(layout, head, cells, is_whole)
        return layout

    def settle_column(self, column: Column, cells: Cells, style: Style, worded: bool) -> Column:
        before = self.earlier.by_key.get(name_key(column.name)) if self.earlier else None
        kind = self._given_kind(column) or (before.kind if before else None)
        values = Counter({text: n for text, n in cells.items() if text.lower() not in NUMBER_GAPS})
        if column.role == "id":
            return column._replace(kind="categorical", keeps_na=True)
        if column.role == "target" and not values and not kind:
            kind = "categorical" if "NA" in cells or "None" in cells else None
        if not values and not kind:
            return column
        unit = self._unit(column, values, style, kind) if kind in (None, "numeric") else ""
        bare = Counter[str]()
        for text, count in values.items():
            bare[numbers.split_unit(text)[0] if unit else text] += count
        found = self._kind_of(column, bare, style, worded and not unit, strict=kind is None)
        if kind == "numeric" and found != kind and values and not before:
            self._refuse_as_numbers(column, bare, style)
        column = column._replace(kind=kind or found, unit=unit or (before.unit if before else ""))
        if column.role == "target" and self.roles.task != "regression":
            is_numbered = found == "numeric" and bool(values)
            if self.roles.task or not is_numbered:
                column = Column(column.name, "target", "categorical", numbered=is_numbered)
        if column.kind == "datetime":
            return column._replace(day_first=self._is_day_first(column, values, before))
        if column.kind == "categorical" and before and before.kind:
            return column._replace(keeps_na=before.keeps_na, numbered=before.numbered)
        is_codes = bool(values) and all(t.isalpha() and t.isupper() and len(t) > 1 for t in values)
        return column._replace(keeps_na=is_codes or column.role == "target")

    @cached_property
    def needed(self) -> dict[str, tuple[str, Kind]]:
        """The features that every input must have, by key."""
        inherits = self.earlier and self.earlier.format != "libsvm" and not self.roles.predicting
        kinds = {**(self.earlier.kinds if self.earlier and inherits else {}), **self.roles.needed}
        return {name_key(name): (name, kind) for name, kind in kinds.items()}

    def _fail(self, column: Column, problem: str) -> UsageError:
        return UsageError(f"{self.file}, column {quoted(column.name)}: {problem}")

    def _check_names(self, layout: Layout) -> None:
        names, roles = [name for name in layout.names if name], self.roles
        if len(names) > MOST_COLUMNS:
            raise UsageError(
                f"{self.file} has {len(names):,} columns, and the most is {MOST_COLUMNS:,}. "
                "If most cells are 0, use the libsvm format."
            )
        keys = Counter(map(name_key, names))
        for name in names:
            if len(name) > LONGEST_NAME or keys[name_key(name)] > 1:
                fault = "is too long" if len(name) > LONGEST_NAME else "is that of two columns"
                raise UsageError(
                    f"{self.file}: the name {quoted(name)} {fault}. "
                    "Rename it, or give every column a name with source.columns."
                )
        if layout.format in ("jsonl", "libsvm"):  # Any key may be absent, and may come later.
            return
        for key in () if roles.predicting else ("target", "id", "weight"):
            is_optional = key == "target" and roles.labels_apart
            if (name := getattr(roles, key)) and not is_optional and name_key(name) not in keys:
                raise UsageError(
                    f"{key}: {self.file} has no column {quoted(name)}. {suggestion(name, names)}"
                )
        if lacking := [quoted(name) for key, (name, _) in self.needed.items() if key not in keys]:
            remedy = (
                "Add it, with empty cells if the values are unknown."
                if roles.predicting
                else "Add it; or start over with --fresh; or carry the weights into a new run "
                "with model.warm_start."
            )
            raise UsageError(
                f"{self.file} lacks {', '.join(lacking[:8])}, which the model uses. {remedy}"
            )
        for key, name in [] if self.earlier or roles.predicting else roles.features.mentions():
            if name_key(name) not in keys and not any(matches(other, [name]) for other in names):
                raise UsageError(
                    f"{key}: {self.file} has no column {quoted(name)}. {suggestion(name, names)}"
                )

    def _given_kind(self, column: Column) -> Kind | None:
        if column.role == "target":
            return self.roles.task and (
                "numeric" if self.roles.task == "regression" else "categorical"
            )
        if column.role == "weight":
            return "numeric"
        known = self.needed.get(name_key(column.name))
        return known[1] if known else self.roles.features.kind_of(column.name)

    def _is_plain(self, column: Column, head: Raw, name: str) -> bool:
        """Whether a feature holds only plain numbers, which spares a wide head its Python loops."""
        if column.role != "feature" or self._given_kind(column) not in (None, "numeric"):
            return False
        cells = head.columns[name]
        return pa.types.is_map(cells.type) or (name not in head.worded and numbers.are_plain(cells))

    def _cells(self, column: arrow.Array) -> Cells:
        texts, codes = arrow.distinct(column)
        cells = Cells()
        for text, count in zip(texts, np.bincount(codes + 1)[1:].tolist(), strict=True):
            cells[text.strip()] += count
        return Counter({t: n for t, n in cells.items() if t and t not in self.source.na_values})

    def _settle_style(
        self, layout: Layout, head: Raw, plain: set[str], cells: Mapping[str, Cells]
    ) -> Style:
        evidence = Counter[tuple[str, str]]()

        def weigh(name: str, texts: Cells) -> None:
            bare = [(numbers.split_unit(text)[0], n) for text, n in texts.items()]
            alike = {(name, text): n for text, n in bare if numbers.looks_like_number(text)}
            gaps = sum(n for text, n in texts.items() if text.lower() in NUMBER_GAPS)
            if 2 * sum(alike.values()) >= texts.total() - gaps:
                evidence.update(alike)

        for name, texts in cells.items():
            column = layout.columns[name]
            if column.role != "id" and self._given_kind(column) in (None, "numeric"):
                weigh(name, texts)
        earlier = self.earlier.style if self.earlier and self.earlier.style != Style() else None
        if earlier or not all(Style().reads(text) for _, text in evidence):
            for name in sorted(plain):
                weigh(name, self._cells(head.columns[name]))
        return numbers.settle_style(evidence, self.source, earlier, self.file)

    def _unit(self, column: Column, values: Cells, style: Style, kind: Kind | None) -> str:
        """The unit, currency or percent sign that most of a column's numbers carry."""
        units, examples = Cells(), {}
        for text, count in values.items():
            number, unit = numbers.split_unit(text)
            if unit and style.reads(number):
                units[unit.strip()] += count
                examples[unit.strip()] = text
        if 2 * units.total() <= values.total():
            return ""
        if len(units) == 1:
            (unit,) = units
            log.info(f"Column {quoted(column.name)} is read as numbers in {quoted(unit)}.")
            return unit
        # Seats such as 12A and ranks such as 2nd are words. 5 kg beside 11 lb is a doubt.
        if kind is None and all(unit.isalpha() and " " not in examples[unit] for unit in units):
            return ""
        first, second, *_ = (quoted(examples[unit]) for unit, _ in units.most_common())
        raise self._fail(
            column,
            f"{first} and {second} are numbers in different units.\n"
            "Convert them to one unit, or list the column under features.categorical.",
        )

    def _kind_of(
        self, column: Column, values: Cells, style: Style, worded: bool, strict: bool
    ) -> Kind:
        total = values.total()
        numeric = [text for text in values if style.reads(text)]
        count = sum(values[text] for text in numeric)
        is_hashes = (
            count < total
            and len(set(map(len, values))) == 1
            and all(map(_HEX_CODE.fullmatch, values))
        )
        # One word among many different numbers is most likely how the file spells a gap.
        has_filler = len(numeric) == len(values) - 1 >= MANY_NUMBERS
        if not worded and not is_hashes and (2 * count > total or has_filler):
            if total - count <= max(1, STRAY_SHARE * total):
                return "numeric"
            if strict and column.role == "feature":
                word = next(text for text in values if not style.reads(text))
                raise self._fail(
                    column,
                    f"holds numbers, such as {quoted(numeric[0])}, but {total - count} of "
                    f"{total} values are words, such as {quoted(word)}.\n"
                    "List the column under features.categorical; or under features.numeric, to "
                    "reject those rows; or put the words in source.na_values if they mean missing.",
                )
        if not strict or column.role != "feature":
            return "categorical"
        if worded and count == total and len(numeric) >= MANY_NUMBERS:
            log.warning(
                f"Column {quoted(column.name)} holds numbers as strings, so they are categories. "
                "To learn them as numbers, list it under features.numeric."
            )
        marked = [
            text for text in values if numbers.looks_like_number(text) and not style.reads(text)
        ]
        if 2 * sum(values[text] for text in marked) > total:
            raise self._fail(
                column,
                f"{quoted(marked[0])} is not marked as the other numbers are.\nSet source.decimal "
                "and source.thousands, or list the column under features.categorical.",
            )
        dated = max(_dates_among(values, day_first) for day_first in (False, True))
        if dated and total - dated <= max(1, STRAY_SHARE * total) and 2 * dated > total:
            return "datetime"
        words = sum(len(_WORD.findall(text)) * n for text, n in values.items() if _is_prose(text))
        return "text" if words >= PROSE_WORDS * total and 2 * len(values) > total else "categorical"

    def _refuse_as_numbers(self, column: Column, values: Cells, style: Style) -> None:
        words = [text for text in values if not style.reads(text)]
        if 2 * sum(values[text] for text in words) > values.total() > 1:
            remedy = {
                "target": "For labels, set task to classification.",
                "weight": "Name another column as the weight.",
            }.get(column.role, "Take it out of features.numeric.")
            if not self.roles.predicting:
                raise self._fail(column, f"holds words, such as {quoted(words[0])}. {remedy}")

    def _is_day_first(self, column: Column, values: Cells, before: Column | None) -> bool:
        if self.source.day_first is not None:
            return self.source.day_first
        by_month, by_day = (_dates_among(values, day_first) for day_first in (False, True))
        if by_month != by_day:
            return by_day > by_month
        if before and before.kind:
            return before.day_first
        for text in values:
            if dates.read(text, day_first=False) != dates.read(text, day_first=True):
                raise self._fail(
                    column,
                    f"the date {quoted(text)} could have its day or its month first.\n"
                    "Set source.day_first to true or false.",
                )
        return False

    def _labels(self, column: Column, cells: Cells) -> tuple[str, ...]:
        labels = {label_key(text): text for text in reversed(cells) if is_label(text, column)}
        if column.numbered and len(labels) > max(MANY_LABELS, cells.total() / 2):
            raise self._fail(
                column,
                f"{len(labels)} different numbers in {cells.total()} rows are not classes. "
                "Set task to regression.",
            )
        return tuple(labels.values())

    def _watch_for_totals(
        self, layout: Layout, head: Raw, cells: Mapping[str, Cells], is_whole: bool
    ) -> Layout:
        first = next((name for name in layout.names if name), "")
        column = layout.columns.get(first)
        if column and column.kind in ("numeric", "datetime"):
            marked = 0  # There the word makes a bad row anyway.
        else:
            marked = sum(
                n for text, n in self._cells(head.columns[first]).items() if text in TOTALS
            )
            layout = replace(
                layout,
                totals_in=None if marked > 1 or self.roles.features.kind_of(first) else first,
            )
        numeric = [name for name, column in layout.columns.items() if column.kind == "numeric"]
        if is_whole and not marked and len(head.lines) > 3 and len(numeric) > 1:
            for name in numeric:
                parsed, problems = numbers.parse(
                    head.columns[name], layout.style, layout.columns[name].unit
                )
                *rows, last = arrow.to_floats(parsed)
                if problems or np.count_nonzero(np.nan_to_num(rows)) < 3:
                    return layout
                if not np.isclose(np.nansum(rows), last, rtol=1e-6, atol=0):
                    return layout
            raise UsageError(f"{self.file}: the last row is the totals of the others. Remove it.")
        return layout


def _dates_among(values: Cells, day_first: bool) -> int:
    return sum(count for text, count in values.items() if dates.read(text, day_first))


def _is_prose(text: str) -> bool:
    """Spaces, or a script that does without them. A path or a UUID has neither."""
    return " " in text or not text.isascii()
