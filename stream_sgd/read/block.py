"""What a reader hands over: a batch of rows, and where in the input they came from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from stream_sgd.data.batch import BadRow, Batch
from stream_sgd.jit.types import Integers
from stream_sgd.read.layout.layout import Layout
from stream_sgd.read.sources.source import Cursor, Piece


@dataclass(frozen=True, kw_only=True)
class Block(Batch):
    layout: Layout
    piece: Piece
    lines: Integers  # Where each row starts, from 1.
    text_of: Callable[[int], str]  # A row's text, given its line number.
    cursor: Cursor  # What has changed in the source's cursor once the last row is read.

    @property
    def is_labels(self) -> bool:
        return self.piece.input.inference.roles.labels_only

    def bad_row(self, row: int, reason: str) -> BadRow:
        line = int(self.lines[row])
        return BadRow(self.piece.input.inference.file, line, reason, self.text_of(line))

    def rows(self, start: int, stop: int) -> Self:
        if stop - start == len(self):
            return self
        cursor = self.cursor if stop >= len(self) else self.piece.cursor_before(self.lines[stop])
        return replace(super().rows(start, stop), lines=self.lines[start:stop], cursor=cursor)
