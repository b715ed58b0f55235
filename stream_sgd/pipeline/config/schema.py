"""A pipeline's settings, and the rules that they must keep."""

import dataclasses
import json
import logging
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from stream_sgd.data.feature_settings import FeatureSettings
from stream_sgd.data.values import Task, name_key
from stream_sgd.errors import SettingError
from stream_sgd.model.settings import RECENT_ROWS, Order, Settings, Training, resolve
from stream_sgd.read.settings import STDIN, Roles, SourceSettings
from stream_sgd.read.sources.paths import compression_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Labels:
    path: str | None = None
    max_pending: NonNegativeInt | None = None

    @property
    def most(self) -> int:
        """`max_pending`, whose being given at all says that labels are expected."""
        return 1_000_000 if self.max_pending is None else self.max_pending


@dataclass(frozen=True, kw_only=True)
class Metrics:
    window: Annotated[int, pydantic.Field(gt=0, le=1_000_000)] = RECENT_ROWS


@dataclass(frozen=True, kw_only=True)
class Checkpoints:
    every_rows: PositiveInt | None = None
    every_seconds: NonNegativeFloat | None = 10
    keep: PositiveInt = 3


@dataclass(frozen=True, kw_only=True)
class Cluster:
    shards: PositiveInt = 8
    shard_megabytes: PositiveFloat = 256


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
    order: Order | None = None
    run_dir: str
    source: SourceSettings = field(default_factory=SourceSettings)
    labels: Labels = field(default_factory=Labels)
    features: FeatureSettings = field(default_factory=FeatureSettings)
    model: Settings = field(default_factory=Settings)
    training: Training | None = None
    metrics: Metrics = field(default_factory=Metrics)
    checkpoint: Checkpoints = field(default_factory=Checkpoints)
    output: Output = field(default_factory=Output)
    cluster: Cluster = field(default_factory=Cluster)

    def __post_init__(self) -> None:
        special = [name_key(name) for name in (self.target, self.id, self.weight) if name]
        is_compressed = compression_of(Path(self.output.predictions or ""))
        for key, is_wrong, rule in [
            ("classes", self.task == "regression" and self.classes, "is for classification"),
            ("positive", self.task == "regression" and self.positive, "is for classification"),
            ("target", len(set(special)) < len(special), "must differ from id and weight"),
            ("labels", self.labels != Labels() and not self.id, "needs `id`, to join them to rows"),
            ("labels.path", self.labels.path == STDIN, "must be a file or a glob"),
            ("training", self.training and self.source.follow, "needs a source that ends"),
            ("training", self.training and self.labels.path, "cannot be used with labels.path"),
            ("output.predictions", is_compressed, "cannot be compressed. Pipe stdout to gzip"),
        ]:
            if is_wrong:
                raise SettingError(key, f"{rule}.")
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

    @property
    def model_features(self) -> FeatureSettings:
        """With the special columns ignored, so that a loaded model can be given whole rows."""
        special = [name for name in (self.target, self.id, self.weight) if name]
        return dataclasses.replace(self.features, ignore=[*self.features.ignore, *special])

    @property
    def row_order(self) -> Order:
        """`order`. A followed feed is in time order unless it says otherwise."""
        return self.order or ("time" if self.source.follow else "any")

    def learning(self) -> dict[str, Any]:
        """The settings that the model learns by, by dotted key."""
        model = resolve(self.model, self.task)
        del model["sample_rows"]  # Nothing that the live model has learnt depends on it.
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
        dotted = {
            f"{section}.{key}": value
            for section, keys in sections.items()
            for key, value in keys.items()
        }
        return as_json(names | dotted)

    def with_defaults(self) -> "Pipeline":
        """The same task and target, with nothing else set."""
        training = Training() if self.training else None
        return Pipeline(task=self.task, target=self.target, run_dir="", training=training)

    def reading(self) -> dict[str, Any]:
        """The `source` keys that bear on how a file is read."""
        keys = dataclasses.asdict(self.source)
        return as_json({k: keys[k] for k in keys if k not in ("path", "follow", "max_bad_rows")})


def as_json(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings as they come back from a checkpoint, with lists for tuples."""
    return dict(json.loads(json.dumps(settings)))
