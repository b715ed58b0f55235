"""How far each file has been read, and how to know that file again under any name.

A file is known by its content: checksums of ever longer prefixes, and a hash of the bytes just
before the position. The first checksum reaches past the header, which a feed's files all share.
"""

import hashlib
import zlib
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from stream_sgd.read.formats.scanner import count_lines
from stream_sgd.read.sources.paths import canonical, feed_of
from stream_sgd.read.sources.source import Cursor
from stream_sgd.read.sources.streams import File

HEAD_BYTES = 16 << 20
TAIL_BYTES = 4_096
PREFIX_RATIO = 4
MANY_ROWS, MANY_BYTES = 10, 1 << 16  # Files do not share so many different ones by chance.
MANY_REPEATED = 200  # Nor so many in the same order, however few are different.
INDEXED_PREFIX = 3

_TUPLES = "prefixes", "first_row"

ReadAt = Callable[[int, int], bytes]


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def are_many(rows: bytes) -> bool:
    lines = rows.splitlines()
    return len(set(lines)) >= (MANY_ROWS if len(lines) < MANY_REPEATED else 2)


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
    inode: int = 0
    is_varied: bool = True  # Set on saving: its rows may be too many for chance.
    header_at: int = 0  # The offset of the latest header that differs from the one before it.

    @cached_property
    def tail_digest(self) -> str:
        return self.tail if isinstance(self.tail, str) else digest(self.tail)

    @property
    def cursor(self) -> Cursor:
        entry = {name: getattr(self, name) for name in self.__dataclass_fields__}
        lists = {name: list(entry[name]) for name in _TUPLES}
        if isinstance(self.tail, bytes) and self.prefixes:
            entry["is_varied"] = self.offset > TAIL_BYTES or are_many(self.tail)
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
        self.next_number = 0
        self._latest_of_feed: dict[str, Position] = {}
        self._newest_of_feed: defaultdict[str, int] = defaultdict(int)
        # Numbers by what a file that has their content would show, and the lengths in those keys.
        self._index: defaultdict[Hashable, set[int]] = defaultdict(set)
        self._lengths: set[int] = set()
        self.advance(cursor)

    def __iter__(self) -> Iterator[Position]:
        return iter(self.positions.values())

    @property
    def latest(self) -> Position | None:
        return next(reversed(self.positions.values()), None)

    def latest_of_feed(self, name: str) -> Position | None:
        position = self._latest_of_feed.get(feed_of(name))
        return position if position and self.positions[position.number] is position else None

    def is_newest_of_feed(self, position: Position) -> bool:
        """A rotated file may have been read later, but it was begun earlier."""
        return self._newest_of_feed[feed_of(position.name)] == position.number

    def advance(self, cursor: Cursor) -> None:
        for entry in (cursor[key] for key in cursor if key.startswith("file ")):
            self.positions.pop(entry["number"], None)
            tuples: dict[str, Any] = {name: tuple(entry[name]) for name in _TUPLES}
            self.positions[entry["number"]] = position = Position(**entry | tuples)
            self.next_number = max(self.next_number, position.number + 1)
            self._latest_of_feed[feed := feed_of(position.name)] = position
            self._newest_of_feed[feed] = max(self._newest_of_feed[feed], position.number)
            for key in self._keys_of(position):
                self._index[key].add(position.number)

    def has_name(self, name: str) -> bool:
        numbers = self._index.get(path := canonical(name), ())
        return any(canonical(self.positions[number].name) == path for number in numbers)

    def recognise(self, file: File) -> tuple[list[Position], list[Position]]:
        """The positions that a file has the bytes of, and those of files that it is a prefix of.

        A short one is found only in the same feed or inode.
        """
        checksum_of, stat = _prefix_checksums(file.read_at), file.stat()
        feed = feed_of(str(file.path.absolute()))
        keys: list[Hashable] = [feed, ("inode", stat.st_ino), ("size", stat.st_size)]
        for length in sorted(self._lengths):
            if (checksum := checksum_of(length)) is None:
                break
            keys += (length, checksum), (length, checksum, feed)
        alike = {number for key in keys for number in self._index.get(key, ())}
        known, longer = [], []
        for position in sorted(map(self.positions.__getitem__, alike), key=_furthest_first):
            checks = [(position.prefix_length(n), crc) for n, crc in enumerate(position.prefixes)]
            checks.append((min(position.offset, HEAD_BYTES), position.checksum))
            if any(checksum_of(length) not in (None, checksum) for length, checksum in checks):
                continue
            size = min(position.offset, TAIL_BYTES)
            tail = file.read_at(position.offset - size, size)
            if digest(tail) == position.tail_digest:
                known.append(replace(position, tail=tail))
            elif len(tail) < size and position.prefixes and checksum_of(checks[0][0]) is not None:
                longer.append(position)
        return known, longer

    def _keys_of(self, position: Position) -> Iterator[Hashable]:
        yield from (canonical(position.name), ("inode", position.inode))
        is_long = (
            position.line >= MANY_ROWS and position.is_varied
        ) or position.offset >= MANY_BYTES
        if not position.prefixes:  # Parquet, or one row with no line end.
            yield feed_of(position.name)
            if is_long:
                yield "size", position.offset
            return
        last = min(len(position.prefixes) - 1, INDEXED_PREFIX) if is_long else 0
        self._lengths |= {position.prefix_length(0), position.prefix_length(last)}
        yield position.prefix_length(0), position.prefixes[0], feed_of(position.name)
        if is_long:
            yield position.prefix_length(last), position.prefixes[last]


def _furthest_first(position: Position) -> tuple[int, int]:
    return -position.offset, position.number


def _prefix_checksums(read_at: ReadAt) -> Callable[[int], int | None]:
    """Gives the checksum of a file's first n bytes, or None if it is shorter."""
    known, lengths = {0: 0}, [0]

    def checksum_of(length: int) -> int | None:
        if length not in known:
            start = lengths[(place := bisect(lengths, length)) - 1]
            if len(data := read_at(start, length - start)) < length - start:
                return None
            known[length] = zlib.crc32(data, known[start])
            lengths.insert(place, length)
        return known[length]

    return checksum_of
