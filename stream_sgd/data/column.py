"""A column's kind, and how its values are read. Files, frames and dicts all go by this."""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_sgd.data import arrow
from stream_sgd.data.cells import dates, numbers
from stream_sgd.data.cells.numbers import Style
from stream_sgd.data.cells.trimming import trimmed
from stream_sgd.data.feature_settings import Kind
from stream_sgd.data.values import is_plain, name_key, to_category, to_number, twin_key

Role: TypeAlias = Literal["feature", "target", "id", "weight"]
# How a category is matched. A code may be in full-width letters, and a word in any case as well.
Spelling: TypeAlias = Literal["exact", "code", "word"]


class Column(NamedTuple):
    """A layout has one for each column that it reads, and a model saves one for each feature."""

    name: str  # As the first input that had it spelt it.
    role: Role = "feature"
    kind: Kind | None = None  # None until it has had a value. Labels are categorical.
    missing: tuple[str, ...] = ()  # The spellings of a missing value.
    decimal: str = "."
    thousands: str = ""
    unit: str = ""
    day_first: bool | None = None  # None if it is unknown, and then only ISO dates are read.
    numbered: bool = False  # For a target: whether its labels are numbers.
    spelling: Spelling = "word"
    width: int = 0  # That of codes with leading zeros, which a spreadsheet or pandas may drop.
    is_twin: bool = False  # In Python, another column has the same name but for its letter case.

    @property
    def key(self) -> str:
        return twin_key(self.name) if self.is_twin else name_key(self.name)

    @property
    def style(self) -> Style:
        return Style(self.decimal, self.thousands)

    @property
    def sentinels(self) -> list[float]:
        """The numbers that stand for a missing value, such as -9999."""
        exact = [float(text) for text in map(self.style.plain, self.missing) if is_plain(text)]
        return [*exact, *(float(np.float32(number)) for number in exact if abs(number) < 1e38)]

    @property
    def rewrites_values(self) -> bool:
        """Whether `parse_value` can change a word or a date."""
        return bool(self.missing or self.width or self.day_first is not None)

    def parse(self, cells: arrow.Array) -> tuple[arrow.Array, dict[int, str]]:
        """Cells as floats, timestamps or trimmed strings, and a message for each bad row."""
        faults: dict[int, str] = {}
        is_text = pa.types.is_string(cells.type)
        if self.kind == "numeric":
            if is_text:
                floats, faults = numbers.parse(cells, self.style, self.unit, self.missing)
                cells = arrow.from_numpy(floats)
            if (sentinels := self.sentinels) and cells.type == pa.float64():
                is_sentinel = pc.is_in(cells, arrow.from_numpy(np.array(sentinels)))
                cells = arrow.blank_out(cells, is_sentinel)
        elif is_text:
            cells = trimmed(cells, self.missing)
            if self.kind == "datetime":
                cells = arrow.blank_out(cells, pc.equal(cells, arrow.text("")))
                return dates.parse(cells, bool(self.day_first))
            if self.width:
                padded = pc.ascii_lpad(cells, self.width, "0")
                cells = pc.if_else(pc.ascii_is_decimal(cells), padded, cells)
        return cells, faults

    def parse_value(self, value: Any) -> Any:
        """One Python value, as `parse` would read it in a cell. Raises ValueError if it is bad."""
        if isinstance(value, str):
            text = value.strip()
            if text in self.missing:
                value = None
            elif self.kind == "numeric":
                plain = self.style.plain(text.replace(self.unit, "", 1).strip())
                value = plain if is_plain(plain) else value
            elif self.kind == "datetime" and self.day_first is not None:
                value = dates.read(text, self.day_first) or value
        if self.kind == "numeric":
            number = to_number(value)
            return math.nan if self.missing and number in self.sentinels else number
        if self.width and (code := to_category(value)).isdecimal():
            return code.zfill(self.width)
        return dates.to_moment(value) if self.kind == "datetime" else value

    def snapshot(self) -> dict[str, Any]:
        """Only what differs from the defaults, as there may be 100,000 columns."""
        return {k: v for k, v in self._asdict().items() if v != self._field_defaults.get(k)}

    @classmethod
    def from_snapshot(cls, saved: dict[str, Any]) -> "Column":
        return cls(**saved)._replace(missing=tuple(saved.get("missing", ())))
