"""A format's raw columns to the values that they mean, and the rows that are bad.

A cell's value never depends on whether its block came here as numbers or as text.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_sgd import arrow, grids
from stream_sgd.errors import quoted
from stream_sgd.read import dates, numbers
from stream_sgd.read.layout import Column, Layout, Raw
from stream_sgd.read.settings import Roles, Source
from stream_sgd.read.trimming import trimmed
from stream_sgd.values import (
    LONGEST_NAME,
    NUMBER_GAPS,
    TEXT_GAPS,
    Floats,
    label_key,
)

TOTALS = frozenset(
    spelling + colon
    for word in ("Total", "Totals", "Grand Total", "Grand total", "Summe", "Gesamt")
    for spelling in (word, word.lower(), word.upper())
    for colon in ("", ":")
)


class Converted(NamedTuple):
    table: arrow.Table  # A missing number is NaN or null, and a missing string is empty.
    targets: Floats
    labels: list[Any]
    weights: Floats
    ids: arrow.Array | None
    problems: dict[int, str]
    unsettled: dict[str, tuple[int, str]]  # Of columns with no kind yet: a first row and value.


def is_label(text: str, column: Column) -> bool:
    """NA and None are labels among words, but gaps among numbers."""
    return (
        text.lower() not in NUMBER_GAPS
        if column.numbered
        else text == "NA" or text not in TEXT_GAPS
    )


def convert(raw: Raw, layout: Layout, source: Source, roles: Roles) -> Converted:
    rows, problems, reasons = len(raw.lines), dict(raw.problems), list[tuple[int, str]]()
    targets, weights, ids = np.full(rows, np.nan), np.ones(rows), None
    features: dict[str, arrow.Array] = {}
    labels: list[str] = []
    unsettled: dict[str, tuple[int, str]] = {}
    if layout.totals_in is not None and pa.types.is_string(raw.columns[layout.totals_in].type):
        marked = trimmed(raw.columns[layout.totals_in], TOTALS, mark="\0")
        problems |= _totals(marked, raw.columns[layout.totals_in])

    for name, cells in raw.columns.items():
        if grids.is_grid(cells):
            members, alike = grids.members(name), layout.grids[name].column
            values, faults = _values(grids.cells_of(cells), alike, layout, source)
            features[name], width = grids.of(values, len(members)), len(members)
            reasons += [(n // width, _in_column(members[n % width], faults[n])) for n in faults]
            continue
        column = layout.columns.get(name)
        if column is None and name in layout.names:
            continue
        if column is None or column.kind is None:
            if first := _first_value(cells, source) or (None if column else (rows, "")):
                unsettled[name] = first
            continue
        if column.role == "target" and column.kind == "categorical":
            targets, labels, faults = _labels(cells, column, source, roles)
        else:
            values, faults = _values(cells, column, layout, source)
            if column.role == "feature":
                features[column.name] = values
            elif column.role == "id":
                ids = values
            elif column.role == "target":
                targets = arrow.to_floats(values).copy()
            else:
                weights, weight_name = arrow.to_floats(values), column.name
        reasons += [(row, _in_column(column.name, fault)) for row, fault in faults.items()]
    for row, reason in sorted(reasons):  # Of a row's several, the same however its block was read.
        problems.setdefault(row, reason)

    table = pa.RecordBatch.from_arrays(list(features.values()), list(features))
    if not (weights >= 0).all():
        is_excused = np.isnan(weights) & np.isnan(targets)
        if roles.id:  # A late label has the weight of its row.
            is_excused |= np.isnan(weights) & grids.empty_rows(table, rows)
        for row in np.flatnonzero(~(weights >= 0) & ~is_excused).tolist():
            problems.setdefault(row, _in_column(weight_name, "a weight is a number from 0 up"))
        weights = np.where(weights >= 0, weights, 1.0)
    targets[list(problems)] = np.nan
    return Converted(table, targets, labels, weights, ids, problems, unsettled)


def _in_column(name: str, fault: str) -> str:
    return f"column {quoted(name)}: {fault}"


def _values(
    cells: arrow.Array, column: Column, layout: Layout, source: Source
) -> tuple[arrow.Array, dict[int, str]]:
    faults: dict[int, str] = {}
    if column.role == "id":
        return trimmed(cells, ()), faults
    if column.kind == "numeric":
        if pa.types.is_string(cells.type):
            floats, faults = numbers.parse(cells, layout.style, column.unit, source.na_values)
            cells = arrow.from_numpy(floats)
        spelt = map(layout.style.plain, source.na_values)
        stand_ins = [float(text) for text in spelt if numbers.is_plain(text)]
        if stand_ins and cells.type == pa.float64():
            cells = arrow.blank_out(cells, pc.is_in(cells, arrow.from_numpy(np.array(stand_ins))))
        return cells, faults
    if not pa.types.is_string(cells.type):
        return cells, faults
    gaps = [gap for gap in TEXT_GAPS if gap != "NA" or not column.keeps_na]
    cells = trimmed(cells, [*gaps, *source.na_values])
    if column.kind == "datetime":
        return dates.parse(
            arrow.blank_out(cells, pc.equal(cells, arrow.text(""))), column.day_first
        )
    return cells, faults


def _first_value(cells: arrow.Array, source: Source) -> tuple[int, str] | None:
    texts, codes = arrow.distinct(cells)
    for code, text in enumerate(map(str.strip, texts)):
        if text.lower() not in NUMBER_GAPS and text not in source.na_values:
            return int(np.argmax(codes == code)), text
    return None


def _labels(
    cells: arrow.Array, column: Column, source: Source, roles: Roles
) -> tuple[Floats, list[str], dict[int, str]]:
    texts, codes = arrow.distinct(cells)
    labels = [text.strip() for text in texts]
    allowed = None if roles.classes is None else set(map(label_key, roles.classes))
    places, faults = np.full(len(labels) + 1, np.nan), {}
    for place, label in enumerate(labels):
        if allowed is not None and label_key(label) in allowed:
            places[place] = place
        elif not is_label(label, column) or label in source.na_values:
            continue
        elif allowed is not None:
            faults[place] = f"{quoted(label)} is not among the classes"
        elif len(label) > LONGEST_NAME:
            faults[place] = f"a label has at most {LONGEST_NAME:,} characters"
        else:
            places[place] = place
    bad = np.flatnonzero(np.isin(codes, list(faults))).tolist() if faults else []
    return places[codes], labels, {row: faults[codes[row]] for row in bad}


def _totals(marked: arrow.Array, cells: arrow.Array) -> dict[int, str]:
    if marked is cells:
        return {}
    rows = np.flatnonzero(arrow.to_flags(pc.equal(marked, arrow.text("\0"))))
    return dict.fromkeys(
        rows.tolist(),
        "this looks like a row of totals; if not, list its first column in features.categorical",
    )


def is_utf8(line: bytes) -> bool:
    return line.decode(errors="replace").encode() == line


def invalid_utf8(records: arrow.Array) -> dict[int, str]:
    """The records that do not decode."""
    try:
        records.validate(full=True)
    except pa.ArrowInvalid:
        reason = "the line is not in the expected encoding; source.encoding names another"
        lines = records.view(pa.binary()).to_pylist()
        return {n: reason for n, line in enumerate(lines) if not is_utf8(line)}
    return {}
