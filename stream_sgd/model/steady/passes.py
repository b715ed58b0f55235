"""Fitting one linear model to sampled rows, by shuffled passes of the ordinary row step.

The rows are dealt into folds. For each fold, a learner takes the others, round after round, and its
weights are averaged over each round. Its eight lanes are eight learning rates, tried at once. The
round and the lane with the least loss on the held folds win, and the learners' mean is the model.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from stream_sgd.jit.simd import WIDTH
from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.kernel.arrays import (
    FITTING,
    INTERCEPT,
    LEARNING,
    LIMIT,
    SCORING,
    SIZE,
    STATS_FIELDS,
    Z_LIMIT,
    Learner,
)
from stream_sgd.model.kernel.auto.rates import STEADY_RATES
from stream_sgd.model.kernel.losses import LOG_LOSS, SQUARED_ERROR
from stream_sgd.model.metrics.accumulators import Scored
from stream_sgd.model.parameters import Parameters
from stream_sgd.model.steady.rows import Rows, SampledRows, strata_of
from stream_sgd.model.steady.scaling import scaler_and_counts

FOLDS, MOST_IN_A_FOLD = 5, 4_000
MOST_TOKENS = 1 << 15  # The commonest. Rarer ones teach little, and would take most of the memory.
AVERAGED_POINTS = 12
MOST_SCORES, SCALING_STEPS = 1 << 18, 10
# Each round has this many times the passes of the last, until so many have not gained this share.
GROWTH, PATIENCE, LEAST_GAIN = 1.3, 2, 0.003

# Work is counted in weights stepped: a row's own overhead and a token's cache misses count extra.
ROW_WORK, TOKEN_WORK = 10, 2
MOST_PASSES = 200  # On rows that can be told apart perfectly, the loss never stops falling.
PASSES_EXPECTED = 32  # Only as many folds get a learner as the budget has so many passes for.


class Fitted(NamedTuple):
    parameters: Parameters
    held: Rows
    scored: Scored  # The held rows, each by a learner that has not seen it.


def step_rows(parameters: Parameters, sample: SampledRows, rows: Rows, slots: Integers) -> Scored:
    """Predict some rows. Parameters that are FITTING or SCORING also get their targets."""
    count, done = len(rows.starts), 0
    scores = np.empty((count, parameters.record["classes"]))
    scored = Scored(rows.targets, rows.weights, np.empty(count), scores)
    targets = np.full(count, np.nan) if parameters.record["mode"] == LEARNING else rows.targets
    for part, encoded in sample.chunks(rows, slots):
        own = np.s_[done : (done := done + len(part.starts))]
        parameters.step_through(encoded, targets[own], scored.rows(own))
    return scored


class Fold:
    def __init__(
        self,
        blank: Parameters,
        learnt: Rows,
        held: Rows,
        step: Callable[[Parameters, Rows], Scored],
    ) -> None:
        self._learnt, self.held, self._step = learnt, held, step
        arrays = blank.weights, blank.stats, blank.scaler[:, : blank.numbers]
        self._learner, self._mean = blank.like(*arrays), blank.like(*arrays)
        self._learner.record["rows"] = 0
        self._learner.record["mode"], self._mean.record["mode"] = FITTING, SCORING

    def learn(self, passes: int, rng: np.random.Generator) -> Floats:
        """One round. Returns each lane's loss on the held rows."""
        learner, mean, count = self._learner, self._mean, len(self._learnt.starts)
        order = np.concatenate([rng.permutation(count) for _ in range(passes)])
        mean.weights[:], points = 0.0, min(AVERAGED_POINTS, len(order))
        for stretch in np.array_split(order, points):
            self._step(learner, self._learnt.take(stretch))
            mean.weights += learner.weights
        mean.weights /= points
        if learner.record["l1"]:  # Its zeros stay exact.
            mean.weights[learner.weights == 0] = 0.0
        mean.record["lane_loss"] = 0.0
        self._step(mean, self.held)
        losses: Floats = mean.record["lane_loss"].copy()
        return losses

    def keep(self, lane: int) -> None:
        self.best: Floats = self._mean.weights[:, :, lane : lane + 1].copy()


