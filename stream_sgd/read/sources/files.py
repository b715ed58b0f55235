"""The files of a path or a glob, each from where it was left to its end."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from stream_sgd.errors import StreamSGDError, UsageError
from stream_sgd.read.framing import Framer
from stream_sgd.read.sources import paths
from stream_sgd.read.sources.positions import Ledger, Position
from stream_sgd.read.sources.source import Piece, Source
from stream_sgd.read.sources.streams import File, Rewritten

log = logging.getLogger(__name__)


class FileSource(Source):
    """Its cursor has an entry for each file, which `positions` describes."""

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.start)

    def paths(self) -> list[Path]:
        return paths.matching(str(self.settings.path), self.is_ours)

    def start_of(self, file: File) -> Position | None:
        """Where to read a file from. None if it is a prefix of a file that has been learnt."""
        name = str(file.path.absolute())
        known, longer = self.ledger.recognise(file.read_at)

        def is_named_as(other: Position) -> bool:
            return paths.canonical(other.name) == paths.canonical(name)

        def is_rotation_of(other: Position) -> bool:
            same_feed = paths.feed_of(other.name) == paths.feed_of(name)
            return same_feed and (self.settings.follow or not is_named_as(other))

        for other in longer:
            # A first row alone may be shared by chance. A followed file can wait until it grows.
            is_sure = bool(other.prefixes[1:] and file.read_at(other.prefix_length(1) - 1, 1))
            if is_rotation_of(other) and (is_sure or self.settings.follow):
                return None  # A copy that was taken while rows were still being written.
            if is_sure and not known and not is_named_as(other):
                log.warning(f"{file.name} starts as {other.name} does. Learning it as new rows.")
        if known and (is_named_as(known) or self.settings.follow or is_rotation_of(known)):
            return replace(known, name=name)
        if not known and self.ledger.has_name(name) and not (self.settings.follow or self.as_new):
            raise UsageError(
                f"{file.name} is not the file that was learnt under that name: it has been edited "
                "or replaced.\nStart over with --fresh, or learn all its rows as new with --as-new."
            )
        # A copy starts at the original's position, with a number of its own in case it grows.
        return replace(known or Position(0, name), number=self.ledger.next_number(), name=name)

    def open_framer(self, file: File, start: Position, final: bool) -> Framer | None:
        """A framer that stands at `start`; None if the file has no table yet."""
        framer = Framer(file, self.inference(file.name), Position(start.number, start.name))
        latest = self.ledger.latest
        is_latest = latest and latest.number == start.number and self.same_settings
        if start.offset and is_latest and self.layout:
            framer.resume(start, self.layout)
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
        self.layout, self.same_settings = piece.input.layout, True
        return piece

    def extends_last_row(self) -> bool:
        """True if the last line has grown since, or is followed and so may grow."""
        position = self.ledger.latest
        for path in self.paths() if position else ():
            with closing(File(path, self.settings)) as file:
                if position and Ledger(position.cursor).recognise(file.read_at)[0]:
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
                    start = self.start_of(file) if self.going() else None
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
