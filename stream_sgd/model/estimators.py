"""SGDRegressor and SGDClassifier: river's interface over the compiled row step."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import nan
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data.batch import Batch
from stream_sgd.data.provisional import Tally
from stream_sgd.data.values import LARGEST_NUMBER, Task, is_missing, to_number, to_weight
from stream_sgd.model.base import Model
from stream_sgd.model.classes import Classes
from stream_sgd.model.encoding.from_arrow import in_column
from stream_sgd.model.kernel.arrays import INTERCEPT, OUTPUT, SEEN
from stream_sgd.model.metrics.accumulators import Scored
from stream_sgd.model.metrics.running import Uninformed
from stream_sgd.model.settings import PROBABILITY_LOSSES, Training
from stream_sgd.model.training.epochs import fit_in_memory

# Frames go through in slices of about this many cells, so that the encoded copy stays in cache.
SLICE_CELLS = 1 << 18


class Estimator(Model):
    """A model that takes pandas frames. pandas is imported only when the first one comes."""

    def learn_many(self, X: Any, y: Any, w: Any = 1.0, *, sample_weight: Any = None) -> None:
        """Learn a pandas frame row by row, to the same bits as `learn_one`."""
        batch = self._read_frame(X, y, w if sample_weight is None else sample_weight)
        for part in _slices(batch):
            self.process(part)

    def fit(
        self, X: Any, y: Any, w: Any = 1.0, *, sample_weight: Any = None, **training: Any
    ) -> Self:
        """Learn a frame over several epochs. The keywords are a pipeline's `training` keys.

        It starts anew unless `warm_start` is set, and from then on the steady model answers. With a
        holdout, `holdout_metrics` has its scores.
        """
        if self.warm_start is False:
            self.reset()
        batch = self._read_frame(X, y, w if sample_weight is None else sample_weight)
        self.holdout_metrics = fit_in_memory(self, batch, Training(**training))
        return self

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """river's, which would copy the attributes one by one, though they share arrays."""
        clone: Self = base.Base.clone(self, new_params)  # type: ignore[type-var]
        if include_attributes:
            with self._lock:
                saved = deepcopy(self.snapshot())
            clone.__setstate__(saved | {"arguments": saved["arguments"] | (new_params or {})})
        return clone

    def _has_learnt(self) -> bool:
        return bool(self._parameters.stats[INTERCEPT, SEEN])

    def _read_frame(self, X: Any, y: Any, w: Any) -> Batch:
        """Raises ValueError if any row is bad."""
        from stream_sgd.model.inputs import from_frame

        from_frame.refuse_other_order(X, y=y, w=w)
        tallies: dict[str, Tally | None] = {}
        table, columns = from_frame.to_table(X, self._encoder, tallies)
        weights, labels = from_frame.to_weights(w, len(X)), list[Any]()
        if self.task == "regression":
            targets = from_frame.to_numbers(y, len(X), "y")
        else:
            labels, codes = from_frame.to_labels(y, len(X))
            targets = np.where(codes < 0, np.nan, codes)
        batch = Batch(table, columns, targets, weights, labels)
        self._classes.new_in(batch)  # Raises before anything is learnt, if there are too many.
        with self._lock:
            self._follow_kinds(batch)
            self._encoder.note_tallies(tallies)
        return batch

    def _predict_frame(self, X: Any) -> Scored:
        from stream_sgd.model.inputs.from_frame import require_columns, to_table

        batch = Batch.unlabelled(*to_table(X, self._encoder), len(X))
        require_columns(X, self.columns)
        return Scored.join([self.predict(part) for part in _slices(batch)])


@dataclass(kw_only=True, eq=False, repr=False)
class SGDRegressor(Estimator, base.Regressor):
    """A linear regression that learns from raw numbers, categories and missing values.

    >>> model = SGDRegressor()
    >>> for size in [50, 80, 65, 120, 95] * 40:
    ...     model.learn_one({"size": size, "city": "Lund"}, 3 * size + 20)
    >>> round(model.weights["size"], 1), round(model.predict_one({"size": 100, "city": "Lund"}))
    (3.0, 320)
    """

    task: ClassVar[Task] = "regression"

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: float = 1.0) -> None:
        """Learn a row. One with no target, or of weight 0, changes nothing."""
        if type(y) is not float or not -LARGEST_NUMBER <= y <= LARGEST_NUMBER:
            y = _checked(to_number, y, "y")
        if w != 1.0 and (w := _checked(to_weight, w, "w")) == 0:
            y = nan
        with self._lock:
            self._stepper.step(x, y, w)

    def predict_one(self, x: Mapping[Any, Any]) -> float:
        with self._lock:
            stepper = self._stepper if self.answers_live else self._answering_stepper()
            prediction = stepper.step(x, nan, 1.0)
            return prediction if prediction or self._has_learnt() else Uninformed(prediction)

    def predict_many(self, X: Any) -> Any:
        """A series of predictions, with the frame's index."""
        from stream_sgd.model.inputs.from_frame import series_like

        return series_like(X, self._predict_frame(X).predictions)


