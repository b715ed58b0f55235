"""An input's layout: how its records are framed, and how each column is read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stream_sgd.data import arrow, column_groups
from stream_sgd.data.cells.numbers import Style
from stream_sgd.data.column import Column
from stream_sgd.data.feature_settings import KINDS, Kind
from stream_sgd.errors import quoted
from stream_sgd.jit.types import Integers
from stream_sgd.read.formats.scanner import Framing
from stream_sgd.read.settings import Format

_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


class Group(NamedTuple):
    """Feature columns that are parsed in the same way, and so together, in name order."""

    column: Column  # How each is read, under the group's name.
    spellings: tuple[str, ...]  # The members' names, as this input spells them.


@dataclass(frozen=True)
class Layout:
    format: Format
    names: tuple[str, ...]  # Every column, as this input spells it.
    columns: Mapping[str, Column] = field(default_factory=dict)  # Those that are read.
    framing: Framing = field(default_factory=Framing)
    style: Style = field(default_factory=Style)
    header: str = ""  # As the scanner tidies it, so that a repeat of it can be recognised.
    lines_above: int = 0  # The lines before the first row.
    totals_in: str | None = None  # The column in which "Total" marks a row of totals,
    totals_from: Mapping[str, float] = field(default_factory=dict)  # if its numbers are this large.
    labels: tuple[str, ...] = ()  # Those in the head.
    thin: Mapping[str, int] = field(default_factory=dict)  # Kinds that rest on so few values.
    types: Mapping[str, Any] = field(default_factory=dict)  # For JSON: each key's path and type.

    @cached_property
    def features(self) -> dict[str, Column]:
        """The feature columns that have a kind, by name."""
        return {c.name: c for c in self.columns.values() if c.role == "feature" and c.kind}

    @cached_property
    def by_key(self) -> dict[str, Column]:
        return {column.key: column for column in self.columns.values()}

    @cached_property
    def groups(self) -> dict[str, Group]:
        alike: dict[Column, list[str]] = {}
        for name, column in sorted(self.columns.items(), key=lambda item: item[1].key):
            is_cell_by_cell = column.kind in ("numeric", "categorical") and name != self.totals_in
            if column.role == "feature" and is_cell_by_cell:
                alike.setdefault(column._replace(name=""), []).append(name)
        groups = {}
        for column, spellings in alike.items():
            name = column_groups.name_of(self.columns[spelling].name for spelling in spellings)
            groups[name] = Group(column._replace(name=name), tuple(spellings))
        return groups

    @cached_property
    def places(self) -> dict[str, Integers]:
        """The indices of a record's fields, for each group and each other column that is read."""
        place = {name: place for place, name in enumerate(self.names)}
        grouped = {name for group in self.groups.values() for name in group.spellings}
        apart = (name for name in place if name in self.columns or name == self.totals_in)
        members = {name: [name] for name in apart if name not in grouped}
        members |= {name: list(group.spellings) for name, group in self.groups.items()}
        return {key: np.array([place[name] for name in names]) for key, names in members.items()}

    def describe(self) -> str:
        """One line for a person to check."""
        notes: list[str] = [self.format]
        if self.format == "csv":
            mark = self.framing.delimiter
            notes.append(_DELIMITER_NAMES.get(mark, f"fields apart by {quoted(mark)}"))
        if self.framing.escapes:
            notes.append("backslash escapes")
        if self.style.decimal == ",":
            notes.append("decimal commas")
        if self.style.thousands:
            notes.append(f"thousands apart by {quoted(self.style.thousands)}")
        if self.lines_above > bool(self.header):
            notes.append(f"rows from line {self.lines_above + 1}")
        kinds = []
        for kind in KINDS if self.format != "libsvm" else ():
            if names := [name for name, column in self.features.items() if column.kind == kind]:
                listed = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
                kinds.append(f"{len(names):,} {kind} ({listed})")
        return "; ".join([", ".join(notes), *kinds])

    def snapshot(self) -> dict[str, Any]:
        saved = {name: getattr(self, name) for name in self.__dataclass_fields__}
        columns = {name: column.snapshot() for name, column in self.columns.items()}
        parts = {"framing": self.framing._asdict(), "style": self.style._asdict()}
        return saved | parts | {"columns": columns, "types": list(self.types.items())}

    @classmethod
    def from_snapshot(cls, saved: dict[str, Any]) -> "Layout":
        parts = {
            **{name: saved[name] for name in cls.__dataclass_fields__ if name in saved},
            **{name: tuple(saved[name]) for name in ("names", "labels")},
            "columns": {name: Column.from_snapshot(c) for name, c in saved["columns"].items()},
            "framing": Framing(**saved["framing"]),
            "style": Style(**saved["style"]),
            "types": dict(saved["types"]),
        }
        return cls(**parts)


class Raw(NamedTuple):
    """Rows as a format parses them, before conversion. A malformed record has empty cells."""

    columns: dict[str, arrow.Array]  # Floats in range, timestamps, strings, or groups of strings.
    lines: Integers  # Counted from 0.
    problems: dict[int, str]
    text_of: Callable[[int], str]  # By row.
    textual: frozenset[str] = frozenset()  # Columns whose own type says that they hold strings.
    types: Mapping[str, Any] = {}
    kinds: Mapping[str, Kind] = {}  # Those that the columns' own types leave no doubt of.


class Head(NamedTuple):
    """A layout with no columns yet, and the offset and length of the first row."""

    layout: Layout
    first_row: tuple[int, int]
