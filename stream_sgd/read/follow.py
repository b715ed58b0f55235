"""Files that are still being written: through rotation, truncation, deletion and re-creation.

A file is known by its content, so each row is read once under whatever names it appears. What is
left to do here is the order: before a feed's new file, whatever it was rotated to is finished.
"""

import logging
import os
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from stream_sgd.errors import UsageError
from stream_sgd.read import paths
from stream_sgd.read.pieces import Feed, Piece
from stream_sgd.read.positions import Position
from stream_sgd.read.sources import Inputs, read_file
from stream_sgd.read.streams import CutShort, File, Rewritten

BUSY_POLL, IDLE_POLL = 0.001, 0.05  # Seconds between looks. A feed is idle after BUSY_FOR.
BUSY_FOR = 1.0
LISTING_SHARE = 0.002  # Of the time, at most, goes on listing files.
MOST_OPEN = 16
MOST_FORGOTTEN = 1_000  # Files that are remembered as unchanged, though no longer listed.
LAST_LINE_SECONDS = 5.0  # How long a rotated file's writer gets to finish its line.
LET_GO_SECONDS = 60.0  # How long a rotated or deleted file is watched for late rows.

log = logging.getLogger(__name__)

Inode = tuple[int, int]
Signature = tuple[int, int, int, int]


def signature(stat: os.stat_result) -> Signature:
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns


@dataclass
class Tail:
    file: File
    feed: Feed
    active: float


