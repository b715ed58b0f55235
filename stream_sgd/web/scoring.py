"""`POST /predict`: objects are read as a JSON Lines file is, so a score is what `predict` gives."""

from typing import Any

from stream_sgd.data.column import Column
from stream_sgd.data.numbers import Style
from stream_sgd.data.values import MISSING_WORDS
from stream_sgd.model.base import Model
from stream_sgd.model.metrics.accumulators import Scored
from stream_sgd.pipeline.output.predictions import PROBABILITY_PREFIX, answers, probability_columns
from stream_sgd.read.formats import jsonl
from stream_sgd.read.layout.convert import convert
from stream_sgd.read.layout.layout import Layout
from stream_sgd.read.settings import Roles


class BadRowError(ValueError):
    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


def score(model: Model, objects: list[Any]) -> list[dict[str, Any]]:
    if not objects:
        return []
    if model.sparse:  # Any key may be a feature, so there is no table to make.
        scored = Scored.join([_score_dict(model, row, x) for row, x in enumerate(objects)])
    else:
        columns = {column.name: _as_in_json(column) for column in model.columns}
        layout = Layout("jsonl", tuple(columns), columns)
        rows = convert(jsonl.parse_objects(objects, layout, only_known=True), layout, Roles())
        if rows.problems:
            raise BadRowError(*min(rows.problems.items()))
        scored = model.predict(rows.batch)
    classes = probability_columns(model)
    found = {name: cells.to_pylist() for name, cells in answers(model, scored, classes).items()}
    if model.task == "classification" and model.has_probabilities:
        chances = zip(objects, *(found.pop(PROBABILITY_PREFIX + c) for c in classes), strict=True)
        found["probabilities"] = [dict(zip(classes, row[1:], strict=True)) for row in chances]
    return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]


def _as_in_json(column: Column) -> Column:
    """One that was learnt in Python has no spellings of a missing value yet."""
    missing = column.missing or MISSING_WORDS * (column.kind != "numeric")
    return column._replace(missing=missing, **Style()._asdict())


def _score_dict(model: Model, row: int, x: Any) -> Scored:
    if not isinstance(x, dict):
        raise BadRowError(row, jsonl.NOT_AN_OBJECT)
    try:
        return model.score_one(x)
    except (ValueError, TypeError) as error:
        raise BadRowError(row, str(error)) from None
