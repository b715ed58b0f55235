"""Late labels: an unlabelled row waits, with its prediction, until a label with its id comes."""

import json
from array import array
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data import arrow, column_groups
from stream_sgd.data.column import Column
from stream_sgd.data.dates import MOMENTS
from stream_sgd.data.values import name_key
from stream_sgd.errors import quoted
from stream_sgd.jit.types import Flags, Floats
from stream_sgd.pipeline.blend import LateLabels, without_later_classes
from stream_sgd.read.block import Block
from stream_sgd.read.reader import TICK_SECONDS, Reader

Shape = tuple[Column, ...]  # A row's columns: the numeric ones, then the others.


class WaitingRow(NamedTuple):
    """A waiting row, packed: a hundred thousand take some tens of megabytes."""

    shape: Shape
    numbers: bytes  # Its weight, then its numeric columns.
    words: tuple[str | None, ...]
    guess: bytes = b""  # What was predicted on arrival: see `blend`.


class Joined(NamedTuple):
    block: Block  # With each waiting row in the place of its label, and stray labels as bad rows.
    is_label: Flags
    late: LateLabels
    arrived_at: dict[str, int]  # The rows of this block that still wait, by id.


class Waiting:
    def __init__(self) -> None:
        self._rows: OrderedDict[str, WaitingRow] = OrderedDict()
        self.given_up = 0
        self.expects_labels = False  # Until then, a row of only id and target is an ordinary one.

    def __len__(self) -> int:
        return len(self._rows)

    def join(self, block: Block, most: int) -> Joined:
        """Match a block's labels with their rows. Call `keep_guesses` once it is predicted."""
        is_unlabelled = np.isnan(block.targets)
        is_label = column_groups.empty_rows(block.table, len(block)) & ~is_unlabelled
        is_unlabelled[list(block.bad)] = False
        if not self.expects_labels:
            is_label &= np.logical_or.accumulate(is_unlabelled)
            self.expects_labels = bool(is_unlabelled.any())
        events = np.flatnonzero(is_label | is_unlabelled).tolist()
        if block.ids is None or not (events and (most or is_label.any())):
            return Joined(block, is_label & False, {}, {})

        ids, bad, targets = block.ids.to_pylist(), dict(block.bad), block.targets.copy()
        arrivals = dict(
            zip(np.flatnonzero(is_unlabelled).tolist(), _pack(block, is_unlabelled), strict=True)
        )
        arrived_at: dict[str, int] = {}
        # Each label's waiting row, and that row's place here if it came in this block.
        joined: dict[int, tuple[WaitingRow, int | None]] = {}
        for row in events:
            if row in arrivals and ids[row]:
                self.given_up += self._rows.pop(ids[row], None) is not None
                self._rows[ids[row]], arrived_at[ids[row]] = arrivals[row], row
                while len(self._rows) > most:
                    arrived_at.pop(self._rows.popitem(last=False)[0], None)
                    self.given_up += 1
            elif row not in arrivals and ids[row] in self._rows:
                joined[row] = self._rows.pop(ids[row]), arrived_at.pop(ids[row], None)
            elif row not in arrivals:
                reason = f"{quoted(ids[row])} is not the id of a row that waits for a label"
                bad[row], targets[row] = block.bad_row(row, reason), np.nan

        block = replace(block, targets=targets, bad=dict(sorted(bad.items())))
        block = _with_rows_put_in(block, {row: held for row, (held, _) in joined.items()})
        late = {
            row: np.frombuffer(held.guess) if at is None else at
            for row, (held, at) in joined.items()
        }
        return Joined(block, is_label, late, arrived_at)

    def keep_guesses(self, arrived_at: dict[str, int], guesses: Floats) -> None:
        for name, row in arrived_at.items():
            guess = without_later_classes(guesses[row]).tobytes()
            self._rows[name] = WaitingRow(*self._rows[name][:3], guess)

    def snapshot(self) -> Tree:
        held = self._rows.values()
        shapes = {
            shape: number for number, shape in enumerate(dict.fromkeys(row.shape for row in held))
        }
        packed, sizes = bytearray(), array("i")  # Grown in place: a list of parts would double it.
        for row in held:
            packed += row.numbers + row.guess
            sizes.extend((shapes[row.shape], len(row.numbers), len(row.guess)))
        text = json.dumps([list(self._rows), [row.words for row in held]])
        return {
            "given_up": self.given_up,
            "expects_labels": self.expects_labels,
            "shapes": [[column.snapshot() for column in shape] for shape in shapes],
            "sizes": np.array(sizes, np.int32).reshape(-1, 3),
            "packed": np.frombuffer(packed, np.uint8),
            "text": np.frombuffer(text.encode(), np.uint8),
        }

    def restore(self, saved: Tree) -> None:
        self.given_up, self.expects_labels = saved["given_up"], saved["expects_labels"]
        shapes = [tuple(map(Column.from_snapshot, shape)) for shape in saved["shapes"]]
        packed, at = saved["packed"].tobytes(), 0
        rows = zip(*json.loads(saved["text"].tobytes()), saved["sizes"].tolist(), strict=True)
        for name, words, (shape, numbers, guess) in rows:
            middle, end = at + numbers, at + numbers + guess
            self._rows[name] = WaitingRow(
                shapes[shape], packed[at:middle], tuple(words), packed[middle:end]
            )
            at = end


def rows_then_labels(rows: Reader, labels: Reader) -> Iterator[Block | None]:
    """The blocks of both. A label waits for all rows that were written before it."""
    held: Block | None = None
    while held is not None or not (rows.ended and labels.ended):
        rows.wake.clear()
        if held is None and not labels.ended:
            held = labels.take(0)
        caught_up_at = rows.source.caught_up_at if rows.source.settings.follow else 0.0
        if not rows.ended and (block := rows.take(0)) is not None:
            yield block
        elif not rows.source.going():
            if rows.ended:
                return
            rows.wake.wait(TICK_SECONDS)
        elif held is not None and (rows.ended or caught_up_at > held.piece.read_at):
            yield held
            held = None
        elif not (rows.ended and labels.ended) and not rows.wake.wait(TICK_SECONDS / 10):
            yield None


def _pack(block: Block, which: Flags) -> list[WaitingRow]:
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


def _with_rows_put_in(block: Block, joined: dict[int, WaitingRow]) -> Block:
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
        features |= {feature.name: feature for feature in shape}
        end += len(rows)
    table = column_groups.stack(parts).take(arrow.from_numpy(places)) if features else block.table
    return replace(block, table=table, columns=features, weights=weights, prepared=None)
