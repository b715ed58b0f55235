"""A kind that rests on few values is provisional: it is settled again at 32 values, and at 256.

Until then a value that does not fit is missing. Readers and Python's inputs both go by this.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from stream_sgd.data.cells import numbers
from stream_sgd.data.cells.numbers import Style
from stream_sgd.data.column import Column
from stream_sgd.data.infer import Evidence
from stream_sgd.data.values import is_plain
from stream_sgd.errors import quoted

FIRST_REVIEW, SETTLED = 32, 256
MOST_PROVISIONAL = 1_000  # Columns. In a wider table every kind is final.
LONGEST_KEPT = 200

_DIGIT = re.compile(r"(?!^0)[0-9]")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tally:
    """A provisional column's values so far, and how many of them its first kind rested on."""

    rests_on: int
    values: Counter[str] = field(default_factory=Counter)

    @property
    def wanted(self) -> int:
        """How many more values will settle it."""
        return 0 if self.rests_on >= SETTLED else SETTLED - self.values.total()

    def plus(self, texts: Sequence[str]) -> "Tally":
        if len(texts) >= self.wanted:
            return Tally(SETTLED)
        return Tally(self.rests_on, self.values + Counter(map(_kept, texts)))

    def reviews(self, texts: Sequence[str]) -> Iterator[tuple[int, Counter[str]]]:
        """For each review that is due among these values: its place, and the values up to it."""
        for count in FIRST_REVIEW, SETTLED:
            if count > self.rests_on and 0 < (more := count - self.values.total()) <= len(texts):
                yield more - 1, self.values + Counter(map(_kept, texts[:more]))

    def snapshot(self) -> dict[str, Any]:
        return {"rests_on": self.rests_on, "values": sorted(map(list, self.values.items()))}

    @classmethod
    def from_snapshot(cls, saved: dict[str, Any]) -> "Tally":
        return cls(saved["rests_on"], Counter(dict(saved["values"])))


def settle(
    file: str, column: Column, values: Counter[str], styles: list[Style], day_first: bool | None
) -> Column:
    """The likeliest way to read a column that has no kind yet. The first of `styles` wins a tie.

    Raises UsageError only if the values can be read in two ways, as 01/02/2025 can.
    """
    values = Counter(dict(sorted(values.items())))  # As they come back from a checkpoint.
    bare = Counter({(column.name, numbers.split_unit(text)[0]): n for text, n in values.items()})
    is_read = all(styles[0].reads(t) or not numbers.looks_like_number(t) for _, t in bare)
    style = styles[0] if is_read else numbers.infer_style(bare, styles, None, file)
    evidence = Evidence(file, column, values, style, must_choose=True)
    return evidence.without_unit(must_be_numbers=False).typed(None, None, day_first)


def announce(before: Column, after: Column, values: Counter[str]) -> None:
    if before.kind != after.kind:
        log.warning(
            f"Column {quoted(after.name)} was taken for {before.kind}, but its first "
            f"{values.total()} values show that it is {after.kind}. It starts afresh."
        )
    if after.kind == "numeric" and (words := set(after.missing) - set(before.missing)):
        shown = ", ".join(map(quoted, sorted(words)))
        log.warning(f"In column {quoted(after.name)}, {shown} is read as a missing value.")


def _kept(text: str) -> str:
    """A number's digits say nothing of its kind, so a checkpoint need not hold them."""
    is_number = is_plain(text) or numbers.looks_like_number(numbers.split_unit(text)[0])
    if is_number or len(text) <= LONGEST_KEPT:
        return _DIGIT.sub("1", text[:LONGEST_KEPT]) if is_number else text
    return text[: LONGEST_KEPT - 1] + text[-1]
