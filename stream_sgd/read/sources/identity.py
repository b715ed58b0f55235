"""Whether a file that begins with the bytes of a learnt one is that file.

Small batches often begin alike by chance. So unless what they share is too long for that, there
must be another sign: the same inode, or the name that a rotation or a compression would give it.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stream_sgd.read.sources import paths
from stream_sgd.read.sources.positions import MANY_BYTES, MANY_ROWS, Position, are_many
from stream_sgd.read.sources.streams import File


class Earlier(NamedTuple):
    """The file before, in the same feed. Its position and the older ones are spoken for."""

    path: Path
    number: int


def shares_much(file: File, position: Position) -> bool:
    """Whether the rows that a file has in common with a position are too many for chance."""
    if file.is_parquet:
        return position.line >= MANY_ROWS
    start = position.first_row[0]
    rows = file.read_at(start, min(position.offset - start, MANY_BYTES))
    return len(rows) == MANY_BYTES or are_many(rows)


def is_untouched(file: File, position: Position) -> bool:
    """Whether it is the very file that was read, under whatever name."""
    stat = file.stat()
    return (stat.st_ino, stat.st_mtime) == (position.inode, position.modified)


def is_in_feed(file: File, position: Position) -> bool:
    return paths.feed_of(str(file.path.absolute())) == paths.feed_of(position.name)


def is_unclaimed(file: File, position: Position, earlier: Earlier | None) -> bool:
    if earlier and paths.unpacked(earlier.path) == paths.unpacked(file.path):
        return position.number >= earlier.number
    return not earlier or position.number > earlier.number


def has_become(file: File, position: Position, is_live: bool) -> bool:
    """Whether the names fit. `is_live` says that the position is a followed feed's latest."""
    stat = file.stat()
    was, now = (paths.canonical(name) for name in (position.name, str(file.path.absolute())))
    is_same_inode = position.inode == stat.st_ino
    if not is_in_feed(file, position):  # As feed.csv becomes feed-old.csv.
        return is_same_inode and was.parent == now.parent and now.name.startswith(was.stem)
    if paths.live_name(now) != now:
        return was == now or (
            could_be_rotation(file, position)
            and stat.st_mtime >= position.modified - paths.COARSEST_TICK
        )
    was_decompressed = was != now and paths.unpacked(was) == now
    return was_decompressed or (is_live and (is_same_inode or not position.inode))


def could_be_rotation(file: File, position: Position) -> bool:
    """Of a file in the same feed. A dated name never changes, nor one whose file is still there."""
    was = Path(position.name)
    if not paths.is_rotated(was) or paths.unpacked(was).name == paths.unpacked(file.path).name:
        return True
    with suppress(FileNotFoundError):
        if ((stat := was.stat()).st_ino, stat.st_mtime) == (position.inode, position.modified):
            return False
    return not paths.is_dated(was)
