"""Finds the feeds whose files have changed, and limits the time that is spent on listing them."""

import time
from contextlib import suppress
from pathlib import Path

from stream_sgd.read.sources import paths
from stream_sgd.read.sources.files import FileSource
from stream_sgd.read.sources.follow.open_files import OpenFiles

LISTING_SHARE = 0.002  # The largest share of the time that goes on listing files.
EAGER_LISTING_SHARE = 0.02  # The same, while their folder keeps changing.


class Poller:
    """Each feed is identified by the path of its live file."""

    def __init__(self, source: FileSource, files: OpenFiles) -> None:
        self._source, self._files, self._pattern = source, files, str(source.settings.path)
        self._listed_at = self._listing_took = 0.0
        self._folders: dict[Path, int | None] = {}  # With their times, as they were last listed.

    def left_behind(self) -> list[Path]:
        """The feeds that may have been rotated or compressed out of the pattern while stopped."""
        if not (latest := self._source.ledger.latest):
            return []
        found = Path(latest.name), *paths.matching(f"{self._pattern}*", self._source.is_ours)
        lives = (paths.live_name(path.absolute()) for path in found)
        return [live for live in lives if paths.is_in(live, self._pattern)]

    def changed(self) -> list[Path] | None:
        """The feeds in which a file that is not open has changed. None: it is too soon to list."""
        began = time.monotonic()
        share = self._listing_took / max(began - self._listed_at, 1e-9)
        if share > EAGER_LISTING_SHARE:
            return None
        if share > LISTING_SHARE and all(_modified(f) == then for f, then in self._folders.items()):
            return None
        root, newest = paths.root_of(Path(self._pattern).absolute()), self._files.newest
        folders = {f: _modified(f) for f in {root, newest.parent if newest else root}}
        changed = self._files.changed(self._source.paths())
        self._folders, self._listed_at = folders, began
        self._listing_took = time.monotonic() - began
        return list(map(paths.live_name, changed))


def _modified(folder: Path) -> int | None:
    with suppress(FileNotFoundError):
        return folder.stat().st_mtime_ns
    return None
