"""A table's numbers and cells, in a model's order. Any thread may do this, ahead of the learner."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_sgd.data import arrow, column_groups
from stream_sgd.data.batch import Batch
from stream_sgd.data.values import name_key, to_number
from stream_sgd.errors import quoted
from stream_sgd.jit.types import Floats
from stream_sgd.model.encoding import tokens
from stream_sgd.model.encoding.columns import Columns
from stream_sgd.model.encoding.hashing import AHEAD, SPARE, Cells, hash_cells, new_memo
from stream_sgd.model.encoding.tokens import Strings

NO_VALUES = np.zeros(0)


class Prepared(NamedTuple):
    columns: Columns  # The model's columns then. If they have changed, it is prepared again.
    numbers: Floats
    cells: Cells


class FieldCells(NamedTuple):
    """A field's cells. If `strings` are a group's, it is member `place` of `width`."""

    strings: Strings
    place: int = 0
    width: int = 1


@contextmanager
def in_column(name: object) -> Iterator[None]:
    """Name the column in a complaint about one of its values."""
    try:
        yield
    except ValueError as error:
        raise column_error(name, error) from None


def column_error(name: object, error: ValueError) -> ValueError:
    is_misfit = " is not a number" in str(error) or " is not a date" in str(error)
    advice = " If it holds codes or words, list it under features.categorical."
    return ValueError(
        f"Column {quoted(name)}: {error}.{advice if is_misfit and name not in ('y', 'w') else ''}"
    )


def sparse_order(name: str) -> tuple[int, str]:
    """Shorter names first, which puts libsvm's indices in the order of their numbers."""
    return len(name), name


def prepare(columns: Columns, batch: Batch) -> Prepared:
    """A batch's numbers and hashed cells. A model's column that the batch lacks is missing."""
    rows = len(batch)
    loose, sources = dict[str, arrow.Array](), dict[str, list[FieldCells]]()
    for name, column in column_groups.of_table(batch.table).items():
        if not column_groups.is_group(column):
            loose |= {name: column} if name in batch.columns else {}
        elif any(alike.issuperset(column_groups.keys(name)) for alike in columns.categorical_keys):
            keys, cells = column_groups.keys(name), column_groups.cells_of(column)
            is_exact = columns.by_key[keys[0]].spelling == "exact"
            (strings,) = tokens.tokens_of_column("categorical", cells, is_exact)
            sources |= {key: [FieldCells(strings, j, len(keys))] for j, key in enumerate(keys)}
        elif column_groups.holds_floats(column) and columns.tokenized_keys.isdisjoint(
            column_groups.keys(name)
        ):
            loose[name] = column
        else:
            loose |= column_groups.split(column, column_groups.members(name))

    by_key = {name_key(name): column for name, column in loose.items() if name in batch.columns}
    for key, column in by_key.items():
        known = columns.by_key.get(key)
        if known and known.kind == "numeric" and not column_groups.holds_floats(column):
            with in_column(known.name):
                loose[known.name] = arrow.from_numpy(arrow.map_to_floats(column, to_number))
    numbers = column_groups.matrix(loose, columns.numeric_keys, rows)
    fields: list[FieldCells] = []
    for known in columns.tokenized:
        if (key := known.key) not in sources:
            with in_column(known.name):
                column = by_key[key] if key in by_key else pa.nulls(rows)
                found = tokens.tokens_of_column(known.kind, column, known.spelling == "exact")
                sources[key] = list(map(FieldCells, found))
        fields += sources[key]
    values = NO_VALUES
    if columns.sparse:
        numeric = {c.name: name for name, c in batch.columns.items() if c.kind == "numeric"}
        strings, values = _sparse_numbers(loose, numeric, rows)
        fields.append(FieldCells(strings))
    cells = _join(fields, values, rows)
    if fields:
        hash_cells(columns.seeds, cells, rows, new_memo())
    return Prepared(columns, numbers, cells)


def _sparse_numbers(
    columns: dict[str, arrow.Array], in_table: dict[str, str], rows: int
) -> tuple[Strings, Floats]:
    """The names and values of the numbers that are not 0, from columns or from one of maps."""
    names = sorted(in_table, key=sparse_order)
    column = columns.get(in_table[names[0]]) if len(names) == 1 else None
    if column is not None and pa.types.is_map(column.type):
        spans = arrow.to_integers(column.offsets)
        entries = slice(spans[0], spans[-1])
        strings = Strings(*arrow.to_bytes(column.keys[entries]), spans - spans[0])
        return strings, arrow.to_floats(column.items[entries])
    matrix = column_groups.matrix(columns, tuple(name_key(in_table[name]) for name in names), rows)
    row, place = np.nonzero(np.nan_to_num(matrix, posinf=np.inf))
    cells = arrow.to_bytes(arrow.from_strings(names).take(arrow.from_numpy(place)))
    return Strings(*cells, np.searchsorted(row, np.arange(rows + 1))), matrix[row, place]


def _join(fields: list[FieldCells], values: Floats, rows: int) -> Cells:
    """The fields' strings end to end. `values` are those of the last cells; the others are 1."""
    parts = {id(field.strings): field.strings for field in fields}
    bounds = np.empty(1 + sum(len(part.bounds) - 1 for part in parts.values()), np.int64)
    firsts, cell, bounds[0] = {}, 0, 0
    for key, part in parts.items():
        np.add(part.bounds, bounds[cell], out=bounds[cell : cell + len(part.bounds)])
        firsts[key], cell = cell, cell + len(part.bounds) - 1
    places, spans = [], list[np.ndarray]()
    for strings, place, width in fields:
        if strings.spans is None:
            places.append((firsts[id(strings)] + place, width))
        else:
            places.append((len(spans), 0))
            spans.append(strings.spans + firsts[id(strings)])
    return Cells(
        np.concatenate([*(part.text for part in parts.values()), np.zeros(SPARE, np.uint8)]),
        bounds,
        np.array(places, np.int64).reshape(-1, 2),
        np.array(spans, np.int64).reshape(-1, rows + 1),
        np.append(np.ones(cell - len(values)), values) if 0 < len(values) < cell else values,
        np.empty(len(bounds) + AHEAD, np.uint64),
        np.empty(cell, np.int32),
    )