def fit_rows(
    live: Parameters,
    class_weights: Floats,
    sample: SampledRows,
    rows: Rows,
    budget: float,
    extrapolates: bool,
) -> Fitted:
    """`live` gives the settings and the slots. There must be two rows or more.

    Unless the model `extrapolates`, it holds each number to the range that it has learnt from.
    """
    rng, first = np.random.default_rng(0), live.slots.first_token
    rows = rows.take(rng.permutation(len(rows.starts)))
    scaler, counts = scaler_and_counts(sample, rows, live.record["slots"] - first)
    tokens = np.flatnonzero(counts)
    tokens = np.sort(tokens[np.argsort(-counts[tokens], kind="stable")[:MOST_TOKENS]])
    own_slots, slots = np.append(np.arange(first), first + tokens), np.zeros_like(counts)
    slots[tokens] = first + np.arange(len(tokens))

    def step(parameters: Parameters, some: Rows) -> Scored:
        weighted = some.weights * class_weights[strata_of(some.targets, live.record)]
        return step_rows(parameters, sample, some._replace(weights=weighted), slots)

    blank = _blank(live, own_slots, scaler, rows)
    work = len(rows.starts) * (sample.state["columns"] + ROW_WORK) + TOKEN_WORK * rows.tokens.sum()
    passes = budget / (work * live.weights.shape[1])
    folds = [Fold(blank, learnt, held, step) for learnt, held in _deal(rows, live, passes)]
    _learn_while_gaining(folds, min(passes / len(folds), MOST_PASSES), rng)

    if extrapolates:
        scaler[LIMIT] = np.maximum(scaler[LIMIT], Z_LIMIT)
    parts = [
        step_rows(live.like(fold.best, blank.stats, scaler), sample, fold.held, slots)
        for fold in folds
    ]
    weights = np.zeros((live.record["slots"], live.weights.shape[1], 1))
    weights[own_slots] = sum(fold.best for fold in folds) / len(folds)
    if live.record["intercept_rate"]:
        some = rows.take(np.s_[: MOST_SCORES // max(live.record["classes"], 1)])
        scored = step(live.like(weights[own_slots], blank.stats, scaler), some)
        weights[INTERCEPT, :, 0] += _intercept_shift(scored, live.record)
    held = Rows(*map(np.concatenate, zip(*(fold.held for fold in folds), strict=True)))
    return Fitted(live.like(weights, live.stats, scaler), held, Scored.join(parts))


def _blank(live: Parameters, own_slots: Integers, scaler: Floats, rows: Rows) -> Parameters:
    """A model that has learnt nothing, with only these of the live model's slots."""
    weights = np.zeros(
        (len(own_slots), live.weights.shape[1], WIDTH * (2 if live.record["l1"] else 1))
    )
    if live.record["regression"] and live.record["intercept_rate"]:
        weights[INTERCEPT, 0, :WIDTH] = np.average(rows.targets, weights=rows.weights)
    stats = np.zeros((len(own_slots), len(STATS_FIELDS)))
    stats[:, SIZE] = live.stats[own_slots, SIZE]
    blank = live.like(weights, stats, scaler)
    for name, value in {**STEADY_RATES, "balanced": False, "class_weights": 1.0}.items():
        blank.record[name] = value
    return blank


def _intercept_shift(scored: Scored, s: Learner) -> Floats | float:
    """What makes the mean prediction the mean target. With rare targets, steps leave it far off."""
    actual, weights, predictions, scores = scored
    if s["regression"] and s["loss"] == SQUARED_ERROR:
        return float(np.average(actual - predictions, weights=weights)) if weights.any() else 0.0
    if s["loss"] != LOG_LOSS or s["classes"] < 2 or not weights.any():
        return 0.0
    # Iterative scaling. Each class has one more row on both sides, in case it has none.
    weights = weights / weights[weights > 0].min()
    wanted = np.bincount(actual.astype(np.intp), weights, s["classes"]) + 1
    factors, by_class = np.ones(s["classes"]), scores.T.copy()
    for _ in range(SCALING_STEPS):
        scaled = by_class * factors[:, np.newaxis]
        factors *= wanted / ((scaled * (weights / scaled.sum(axis=0))).sum(axis=1) + 1)
    shifts: Floats = np.log(factors)
    return shifts if s["classes"] > 2 else float(shifts[1] - shifts[0])


def _deal(rows: Rows, live: Parameters, passes: float) -> Iterator[tuple[Rows, Rows]]:
    """For each learner, its rows to learn and its rows to hold. Strata are dealt evenly."""
    count = len(rows.starts)
    rows = rows.take(np.argsort(strata_of(rows.targets, live.record), kind="stable"))
    folds = np.arange(count) % max(FOLDS, count // MOST_IN_A_FOLD)
    for fold in range(int(np.clip(passes / PASSES_EXPECTED, 1, min(FOLDS, count)))):
        yield rows.take(folds != fold), rows.take(folds == fold)


def _learn_while_gaining(folds: list[Fold], most_passes: float, rng: np.random.Generator) -> None:
    least, stalls, passes, done = math.inf, 0, 1.0, 0
    # The first round's mean includes the start, so there is always a second.
    while stalls < PATIENCE and (done < 2 or done + int(passes) <= most_passes):
        losses = np.sum([fold.learn(int(passes), rng) for fold in folds], axis=0)
        stalls = 0 if losses.min() < least * (1 - LEAST_GAIN) else stalls + 1
        if not done or losses.min() < least:
            least = losses.min()
            for fold in folds:
                fold.keep(int(losses.argmin()))
        done, passes = done + int(passes), passes * GROWTH
