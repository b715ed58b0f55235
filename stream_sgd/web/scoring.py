"""`POST /predict`: objects go the way of a JSON Lines file, so a score is what `predict` gives."""

from typing import Any

import numpy as np

from stream_sgd.model.estimator import Lessons
from stream_sgd.pipeline.state import State
from stream_sgd.read import cells, jsonl
from stream_sgd.read.layout import Column, Layout
from stream_sgd.read.settings import Roles, Source
from stream_sgd.values import name_key


class BadRowError(ValueError):
    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


def score(state: State, objects: list[Any]) -> list[dict[str, Any]]:
    model = state.model
    if model.sparse:  # Any key may be a feature, so there is no table to make.
        return [_score_dict(model, row, x) for row, x in enumerate(objects)]
    known = state.layout.by_key if state.layout else {}
    columns = {
        name: known.get(name_key(name), Column(name, "feature"))._replace(name=name, kind=kind)
        for name, kind in model.column_kinds.items()
    }
    layout = Layout("jsonl", tuple(columns), columns)
    source = Source(na_values=state.notes.source.get("na_values", ()))
    rows = cells.convert(
        jsonl.parse_objects(objects, layout, only_known=True), layout, source, Roles()
    )
    if rows.problems:
        raise BadRowError(*min(rows.problems.items()))
    scored = model.process(rows.table, layout.kinds, Lessons.none(len(objects)))
    if model.task == "regression":
        return [{"prediction": value} for value in scored.predictions.tolist()]
    labels = [str(label) for label in model.labels]
    numbers = np.nan_to_num(scored.predictions).astype(np.intp).tolist()
    answers: list[dict[str, Any]] = [{"prediction": labels[n] if labels else None} for n in numbers]
    for answer, chances in zip(
        answers, scored.scores.tolist() if model.has_probabilities else (), strict=False
    ):
        answer["probabilities"] = dict(zip(labels, chances, strict=True))
    return answers


def _score_dict(model: Any, row: int, x: Any) -> dict[str, Any]:
    if not isinstance(x, dict):
        raise BadRowError(row, jsonl.NOT_AN_OBJECT)
    try:
        prediction = model.predict_one(x)
    except (ValueError, TypeError) as error:
        raise BadRowError(row, str(error)) from None
    if model.task == "regression" or prediction is None:
        return {"prediction": prediction}
    chances = model.predict_proba_one(x) if model.has_probabilities else {}
    spelt = {"probabilities": {str(label): p for label, p in chances.items()}} if chances else {}
    return {"prediction": str(prediction), **spelt}