@dataclass(kw_only=True, eq=False, repr=False)
class SGDClassifier(Estimator, base.Classifier):
    """A linear classifier for two or many classes, which it finds as they come.

    >>> model = SGDClassifier()
    >>> for income, label in [(90, "good"), (20, "bad"), (70, "good"), (None, "bad")] * 20:
    ...     model.learn_one({"income": income}, label)
    >>> model.predict_one({"income": 85}), model.predict_one({})
    ('good', 'bad')
    """

    task: ClassVar[Task] = "classification"

    classes: Sequence[Any] | None = None
    positive: Any = None

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: float = 1.0) -> None:
        """Learn a row. One with no label, or of weight 0, changes nothing."""
        if w != 1.0 and (w := _checked(to_weight, w, "w")) == 0:
            y = None
        with self._lock:
            target = self._targets.get(y)
            self._stepper.step(x, self._target_of(x, y) if target is None else target, w)

    def predict_one(self, x: Mapping[Any, Any], **_: Any) -> Any:
        """The likeliest label; None before any has been learnt."""
        with self._lock:
            stepper = self._stepper if self.answers_live else self._answering_stepper()
            number = int(stepper.step(x, nan, 1.0))
            return self._classes.labels[number] if number or self._has_learnt() else None

    def predict_proba_one(self, x: Mapping[Any, Any], **_: Any) -> dict[Any, float]:
        """Each known label's probability."""
        self._require_probabilities()
        with self._lock:
            stepper = self._stepper if self.answers_live else self._answering_stepper()
            stepper.step(x, nan, 1.0)
            labels = self._classes.labels
            return dict(
                zip(labels, stepper.parameters.row[OUTPUT, : len(labels)].tolist(), strict=True)
            )

    def predict_many(self, X: Any) -> Any:
        """A series of labels, with the frame's index."""
        from stream_sgd.model.inputs.from_frame import labels_like

        numbers = np.nan_to_num(self._predict_frame(X).predictions).astype(np.intp)
        return labels_like(X, self.labels or [None], numbers)

    def predict_proba_many(self, X: Any) -> Any:
        """A frame with a column for each label, in sorted order, and the frame's index."""
        from stream_sgd.model.inputs.from_frame import frame_like

        self._require_probabilities()
        scores, labels = self._predict_frame(X).scores, self.labels
        return frame_like(X, {labels[c]: scores[:, c] for c in self._classes.in_order()})

    @property
    def _multiclass(self) -> bool:
        return True

    def _declared_classes(self) -> Classes:
        self._targets: dict[Any, float] = {}  # By each spelling that has been seen.
        return Classes(self.classes, self.positive)

    def _target_of(self, x: Mapping[Any, Any], label: Any) -> float:
        if is_missing(label):
            return nan
        if (number := self._classes.number(label)) is None:
            self._parameters.refuse_if_frozen()
            self._stepper.check(x)  # A bad row must not leave its class behind.
            number = self._add_class(label)
        self._targets[label] = float(number)
        return float(number)

    def _require_probabilities(self) -> None:
        if not self.has_probabilities:
            raise NotImplementedError(
                f"The {self.loss} loss gives no probabilities. "
                f"These do: {', '.join(PROBABILITY_LOSSES)}."
            )


def restore(saved: Tree) -> Estimator:
    """The model that gave this snapshot."""
    kind: type[Estimator] = SGDRegressor if saved["task"] == "regression" else SGDClassifier
    model = kind.__new__(kind)
    model.__setstate__(saved)
    return model


def _slices(batch: Batch) -> Iterator[Batch]:
    size = max(SLICE_CELLS // (len(batch.columns) + 1), 1_024)
    return (batch.rows(start, start + size) for start in range(0, max(len(batch), 1), size))


def _checked(rule: Any, value: Any, name: str) -> float:
    try:
        return float(rule(value))
    except ValueError:
        with in_column(name):
            raise
