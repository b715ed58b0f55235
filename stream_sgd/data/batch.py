"""Some rows, as a reader hands them to a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from stream_sgd.data import arrow
from stream_sgd.data.column import Column
from stream_sgd.jit.types import Floats


class BadRow(NamedTuple):
    file: str
    line: int
    reason: str
    text: str


@dataclass(frozen=True)
class Batch:
    """Rows in order. A bad row keeps its place, with no target, so that output matches input."""

    table: arrow.Table  # A missing number is NaN or null, and a missing string is empty.
    columns: Mapping[str, Column]  # The features, by name. The table may hold others.
    targets: Floats  # For classes, an index into `labels`. NaN is no target.
    weights: Floats
    labels: list[Any] = field(default_factory=list)
    ids: arrow.Array | None = None
    bad: dict[int, BadRow] = field(default_factory=dict)
    prepared: Any = None  # The result of the model's `prepare`, if a parsing thread has run it.

    @staticmethod
    def unlabelled(table: arrow.Table, columns: Mapping[str, Column], rows: int) -> "Batch":
        return Batch(table, columns, np.full(rows, np.nan), np.ones(rows))

    def __len__(self) -> int:
        return len(self.targets)

    def rows(self, start: int, stop: int) -> Self:
        if stop - start == len(self):
            return self
        return replace(
            self,
            table=self.table[start:stop],
            targets=self.targets[start:stop],
            weights=self.weights[start:stop],
            ids=None if self.ids is None else self.ids[start:stop],
            bad={row - start: bad for row, bad in self.bad.items() if start <= row < stop},
            prepared=None,
        )
