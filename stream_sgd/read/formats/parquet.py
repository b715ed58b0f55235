"""A Parquet file, a batch of rows at a time. Its positions count rows."""

import json
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from stream_sgd.data import arrow, numbers
from stream_sgd.errors import UsageError, quoted
from stream_sgd.read.layout.infer import HEAD_ROWS, Inference
from stream_sgd.read.layout.layout import Layout, Raw
from stream_sgd.read.sources.positions import HEAD_BYTES, TAIL_BYTES, Position
from stream_sgd.read.sources.source import Cursor, Input, Piece
from stream_sgd.read.sources.streams import CutShort, File

BLOCK_CELLS = 1 << 17
READ_BYTES = 1 << 16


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
    layout = inference.choose_columns(Layout("parquet", names))
    for name in layout.columns:
        if pa.types.is_nested(schema.field(name).type):
            raise UsageError(
                f"{inference.file}, column {quoted(name)}: holds lists or records. "
                "Flatten it, or list it under features.ignore."
            )
    read = partial(parquet.iter_batches, columns=list(layout.columns), use_threads=False)
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, f.type) for f in schema], schema=schema)
    batches = []
    for batch in read(HEAD_ROWS):
        batches.append(batch)
        if sum(map(len, batches)) >= HEAD_ROWS:
            break
    head = pa.concat_batches(batches)[:HEAD_ROWS] if batches else empty
    opened = Input(inference, inference.infer(layout, _parse(head, layout), is_whole=False))

    ends = np.cumsum([metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)])
    wanted = np.flatnonzero((ends > start.line) & (ends <= (stop or metadata.num_rows))).tolist()
    line = int(ends[wanted[0] - 1]) if wanted and wanted[0] else 0
    size = max(BLOCK_CELLS // max(len(layout.columns), 1), 256)

    def cursor_before(row: int) -> Cursor:
        return replace(start, line=int(row) - 1).cursor

    for batch in read(size, row_groups=wanted) if wanted else [empty]:
        first, line = max(line, start.line), line + len(batch)
        if line > first or not wanted:
            parse = partial(_parse, batch[len(batch) - (line - first) :])
            yield Piece(opened, parse, first, cursor_before(line + 1), cursor_before)


def _parse(batch: arrow.Table, layout: Layout) -> Raw:
    columns, textual = {}, set()
    for name, column in layout.columns.items():
        cells = batch[name]
        is_number = pa.types.is_primitive(cells.type) and not pa.types.is_temporal(cells.type)
        is_number |= pa.types.is_decimal(cells.type)
        if pa.types.is_timestamp(cells.type) and cells.type.tz:
            cells = pc.local_timestamp(cells)
        if is_number and column.kind == "numeric":
            columns[name] = numbers.checked(cells)
        elif pa.types.is_timestamp(cells.type) and column.kind == "datetime":
            columns[name] = cells
        else:
            columns[name] = cells.cast(pa.string())
        if not is_number:
            textual.add(name)

    def text_of(row: int) -> str:
        return json.dumps({name: str(batch[name][row]) for name in columns}, ensure_ascii=False)

    return Raw(columns, np.arange(len(batch)), {}, text_of, frozenset(textual))
