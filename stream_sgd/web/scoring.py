"""`POST /predict`: objects are read as a JSON Lines file is, so a score is what `predict` gives."""

from functools import cache
from typing import Any

from stream_sgd.data.cells.numbers import Style
from stream_sgd.data.column import Column
from stream_sgd.data.values import MISSING_WORDS, name_key
from stream_sgd.errors import suggestion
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
    absent = _absent_columns(model, objects)
    if model.sparse:  # Any key may be a feature, so there is no table to make.
        scored = Scored.join([_score_dict(model, row, x) for row, x in enumerate(objects)])
    else:
        columns = {column.name: _as_in_json(column) for column in model.columns}
        layout = Layout("jsonl", tuple(columns), columns)
        parsed = convert(
            jsonl.parse_objects(objects, layout, only_known=True), layout, Roles(predicting=True)
        )
        if parsed.problems:
            raise BadRowError(*min(parsed.problems.items()))
        scored = model.predict(parsed.batch)
    classes = probability_columns(model)
    found = {name: cells.to_pylist() for name, cells in answers(model, scored, classes).items()}
    if model.task == "classification" and model.has_probabilities:
        chances = zip(objects, *(found.pop(PROBABILITY_PREFIX + c) for c in classes), strict=True)
        found["probabilities"] = [dict(zip(classes, row[1:], strict=True)) for row in chances]
    rows = (dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True))
    return [
        row | {"absent": names} if names else row for row, names in zip(rows, absent, strict=True)
    ]


def _absent_columns(model: Model, objects: list[Any]) -> list[list[str]]:
    """For each object. One that has none of the model's columns is surely a mistake."""
    names = {column.key: column.name for column in model.columns}

    @cache
    def absent_from(keys: tuple[str, ...]) -> list[str]:
        present = set(map(name_key, keys))
        return [name for key, name in names.items() if key not in present]

    found = [absent_from(jsonl.dotted_keys(x)) if isinstance(x, dict) else [] for x in objects]
    for row, absent in enumerate(found):
        if names and len(absent) == len(names) and objects[row] and not model.sparse:
            hint = suggestion(next(iter(objects[row])), absent)
            raise BadRowError(row, f"the object has none of the model's columns. {hint}")
    return found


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
