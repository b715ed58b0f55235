"""Which model is the steady one: a fit over some memory, or else the live model's slow lanes.

Those have seen every row, and so can know more than a sample does.
"""

import math
import sys
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from stream_sgd.model.kernel.arrays import SEEN
from stream_sgd.model.metrics.accumulators import SMALLEST_PROBABILITY, Scored
from stream_sgd.model.parameters import Parameters
from stream_sgd.model.settings import LOSSES, PROBABILITY_LOSSES, Order
from stream_sgd.model.steady.passes import Fitted, fit_rows, step_rows
from stream_sgd.model.steady.pools import CHANCE, PREDICTION
from stream_sgd.model.steady.rows import Rows, strata_of
from stream_sgd.model.steady.scaling import tamed

# Of `passes`' work. A long stream's sample is large, and so needs few passes.
BUDGET, LONG_STREAM_BUDGET, QUICK_BUDGET = 80e6, 15e6, 2e6

# Under `order: time`, memories of these lengths are tried on the latest rows.
SHORTEST_MEMORY, MEMORY_GROWTH, LATEST_ROWS, MOST_TRIAL_ROWS = 4_000, 4, 4_000, 16_000
CLEAR_GAIN, TREND_GAIN, PARTS_OF_A_TRIAL = 0.1, 0.7, 5
# Labels that are sent grouped by outcome look like a change, unless a stretch has many such groups.
FEWEST_RUNS_PER_CLASS = 15

FEWEST_TO_REPLACE = 1_000  # Rows, before a sample may replace a model that learnt without one.
CREDIT_IF_PARTIAL = 3.0  # If it lacks much that this model knows, its loss must be so much lower.


class Use(Enum):
    READERS = auto()
    UNLABELLED_ROWS = auto()  # The run waits for the fit, so it is a quick one.
    WAITING_ROWS = auto()  # These also lie ahead in time, where a number's trend may not go on.


class Choice(NamedTuple):
    parameters: Parameters | None  # None: the live model, as it is.
    scored: Scored | None = None  # Rows that it has not learnt, as it would predict them.
    memory: int | None = None  # In rows. None is all.


class Trial(NamedTuple):
    """A way to fit, and how it did on later rows."""

    memory: int | None = None
    extrapolates: bool = True
    scored: Scored | None = None


