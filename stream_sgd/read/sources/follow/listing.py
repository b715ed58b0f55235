"""A listing of a feed's files at one moment, and a check that it is still true."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from stream_sgd.errors import UsageError
from stream_sgd.read.settings import SourceSettings
from stream_sgd.read.sources import paths
from stream_sgd.read.sources.streams import File

WRITING_SECONDS = 5.0  # A file that changed this recently may still be being written.

Inode = tuple[int, int]
Signature = tuple[int, int, int, int]


class Moved(Exception):
    """A feed's files are no longer as they were listed."""


class NotYet(Exception):
    """A file cannot be opened now, but may well be in a moment."""


def inode(stat: os.stat_result) -> Inode:
    return stat.st_dev, stat.st_ino


def signature(stat: os.stat_result) -> Signature:
    return *inode(stat), stat.st_size, stat.st_mtime_ns


class Listing:
    """A live name and what it has been rotated to, oldest first; or else the `chosen` files."""

    def __init__(self, live: Path, chosen: Iterable[Path] | None = None) -> None:
        self.live = live
        self.files: dict[Path, os.stat_result] = {}
        for path in paths.files_of_feed(live) if chosen is None else chosen:
            with suppress(FileNotFoundError):
                if S_ISREG((stat := path.stat()).st_mode):
                    self.files[path] = stat

    def open(self, path: Path, settings: SourceSettings) -> File:
        """The file that was listed under this name, or Moved."""
        try:
            file = File(path, settings)
        except UsageError as error:
            if isinstance(error.__cause__, FileNotFoundError):
                raise Moved from None
            if isinstance(error.__cause__, PermissionError) or self._is_fresh(path):
                raise NotYet(str(error)) from None
            raise
        if not os.path.samestat(file.stat(), self.files[path]):
            file.close()
            raise Moved
        return file

    def is_being_compressed(self, path: Path) -> bool:
        """Whether a file is the compressed copy, still in the making, of another here."""
        has_original = paths.compression_of(path) and path.with_suffix("") in self.files
        return bool(has_original) and self._is_fresh(path)

    def could_be_copy_of_live(self, path: Path) -> bool:
        return not paths.compression_of(path) and self._is_fresh(path)

    def check(self, may_grow: list[File]) -> None:
        """Raises Moved if a name now means another file, or a rotated copy has grown."""
        growing = {inode(file.stat()) for file in may_grow}

        def shape(listing: Listing) -> dict[Path, tuple[int, ...]]:
            found: dict[Path, tuple[int, ...]] = {}
            for path, stat in listing.files.items():
                can_grow = inode(stat) in growing or path == self.live or paths.compression_of(path)
                found[path] = inode(stat) if can_grow else signature(stat)
            return found

        if shape(self) != shape(Listing(self.live)):
            raise Moved

    def lookalikes(self, since: float) -> "Listing":
        """The files beside the live one that it could have been renamed or copied to `since`."""
        live, beside = self.live, self.live.parent.glob("*")
        alike = (p for p in beside if p.name.startswith(live.stem) or p.suffix == live.suffix)
        found = Listing(live, alike)
        found.files = {path: stat for path, stat in found.files.items() if stat.st_mtime >= since}
        return found

    def _is_fresh(self, path: Path) -> bool:
        return time.time() - self.files[path].st_mtime < WRITING_SECONDS