class Follower:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self._tails: dict[Inode, Tail] = {}
        self._unchanged: dict[Signature, int | None] = {}  # Closed files, and their numbers.
        self._newest: Path | None = None
        self._gone: set[int] = set()

    def pieces(self) -> Generator[Piece, None, None]:
        last_row = next_listing = time.monotonic()
        try:
            if not self.inputs.paths():
                log.info(f"Waiting for {self.inputs.source.path} to appear.")
            if (latest := self.inputs.ledger.latest) and not Path(latest.name).exists():
                live = paths.live_name(Path(latest.name))
                if (
                    fnmatch(
                        str(live), pattern := str(Path(str(self.inputs.source.path)).absolute())
                    )
                    or str(live) == pattern
                ):
                    yield from self._catch_up(latest, live)
            while self.inputs.going():
                round_began = time.monotonic()
                for piece in self._poll_tails():
                    last_row = time.monotonic()
                    yield piece
                if (began := time.monotonic()) >= next_listing:
                    changed = self._changed_paths()
                    next_listing = began + (time.monotonic() - began) / LISTING_SHARE
                    for path in changed:
                        for piece in self._visit(path):
                            last_row = time.monotonic()
                            yield piece
                    self.inputs.caught_up_at = round_began
                is_busy = time.monotonic() - last_row < BUSY_FOR
                self.inputs.stop.wait(BUSY_POLL if is_busy else IDLE_POLL)
        finally:
            for tail in self._tails.values():
                tail.file.close()

    def _changed_paths(self) -> list[Path]:
        changed, present = [], set()
        for path in self.inputs.paths():
            self._newest = path
            with suppress(FileNotFoundError):
                present.add(now := signature(path.stat()))
                if now[:2] not in self._tails and now not in self._unchanged:
                    changed.append(path)
        if len(self._unchanged) > len(present) + MOST_FORGOTTEN:
            self._unchanged = {key: n for key, n in self._unchanged.items() if key in present}
        return changed

    def _poll_tails(self) -> Iterator[Piece]:
        for inode, tail in list(self._tails.items()):
            yield from self._drain(inode)
            is_stale = time.monotonic() - tail.active > LET_GO_SECONDS and not _is_at_its_path(
                tail.file
            )
            if inode in self._tails and is_stale:
                self._gone.add(tail.feed.position.number)
                self._close(inode)

    def _drain(self, inode: Inode) -> Iterator[Piece]:
        """An open file's new rows. If it is no longer what it was, it is left to be found anew."""
        tail = self._tails[inode]
        known = self.inputs.ledger.positions.get(tail.feed.position.number)
        try:
            if known and known.offset > tail.feed.position.offset:
                raise Rewritten  # A copy has been read further.
            for piece in tail.feed.pieces(self.inputs.going):
                tail.active = time.monotonic()
                self.inputs.bytes_behind = max(tail.file.stat().st_size - tail.file.bytes_read, 0)
                yield self.inputs.noted(piece)
            if (
                tail.feed.has_half_a_line
                and self._is_left_behind(tail.file)
                and self.inputs.going()
            ):
                yield self.inputs.noted(tail.feed.last_piece(provisional=False))
        except Rewritten:
            self._tails.pop(inode).file.close()

    def _is_left_behind(self, file: File) -> bool:
        """Whether a file has long been quiet, while the feed has gone on to another."""
        is_quiet = time.time() - file.stat().st_mtime > LET_GO_SECONDS
        return is_quiet and (file.path != self._newest or not _is_at_its_path(file))

    def _close(self, inode: Inode) -> None:
        tail = self._tails.pop(inode)
        stat = tail.file.stat()
        if stat.st_size == tail.file.bytes_read and not tail.feed.has_half_a_line:
            self._unchanged[signature(stat)] = tail.feed.position.number
        tail.file.close()

    def _visit(self, path: Path) -> Iterator[Piece]:
        with self._opened([path]) as files:
            for file in files:
                start = self._start_of(file)
                if start and not start.offset and (previous := self._previous(path)):
                    yield from self._catch_up(previous, path)
                yield from self._read(file)
        while len(self._tails) > MOST_OPEN:
            self._close(min(self._tails, key=lambda inode: self._tails[inode].active))

    def _catch_up(self, previous: Position, path: Path) -> Iterator[Piece]:
        """Finish the file that `previous` is in, and those that came between it and `path`."""
        live = paths.live_name(path)
        yield from self._finish_rotated(live)
        older = [
            p
            for p in paths.rotations_of(live)
            if paths.natural_order(p) < paths.natural_order(path)
        ]
        is_past_known = False
        with self._opened(older) as files:  # All at once, as their names may shift again.
            for file in files:
                stat = file.stat()
                start = self._start_of(file) if signature(stat) not in self._unchanged else None
                is_past_known |= start is None or start.offset > 0
                if is_past_known or stat.st_mtime > previous.modified:
                    yield from self._read(file)
                    yield from self._finish_rotated(live)
        if previous.number not in self._accounted_for():
            with self._opened(_renamed_from(live, previous, self.inputs)) as files:
                for file in files:
                    if (start := self._start_of(file)) and start.number == previous.number:
                        yield from self._read(file)
        if previous.number not in self._accounted_for() and self.inputs.going():
            self._gone.add(previous.number)
            self.inputs.gaps += 1
            log.warning(
                f"Gap: {previous.name} was read to line {previous.line:,}, and that file is gone. "
                "Any rows that came after that line cannot be learnt."
            )

    def _accounted_for(self) -> set[int | None]:
        """The files that are known to have been read to their ends, or known to be lost."""
        watched = (tail.feed.position.number for tail in self._tails.values())
        return {*watched, *self._unchanged.values(), *self._gone}

    def _finish_rotated(self, live: Path) -> Iterator[Piece]:
        """Read a feed's rotated files to their ends, with time for a half-written line."""
        for inode, tail in list(self._tails.items()):
            if paths.live_name(tail.file.path.absolute()) != live.absolute():
                continue
            yield from self._drain(inode)
            is_rotated = tail.file.path.name != live.name or not _is_at_its_path(tail.file)
            while is_rotated and inode in self._tails and tail.feed.has_half_a_line:
                if self.inputs.stop.wait(IDLE_POLL):
                    return
                yield from self._drain(inode)
                if time.time() - tail.file.stat().st_mtime > LAST_LINE_SECONDS:
                    yield self.inputs.noted(tail.feed.last_piece(provisional=False))

    def _read(self, file: File) -> Iterator[Piece]:
        """Read a file as far as it goes, and watch it from then on if it can grow."""
        inputs, before = self.inputs, signature(file.stat())
        if not inputs.going() or before[:2] in self._tails or before in self._unchanged:
            return
        start = self._start_of(file)
        try:
            if start and file.is_finished:
                yield from map(inputs.noted, read_file(inputs, file, start, alone=False))
            elif start and (feed := inputs.open_feed(file, start, final=False)):
                if not start.offset:
                    if self._start_of(file) != start:
                        return  # A copy in the making, which was too short to be known just now.
                    feed.resume(feed.position)
                    log.info(f"Following {file.name} from its start.")
                self._tails[before[:2]] = Tail(file, feed, time.monotonic())
                yield from self._drain(before[:2])
                return
        except (CutShort, Rewritten):  # It is still being compressed, or has just been cut.
            return
        if start is None:  # Only the start of a file that has been read further.
            start = self._previous(file.path)
        is_known = start and start.number in inputs.ledger.positions
        self._unchanged[before] = start.number if start and is_known else None

    def _start_of(self, file: File) -> Position | None:
        with suppress(CutShort, Rewritten):
            return self.inputs.start_of(file)
        return None

    @contextmanager
    def _opened(self, wanted: list[Path]) -> Iterator[list[File]]:
        """Those of the files that are still there. The ones that become tails stay open."""
        files = []
        try:
            for path in wanted:
                try:
                    files.append(File(path, self.inputs.source))
                except UsageError:
                    if path.exists():
                        raise
            yield files
        finally:
            for file in set(files) - {tail.file for tail in self._tails.values()}:
                file.close()

    def _previous(self, path: Path) -> Position | None:
        """The position in the latest file of the feed that `path` belongs to."""
        live = paths.live_name(path.absolute())
        positions = reversed(self.inputs.ledger.positions.values())
        return next((p for p in positions if paths.live_name(Path(p.name)) == live), None)


def _is_at_its_path(file: File) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(file.path.stat(), file.stat())
    return False


def _renamed_from(live: Path, previous: Position, inputs: Inputs) -> list[Path]:
    """The files beside `live` that it could have been renamed or copied to."""
    found = []
    for path in live.parent.glob("*"):
        with suppress(FileNotFoundError):
            is_alike = path.name.startswith(live.stem) or path.suffix == live.suffix
            if is_alike and path.is_file() and path.stat().st_mtime >= previous.modified:
                found.append(path)
    return [path for path in found if not inputs.is_ours(path)]
