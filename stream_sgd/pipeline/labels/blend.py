"""What a run predicts for a row that has no label yet.

It is the steady model's output, moved toward the live model's and then toward the baseline's, each
as far as late labels have shown that to be better. With e for the error so far and d for the way to
the other output, that share is Σe·d / Σd·d.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from stream_sgd.checkpoint.parts import Part, kept
from stream_sgd.data.batch import Batch
from stream_sgd.jit.types import Flags, Floats, Integers
from stream_sgd.model.base import Model
from stream_sgd.model.metrics.accumulators import Scored
from stream_sgd.model.metrics.baseline import Baseline

DISCOUNT = 0.999  # For each late label.
CAUTION = 30.0  # Against so many rows' worth of error, a share stays near 0.

# A *guess* is what is kept of a row's arrival: these, and then three outputs for each class, or for
# the one value.
PREDICTED, LAST_LABEL, LIVE_SHARE, BASELINE_SHARE, OUTPUTS = range(5)
BY_STEADY, BY_LIVE, BY_BASELINE = (np.s_[..., OUTPUTS + n :: 3] for n in range(3))

# By a late label's row: the guess for its own row, or where that row is in the same batch.
LateLabels = Mapping[int, Floats | int]


@dataclass(eq=False)
class Share(Part):
    gain: float = kept(float)  # Σe·d
    distance: float = kept(float)  # Σd·d
    error: float = kept(float)  # Σe·e
    labels: float = kept(float)

    @property
    def value(self) -> float:
        if self.gain <= 0 or not self.distance:
            return 0.0
        unexplained = max(self.error - self.gain / self.distance * self.gain, 0.0)
        return min(self.gain / (self.distance + CAUTION * unexplained / self.labels), 1.0)

    def learn(self, errors: Floats, distances: Floats) -> Floats:
        """Take in late labels. Returns the share before the first, and after each."""
        # Summed in order, so that a class that later rows of the batch bring changes no bit.
        products = np.nan_to_num([errors * distances, distances**2, errors**2])
        shares = [self.value]
        for gain, distance, error in zip(*products.cumsum(axis=2)[:, :, -1].tolist(), strict=True):
            self.gain = DISCOUNT * self.gain + gain
            self.distance = DISCOUNT * self.distance + distance
            self.error = DISCOUNT * self.error + error
            self.labels = DISCOUNT * self.labels + 1.0
            shares.append(self.value)
        return np.array(shares)


@dataclass(eq=False)
class Blend(Part):
    live: Share = kept(Share)
    baseline: Share = kept(Share)

    def mix(
        self, scored: Scored, guesses: Floats, is_asked: Flags, late: LateLabels, wanted: Floats
    ) -> Scored:
        """The rows as they were predicted, which `guesses` is brought up to date with.

        Rows that ask get the blend, late labels what their rows got, and the others the live model.
        `wanted` has the outputs that each row's label would have made right.
        """
        arrival = np.arange(len(guesses))
        for row, guess in late.items():
            if isinstance(guess, int):
                arrival[row] = guess
            else:
                guesses[row, : len(guess)], guesses[row, len(guess) :] = guess, np.nan
        rows = np.fromiter(late, np.intp, len(late))
        is_scored = (scored.weights[rows] > 0) & ~np.isnan(guesses[arrival[rows], LAST_LABEL])
        rows, mixed = rows[is_scored], guesses[BY_STEADY]
        labels_before = np.searchsorted(rows, np.flatnonzero(is_asked))
        for share, place, other in (
            (self.live, LIVE_SHARE, BY_LIVE),
            (self.baseline, BASELINE_SHARE, BY_BASELINE),
        ):
            distances = guesses[other] - mixed
            shares = share.learn(wanted[rows] - mixed[arrival[rows]], distances[arrival[rows]])
            guesses[is_asked, place] = shares[labels_before]
            mixed = mixed + guesses[:, [place]] * distances

        is_moved = is_asked & np.nan_to_num(mixed - guesses[BY_LIVE]).any(axis=1)
        if scored.scores.shape[1]:
            guesses[is_moved, PREDICTED] = np.nanargmax(mixed[is_moved], axis=1)
            scored = scored._replace(scores=mixed[arrival])
        else:
            guesses[is_moved, PREDICTED] = mixed[is_moved, 0]
        guesses[:] = guesses[arrival]
        return scored._replace(predictions=guesses[:, PREDICTED].copy())


def make_guesses(
    model: Model, batch: Batch, is_asked: Flags, rows_wait: bool, baseline: Baseline
) -> tuple[Scored, Floats]:
    """Take a batch through the model. Returns the live model's rows, and a guess for each."""
    if model.answers_live:
        live = steady = model.process(batch)
    else:
        live, steady = model.process_with_steady(batch, is_asked, rows_wait)
    labels = np.where(live.weights > 0, live.actual, np.nan)
    guesses = np.zeros((len(batch), OUTPUTS + 3 * _outputs(live).shape[1]))
    guesses[:, PREDICTED], guesses[:, LAST_LABEL] = live.predictions, baseline.last_labels(labels)
    guesses[BY_STEADY] = guesses[BY_LIVE] = guesses[BY_BASELINE] = _outputs(live)
    guesses[BY_STEADY][is_asked] = _outputs(steady)[is_asked]
    if not model.answers_live and (model.has_probabilities or model.task == "regression"):
        guessed = deepcopy(baseline).predict(live._replace(actual=labels))
        guesses[BY_BASELINE][is_asked] = np.nan_to_num(_outputs(guessed)[is_asked])
    return live, guesses


def wanted_outputs(model: Model, scored: Scored) -> Floats:
    """The value itself; or for each class 1 or 0, or a margin of 1 or -1."""
    actual = scored.actual[:, np.newaxis]
    if not scored.scores.shape[1]:
        return actual
    return np.where(actual == np.arange(scored.scores.shape[1]), 1.0, model.has_probabilities - 1.0)


def without_later_classes(guess: Floats) -> Floats:
    """A guess as it is saved, which must not depend on the rest of its batch."""
    return guess[: OUTPUTS + 3 * np.count_nonzero(~np.isnan(guess[BY_LIVE]))]


def renumbered(guess: Floats, numbers: Integers) -> Floats:
    """A saved guess with class c as number `numbers[c]`, or without it if that is -1."""
    head, outputs = guess[:OUTPUTS].copy(), guess[OUTPUTS:].reshape(-1, 3)
    for place in PREDICTED, LAST_LABEL:
        number = -1 if np.isnan(head[place]) else numbers[int(head[place])]
        head[place] = np.nan if number < 0 else number
    return np.append(head, outputs[numbers[: len(outputs)] >= 0])


def _outputs(scored: Scored) -> Floats:
    return scored.scores if scored.scores.shape[1] else scored.predictions[:, np.newaxis]
