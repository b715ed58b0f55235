"""What the baselines predict: the mean or the class frequencies so far, and the last label."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any

import numpy as np

from stream_sgd.checkpoint.parts import Part, merged, record
from stream_sgd.jit.compile import compiled
from stream_sgd.jit.types import Flags, Floats, Integers
from stream_sgd.model.metrics.accumulators import Scored


def _gains_added(own: Floats, shards: Sequence[Floats]) -> Floats:
    return sum((shard - own for shard in shards), own)


def _weighted_mean(own: Any, shards: Sequence[Any]) -> Any:
    sums = [np.array([1.0, target["mean"].item()]) * target["weight"] for target in (own, *shards)]
    weight, total = _gains_added(sums[0], sums[1:])
    own[0] = weight, total / weight if weight else 0.0
    return own


def _last_known(own: float | None, shards: Sequence[float | None]) -> float | None:
    return next((last for last in reversed(shards) if last is not None), own)


@dataclass(eq=False)
class Baseline(Part):
    """A shard starts from a copy of it."""

    counts: Floats = merged(_gains_added, lambda: np.zeros(0))  # The weight of each class.
    target: Any = merged(_weighted_mean, lambda: record("weight", "mean"))
    last: float | None = merged(_last_known, NoneType)

    def last_labels(self, labels: Floats) -> Floats:
        """For each row, the last of the labels before it; NaN if there is none."""
        known = np.append(np.nan if self.last is None else self.last, labels)
        if np.isnan(labels).any():
            known = known[np.maximum.accumulate(np.arange(len(known)) * ~np.isnan(known))]
        return known[:-1]

    def predict(self, scored: Scored) -> Scored:
        """The same rows with the baseline's predictions. It learns each after predicting it."""
        self.make_room(scored.scores.shape[1])
        predictions, scores = np.empty(len(scored.actual)), np.empty_like(scored.scores)
        _predict(self.counts, self.target, scored.actual, scored.weights, predictions, scores)
        self.last = float(scored.actual[-1]) if len(scored.actual) else self.last
        return scored._replace(predictions=predictions, scores=scores)

    def make_room(self, classes: int) -> None:
        if classes > len(self.counts):
            self.counts = np.pad(self.counts, (0, classes - len(self.counts)))

    def keep(self, is_kept: Flags) -> None:
        self.make_room(len(is_kept))
        self.counts = self.counts[is_kept]
        if self.last is not None:  # A dropped class becomes the one before it.
            self.last = (
                max(float(is_kept[: int(self.last) + 1].sum()) - 1, 0.0) if is_kept.any() else None
            )

    def renumber(self, numbers: Integers, classes: int) -> None:
        self.counts = np.bincount(numbers[: len(self.counts)], self.counts, classes).astype(float)
        self.last = None if self.last is None else float(numbers[int(self.last)])


@compiled
def _predict(
    counts: Floats,
    target: Any,
    actual: Floats,
    weights: Floats,
    predictions: Floats,
    scores: Floats,
) -> None:
    s = target[0]
    for i in range(len(actual)):
        is_label = not math.isnan(actual[i])
        if scores.shape[1] == 0:
            predictions[i] = s.mean
            if is_label:
                s.weight += weights[i]
                s.mean += weights[i] / s.weight * (actual[i] - s.mean)
            continue
        total, best = 0.0, 0
        for c in range(scores.shape[1]):
            total += counts[c]
            best = c if counts[c] > counts[best] else best
        predictions[i] = best if total > 0.0 else math.nan
        for c in range(scores.shape[1]):
            scores[i, c] = counts[c] / total if counts[c] > 0.0 else math.nan
        if is_label:
            counts[int(actual[i])] += weights[i]
