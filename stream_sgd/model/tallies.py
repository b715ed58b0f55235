"""Sums over scored rows, from which the metrics follow.

They are added row by row, in order, so that a block's edge changes no bit.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_sgd.compiled import compiled, inlined
from stream_sgd.values import Floats, label_order

SMALLEST_PROBABILITY = 1e-6

# ROC AUC counts rows by their odds, in bins that are a float's exponent and first 7 bits. Odds in
# one bin differ by under 0.8%; those beyond 2^±20 share the bins at the ends.
ODDS_BITS, ODDS_OCTAVES = 7, 20
BINS = 2 * ODDS_OCTAVES << ODDS_BITS
_FIRST_BIN = (1023 - ODDS_OCTAVES) << ODDS_BITS

WEIGHT, MEAN, DEVIANCE, SQUARED_ERROR, ABSOLUTE_ERROR = range(5)
LOSS_WEIGHT, LOSS = range(2)


class Scored(NamedTuple):
    """Rows as they were predicted. A class is its number; NaN is no target, or no prediction."""

    actual: Floats
    weights: Floats
    predictions: Floats
    scores: Floats  # By row and class: the probability, NaN if the class was not yet known.

    def rows(self, which: Any) -> "Scored":
        return Scored(*(array[which] for array in self))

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


class RegressionTally:
    def __init__(self) -> None:
        self.sums = np.zeros(5)

    def add(self, scored: Scored) -> None:
        _add_errors(self.sums, scored.actual, scored.weights, scored.predictions)

    def add_baseline(self, scored: Scored) -> None:
        """Score, for each row, the mean of the rows before it."""
        _add_errors(self.sums, scored.actual, scored.weights, scored.predictions[:0])

    @property
    def r2(self) -> float | None:
        unexplained = ratio(self.sums[SQUARED_ERROR].item(), self.sums[DEVIANCE].item())
        return None if unexplained is None or math.isinf(unexplained) else 1 - unexplained

    headline = r2

    def totals(self) -> list[float]:
        """The sums that a learning curve is drawn from."""
        return [float(value) for value in self.sums[:ABSOLUTE_ERROR]]

    def metrics(self, labels: list[Any], positive: Any) -> dict[str, Any]:
        weight, _, _, squared, absolute = self.sums.tolist()
        mse = ratio(squared, weight)
        return {
            "r2": self.r2,
            "rmse": None if mse is None else math.sqrt(mse),
            "mae": ratio(absolute, weight),
        }


class ClassTally:
    def __init__(self, probabilities: bool) -> None:
        self.probabilities = probabilities
        self.sums = np.zeros(2)
        self.support = np.zeros(0)
        self.confusion = np.zeros((0, 0))  # By actual and predicted class.
        self.odds = np.zeros((0, 2, BINS))  # By class, whether the row was of it, and bin.

    def make_room(self, classes: int) -> None:
        if (more := classes - len(self.support)) > 0:
            self.support, self.confusion = (
                np.pad(a, (0, more)) for a in (self.support, self.confusion)
            )
            if self.probabilities:
                self.odds = np.pad(self.odds, ((0, more), (0, 0), (0, 0)))

    def add(self, scored: Scored) -> None:
        self.make_room(scored.scores.shape[1])
        _add_classes(self.sums, self.support, self.confusion, self.odds, *scored)

    def add_baseline(self, scored: Scored) -> None:
        """Score, for each row, the class frequencies of the rows before it."""
        counts = np.zeros(scored.scores.shape[1])
        counts[: len(self.support)] = self.support
        guess = scored._replace(
            predictions=np.empty(len(scored.actual)), scores=np.empty_like(scored.scores)
        )
        _guess_by_frequency(counts, *guess)
        self.add(guess)

    @property
    def accuracy(self) -> float | None:
        return ratio(math.fsum(self.confusion.diagonal()), math.fsum(self.support))

    headline = accuracy

    def totals(self) -> list[float]:
        """The sums that a learning curve is drawn from."""
        return [math.fsum(self.support), math.fsum(self.confusion.diagonal()), *self.sums.tolist()]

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
            "log_loss": ratio(self.sums[LOSS], self.sums[LOSS_WEIGHT]),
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


def _mean(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return ratio(math.fsum(defined), len(defined))


@compiled()
def _add_errors(sums: Floats, actual: Floats, weights: Floats, predictions: Floats) -> None:
    """Welford's update for the targets' spread. With no predictions, the mean so far predicts."""
    for i in range(len(actual)):
        y, weight = actual[i], weights[i]
        if math.isnan(y) or weight == 0:
            continue
        deviation = y - sums[MEAN]
        error = y - predictions[i] if len(predictions) else deviation
        share = weight / (sums[WEIGHT] + weight)
        sums[DEVIANCE] += sums[WEIGHT] * share * deviation * deviation
        sums[WEIGHT] += weight
        sums[MEAN] += share * deviation
        sums[SQUARED_ERROR] += weight * error * error
        sums[ABSOLUTE_ERROR] += weight * abs(error)


@inlined
def _bin_of(odds: float) -> int:
    bits = np.int64(np.float64(odds).view(np.int64)) >> (52 - ODDS_BITS)
    return min(max(int(bits) - _FIRST_BIN, 0), BINS - 1)


@compiled()
def _add_classes(
    sums: Floats,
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
        sums[LOSS_WEIGHT] += weight
        sums[LOSS] -= weight * math.log(max(scores[i, y], SMALLEST_PROBABILITY))
        for c in range(scores.shape[1]):
            p = scores[i, c]
            if not math.isnan(p):
                odds[c, 1 if c == y else 0, _bin_of(p / (1.0 - p))] += weight


@compiled()
def _guess_by_frequency(
    counts: Floats, actual: Floats, weights: Floats, predictions: Floats, scores: Floats
) -> None:
    for i in range(len(actual)):
        total, best = 0.0, 0
        for c in range(len(counts)):
            total += counts[c]
            best = c if counts[c] > counts[best] else best
        predictions[i] = best if total > 0.0 else math.nan
        for c in range(len(counts)):
            scores[i, c] = counts[c] / total if counts[c] > 0.0 else math.nan
        if not math.isnan(actual[i]):
            counts[int(actual[i])] += weights[i]
