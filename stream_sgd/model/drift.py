"""Whether the recent loss is significantly worse than it had been: Page's CUSUM test.

Each row's loss is measured in standard deviations from the losses before it, and held to ±3, so
that no one row can raise the alarm. What it exceeds SLACK by is summed, never below 0.
"""

import logging
import math

import numpy as np

from stream_sgd.compiled import compiled
from stream_sgd.model.tallies import Scored
from stream_sgd.values import Floats

SETTLING_ROWS = 200  # After the start, or an alarm, the usual loss is first learnt anew.
MEMORY_ROWS = 500
HOLD, SLACK, ALARM = 3.0, 0.5, 25.0
MOST_MARKS = 1_000

ROWS, MEAN, VARIANCE, EXCESS = range(4)

log = logging.getLogger(__name__)


class DriftWatch:
    def __init__(self) -> None:
        self.state = np.zeros(4)
        self.count = 0
        self.marks: list[int] = []  # The latest alarms, by the count of rows scored.

    def add(self, scored: Scored, rows_before: int) -> None:
        done = 0
        while (
            done := _watch(self.state, scored.actual, scored.predictions, scored.scores, done)
        ) > 0:
            self.count += 1
            self.marks = [*self.marks, rows_before + done][-MOST_MARKS:]
            log.warning(
                f"Drift at labelled row {rows_before + done:,}: the loss is well above its usual."
            )


@compiled()
def _watch(state: Floats, actual: Floats, predictions: Floats, scores: Floats, start: int) -> int:
    """The count of rows up to and including the next alarm; 0 if there is none."""
    for i in range(start, len(actual)):
        if scores.shape[1]:
            loss = 1.0 if predictions[i] != actual[i] else 0.0
        else:
            loss = math.sqrt(abs(predictions[i] - actual[i]))  # The root tames heavy tails.
        deviation, sd = loss - state[MEAN], math.sqrt(state[VARIANCE])
        state[ROWS] += 1.0
        if state[ROWS] > SETTLING_ROWS:
            surprise = max(min(deviation / sd, HOLD), -HOLD) if deviation else 0.0
            state[EXCESS] = max(state[EXCESS] + surprise - SLACK, 0.0)
            if state[EXCESS] > ALARM:
                state[ROWS] = state[EXCESS] = 0.0
                return i + 1
        # Half-way through settling, the rows in which the model was still learning are dropped.
        age = state[ROWS] if 2 * state[ROWS] <= SETTLING_ROWS else state[ROWS] - SETTLING_ROWS / 2
        share = 1.0 / min(age, MEMORY_ROWS)
        state[MEAN] += share * deviation
        state[VARIANCE] = (1.0 - share) * (state[VARIANCE] + share * deviation * deviation)
    return 0
