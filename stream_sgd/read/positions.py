"""How far each file has been read, and how to know that file again under any name.

A file's identity is its content: checksums of ever longer beginnings, and a hash of the bytes just
before the position. The first checksum reaches past the header, which a feed's files all share.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from stream_sgd.read.paths import spelt_out
from stream_sgd.read.records import count_lines

HEAD_BYTES = 16 << 20
TAIL_BYTES = 4_096
RUNG_RATIO = 4

ReadAt = Callable[[int, int], bytes]


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


@dataclass(frozen=True)
class Position:
    """The end of a record in a file. For Parquet, the end of the file, and `line` counts rows."""

    number: int  # The file's place in the ledger.
    name: str
    offset: int = 0
    line: int = 0
    checksum: int = 0  # Of the bytes before `offset`, up to HEAD_BYTES.
    rungs: tuple[int, ...] = ()  # The checksums up to each `rung_length` so far.
    tail: bytes | str = field(default=b"", repr=False)  # Once saved, only their digest.
    modified: float = 0.0
    first_row: tuple[int, int] = (HEAD_BYTES, 1)  # Its offset and length, which space the rungs.

    @cached_property
    def tail_digest(self) -> str:
        return self.tail if isinstance(self.tail, str) else digest(self.tail)

    @property
    def has_a_row(self) -> bool:
        """Until then it identifies nothing, since a feed's files all start with one header."""
        start, length = self.first_row
        return self.offset - start >= max(length - 1, 1)  # The row may lack its line end.

    def rung_length(self, rung: int) -> int:
        return self.first_row[0] + self.first_row[1] * int(RUNG_RATIO**rung)

    def after(self, data: bytes) -> "Position":
        """The position once `data` has been read too."""
        assert isinstance(self.tail, bytes)
        checksum, rungs, at = self.checksum, self.rungs, self.offset
        end = min(at + len(data), HEAD_BYTES)
        while at < end:
            rung = self.rung_length(len(rungs))
            stop = min(end, rung) if rung > at else end
            checksum = zlib.crc32(memoryview(data)[at - self.offset : stop - self.offset], checksum)
            rungs, at = (*rungs, checksum) if stop == rung else rungs, stop
        is_split_crlf = self.tail.endswith(b"\r") and data.startswith(b"\n")
        return replace(
            self,
            offset=self.offset + len(data),
            line=self.line + count_lines(data) - is_split_crlf,
            checksum=checksum,
            rungs=rungs,
            tail=(self.tail + data[-TAIL_BYTES:])[-TAIL_BYTES:],
        )


class Ledger:
    """The position of every file that has been learnt, the latest last."""

    def __init__(self, positions: Iterable[Position] = ()) -> None:
        self.positions = {position.number: position for position in positions}

    def __iter__(self) -> Iterator[Position]:
        return iter(self.positions.values())

    @property
    def latest(self) -> Position | None:
        return next(reversed(self.positions.values()), None)

    def note(self, position: Position) -> None:
        self.positions.pop(position.number, None)
        self.positions[position.number] = position

    def next_number(self) -> int:
        return max(self.positions, default=-1) + 1

    def has_name(self, name: str) -> bool:
        return any(spelt_out(position.name) == spelt_out(name) for position in self)

    def recognise(self, read_at: ReadAt) -> tuple[Position | None, list[Position]]:
        """The furthest position that a file reaches, and those of files that it is the start of."""
        checksum_of = _Beginnings(read_at)
        alike = [
            position
            for position in sorted(self, key=lambda position: position.rung_length(0))
            if not position.rungs or checksum_of(position.rung_length(0)) == position.rungs[0]
        ]
        longer = []
        for position in sorted(alike, key=lambda position: -position.offset):
            checks = [(position.rung_length(n), check) for n, check in enumerate(position.rungs)]
            checks.append((min(position.offset, HEAD_BYTES), position.checksum))
            if any(checksum_of(length) not in (None, checksum) for length, checksum in checks):
                continue
            size = min(position.offset, TAIL_BYTES)
            tail = read_at(position.offset - size, size)
            if len(tail) < size and position.rungs:
                longer.append(position)
            elif digest(tail) == position.tail_digest:
                return replace(position, tail=tail), longer
        return None, longer

    def snapshot(self) -> list[list[Any]]:
        saved = (replace(position, tail=position.tail_digest) for position in self)
        return [[getattr(p, field.name) for field in fields(Position)] for p in saved]

    @classmethod
    def restore(cls, saved: list[list[Any]]) -> "Ledger":
        rows: list[list[Any]] = [[tuple(v) if isinstance(v, list) else v for v in p] for p in saved]
        return cls(Position(*values) for values in rows)


class _Beginnings:
    """The checksums of a file's beginnings, each built on the longest that is known."""

    def __init__(self, read_at: ReadAt) -> None:
        self._read_at, self._known = read_at, {0: 0}

    def __call__(self, length: int) -> int | None:
        """None if the file is shorter."""
        if length not in self._known:
            start = max(known for known in self._known if known < length)
            data = self._read_at(start, length - start)
            if len(data) < length - start:
                return None
            self._known[length] = zlib.crc32(data, self._known[start])
        return self._known[length]
