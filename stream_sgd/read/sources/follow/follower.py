"""Files that are still being written: through rotation, truncation, deletion and re-creation.

A file is known by its content, so each row is read once under whatever names it appears. This
module keeps the order: a feed's file is begun only when those before it are finished. A rotation
can happen between any two system calls, so the order is checked last, after the file's first rows
have been read. If the feed's files have moved since they were listed, the poll starts over.
"""

import logging
import time
from collections.abc import Container, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import filterfalse
from pathlib import Path

from stream_sgd.read.sources import paths
from stream_sgd.read.sources.files import FileSource
from stream_sgd.read.sources.follow.listing import Listing, Moved, NotYet, inode, signature
from stream_sgd.read.sources.follow.open_files import IDLE_POLL, LET_GO_SECONDS, OpenFiles
from stream_sgd.read.sources.follow.poller import Poller
from stream_sgd.read.sources.identity import Earlier
from stream_sgd.read.sources.positions import Ledger, Position
from stream_sgd.read.sources.source import Piece
from stream_sgd.read.sources.streams import CutShort, File, Rewritten

BUSY_POLL, BUSY_FOR = 0.001, 1.0  # Poll every millisecond until no row has come for a second.

log = logging.getLogger(__name__)


class Follower(FileSource):
    """A *feed* is a file's live name with the files that it has been rotated to."""

    def pieces(self) -> Generator[Piece, None, None]:
        self._pattern, self._files = str(self.settings.path), OpenFiles(self)
        self._poller = Poller(self, self._files)
        self._since = max((position.modified for position in self.ledger), default=time.time())
        self._warned: set[object] = set()
        due, last_row = self._files.due, time.monotonic()
        if not self.paths():
            log.info(f"Waiting for {self._pattern} to appear.")
        due.update(self._poller.left_behind())
        with closing(self._files):
            while self.going():
                began = time.monotonic()
                has_listed = self._list()
                for piece in self._poll():
                    last_row = time.monotonic()
                    yield piece
                if has_listed and not due:
                    self.caught_up_at = began
                is_busy = time.monotonic() - last_row < BUSY_FOR
                self.stop.wait(BUSY_POLL if is_busy else IDLE_POLL)

    def _list(self) -> bool:
        """List the files if it is time to. Returns whether they were listed."""
        try:
            changed = self._poller.changed()
        except PermissionError as error:
            self._warn_once(self._pattern, f"Cannot list {self._pattern}: {error.strerror}.")
            return False
        self._files.due.update(changed or ())
        return changed is not None

    def _poll(self) -> Iterator[Piece]:
        """The open files' new rows, and then those of each feed in which a file has changed."""
        yield from self._files.poll()
        due = self._files.due
        for live in sorted(due, key=paths.natural_order):
            due.remove(live)
            try:
                yield from self._catch_up(Listing(live))
            except (Moved, Rewritten):
                due.add(live)
                return
            except (NotYet, PermissionError) as error:
                due.add(live)
                self._warn_once(live, str(error))

    def _catch_up(self, listing: Listing) -> Iterator[Piece]:
        """Read one feed's files, oldest first.

        A rotated file that the pattern does not match is begun only if it is newer than the last.
        """
        live, previous = listing.live, self._previous(listing.live)
        since = previous.modified if previous else self._since
        is_followed, earlier = paths.is_in(live, self._pattern), None
        for path, stat in listing.files.items():
            if not self.going():
                return
            if path.is_symlink() and paths.is_in(path.parent / path.readlink(), self._pattern):
                continue  # The file has its turn under its own name.
            is_named = paths.is_in(path, self._pattern)
            is_rotated = is_followed and (paths.is_rotated(path) or live not in listing.files)
            is_archived = paths.compression_of(path) and stat.st_mtime < since - LET_GO_SECONDS
            if not (is_named or (is_rotated and not is_archived)) or self.is_ours(path):
                continue
            if is_named or earlier or stat.st_mtime > since:
                yield from self._read(path, listing, earlier)
            else:
                with suppress(NotYet):
                    yield from self._read(path, listing, only=self.ledger.positions)
            if (number := self._files.number_of(stat)) is not None:
                earlier = Earlier(path, number)
        if is_followed:
            yield from self._account_for_previous(listing)

    def _read(
        self,
        path: Path,
        listing: Listing,
        earlier: Earlier | None = None,
        only: Container[int] | None = None,
    ) -> Iterator[Piece]:
        """Read a file as far as it goes, and watch it from then on if it can grow.

        With `only`, it is skipped unless it proves to have one of those numbers in the ledger.
        """
        start = None
        if self._files.knows(listing.files[path]) or listing.is_being_compressed(path):
            return
        with ExitStack() as opened:
            file = opened.enter_context(closing(listing.open(path, self.settings)))
            before = signature(stat := file.stat())
            try:
                start = self.start_of(file, earlier)
                if start is None:  # Only the start of a file that has been read further.
                    self._files.set_unchanged(before, self._number_of(self._previous(path)))
                elif only is not None and start.number not in only:
                    return
                elif self._is_history(file, start):
                    self._files.set_unchanged(before, self._number_of(start))
                elif file.is_finished and stat.st_size:
                    if not start.offset:
                        yield from self._begin(file, start, listing, earlier)
                    yield from map(self.noted, self.read_file(file, start, alone=False))
                    self._files.set_unchanged(before, self._number_of(start))
                elif not file.is_finished and (
                    framer := self.open_framer(file, start, final=False)
                ):
                    if not start.offset:
                        yield from self._begin(file, start, listing, earlier)
                        log.info(f"Following {file.name} from its start.")
                    opened.pop_all()
                    yield from self._files.add(file, framer)
                elif time.time() - stat.st_mtime > paths.COARSEST_TICK:
                    self._files.set_unchanged(before, None)
            except CutShort as error:
                self._files.set_unchanged(before, self._number_of(start))
                if only is None:
                    self._warn_once(inode(stat), f"{path} is cut short ({error.__cause__}).")

    def _is_history(self, file: File, start: Position) -> bool:
        """Whether a file has been read, and is too unlikely to grow to be worth keeping open."""
        if file.is_finished or file.path == self._files.newest:
            return False
        return file.is_quiet_for(LET_GO_SECONDS) and not file.read_at(start.offset, 1)

    def _begin(
        self, file: File, start: Position, listing: Listing, earlier: Earlier | None
    ) -> Iterator[Piece]:
        """Raises Moved unless `file`, whose head has been read, is new and is its feed's next."""
        if earlier and file.path == listing.live and self._may_be_copy(earlier, file, listing):
            raise NotYet(f"{file.name} has just been copied, and may be about to be truncated.")
        yield from self._account_for_previous(listing, file)
        yield from self._files.finish(listing.live)
        self._check(listing, file)
        with closing(listing.open(file.path, self.settings)) as again:
            if self.start_of(again, earlier) != start:
                raise Moved  # It is a copy in progress, and was too short to recognise before.

    def _may_be_copy(self, earlier: Earlier, live: File, listing: Listing) -> bool:
        """Whether the live file has the rows of the one before, as midway in a copytruncate."""
        position = self.ledger.positions.get(earlier.number)
        if not (position and listing.could_be_copy_of_live(earlier.path)):
            return False
        was_live = not paths.is_rotated(Path(position.name))
        was_renamed = was_live and position.inode == listing.files[earlier.path].st_ino
        return not was_renamed and any(Ledger(position.cursor).recognise(live))

    def _account_for_previous(self, listing: Listing, *new: File) -> Iterator[Piece]:
        """Find a feed's latest file under another name, or report that it is gone."""
        previous = self._previous(listing.live)
        if not previous or self._files.accounts_for(previous):
            return
        elsewhere = listing.lookalikes(since=previous.modified - LET_GO_SECONDS)
        for path in filterfalse(self.is_ours, elsewhere.files):
            with suppress(NotYet):
                yield from self._read(path, elsewhere, only=[previous.number])
        self._check(listing, *new)
        if not self._files.accounts_for(previous):
            self._files.give_up(previous)
            self.gaps += 1
            log.warning(
                f"Gap: {previous.name} was read to line {previous.line:,}, and that file is gone. "
                "Any rows that came after that line cannot be learnt."
            )

    def _check(self, listing: Listing, *new: File) -> None:
        """Raises Moved if the feed has changed since it was listed, or the run is stopping."""
        if listing.live in self._files.due or not self.going():
            raise Moved
        listing.check(may_grow=[*self._files.files, *new])

    def _previous(self, live: Path) -> Position | None:
        """The position in the latest file of a feed."""
        return self.ledger.latest_of_feed(str(live))

    def _number_of(self, start: Position | None) -> int | None:
        """A file's number in the ledger; None until a row of it has been read."""
        return start.number if start and start.number in self.ledger.positions else None

    def _warn_once(self, subject: object, problem: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            log.warning(f"{problem} Waiting for that to change.")
