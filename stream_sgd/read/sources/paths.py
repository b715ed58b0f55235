"""Which files a path or a glob means, and in what order."""

import glob
import os
import re
import sys
import time
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

COMPRESSIONS = {
    ".gz": "gzip",
    ".tgz": "gzip",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".xz": "xz",
    ".zip": "zip",
    ".tar": "none",
}
COARSEST_TICK = 2.0  # For this many seconds, a file may change and keep its modification time.

# What logrotate adds after a file's own extension: a count, or a date.
_ROTATED = re.compile(
    r"(?P<base>.+\.[a-z]\w*|[^.]+(?=[-.]\d{8}))"
    r"(?:\.(?P<count>[1-9]\d{0,3}|0)|[-._](?P<date>\d{4}-?\d\d-?\d\d[-_T\d]*))",
    re.IGNORECASE,
)


def compression_of(path: Path) -> str | None:
    return COMPRESSIONS.get(path.suffix.lower())


def unpacked(path: Path) -> Path:
    """A file's path before it was compressed."""
    return path.with_suffix("") if compression_of(path) else path


def live_name(path: Path) -> Path:
    """The name that a file had before it was rotated and compressed."""
    name = unpacked(path).name
    rotated = _ROTATED.fullmatch(name)
    return path.with_name(rotated["base"] if rotated else name)


def is_rotated(path: Path) -> bool:
    return _ROTATED.fullmatch(unpacked(path).name) is not None


def is_dated(path: Path) -> bool:
    rotated = _ROTATED.fullmatch(unpacked(path).name)
    return bool(rotated and rotated["date"])


def natural_order(path: Path) -> tuple[Any, ...]:
    """part-9 before part-10; feed.csv.2.gz, then feed.csv.1, then feed.csv."""
    pieces = re.split(r"(\d+)", str(live_name(path)))
    words = [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]
    rotated = _ROTATED.fullmatch(unpacked(path).name)
    age = (0, -int(rotated["count"] or 0), rotated["date"] or "") if rotated else (1, 0, "")
    return words, age, str(path)


def is_glob(pattern: str) -> bool:
    """A path that exists is never a glob, whatever its name holds."""
    return glob.escape(pattern) != pattern and not Path(pattern).exists()


def root_of(pattern: Path) -> Path:
    """The deepest folder of `pattern` that exists. Only what follows it is treated as a glob."""
    return next(folder for folder in pattern.parents if folder.is_dir())


def matching(pattern: str, is_ours: Callable[[Path], bool]) -> list[Path]:
    """The files that `pattern` names now, less the run's own."""
    if not is_glob(pattern):
        return [Path(pattern)] if Path(pattern).exists() else []
    root = root_of(Path(pattern))
    names = glob.glob(str(Path(pattern).relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    files = filter(Path.is_file, (root / name for name in names))
    return sorted((path for path in files if not is_ours(path)), key=natural_order)


def is_in(path: Path, pattern: str) -> bool:
    """Whether `pattern` would name an absolute path, if there were such a file."""
    whole = Path(pattern).absolute()
    root = root_of(whole)
    if path == whole or not path.is_relative_to(root):
        return path == whole
    rest = str(whole.relative_to(root)).replace("**/", "*")
    return fnmatchcase(str(path.relative_to(root)), rest) and fnmatchcase(path.name, whole.name)


def files_of_feed(live: Path) -> list[Path]:
    """The files that `live` has been rotated to, oldest first, and then `live` itself."""
    name, names = live.name, list[str]()
    with suppress(FileNotFoundError, NotADirectoryError):
        stat = live.parent.stat()
        is_settled = time.time() - stat.st_mtime > COARSEST_TICK
        list_names = _sorted_names if is_settled else _sorted_names.__wrapped__
        names = list_names(live.parent, stat.st_ino, stat.st_ctime_ns)
    alike = names[bisect_left(names, name) : bisect_left(names, name + chr(sys.maxunicode))]
    found = map(live.with_name, alike)
    return sorted((path for path in found if live_name(path) == live), key=natural_order)


@lru_cache(maxsize=4)
def _sorted_names(folder: Path, *_version: int) -> list[str]:
    """A glob's files are each a feed, so a large folder would be listed once for every file."""
    return sorted(os.listdir(folder))  # noqa: PTH208 (A Path for each costs ten times as much.)


@lru_cache(maxsize=1 << 16)
def canonical(name: str) -> Path:
    """A file's path, with the links and dots in its folder resolved."""
    return Path(name).parent.resolve() / Path(name).name


@lru_cache(maxsize=1 << 16)
def feed_of(name: str) -> str:
    """The feed that a file belongs to, as the canonical path of its live name."""
    return str(live_name(canonical(name)))
