"""Sums over scored rows, from which the metrics follow.

They are added row by row, in order, so that a block's edge changes no bit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stream_sgd.checkpoint.parts import Part, kept, merged, record, summed
from stream_sgd.data.values import Task, label_order
from stream_sgd.jit.compile import compiled, inlined
from stream_sgd.jit.types import Flags, Floats, Integers

SMALLEST_PROBABILITY = 1e-6

# ROC AUC counts rows by their odds, in bins that are a float's exponent and first 7 bits. Odds in
# one bin differ by under 0.8%; those beyond 2^±20 share the bins at the ends.
ODDS_BITS, ODDS_OCTAVES = 7, 20
BINS = 2 * ODDS_OCTAVES << ODDS_BITS
_FIRST_BIN = (1023 - ODDS_OCTAVES) << ODDS_BITS


class Scored(NamedTuple):
    """Rows as they were predicted. A class is its number; NaN is no target, or no prediction."""

    actual: Floats
    weights: Floats
    predictions: Floats
    scores: Floats  # By row and class: the probability, NaN if the class was not yet known.

    def rows(self, which: Any) -> "Scored":
        return Scored(*(array[which] for array in self))

    def renumbered(self, numbers: Integers, classes: int) -> "Scored":
        """With class c as number `numbers[c]`, of so many."""
        scores, by_old = np.full((len(self.actual), classes), np.nan), np.append(numbers, np.nan)
        scores[:, numbers[: self.scores.shape[1]]] = self.scores
        actual, predictions = by_old[
            np.nan_to_num([self.actual, self.predictions], nan=-1).astype(np.intp)
        ]
        return Scored(actual, self.weights, predictions, scores)

    @staticmethod
    def join(parts: "list[Scored]") -> "Scored":
        """The parts' rows in turn, with a score for each class of any."""
        actual, weights, predictions = (np.concatenate([p[i] for p in parts]) for i in range(3))
        scores, row = np.full((len(actual), max(p.scores.shape[1] for p in parts)), np.nan), 0
        for part in parts:
            scores[row : (row := row + len(part.actual)), : part.scores.shape[1]] = part.scores
        return Scored(actual, weights, predictions, scores)


def odds_of_bins() -> Floats:
    """The odds in the middle of each bin."""
    return ((2 * (_FIRST_BIN + np.arange(BINS)) + 1) << (51 - ODDS_BITS)).view(np.float64)


def ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator > 0 else None


def count(weight: float) -> float:
    """A sum of weights, as a whole number where it is one."""
    return int(weight) if float(weight).is_integer() else float(weight)


def _pooled(own: Any, shards: Sequence[Any]) -> Any:
    """Errors add up, and the targets' spread follows Chan's formula."""
    sums = own[0]
    for (other,) in shards:
        share = ratio(other["weight"], sums["weight"] + other["weight"]) or 0.0
        step = other["mean"] - sums["mean"]
        sums["deviance"] += other["deviance"] + sums["weight"] * share * step**2
        sums["mean"] += share * step
        for name in "weight", "squared_error", "absolute_error":
            sums[name] += other[name]
    return own


def _added(own: Any, shards: Sequence[Any]) -> Any:
    return summed(own.view(np.float64), [sums.view(np.float64) for sums in shards]).view(own.dtype)


@dataclass(eq=False)
class RegressionAccumulator(Part):
    sums: Any = merged(
        _pooled, lambda: record("weight", "mean", "deviance", "squared_error", "absolute_error")
    )

    def emptied(self) -> "RegressionAccumulator":
        return RegressionAccumulator()

    def add(self, scored: Scored) -> None:
        _add_errors(self.sums, scored.actual, scored.weights, scored.predictions)

    @property
    def r2(self) -> float | None:
        unexplained = ratio(self.sums["squared_error"].item(), self.sums["deviance"].item())
        return None if unexplained is None or math.isinf(unexplained) else 1 - unexplained

    headline = r2

    def totals(self) -> list[float]:
        """The sums that a learning curve is drawn from."""
        return list(self.sums.item()[:4])

    def metrics(self, labels: list[Any], positive: Any) -> dict[str, Any]:
        weight, _, _, squared, absolute = self.sums.item()
        mse = ratio(squared, weight)
        return {
            "r2": self.r2,
            "rmse": None if mse is None else math.sqrt(mse),
            "mae": ratio(absolute, weight),
        }


