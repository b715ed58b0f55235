"""Files that are still being written: through rotation, truncation, deletion and re-creation.

A file is known by its content, so each row is read once under whatever names it appears. What is
left to do here is the order: a feed's file is begun only when those before it are finished. A
rotation can happen between any two system calls, so that is checked last, with the file's first
rows in hand: if the feed's files have moved since they were listed, the look starts over.
"""

import logging
import time
from collections.abc import Container, Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from stream_sgd.read import paths
from stream_sgd.read.pieces import Piece
from stream_sgd.read.positions import Position
from stream_sgd.read.rotations import Listing, Moved, Signature, renamed_from, signature
from stream_sgd.read.sources import Inputs, read_file
from stream_sgd.read.streams import CutShort, File, Rewritten
from stream_sgd.read.tails import IDLE_POLL, LET_GO_SECONDS, Tails

BUSY_POLL, BUSY_FOR = 0.001, 1.0  # Seconds between looks, until a feed has been quiet for so long.
LISTING_SHARE = 0.002  # Of the time, at most, goes on listing files.
COARSEST_TICK = 2.0  # Of file systems' clocks. Within it, a file may change and keep its time.

log = logging.getLogger(__name__)


class Follower:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self._pattern = inputs, str(inputs.source.path)
        self._tails = Tails(inputs)
        self._began = time.time()
        self._cut_short: set[Path] = set()

    def pieces(self) -> Generator[Piece, None, None]:
        inputs, due = self.inputs, self._tails.due
        if not inputs.paths():
            log.info(f"Waiting for {self._pattern} to appear.")
        if inputs.ledger.latest:  # Its feed may have no file that the pattern names just now.
            live = paths.live_name(Path(inputs.ledger.latest.name))
            due.update([live] if paths.is_in(live, self._pattern) else [])
        last_row = next_listing = time.monotonic()
        with closing(self._tails):
            while inputs.going():
                began = time.monotonic()
                if is_listing := began >= next_listing:
                    due.update(map(paths.live_name, self._tails.changed(inputs.paths())))
                    next_listing = began + (time.monotonic() - began) / LISTING_SHARE
                for piece in self._look():
                    last_row = time.monotonic()
                    yield piece
                if is_listing and not due:
                    inputs.caught_up_at = began
                is_busy = time.monotonic() - last_row < BUSY_FOR
                inputs.stop.wait(BUSY_POLL if is_busy else IDLE_POLL)

    def _look(self) -> Iterator[Piece]:
        """The open files' new rows, and then those of each feed in which a file has changed."""
        yield from self._tails.poll()
        due = self._tails.due
        for live in sorted(due, key=paths.natural_order):
            due.remove(live)
            try:
                yield from self._catch_up(Listing(live))
            except (Moved, Rewritten):
                due.add(live)
                return

    def _catch_up(self, listing: Listing) -> Iterator[Piece]:
        """Read one feed's files, oldest first.

        Rotations that the pattern does not name count only if they came after what was last read.
        """
        previous, positions = self._previous(listing.live), self.inputs.ledger.positions
        since = previous.modified if previous else self._began
        is_fed, is_past_known = paths.is_in(listing.live, self._pattern), False
        for path, stat in listing.files.items():
            if not self.inputs.going():
                return
            is_named = paths.is_in(path, self._pattern)
            is_recent = paths.is_rotated(path) and stat.st_mtime > since - LET_GO_SECONDS
            if not (is_named or (is_fed and is_recent)) or self.inputs.is_ours(path):
                continue
            if self._tails.knows(stat) or listing.is_being_compressed(path):
                is_past_known |= self._tails.number_of(stat) is not None
                continue
            is_wanted = is_named or is_past_known or stat.st_mtime > since
            yield from self._read(path, listing, None if is_wanted else positions)
            is_past_known |= self._tails.number_of(stat) is not None
        if is_fed:
            yield from self._finish_earlier(listing)

    def _read(self, path: Path, listing: Listing, only: Container[int] | None) -> Iterator[Piece]:
        """Read a file as far as it goes, and watch it from then on if it can grow.

        With `only`, it is left alone unless it has one of those numbers in the ledger.
        """
        inputs = self.inputs
        with ExitStack() as opened:
            file = opened.enter_context(closing(listing.open(path, inputs.source)))
            before = signature(stat := file.stat())
            try:
                start = inputs.start_of(file)
                if start is None:  # Only the start of a file that has been read further.
                    previous = self._previous(paths.live_name(path))
                    self._tails.pass_over(before, previous.number if previous else None)
                elif only is not None and start.number not in only:
                    return
                elif file.is_finished and stat.st_size:
                    yield from self._read_finished(file, before, start, listing)
                elif not file.is_finished and (feed := inputs.open_feed(file, start, final=False)):
                    if not start.offset:
                        yield from self._begin(file, start, listing)
                        log.info(f"Following {file.name} from its start.")
                    opened.pop_all()
                    yield from self._tails.add(file, feed)
                elif time.time() - stat.st_mtime > COARSEST_TICK:
                    self._tails.pass_over(before, None)
            except CutShort as error:
                self._tails.pass_over(before, None)
                if path not in self._cut_short:
                    self._cut_short.add(path)
                    log.warning(f"{file.name} is cut short ({error.__cause__}). Waiting for more.")

    def _read_finished(
        self, file: File, before: Signature, start: Position, listing: Listing
    ) -> Iterator[Piece]:
        inputs = self.inputs
        if not start.offset:
            yield from self._begin(file, start, listing)
        yield from map(inputs.noted, read_file(inputs, file, start, alone=False))
        has_rows = start.number in inputs.ledger.positions
        self._tails.pass_over(before, start.number if has_rows else None)

    def _begin(self, file: File, start: Position, listing: Listing) -> Iterator[Piece]:
        """Raises Moved unless `file`, whose head has been read, is new and is its feed's next."""
        yield from self._finish_earlier(listing, file)
        with closing(listing.open(file.path, self.inputs.source)) as again:
            if self.inputs.start_of(again) != start or not self.inputs.going():
                raise Moved  # It may be a copy in the making, which was too short to be known.

    def _finish_earlier(self, listing: Listing, new: File | None = None) -> Iterator[Piece]:
        """Read a feed's begun files to their ends, and report the latest if it is gone."""
        inputs, live, previous = self.inputs, listing.live, self._previous(listing.live)
        if previous and not self._tails.accounts_for(previous):
            elsewhere = Listing(live, renamed_from(live, previous.modified - LET_GO_SECONDS))
            for path, stat in elsewhere.files.items():
                if not (self._tails.knows(stat) or inputs.is_ours(path)):
                    yield from self._read(path, elsewhere, only=[previous.number])
        yield from self._tails.finish_rotated(live)
        if live in self._tails.due:
            raise Moved
        listing.check(may_grow=[*self._tails.files, *([new] if new else [])])
        if previous and not self._tails.accounts_for(previous) and inputs.going():
            self._tails.give_up(previous)
            inputs.gaps += 1
            log.warning(
                f"Gap: {previous.name} was read to line {previous.line:,}, and that file is gone. "
                "Any rows that came after that line cannot be learnt."
            )

    def _previous(self, live: Path) -> Position | None:
        """The position in the latest file of a feed."""
        positions = reversed(self.inputs.ledger.positions.values())
        return next((p for p in positions if paths.live_name(Path(p.name)) == live), None)
