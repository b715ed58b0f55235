"""Whether the recent loss is significantly worse than it had been: Page's CUSUM test.

Each row's loss is measured in standard deviations from the losses before it, and held to ±3, so
that no one row can raise the alarm. What it exceeds SLACK by is summed, never below 0.
"""

import logging
import math
from dataclasses import dataclass
from typing import Any

from stream_sgd.checkpoint.parts import Part, kept, record
from stream_sgd.jit.compile import compiled
from stream_sgd.jit.types import Floats
from stream_sgd.model.metrics.accumulators import Scored

SETTLING_ROWS = 200  # After the start, or an alarm, the usual loss is first learnt anew.
MEMORY_ROWS = 500
HOLD, SLACK, ALARM = 3.0, 0.5, 25.0
MOST_ALARMS = 1_000


log = logging.getLogger(__name__)


@dataclass(eq=False)
class DriftDetector(Part):
    """A cluster does not watch for drift, so a merge changes nothing."""

    cusum: Any = kept(lambda: record("rows", "mean", "variance", "excess"))
    count: int = kept()
    alarms: list[int] = kept(list)  # The latest, by the count of labelled rows.

    def add(self, scored: Scored, rows_before: int) -> None:
        done = 0
        while (done := _watch(self.cusum, *scored, done)) > 0:
            self.count += 1
            self.alarms = [*self.alarms, rows_before + done][-MOST_ALARMS:]
            log.warning(
                f"Drift at labelled row {rows_before + done:,}: the loss is well above its usual."
            )


@compiled
def _watch(
    cusum: Any, actual: Floats, weights: Floats, predictions: Floats, scores: Floats, start: int
) -> int:
    """The count of rows up to and including the next alarm; 0 if there is none."""
    s = cusum[0]
    for i in range(start, len(actual)):
        if weights[i] == 0:
            continue
        if scores.shape[1]:
            loss = 1.0 if predictions[i] != actual[i] else 0.0
        else:
            loss = math.sqrt(abs(predictions[i] - actual[i]))  # The root tames heavy tails.
        deviation, sd = loss - s.mean, math.sqrt(s.variance)
        s.rows += 1.0
        if s.rows > SETTLING_ROWS:
            surprise = max(min(deviation / sd, HOLD), -HOLD) if deviation else 0.0
            s.excess = max(s.excess + surprise - SLACK, 0.0)
            if s.excess > ALARM:
                s.rows = s.excess = 0.0
                return i + 1
        # Half-way through settling, the rows in which the model was still learning are dropped.
        age = s.rows if 2 * s.rows <= SETTLING_ROWS else s.rows - SETTLING_ROWS / 2
        share = 1.0 / min(age, MEMORY_ROWS)
        s.mean += share * deviation
        s.variance = (1.0 - share) * (s.variance + share * deviation * deviation)
    return 0