class Chooser:
    """It takes a copy of what it needs, so `choose` may run on another thread."""

    def __init__(self, live: Parameters, order: Order, is_trained: bool, use: Use) -> None:
        self._order, self._is_trained, self._use = order, is_trained, use
        self._sample = live.sample.read(with_rings=order == "time")
        self._rows = live.sample.rows
        self._unsampled = 0 if is_trained else live.rows_ever - self._rows
        self._is_thinned = bool(self._sample.state["rates"].min() < 1)
        # The vote follows the latest rows, but its long-run mean hardly moves for a burst of them.
        self._keeps_live = is_trained or self._unsampled > self._rows or not live.record["votes"]
        self._live = live.voted("vote" if self._keeps_live else "mean_vote")
        self._class_weights = live.class_weights()
        self._slots = np.arange(live.slots.first_token, live.record["slots"])

    def choose(self) -> Choice:
        if self._rows < min(self._unsampled / 2, FEWEST_TO_REPLACE):
            return Choice(None)
        trial = self._choose_memory() if self._order == "time" else Trial()
        memory = trial.memory
        rows = self._between(self._rows - (memory or self._rows), self._rows)
        if len(rows.starts) < 2:
            return Choice(None)
        budget = LONG_STREAM_BUDGET if self._is_thinned else BUDGET
        fitted = self._fit(
            rows, budget if self._use is Use.READERS else QUICK_BUDGET, trial.extrapolates
        )
        has_seen_more = self._is_trained or self._unsampled or self._is_thinned
        if has_seen_more and (scored := self._live_if_better(fitted)):
            return Choice(None if self._keeps_live else self._live, scored)
        return Choice(fitted.parameters, trial.scored or fitted.scored, memory)

    def _choose_memory(self) -> Trial:
        """The longest that no shorter one clearly beats on later rows."""
        count = min(LATEST_ROWS, self._rows // 5)
        while not self._is_mixed(latest := self._between(self._rows - count, self._rows)):
            if not 0 < 2 * count <= self._rows // 2:
                break
            count *= 2
        stop = self._rows - count
        if not len(latest.starts) or len((rows := self._between(0, stop)).starts) < 2:
            return Trial()
        chosen = Trial(scored=(best := self._try(rows, True, latest)))
        powers = range(math.ceil(math.log(stop / SHORTEST_MEMORY, MEMORY_GROWTH)))
        for memory in reversed([SHORTEST_MEMORY * MEMORY_GROWTH**power for power in powers]):
            rows = self._between(stop - memory, stop)
            # A short stretch's trends are trusted beyond it only if that is far better.
            for extrapolates in (
                (False, True) if self._is_mixed(latest) and self._is_mixed(rows) else ()
            ):
                scored = self._try(rows, extrapolates, latest)
                if self._clearly_beats(scored, best, TREND_GAIN if extrapolates else CLEAR_GAIN):
                    chosen, best = Trial(memory, extrapolates, scored), scored
        return chosen

    def _clearly_beats(self, scored: Scored, other: Scored, gain: float) -> bool:
        """On the whole, and in most parts: a burst of bad labels is in one, and must not decide."""
        rows = np.arange(len(scored.actual))
        on_the_whole, *in_parts = (
            self._loss(scored.rows(part)) < (1 - gain) * self._loss(other.rows(part))
            for part in (rows, *np.array_split(rows, PARTS_OF_A_TRIAL))
        )
        return on_the_whole and 2 * sum(in_parts) > PARTS_OF_A_TRIAL

    def _try(self, rows: Rows, extrapolates: bool, later: Rows) -> Scored:
        some = np.random.default_rng(0).permutation(len(rows.starts))[:MOST_TRIAL_ROWS]
        return self._predict(
            self._fit(rows.take(some), QUICK_BUDGET, extrapolates).parameters, later
        )

    def _live_if_better(self, fitted: Fitted) -> Scored | None:
        """Rows as the live model scores them, if it beats the fit.

        It has learnt the sampled rows, so its loss on them may flatter it. Its predictions on their
        arrival may have copied the labels before. It must win by both, and the worse is kept.
        """
        is_late = fitted.held.counts >= np.median(fitted.held.counts)
        now, late = self._predict(self._live, fitted.held), fitted.held.take(is_late)
        on_arrival = self._on_arrival(late)
        if self._is_trained:  # After its epochs, only a model that has also learnt them compares.
            is_better = self._loss(now) <= self._loss(self._predict(fitted.parameters, fitted.held))
        else:
            credit = self._credit_for_unsampled(fitted)
            is_better = self._loss(now) <= credit * self._loss(fitted.scored)
            is_better &= self._loss(on_arrival) <= credit * self._loss(fitted.scored.rows(is_late))
        if not is_better:
            return None
        late = self._between(int(late.counts.min()), self._rows)
        return max(now, self._on_arrival(late), key=self._loss)

    def _credit_for_unsampled(self, fitted: Fitted) -> float:
        """No sampled row can show what the live model knows of earlier categories and classes."""
        if self._unsampled <= 0:
            return 1.0
        seen = self._live.stats[self._slots, SEEN]
        is_unknown = ~fitted.parameters.weights[self._slots].any(axis=(1, 2))
        lacks_class = not self._sample.state["sizes"][: self._live.record["classes"]].all()
        is_partial = lacks_class or seen[is_unknown].sum() > CLEAR_GAIN * seen.sum()
        return CREDIT_IF_PARTIAL if is_partial else 1 / (1 - CLEAR_GAIN)

    def _on_arrival(self, rows: Rows) -> Scored:
        classes = self._live.record["classes"]
        chances = self._sample.field(rows.starts, CHANCE)[:, np.newaxis]
        is_actual = rows.targets[:, np.newaxis] == np.arange(classes)
        scores = np.where(is_actual, chances, 1 - chances if classes == 2 else np.nan)
        return Scored(
            rows.targets, rows.weights, self._sample.field(rows.starts, PREDICTION), scores
        )

    def _between(self, first: int, stop: int) -> Rows:
        rows = self._sample.between(first, stop)
        is_regression = self._live.record["regression"] and len(rows.starts)
        return rows._replace(targets=tamed(rows.targets)) if is_regression else rows

    def _fit(self, rows: Rows, budget: float, extrapolates: bool) -> Fitted:
        extrapolates &= self._use is not Use.WAITING_ROWS
        return fit_rows(self._live, self._class_weights, self._sample, rows, budget, extrapolates)

    def _predict(self, parameters: Parameters, rows: Rows) -> Scored:
        return step_rows(parameters, self._sample, rows, self._slots)

    def _is_mixed(self, rows: Rows) -> bool:
        """Whether the outcomes change often: the classes, or which side of the median."""
        outcomes = rows.targets
        if self._live.record["regression"] and len(outcomes):
            outcomes = np.sign(outcomes - np.median(outcomes)).clip(0)
        runs = np.count_nonzero(outcomes[1:] != outcomes[:-1])
        return bool(runs >= FEWEST_RUNS_PER_CLASS * max(len(np.unique(outcomes)), 2))

    def _loss(self, scored: Scored) -> float:
        """The mean squared error, the log loss, or else the share of wrong labels."""
        record, actual = self._live.record, scored.actual
        if record["regression"]:
            losses = np.square(scored.predictions - actual)
        elif LOSSES[record["loss"]] in PROBABILITY_LOSSES:
            chances = scored.scores[np.arange(len(actual)), actual.astype(np.intp)]
            losses = -np.log(np.maximum(chances, SMALLEST_PROBABILITY))
        else:
            losses = scored.predictions != actual
        weights = scored.weights * self._class_weights[strata_of(actual, record)]
        return float((losses * weights).sum() / max(weights.sum(), sys.float_info.min))
