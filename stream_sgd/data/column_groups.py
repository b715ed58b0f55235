"""Columns of one kind as a single Arrow column of fixed-size lists, one list for each row.

A group's cells lie row by row, as a file has them and as the learner wants them. So nothing is
transposed, and a block takes no more calls for having more columns. A group's name lists its
members.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
import pyarrow as pa

from stream_sgd.data import arrow
from stream_sgd.data.values import name_key
from stream_sgd.jit.types import Flags, Floats

_PREFIX = " "  # No feature's name starts with a space, because names are trimmed.


def name_of(members: Iterable[str]) -> str:
    return _PREFIX + json.dumps(list(members))


@lru_cache(maxsize=16)
def members(name: str) -> tuple[str, ...]:
    return tuple(json.loads(name))


@lru_cache(maxsize=16)
def keys(name: str) -> tuple[str, ...]:
    return tuple(map(name_key, members(name)))


def of(cells: arrow.Array, width: int) -> arrow.Array:
    return pa.FixedSizeListArray.from_arrays(cells, width)


def is_group(column: arrow.Array) -> bool:
    return isinstance(column, pa.FixedSizeListArray)


def cells_of(group: arrow.Array) -> arrow.Array:
    width = group.type.list_size
    return group.values[group.offset * width : (group.offset + len(group)) * width]


def _as_matrix(group: arrow.Array) -> Floats:
    return arrow.to_floats(cells_of(group)).reshape(len(group), group.type.list_size)


def split(group: arrow.Array, names: Sequence[str]) -> dict[str, arrow.Array]:
    cells, firsts = cells_of(group), np.arange(len(group)) * len(names)
    return {name: cells.take(arrow.from_numpy(firsts + j)) for j, name in enumerate(names)}


def columns(table: arrow.Table) -> dict[str, arrow.Array]:
    """A table's columns by name, with each group's members in its place."""
    found: dict[str, arrow.Array] = {}
    for name, column in of_table(table).items():
        found |= split(column, members(name)) if is_group(column) else {name: column}
    return found


def of_table(table: arrow.Table) -> dict[str, arrow.Array]:
    return dict(zip(table.schema.names, table.columns, strict=True))


def holds_floats(column: arrow.Array) -> bool:
    return bool((column.type.value_type if is_group(column) else column.type) == pa.float64())


def matrix(columns: Mapping[str, arrow.Array], wanted: tuple[str, ...], rows: int) -> Floats:
    """The float columns with the `wanted` keys, as an array[row, key]. An absent one is NaN."""
    if not rows:
        return np.empty((0, len(wanted)))
    floats = {name: column for name, column in columns.items() if holds_floats(column)}
    parts = {keys(name): _as_matrix(group) for name, group in floats.items() if is_group(group)}
    loose = {name_key(name): column for name, column in floats.items() if not is_group(column)}
    if own := tuple(key for key in wanted if key in loose) if loose else ():
        batch = pa.RecordBatch.from_arrays([loose[key] for key in own], own)
        parts[own] = batch.to_tensor(null_to_nan=True, row_major=True).to_numpy()
    if wanted in parts:
        return parts[wanted]
    places = {key: place for place, key in enumerate(chain.from_iterable(parts), 1)}
    joined = np.hstack([np.full((rows, 1), np.nan), *parts.values()])
    return joined.take([places.get(key, 0) for key in wanted], axis=1)


def stack(parts: Sequence[tuple[int, Mapping[str, arrow.Array]]]) -> arrow.Table:
    """One table from several, each given as its length and columns. Absent columns are null."""
    types = {name: column.type for _, columns in parts for name, column in columns.items()}
    stacked = [
        pa.concat_arrays([own.get(name, pa.nulls(rows)).cast(kind) for rows, own in parts])
        for name, kind in types.items()
    ]
    return pa.RecordBatch.from_arrays(stacked, list(types))


def empty_rows(table: arrow.Table, rows: int) -> Flags:
    """Whether each row has no value in any column."""
    empty = np.ones(rows, np.bool_)
    for column in table.columns:
        cells = cells_of(column) if is_group(column) else column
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
