"""Pieces to Blocks: the part that any thread may do, and the part that must go in order."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stream_sgd import arrow, grids
from stream_sgd.errors import LimitError, quoted
from stream_sgd.features import Kind
from stream_sgd.read import cells
from stream_sgd.read.block import BadRow, Block
from stream_sgd.read.layout import Column, Layout, Raw
from stream_sgd.read.pieces import Input, Piece
from stream_sgd.values import MOST_COLUMNS, name_key

log = logging.getLogger(__name__)


# Given features, their kinds and a count of rows: work that whoever takes the block would have.
Prepare = Callable[[arrow.Table, Mapping[str, Kind], int], Any]


class Parsed(NamedTuple):
    layout: Layout
    raw: Raw
    converted: cells.Converted
    prepared: Any


def _blank_out(raw: Raw, layout: Layout, first_rows: dict[str, int]) -> None:
    """Empty the cells that came before some columns' first values."""
    for name in raw.columns.keys() & layout.grids.keys():
        raw.columns.update(grids.split(raw.columns.pop(name), layout.grids[name].spellings))
    for name, row in first_rows.items():
        earlier = arrow.from_numpy(np.arange(len(raw.lines)) < row)
        raw.columns[name] = arrow.blank_out(raw.columns[name], earlier)


class Parser:
    def __init__(self, prepare: Prepare | None = None) -> None:
        self._prepare = prepare
        self._known: dict[str, Column] = {}
        self._checked: Input | None = None

    def parse(self, piece: Piece, blank_before: dict[str, int] | None = None) -> Parsed:
        layout, settler = piece.input.layout, piece.input.settler
        raw = piece.parse(layout)
        if blank_before:
            _blank_out(raw, layout, blank_before)
        converted, rows = cells.convert(raw, layout, settler.source, settler.roles), len(raw.lines)
        prepared = (
            self._prepare(converted.table, layout.kinds, rows) if self._prepare and rows else None
        )
        return Parsed(layout, raw, converted, prepared)

    def block(self, piece: Piece, parsed: Parsed) -> Block:
        """Call this for each piece in order, with what `parse` gave."""
        return self._to_block(piece, self._settled(piece, parsed))

    def _settled(self, piece: Piece, parsed: Parsed) -> Parsed:
        """Kinds are settled here, in order, so a block that was parsed ahead may be redone."""
        opened = piece.input
        if opened is not self._checked:
            self._checked = opened
            differing = {
                name: known
                for name, column in opened.layout.columns.items()
                if (known := self._known.get(name_key(name))) and known.kind != column.kind
            }
            opened.layout = opened.layout.with_columns(differing) if differing else opened.layout
            self._known |= {k: c for k, c in opened.layout.by_key.items() if c.kind}
        if parsed.layout is not opened.layout:
            parsed = self.parse(piece)
        firsts = parsed.converted.unsettled
        if firsts or parsed.raw.types.keys() - parsed.layout.types.keys():
            opened.layout = self._with_first_values(opened, parsed.raw, firsts)
            chosen = firsts.keys() & opened.layout.columns.keys()
            parsed = self.parse(piece, {name: firsts[name][0] for name in chosen})
        return parsed

    def _with_first_values(
        self, opened: Input, raw: Raw, firsts: dict[str, tuple[int, str]]
    ) -> Layout:
        layout, settler, columns = opened.layout, opened.settler, {}
        for name, (_, value) in firsts.items():
            if column := layout.columns.get(name) or settler.choose(name):
                column = settler.settle_column(
                    column, Counter([value]), layout.style, name in raw.worded
                )
                columns[name] = column
                if column.kind:
                    self._known[name_key(name)] = column
                    log.info(f"Column {quoted(name)} has its first value, and is {column.kind}.")
        names = tuple(dict.fromkeys([*layout.names, *firsts]))
        if len(names) > MOST_COLUMNS:
            raise LimitError(f"{settler.file} has over {MOST_COLUMNS:,} keys, which is the most.")
        return replace(layout, names=names, types={**raw.types, **layout.types}).with_columns(
            columns
        )

    def _to_block(self, piece: Piece, parsed: Parsed) -> Block:
        layout, raw, (table, targets, labels, weights, ids, problems, _), prepared = parsed
        file, lines = piece.input.settler.file, raw.lines + piece.lines_before + 1
        return Block(
            layout=layout,
            table=table,
            targets=targets,
            labels=labels,
            weights=weights,
            ids=ids,
            file=file,
            lines=lines,
            bad={
                row: BadRow(file, int(lines[row]), problems[row], raw.text_of(row))
                for row in sorted(problems)
            },
            text_of=lambda line: raw.text_of(int(np.searchsorted(lines, line))),
            position=piece.position,
            position_before=piece.position_before,
            read_at=piece.read_at,
            provisional=piece.provisional,
            prepared=prepared,
        )
