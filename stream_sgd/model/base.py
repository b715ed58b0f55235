"""What the regressor and the classifier share: their state, and taking a batch through it."""

import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from stream_sgd.checkpoint import archive
from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data.batch import Batch
from stream_sgd.data.column import Column
from stream_sgd.data.feature_settings import FeatureSettings, to_feature_settings
from stream_sgd.data.values import Task, is_missing, label_key
from stream_sgd.errors import SettingError, quoted
from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.classes import Classes
from stream_sgd.model.coefficients import Coefficients, coefficients
from stream_sgd.model.encoding.encoder import Encoded, Encoder
from stream_sgd.model.encoding.from_arrow import Prepared
from stream_sgd.model.inputs.from_dict import DictStepper
from stream_sgd.model.kernel.arrays import OUTPUT
from stream_sgd.model.kernel.step import row_steps
from stream_sgd.model.merge import merge_parameters
from stream_sgd.model.metrics.accumulators import Scored
from stream_sgd.model.parameters import Parameters
from stream_sgd.model.settings import PROBABILITY_LOSSES, Settings, resolve, warn_of_idle_settings


@dataclass(kw_only=True, eq=False, repr=False)
class Model(Settings):
    """A linear model learnt by SGD, one row at a time."""

    task: ClassVar[Task]

    features: Mapping[str, Any] | FeatureSettings | None = None

    def __post_init__(self) -> None:
        self.reset()
        warn_of_idle_settings(self, self.task)
        if not isinstance(self.warm_start, bool):
            self._start_from(archive.read_model(Path(self.warm_start))["model"])

    def reset(self) -> None:
        """Forget all that has been learnt."""
        self._start_empty()
        self._declare_classes()

    def _start_empty(self) -> None:
        self.holdout_metrics: dict[str, Any] | None = None
        self._settings = resolve(self, self.task)
        features = to_feature_settings(self.features)
        if features.interactions and self.sparse:
            raise SettingError("sparse", "cannot be used with features.interactions.")
        self._parameters = Parameters(self._settings, self.task, bool(features.interactions))
        self._encoder = Encoder(features, self.sparse, self._parameters)
        self._stepper = DictStepper(self._encoder)
        self._lock = threading.Lock()  # Even a prediction writes in the kernel's `row`.
        self._declared = self._declared_classes()
        self._classes = self._declared.reopened()

    def _declare_classes(self) -> None:
        self.add_classes(self._declared.labels)
        self._classes.closed = self._declared.closed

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
        return int(self._parameters.record["rows"])

    @property
    def columns(self) -> list[Column]:
        """Those that the model uses."""
        return list(self._encoder.columns.by_key.values())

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
            archive.write(Path(path), {"model": self.snapshot()})

    def prepare(self, batch: Batch) -> Prepared:
        """The part of `process` that another thread may do beforehand."""
        return self._encoder.prepare(batch)

    def process(self, batch: Batch, learn: bool = True) -> Scored:
        """Predict each row and then, if it is labelled, learn it."""
        with self._lock:
            actual, new_classes = self._number_classes(batch)
            targets = np.where((batch.weights > 0) & learn, actual, np.nan)
            self._stepper.forget()
            encoded = self._encoder.encode(batch, ~np.isnan(targets))
            rows, known = len(targets), len(self._classes)
            self._parameters.check_room(known + len(new_classes))
            scores = np.full((rows, known + len(new_classes)), np.nan)
            scored = Scored(actual, batch.weights, np.empty(rows), scores)
            step, done = partial(self._step_through, encoded, batch.weights, scored), 0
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

    def score_one(self, x: Mapping[Any, Any]) -> Scored:
        """A dict's prediction, as `process` would give it."""
        with self._lock:
            prediction = self._stepper.step(x, math.nan, 1.0)
            scores = self._parameters.row[OUTPUT : OUTPUT + 1, : len(self._classes)].copy()
        if self.task == "classification" and not self._classes.labels:
            prediction = math.nan
        return Scored(np.full(1, np.nan), np.ones(1), np.full(1, prediction), scores)

    def add_classes(self, labels: Iterable[Any]) -> None:
        """Make classes known before their first rows come."""
        for label in labels:
            if self._classes.number(label) is None:
                self._add_class(label)

    def begin_epoch(self, slower: float = 1.0) -> None:
        """Start to sum the objective anew, and divide an adaptive rate by `slower`."""
        self._parameters.begin_objective()
        self._parameters.record["rate_factor"] /= slower

    @property
    def objective(self) -> float:
        """The mean of loss and penalty over the rows learnt since `begin_epoch`."""
        return float(
            self._parameters.record["objective"] / max(self._parameters.record["objective_rows"], 1)
        )

    @property
    def current_eta(self) -> float:
        return float(self._parameters.record["eta0"] * self._parameters.record["rate_factor"])

    def snapshot(self) -> Tree:
        """All that the model is, as arrays and JSON. The arrays are views, not copies."""
        return {
            "task": self.task,
            "arguments": self.arguments(),
            "labels": self.labels,
            "parameters": self._parameters.snapshot(),
            "encoder": self._encoder.snapshot(),
        }

    def merge(self, shards: Sequence["Model"]) -> None:
        """Become the merge of shards that all began as this model. They are used up."""
        self._stepper.forget()
        for shard in shards:
            self.add_classes(shard.labels)
        tokens = self._encoder.merge([shard._encoder for shard in shards])
        for shard in shards:
            shard.add_classes(self.labels)
            shard._parameters.renumber_classes(self.class_numbers(shard.labels))
        merge_parameters(self._parameters, [shard._parameters for shard in shards], tokens)

    def class_numbers(self, labels: Iterable[Any]) -> Integers:
        return np.array([self._classes.number(label) for label in labels], np.int64)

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
        self._take_over(saved, lambda: self._parameters.restore(saved["parameters"]))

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
        self._take_over(saved, lambda: self._parameters.start_from(other._parameters))
        for name, _, kind, *_ in self.columns:
            features = self._encoder.features
            if not features.uses(name) or features.kind_of(name) not in (None, kind):
                raise SettingError(
                    "warm_start",
                    f"is a model that uses {quoted(name)} as {kind}. Match `features`.",
                )

    def _take_over(self, saved: Tree, take_weights: Callable[[], None]) -> None:
        """Saved classes keep their numbers, so those that were declared come after them."""
        self._start_empty()
        self.add_classes(tuple(c) if isinstance(c, list) else c for c in saved["labels"])
        self._encoder.restore(saved["encoder"])
        take_weights()
        self._declare_classes()

    def _declared_classes(self) -> Classes:
        return Classes()

    def _weight_of_class(self, label: Any) -> float:
        weights = self.class_weight if isinstance(self.class_weight, Mapping) else {}
        return next((w for key, w in weights.items() if label_key(key) == label_key(label)), 1.0)

    def _add_class(self, label: Any) -> int:
        self._classes.check_room([label])
        self._parameters.add_class(self._weight_of_class(label))
        self._stepper.forget()
        return self._classes.add(label)

    def _new_classes(self, batch: Batch) -> list[tuple[int, Any]]:
        """The labels that are new, after the rows that bring them. Raises if there is no room."""
        unknown = [
            place
            for place, label in enumerate(batch.labels)
            if self._classes.number(label) is None and not is_missing(label)
        ]
        if not unknown:
            return []
        rows = np.flatnonzero(np.isin(batch.targets, unknown) & (batch.weights > 0))
        firsts: dict[Any, tuple[int, Any]] = {}
        for row in np.sort(rows[np.unique(batch.targets[rows], return_index=True)[1]]).tolist():
            label = batch.labels[int(batch.targets[row])]
            firsts.setdefault(label_key(label), (row, label))
        self._classes.check_room([label for _, label in firsts.values()])
        return list(firsts.values())

    def _number_classes(self, batch: Batch) -> tuple[Floats, list[tuple[int, Any]]]:
        """The targets as the kernel takes them, once the new classes are added in turn."""
        if not batch.labels:
            return batch.targets, []
        new = self._new_classes(batch)
        coming = {label_key(label): len(self._classes) + n for n, (_, label) in enumerate(new)}
        numbers = [
            coming.get(label_key(label), self._classes.number(label)) for label in batch.labels
        ]
        places = np.nan_to_num(batch.targets, nan=-1).astype(np.intp)
        targets = np.array([*numbers, None], np.float64)[places]
        for row, _ in new:  # Rows of weight 0 may have had the label before it was a class.
            targets[:row][targets[:row] == targets[row]] = np.nan
        return targets, new

    def _step_through(
        self, encoded: Encoded, weights: Floats, out: Scored, targets: Floats, start: int, stop: int
    ) -> None:
        rows = slice(start, stop)
        inputs = encoded.numbers[rows], encoded.offsets[start : stop + 1], encoded.sparse
        outputs = out.predictions[rows], out.scores[rows]
        done = row_steps(*self._parameters.arrays, *inputs, targets[rows], weights[rows], *outputs)
        if done < stop - start:
            raise self._parameters.divergence()
        if self.task == "classification" and not self._classes.labels:
            out.predictions[rows] = np.nan

    def _by_label(self, by_vector: list[Any]) -> Any:
        return (
            dict(zip(self.labels, by_vector, strict=True)) if len(by_vector) > 1 else by_vector[0]
        )
