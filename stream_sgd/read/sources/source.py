"""What every source does: it yields pieces, keeps a cursor, and hears of checkpoints."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from stream_sgd.read.layout.infer import Inference
from stream_sgd.read.layout.layout import Layout, Raw
from stream_sgd.read.settings import Roles, SourceSettings

# How far a source has been read: JSON entries that only that source understands, the latest last.
Cursor: TypeAlias = dict[str, dict[str, Any]]


def advance(cursor: Cursor, changes: Cursor) -> bool:
    """Put a piece's entries into a cursor, and say whether any was new."""
    new = {key: entry for key, entry in changes.items() if cursor.get(key) != entry}
    for key, entry in new.items():
        cursor.pop(key, None)
        cursor[key] = entry
    return bool(new)


@dataclass
class Input:
    """A file or pipe that is being read. Its layout grows as columns get their first values."""

    inference: Inference
    layout: Layout
    # Set when the last piece that a reader has taken of it has had its say on `layout`.
    is_parsed: threading.Event | None = None

    def latest_layout(self) -> Layout:
        """For the next head, whose kinds must not depend on how far the parser has got."""
        if self.is_parsed:
            self.is_parsed.wait()
        return self.layout


@dataclass(frozen=True)
class Piece:
    """Whole records, which any thread can parse."""

    input: Input
    parse: Callable[[Layout], Raw]
    lines_before: int
    cursor: Cursor = field(default_factory=dict)  # The entries that reading all of it changes.
    cursor_before: Callable[[int], Cursor] = lambda _: {}  # The same for the rows before a line.
    provisional: bool = False  # Its last row has no line end, so it may yet grow.
    read_at: float = field(default_factory=time.monotonic)


@dataclass
class Source(ABC):
    """A source runs on the reading thread, ahead of what has been learnt and saved."""

    settings: SourceSettings
    roles: Roles
    start: Cursor = field(default_factory=dict)
    layout: Layout | None = None  # That of the latest input, once `inference` has been called.
    same_settings: bool = True  # Whether `layout` was inferred under these `settings`.
    as_new: bool = False
    is_ours: Callable[[Path], bool] = lambda _: False
    stop: threading.Event = field(default_factory=threading.Event)

    input: Input | None = None  # The latest, if `layout` may be behind it.

    # Its progress, which other threads read.
    gaps: int = 0  # Followed files that were lost.
    share_read: float | None = None  # From 0 to 1, if the input has an end.
    bytes_behind: int = 0  # The bytes of a followed file that are written but not yet read.
    caught_up_at: float = 0.0  # All that was written before this time has been yielded.

    @abstractmethod
    def pieces(self) -> Generator[Piece, None, None]:
        """Each piece after `start`, in order, until the input ends or `stop` is set."""

    def saved(self, cursor: Cursor) -> None:  # noqa: B027
        """A checkpoint with this cursor is on disk, so nothing before it is needed again."""

    def extends_last_row(self) -> bool:
        """Whether the provisional row that `start` ends with must be read again."""
        return False

    def going(self) -> bool:
        return not self.stop.is_set()

    def inference(self, name: str) -> Inference:
        if self.input:
            self.layout, self.input = self.input.latest_layout(), None
        return Inference(name, self.settings, self.roles, self.layout)
