"""A table's numbers and cells, in a model's order. Any thread may do this, ahead of the learner."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_sgd import arrow, grids
from stream_sgd.errors import quoted
from stream_sgd.features import Kind
from stream_sgd.model import kinds
from stream_sgd.model.columns import Columns
from stream_sgd.model.keys import AHEAD, PADDING, Cells, hash_cells
from stream_sgd.model.kinds import Strings
from stream_sgd.values import Floats, name_key

NO_VALUES = np.zeros(0)


class Prepared(NamedTuple):
    columns: Columns  # It holds only for these.
    numbers: Floats
    cells: Cells


class Source(NamedTuple):
    """Where a field's cells are: in which strings, and if those are a grid's, at which place."""

    strings: Strings
    place: int = 0
    width: int = 1


@contextmanager
def in_column(name: object) -> Iterator[None]:
    """Name the column in a complaint about one of its values."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Column {quoted(name)}: {error}.") from None


def sparse_order(name: str) -> tuple[int, str]:
    """Shorter names first, which puts libsvm's indices in the order of their numbers."""
    return len(name), name


def prepare(
    columns: Columns, table: arrow.Table, kinds_by_name: Mapping[str, Kind], rows: int
) -> Prepared:
    """Read the columns that `kinds_by_name` lists. Those that the table lacks are missing."""
    numbers, sources, loose = None, dict[str, list[Source]](), dict[str, arrow.Array]()
    for name, column in zip(table.schema.names, table.columns, strict=True):
        if not grids.is_grid(column):
            loose |= {name: column} if name in kinds_by_name else {}
        elif (keys := grids.keys(name)) == columns.numeric_keys and _is_of_floats(column):
            numbers = grids.as_matrix(column)
        elif columns.categorical_keys.issuperset(keys):
            (strings,) = kinds.cells_of_column("categorical", grids.cells_of(column))
            sources |= {key: [Source(strings, j, len(keys))] for j, key in enumerate(keys)}
        else:
            loose |= grids.split(column, grids.members(name))

    by_key = {name_key(name): column for name, column in loose.items()}
    if numbers is None:
        numbers = _matrix([(c.name, by_key.get(c.key)) for c in columns.numeric], rows)
    fields: list[Source] = []
    for key, name, kind in columns.marked:
        if key not in sources:
            with in_column(name):
                column = by_key[key] if key in by_key else pa.nulls(rows)
                sources[key] = list(map(Source, kinds.cells_of_column(kind, column)))
        fields += sources[key]
    values = NO_VALUES
    if columns.sparse:
        numeric = {name: cells for name, cells in loose.items() if kinds_by_name[name] == "numeric"}
        strings, values = _sparse_numbers(numeric, rows)
        fields.append(Source(strings))
    cells = _join(fields, values, rows)
    if fields:
        hash_cells(columns.seeds, cells, rows)
    return Prepared(columns, numbers, cells)


def _is_of_floats(grid: arrow.Array) -> bool:
    return bool(grid.type.value_type == pa.float64())


def _matrix(columns: list[tuple[str, arrow.Array | None]], rows: int) -> Floats:
    """Named columns as numbers[row, column]; one that is None is missing."""
    floats = []
    for name, column in columns:
        if column is None or column.type != pa.float64():
            with in_column(name):
                column = kinds.numbers_of_column(pa.nulls(rows) if column is None else column)
        floats.append(column)
    if not floats:
        return np.empty((rows, 0))
    return arrow.to_matrix(pa.RecordBatch.from_arrays(floats, [""] * len(floats)))


def _sparse_numbers(columns: dict[str, arrow.Array], rows: int) -> tuple[Strings, Floats]:
    """The names and values of the numbers that are not 0, from columns or from one of maps."""
    names = sorted(columns, key=sparse_order)
    if len(names) == 1 and pa.types.is_map((column := columns[names[0]]).type):
        spans = arrow.to_integers(column.offsets)
        entries = slice(spans[0], spans[-1])
        strings = Strings(*arrow.to_bytes(column.keys[entries]), spans - spans[0])
        return strings, arrow.to_floats(column.items[entries])
    matrix = _matrix([(name, columns[name]) for name in names], rows)
    row, place = np.nonzero(np.nan_to_num(matrix, posinf=np.inf))
    cells = arrow.to_bytes(arrow.from_strings(names).take(arrow.from_numpy(place)))
    return Strings(*cells, np.searchsorted(row, np.arange(rows + 1))), matrix[row, place]


def _join(fields: list[Source], values: Floats, rows: int) -> Cells:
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
        np.concatenate([*(part.text for part in parts.values()), np.zeros(PADDING, np.uint8)]),
        bounds,
        np.array(places, np.int64).reshape(-1, 2),
        np.array(spans, np.int64).reshape(-1, rows + 1),
        np.append(np.ones(cell - len(values)), values) if 0 < len(values) < cell else values,
        np.empty(len(bounds) + AHEAD, np.uint64),
    )
