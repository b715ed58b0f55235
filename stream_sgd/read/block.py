"""What a reader hands over: some rows, and where they were."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from stream_sgd import arrow
from stream_sgd.read.layout import Layout
from stream_sgd.read.positions import Position
from stream_sgd.values import Floats, Integers


class BadRow(NamedTuple):
    file: str
    line: int
    reason: str
    text: str


@dataclass(frozen=True)
class Block:
    """Rows in order. A bad row keeps its place, with no target, so that output matches input."""

    layout: Layout
    table: arrow.Table  # The features.
    targets: Floats  # For classes, a place in `labels`. NaN is no target.
    labels: list[Any]
    weights: Floats
    ids: arrow.Array | None
    file: str
    lines: Integers  # Where each row starts, from 1.
    bad: dict[int, BadRow]
    text_of: Callable[[int], str]  # By line.
    position: Position | None  # After the last row. A pipe has none.
    position_before: Callable[[int], Position | None]  # By line.
    read_at: float  # By `time.monotonic`.
    provisional: bool = False  # These rows end a file without a line end, so they may yet grow.
    prepared: Any = None  # What the reader's `prepare` made of `table`.

    def __len__(self) -> int:
        return len(self.lines)

    def rows(self, start: int, stop: int) -> "Block":
        part = slice(start, stop)
        return replace(
            self,
            table=self.table[part],
            prepared=None,
            targets=self.targets[part],
            weights=self.weights[part],
            ids=None if self.ids is None else self.ids[part],
            lines=self.lines[part],
            bad={row - start: bad for row, bad in self.bad.items() if start <= row < stop},
            position=self.position if stop >= len(self) else self.position_before(self.lines[stop]),
        )
