"""A pipeline's settings, and the rules that they must keep."""

import dataclasses
import logging
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pydantic

from stream_sgd.errors import SettingError
from stream_sgd.features import Features
from stream_sgd.model.settings import Settings, Training, resolve
from stream_sgd.read.paths import compression_of
from stream_sgd.read.settings import STDIN, Roles, Source
from stream_sgd.values import Task, name_key

LARGEST_WINDOW = 1_000_000

log = logging.getLogger(__name__)


def _require(is_right: bool, key: str, rule: str) -> None:
    if not is_right:
        raise SettingError(key, rule)


@dataclass(frozen=True, kw_only=True)
class Labels:
    path: str | None = None
    max_pending: int = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Metrics:
    window: int = 1_000


@dataclass(frozen=True, kw_only=True)
class Checkpoints:
    every_rows: int | None = None
    every_seconds: float | None = 10
    keep: int = 3


@dataclass(frozen=True, kw_only=True)
class Cluster:
    shards: int = 8
    shard_megabytes: float = 256


@dataclass(frozen=True, kw_only=True)
class Output:
    predictions: str | None = None
    format: typing.Literal["csv", "jsonl"] | None = None


@pydantic.with_config(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)
@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """docs/pipeline.md describes each key."""

    task: Task
    target: str
    classes: list[str] | None = None
    positive: str | None = None
    id: str | None = None
    weight: str | None = None
    run_dir: str
    source: Source = field(default_factory=Source)
    labels: Labels = field(default_factory=Labels)
    features: Features = field(default_factory=Features)
    model: Settings = field(default_factory=Settings)
    training: Training | None = None
    metrics: Metrics = field(default_factory=Metrics)
    checkpoint: Checkpoints = field(default_factory=Checkpoints)
    output: Output = field(default_factory=Output)
    cluster: Cluster = field(default_factory=Cluster)

    def __post_init__(self) -> None:
        saves, is_regression = self.checkpoint, self.task == "regression"
        for key in ("classes", "positive"):
            _require(not (is_regression and getattr(self, key)), key, "is for classification.")
        special = [name_key(name) for name in (self.target, self.id, self.weight) if name]
        _require(len(set(special)) == len(special), "target", "must differ from id and weight.")
        _require(
            0 < self.metrics.window <= LARGEST_WINDOW,
            "metrics.window",
            f"must be from 1 to {LARGEST_WINDOW:,}.",
        )
        _require(self.cluster.shards >= 1, "cluster.shards", "must be 1 or more.")
        _require(self.cluster.shard_megabytes > 0, "cluster.shard_megabytes", "must be above 0.")
        _require(saves.keep >= 1, "checkpoint.keep", "must be 1 or more.")
        _require(
            saves.every_rows is None or saves.every_rows >= 1,
            "checkpoint.every_rows",
            "must be 1 or more.",
        )
        _require((saves.every_seconds or 0) >= 0, "checkpoint.every_seconds", "must be 0 or more.")
        _require(self.labels.max_pending >= 0, "labels.max_pending", "must be 0 or more.")
        _require(
            self.labels == Labels() or bool(self.id),
            "labels",
            "needs `id`, the column that joins them to rows.",
        )
        _require(
            not compression_of(Path(self.output.predictions or "")),
            "output.predictions",
            "cannot be compressed, as a resumed run must cut it back. Pipe stdout to gzip instead.",
        )
        _require(self.labels.path != STDIN, "labels.path", "must be a file or a glob.")
        _require(
            not (self.training and self.source.follow),
            "training",
            "needs a source that ends, not one that is followed.",
        )
        _require(
            not (self.training and self.labels.path), "training", "cannot be used with labels.path."
        )
        try:
            resolve(self.model, self.task)
        except SettingError as error:
            raise SettingError(f"model.{error.key}", error.problem) from None
        can_adapt = self.training and self.training.tolerance is not None
        if self.model.learning_rate == "adaptive" and not can_adapt:
            log.warning(
                "learning_rate adaptive stays constant without training.tol or early_stopping."
            )

    @property
    def roles(self) -> Roles:
        keys = ("task", "target", "id", "weight", "classes", "features")
        return Roles(
            **{key: getattr(self, key) for key in keys}, labels_apart=bool(self.labels.path)
        )

    def learning(self) -> dict[str, Any]:
        """The settings that a run cannot change once it has learnt, by dotted key."""
        model = resolve(self.model, self.task)
        if not isinstance(model["warm_start"], bool):  # The whole folder may have been moved.
            model["warm_start"] = Path(model["warm_start"]).name
        sections = {
            "features": dataclasses.asdict(self.features),
            "model": model,
            "training": dataclasses.asdict(self.training) if self.training else {},
        }
        names = {
            key: getattr(self, key) and name_key(getattr(self, key))
            for key in ("task", "target", "weight")
        }
        return names | {
            f"{section}.{key}": value
            for section, keys in sections.items()
            for key, value in keys.items()
        }
