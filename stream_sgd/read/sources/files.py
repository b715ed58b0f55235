"""The files of a path or a glob, each from where it was left to its end."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from stream_sgd.errors import StreamSGDError, UsageError
from stream_sgd.read.framing import Framer
from stream_sgd.read.sources import identity, paths
from stream_sgd.read.sources.identity import Earlier
from stream_sgd.read.sources.positions import Ledger, Position
from stream_sgd.read.sources.source import Piece, Source
from stream_sgd.read.sources.streams import File, Rewritten

log = logging.getLogger(__name__)


@dataclass
class FileSource(Source):
    """Its cursor has an entry for each file, which `positions` describes."""

    def __post_init__(self) -> None:
        self.ledger = Ledger(self.start)
        self._earlier: dict[str, Earlier] = {}  # By feed.
        self._announced: set[str] = set()

    def paths(self) -> list[Path]:
        return paths.matching(str(self.settings.path), self.is_ours)

    def start_of(self, file: File, earlier: Earlier | None = None) -> Position | None:
        """Where to read a file from. None if it is a prefix of a file that has been learnt."""
        name, inode, follow = str(file.path.absolute()), file.stat().st_ino, self.settings.follow
        matches, longer = self.ledger.recognise(file)
        known = self._same_file(file, matches, earlier)
        is_surely_known = known and identity.is_untouched(file, known)
        if not is_surely_known and self._is_partial_copy(file, longer, earlier, bool(known)):
            return None
        if not known:
            if self.ledger.has_name(name) and not (follow or self.as_new):
                raise UsageError(
                    f"{file.name} is not the file that was learnt under that name: it has been "
                    "edited or replaced.\n"
                    "Start over with --fresh, or learn all its rows as new with --as-new."
                )
            return Position(self.ledger.next_number, name, inode=inode)
        if not (follow or identity.is_in_feed(file, known)):
            # A copy starts at the original's position, with a number of its own in case it grows.
            return replace(known, number=self.ledger.next_number, name=name, inode=inode)
        is_live = paths.live_name(file.path) == file.path
        return replace(known, name=name, inode=inode if is_live else known.inode)

    def _is_partial_copy(
        self, file: File, longer: list[Position], earlier: Earlier | None, is_known: bool
    ) -> bool:
        """Whether it was copied from a feed's file while rows were still being written."""
        for other in longer:
            is_sure, is_named = identity.shares_much(file, other), _is_named(file, other)
            is_likely = (
                paths.is_rotated(file.path)
                and not is_known
                and identity.could_be_rotation(file, other)
            )
            is_copy = is_sure or (is_likely and identity.is_unclaimed(file, other, earlier))
            if (
                is_copy
                and identity.is_in_feed(file, other)
                and (self.settings.follow or not is_named)
            ):
                self._say_once(file, logging.INFO, f"was learnt, as the start of {other.name}.")
                return True
            if is_sure and not (is_known or is_named):
                self._say_once(
                    file, logging.WARNING, f"starts as {other.name} does. Learning it as new rows."
                )
        return False

    def _say_once(self, file: File, level: int, notice: str) -> None:
        if file.name not in self._announced:
            self._announced.add(file.name)
            log.log(level, f"{file.name} {notice}")

    def _same_file(
        self, file: File, matches: list[Position], earlier: Earlier | None
    ) -> Position | None:
        """Of the positions whose bytes it has, the one that is beyond doubt its own."""

        def is_own(position: Position) -> bool:
            if identity.is_untouched(file, position) or identity.shares_much(file, position):
                return True
            is_live = self.settings.follow and self.ledger.is_newest_of_feed(position)
            is_named = _is_named(file, position) and not self.settings.follow
            is_likely = is_named or identity.has_become(file, position, is_live)
            return is_likely and identity.is_unclaimed(file, position, earlier)

        modified = file.stat().st_mtime  # Renaming and compressing keep it.
        ranked = sorted(matches, key=lambda p: (-p.offset, p.modified != modified))
        known = next(filter(is_own, ranked), None)
        if known and not _is_named(file, known):
            level = logging.INFO if identity.is_in_feed(file, known) else logging.WARNING
            self._say_once(file, level, f"was learnt to line {known.line:,}, as {known.name}.")
        return known

    def start_in_turn(self, file: File) -> Position | None:
        """`start_of`, for files that are taken once each, in order."""
        feed = paths.feed_of(str(file.path.absolute()))
        earlier = self._earlier.get(feed)
        if start := self.start_of(file, None if earlier and earlier.path == file.path else earlier):
            self._earlier[feed] = Earlier(file.path, start.number)
        return start

    def open_framer(self, file: File, start: Position, final: bool) -> Framer | None:
        """A framer that stands at `start`; None if the file has no table yet."""
        framer = Framer(
            file, self.inference(file.name), Position(start.number, start.name, inode=start.inode)
        )
        latest = self.ledger.latest
        is_latest = latest and latest.number == start.number and self.same_settings
        if start.offset and is_latest and self.layout:
            framer.resume(start, self.layout)
            return framer
        if start.header_at:
            framer.resume(start)
            return framer
        file.seek(0)
        framer.fill_head()
        if not framer.open(final):
            return None
        if start.offset:
            framer.resume(start)
        return framer

    def noted(self, piece: Piece) -> Piece:
        self.ledger.advance(piece.cursor)
        self.input, self.same_settings = piece.input, True
        return piece

    def extends_last_row(self) -> bool:
        """True if the last line has grown since, or is followed and so may grow."""
        position = self.ledger.latest
        alone = Ledger(position.cursor if position else {})
        for path in self.paths() if position else ():
            with closing(File(path, self.settings)) as file:
                if position and self._same_file(file, alone.recognise(file)[0], None):
                    return self.settings.follow or bool(file.read_at(position.offset, 1))
        return False

    def finished_files(self) -> list[Path]:
        """The source's files. Raises if one has been edited since it was learnt."""
        found, pattern = self.paths(), str(self.settings.path)
        if not found and not self.roles.labels_only:  # Labels may have yet to come.
            what = "No file matches" if paths.is_glob(pattern) else "There is no file"
            raise UsageError(f"{what} {pattern}. Check source.path or --source.")
        for path in found[1:]:  # Refuse an edited file before anything is learnt.
            if self.ledger.has_name(str(path.absolute())):
                with closing(File(path, self.settings)) as file:
                    self.start_of(file)
        return found

    def pieces(self) -> Generator[Piece, None, None]:
        found = self.finished_files()
        sizes = [path.stat().st_size for path in found]
        done, total = 0, max(sum(sizes), 1)
        alone = len(found) == 1 and not self.roles.labels_only
        for path, size in zip(found, sizes, strict=True):
            with closing(File(path, self.settings)) as file:
                try:
                    start = self.start_in_turn(file) if self.going() else None
                    for piece in self.read_file(file, start, alone) if start else ():
                        self.share_read = min((done + file.bytes_read) / total, 1)
                        if path != found[-1]:  # Only the very last line is read again if it grows.
                            piece = replace(piece, provisional=False)
                        yield self.noted(piece)
                except Rewritten:
                    raise StreamSGDError(
                        f"{path} was rewritten while it was read. For a live file, use --follow."
                    ) from None
            done += size

    def read_file(self, file: File, start: Position, alone: bool) -> Iterator[Piece]:
        """A file that has ended, from `start` on."""
        if file.is_parquet:
            from stream_sgd.read.formats import parquet

            pieces = parquet.pieces(file, self.inference(file.name), start)
            yield from takewhile(lambda _: self.going(), pieces)
        elif start.offset and not file.read_at(start.offset, 1):
            return
        elif framer := self.open_framer(file, start, final=True):
            yield from framer.pieces(self.going)
            if self.going():
                yield framer.last_piece(provisional=not file.is_finished)
        elif alone:
            raise UsageError(f"{file.name} is empty. To wait for rows to be written, use --follow.")
        else:
            log.warning(f"{file.name} is empty.")


def _is_named(file: File, position: Position) -> bool:
    return paths.canonical(str(file.path.absolute())) == paths.canonical(position.name)
