"""Which of a source's feeds need a look, found without spending much of the time on listing."""

import time
from contextlib import suppress
from pathlib import Path

from stream_sgd.read import paths
from stream_sgd.read.sources import Inputs
from stream_sgd.read.tails import Tails

LISTING_SHARE = 0.002  # Of the time, at most, goes on listing files;
EAGER_LISTING_SHARE = 0.02  # or this, while their folder keeps changing.


class Lookout:
    """Feeds go by their live names."""

    def __init__(self, inputs: Inputs, tails: Tails) -> None:
        self._inputs, self._tails, self._pattern = inputs, tails, str(inputs.source.path)
        self._listed_at = self._listing_took = 0.0
        self._folders: dict[Path, int | None] = {}  # With their times, as they were last listed.

    def left_behind(self) -> list[Path]:
        """The feeds that may have been rotated or compressed out of the pattern while stopped."""
        if not (latest := self._inputs.ledger.latest):
            return []
        found = Path(latest.name), *paths.matching(f"{self._pattern}*", self._inputs.is_ours)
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
        root, newest = paths.root_of(Path(self._pattern).absolute()), self._tails.newest
        folders = {
            folder: _modified(folder) for folder in {root, newest.parent if newest else root}
        }
        changed = self._tails.changed(self._inputs.paths())
        self._folders, self._listed_at = folders, began
        self._listing_took = time.monotonic() - began
        return list(map(paths.live_name, changed))


def _modified(folder: Path) -> int | None:
    with suppress(FileNotFoundError):
        return folder.stat().st_mtime_ns
    return None
