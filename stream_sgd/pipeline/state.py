"""All that a run knows. It goes into one checkpoint, so that its parts cannot disagree."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from stream_sgd.checkpoint import Tree
from stream_sgd.model import sgd
from stream_sgd.model.estimator import Estimator
from stream_sgd.model.metrics import Scoreboard
from stream_sgd.pipeline.labels import Waiting
from stream_sgd.pipeline.schema import Labels, Metrics, Pipeline
from stream_sgd.read.block import BadRow
from stream_sgd.read.layout import Layout
from stream_sgd.read.positions import Ledger

METRIC_NAMES = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "macro_f1": "macro F1",
    "roc_auc": "ROC AUC",
}
MOST_REASONS = 50
TRACED_COEFFICIENTS = 24

_PARTICULARS = re.compile(
    r'(?<=: )".*" |^".*" |^\d+ fields where \d+|(?<=JSON object):.*', re.DOTALL
)


@dataclass
class Counts:
    read: int = 0
    learned: int = 0
    unlabelled: int = 0
    rejected: int = 0
    held_out: int = 0


@dataclass
class Notes:
    """The part of the state that is plain JSON."""

    learning: dict[str, Any] = field(default_factory=dict)  # See `Pipeline.learning`.
    source: dict[str, Any] = field(default_factory=dict)  # The keys that say how to read it.
    roles: dict[str, Any] = field(default_factory=dict)
    source_rows: int = 0  # Rows read, less those of labels.path.
    recent_bad: list[int] = field(default_factory=list)
    reasons: dict[str, int] = field(default_factory=dict)
    gaps: int = 0
    cluster_bytes: int = 0  # Learnt in rounds so far, which sets the size of the next.
    outputs: list[dict[str, Any]] = field(default_factory=list)
    before_last_line: str | None = None  # The checkpoint to go back to if that line grows.
    traces: list[list[Any]] = field(default_factory=list)  # Rows read, and the top coefficients.
    training: dict[str, Any] | None = None
    holdout: dict[str, Any] | None = None


@dataclass
class State:
    model: Estimator
    scoreboard: Scoreboard
    rows: Counts = field(default_factory=Counts)
    notes: Notes = field(default_factory=Notes)
    layout: Layout | None = None
    ledger: Ledger = field(default_factory=Ledger)
    label_ledger: Ledger = field(default_factory=Ledger)
    waiting: Waiting = field(default_factory=Waiting)

    @classmethod
    def begin(cls, pipeline: Pipeline, sparse: bool, warm_start: Path | None) -> "State":
        special = [name for name in (pipeline.target, pipeline.id, pipeline.weight) if name]
        arguments = {
            **vars(pipeline.model),
            "sparse": pipeline.model.sparse or sparse,
            "warm_start": warm_start or False,
            # So that a loaded model can be given whole rows.
            "features": replace(pipeline.features, ignore=[*pipeline.features.ignore, *special]),
        }
        model: Estimator
        if pipeline.task == "regression":
            model = sgd.SGDRegressor(**arguments)
        else:
            model = sgd.SGDClassifier(
                **arguments, classes=pipeline.classes, positive=pipeline.positive
            )
        model.warm_start = bool(warm_start)
        return cls(model, Scoreboard(model.task, model.has_probabilities, pipeline.metrics.window))

    @classmethod
    def restore(cls, saved: Tree) -> "State":
        """From any checkpoint. One that `save` wrote in Python has only a model."""
        model, run = sgd.restore(saved["model"]), saved.get("run")
        window = run["window"] if run else Metrics().window
        scoreboard = Scoreboard(model.task, model.has_probabilities, window)
        if run is None:
            return cls(model, scoreboard, Counts(model.rows_learned, model.rows_learned))
        scoreboard.restore(saved["metrics"])
        return cls(
            model,
            scoreboard,
            Counts(**run["rows"]),
            Notes(**run["notes"]),
            run["layout"] and Layout.restore(run["layout"]),
            Ledger.restore(run["ledger"]),
            Ledger.restore(run["label_ledger"]),
            Waiting.restore(saved["waiting"]),
        )

    def snapshot(self) -> Tree:
        return {
            "model": self.model.snapshot(),
            "metrics": self.scoreboard.snapshot(),
            "waiting": self.waiting.snapshot(),
            "run": {
                "window": self.scoreboard.window,
                "rows": vars(self.rows),
                "notes": vars(self.notes),
                "layout": self.layout and self.layout.snapshot(),
                "ledger": self.ledger.snapshot(),
                "label_ledger": self.label_ledger.snapshot(),
            },
        }

    def adopt(self, pipeline: Pipeline) -> None:
        """Note the settings that the run goes on under."""
        self.notes.learning, self.notes.source = as_json(pipeline.learning()), reading(pipeline)
        self.notes.roles = {key: getattr(pipeline, key) for key in ("target", "id", "weight")}
        self.waiting.expects_labels |= pipeline.labels != Labels()
        self.scoreboard.window = pipeline.metrics.window

    def count_bad(self, rows: Iterable[BadRow]) -> None:
        """Count rejects by their reasons, less the values in them, which a report must not show."""
        reasons = self.notes.reasons
        for reason, count in Counter(
            _PARTICULARS.sub(_generalise, bad.reason) for bad in rows
        ).items():
            reason = reason if reason in reasons or len(reasons) < MOST_REASONS else "others"
            reasons[reason] = reasons.get(reason, 0) + count
            self.rows.rejected += count

    def trace_coefficients(self) -> None:
        top = self.model.coefficients(TRACED_COEFFICIENTS)
        effects = [
            [name, *effects] for name, effects in zip(top.names, top.effects.tolist(), strict=True)
        ]
        self.notes.traces.append(
            [self.rows.read, [str(label) for label in self.model.vector_labels], effects]
        )

    def summary(self) -> dict[str, Any]:
        """What `--json` prints, less `new_rows`."""
        model, board, notes = self.model, self.scoreboard, self.notes
        labels, positive = model.labels, model.positive_label
        summary: dict[str, Any] = {"task": model.task}
        if model.task == "classification":
            summary["positive"] = None if positive is None else str(positive)
        summary["rows"] = asdict(self.rows)
        if notes.roles.get("id"):
            summary["rows"] |= {"waiting": len(self.waiting), "given_up": self.waiting.given_up}
        for key, tally in (
            ("metrics", board.overall),
            ("recent", board.recent()),
            ("baseline", board.baseline),
        ):
            summary[key] = tally.metrics(labels, positive)
        if notes.holdout:
            summary["holdout"] = notes.holdout
        if notes.training:
            summary["epochs"] = notes.training["progress"]["epoch"]
        return summary | {"drift": board.drift.marks, "gaps": notes.gaps}

    def describe_model(self) -> dict[str, Any]:
        """What `inspect --json` adds to the summary."""
        model = self.model
        weights, intercept = model.weights, model.intercept
        files = [{"file": p.name, "line": p.line, "offset": p.offset} for p in self.ledger]
        if len(model.labels) <= 2:
            return {"intercept": intercept, "coefficients": weights, "files": files}
        pairs = {
            str(c): {"intercept": intercept[c], "coefficients": weights[c]} for c in model.labels
        }
        return {"classes": pairs, "files": files}


def reading(pipeline: Pipeline) -> dict[str, Any]:
    """The `source` keys that bear on how a file is read."""
    keys = asdict(pipeline.source)
    return as_json({k: v for k, v in keys.items() if k not in ("path", "follow", "max_bad_rows")})


def as_json(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings as they come back from a checkpoint, with lists for tuples."""
    return dict(json.loads(json.dumps(settings)))


def _generalise(match: re.Match[str]) -> str:
    return (
        "a value "
        if match[0].startswith('"')
        else ""
        if match[0][0] == ":"
        else "more or fewer fields than"
    )
