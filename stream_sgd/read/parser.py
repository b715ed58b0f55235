"""Pieces to Blocks. Any thread may call `parse`; `block` must be called in the input's order."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stream_sgd.data import arrow, column_groups
from stream_sgd.data.batch import Batch
from stream_sgd.data.column import Column
from stream_sgd.data.values import MOST_COLUMNS, name_key
from stream_sgd.errors import LimitError, quoted
from stream_sgd.read.block import Block
from stream_sgd.read.layout.convert import Converted, convert
from stream_sgd.read.layout.layout import Layout, Raw
from stream_sgd.read.sources.source import Input, Piece

log = logging.getLogger(__name__)

Prepare = Callable[[Batch], Any]  # Work that the parsing threads can do for whoever takes a block.


class Parsed(NamedTuple):
    layout: Layout
    raw: Raw
    converted: Converted


def _blank_out(raw: Raw, layout: Layout, first_rows: dict[str, int]) -> None:
    """Empty the cells that came before some columns' first values."""
    for name in raw.columns.keys() & layout.groups.keys():
        spellings = layout.groups[name].spellings
        raw.columns.update(column_groups.split(raw.columns.pop(name), spellings))
    for name, row in first_rows.items():
        earlier = arrow.from_numpy(np.arange(len(raw.lines)) < row)
        raw.columns[name] = arrow.blank_out(raw.columns[name], earlier)


class Parser:
    def __init__(self, prepare: Prepare | None = None) -> None:
        self._prepare = prepare
        self._known: dict[str, Column] = {}
        self._checked: Input | None = None

    def parse(self, piece: Piece, blank_before: dict[str, int] | None = None) -> Parsed:
        layout, inference = piece.input.layout, piece.input.inference
        raw = piece.parse(layout)
        if blank_before:
            _blank_out(raw, layout, blank_before)
        converted = convert(raw, layout, inference.roles, inference.source.na_values)
        if self._prepare and len(batch := converted.batch):
            converted = converted._replace(batch=replace(batch, prepared=self._prepare(batch)))
        return Parsed(layout, raw, converted)

    def block(self, piece: Piece, parsed: Parsed) -> Block:
        """Call this for each piece in order, with what `parse` gave."""
        layout, raw, (batch, problems, _) = self._with_kinds(piece, parsed)
        lines = raw.lines + piece.lines_before + 1
        block = Block(
            **vars(batch),
            layout=layout,
            piece=piece,
            lines=lines,
            text_of=lambda line: raw.text_of(int(np.searchsorted(lines, line))),
            cursor=piece.cursor,
        )
        block.bad.update({row: block.bad_row(row, problems[row]) for row in sorted(problems)})
        return block

    def _with_kinds(self, piece: Piece, parsed: Parsed) -> Parsed:
        """Give a kind to each column whose first value is here, and if so parse the piece again."""
        if (opened := piece.input) is not self._checked:
            self._take_known_kinds(opened)
        if parsed.layout is not opened.layout:
            parsed = self.parse(piece)
        firsts = parsed.converted.untyped
        if firsts or parsed.raw.types.keys() - parsed.layout.types.keys():
            opened.layout = self._with_first_values(opened, parsed.raw, firsts)
            chosen = firsts.keys() & opened.layout.columns.keys()
            parsed = self.parse(piece, {name: firsts[name][0] for name in chosen})
        return parsed

    def _take_known_kinds(self, opened: Input) -> None:
        """Apply kinds that were found in earlier files after this file's head had been read."""
        layout, differing = opened.layout, {}
        for name, column in layout.columns.items():
            if (known := self._known.get(name_key(name))) and known.kind != column.kind:
                style = layout.style._asdict() if known.kind == "numeric" else {}
                differing[name] = known._replace(**style)
        if differing:
            opened.layout = replace(layout, columns={**layout.columns, **differing})
        self._known |= {key: c for key, c in opened.layout.by_key.items() if c.kind}
        self._checked = opened

    def _with_first_values(
        self, opened: Input, raw: Raw, firsts: dict[str, tuple[int, str]]
    ) -> Layout:
        layout, inference = opened.layout, opened.inference
        columns, style = dict(layout.columns), layout.style
        for name, (_, value) in firsts.items():
            if column := layout.columns.get(name) or inference.choose(name):
                cells, is_text = Counter([value]), name in raw.textual
                columns[name] = column = inference.infer_column(column, cells, style, is_text)
                if column.kind:
                    self._known[name_key(name)] = column
                    log.info(f"Column {quoted(name)} has its first value, and is {column.kind}.")
        names = tuple(dict.fromkeys([*layout.names, *firsts]))
        if len(names) > MOST_COLUMNS:
            raise LimitError(f"{inference.file} has over {MOST_COLUMNS:,} keys, which is the most.")
        return replace(layout, names=names, columns=columns, types={**raw.types, **layout.types})
