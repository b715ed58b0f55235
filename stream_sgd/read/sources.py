"""A pipe, or the files of a path or glob, from where each was left to its end."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from stream_sgd.errors import StreamSGDError, UsageError
from stream_sgd.read import paths
from stream_sgd.read.layout import Layout
from stream_sgd.read.pieces import Feed, Piece
from stream_sgd.read.positions import Ledger, Position
from stream_sgd.read.settings import Roles, Source
from stream_sgd.read.settle import Settler
from stream_sgd.read.streams import File, Pipe, Rewritten

PAUSE_SECONDS = 0.25  # A live feed that is quiet for this long has delivered its head.
LOOK_UP_SECONDS = 0.1  # How often a wait looks whether it should stop.

log = logging.getLogger(__name__)


@dataclass
class Inputs:
    """What the reading thread knows. It runs ahead of what has been learnt and saved."""

    source: Source
    roles: Roles
    ledger: Ledger = field(default_factory=Ledger)
    layout: Layout | None = None  # That of the latest input.
    same_settings: bool = True  # Whether `layout` was settled under this `source`.
    as_new: bool = False
    may_be_absent: bool = False  # As labels may, before the first has come.
    is_ours: Callable[[Path], bool] = lambda _: False
    stop: threading.Event = field(default_factory=threading.Event)
    gaps: int = 0
    share_read: float | None = None  # Of input that has an end.
    bytes_behind: int = 0  # Of followed files, those written but not yet read.
    caught_up_at: float = 0.0  # All that was written before this time has been handed on.

    def settler(self, name: str) -> Settler:
        return Settler(name, self.source, self.roles, self.layout)

    def paths(self) -> list[Path]:
        return paths.matching(str(self.source.path), self.is_ours)

    def start_of(self, file: File) -> Position | None:
        """Where to read a file from. None if it is only the start of one that has been learnt."""
        name = str(file.path.absolute())
        known, longer = self.ledger.recognise(file.read_at)

        def is_named_as(other: Position) -> bool:
            return paths.spelt_out(other.name) == paths.spelt_out(name)

        def is_rotation_of(other: Position) -> bool:
            same_feed = paths.feed_of(other.name) == paths.feed_of(name)
            return same_feed and (self.source.follow or not is_named_as(other))

        for other in longer:
            # A first row alone may be shared by chance. A followed file can wait until it grows.
            is_sure = bool(other.rungs[1:] and file.read_at(other.rung_length(1) - 1, 1))
            if is_rotation_of(other) and (is_sure or self.source.follow):
                return None  # A copy that was taken while rows were still being written.
            if is_sure and not known and not is_named_as(other):
                log.warning(f"{file.name} starts as {other.name} does. Learning it as new rows.")
        if known and (is_named_as(known) or self.source.follow or is_rotation_of(known)):
            return replace(known, name=name)
        if not known and self.ledger.has_name(name) and not (self.source.follow or self.as_new):
            raise UsageError(
                f"{file.name} is not the file that was learnt under that name: it has been edited "
                "or replaced.\nStart over with --fresh, or learn all its rows as new with --as-new."
            )
        # A copy goes on from the original's position, but may then grow in a way of its own.
        return replace(known or Position(0, name), number=self.ledger.next_number(), name=name)

    def open_feed(self, file: File, start: Position, final: bool) -> Feed | None:
        """A feed that stands at `start`; None if the file has no table yet."""
        feed = Feed(file, self.settler(file.name), Position(start.number, start.name))
        latest = self.ledger.latest
        is_latest = latest and latest.number == start.number and self.same_settings
        if not (start.offset and is_latest and self.layout):
            file.seek(0)
            feed.fill_head()
            if not feed.open(final):
                return None
        if start.offset:
            feed.resume(start, self.layout)
        return feed

    def noted(self, piece: Piece) -> Piece:
        if piece.position:
            self.ledger.note(piece.position)
        self.layout, self.same_settings = piece.input.layout, True
        return piece

    def going(self) -> bool:
        return not self.stop.is_set()

    def will_read_on(self, position: Position) -> bool:
        """Whether the line that ends at `position` has grown, or will be watched for that."""
        for path in self.paths():
            with closing(File(path, self.source)) as file:
                if Ledger([position]).recognise(file.read_at)[0]:
                    return self.source.follow or bool(file.read_at(position.offset, 1))
        return False


def read_pipe(inputs: Inputs) -> Generator[Piece, None, None]:
    with closing(Pipe(str(inputs.source.path), inputs.source)) as pipe:
        feed = Feed(pipe, inputs.settler(pipe.name), Position(0, pipe.name))
        while not feed.input:
            while (
                not feed.fill_head()
                and not pipe.ended
                and inputs.going()
                and pipe.wait(PAUSE_SECONDS)
            ):
                pass
            if not feed.open(pipe.ended):
                if pipe.ended:
                    log.warning(f"{pipe.name} ended before any row came.")
                while not pipe.ended and inputs.going() and not pipe.wait(LOOK_UP_SECONDS):
                    pass
                if pipe.ended or not inputs.going():
                    return
        yield from feed.pieces(inputs.going)
        while not pipe.ended and inputs.going():
            began = time.monotonic()
            if pipe.wait(LOOK_UP_SECONDS):
                yield from feed.pieces(inputs.going)
            inputs.caught_up_at = began
        if not pipe.ended:
            feed.finish_line(PAUSE_SECONDS)
            yield from feed.pieces(lambda: False)
            yield from feed.cut_off()
        else:
            yield feed.last_piece(provisional=False)


def finished_files(inputs: Inputs) -> list[Path]:
    """The files of a source that ends, if none of them has been edited since it was learnt."""
    found = inputs.paths()
    if not found and not inputs.may_be_absent:
        what = "No file matches" if paths.is_glob(str(inputs.source.path)) else "There is no file"
        raise UsageError(f"{what} {inputs.source.path}. Check source.path or --source.")
    for path in found[1:]:  # Refuse an edited file before anything is learnt.
        if inputs.ledger.has_name(str(path.absolute())):
            with closing(File(path, inputs.source)) as file:
                inputs.start_of(file)
    return found


def read_files(inputs: Inputs) -> Generator[Piece, None, None]:
    found = finished_files(inputs)
    sizes = [path.stat().st_size for path in found]
    done, sum_of_sizes = 0, sum(sizes)
    for path, size in zip(found, sizes, strict=True):
        with closing(File(path, inputs.source)) as file:
            try:
                if inputs.going() and (start := inputs.start_of(file)):
                    for piece in read_file(
                        inputs, file, start, len(found) == 1 and not inputs.may_be_absent
                    ):
                        inputs.share_read = min((done + file.bytes_read) / max(sum_of_sizes, 1), 1)
                        # Only the very last line can be taken back if it grows.
                        yield inputs.noted(
                            piece if path == found[-1] else replace(piece, provisional=False)
                        )
                done += size
            except Rewritten:
                raise StreamSGDError(
                    f"{path} was rewritten while it was being read. For a live file, use --follow."
                ) from None


def read_file(inputs: Inputs, file: File, start: Position, alone: bool) -> Iterator[Piece]:
    """A file that has ended, from `start` on."""
    if file.is_parquet:
        from stream_sgd.read import parquet

        yield from takewhile(
            lambda _: inputs.going(), parquet.pieces(file, inputs.settler(file.name), start)
        )
    elif start.offset and not file.read_at(start.offset, 1):
        return
    elif feed := inputs.open_feed(file, start, final=True):
        yield from feed.pieces(inputs.going)
        if inputs.going():
            yield feed.last_piece(provisional=not file.is_finished)
    elif alone:
        raise UsageError(f"{file.name} is empty. To wait for rows to be written, use --follow.")
    else:
        log.warning(f"{file.name} is empty.")
