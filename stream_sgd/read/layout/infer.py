"""Each column's role and kind, inferred once from the head of an input."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from stream_sgd.data import arrow, numbers
from stream_sgd.data.column import Column, Role
from stream_sgd.data.feature_settings import Kind, matches
from stream_sgd.data.infer import Evidence
from stream_sgd.data.numbers import Style
from stream_sgd.data.values import (
    LONGEST_NAME,
    MISSING_NUMBERS,
    MOST_COLUMNS,
    label_key,
    name_key,
    tidy,
)
from stream_sgd.errors import UsageError, quoted, suggestion
from stream_sgd.read.layout.convert import TOTALS, is_label
from stream_sgd.read.layout.layout import Layout, Raw
from stream_sgd.read.settings import Roles, SourceSettings

HEAD_ROWS = 1_000
MANY_LABELS = 100
SPECIAL_ROLES: tuple[Role, ...] = "target", "id", "weight"


@dataclass(frozen=True)
class Inference:
    """Infers the layout of one input. It keeps the kinds of `earlier`, the previous layout."""

    file: str
    source: SourceSettings
    roles: Roles
    earlier: Layout | None

    def choose_columns(self, layout: Layout) -> Layout:
        """Say which columns are read, and for what. None has a kind yet."""
        self._check_names(layout)
        chosen = {name: self.choose(name) for name in layout.names if name}
        return replace(layout, columns={name: column for name, column in chosen.items() if column})

    def choose(self, name: str) -> Column | None:
        roles, key, missing = self.roles, name_key(name), tuple(self.source.na_values)
        for role in SPECIAL_ROLES:
            if (wanted := getattr(roles, role)) is not None and name_key(wanted) == key:
                is_read = role == "id" or not roles.predicting
                return Column(wanted, role, missing=missing) if is_read else None
        if key in self.needed:
            return Column(self.needed[key].name, missing=missing)
        is_feature = roles.features.uses(name) and (not roles.predicting or roles.sparse)
        return Column(tidy(name), missing=missing) if is_feature else None

    def infer(self, layout: Layout, head: Raw, is_whole: bool) -> Layout:
        """Give a kind to each column that has a value in `head`, whose columns are strings."""
        plain = {name for name, c in layout.columns.items() if self._is_plain(c, head, name)}
        others = (name for name in layout.columns if name not in plain)
        cells = {name: self._cells(head.columns[name]) for name in others}
        if layout.format == "csv":
            layout = replace(layout, style=self._infer_style(layout, head, plain, cells))
            if layout.style != Style():
                cells.update({name: self._cells(head.columns[name]) for name in plain})
        columns, style = {}, layout.style
        for name, column in layout.columns.items():
            if name in cells:
                columns[name] = self.infer_column(column, cells[name], style, name in head.textual)
            else:
                columns[name] = column._replace(kind="numeric")
        layout = replace(layout, columns=columns, types=head.types)
        for name, column in columns.items():
            if column.role == "target" and column.kind == "categorical":
                layout = replace(layout, labels=self._labels(column, cells[name]))
        if layout.format in ("csv", "excel"):
            layout = self._watch_for_totals(layout, head, is_whole)
        return layout

    def infer_column(
        self, column: Column, cells: Counter[str], style: Style, is_text: bool
    ) -> Column:
        """A column with its kind, unless it has had no value."""
        if column.role == "id":
            return column._replace(kind="categorical", missing=())
        before = self.earlier.by_key.get(column.key) if self.earlier else None
        before = before if before and before.kind else None
        given = self._given_kind(column) or (before.kind if before else None)
        values = Counter({t: n for t, n in cells.items() if t.lower() not in MISSING_NUMBERS})
        if not (values or given or (column.role == "target" and {"NA", "None"} & cells.keys())):
            return column
        evidence = Evidence(self.file, column, values, style, is_text)
        if given in (None, "numeric"):
            evidence = evidence.without_unit(must_be_numbers=bool(given))
        if column.role == "target" and self.roles.task != "regression":
            if self.roles.task or not evidence.is_numeric():
                numbered = before.numbered if before else evidence.is_numeric()
                return column._replace(kind="categorical", numbered=numbered)
        elif given == "numeric" and not (before or self.roles.predicting):
            evidence.refuse_words()
        return evidence.typed(given, before, self.source.day_first)

    @cached_property
    def needed(self) -> dict[str, Column]:
        """The features that every input must have, by key."""
        inherits = self.earlier and self.earlier.format != "libsvm" and not self.roles.predicting
        earlier = self.earlier.features if self.earlier and inherits else {}
        return {column.key: column for column in [*earlier.values(), *self.roles.needed]}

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

        def absent(key: str, name: str) -> UsageError:
            hint = suggestion(name, names)
            return UsageError(f"{key}: {self.file} has no column {quoted(name)}. {hint}")

        for role in () if roles.predicting else SPECIAL_ROLES:
            is_optional = role == "target" and roles.labels_apart
            if (name := getattr(roles, role)) and not is_optional and name_key(name) not in keys:
                raise absent(role, name)
        if lacking := [quoted(c.name) for key, c in self.needed.items() if key not in keys]:
            problem = f"{self.file} lacks {', '.join(lacking[:8])}, which the model uses."
            if roles.predicting:
                raise UsageError(f"{problem} Add it, with empty cells if the values are unknown.")
            raise UsageError(
                f"{problem} Add it; or start over with --fresh; or carry the weights into a new "
                "run with model.warm_start."
            )
        for key, name in [] if self.earlier or roles.predicting else roles.features.mentions():
            if name_key(name) not in keys and not any(matches(other, [name]) for other in names):
                raise absent(key, name)

    def _given_kind(self, column: Column) -> Kind | None:
        if column.role == "target" and self.roles.task != "regression":
            return "categorical" if self.roles.task else None
        if column.role in ("target", "weight"):
            return "numeric"
        known = self.needed.get(column.key)
        return known.kind if known else self.roles.features.kind_of(column.name)

    def _is_plain(self, column: Column, head: Raw, name: str) -> bool:
        """Whether a feature holds only plain numbers. It then skips the slow checks in Python."""
        if column.role != "feature" or self._given_kind(column) not in (None, "numeric"):
            return False
        cells, is_text = head.columns[name], name in head.textual
        return pa.types.is_map(cells.type) or (not is_text and numbers.are_plain(cells))

    def _cells(self, column: arrow.Array) -> Counter[str]:
        texts, codes = arrow.distinct(column)
        cells = Counter[str]()
        for text, count in zip(texts, np.bincount(codes + 1)[1:].tolist(), strict=True):
            cells[text.strip()] += count
        return Counter({t: n for t, n in cells.items() if t and t not in self.source.na_values})

    def _infer_style(
        self, layout: Layout, head: Raw, plain: set[str], cells: Mapping[str, Counter[str]]
    ) -> Style:
        evidence = Counter[tuple[str, str]]()

        def weigh(name: str, texts: Counter[str]) -> None:
            bare = [(numbers.split_unit(text)[0], n) for text, n in texts.items()]
            alike = {(name, text): n for text, n in bare if numbers.looks_like_number(text)}
            missing = sum(n for text, n in texts.items() if text.lower() in MISSING_NUMBERS)
            if 2 * sum(alike.values()) >= texts.total() - missing:
                evidence.update(alike)

        for name, texts in cells.items():
            column = layout.columns[name]
            if column.role != "id" and self._given_kind(column) in (None, "numeric"):
                weigh(name, texts)
        earlier = self.earlier.style if self.earlier and self.earlier.style != Style() else None
        if earlier or not all(Style().reads(text) for _, text in evidence):
            for name in sorted(plain):
                weigh(name, self._cells(head.columns[name]))
        decimal, thousands = self.source.decimal, self.source.thousands
        allowed = [s for s in numbers.STYLES if decimal in (None, s.decimal)]
        allowed = [s for s in allowed if thousands in (None, s.thousands)]
        style = numbers.infer_style(evidence, allowed, earlier, self.file)
        is_open = not self.earlier and decimal is None and thousands is None
        # Files with semicolons mostly have decimal commas, so a point may mark thousands.
        if is_open and style == Style() and layout.framing.delimiter == ";":
            pointed = sorted({name for name, text in evidence if "." in text} | plain)
            numbers.refuse_unclear_points({name: head.columns[name] for name in pointed}, self.file)
        return style

    def _labels(self, column: Column, cells: Counter[str]) -> tuple[str, ...]:
        labels = {label_key(text): text for text in reversed(cells) if is_label(text, column)}
        if column.numbered and len(labels) > max(MANY_LABELS, cells.total() / 2):
            raise UsageError(
                f"{self.file}, column {quoted(column.name)}: {len(labels)} different numbers in "
                f"{cells.total()} rows are not classes. Set task to regression."
            )
        return tuple(labels.values())

    def _watch_for_totals(self, layout: Layout, head: Raw, is_whole: bool) -> Layout:
        """Set `totals_in`, and refuse a short file that ends in an unmarked row of totals."""
        first, marked = next((name for name in layout.names if name), ""), 0
        column = layout.columns.get(first)
        # Among numbers or dates, the word "Total" makes a bad row anyway.
        if not (column and column.kind in ("numeric", "datetime")):
            cells = self._cells(head.columns[first])
            marked = sum(cells[word] for word in TOTALS)
            is_a_category = marked > 1 or self.roles.features.kind_of(first)
            layout = replace(layout, totals_in=None if is_a_category else first)
        numeric = {name: c for name, c in layout.columns.items() if c.kind == "numeric"}
        if is_whole and not marked and len(head.lines) > 3 and len(numeric) > 1:
            for name, column in numeric.items():
                parsed, problems = numbers.parse(head.columns[name], layout.style, column.unit)
                *rows, last = parsed
                if problems or np.count_nonzero(np.nan_to_num(rows)) < 3:
                    return layout
                if not np.isclose(np.nansum(rows), last, rtol=1e-6, atol=0):
                    return layout
            raise UsageError(f"{self.file}: the last row is the totals of the others. Remove it.")
        return layout
