"""The live model, which learns each row as it comes: its state, and taking a batch through it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from stream_sgd.checkpoint import archive
from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data.batch import Batch
from stream_sgd.data.column import Column
from stream_sgd.data.feature_settings import FeatureSettings, to_feature_settings
from stream_sgd.data.values import Task, label_key
from stream_sgd.errors import SettingError
from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.checks import check_model
from stream_sgd.model.classes import Classes
from stream_sgd.model.coefficients import Coefficients, coefficients
from stream_sgd.model.encoding.encoder import Encoder
from stream_sgd.model.encoding.from_arrow import Prepared
from stream_sgd.model.forgetting import forget_classes, forget_columns
from stream_sgd.model.inputs.from_dict import DictStepper
from stream_sgd.model.kernel.arrays import OUTPUT, Encoded
from stream_sgd.model.locks import new_lock
from stream_sgd.model.merge import merge_parameters
from stream_sgd.model.metrics.accumulators import Scored
from stream_sgd.model.parameters import Parameters
from stream_sgd.model.settings import PROBABILITY_LOSSES, Settings, resolve, warn_of_idle_settings

STRAY_SHARE, FEW_ROWS = 0.05, 10


@dataclass(kw_only=True, eq=False, repr=False)
class LiveModel(Settings):
    """A linear model learnt by SGD, one row at a time. `Model` adds the steady one."""

    task: ClassVar[Task]

    features: Mapping[str, Any] | FeatureSettings | None = None

    def __post_init__(self) -> None:
        self.reset()
        warn_of_idle_settings(self, self.task)
        if not isinstance(self.warm_start, bool):
            self._start_from(archive.read_model(Path(self.warm_start), check_model)["model"])

    def reset(self) -> None:
        """Forget all that has been learnt."""
        self._start_empty()
        self._declare_classes()

    def _start_empty(self) -> None:
        self.holdout_metrics: dict[str, Any] | None = None
        self._settings = resolve(self, self.task)
        features = to_feature_settings(self.features)
        _refuse_sparse_pairs(features, self.sparse)
        self._parameters = Parameters(self._settings, self.task, bool(features.interactions))
        self._encoder = Encoder(features, self.sparse, self._parameters)
        self._stepper = DictStepper(self._encoder, self._parameters)
        self._lock = new_lock()  # Even a prediction writes in the kernel's `row`.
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
    def positive_label(self) -> Any:
        """Of two classes, the one that the coefficients point toward; else None."""
        return self._classes.positive_label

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

    def coefficients(self, most: int | None = None, live: bool = False) -> Coefficients:
        """The named coefficients, or the `most` with the largest effects, strongest first."""
        with self._lock:
            parameters = self._parameters if live else self._answering()
            return coefficients(self._encoder, parameters, self._classes, most)

    def save(self, path: str | Path) -> None:
        """Write a checkpoint that `load` and the command line can open."""
        with self._lock:
            archive.write(Path(path), {"model": self.snapshot()})

    def prepare(self, batch: Batch) -> Prepared | None:
        """The part of `process` that another thread may do beforehand."""
        with suppress(ValueError):  # A column is about to change its kind, or has just done so.
            return self._encoder.prepare(batch)
        return None

    def process(self, batch: Batch, learn: bool = True, is_repeat: bool = False) -> Scored:
        """The live model predicts each row and then, if it is labelled, learns it.

        A row that `is_repeat`, as in a second epoch, is not sampled again.
        """
        with self._lock:
            return self._process(batch, learn, is_repeat)[0]

    def predict(self, batch: Batch) -> Scored:
        """Each row, by the model that answers."""
        with self._lock:
            return self._process(batch, False, by=self._answering())[0]

    def score_one(self, x: Mapping[Any, Any]) -> Scored:
        """A dict, as `predict` would score it."""
        with self._lock:
            stepper = self._answering_stepper()
            prediction = stepper.step(x, math.nan, 1.0)
            scores = stepper.parameters.row[OUTPUT : OUTPUT + 1, : len(self._classes)].copy()
        if self.task == "classification" and not self._classes.labels:
            prediction = math.nan
        return Scored(np.full(1, np.nan), np.ones(1), np.full(1, prediction), scores)

    def add_classes(self, labels: Iterable[Any]) -> None:
        """Make classes known before their first rows come."""
        with self._lock:
            for label in labels:
                if self._classes.number(label) is None:
                    self._add_class(label)

    def change_features(self, features: FeatureSettings) -> list[str]:
        """Go on under other `features`. Returns the columns that are dropped or start afresh."""
        with self._lock:
            _refuse_sparse_pairs(features, self.sparse)
            gone = [c for c in self.columns if not features.allows(c.name, c.kind)]
            self.features = features
            self._forget_columns({column.key for column in gone}, features)
        return [column.name for column in gone]

    def declare_classes(self, **choices: Any) -> Integers:
        """Set `classes` and `positive`. Returns each class's new number: -1 for a stray one."""
        with self._lock:
            vars(self).update(choices)
            self._declared = declared = self._declared_classes()
            counts = self._parameters.record["class_counts"][: len(self._classes)]
            # A common class that is not listed is more likely misspelt, so it is not forgotten.
            is_common = counts > max(STRAY_SHARE * counts.sum(), FEW_ROWS)
            is_listed = [not declared.closed or declared.number(c) is not None for c in self.labels]
            is_kept = is_common | np.array(is_listed, np.bool_)
            numbers = np.where(is_kept, np.cumsum(is_kept) - 1, -1).astype(np.int64)
            labels, self._classes = compress(self.labels, is_kept), declared.reopened()
            for label in labels:
                self._classes.add(label)
            if not all(is_kept):
                forget_classes(self._parameters, numbers)
                self._stepper.forget()
                self._encoder.revision += 1
            self._declare_classes()
        return numbers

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
            "holdout_metrics": self.holdout_metrics,
            "parameters": self._parameters.snapshot(),
            "encoder": self._encoder.snapshot(),
        }

    def merge(self, shards: Sequence[Self]) -> None:
        """Become the merge of shards that all began as this model. They are used up."""
        with self._lock:
            self._stepper.forget()
            for shard in shards:
                self.add_classes(shard.labels)
            tokens = self._encoder.merge([shard._encoder for shard in shards])
            for shard in shards:
                shard.add_classes(self.labels)
            classes = [self.class_numbers(shard.labels) for shard in shards]
            merge_parameters(
                self._parameters, [shard._parameters for shard in shards], tokens, classes
            )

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
        self.holdout_metrics = saved.get("holdout_metrics")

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
        other.change_features(self._encoder.features)
        answering = other._answering()
        self._take_over(
            other.snapshot(), lambda: self._parameters.start_from(other._parameters, answering)
        )

    def _forget_columns(self, keys: set[str], features: FeatureSettings | None = None) -> None:
        forget_columns(self._encoder, keys, features or self._encoder.features)
        self._stepper.forget()

    def _follow_kinds(self, batch: Batch) -> None:
        """A column whose kind has changed starts afresh."""
        if keys := self._encoder.with_other_kinds(batch.columns):
            self._parameters.refuse_if_frozen()
            self._forget_columns(keys)

    def _take_over(self, saved: Tree, take_weights: Callable[[], None]) -> None:
        """Saved classes keep their numbers, so those that were declared come after them."""
        self._start_empty()
        for label in saved["labels"]:
            self._add_class(tuple(label) if isinstance(label, list) else label)
        self._encoder.restore(saved["encoder"])
        take_weights()
        self._declare_classes()

    def _answering(self) -> Parameters:
        return self._parameters

    def _answering_stepper(self) -> DictStepper:
        return self._stepper

    def _process(
        self, batch: Batch, learn: bool, is_repeat: bool = False, by: Parameters | None = None
    ) -> tuple[Scored, Encoded]:
        if learn:
            self._follow_kinds(batch)
        actual, new_classes = self._classes.number_targets(batch)
        targets = np.where((batch.weights > 0) & learn, actual, np.nan)
        is_learnt, parameters = ~np.isnan(targets), by or self._parameters
        if is_learnt.any():
            parameters.refuse_if_frozen()
        self._stepper.forget()
        encoded = self._encoder.encode(batch, is_learnt)
        rows, classes = len(batch), len(self._classes) + len(new_classes)
        parameters.check_room(classes)
        scored = Scored(actual, batch.weights, np.empty(rows), np.full((rows, classes), np.nan))

        def step(targets: Floats, start: int, stop: int) -> None:
            part = np.s_[start:stop]
            parameters.step_through(encoded.rows(start, stop), targets[part], scored.rows(part))
            if self.task == "classification" and not self._classes.labels:
                scored.predictions[part] = np.nan

        done, without_class = 0, []
        for row, label in new_classes if learn else ():
            # The row that brings a class is predicted by the model that lacks the class.
            step(targets, done, row)
            step(np.full(rows, np.nan), row, row + 1)
            without_class.append((row, scored.predictions[row], scored.scores[row].copy()))
            self._add_class(label)
            done = row
        step(targets, done, rows)
        if learn and not is_repeat:
            parameters.offer(encoded, scored._replace(actual=targets))
        for row, prediction, scores in without_class:
            scored.predictions[row], scored.scores[row] = prediction, scores
        return scored, encoded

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

    def _by_label(self, by_vector: list[Any]) -> Any:
        return (
            dict(zip(self.labels, by_vector, strict=True)) if len(by_vector) > 1 else by_vector[0]
        )


def _refuse_sparse_pairs(features: FeatureSettings, sparse: bool) -> None:
    if features.interactions and sparse:
        raise SettingError("sparse", "cannot be used with features.interactions.")
