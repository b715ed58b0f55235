"""A Parquet file, a batch of rows at a time. Its positions count rows."""

import json
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from stream_sgd.data import arrow
from stream_sgd.data.cells import numbers
from stream_sgd.data.feature_settings import Kind
from stream_sgd.data.values import name_key, to_category, to_items
from stream_sgd.errors import UsageError, quoted
from stream_sgd.read.layout.infer import HEAD_ROWS, Inference
from stream_sgd.read.layout.layout import Layout, Raw
from stream_sgd.read.sources.paths import root_of
from stream_sgd.read.sources.positions import HEAD_BYTES, TAIL_BYTES, Position
from stream_sgd.read.sources.source import Cursor, Input, Piece
from stream_sgd.read.sources.streams import CutShort, File

BLOCK_CELLS = 1 << 17
READ_BYTES = 1 << 16
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def pieces(
    file: File, inference: Inference, start: Position, stop: int | None = None
) -> Generator[Piece, None, None]:
    """The rows from `start` to row `stop`, where a row group ends. A new file has offset 0."""
    try:
        with file.as_python_file() as source:
            parquet = pyarrow.parquet.ParquetFile(source, buffer_size=READ_BYTES, pre_buffer=False)
            if not start.offset or start.line < parquet.metadata.num_rows:
                start = start if start.offset else identify(file, start)
                yield from _pieces(parquet, inference, start, stop)
    except (pa.ArrowException, OSError) as error:
        raise CutShort(f"{file.name} is cut short or damaged ({error}). Copy it again.") from error


def row_group_ends(file: File) -> list[list[int]]:
    """Where each row group ends, in rows and in uncompressed bytes."""
    with file.as_python_file() as source:
        metadata = pyarrow.parquet.read_metadata(source)
    sizes = map(metadata.row_group, range(metadata.num_row_groups))
    return list(np.cumsum([(size.num_rows, size.total_byte_size) for size in sizes], 0).tolist())


def identify(file: File, start: Position) -> Position:
    size = file.stat().st_size
    head = start.after(file.read_at(0, HEAD_BYTES))
    tail = file.read_at(max(0, size - TAIL_BYTES), TAIL_BYTES)
    return replace(head, offset=size, line=0, tail=tail, modified=file.stat().st_mtime)


