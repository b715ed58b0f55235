"""What runs on a worker: the ordinary reader and row step, over one shard, on one thread."""

import pickle
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from stream_sgd.data.batch import BadRow
from stream_sgd.errors import StreamSGDError
from stream_sgd.pipeline.block_step import BlockStep
from stream_sgd.pipeline.cluster.plan import Segment, Shard
from stream_sgd.pipeline.store.state import State
from stream_sgd.read.bad_rows import TooManyBadRows, within_limit
from stream_sgd.read.block import Block
from stream_sgd.read.formats import parquet
from stream_sgd.read.framing import Framer
from stream_sgd.read.layout.infer import Inference
from stream_sgd.read.layout.layout import Layout
from stream_sgd.read.parser import Parser
from stream_sgd.read.settings import Roles, SourceSettings
from stream_sgd.read.sources.positions import Ledger, Position
from stream_sgd.read.sources.source import Piece
from stream_sgd.read.sources.streams import File

VERSIONED = ("stream-sgd", "numba", "numpy", "pyarrow")


@dataclass(frozen=True)
class Start:
    """What all of a round's shards begin from."""

    state: bytes  # Pickled, so that each shard has a copy of its own.
    settings: SourceSettings
    roles: Roles


@dataclass
class Covered:
    """What one segment came to. Its lines count on from those of the segment's `start`."""

    end: Position
    layout: Layout
    bad: list[BadRow] = field(default_factory=list)


@dataclass
class Outcome:
    state: State
    segments: list[Covered]
    has_fault: bool = False  # Too many bad rows, the last of which ended the shard.


def survey(paths: list[str]) -> tuple[dict[str, str], list[int | None]]:
    """A process's versions, and the size of each file as it sees it."""
    sizes = [Path(path).stat().st_size if Path(path).is_file() else None for path in paths]
    return {name: version(name) for name in VERSIONED}, sizes


def hold(start: Start) -> Start:
    return start


def learn_shard(start: Start, shard: Shard) -> Outcome:
    outcome = Outcome(pickle.loads(start.state), [])
    first = shard[0].start
    outcome.state.model.begin_shard(
        zlib.crc32(f"{first.number} {first.offset} {first.line}".encode())
    )
    segments, parser = outcome.segments, Parser()

    def blocks() -> Iterator[Block]:
        for segment in shard:
            segments.append(Covered(segment.start, segment.layout))
            yield from _blocks(segment, start, parser)

    step = BlockStep(outcome.state, reject=lambda rows: segments[-1].bad.extend(rows))
    try:
        for block in within_limit(blocks(), start.settings.max_bad_rows):
            if block:
                step(block)
            if block is not None:
                segments[-1].end = Ledger(block.cursor).latest or segments[-1].end
                segments[-1].layout = block.layout
    except TooManyBadRows as error:
        segments[-1].bad += error.rows
        outcome.has_fault = True
    return outcome


def _blocks(segment: Segment, start: Start, parser: Parser) -> Iterator[Block]:
    with closing(File(segment.path, start.settings)) as file:
        inference = Inference(file.name, start.settings, start.roles, segment.layout)
        if file.is_parquet:
            pieces = parquet.pieces(file, inference, segment.start, segment.stop)
        else:
            pieces = _text_pieces(file, inference, segment)
        for piece in pieces:
            yield from parser.blocks(piece, parser.parse(piece))


def _text_pieces(
    file: File, inference: Inference, segment: Segment
) -> Generator[Piece, None, None]:
    """If the segment's end proves to be inside a quoted field, it goes on to a record's end."""
    framer, size, further = Framer(file, inference, segment.start), file.stat().st_size, 1
    framer.resume(segment.start, segment.layout)
    file.limit = segment.stop or file.limit
    yield from framer.pieces()
    while framer.has_half_a_line and file.limit < size:
        file.limit, further = file.next_line(file.limit + further), further + 1 + further // 8
        yield from framer.pieces()
    if framer.position.header_at != segment.start.header_at and segment.stop:
        raise StreamSGDError(
            f"{file.name} has another header midway, which later shards would not see. "
            "Split the file there, or learn it without --cluster."
        )
    yield framer.last_piece(provisional=False)
