"""Running metrics: a run's scoreboard, and `R2` and `Accuracy` for a loop of one's own."""

from abc import ABC, abstractmethod
from copy import deepcopy
from math import nan
from typing import Any, ClassVar

import numpy as np
from river import base

from stream_sgd.checkpoint import Tree
from stream_sgd.model.classes import Classes
from stream_sgd.model.drift import DriftWatch
from stream_sgd.model.tallies import ClassTally, RegressionTally, Scored
from stream_sgd.values import Task, is_missing, to_number, to_weight

FIRST_STRIDE, MOST_POINTS = 32, 256

Tally = RegressionTally | ClassTally


def new_tally(task: Task, probabilities: bool) -> Tally:
    return RegressionTally() if task == "regression" else ClassTally(probabilities)


class Scoreboard:
    """The metrics of all rows, of the most recent and of the baseline; their history; drift."""

    def __init__(self, task: Task, probabilities: bool, window: int) -> None:
        self.task, self.probabilities, self.window = task, probabilities, window
        self.overall, self.baseline = new_tally(task, probabilities), new_tally(task, probabilities)
        self.rows = 0
        self.drift = DriftWatch()
        # A `point` after every `stride` rows. When it is full, the stride doubles.
        self.curve: list[list[float]] = []
        self.stride = FIRST_STRIDE
        self._latest = [Scored(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros((0, 0)))]
        self._latest_rows = 0

    def add(self, scored: Scored) -> None:
        counted = ~np.isnan(scored.actual) & (scored.weights > 0)
        if not counted.all():
            scored = scored.rows(counted)
        self.drift.add(scored, self.rows)
        self.remember(scored)
        while len(scored.actual):
            room = self.stride - self.rows % self.stride
            part, scored = scored.rows(np.s_[:room]), scored.rows(np.s_[room:])
            self.overall.add(part)
            self.baseline.add_baseline(part)
            self.rows += len(part.actual)
            if self.rows % self.stride == 0:
                self.add_point()

    def remember(self, scored: Scored) -> None:
        """Keep some rows among the recent ones."""
        self._latest.append(latest := scored.rows(np.s_[-self.window :]))
        self._latest_rows += max(len(latest.actual), 1)
        if self._latest_rows > 2 * self.window:
            self.recent_rows()

    def for_shard(self) -> "Scoreboard":
        """An empty scoreboard whose baseline goes on from this one's."""
        board = Scoreboard(self.task, self.probabilities, self.window)
        board.baseline = deepcopy(self.baseline)
        return board

    def point(self) -> list[float]:
        return [self.rows, *self.overall.totals(), *self.baseline.totals()]

    def add_point(self) -> None:
        self.curve.append(self.point())
        if len(self.curve) == MOST_POINTS:
            self.curve, self.stride = self.curve[1::2], 2 * self.stride

    def recent_rows(self) -> Scored:
        """The last `window` rows that were scored."""
        self._latest = [rows := Scored.join(self._latest).rows(np.s_[-self.window :])]
        self._latest_rows = len(rows.actual)
        return rows

    def recent(self) -> Tally:
        tally = new_tally(self.task, self.probabilities)
        tally.add(self.recent_rows())
        return tally

    def snapshot(self) -> Tree:
        return {
            "overall": vars(self.overall),
            "baseline": vars(self.baseline),
            "rows": self.rows,
            "curve": self.curve,
            "stride": self.stride,
            "drift": vars(self.drift),
            "recent": self.recent_rows()._asdict(),
        }

    def restore(self, saved: Tree) -> None:
        vars(self.overall).update(saved["overall"])
        vars(self.baseline).update(saved["baseline"])
        vars(self.drift).update(saved["drift"])
        self.rows, self.curve, self.stride = saved["rows"], saved["curve"], saved["stride"]
        self._latest = [Scored(**saved["recent"])]


class Metric(ABC):
    """river's `update` and `get`. Rows wait in a list, and are tallied a block at a time."""

    bigger_is_better = requires_labels = True
    MOST_WAITING = 1_024
    model_type: ClassVar[type]

    def __init__(self) -> None:
        self._waiting: list[tuple[float, float, float]] = []

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Score one prediction. A row with no target is passed over."""
        weight = w if w == 1.0 else to_weight(w)
        self._waiting.append((self._number(y_true), weight, self._number(y_pred)))
        if len(self._waiting) == self.MOST_WAITING:
            self.get()

    def get(self) -> float | None:
        """The metric so far; None while it is undefined."""
        actual, weights, predictions = np.array(self._waiting, float).reshape(-1, 3).T.copy()
        self._waiting.clear()
        return self._add(Scored(actual, weights, predictions, np.zeros((0, 0))))

    def works_with(self, model: base.Estimator) -> bool:
        return isinstance(base.unwrap_estimator(model), self.model_type)

    def __repr__(self) -> str:
        value = self.get()
        return f"{type(self).__name__}: {'undefined' if value is None else f'{value:.4f}'}"

    @abstractmethod
    def _number(self, value: Any) -> float: ...

    @abstractmethod
    def _add(self, scored: Scored) -> float | None: ...


class R2(Metric):
    """The share of the targets' variance that the predictions explain.

    >>> r2 = R2()
    >>> for actual, predicted in [(1, 1), (2, 2), (3, 4)]:
    ...     r2.update(actual, predicted)
    >>> r2.get()
    0.5
    """

    model_type = base.Regressor

    def __init__(self) -> None:
        super().__init__()
        self._tally = RegressionTally()

    def _number(self, value: Any) -> float:
        return to_number(value)

    def _add(self, scored: Scored) -> float | None:
        scored.weights[np.isnan(scored.predictions)] = 0
        self._tally.add(scored)
        return self._tally.r2


class Accuracy(Metric):
    """The share of rows whose label was predicted. No prediction counts as a wrong one.

    >>> accuracy = Accuracy()
    >>> for actual, predicted in [("good", None), ("good", "Good")]:
    ...     accuracy.update(actual, predicted)
    >>> accuracy.get()
    0.5
    """

    model_type = base.Classifier

    def __init__(self) -> None:
        super().__init__()
        self._tally, self._classes = ClassTally(probabilities=False), Classes()
        self._numbers: dict[Any, float] = {}

    def _number(self, label: Any) -> float:
        if (number := self._numbers.get(label)) is None:
            if is_missing(label):
                return nan
            known = self._classes.number(label)
            number = self._numbers[label] = self._classes.add(label) if known is None else known
        return number

    def _add(self, scored: Scored) -> float | None:
        self._tally.add(scored._replace(scores=np.zeros((0, len(self._classes)))))
        return self._tally.accuracy
