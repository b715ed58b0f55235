"""`R2` and `Accuracy`, for a loop of one's own."""

from abc import ABC, abstractmethod
from math import nan
from typing import Any, ClassVar

import numpy as np
from river import base

from stream_sgd.data.values import is_missing, to_number, to_weight
from stream_sgd.model.classes import Classes
from stream_sgd.model.metrics.accumulators import ClassAccumulator, RegressionAccumulator, Scored


class Uninformed(float):
    """What a regressor predicts before it has learnt anything: 0, which `R2` does not score."""

    __slots__ = ()


class Metric(base.Base, ABC):
    """river's `update` and `get`. Rows wait in a list, and are added up a block at a time."""

    bigger_is_better = requires_labels = works_with_weights = True
    MOST_WAITING = 1_024
    model_type: ClassVar[type]

    def __init__(self) -> None:
        self._waiting: list[tuple[float, float, float]] = []

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Score one prediction. A row with no target, or no prediction, is passed over."""
        weight = w if w == 1.0 else to_weight(w)
        self._waiting.append((self._number(y_true), weight, self._number(y_pred)))
        if len(self._waiting) >= self.MOST_WAITING:
            self.get()

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Take an `update` back, as river's `Rolling` does."""
        self._waiting.append((self._number(y_true), -to_weight(w), self._number(y_pred)))

    def is_better_than(self, other: "Metric") -> bool:
        own, theirs = self.get(), other.get()
        return own is not None and (theirs is None or own > theirs)

    def get(self) -> float | None:
        """The metric so far; None while it is undefined."""
        actual, weights, predictions = np.array(self._waiting, float).reshape(-1, 3).T.copy()
        self._waiting.clear()
        weights[np.isnan(predictions)] = 0
        return self._add(Scored(actual, weights, predictions, np.zeros((0, 0))))

    def works_with(self, model: base.Estimator) -> bool:
        return isinstance(base.unwrap_estimator(model), self.model_type)

    def __repr__(self) -> str:
        value = self.get()
        return f"{type(self).__name__}: {'undefined' if value is None else f'{value:.4f}'}"

    __str__ = __repr__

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
        self._sums = RegressionAccumulator()

    def _number(self, value: Any) -> float:
        return nan if type(value) is Uninformed else to_number(value)

    def _add(self, scored: Scored) -> float | None:
        self._sums.add(scored)
        return self._sums.r2


class Accuracy(Metric):
    """The share of rows whose label was predicted.

    >>> accuracy = Accuracy()
    >>> for actual, predicted in [("good", None), ("good", "bad"), ("good", "Good")]:
    ...     accuracy.update(actual, predicted)
    >>> accuracy.get()
    0.5
    """

    model_type = base.Classifier

    def __init__(self) -> None:
        super().__init__()
        self._sums, self._classes = ClassAccumulator(probabilities=False), Classes()
        self._numbers: dict[Any, float] = {}

    def _number(self, label: Any) -> float:
        if (number := self._numbers.get(label)) is None:
            if is_missing(label):
                return nan
            known = self._classes.number(label)
            number = self._numbers[label] = self._classes.add(label) if known is None else known
        return number

    def _add(self, scored: Scored) -> float | None:
        self._sums.add(scored._replace(scores=np.zeros((0, len(self._classes)))))
        return self._sums.accuracy
