"""A run's metrics: of all rows, of the most recent and of the baselines; their history; drift."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_sgd.checkpoint.parts import Part, Tree, by_itself, kept, merged, summed
from stream_sgd.data.values import Task
from stream_sgd.jit.types import Flags, Floats, Integers
from stream_sgd.model.metrics.accumulators import (
    Accumulator,
    RegressionAccumulator,
    Scored,
    new_accumulator,
)
from stream_sgd.model.metrics.baseline import Baseline
from stream_sgd.model.metrics.drift import DriftDetector
from stream_sgd.model.settings import RECENT_ROWS

FIRST_STRIDE, MOST_POINTS = 32, 256


class RecentRows:
    """The last rows that were scored. Blocks are joined only when they are asked for."""

    def __init__(self) -> None:
        self._parts = [Scored(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros((0, 0)))]
        self._rows = 0

    def add(self, scored: Scored, window: int) -> None:
        self._parts.append(latest := scored.rows(np.s_[-window:]))
        self._rows += max(len(latest.actual), 1)
        if self._rows > 2 * window:
            self.last(window)

    def last(self, window: int) -> Scored:
        self._parts = [rows := Scored.join(self._parts).rows(np.s_[-window:])]
        self._rows = len(rows.actual)
        return rows

    def snapshot(self) -> Tree:
        return Scored.join(self._parts)._asdict()

    def restore(self, saved: Tree) -> None:
        self._parts = [Scored(**saved)]

    def merge(self, shards: Sequence["RecentRows"]) -> None:
        self._parts += [part for shard in shards for part in shard._parts]


@dataclass(eq=False)
class Scoreboard(Part):
    overall: Accumulator = merged(by_itself)
    baseline: Accumulator = merged(by_itself)
    persistence: Accumulator = merged(by_itself)  # It repeats the last label.
    guesser: Baseline = merged(by_itself, Baseline)
    window: int = kept(lambda: RECENT_ROWS)
    recent: RecentRows = merged(by_itself, RecentRows)
    rows: int = merged(summed)
    drift: DriftDetector = merged(by_itself, DriftDetector)
    # A `point` after every `stride` rows, or each round. When it is full, the stride doubles.
    curve: list[list[float]] = kept(list)
    stride: int = kept(lambda: FIRST_STRIDE)

    @classmethod
    def of(cls, task: Task, probabilities: bool) -> "Scoreboard":
        sums = new_accumulator(task, probabilities)
        return cls(sums, sums.emptied(), new_accumulator(task, probabilities=False))

    def add(self, scored: Scored, last_labels: Floats | None = None) -> None:
        """`last_labels` has the last that was known when each row was predicted, if it came late.

        A prediction from before any label is not scored.
        """
        counted = ~np.isnan(scored.actual) & (scored.weights > 0)
        if not counted.all():
            scored = scored.rows(counted)
        in_turn = self.guesser.last_labels(scored.actual)
        last = in_turn if last_labels is None else last_labels[counted]
        weights, is_blind = scored.weights, np.isnan(last)
        if is_blind.any():
            scored = scored._replace(weights=np.where(is_blind, 0.0, weights))
        self.drift.add(scored, self.rows)
        self.recent.add(scored.rows(~is_blind) if is_blind.any() else scored, self.window)
        self.persistence.add(scored._replace(predictions=last))
        guessed = self.guesser.predict(scored._replace(weights=weights))._replace(
            weights=scored.weights
        )
        done = 0
        while done < len(weights):
            part = np.s_[
                done : (stop := min(done + self.stride - self.rows % self.stride, len(weights)))
            ]
            self.overall.add(scored.rows(part))
            self.baseline.add(guessed.rows(part))
            self.rows, done = self.rows + stop - done, stop
            if self.rows % self.stride == 0:
                self._add_point()

    def point(self) -> list[float]:
        return [self.rows, *self.overall.totals(), *self.baseline.totals()]

    def recent_rows(self) -> Scored:
        return self.recent.last(self.window)

    def recent_sums(self) -> Accumulator:
        sums = self.overall.emptied()
        sums.add(self.recent_rows())
        return sums

    def for_shard(self) -> "Scoreboard":
        """An empty scoreboard whose baseline goes on from this one's."""
        sums = self.overall.emptied(), self.baseline.emptied(), self.persistence.emptied()
        return Scoreboard(*sums, deepcopy(self.guesser), self.window)

    def renumber(self, numbers: Integers, classes: int) -> None:
        """Give class c the number `numbers[c]`, of so many. Do this to all before a merge."""
        for part in self.overall, self.baseline, self.persistence, self.guesser:
            if classes and not isinstance(part, RegressionAccumulator):
                part.renumber(numbers, classes)
        if classes:
            self.recent.restore(self.recent_rows().renumbered(numbers, classes)._asdict())

    def keep_classes(self, is_kept: Flags) -> None:
        for part in self.overall, self.baseline, self.persistence, self.guesser:
            if not isinstance(part, RegressionAccumulator):
                part.keep(is_kept)
        rows, count = self.recent_rows(), int(is_kept.sum())
        numbers = np.where(is_kept, is_kept.cumsum() - 1, count)
        rows = rows.renumbered(numbers, count + 1)
        rows.predictions[rows.predictions == count] = np.nan
        rows = rows._replace(scores=rows.scores[:, :count].copy()).rows(rows.actual < count)
        self.recent.restore(rows._asdict())

    def merge(self, shards: Sequence[Self]) -> None:
        super().merge(shards)
        self._add_point()

    def snapshot(self) -> Tree:
        self.recent_rows()  # Drops those that are past the window.
        return super().snapshot()

    def _add_point(self) -> None:
        self.curve.append(self.point())
        if len(self.curve) == MOST_POINTS:
            self.curve, self.stride = self.curve[1::2], 2 * self.stride
