"""Parsed rows on disk, for `training`. The files have no names, so no crash leaves them behind."""

import os
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from stream_sgd.data import arrow, column_groups
from stream_sgd.data.batch import BadRow, Batch
from stream_sgd.data.column import Column
from stream_sgd.errors import writing
from stream_sgd.jit.types import Integers
from stream_sgd.model.classes import Classes
from stream_sgd.model.training.epochs import number_labels
from stream_sgd.read.block import Block

# The spool's own columns. No feature has such a name, because names are trimmed.
ROW, ID, BAD, TARGET, WEIGHT, PLACE = " row", " id", " bad", " target", " weight", " place"

_REPORTED = BadRow("", 0, "", "")  # Bad rows go to rejects.csv before they are spooled.

Extent = tuple[Any, int, int]  # A table's schema, and its offset and length in the file.


class Tables:
    """A temporary file of Arrow tables."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._end, self._schema = folder, 0, None
        with writing(folder):
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def put(self, table: arrow.Table) -> Extent:
        if (schema := table.schema) != self._schema:  # Tables share a schema, to save memory.
            self._schema = schema
        data = table.serialize()
        with writing(self._folder):
            self._file.write(data)
            self._file.flush()
        self._end += len(data)
        return self._schema, self._end - len(data), len(data)

    def get(self, extent: Extent) -> arrow.Table:
        schema, offset, length = extent
        return pa.ipc.read_record_batch(os.pread(self._file.fileno(), length, offset), schema)

    def close(self) -> None:
        self._file.close()


class Spool(ExitStack):
    """Stores rows in the input's order. After `arrange`, they are fetched a chunk at a time."""

    def __init__(self, folder: Path, with_classes: bool) -> None:
        super().__init__()
        self._in_order = self.enter_context(closing(Tables(folder)))
        self._chunked = self.enter_context(closing(Tables(folder)))
        self._extents: list[Extent] = []
        self._changed_at: dict[str, int] = {}  # A column is left out of the extents before this.
        self._chunks: dict[int, list[Extent]] = defaultdict(list)
        self._kept: tuple[range, arrow.Table] | None = None
        self.classes = Classes() if with_classes else None
        self.columns: dict[str, Column] = {}
        self._targets: list[np.ndarray] = []
        self._labelled: list[np.ndarray] = []
        self.rows = self.checksum = 0

    def add(self, block: Block) -> None:
        targets, labelled = block.targets.copy(), ~np.isnan(block.targets)
        if self.classes is not None:
            labels, places = number_labels(block)
            known = zip(labels, map(self.classes.number, labels), strict=True)
            numbers = [self.classes.add(label) if n is None else n for label, n in known]
            targets[labelled] = np.array(numbers, np.int16)[places]
            self._targets.append(targets[labelled].astype(np.int16))
        rows = np.arange(len(block))
        is_bad = np.isin(rows, list(block.bad))
        own = {ROW: self.rows + 1 + rows, BAD: is_bad, TARGET: targets, WEIGHT: block.weights}
        columns = column_groups.of_table(block.table)
        columns |= {name: arrow.from_numpy(values) for name, values in own.items()}
        columns |= {} if block.ids is None else {ID: block.ids}
        for name, column in block.columns.items():
            if self.columns.get(name, column).kind != column.kind:
                self._changed_at[name] = len(self._extents)
        self._extents.append(self._in_order.put(pa.RecordBatch.from_pydict(columns)))
        self._labelled.append(labelled)
        self.columns |= block.columns
        self.rows, self.checksum = self.rows + len(block), zlib.crc32(targets.data, self.checksum)

    @property
    def labelled(self) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.bool_), *self._labelled])

    @property
    def targets(self) -> Integers | None:
        """Each labelled row's class."""
        return np.concatenate(self._targets) if self._targets else None

    def arrange(self, places: Integers, chunks: list[range]) -> Iterator[None]:
        """Move row i to `places[i]`, in the chunk that covers it. Yields so that it can stop."""
        starts, done = np.array([chunk.start for chunk in chunks]), 0
        for table in self._in_large_tables(max(map(len, chunks), default=1)):
            own = places[done : (done := done + len(table))]
            numbers = np.searchsorted(starts, own, side="right") - 1
            numbers = numbers.astype(np.min_scalar_type(len(starts)))  # Small types sort by radix.
            order = np.argsort(numbers, kind="stable")
            table = table.append_column(PLACE, arrow.from_numpy(own)).take(arrow.from_numpy(order))
            ends = np.cumsum(np.bincount(numbers, minlength=len(starts))).tolist()
            for chunk, start, end in zip(chunks, [0, *ends], ends, strict=False):
                if end > start:
                    self._chunks[chunk.start].append(self._chunked.put(table[start:end]))
            yield
        self._in_order.close()

    def fetch(self, chunk: range, places: Integers) -> Batch:
        if self._kept is None or self._kept[0] != chunk:
            parts = [self._chunked.get(extent) for extent in self._chunks[chunk.start]]
            self._kept = chunk, _stacked(parts)
        table, rows = self._kept[1], np.empty(len(chunk), np.int64)
        rows[arrow.stored_values(table[PLACE], np.int64) - chunk.start] = np.arange(len(chunk))
        table = table.take(arrow.from_numpy(rows[places]))
        labels = self.classes.labels if self.classes else []
        targets, weights = arrow.to_floats(table[TARGET]), arrow.to_floats(table[WEIGHT])
        ids = table[ID] if ID in table.schema.names else None
        bad = dict.fromkeys(np.flatnonzero(arrow.to_flags(table[BAD])).tolist(), _REPORTED)
        return Batch(table, self.columns, targets, weights, labels, ids, bad)

    def _in_large_tables(self, rows: int) -> Iterator[arrow.Table]:
        tables: list[arrow.Table] = []
        for number, extent in enumerate(self._extents):
            tables.append(self._in_order.get(extent))
            if stale := {name for name, at in self._changed_at.items() if number < at}:
                columns = column_groups.columns(tables.pop()).items()
                tables.append(
                    pa.RecordBatch.from_pydict({k: v for k, v in columns if k not in stale})
                )
            if sum(map(len, tables)) >= rows or extent is self._extents[-1]:
                yield _stacked(tables)
                tables = []


def _stacked(tables: list[arrow.Table]) -> arrow.Table:
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_batches(tables)
    return column_groups.stack([(len(table), column_groups.columns(table)) for table in tables])