def _pieces(
    parquet: pyarrow.parquet.ParquetFile, inference: Inference, start: Position, stop: int | None
) -> Iterator[Piece]:
    schema, metadata = parquet.schema_arrow, parquet.metadata
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = tuple(name for name in schema.names if name not in index or not name.startswith("__"))
    partitions = {
        k: v for k, v in _partitions(inference).items() if name_key(k) not in map(name_key, names)
    }
    layout = inference.choose_columns(Layout("parquet", (*names, *partitions)))
    stored = [name for name in layout.columns if name not in partitions]
    for name in stored:
        if pa.types.is_nested(kind := schema.field(name).type) and _kind_of(kind) != "tags":
            raise UsageError(
                f"{inference.file}, column {quoted(name)}: holds records, or lists of floats. "
                "Flatten it, or list it under features.ignore."
            )
    read = partial(parquet.iter_batches, columns=stored, use_threads=False)
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, f.type) for f in schema], schema=schema)
    batches = []
    for batch in read(HEAD_ROWS):
        batches.append(batch)
        if sum(map(len, batches)) >= HEAD_ROWS:
            break
    head = pa.concat_batches(batches)[:HEAD_ROWS] if batches else empty
    opened = Input(
        inference, inference.infer(layout, _parse(head, partitions, layout), is_whole=False)
    )

    ends = np.cumsum([metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)])
    wanted = np.flatnonzero((ends > start.line) & (ends <= (stop or metadata.num_rows))).tolist()
    line = int(ends[wanted[0] - 1]) if wanted and wanted[0] else 0
    size = max(BLOCK_CELLS // max(len(layout.columns), 1), 256)

    def cursor_before(row: int) -> Cursor:
        return replace(start, line=int(row) - 1).cursor

    for batch in read(size, row_groups=wanted) if wanted else [empty]:
        first, line = max(line, start.line), line + len(batch)
        if line > first or not wanted:
            parse = partial(_parse, batch[len(batch) - (line - first) :], partitions)
            yield Piece(opened, parse, first, cursor_before(line + 1), cursor_before)


def _partitions(inference: Inference) -> dict[str, str]:
    """The values in folders such as `year=2025`: those below the source's own, or needed."""
    root = root_of(Path(str(inference.source.path)).absolute())
    wanted = {*inference.needed, name_key(inference.roles.target)}
    found = {}
    for folder in reversed(Path(inference.file).absolute().parents):
        name, is_pair, value = map(unquote, folder.name.partition("="))
        if is_pair and (root in folder.parents or name_key(name) in wanted):
            found[name] = "" if value == HIVE_NULL else value
    return found


def _kind_of(stored: Any) -> Kind | None:
    """The kind that a column's type leaves no doubt of."""
    types = pa.types
    if types.is_list(stored) or types.is_large_list(stored) or types.is_fixed_size_list(stored):
        is_flat = not (types.is_nested(stored.value_type) or types.is_floating(stored.value_type))
        return "tags" if is_flat else None
    if types.is_temporal(stored) and not types.is_duration(stored):
        return "datetime"
    return "numeric" if types.is_primitive(stored) or types.is_decimal(stored) else None


def _parse(batch: arrow.Table, partitions: dict[str, str], layout: Layout) -> Raw:
    columns, kinds = {}, {}
    for name, column in layout.columns.items():
        if name in partitions:
            columns[name] = pa.repeat(arrow.text(partitions[name]), len(batch))
            continue
        cells = batch[name]
        if kind := _kind_of(cells.type):
            kinds[name] = kind
        if column.spelling == "exact" and not pa.types.is_nested(cells.type):
            columns[name] = cells.cast(pa.string())
            continue
        if pa.types.is_timestamp(cells.type) and cells.type.tz:
            cells = pc.local_timestamp(cells)
        if pa.types.is_duration(cells.type):
            per_second = np.timedelta64(1, "s") / np.timedelta64(1, cells.type.unit)
            cells = arrow.from_floats(
                arrow.to_floats(numbers.checked(cells.cast(pa.int64()))) / per_second
            )
        if kind == column.kind == "numeric":
            columns[name] = numbers.checked(cells)
        elif pa.types.is_timestamp(cells.type) and column.kind == "datetime":
            columns[name] = cells
        else:
            columns[name] = _as_text(cells, column.role == "feature")

    def text_of(row: int) -> str:
        values = {
            name: partitions[name] if name in partitions else str(batch[name][row])
            for name in columns
        }
        return json.dumps(values, ensure_ascii=False)

    textual = frozenset(name for name in columns if kinds.get(name) != "numeric")
    return Raw(columns, np.arange(len(batch)), {}, text_of, textual, kinds=kinds)


def _as_text(cells: arrow.Array, is_feature: bool) -> arrow.Array:
    """Cells as a CSV would have them."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    stored = cells.type
    if pa.types.is_nested(stored):
        lists = cells.to_pylist()
        return arrow.from_strings(
            "" if items is None else json.dumps(to_items(items)) for items in lists
        )
    if isinstance(stored, pa.UuidType):
        return arrow.map_to_strings(cells.storage, lambda value: str(UUID(bytes=value)))
    if pa.types.is_floating(stored):  # Arrow would write 12345678901 with an exponent.
        return arrow.map_to_strings(cells.cast(pa.string()), lambda text: to_category(float(text)))
    if pa.types.is_boolean(stored) and is_feature:
        return arrow.map_to_strings(cells, str)
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid:  # Bytes that are not all text.
        return arrow.map_to_strings(cells, to_category)
