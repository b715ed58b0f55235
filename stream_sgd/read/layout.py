"""An input's layout: how its records are framed, and how each column is read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

from stream_sgd import arrow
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


@dataclass(frozen=True)
class Layout:
    format: Format
    names: tuple[str, ...]  # Every column, as this input spells it.
    columns: Mapping[str, Column] = field(default_factory=dict)  # Those that are read.
    framing: Framing = field(default_factory=Framing)
    style: Style = field(default_factory=Style)
    header: str = ""  # As the scanner tidies it, to know it when it comes again.
    lines_above: int = 0  # The lines before the first row.
    gaps: tuple[str, ...] = ()  # How the head's numeric columns spell a missing value.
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
            **saved,
            **{name: tuple(saved[name]) for name in ("names", "gaps", "labels")},
            "columns": {name: Column(*column) for name, column in saved["columns"]},
            "framing": Framing(*saved["framing"]),
            "style": Style(*saved["style"]),
            "types": dict(saved["types"]),
        }
        return cls(**parts)


class Raw(NamedTuple):
    """Rows as a format parses them, with nulls in the place of a record that it could not."""

    columns: dict[str, arrow.Array]  # Floats that are within range, moments, or else strings.
    lines: Integers  # Counted from 0.
    problems: dict[int, str]
    text_of: Callable[[int], str]  # By row.
    worded: frozenset[str] = frozenset()  # Columns whose own type says that they are not numbers.
    types: Mapping[str, Any] = {}


class Head(NamedTuple):
    """A layout with no columns yet, and the offset and length of the first row."""

    layout: Layout
    first_row: tuple[int, int]
