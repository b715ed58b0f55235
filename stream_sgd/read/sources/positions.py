"""How far each file has been read, and how to know that file again under any name.

A file is known by its content: checksums of ever longer prefixes, and a hash of the bytes just
before the position. The first checksum reaches past the header, which a feed's files all share.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from stream_sgd.read.formats.scanner import count_lines
from stream_sgd.read.sources.paths import canonical
from stream_sgd.read.sources.source import Cursor

HEAD_BYTES = 16 << 20
TAIL_BYTES = 4_096
PREFIX_RATIO = 4

_TUPLES = "prefixes", "first_row"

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
    prefixes: tuple[int, ...] = ()  # The checksum of each `prefix_length` so far.
    tail: bytes | str = field(default=b"", repr=False)  # The last bytes; once saved, their digest.
    modified: float = 0.0
    first_row: tuple[int, int] = (HEAD_BYTES, 1)  # Its offset and length, which set the prefixes.

    @cached_property
    def tail_digest(self) -> str:
        return self.tail if isinstance(self.tail, str) else digest(self.tail)

    @property
    def cursor(self) -> Cursor:
        entry = {name: getattr(self, name) for name in self.__dataclass_fields__}
        lists = {name: list(entry[name]) for name in _TUPLES}
        return {f"file {self.number}": entry | lists | {"tail": self.tail_digest}}

    @property
    def has_a_row(self) -> bool:
        """Before its first row a file cannot be told from others with the same header."""
        start, length = self.first_row
        return self.offset - start >= max(length - 1, 1)  # The row may lack its line end.

    def prefix_length(self, prefix: int) -> int:
        return self.first_row[0] + self.first_row[1] * int(PREFIX_RATIO**prefix)

    def after(self, data: bytes) -> "Position":
        """The position once `data` has been read too."""
        assert isinstance(self.tail, bytes)
        checksum, prefixes, at = self.checksum, self.prefixes, self.offset
        end = min(at + len(data), HEAD_BYTES)
        while at < end:
            prefix = self.prefix_length(len(prefixes))
            stop = min(end, prefix) if prefix > at else end
            checksum = zlib.crc32(memoryview(data)[at - self.offset : stop - self.offset], checksum)
            prefixes, at = (*prefixes, checksum) if stop == prefix else prefixes, stop
        is_split_crlf = self.tail.endswith(b"\r") and data.startswith(b"\n")
        return replace(
            self,
            offset=self.offset + len(data),
            line=self.line + count_lines(data) - is_split_crlf,
            checksum=checksum,
            prefixes=prefixes,
            tail=(self.tail + data[-TAIL_BYTES:])[-TAIL_BYTES:],
        )


class Ledger:
    """The position of every file that has been learnt, the latest last."""

    def __init__(self, cursor: Cursor) -> None:
        self.positions: dict[int, Position] = {}
        self.advance(cursor)

    def __iter__(self) -> Iterator[Position]:
        return iter(self.positions.values())

    @property
    def latest(self) -> Position | None:
        return next(reversed(self.positions.values()), None)

    def advance(self, cursor: Cursor) -> None:
        for entry in (cursor[key] for key in cursor if key.startswith("file ")):
            self.positions.pop(entry["number"], None)
            tuples: dict[str, Any] = {name: tuple(entry[name]) for name in _TUPLES}
            self.positions[entry["number"]] = Position(**entry | tuples)

    def next_number(self) -> int:
        return max(self.positions, default=-1) + 1

    def has_name(self, name: str) -> bool:
        return any(canonical(position.name) == canonical(name) for position in self)

    def recognise(self, read_at: ReadAt) -> tuple[Position | None, list[Position]]:
        """The furthest known position in a file, and those of files that it is a prefix of."""
        checksum_of = _prefix_checksums(read_at)
        alike, longer = [], []
        for position in sorted(self, key=lambda position: position.prefix_length(0)):
            prefixes = position.prefixes
            if not prefixes or prefixes[0] == checksum_of(position.prefix_length(0)):
                alike.append(position)
        for position in sorted(alike, key=lambda position: -position.offset):
            checks = [(position.prefix_length(n), crc) for n, crc in enumerate(position.prefixes)]
            checks.append((min(position.offset, HEAD_BYTES), position.checksum))
            if any(checksum_of(length) not in (None, checksum) for length, checksum in checks):
                continue
            size = min(position.offset, TAIL_BYTES)
            tail = read_at(position.offset - size, size)
            if len(tail) < size and position.prefixes:
                longer.append(position)
            elif digest(tail) == position.tail_digest:
                return replace(position, tail=tail), longer
        return None, longer


def _prefix_checksums(read_at: ReadAt) -> Callable[[int], int | None]:
    """Gives the checksum of a file's first n bytes, or None if it is shorter."""
    known = {0: 0}

    def checksum_of(length: int) -> int | None:
        if length not in known:
            start = max(shorter for shorter in known if shorter < length)
            if len(data := read_at(start, length - start)) < length - start:
                return None
            known[length] = zlib.crc32(data, known[start])
        return known[length]

    return checksum_of
