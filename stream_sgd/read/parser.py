"""Pieces to Blocks. Any thread may call `parse`; `blocks` must be called in the input's order."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stream_sgd.data import arrow, column_groups
from stream_sgd.data.batch import Batch
from stream_sgd.data.cells.numbers import Style
from stream_sgd.data.column import Column
from stream_sgd.data.values import MOST_COLUMNS, name_key
from stream_sgd.errors import LimitError, quoted
from stream_sgd.read.block import Block
from stream_sgd.read.layout.convert import Converted, convert
from stream_sgd.read.layout.layout import Layout, Raw
from stream_sgd.read.layout.reviews import Review, Reviewer
from stream_sgd.read.sources.source import Cursor, Input, Piece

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


def _with_tallies(piece: Piece, raw: Raw, review: Review) -> Piece:
    def cursor_before(line: int) -> Cursor:
        row = int(np.searchsorted(raw.lines + piece.lines_before + 1, line))
        return review.cursor_before(row) | piece.cursor_before(line)

    cursor = review.cursor_before(len(raw.lines)) | piece.cursor
    return replace(piece, cursor=cursor, cursor_before=cursor_before)


class Parser:
    """With a `cursor` to go on from, kinds that rest on few values are provisional."""

    def __init__(self, prepare: Prepare | None = None, cursor: Cursor | None = None) -> None:
        self._prepare, self._reviewer = prepare, None if cursor is None else Reviewer(cursor)
        self._known: dict[str, Column] = {}
        self._checked: Input | None = None

    def parse(
        self,
        piece: Piece,
        blank_before: dict[str, int] | None = None,
        excused: Mapping[str, range] = {},
    ) -> Parsed:
        layout, inference = piece.input.layout, piece.input.inference
        raw = piece.parse(layout)
        if blank_before:
            _blank_out(raw, layout, blank_before)
        converted = convert(raw, layout, inference.roles, inference.source.na_values, excused)
        if self._prepare and len(batch := converted.batch):
            converted = converted._replace(batch=replace(batch, prepared=self._prepare(batch)))
        return Parsed(layout, raw, converted)

    def blocks(self, piece: Piece, parsed: Parsed) -> Iterator[Block]:
        """Call this for each piece in order. It gives one block, unless a column changes midway."""
        parsed, firsts = self._with_kinds(piece, parsed)
        opened, start, review = piece.input, 0, Review()
        if self._reviewer:
            review = self._reviewer.review(parsed.raw, parsed.layout, opened.inference)
        if review.values:
            piece = _with_tallies(piece, parsed.raw, review)
        if review.excused and parsed.converted.problems:
            parsed = self.parse(piece, firsts, review.excused)
        for row, columns in sorted(review.changes.items()):
            yield self._block(piece, parsed).rows(start, row)
            opened.layout = replace(opened.layout, columns={**opened.layout.columns, **columns})
            self._known |= {name_key(name): column for name, column in columns.items()}
            parsed, start = self.parse(piece, firsts, review.excused), row
        yield self._block(piece, parsed).rows(start, len(parsed.raw.lines))

    def _block(self, piece: Piece, parsed: Parsed) -> Block:
        layout, raw, (batch, problems, _) = parsed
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

    def _with_kinds(self, piece: Piece, parsed: Parsed) -> tuple[Parsed, dict[str, int]]:
        """Give a kind to each column whose first value is here, and if so parse the piece again."""
        if (opened := piece.input) is not self._checked:
            self._take_known_kinds(opened)
        if parsed.layout is not opened.layout:
            parsed = self.parse(piece)
        firsts, rows = parsed.converted.untyped, {}
        if firsts or parsed.raw.types.keys() - parsed.layout.types.keys():
            opened.layout = self._with_first_values(opened, parsed.raw, firsts)
            chosen = firsts.keys() & opened.layout.columns.keys()
            parsed = self.parse(piece, rows := {name: firsts[name][0] for name in chosen})
        return parsed, rows

    def _watch(self, name: str, rests_on: int) -> None:
        if self._reviewer:
            self._reviewer.watch(name, rests_on)

    def _take_known_kinds(self, opened: Input) -> None:
        """Apply kinds that were found in other open files after this file's head had been read."""
        layout, differing = opened.layout, {}
        for name, column in layout.columns.items():
            known = self._known.get(name_key(name))
            if known and known.kind != column.kind:
                has_style = known.kind == "numeric" and layout.style != Style()
                style = layout.style._asdict() if has_style else {}
                differing[name] = known._replace(**style)
        if differing:
            opened.layout = replace(layout, columns={**layout.columns, **differing})
        self._known |= {key: c for key, c in opened.layout.by_key.items() if c.kind}
        self._checked = opened
        for name, count in layout.thin.items():
            self._watch(name, count)

    def _with_first_values(
        self, opened: Input, raw: Raw, firsts: dict[str, tuple[int, str]]
    ) -> Layout:
        layout, inference = opened.layout, opened.inference
        columns, style = dict(layout.columns), layout.style
        for name, (_, value) in firsts.items():
            if column := layout.columns.get(name) or inference.choose(name):
                column = inference.infer_column(column, Counter([value]), style, raw, name)
                columns[name] = column
                if inference.is_guessed(column, raw, name):
                    self._watch(name, 1)
                if column.kind:
                    self._known[name_key(name)] = column
                    log.info(f"Column {quoted(name)} has its first value, and is {column.kind}.")
        names = tuple(dict.fromkeys([*layout.names, *firsts]))
        if len(names) > MOST_COLUMNS:
            raise LimitError(f"{inference.file} has over {MOST_COLUMNS:,} keys, which is the most.")
        return replace(layout, names=names, columns=columns, types={**raw.types, **layout.types})
