"""The numbers that the report draws, as JSON. They hold no row of the input."""

from typing import Any

import numpy as np

from stream_sgd.jit.types import Floats
from stream_sgd.model.coefficients import Coefficients
from stream_sgd.model.metrics.accumulators import BINS, ClassAccumulator, odds_of_bins
from stream_sgd.pipeline.scores import METRIC_NAMES, score_titles, why_they_differ
from stream_sgd.pipeline.store.state import State
from stream_sgd.web.subject import Subject

LISTED, TRACED, MOST_CLASSES, MOST_DOTS = 200, 8, 10, 1_000
CURVE_POINTS, CALIBRATION_BINS = 200, 10


def figures(subject: Subject) -> dict[str, Any]:
    with subject.lock:
        state = subject.state
        layout, model = state.layout, state.model
        arguments, summary = model.arguments(), subject.summary()
        settings = {**arguments.pop("features"), **arguments, **state.roles}
        settings |= {k: v for k, v in state.learning.items() if k.startswith("training.")}
        found = {
            "name": subject.name,
            "target": state.roles.get("target"),
            "summary": summary,
            "pulse": subject.pulse(),
            "metric_names": METRIC_NAMES,
            "titles": list(score_titles(state, summary).items()),
            "why": why_they_differ(summary),
            "answering": ("live" if model.answers_live else "steady") * model.has_two_models,
            "curve": _learning_curve(state),
            "coefficients": _coefficients(state),
            "reasons": sorted(state.rows.reasons.items(), key=lambda item: -item[1]),
            "layout": layout and layout.describe(),
            "settings": [
                [key, value] for key, value in settings.items() if value not in (None, (), [])
            ],
        }
        if isinstance(sums := state.scoreboard.overall, ClassAccumulator):
            return found | {"ranking": _ranking(state, sums)}
        recent = state.scoreboard.recent_rows().rows(np.s_[-MOST_DOTS:])
        return found | {
            "dots": {"actual": _list(recent.actual), "predicted": _list(recent.predictions)}
        }


def _list(values: Floats) -> list[float | None]:
    return [float(f"{value:.12g}") if np.isfinite(value) else None for value in values]


def _learning_curve(state: State) -> dict[str, Any]:
    """The headline metric so far, its baseline, and the metric over about the last window."""
    board = state.scoreboard
    points = np.array([[0] * len(board.point()), *board.curve, board.point()], np.float64)
    rows, now, baseline = points[:, 0], points[:, 1:5], points[:, 5:]
    earlier = np.searchsorted(rows, rows - max(board.window, board.stride), "right") - 1
    before = now[np.maximum(earlier, 0)]
    with np.errstate(all="ignore"):
        if state.model.task == "regression":
            weight, mean, deviance, error = now.T
            weight_0, mean_0, deviance_0, error_0 = before.T
            # Chan's formula for joining two sets' deviances, solved for the second set.
            between = (mean - mean_0) ** 2 * weight * weight_0 / (weight - weight_0)
            recent = 1 - (error - error_0) / (deviance - deviance_0 - between)
            overall, guessed = 1 - error / deviance, 1 - baseline[:, 3] / deviance
        else:
            recent = (now - before)[:, 1] / (now - before)[:, 0]
            overall, guessed = now[:, 1] / now[:, 0], baseline[:, 1] / now[:, 0]
    series = {"rows": rows, "overall": overall, "recent": recent, "baseline": guessed}
    return {key: _list(values[1:]) for key, values in series.items()}


def _listed(top: Coefficients) -> list[dict[str, Any]]:
    labels = list(map(str, top.labels))
    strongest = np.abs(top.effects).argmax(axis=1).tolist()
    return [
        {
            "name": name,
            "label": labels[v] if len(labels) > 1 else None,
            "value": values[v],
            "effect": effects[v],
        }
        for name, v, values, effects in zip(
            top.names, strongest, top.values.tolist(), top.effects.tolist(), strict=True
        )
    ]


def _coefficients(state: State) -> dict[str, Any]:
    """Those of the model that answers; and the live model's paths, as it alone has a past."""
    top, paths = state.model.coefficients(LISTED), []
    labels = list(map(str, top.labels))
    for feature in _listed(state.model.coefficients(TRACED, live=True)):
        label = feature["label"] or (labels[0] if labels else None)
        points = [
            (rows, _traced(then, effects, feature["name"], label))
            for rows, then, effects in state.traces
        ]
        rows, effects = zip(*points, (state.rows.read, feature["effect"]), strict=True)
        paths.append({**feature, "rows": rows, "effects": effects})
    return {
        "toward": labels[0] if len(labels) == 1 else None,
        "listed": _listed(top),
        "paths": paths,
    }


def _traced(
    labels: list[str], effects: list[list[Any]], name: object, label: object
) -> float | None:
    """A feature's effect toward a class in one trace; None if it was not among the strongest."""
    own = next((values for other, *values in effects if other == name), None)
    if own is None or (len(labels) > 1 and label not in labels):
        return None
    if label in labels or not labels:
        return float(own[labels.index(str(label)) if labels else 0])
    return -float(own[0])


def _ranking(state: State, sums: ClassAccumulator) -> list[dict[str, Any]]:
    """A ROC curve and a calibration curve for the positive class, or for each common class."""
    labels, positive = state.model.labels, state.model.positive_label
    common = np.argsort(-sums.support, kind="stable")[:MOST_CLASSES].tolist()
    chances = 1 - 1 / (1 + odds_of_bins())
    bins, curves = (chances * CALIBRATION_BINS).astype(np.intp), []
    for number in common if positive is None else [labels.index(positive)]:
        if number >= len(sums.odds) or (auc := sums.roc_auc(number)) is None:
            continue
        others, own = sums.odds[number]
        alarms, hits = (
            np.append(0, np.cumsum(counts[::-1])) / counts.sum() for counts in (others, own)
        )
        along = np.searchsorted(alarms + hits, np.linspace(0, 2, CURVE_POINTS))
        kept = np.unique(np.minimum(along, BINS))
        rows = np.bincount(bins, own + others)
        with np.errstate(all="ignore"):
            said = np.bincount(bins, chances * (own + others)) / rows
            happened = np.bincount(bins, own) / rows
        series = {"alarms": alarms[kept], "hits": hits[kept]}
        series |= {"said": said, "happened": happened, "rows": rows}
        curves.append(
            {"label": str(labels[number]), "auc": auc} | {k: _list(v) for k, v in series.items()}
        )
    return curves
