"""A waiting row, packed small; and put back into the block that brings its label."""

from collections.abc import Container, Mapping
from dataclasses import replace
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_sgd.data import arrow, column_groups
from stream_sgd.data.cells.dates import MOMENTS
from stream_sgd.data.column import Column
from stream_sgd.data.values import name_key
from stream_sgd.jit.types import Flags
from stream_sgd.read.block import Block

Shape = tuple[Column, ...]  # A row's columns: the numeric ones, then the others.


class WaitingRow(NamedTuple):
    """A waiting row, packed: a hundred thousand take some tens of megabytes."""

    shape: Shape
    numbers: bytes  # Its weight, then its numeric columns.
    words: tuple[str | None, ...]
    guess: bytes = b""  # What was predicted on arrival: see `blend`.

    def without(self, keys: Container[str], shapes: dict[Shape, Shape]) -> "WaitingRow":
        """Less the columns with these keys. Rows that have a shape in common go on sharing it."""
        is_kept, numbers = [c.key not in keys for c in self.shape], np.frombuffer(self.numbers)
        shape = shapes.setdefault(self.shape, tuple(compress(self.shape, is_kept)))
        words = tuple(compress(self.words, is_kept[len(numbers) - 1 :]))
        return WaitingRow(
            shape, numbers[[True, *is_kept[: len(numbers) - 1]]].tobytes(), words, self.guess
        )


def pack(block: Block, which: Flags) -> list[WaitingRow]:
    features = block.columns
    table = block.table.filter(arrow.from_numpy(which)) if features else block.table
    numeric = sorted(name for name in features if features[name].kind == "numeric")
    others = sorted(features.keys() - numeric)
    shape = tuple(features[name] for name in numeric + others)
    matrix = column_groups.matrix(
        column_groups.of_table(table), tuple(map(name_key, numeric)), int(which.sum())
    )
    numbers = np.column_stack([block.weights[which], matrix])
    textual = [
        n for n, column in enumerate(table.columns) if not column_groups.holds_floats(column)
    ]
    by_name = column_groups.columns(table.select(textual))
    columns = [by_name[name].cast(pa.string()).to_pylist() for name in others]
    words = zip(*columns, strict=True) if others else [()] * len(numbers)
    return [
        WaitingRow(shape, row.tobytes(), cells) for row, cells in zip(numbers, words, strict=True)
    ]


def with_rows_put_in(
    block: Block, joined: dict[int, WaitingRow], latest: Mapping[str, Column]
) -> Block:
    """The block, with each waiting row's features and weight in the place of its label's."""
    if not joined:
        return block
    features, weights = dict(block.columns), block.weights.copy()
    parts = [(len(block), column_groups.columns(block.table))]
    places, end = np.arange(len(block)), len(block)
    for shape, group in groupby(joined.items(), key=lambda item: item[1].shape):
        rows, held = map(list, zip(*group, strict=True))
        numbers = np.frombuffer(b"".join(row.numbers for row in held)).reshape(len(held), -1)
        weights[rows], places[rows] = numbers[:, 0], end + np.arange(len(rows))
        columns = [arrow.from_numpy(column) for column in numbers.T[1:]]
        for feature, cells in zip(
            shape[len(columns) :], zip(*(row.words for row in held), strict=True), strict=True
        ):
            column = arrow.from_strings(cell or "" for cell in cells)
            if feature.kind == "datetime":
                is_missing = arrow.from_numpy(np.array([not cell for cell in cells]))
                column = arrow.blank_out(column, is_missing).cast(MOMENTS)
            columns.append(column)
        parts.append(
            (len(rows), dict(zip((feature.name for feature in shape), columns, strict=True)))
        )
        features |= {feature.name: latest[feature.key] for feature in shape}
        end += len(rows)
    table = column_groups.stack(parts).take(arrow.from_numpy(places)) if features else block.table
    return replace(block, table=table, columns=features, weights=weights, prepared=None)
