"""What the regressor and the classifier share: their state, and the two ways into the kernel."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from stream_sgd import arrow, checkpoint
from stream_sgd.checkpoint import Tree
from stream_sgd.errors import SettingError, quoted
from stream_sgd.features import Features, Kind, to_features
from stream_sgd.model.classes import Classes
from stream_sgd.model.coefficients import Coefficients, coefficients
from stream_sgd.model.dicts import DictStepper
from stream_sgd.model.encode import Encoded, Encoder
from stream_sgd.model.kernel.rows import row_steps
from stream_sgd.model.memory import Memory
from stream_sgd.model.settings import (
    PROBABILITY_LOSSES,
    Settings,
    Training,
    resolve,
    warn_of_idle_settings,
)
from stream_sgd.model.tables import Prepared
from stream_sgd.model.tallies import Scored
from stream_sgd.values import Floats, Task, is_missing, label_key

# Frames go through in slices of about this many cells, so that the encoded copy stays in cache.
SLICE_CELLS = 1 << 18


class Lessons(NamedTuple):
    """What some rows teach. For classes, a target is a place in `labels`. NaN is unlabelled."""

    targets: Floats
    weights: Floats
    labels: list[Any]

    @classmethod
    def none(cls, rows: int) -> "Lessons":
        return cls(np.full(rows, np.nan), np.ones(rows), [])

    def rows(self, which: Any) -> "Lessons":
        return Lessons(self.targets[which], self.weights[which], self.labels)


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(Settings):
    """A linear model learnt by SGD, one row at a time."""

    task: ClassVar[Task]

    features: Mapping[str, Any] | Features | None = None

    def __post_init__(self) -> None:
        self.reset()
        warn_of_idle_settings(self, self.task)
        if not isinstance(self.warm_start, bool):
            self._start_from(checkpoint.read_model(Path(self.warm_start))["model"])

    def reset(self) -> None:
        """Forget all that has been learnt."""
        self.holdout_metrics: dict[str, Any] | None = None
        self._settings = resolve(self, self.task)
        features = to_features(self.features)
        if features.interactions and self.sparse:
            raise SettingError("sparse", "cannot be used with features.interactions.")
        self._memory = Memory(self._settings, self.task, bool(features.interactions))
        self._encoder = Encoder(features, self.sparse, self._memory)
        self._stepper = DictStepper(self._encoder)
        self._lock = threading.Lock()  # Even a prediction writes in the kernel's `row`.
        self._classes = self._make_classes()
        for label in self._classes.labels:
            self._memory.add_class(self._weight_of_class(label))

    @property
    def labels(self) -> list[Any]:
        """A classifier's classes, in the order that they came."""
        return list(self._classes.labels)

    @property
    def vector_labels(self) -> list[Any]:
        """The class that each vector of coefficients points toward; none for a regression."""
        return self.labels if len(self._classes) != 2 else [self.positive_label]

    @property
    def positive_label(self) -> Any:
        """Of two classes, the one that the coefficients point toward; else None."""
        number = self._classes.positive
        return None if number is None else self._classes.labels[number]

    @property
    def has_probabilities(self) -> bool:
        return self._settings["loss"] in PROBABILITY_LOSSES

    @property
    def rows_learned(self) -> int:
        return int(self._memory.record["rows"])

    @property
    def column_kinds(self) -> dict[str, Kind]:
        """The columns that the model uses."""
        return {name: kind for _, name, kind in self._encoder.columns.by_key.values()}

    @property
    def weights(self) -> dict[Any, Any]:
        """The coefficients by name, in the input's own units; for 3 or more classes, by label."""
        found = self.coefficients()
        by_name = [
            dict(zip(found.names, values, strict=True)) for values in found.values.T.tolist()
        ]
        return dict(self._by_label(by_name))

    @property
    def intercept(self) -> Any:
        """The margin of a row of zeros; for 3 or more classes, by label."""
        return self._by_label(self.coefficients(most=0).intercept.tolist())

    def coefficients(self, most: int | None = None) -> Coefficients:
        """The named coefficients, or the `most` with the largest effects, strongest first."""
        with self._lock:
            return coefficients(self._encoder, -1.0 if self._classes.positive == 0 else 1.0, most)

    def save(self, path: str | Path) -> None:
        """Write a checkpoint that `load` and the command line can open."""
        with self._lock:
            checkpoint.write(Path(path), {"model": self.snapshot()})

    def learn_many(self, X: Any, y: Any, w: Any = 1.0, *, sample_weight: Any = None) -> None:
        """Learn a pandas frame row by row, to the same bits as `learn_one`."""
        table, kinds, lessons = self.read_frame(X, y, w if sample_weight is None else sample_weight)
        self._new_classes(lessons)
        for rows in _slices(len(X), len(kinds)):
            self.process(table[rows], kinds, lessons.rows(rows))

    def fit(
        self, X: Any, y: Any, w: Any = 1.0, *, sample_weight: Any = None, **training: Any
    ) -> Self:
        """Learn a frame over several epochs. The keywords are a pipeline's `training` keys.

        It starts anew unless `warm_start` is set. With a holdout, `holdout_metrics` has its scores.
        """
        from stream_sgd.model.epochs import fit

        if self.warm_start is False:
            self.reset()
        self.holdout_metrics = fit(
            self,
            *self.read_frame(X, y, w if sample_weight is None else sample_weight),
            Training(**training),
        )
        return self

    def read_frame(self, X: Any, y: Any, w: Any) -> tuple[arrow.Table, dict[str, Kind], Lessons]:
        """A frame as `process` takes it. Raises ValueError if any row is bad."""
        from stream_sgd.model import frames

        table, kinds = frames.to_table(X, self._encoder)
        weights = frames.to_weights(w, len(X))
        if self.task == "regression":
            return table, kinds, Lessons(frames.to_numbers(y, len(X), "y"), weights, [])
        labels, codes = frames.to_labels(y, len(X))
        return table, kinds, Lessons(np.where(codes < 0, np.nan, codes), weights, labels)

    def prepare(self, table: arrow.Table, kinds: Mapping[str, Kind], rows: int) -> Prepared:
        """The part of `process` that another thread may do beforehand."""
        return self._encoder.prepare(table, kinds, rows)

    def process(
        self,
        table: arrow.Table,
        kinds: Mapping[str, Kind],
        lessons: Lessons,
        learn: bool = True,
        prepared: Prepared | None = None,
    ) -> Scored:
        """Predict each row of an Arrow table and then, if it is labelled, learn it."""
        with self._lock:
            actual, new_classes = self._number_classes(lessons)
            targets = np.where((lessons.weights > 0) & learn, actual, np.nan)
            self._stepper.forget()
            encoded = self._encoder.encode(table, kinds, ~np.isnan(targets), prepared)
            rows, known = len(targets), len(self._classes)
            self._memory.check_room(known + len(new_classes))
            scores = np.full((rows, known + len(new_classes)), np.nan)
            scored = Scored(actual, lessons.weights, np.empty(rows), scores)
            step, done = partial(self._step_through, encoded, lessons.weights, scored), 0
            for row, label in new_classes:
                # The row that brings a class is predicted by the model that lacks the class.
                step(targets, done, row)
                step(np.full(rows, np.nan), row, done := row + 1)
                before = scored.predictions[row], scores[row].copy()
                self._add_class(label)
                step(targets, row, done)
                scored.predictions[row], scores[row] = before
            step(targets, done, rows)
            return scored

    def add_classes(self, labels: Iterable[Any]) -> None:
        """Make classes known before their first rows come."""
        for label in labels:
            if self._classes.number(label) is None:
                self._add_class(label)

    def begin_epoch(self, slower: float = 1.0) -> None:
        """Start to sum the objective anew, and divide an adaptive rate by `slower`."""
        self._memory.begin_objective()
        self._memory.record["rate_factor"] /= slower

    @property
    def objective(self) -> float:
        """The mean of loss and penalty over the rows learnt since `begin_epoch`."""
        return float(
            self._memory.record["objective"] / max(self._memory.record["objective_rows"], 1)
        )

    @property
    def current_eta(self) -> float:
        return float(self._memory.record["eta0"] * self._memory.record["rate_factor"])

    def snapshot(self) -> Tree:
        """All that the model is, as arrays and JSON. The arrays are views, not copies."""
        return {
            "task": self.task,
            "arguments": self.arguments(),
            "labels": self.labels,
            "memory": self._memory.snapshot(),
            "encoder": self._encoder.snapshot(),
        }

    @property
    def parts(self) -> tuple[Memory, Encoder]:
        """For `merge`, which works below the estimator's own interface."""
        self._stepper.forget()
        return self._memory, self._encoder

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that JSON keeps."""
        arguments = {field.name: getattr(self, field.name) for field in fields(self)}
        arguments["features"] = asdict(self._encoder.features)
        if isinstance(self.class_weight, Mapping):
            arguments["class_weight"] = {str(k): v for k, v in self.class_weight.items()}
        return arguments

    def __getstate__(self) -> Tree:
        return self.snapshot()

    def __setstate__(self, saved: Tree) -> None:
        vars(self).update(saved["arguments"])
        self.reset()
        self._take_over(saved, lambda: self._memory.restore(saved["memory"]))

    def _start_from(self, saved: Tree) -> None:
        if saved["task"] != self.task:
            raise SettingError("warm_start", f"is a model for {saved['task']}, not {self.task}.")
        other = type(self).__new__(type(self))
        other.__setstate__(saved)
        ours, theirs = self._encoder.vocabulary, other._encoder.vocabulary
        if (other.scale, other.sparse, theirs.limit) != (self.scale, self.sparse, ours.limit):
            raise SettingError(
                "warm_start", "is a model with another scale, sparse or max_categories. Match them."
            )
        self._take_over(saved, lambda: self._memory.start_from(other._memory))
        for name, kind in self.column_kinds.items():
            features = self._encoder.features
            if not features.uses(name) or features.kind_of(name) not in (None, kind):
                raise SettingError(
                    "warm_start",
                    f"is a model that uses {quoted(name)} as {kind}. Match `features`.",
                )

    def _take_over(self, saved: Tree, take_weights: Callable[[], None]) -> None:
        """Saved classes keep their numbers, so those that were declared come after them."""
        declared, self._classes = self._classes, self._classes.reopened()
        self._memory.record["classes"] = 0
        self.add_classes(tuple(c) if isinstance(c, list) else c for c in saved["labels"])
        self._encoder.restore(saved["encoder"])
        take_weights()
        self.add_classes(declared.labels)
        self._classes.closed = declared.closed

    def _make_classes(self) -> Classes:
        return Classes()

    def _weight_of_class(self, label: Any) -> float:
        weights = self.class_weight if isinstance(self.class_weight, Mapping) else {}
        return next((w for key, w in weights.items() if label_key(key) == label_key(label)), 1.0)

    def _add_class(self, label: Any) -> int:
        self._classes.check_room([label])
        self._memory.add_class(self._weight_of_class(label))
        self._stepper.forget()
        return self._classes.add(label)

    def _new_classes(self, lessons: Lessons) -> list[tuple[int, Any]]:
        """The labels that are new, after the rows that bring them. Raises if there is no room."""
        unknown = [
            place
            for place, label in enumerate(lessons.labels)
            if self._classes.number(label) is None and not is_missing(label)
        ]
        if not unknown:
            return []
        rows = np.flatnonzero(np.isin(lessons.targets, unknown) & (lessons.weights > 0))
        firsts: dict[Any, tuple[int, Any]] = {}
        for row in np.sort(rows[np.unique(lessons.targets[rows], return_index=True)[1]]).tolist():
            label = lessons.labels[int(lessons.targets[row])]
            firsts.setdefault(label_key(label), (row, label))
        self._classes.check_room([label for _, label in firsts.values()])
        return list(firsts.values())

    def _number_classes(self, lessons: Lessons) -> tuple[Floats, list[tuple[int, Any]]]:
        """The targets as the kernel takes them, once the new classes are added in turn."""
        if not lessons.labels:
            return lessons.targets, []
        new = self._new_classes(lessons)
        coming = {label_key(label): len(self._classes) + n for n, (_, label) in enumerate(new)}
        numbers = [
            coming.get(label_key(label), self._classes.number(label)) for label in lessons.labels
        ]
        places = np.nan_to_num(lessons.targets, nan=-1).astype(np.intp)
        targets = np.array([*numbers, None], np.float64)[places]
        for row, _ in new:  # Rows of weight 0 may have had the label before it was a class.
            targets[:row][targets[:row] == targets[row]] = np.nan
        return targets, new

    def _step_through(
        self, encoded: Encoded, weights: Floats, out: Scored, targets: Floats, start: int, stop: int
    ) -> None:
        rows = slice(start, stop)
        inputs = encoded.numbers[rows], encoded.offsets[start : stop + 1], encoded.marks
        outputs = out.predictions[rows], out.scores[rows]
        done = row_steps(*self._memory.arrays, *inputs, targets[rows], weights[rows], *outputs)
        if done < stop - start:
            raise self._memory.divergence()
        if self.task == "classification" and not self._classes.labels:
            out.predictions[rows] = np.nan

    def _predict_frame(self, X: Any) -> Scored:
        from stream_sgd.model import frames

        table, kinds = frames.to_table(X, self._encoder)
        nothing = Lessons.none(len(X))
        slices = _slices(len(X), len(kinds))
        return Scored.join(
            [self.process(table[rows], kinds, nothing.rows(rows)) for rows in slices]
        )

    def _by_label(self, by_vector: list[Any]) -> Any:
        return (
            dict(zip(self.labels, by_vector, strict=True)) if len(by_vector) > 1 else by_vector[0]
        )


def _slices(rows: int, columns: int) -> list[slice]:
    size = max(SLICE_CELLS // (columns + 1), 1_024)
    return [slice(start, start + size) for start in range(0, max(rows, 1), size)]
