"""All that a run knows. It goes into one checkpoint, so that its parts cannot disagree."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path
from types import NoneType
from typing import Any, Self

from stream_sgd.checkpoint.parts import Part, Tree, by_itself, kept, merged
from stream_sgd.errors import quoted
from stream_sgd.model import estimators
from stream_sgd.model.base import Model
from stream_sgd.model.metrics.scoreboard import Scoreboard
from stream_sgd.pipeline.config.schema import Pipeline, as_json
from stream_sgd.pipeline.labels.blend import Blend
from stream_sgd.pipeline.labels.waiting import Waiting
from stream_sgd.pipeline.store.counts import OUTCOMES, Counts
from stream_sgd.read.layout.layout import Layout
from stream_sgd.read.sources.positions import Ledger
from stream_sgd.read.sources.source import Cursor

TRACED_COEFFICIENTS = 24


@dataclass(eq=False)
class State(Part):
    model: Model = merged(by_itself)
    scoreboard: Scoreboard = merged(by_itself)
    rows: Counts = merged(by_itself, Counts)
    waiting: Waiting = kept(Waiting)
    blend: Blend = kept(Blend)
    layout: Layout | None = kept(NoneType)
    cursor: Cursor = kept(dict)
    label_cursor: Cursor = kept(dict)
    gaps: int = kept(int)
    cluster_bytes: int = kept(int)  # Learnt in rounds so far, which sets the size of the next.
    learning: dict[str, Any] = kept(dict)  # See `Pipeline.learning`.
    source: dict[str, Any] = kept(dict)  # The keys that say how to read it.
    roles: dict[str, Any] = kept(dict)
    outputs: list[dict[str, Any]] = kept(list)
    before_last_line: str | None = kept(NoneType)  # The checkpoint to go back to if it grows.
    traces: list[list[Any]] = kept(list)  # Rows read, and the top coefficients.
    training: dict[str, Any] | None = kept(NoneType)
    holdout: dict[str, Any] | None = kept(NoneType)

    @classmethod
    def of(cls, model: Model) -> "State":
        return cls(model, Scoreboard.of(model.task, model.has_probabilities))

    @classmethod
    def begin(cls, pipeline: Pipeline, sparse: bool, warm_start: Path | None) -> "State":
        arguments = {
            **vars(pipeline.model),
            "sparse": pipeline.model.sparse or sparse,
            "warm_start": warm_start or False,
            "order": pipeline.row_order,
            "features": pipeline.model_features,
        }
        model: Model
        if pipeline.task == "regression":
            model = estimators.SGDRegressor(**arguments)
        else:
            model = estimators.SGDClassifier(
                **arguments, classes=pipeline.classes, positive=pipeline.positive
            )
        model.warm_start = bool(warm_start)
        return cls.of(model)

    @classmethod
    def from_snapshot(cls, saved: Tree) -> "State":
        """From any checkpoint. One that `save` wrote in Python has only a model."""
        state = cls.of(estimators.restore(saved["model"]))
        state.rows.read = state.rows.learned = state.model.rows_learned
        state.restore({key: saved[key] for key in saved.keys() - {"model", "layout"}})
        state.layout = Layout.from_snapshot(saved["layout"]) if saved.get("layout") else None
        return state

    def merge(self, shards: Sequence[Self]) -> None:
        for shard in shards:
            self.model.add_classes(shard.model.labels)
        for state in self, *shards:
            numbers = self.model.class_numbers(state.model.labels)
            state.scoreboard.renumber(numbers, len(self.model.labels))
        super().merge(shards)

    def change_settings(self, pipeline: Pipeline) -> list[str]:
        """Go on under the pipeline's `classes` and `features`. Returns what to tell the user."""
        model, features, notices = self.model, pipeline.model_features, []
        if model.task == "classification":
            labels = model.labels
            numbers = model.declare_classes(classes=pipeline.classes, positive=pipeline.positive)
            if gone := [quoted(label) for label in compress(labels, numbers < 0)]:
                self.scoreboard.keep_classes(numbers >= 0)
                self.waiting.renumber(numbers)
                notices.append(f"`classes` does not list {_some(gone)}, so the model forgets that.")
        if as_json(asdict(features)) != as_json(model.arguments()["features"]):
            self.waiting.forget_unless(lambda column: features.allows(column.name, column.kind))
            gone = list(map(quoted, model.change_features(features)))
            notices.append(
                f"`features` has changed{f', so the model forgets {_some(gone)}' if gone else ''}. "
                "That holds from here on: --fresh would learn the earlier rows again."
            )
        return notices

    def adopt(self, pipeline: Pipeline) -> None:
        """Note the settings that the run goes on under."""
        self.learning, self.source = pipeline.learning(), pipeline.reading()
        self.roles = {key: getattr(pipeline, key) for key in ("target", "id", "weight")}
        self.scoreboard.window = pipeline.metrics.window

    def trace_coefficients(self) -> None:
        top = self.model.coefficients(TRACED_COEFFICIENTS, live=True)
        effects = [
            [name, *effects] for name, effects in zip(top.names, top.effects.tolist(), strict=True)
        ]
        self.traces.append([self.rows.read, [str(label) for label in top.labels], effects])

    def summary(self) -> dict[str, Any]:
        """What `--json` prints, less `new_rows`."""
        model, board = self.model, self.scoreboard
        labels, positive = model.labels, model.positive_label
        summary: dict[str, Any] = {"task": model.task}
        if model.task == "classification":
            summary["positive"] = None if positive is None else str(positive)
        summary["rows"] = {key: getattr(self.rows, key) for key in OUTCOMES}
        if self.roles.get("id"):
            summary["rows"] |= {"waiting": len(self.waiting), "given_up": self.waiting.given_up}
        if self.waiting.early_labels:
            summary["rows"]["early_labels"] = self.waiting.early_labels
        for key, sums in (
            ("metrics", board.overall),
            ("recent", board.recent_sums()),
            ("baseline", board.baseline),
            ("persistence", board.persistence),
        ):
            summary[key] = sums.metrics(labels, positive)
        fit = model.latest_fit
        summary["steady"] = (fit and fit.metrics) or board.overall.emptied().metrics(
            labels, positive
        )
        summary |= {"order": model.order, "memory": fit and fit.memory}
        if self.holdout:
            summary["holdout"] = self.holdout
        if self.training:
            summary["epochs"] = self.training["progress"]["epoch"]
        return summary | {"drift": board.drift.alarms, "gaps": self.gaps}

    def describe_model(self) -> dict[str, Any]:
        """What `inspect --json` adds to the summary."""
        model = self.model
        weights, intercept = model.weights, model.intercept
        files = [{"file": p.name, "line": p.line, "offset": p.offset} for p in Ledger(self.cursor)]
        if len(model.labels) <= 2:
            return {"intercept": intercept, "coefficients": weights, "files": files}
        pairs = {
            str(c): {"intercept": intercept[c], "coefficients": weights[c]} for c in model.labels
        }
        return {"classes": pairs, "files": files}


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if names[8:] else "")
