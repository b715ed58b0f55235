"""What an input's first rows give cause to doubt: a number for "missing", or a leaked target."""

import logging

import numpy as np

from stream_sgd.data import arrow, column_groups
from stream_sgd.errors import quoted
from stream_sgd.jit.types import Floats
from stream_sgd.read.block import Block

ROWS, FEWEST_ROWS, MOST_COLUMNS = 1_000, 100, 200
FAR = 5.0  # A sentinel lies so many times the other values' range beyond them.
UNEXPLAINED = 1e-5  # The share of the target's variance that a leak leaves.

log = logging.getLogger(__name__)


class FirstRows:
    """Gathers a stream's first labelled rows, and then says once what it suspects."""

    def __init__(self) -> None:
        self._numbers: dict[str, Floats] = {}
        self._words: dict[str, list[str]] = {}
        self._targets: list[object] = []
        self._has_warned = False

    def add(self, block: Block) -> "FirstRows":
        before, is_narrow = len(self._targets), 0 < len(block.columns) <= MOST_COLUMNS
        if before >= ROWS or not is_narrow or block.layout.format == "libsvm":
            return self
        rows = np.flatnonzero(~np.isnan(block.targets))[: ROWS - before]
        targets = block.targets[rows].tolist()
        self._targets += [block.labels[int(t)] for t in targets] if block.labels else targets
        for name, cells in column_groups.columns(block.table.take(arrow.from_numpy(rows))).items():
            if block.columns[name].kind == "numeric":
                earlier = self._numbers.get(name, np.zeros(0))
                gap = np.full(before - len(earlier), np.nan)
                self._numbers[name] = np.concatenate([earlier, gap, arrow.to_floats(cells)])
            elif block.columns[name].kind == "categorical":
                self._words.setdefault(name, []).extend(cells.to_pylist())
        return self

    @property
    def is_full(self) -> bool:
        return len(self._targets) >= ROWS

    def warn(self) -> None:
        if self._has_warned or len(self._targets) < FEWEST_ROWS:
            return
        self._has_warned = True
        for name, value in self.sentinels().items():
            log.warning(
                f"Column {quoted(name)} often holds {value:.10g}, far from its other values. If "
                "that means missing, put it in source.na_values."
            )
        self.warn_of_leaks()

    def warn_of_leaks(self) -> None:
        if len(self._targets) >= FEWEST_ROWS and (names := self._leaks()):
            log.warning(
                f"The target follows exactly from {', '.join(map(quoted, names))}. If that is not "
                "known when a prediction is made, list it under features.ignore."
            )

    def sentinels(self) -> dict[str, float]:
        """By column, a value that is lone, far and repeated."""
        found, is_regression = {}, self._targets and not isinstance(self._targets[0], str)
        target = {"the target": np.array(self._targets, float)} if is_regression else {}
        for name, column in (self._numbers | target).items():
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            for end, rest in ((0, values[1:]), (-1, values[:-1])) if len(values) > 10 else ():
                is_far = np.abs(rest - values[end]).min() > FAR * np.ptp(rest)
                if is_far and values[end] and counts[end] >= 3:
                    found[name] = float(values[end])
        return found

    def is_ordinary(self, value: float) -> bool:
        """Whether some column has this value among its usual ones."""
        far = self.sentinels()
        return any(
            value in column and far.get(name) != value for name, column in self._numbers.items()
        )

    def _leaks(self) -> list[str]:
        labels, codes = np.unique(np.array(self._targets), return_inverse=True)
        count, is_regression = len(codes), labels.dtype.kind == "f"
        if count - np.bincount(codes).max() < FEWEST_ROWS / 5:
            return []
        columns: dict[str, Floats | list[str]] = {**self._numbers, **self._words}
        found = [
            name for name, cells in columns.items() if len(cells) == count and _tells(cells, codes)
        ]
        whole = {n: c for n, c in self._numbers.items() if len(c) == count and np.ptp(c) > 0}
        if found or not (is_regression and 0 < len(whole) < count / 10):
            return found
        table = np.column_stack([*whole.values(), labels[codes]])
        table = (table - table.mean(axis=0)) / table.std(axis=0)
        effects = np.linalg.lstsq(table[:, :-1], table[:, -1])[0]
        is_exact = np.mean(np.square(table[:, :-1] @ effects - table[:, -1])) < UNEXPLAINED
        return [
            name
            for name, effect in zip(whole, effects, strict=True)
            if is_exact and abs(effect) > 0.01
        ]


def _tells(cells: Floats | list[str], codes: np.ndarray) -> bool:
    """Whether a column of a few values has one target for each."""
    values, places = np.unique(np.array(cells), return_inverse=True)
    return len(values) <= len(codes) / 10 and len(np.unique(places * len(codes) + codes)) == len(
        values
    )
