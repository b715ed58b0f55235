"""A format's raw columns to the values that they mean, and the rows that are bad.

A cell's value never depends on whether its block came here as numbers or as text.
"""

from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_sgd import arrow
from stream_sgd.compiled import compiled
from stream_sgd.errors import quoted
from stream_sgd.read import dates, numbers
from stream_sgd.read.layout import Column, Layout, Raw
from stream_sgd.read.settings import Roles, Source
from stream_sgd.values import (
    LONGEST_NAME,
    NUMBER_GAPS,
    TEXT_GAPS,
    Bounds,
    Bytes,
    Flags,
    Floats,
    label_key,
)

TOTALS = frozenset(
    spelling + colon
    for word in ("Total", "Totals", "Grand Total", "Grand total", "Summe", "Gesamt")
    for spelling in (word, word.lower(), word.upper())
    for colon in ("", ":")
)
_SPACE, _DELETE = 0x20, 0x7F


class Converted(NamedTuple):
    table: arrow.Table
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
    rows, problems = len(raw.lines), dict(raw.problems)
    targets, weights, ids = np.full(rows, np.nan), np.ones(rows), None
    features: dict[str, arrow.Array] = {}
    labels: list[str] = []
    unsettled: dict[str, tuple[int, str]] = {}
    if layout.totals_in is not None and pa.types.is_string(raw.columns[layout.totals_in].type):
        marked = _text(raw.columns[layout.totals_in], TOTALS, mark="\0")
        problems |= _totals(marked, raw.columns[layout.totals_in])

    for name, cells in raw.columns.items():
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
                targets = arrow.to_floats(values)
            else:
                weights, weight_name = arrow.to_floats(values), column.name
        for row, fault in faults.items():
            problems.setdefault(row, f"column {quoted(column.name)}: {fault}")

    table = pa.RecordBatch.from_arrays(list(features.values()), list(features))
    if not (weights >= 0).all():
        is_excused = np.isnan(weights) & np.isnan(targets)
        if roles.id:  # A late label has the weight of its row.
            is_excused |= np.isnan(weights) & featureless(table, rows)
        for row in np.flatnonzero(~(weights >= 0) & ~is_excused).tolist():
            problems.setdefault(
                row, f"column {quoted(weight_name)}: a weight is a number from 0 up"
            )
        weights = np.where(weights >= 0, weights, 1.0)
    targets[list(problems)] = np.nan
    return Converted(table, targets, labels, weights, ids, problems, unsettled)


def featureless(table: arrow.Table, rows: int) -> Flags:
    """Whether each row has no value for any feature."""
    empty = np.ones(rows, np.bool_)
    for column in table.columns:
        if pa.types.is_string(column.type):
            empty &= np.diff(arrow.to_bytes(column)[1]) == 0
        else:
            empty &= arrow.to_flags(column.is_null()) if column.null_count else False
        if not empty.any():
            break
    return empty


def _values(
    cells: arrow.Array, column: Column, layout: Layout, source: Source
) -> tuple[arrow.Array, dict[int, str]]:
    faults: dict[int, str] = {}
    if column.role == "id":
        return _text(cells, ()), faults
    if column.kind == "numeric":
        if pa.types.is_string(cells.type):
            cells, faults = numbers.parse(_text(cells, source.na_values), layout.style, column.unit)
        spelt = map(layout.style.plain, source.na_values)
        stand_ins = [float(text) for text in spelt if numbers.is_plain(text)]
        if stand_ins and cells.type == pa.float64():
            cells = arrow.blank_out(cells, pc.is_in(cells, arrow.from_numpy(np.array(stand_ins))))
        return cells, faults
    if not pa.types.is_string(cells.type):
        return cells, faults
    gaps = [gap for gap in TEXT_GAPS if gap != "NA" or not column.keeps_na]
    cells = _text(cells, [*gaps, *source.na_values])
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


def _text(cells: arrow.Array, gaps: Collection[str], mark: str = "") -> arrow.Array:
    """Strings, trimmed, with "" for null and `mark` for each of `gaps`."""
    if cells.null_count:
        cells = pc.fill_null(cells, arrow.text(""))
    if _are_clean(*arrow.to_bytes(cells), _first_bytes(tuple(gaps))):
        return cells
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, arrow.from_strings(gaps)), arrow.text(mark), cells)


@cache
def _first_bytes(gaps: tuple[str, ...]) -> Flags:
    """By length, up to 15, and first byte: whether a cell could be one of `gaps`."""
    could_be = np.zeros((16, 256), np.bool_)
    for gap in filter(None, map(str.encode, gaps)):
        could_be[min(len(gap), 15), gap[0]] = True
    return could_be


@compiled()
def _are_clean(text: Bytes, bounds: Bounds, could_be_gap: Flags) -> bool:
    for cell in range(len(bounds) - 1):
        start, stop = bounds[cell], bounds[cell + 1]
        if start < stop:
            first, last = text[start], text[stop - 1]
            if not (_SPACE < first <= _DELETE and _SPACE < last <= _DELETE):
                return False
            if could_be_gap[min(stop - start, 15), first]:
                return False
    return True


def spread(columns: dict[str, arrow.Array], good: Flags) -> dict[str, arrow.Array]:
    """Columns of the good records alone, with a null put in for each of the others."""
    if good.all():
        return columns
    places = arrow.blank_out(arrow.from_numpy(np.cumsum(good) - 1), arrow.from_numpy(~good))
    return {name: column.take(places) for name, column in columns.items()}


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
