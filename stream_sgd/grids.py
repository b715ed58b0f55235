"""Like columns held as one: a grid is an Arrow column of fixed-size lists, one list for each row.

Its cells lie row by row, as a file has them and as the learner wants them. So nothing is
transposed on the way, and a block's cost in calls does not grow with its columns. A grid's name
lists its members.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
import pyarrow as pa

from stream_sgd import arrow
from stream_sgd.values import Flags, Floats, name_key

_MARK = " "  # No feature's name starts so, because names are trimmed.


def name_of(members: Iterable[str]) -> str:
    return _MARK + json.dumps(list(members))


@lru_cache(maxsize=16)
def members(name: str) -> tuple[str, ...]:
    return tuple(json.loads(name))


@lru_cache(maxsize=16)
def keys(name: str) -> tuple[str, ...]:
    return tuple(map(name_key, members(name)))


def of(cells: arrow.Array, width: int) -> arrow.Array:
    return pa.FixedSizeListArray.from_arrays(cells, width)


def is_grid(column: arrow.Array) -> bool:
    return isinstance(column, pa.FixedSizeListArray)


def cells_of(grid: arrow.Array) -> arrow.Array:
    width = grid.type.list_size
    return grid.values[grid.offset * width : (grid.offset + len(grid)) * width]


def _as_matrix(grid: arrow.Array) -> Floats:
    return arrow.to_floats(cells_of(grid)).reshape(len(grid), grid.type.list_size)


def split(grid: arrow.Array, names: Sequence[str]) -> dict[str, arrow.Array]:
    cells, firsts = cells_of(grid), np.arange(len(grid)) * len(names)
    return {name: cells.take(arrow.from_numpy(firsts + j)) for j, name in enumerate(names)}


def columns(table: arrow.Table) -> dict[str, arrow.Array]:
    """A table's columns by name, with each grid's members in its place."""
    found: dict[str, arrow.Array] = {}
    for name, column in of_table(table).items():
        found |= split(column, members(name)) if is_grid(column) else {name: column}
    return found


def of_table(table: arrow.Table) -> dict[str, arrow.Array]:
    return dict(zip(table.schema.names, table.columns, strict=True))


def holds_floats(column: arrow.Array) -> bool:
    return bool((column.type.value_type if is_grid(column) else column.type) == pa.float64())


def matrix(columns: Mapping[str, arrow.Array], wanted: tuple[str, ...], rows: int) -> Floats:
    """Of columns and grids, the floats with the `wanted` keys as [row, key]; NaN where none are."""
    floats = {name: column for name, column in columns.items() if holds_floats(column)}
    parts = {keys(name): _as_matrix(grid) for name, grid in floats.items() if is_grid(grid)}
    loose = {name_key(name): column for name, column in floats.items() if not is_grid(column)}
    if own := tuple(key for key in wanted if key in loose) if loose else ():
        batch = pa.RecordBatch.from_arrays([loose[key] for key in own], own)
        parts[own] = arrow.to_matrix(batch)
    if wanted in parts:
        return parts[wanted]
    places = {key: place for place, key in enumerate(chain.from_iterable(parts), 1)}
    joined = np.hstack([np.full((rows, 1), np.nan), *parts.values()])
    return joined.take([places.get(key, 0) for key in wanted], axis=1)


def stack(parts: Sequence[tuple[int, Mapping[str, arrow.Array]]]) -> arrow.Table:
    """One table from several, each a length and columns. What a part lacks is null."""
    types = {name: column.type for _, columns in parts for name, column in columns.items()}
    stacked = [
        pa.concat_arrays(
            [
                columns[name].cast(kind) if name in columns else pa.nulls(rows, kind)
                for rows, columns in parts
            ]
        )
        for name, kind in types.items()
    ]
    return pa.RecordBatch.from_arrays(stacked, list(types))


def empty_rows(table: arrow.Table, rows: int) -> Flags:
    """Whether each row has no value in any column."""
    empty = np.ones(rows, np.bool_)
    for column in table.columns:
        cells = cells_of(column) if is_grid(column) else column
        if pa.types.is_string(cells.type):
            is_missing = np.diff(arrow.to_bytes(cells)[1]) == 0
        elif pa.types.is_floating(cells.type):
            is_missing = np.isnan(arrow.to_floats(cells))
        else:
            is_missing = arrow.to_flags(cells.is_null())
        empty &= is_missing.reshape(rows, -1).all(axis=1) if rows else True
        if not empty.any():
            break
    return empty
