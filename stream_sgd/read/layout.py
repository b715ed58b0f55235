"""An input's layout: how its records are framed, and how each column is read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from stream_sgd import arrow, grids
from stream_sgd.errors import quoted
from stream_sgd.features import KINDS, Kind
from stream_sgd.read.numbers import Style
from stream_sgd.read.records import Framing
from stream_sgd.read.settings import Format
from stream_sgd.values import Integers, name_key

Role: TypeAlias = Literal["feature", "target", "id", "weight"]

_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}


class Column(NamedTuple):
    name: str  # As it was first spelt, in whatever file.
    role: Role
    kind: Kind | None = None  # None until it has had a value. Labels are categorical.
    unit: str = ""
    day_first: bool = False
    keeps_na: bool = False  # NA is a value here, as it is among codes.
    numbered: bool = False  # Labels that are all numbers.


class Grid(NamedTuple):
    """Features that are read alike, and so together, in the order of their names."""

    column: Column  # How each is read, under the grid's name.
    spellings: tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    format: Format
    names: tuple[str, ...]  # Every column, as this input spells it.
    columns: Mapping[str, Column] = field(default_factory=dict)  # Those that are read.
    framing: Framing = field(default_factory=Framing)
    style: Style = field(default_factory=Style)
    header: str = ""  # As the scanner tidies it, to know it when it comes again.
    lines_above: int = 0  # The lines before the first row.
    totals_in: str | None = None  # The column in which "Total" marks a row of totals.
    labels: tuple[str, ...] = ()  # Those in the head.
    types: Mapping[str, Any] = field(default_factory=dict)  # For JSON: each key's path and type.

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """The features that have a kind."""
        return {c.name: c.kind for c in self.columns.values() if c.role == "feature" and c.kind}

    @cached_property
    def by_key(self) -> dict[str, Column]:
        return {name_key(column.name): column for column in self.columns.values()}

    @cached_property
    def grids(self) -> dict[str, Grid]:
        alike: dict[Column, list[str]] = {}
        for name, column in sorted(self.columns.items(), key=lambda item: name_key(item[1].name)):
            is_cell_by_cell = column.kind in ("numeric", "categorical") and name != self.totals_in
            if column.role == "feature" and is_cell_by_cell:
                alike.setdefault(column._replace(name=""), []).append(name)
        return {
            name: Grid(column._replace(name=name), tuple(spellings))
            for column, spellings in alike.items()
            for name in [grids.name_of(self.columns[spelling].name for spelling in spellings)]
        }

    @cached_property
    def places(self) -> dict[str, Integers]:
        """Which of a record's fields make each grid, and each other column that is read."""
        place = {name: place for place, name in enumerate(self.names)}
        gridded = {name for grid in self.grids.values() for name in grid.spellings}
        apart = (name for name in place if name in self.columns or name == self.totals_in)
        groups: dict[str, tuple[str, ...]] = {
            name: (name,) for name in apart if name not in gridded
        }
        groups |= {name: grid.spellings for name, grid in self.grids.items()}
        return {key: np.array([place[name] for name in names]) for key, names in groups.items()}

    def with_columns(self, columns: Mapping[str, Column]) -> "Layout":
        names = tuple(dict.fromkeys([*self.names, *columns]))
        return replace(self, names=names, columns={**self.columns, **columns})

    def describe(self) -> str:
        """One line for a person to check."""
        notes: list[str] = [self.format]
        if self.format == "csv":
            mark = self.framing.delimiter
            notes.append(_DELIMITER_NAMES.get(mark, f"fields apart by {quoted(mark)}"))
        if self.style.decimal == ",":
            notes.append("decimal commas")
        if self.style.thousands:
            notes.append(f"thousands apart by {quoted(self.style.thousands)}")
        if self.lines_above > bool(self.header):
            notes.append(f"rows from line {self.lines_above + 1}")
        groups = []
        for kind in KINDS if self.format != "libsvm" else ():
            if names := [name for name, own in self.kinds.items() if own == kind]:
                listed = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
                groups.append(f"{len(names):,} {kind} ({listed})")
        return "; ".join([", ".join(notes), *groups])

    def snapshot(self) -> dict[str, Any]:
        saved = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {**saved, "columns": list(self.columns.items()), "types": list(self.types.items())}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Layout":
        parts = {
            **{name: saved[name] for name in cls.__dataclass_fields__},
            **{name: tuple(saved[name]) for name in ("names", "labels")},
            "columns": {name: Column(*column) for name, column in saved["columns"]},
            "framing": Framing(*saved["framing"]),
            "style": Style(*saved["style"]),
            "types": dict(saved["types"]),
        }
        return cls(**parts)


class Raw(NamedTuple):
    """Rows as a format parses them, with empty cells in the place of a record that it could not."""

    columns: dict[str, arrow.Array]  # Floats within range, moments, strings, or grids of strings.
    lines: Integers  # Counted from 0.
    problems: dict[int, str]
    text_of: Callable[[int], str]  # By row.
    worded: frozenset[str] = frozenset()  # Columns whose own type says that they are not numbers.
    types: Mapping[str, Any] = {}


class Head(NamedTuple):
    """A layout with no columns yet, and the offset and length of the first row."""

    layout: Layout
    first_row: tuple[int, int]
