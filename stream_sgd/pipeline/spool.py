"""Parsed rows on disk, for `training`. The files have no names, so no crash leaves them behind."""

import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from stream_sgd import arrow, grids
from stream_sgd.errors import writing
from stream_sgd.features import Kind
from stream_sgd.model.classes import Classes
from stream_sgd.model.epochs import Batch, number_labels
from stream_sgd.model.estimator import Lessons
from stream_sgd.pipeline.blocks import lessons_of
from stream_sgd.read.block import Block
from stream_sgd.values import Integers

# The spool's own columns. No feature has such a name, because names are trimmed.
ROW, ID, BAD, TARGET, WEIGHT, PLACE = " row", " id", " bad", " target", " weight", " place"

Extent = tuple[Any, int, int]  # A table's schema, and its offset and length in the file.


class Tables:
    """A temporary file of Arrow tables."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._end = folder, 0
        with writing(folder):
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def put(self, table: arrow.Table, schema: Any) -> Extent:
        data = table.serialize()
        with writing(self._folder):
            self._file.write(data)
            self._file.flush()
        self._end += len(data)
        return schema, self._end - len(data), len(data)

    def get(self, extent: Extent) -> arrow.Table:
        schema, offset, length = extent
        return pa.ipc.read_record_batch(os.pread(self._file.fileno(), length, offset), schema)

    def close(self) -> None:
        self._file.close()


class Spool(ExitStack):
    """Takes rows in the input's order, and gives them back by shelves of any other order."""

    def __init__(self, folder: Path, with_classes: bool) -> None:
        super().__init__()
        self._in_order, self._shelved = Tables(folder), Tables(folder)
        self.callback(self._in_order.close)
        self.callback(self._shelved.close)
        self._extents: list[Extent] = []
        self._shelves: dict[int, list[Extent]] = {}
        self._kept: tuple[range, arrow.Table] | None = None
        self.classes = Classes() if with_classes else None
        self.kinds: dict[str, Kind] = {}
        self._targets: list[np.ndarray] = []
        self._labelled: list[np.ndarray] = []
        self.rows = self.checksum = 0

    def add(self, block: Block) -> None:
        targets, labelled = block.targets.copy(), ~np.isnan(block.targets)
        if self.classes is not None:
            labels, places = number_labels(lessons_of(block))
            known = [self.classes.number(label) for label in labels]
            numbers = [
                self.classes.add(label) if n is None else n
                for label, n in zip(labels, known, strict=True)
            ]
            targets[labelled] = np.array(numbers, np.int16)[places]
            self._targets.append(targets[labelled].astype(np.int16))
        own = {
            ROW: self.rows + 1 + np.arange(len(block)),
            BAD: np.isin(np.arange(len(block)), list(block.bad)),
            TARGET: targets,
            WEIGHT: block.weights,
        }
        columns = grids.of_table(block.table)
        columns |= {name: arrow.from_numpy(values) for name, values in own.items()}
        columns |= {} if block.ids is None else {ID: block.ids}
        table = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
        is_same = self._extents and self._extents[-1][0] == table.schema
        self._extents.append(
            self._in_order.put(table, self._extents[-1][0] if is_same else table.schema)
        )
        self._labelled.append(labelled)
        self.kinds |= block.layout.kinds
        self.rows, self.checksum = self.rows + len(block), zlib.crc32(targets.data, self.checksum)

    @property
    def labelled(self) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.bool_), *self._labelled])

    @property
    def targets(self) -> Integers | None:
        """Each labelled row's class."""
        return np.concatenate(self._targets) if self._targets else None

    def shelve(self, places: Integers, shelves: list[range]) -> Iterator[None]:
        """Put row i at `places[i]`, on the shelf that covers it. Yields now and then."""
        starts, done = np.array([shelf.start for shelf in shelves]), 0
        for table in self._in_large_tables(max(map(len, shelves), default=1)):
            own = places[done : (done := done + len(table))]
            numbers = (np.searchsorted(starts, own, side="right") - 1).astype(
                np.uint16 if len(starts) < 1 << 16 else np.int64
            )
            order = np.argsort(numbers, kind="stable")
            table = table.append_column(PLACE, arrow.from_numpy(own)).take(arrow.from_numpy(order))
            ends, schema = (
                np.cumsum(np.bincount(numbers, minlength=len(starts))).tolist(),
                table.schema,
            )
            for shelf, start, end in zip(shelves, [0, *ends], ends, strict=False):
                if end > start:
                    self._shelves.setdefault(shelf.start, []).append(
                        self._shelved.put(table[start:end], schema)
                    )
            yield
        self._in_order.close()

    def fetch(self, shelf: range, places: Integers) -> Batch:
        if self._kept is None or self._kept[0] != shelf:
            self._kept = (
                shelf,
                _stacked([self._shelved.get(extent) for extent in self._shelves[shelf.start]]),
            )
        table, rows = self._kept[1], np.empty(len(shelf), np.int64)
        rows[arrow.stored_values(table[PLACE], np.int64) - shelf.start] = np.arange(len(shelf))
        table = table.take(arrow.from_numpy(rows[places]))
        labels = self.classes.labels if self.classes else []
        return Batch(
            table, Lessons(arrow.to_floats(table[TARGET]), arrow.to_floats(table[WEIGHT]), labels)
        )

    def _in_large_tables(self, rows: int) -> Iterator[arrow.Table]:
        tables: list[arrow.Table] = []
        for extent in self._extents:
            tables.append(self._in_order.get(extent))
            if sum(map(len, tables)) >= rows or extent is self._extents[-1]:
                yield _stacked(tables)
                tables = []


def _stacked(tables: list[arrow.Table]) -> arrow.Table:
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_batches(tables)
    return grids.stack([(len(table), grids.columns(table)) for table in tables])
