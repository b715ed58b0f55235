"""The files that a follower knows: open ones that may grow, and unchanged closed ones."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stream_sgd.read.framing import Framer
from stream_sgd.read.sources import paths
from stream_sgd.read.sources.files import FileSource
from stream_sgd.read.sources.follow.listing import Inode, Signature, inode, signature
from stream_sgd.read.sources.positions import Position
from stream_sgd.read.sources.source import Piece
from stream_sgd.read.sources.streams import File, Rewritten

IDLE_POLL = 0.1  # Seconds between polls of a quiet feed.
MOST_OPEN = 16
MOST_FORGOTTEN = 1_000  # Files that are remembered as unchanged, though no longer listed.
LAST_LINE_SECONDS = 5.0  # How long a rotated file's writer gets to finish its line.
LET_GO_SECONDS = 60.0  # How long a rotated or deleted file is watched for late rows.


@dataclass
class OpenFile:
    file: File
    framer: Framer
    live: Path
    active: float
    is_leaving: bool = False  # It has been seen to be both quiet and gone from its path.

    @property
    def is_at_its_path(self) -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(self.file.path.stat(), self.file.stat())
        return False

    @property
    def has_torn_line(self) -> bool:
        """Whether it has been rotated with half a line."""
        is_half = self.framer.has_half_a_line
        return is_half and (self.file.path != self.live or not self.is_at_its_path)


class OpenFiles:
    def __init__(self, source: FileSource) -> None:
        self._source = source
        self._open: dict[Inode, OpenFile] = {}
        self._unchanged: dict[Signature, int | None] = {}  # Closed files, and their numbers.
        self._closed: set[int | None] = set()  # The same numbers.
        self._gone: set[int] = set()
        self.newest: Path | None = None
        self.due: set[Path] = set()  # The feeds, by live name, whose files must be looked at anew.

    @property
    def files(self) -> list[File]:
        return [opened.file for opened in self._open.values()]

    def knows(self, stat: os.stat_result) -> bool:
        return inode(stat) in self._open or signature(stat) in self._unchanged

    def number_of(self, stat: os.stat_result) -> int | None:
        """A known file's place in the ledger, if it has one."""
        opened = self._open.get(inode(stat))
        return opened.framer.position.number if opened else self._unchanged.get(signature(stat))

    def accounts_for(self, position: Position) -> bool:
        """Whether a file is known to have been read to its end, or known to be lost."""
        watched = (opened.framer.position.number for opened in self._open.values())
        number = position.number
        return number in self._closed or number in self._gone or number in watched

    def set_unchanged(self, file: Signature, number: int | None) -> None:
        self._unchanged[file] = number
        self._closed.add(number)

    def give_up(self, position: Position) -> None:
        self._gone.add(position.number)

    def changed(self, listed: list[Path]) -> list[Path]:
        """The listed files that are not open, and are new or have changed."""
        changed, present = [], set()
        for path in listed:
            self.newest = path.absolute()
            with suppress(FileNotFoundError):
                present.add(signature(stat := path.stat()))
                if not self.knows(stat):
                    changed.append(self.newest)
        if len(self._unchanged) > len(present) + MOST_FORGOTTEN:
            self._unchanged = {key: n for key, n in self._unchanged.items() if key in present}
            self._closed = set(self._unchanged.values())
        return changed

    def add(self, file: File, framer: Framer) -> Iterator[Piece]:
        key = inode(file.stat())
        self._open[key] = OpenFile(file, framer, paths.live_name(file.path), time.monotonic())
        yield from self._drain(key)
        if len(self._open) > MOST_OPEN:
            self._close(min(self._open, key=lambda key: self._open[key].active))

    def poll(self) -> Iterator[Piece]:
        for key, opened in list(self._open.items()):
            yield from self._drain(key)
            is_idle = time.monotonic() - opened.active > LET_GO_SECONDS
            is_stale = is_idle and not opened.is_at_its_path
            if key in self._open and is_stale and opened.is_leaving:
                self.give_up(opened.framer.position)
                self._close(key)
            elif is_stale:  # It may have gone only just now.
                opened.is_leaving, opened.active = True, time.monotonic()

    def finish(self, live: Path) -> Iterator[Piece]:
        """Finish a feed's open files before its next one. Waits a while for a half line."""
        deadline = time.monotonic() + LAST_LINE_SECONDS + 2 * IDLE_POLL
        while True:
            yield from self.poll()
            own = [opened for opened in self._open.values() if opened.live == live]
            for opened in own:
                is_quiet = opened.file.is_quiet_for(LAST_LINE_SECONDS)
                if is_quiet and opened.has_torn_line and self._source.going():
                    yield self._source.noted(opened.framer.last_piece(provisional=False))
            is_done = not any(opened.has_torn_line for opened in own) or time.monotonic() > deadline
            if is_done or self._source.stop.wait(IDLE_POLL):
                return

    def close(self) -> None:
        for file in self.files:
            file.close()

    def _drain(self, key: Inode) -> Iterator[Piece]:
        """An open file's new rows. If it was rewritten, close it and list its feed again."""
        opened, source = self._open[key], self._source
        known = source.ledger.positions.get(opened.framer.position.number)
        try:
            if known and known.offset > opened.framer.position.offset:
                raise Rewritten  # A copy has been read further.
            for piece in opened.framer.pieces(source.going):
                opened.active = time.monotonic()
                source.bytes_behind = max(opened.file.stat().st_size - opened.file.bytes_read, 0)
                yield source.noted(piece)
            if opened.framer.has_half_a_line and self._is_left_behind(opened) and source.going():
                yield source.noted(opened.framer.last_piece(provisional=False))
        except Rewritten:
            self._open.pop(key).file.close()
            self.due.add(opened.live)

    def _is_left_behind(self, opened: OpenFile) -> bool:
        """Whether a file has long been quiet, while the feed has gone on to another."""
        is_quiet = opened.file.is_quiet_for(LET_GO_SECONDS)
        return is_quiet and (opened.file.path != self.newest or not opened.is_at_its_path)

    def _close(self, key: Inode) -> None:
        opened = self._open.pop(key)
        stat = opened.file.stat()
        if stat.st_size == opened.file.bytes_read and not opened.framer.has_half_a_line:
            self.set_unchanged(signature(stat), opened.framer.position.number)
        opened.file.close()
