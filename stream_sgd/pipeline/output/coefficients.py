"""`coefficients.csv`."""

from pathlib import Path

import numpy as np

from stream_sgd.checkpoint import archive
from stream_sgd.data import arrow
from stream_sgd.model.base import Model
from stream_sgd.pipeline.output import lines

MOST_COEFFICIENTS = 10_000


def write_coefficients(path: Path, model: Model) -> None:
    """The strongest coefficients, for people. With three or more classes, a line for each."""
    classes = len(model.labels)
    top = model.coefficients(MOST_COEFFICIENTS // (classes if classes > 2 else 1) - 1)
    vectors = len(top.intercept)
    names = arrow.from_strings(name for name in ["(intercept)", *top.names] for _ in range(vectors))
    columns = {
        "feature": lines.csv_text(names),
        "coefficient": lines.numbers(np.append(top.intercept, top.values)),
        "effect": lines.numbers(np.append(np.full(vectors, np.nan), top.effects)),
    }
    if vectors > 1:
        columns["class"] = lines.csv_text(
            arrow.from_strings([*map(str, top.labels)] * (len(top.names) + 1))
        )
    with archive.replacing(path) as file:
        file.write(lines.csv_header(columns) + lines.csv_lines(columns.values()))
