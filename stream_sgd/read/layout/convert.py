"""A format's raw columns to the values that they mean, and the rows that are bad.

A cell's value never depends on whether its block came here as numbers or as text.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_sgd.data import arrow, column_groups
from stream_sgd.data.batch import Batch
from stream_sgd.data.column import Column
from stream_sgd.data.values import (
    LONGEST_NAME,
    MISSING_NUMBERS,
    MISSING_WORDS,
    is_utf8,
    is_value,
    label_key,
)
from stream_sgd.errors import quoted
from stream_sgd.jit.types import Floats
from stream_sgd.read.layout.layout import Layout, Raw
from stream_sgd.read.layout.totals import rows_of_totals
from stream_sgd.read.settings import Roles


class Converted(NamedTuple):
    batch: Batch
    problems: dict[int, str]
    untyped: dict[str, tuple[int, str]]  # The first row and value of each column with no kind yet.


def is_label(text: str, column: Column) -> bool:
    """NA and None are labels among words, but missing among numbers."""
    if column.numbered:
        return text.lower() not in MISSING_NUMBERS
    return text == "NA" or text not in MISSING_WORDS


def convert(
    raw: Raw,
    layout: Layout,
    roles: Roles,
    na_values: Collection[str] = (),
    excused: Mapping[str, range] = {},
) -> Converted:
    """In the rows that are `excused` for a column, a value that does not fit is missing."""
    rows, problems, reasons = len(raw.lines), dict(raw.problems), list[tuple[int, str, str]]()
    targets, weights, ids = np.full(rows, np.nan), np.ones(rows), None
    features: dict[str, arrow.Array] = {}
    labels: list[str] = []
    untyped: dict[str, tuple[int, str]] = {}

    def parse(column: Column, cells: arrow.Array) -> tuple[arrow.Array, dict[int, str]]:
        # Rows to predict may have lost their codes' zeros. Those to learn are as written.
        return (column if roles.predicting else column._replace(width=0)).parse(cells)

    for name, cells in raw.columns.items():
        if column_groups.is_group(cells):
            members, alike = column_groups.members(name), layout.groups[name].column
            values, faults = parse(alike, column_groups.cells_of(cells))
            features[name], width = column_groups.of(values, len(members)), len(members)
            reasons += [(n // width, members[n % width], faults[n]) for n in faults]
            continue
        column = layout.columns.get(name)
        if column is None and name in layout.names:
            continue
        if column is None or column.kind is None:
            if first := _first_value(cells, na_values) or (None if column else (rows, "")):
                untyped[name] = first
            continue
        if column.role == "target" and column.kind == "categorical":
            targets, labels, faults = _labels(cells, column, roles)
        else:
            values, faults = parse(column, cells)
            if column.role == "feature":
                features[column.name] = values
            elif column.role == "id":
                ids = values
            elif column.role == "target":
                targets = arrow.to_floats(values).copy()
            else:
                weights, weight_name = arrow.to_floats(values), column.name
        reasons += [(row, column.name, fault) for row, fault in faults.items()]
    for row, name, fault in sorted(reasons):  # So that the way a block was read does not matter.
        if row not in excused.get(name, ()):
            problems.setdefault(row, _in_column(name, fault))

    table = pa.RecordBatch.from_arrays(list(features.values()), list(features))
    if layout.totals_in is not None and layout.totals_from:
        problems = rows_of_totals(raw.columns[layout.totals_in], table, targets, layout) | problems
    if not (weights >= 0).all():
        is_excused = np.isnan(weights) & np.isnan(targets)
        if roles.id:  # A late label has the weight of its row.
            is_excused |= np.isnan(weights) & column_groups.empty_rows(table, rows)
        for row in np.flatnonzero(~(weights >= 0) & ~is_excused).tolist():
            problems.setdefault(row, _in_column(weight_name, "a weight is a number from 0 up"))
        weights = np.where(weights >= 0, weights, 1.0)
    targets[list(problems)] = np.nan
    batch = Batch(table, layout.features, targets, weights, labels, ids)
    return Converted(batch, problems, untyped)


def _in_column(name: str, fault: str) -> str:
    return f"column {quoted(name)}: {fault}"


def _first_value(cells: arrow.Array, na_values: Collection[str]) -> tuple[int, str] | None:
    texts, codes = arrow.distinct(cells)
    for code, text in enumerate(map(str.strip, texts)):
        if is_value(text, na_values):
            return int(np.argmax(codes == code)), text
    return None


def _labels(
    cells: arrow.Array, column: Column, roles: Roles
) -> tuple[Floats, list[str], dict[int, str]]:
    texts, codes = arrow.distinct(cells)
    labels = [text.strip() for text in texts]
    allowed = None if roles.classes is None else set(map(label_key, roles.classes))
    places, faults = np.full(len(labels) + 1, np.nan), {}
    for place, label in enumerate(labels):
        if allowed is not None and label_key(label) in allowed:
            places[place] = place
        elif not is_label(label, column) or label in column.missing:
            continue
        elif allowed is not None:
            faults[place] = f"{quoted(label)} is not among the classes"
        elif len(label) > LONGEST_NAME:
            faults[place] = f"a label has at most {LONGEST_NAME:,} characters"
        else:
            places[place] = place
    bad = np.flatnonzero(np.isin(codes, list(faults))).tolist() if faults else []
    return places[codes], labels, {row: faults[codes[row]] for row in bad}


def invalid_utf8(records: arrow.Array) -> dict[int, str]:
    """The records that do not decode."""
    try:
        records.validate(full=True)
    except pa.ArrowInvalid:
        reason = "the line is not in the expected encoding; source.encoding names another"
        lines = records.view(pa.binary()).to_pylist()
        return {n: reason for n, line in enumerate(lines) if not is_utf8(line)}
    return {}