@dataclass(eq=False)
class ClassAccumulator(Part):
    probabilities: bool = kept(bool)
    sums: Any = merged(_added, lambda: record("loss_weight", "loss"))
    support: Floats = merged(summed, lambda: np.zeros(0))
    confusion: Floats = merged(summed, lambda: np.zeros((0, 0)))  # By actual and predicted class.
    # By class, whether the row was of it, and bin.
    odds: Floats = merged(summed, lambda: np.zeros((0, 2, BINS)))

    def emptied(self) -> "ClassAccumulator":
        return ClassAccumulator(self.probabilities)

    def renumber(self, numbers: Integers, classes: int) -> None:
        """Give class c the number `numbers[c]`, of so many."""
        self.make_room(classes)
        order = np.argsort(np.append(numbers, np.setdiff1d(np.arange(classes), numbers)))
        self.support, self.confusion = self.support[order], self.confusion[np.ix_(order, order)]
        self.odds = self.odds[order[: len(self.odds)]]

    def keep(self, is_kept: Flags) -> None:
        """Drop the other classes, and their rows."""
        self.make_room(len(is_kept))
        self.support, self.confusion = (
            self.support[is_kept],
            self.confusion[is_kept][:, is_kept].copy(),
        )
        self.odds = self.odds[is_kept[: len(self.odds)]]

    def make_room(self, classes: int) -> None:
        if (more := classes - len(self.support)) > 0:
            self.support = np.pad(self.support, (0, more))
            self.confusion = np.pad(self.confusion, (0, more))
            if self.probabilities:
                self.odds = np.pad(self.odds, ((0, more), (0, 0), (0, 0)))

    def add(self, scored: Scored) -> None:
        self.make_room(scored.scores.shape[1])
        _add_classes(self.sums, self.support, self.confusion, self.odds, *scored)

    @property
    def accuracy(self) -> float | None:
        return ratio(math.fsum(self.confusion.diagonal()), math.fsum(self.support))

    headline = accuracy

    def totals(self) -> list[float]:
        """The sums that a learning curve is drawn from."""
        return [math.fsum(self.support), math.fsum(self.confusion.diagonal()), *self.sums.item()]

    def metrics(self, labels: list[Any], positive: Any) -> dict[str, Any]:
        order = sorted(range(len(self.support)), key=lambda c: label_order(labels[c]))
        hits, guesses, support = self.confusion.diagonal(), self.confusion.sum(axis=0), self.support
        per_class = {
            str(labels[c]): {
                "precision": ratio(hits[c], guesses[c]),
                "recall": ratio(hits[c], support[c]),
                "f1": ratio(2 * hits[c], guesses[c] + support[c]),
                "support": count(support[c]),
            }
            for c in order
        }
        ranked = order if positive is None else [labels.index(positive)]
        return {
            "accuracy": self.accuracy,
            "log_loss": ratio(self.sums["loss"].item(), self.sums["loss_weight"].item()),
            "macro_f1": _mean([figures["f1"] for figures in per_class.values()]),
            "roc_auc": _mean([self.roc_auc(c) for c in ranked if c < len(self.odds)]),
            "per_class": per_class,
            "confusion": {
                str(labels[a]): {str(labels[p]): count(self.confusion[a, p]) for p in order}
                for a in order
            },
        }

    def roc_auc(self, number: int) -> float | None:
        """The chance that a row of the class outranks one of another. A shared bin is a tie."""
        others, own = self.odds[number]
        return ratio((own * (np.cumsum(others) - others / 2)).sum(), own.sum() * others.sum())


Accumulator = RegressionAccumulator | ClassAccumulator


def new_accumulator(task: Task, probabilities: bool) -> Accumulator:
    return RegressionAccumulator() if task == "regression" else ClassAccumulator(probabilities)


def _mean(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return ratio(math.fsum(defined), len(defined))


@compiled
def _add_errors(sums: Any, actual: Floats, weights: Floats, predictions: Floats) -> None:
    """Welford's update for the targets' spread."""
    s = sums[0]  # In locals, the sums stay in registers.
    total, mean, deviance = s.weight, s.mean, s.deviance
    squared, absolute = s.squared_error, s.absolute_error
    for i in range(len(actual)):
        y, weight = actual[i], weights[i]
        if math.isnan(y) or weight == 0:
            continue
        deviation, error = y - mean, y - predictions[i]
        share = weight / (total + weight) if total + weight > 0 else 0.0  # It may be taken back.
        deviance += total * share * deviation * deviation
        total += weight
        mean += share * deviation
        squared += weight * error * error
        absolute += weight * abs(error)
    s.weight, s.mean, s.deviance = total, mean, deviance
    s.squared_error, s.absolute_error = squared, absolute


@inlined
def _bin_of(odds: float) -> int:
    bits = np.int64(np.float64(odds).view(np.int64)) >> (52 - ODDS_BITS)
    return min(max(int(bits) - _FIRST_BIN, 0), BINS - 1)


@compiled
def _add_classes(
    sums: Any,
    support: Floats,
    confusion: Floats,
    odds: Floats,
    actual: Floats,
    weights: Floats,
    predictions: Floats,
    scores: Floats,
) -> None:
    for i in range(len(actual)):
        if math.isnan(actual[i]) or weights[i] == 0:
            continue
        y, weight = int(actual[i]), weights[i]
        support[y] += weight
        if not math.isnan(predictions[i]):
            confusion[y, int(predictions[i])] += weight
        if len(odds) == 0 or math.isnan(scores[i, y]):
            continue
        sums[0].loss_weight += weight
        sums[0].loss -= weight * math.log(max(scores[i, y], SMALLEST_PROBABILITY))
        for c in range(scores.shape[1]):
            p = scores[i, c]
            if not math.isnan(p):
                odds[c, 1 if c == y else 0, _bin_of(p / (1.0 - p))] += weight
