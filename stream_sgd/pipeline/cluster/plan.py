"""Rounds of shards, in the input's order. The plan depends on the files and settings alone.

A round's shards follow one another, so after it each file has one ordinary position. Rounds start
small and grow, because a merge loses little only while the shards stay near their common start.
"""

import zlib
from collections import deque
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from stream_sgd.pipeline.config.schema import Cluster
from stream_sgd.read.formats import parquet
from stream_sgd.read.layout.layout import Layout
from stream_sgd.read.sources.files import FileSource
from stream_sgd.read.sources.positions import HEAD_BYTES, TAIL_BYTES, Position
from stream_sgd.read.sources.streams import File

# The first round is one shard: this share of the input, up to this many bytes.
OPENING_SHARE, LARGEST_OPENING = 1 / 4, 8 << 20
GROWTH = 4  # A later round is at most this many times all before it, once shards are large.
LARGE_SHARD = 1 << 20


@dataclass(frozen=True)
class Segment:
    """Part of a file: bytes of a plain one, rows of Parquet, or all the rest of any other."""

    path: Path
    layout: Layout
    start: Position  # After a file's first segment in a round, only its offset or row is right.
    stop: int | None
    size: int  # In bytes.


Shard = list[Segment]


@dataclass
class Remainder:
    """What is left of one file."""

    whole: Segment
    cuts: list[tuple[int, int]] | None  # For Parquet: each row group's end, in rows and in bytes.
    head_checksum: int  # Copies of a file have the same one.


class Planner:
    def __init__(self, source: FileSource, settings: Cluster) -> None:
        self._source, self._settings = source, settings
        self._paths = deque(source.finished_files())
        self.total = sum(path.stat().st_size for path in self._paths)

    def next_round(self, bytes_done: int) -> list[Shard]:
        """The shards that follow the ledger's positions. The caller notes their ends in it."""
        count, size = self._shape(bytes_done)
        shards: list[Shard] = [[]]
        checksums: set[int] = set()
        room, number = size, self._source.ledger.next_number
        while self._paths:
            with closing(File(self._paths[0], self._source.settings)) as file:
                rest = self._remainder(file, number)
                if rest and rest.head_checksum in checksums:
                    break  # Perhaps a copy, which the ledger can tell once this round is in it.
                while rest:
                    checksums.add(rest.head_checksum)
                    number = max(number, rest.whole.start.number + 1)
                    if room <= 0:
                        if len(shards) == count:
                            return shards
                        shards.append([])
                        room = size
                    segment, rest = _cut(file, rest, room)
                    shards[-1].append(segment)
                    room -= max(segment.size, 1)
            self._paths.popleft()
        return shards if shards[0] else []

    def _shape(self, bytes_done: int) -> tuple[int, int]:
        """The count and size of a round's shards."""
        count, largest = self._settings.shards, int(self._settings.shard_megabytes * 2**20)
        if not bytes_done:
            return 1, max(min(int(self.total * OPENING_SHARE), LARGEST_OPENING, largest), 1)
        growth = GROWTH if bytes_done >= count * LARGE_SHARD else 1 / GROWTH
        left = self.total - bytes_done if self.total > bytes_done else self.total
        return count, min(int(bytes_done * growth / count), largest, left // count) + 1

    def _remainder(self, file: File, number: int) -> Remainder | None:
        source, size = self._source, file.stat().st_size
        if (start := source.start_in_turn(file)) is None:
            return None
        if start.number not in source.ledger.positions:
            start = replace(start, number=number)
        if file.is_parquet:
            start = start if start.offset else parquet.identify(file, start)
            with closing(parquet.pieces(file, source.inference(file.name), start)) as pieces:
                if (piece := next(pieces, None)) is None:
                    return None
            ends = parquet.row_group_ends(file)
            cuts = [(rows, size * done // ends[-1][1]) for rows, done in ends]
            done = max((end for rows, end in cuts if rows <= start.line), default=0)
            source.layout = piece.input.layout
            whole = Segment(file.path, source.layout, start, None, size - done)
            return Remainder(whole, cuts, start.checksum)
        if start.offset and not file.read_at(start.offset, 1):
            return None
        if (framer := source.open_framer(file, start, final=True)) is None:
            return None
        source.layout, start = framer.input.layout, framer.position
        whole = Segment(file.path, source.layout, start, None, size - start.offset * file.is_plain)
        return Remainder(whole, None, zlib.crc32(file.read_at(0, sum(start.first_row))))


def _cut(file: File, rest: Remainder, size: int) -> tuple[Segment, Remainder | None]:
    """About `size` bytes off the front. Text is cut at a line end, even if that is in quotes."""
    whole, end = rest.whole, file.stat().st_size
    if file.is_plain and size < whole.size:
        wanted = end - whole.size + size
        if rest.cuts is None:
            stop = at = file.next_line(wanted)
            start = replace(whole.start, offset=stop, tail=b"\n")
        else:
            stop, at = next(cut for cut in rest.cuts if cut[1] >= wanted)
            start = replace(whole.start, line=stop)
        if at < end:
            first = replace(whole, stop=stop, size=whole.size - (end - at))
            return first, replace(rest, whole=replace(whole, start=start, size=end - at))
    return whole, None


def advanced(position: Position, file: File, offset: int, lines: int) -> Position:
    """The position of a plain file at a later offset, without reading all that lies between."""
    line = position.line + lines
    if (in_head := min(offset, HEAD_BYTES) - position.offset) > 0:
        position = position.after(file.read_at(position.offset, in_head))
    tail = file.read_at(max(offset - TAIL_BYTES, 0), min(offset, TAIL_BYTES))
    return replace(position, offset=offset, line=line, tail=tail, modified=file.stat().st_mtime)
