"""Each column's role and kind, inferred once from the head of an input."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from stream_sgd.data import arrow
from stream_sgd.data.cells import numbers
from stream_sgd.data.cells.numbers import Style
from stream_sgd.data.column import Column, Role
from stream_sgd.data.feature_settings import Kind, matches
from stream_sgd.data.infer import Evidence
from stream_sgd.data.provisional import FIRST_REVIEW, MOST_PROVISIONAL, SETTLED
from stream_sgd.data.values import (
    LONGEST_NAME,
    MISSING_NUMBERS,
    MOST_COLUMNS,
    is_value,
    label_key,
    name_key,
    tidy,
)
from stream_sgd.errors import UsageError, quoted, suggestion
from stream_sgd.read.layout.convert import is_label
from stream_sgd.read.layout.layout import Layout, Raw
from stream_sgd.read.layout.totals import watch_for_totals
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
                columns[name] = self.infer_column(column, cells[name], style, head, name, is_whole)
            else:
                before = self._before(column)
                missing = before.missing if before else column.missing
                columns[name] = column._replace(kind="numeric", missing=missing)
        counts = {
            name: _count_values(head.columns[name], cells.get(name))
            for name, column in (columns if len(columns) <= MOST_PROVISIONAL else {}).items()
            if self.is_guessed(column, head, name)
        }
        thin = {name: count for name, count in counts.items() if count < SETTLED}
        layout = replace(layout, columns=columns, types=head.types, thin=thin)
        for name, column in columns.items():
            if column.role == "target" and column.kind == "categorical":
                layout = replace(layout, labels=self._labels(column, cells[name]))
        if layout.format in ("csv", "excel"):
            layout = watch_for_totals(layout, head, is_whole, self.roles.features, self.file)
        return layout

    def infer_column(
        self,
        column: Column,
        cells: Counter[str],
        style: Style,
        raw: Raw,
        name: str,
        is_whole: bool = False,
    ) -> Column:
        """A column with its kind, unless it has had no value."""
        if column.role == "id":
            return column._replace(kind="categorical", missing=())
        before = self._before(column)
        given = self._given_kind(column) or (before.kind if before else None)
        given = given or (raw.kinds.get(name) if column.role == "feature" else None)
        values = Counter({t: n for t, n in cells.items() if is_value(t)})
        if not (values or given or (column.role == "target" and {"NA", "None"} & cells.keys())):
            return column
        # A feed's first few values are no reason to refuse it.
        is_thin = (
            not (is_whole or given) and column.role == "feature" and values.total() < FIRST_REVIEW
        )
        evidence = Evidence(self.file, column, values, style, name in raw.textual, is_thin)
        if given in (None, "numeric"):
            evidence = evidence.without_unit(must_be_numbers=bool(given))
        if column.role == "target" and self.roles.task != "regression":
            if self.roles.task or not evidence.is_numeric():
                numbered = before.numbered if before else evidence.is_numeric()
                return column._replace(kind="categorical", numbered=numbered)
        elif given == "numeric" and not (before or self.roles.predicting):
            evidence.refuse_words()
        typed = evidence.typed(given, before, self.source.day_first)
        known = self.needed.get(column.key)
        return typed._replace(spelling=known.spelling, width=known.width) if known else typed

    def is_guessed(self, column: Column, raw: Raw, name: str) -> bool:
        """Whether a feature's kind comes from this input's values alone."""
        is_told = self._given_kind(column) or self._before(column) or name in raw.kinds
        is_feature = column.role == "feature" and not self.roles.predicting
        return bool(is_feature and column.kind and not is_told)

    @cached_property
    def styles(self) -> list[Style]:
        """Those that the settings allow."""
        decimal, thousands = self.source.decimal, self.source.thousands
        allowed = [s for s in numbers.STYLES if decimal in (None, s.decimal)]
        return [s for s in allowed if thousands in (None, s.thousands)]

    def _before(self, column: Column) -> Column | None:
        """The same column in the earlier input, unless the settings now give it another kind."""
        before = self.earlier.by_key.get(column.key) if self.earlier else None
        if not (before and before.kind and self._given_kind(column) in (None, before.kind)):
            return None
        return before

    @cached_property
    def needed(self) -> dict[str, Column]:
        """The features that every input must have, by key."""
        inherits = self.earlier and self.earlier.format != "libsvm" and not self.roles.predicting
        earlier = self.earlier.features if self.earlier and inherits else {}
        kept = [c for c in earlier.values() if self.roles.features.allows(c.name, c.kind)]
        return {column.key: column for column in [*kept, *self.roles.needed]}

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
            if len(names) == 1 and name_key(name) in name_key(names[0]).split():
                hint = "For aligned columns, set source.delimiter to spaces."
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
                f"{problem} Add it; or list it under features.ignore, to go on without it; or "
                "start over with --fresh, or in a new run with model.warm_start."
            )
        for key, name in (
            []
            if roles.predicting or (self.earlier and not roles.are_new)
            else roles.features.mentions()
        ):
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
        cells, kind = head.columns[name], head.kinds.get(name, "numeric")
        return pa.types.is_map(cells.type) or (kind == "numeric" and numbers.are_plain(cells))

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
        style = numbers.infer_style(evidence, self.styles, earlier, self.file)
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


def _count_values(cells: arrow.Array, texts: Counter[str] | None) -> int:
    if texts is not None:
        return sum(count for text, count in texts.items() if is_value(text))
    if pa.types.is_map(cells.type):
        return SETTLED
    return int(np.count_nonzero(np.diff(arrow.to_bytes(cells)[1])))
