"""What runs on a worker: the ordinary reader and row step, over one shard, on one thread."""

import pickle
from collections.abc import Generator, Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import numpy as np

from stream_sgd.checkpoint import Tree
from stream_sgd.model.metrics import Scoreboard
from stream_sgd.pipeline.blocks import process
from stream_sgd.pipeline.cluster.plan import Segment, Shard
from stream_sgd.read import parquet
from stream_sgd.read.block import BadRow, Block
from stream_sgd.read.guard import Guard
from stream_sgd.read.layout import Layout
from stream_sgd.read.parser import Parser
from stream_sgd.read.pieces import Feed, Piece
from stream_sgd.read.positions import Position
from stream_sgd.read.settings import Roles, Source
from stream_sgd.read.settle import Settler
from stream_sgd.read.streams import File

VERSIONED = ("stream-sgd", "numba", "numpy", "pyarrow")


@dataclass(frozen=True)
class Start:
    """What all of a round's shards begin from."""

    model: bytes
    scoreboard: Scoreboard
    source: Source
    roles: Roles


@dataclass
class Covered:
    """What one segment came to. Its lines count on from those of the segment's `start`."""

    end: Position
    layout: Layout
    bad: list[BadRow] = field(default_factory=list)


@dataclass
class Outcome:
    model: Tree
    scoreboard: Scoreboard
    segments: list[Covered]
    read: int
    learned: int
    has_fault: bool  # Too many bad rows, the last of which ended the shard.


def survey(paths: list[str]) -> tuple[dict[str, str], list[int | None]]:
    """A process's versions, and the size of each file as it sees it."""
    sizes = [Path(path).stat().st_size if Path(path).is_file() else None for path in paths]
    return {name: version(name) for name in VERSIONED}, sizes


def hold(start: Start) -> Start:
    return start


def learn_shard(start: Start, shard: Shard) -> Outcome:
    model, board = pickle.loads(start.model), deepcopy(start.scoreboard)
    segments: list[Covered] = []
    guard, parser, learned, fault = Guard(start.source.max_bad_rows), Parser(), 0, None
    for segment in shard:
        segments.append(covered := Covered(segment.start, segment.layout))
        for block in _blocks(segment, start, parser):
            if fault := guard.check(block):
                covered.bad += [bad for row, bad in block.bad.items() if row < fault.stop]
                break
            if len(block):
                board.add(process(model, block))
            learned += int(np.count_nonzero(~np.isnan(block.targets)))
            covered.end, covered.layout = block.position or covered.end, block.layout
            covered.bad += block.bad.values()
        if fault:
            break
    return Outcome(model.snapshot(), board, segments, guard.rows, learned, bool(fault))


def _blocks(segment: Segment, start: Start, parser: Parser) -> Iterator[Block]:
    with closing(File(segment.path, start.source)) as file:
        settler = Settler(file.name, start.source, start.roles, segment.layout)
        if file.is_parquet:
            pieces = parquet.pieces(file, settler, segment.start, segment.stop)
        else:
            pieces = _text_pieces(file, settler, segment)
        for piece in pieces:
            yield parser.block(piece, parser.parse(piece))


def _text_pieces(file: File, settler: Settler, segment: Segment) -> Generator[Piece, None, None]:
    """If the segment's end proves to be inside a quoted field, it goes on to a record's end."""
    feed, size, further = Feed(file, settler, segment.start), file.stat().st_size, 1
    feed.resume(segment.start, segment.layout)
    file.limit = segment.stop or file.limit
    yield from feed.pieces()
    while feed.has_half_a_line and file.limit < size:
        file.limit, further = file.next_line(file.limit + further), further + 1 + further // 8
        yield from feed.pieces()
    yield feed.last_piece(provisional=False)
