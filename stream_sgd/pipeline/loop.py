"""A run's loop: cut each block where something is due, step through it, and save."""

import itertools
import logging
import threading
import time
from collections.abc import Iterator
from functools import lru_cache

from stream_sgd.data.batch import Batch
from stream_sgd.data.values import label_key
from stream_sgd.errors import quoted
from stream_sgd.jit.types import Integers
from stream_sgd.pipeline.block_step import BlockStep
from stream_sgd.pipeline.store.session import Session
from stream_sgd.pipeline.suspects import FirstRows
from stream_sgd.read.block import Block
from stream_sgd.read.layout.layout import Layout
from stream_sgd.read.sources.source import advance

FIRST_TRACE, TRACES_PER_DOUBLING = 64, 2
MOST_ANNOUNCED = 20

log = logging.getLogger(__name__)


@lru_cache(maxsize=2)
def next_trace(rows: int) -> int:
    """The next count of rows at which the coefficients are noted for the report."""
    counts = (round(FIRST_TRACE * 2 ** (n / TRACES_PER_DOUBLING)) for n in itertools.count())
    return next(count for count in counts if count > rows)


class Loop:
    def __init__(self, session: Session) -> None:
        self.session, self.pipeline = session, session.pipeline
        self.lock = threading.RLock()  # Held while the state is changing.
        self.last_row_at: float | None = None
        self._shown = session.state.layout and session.state.layout.describe()
        self._announced: set[object] = set()
        self.first_rows = FirstRows()

    def take(self, block: Block) -> None:
        session = self.session
        if not block.is_labels:
            self.take_layout(block.layout)
        elif not session.has_begun:
            self.take_layout(session.state.layout)
        self.look_at(block)
        state = session.state
        before_last_line = (
            session.save() if block.piece.provisional and not block.is_labels else None
        )
        for start, end, is_checkpoint in self.cuts(state.rows.read, len(block)):
            part = block.rows(start, end)
            with self.lock:
                cursor = state.label_cursor if block.is_labels else state.cursor
                session.is_unsaved |= advance(cursor, part.cursor)
                if len(part):
                    self.step(part)
                    state.before_last_line = before_last_line
            if is_checkpoint:
                session.save()

    def look_at(self, block: Block) -> None:
        if self.session.is_new and self.first_rows.add(block).is_full:
            self.first_rows.warn()

    def step(self, batch: Batch, numbers: Integers | None = None) -> None:
        """Learn some rows, which `cuts` has cut. Hold `lock` meanwhile."""
        session, state = self.session, self.session.state
        labels = self.pipeline.labels if self.pipeline.id else None
        trace_at = next_trace(state.rows.read)
        BlockStep(state, True, session.predictions, session.reject, labels)(batch, numbers)
        if state.rows.read == trace_at:
            state.trace_coefficients()
        self.last_row_at, session.is_unsaved = time.monotonic(), True
        self._announce_classes()

    def take_layout(self, layout: Layout | None) -> None:
        session = self.session
        if not session.has_begun:
            session.begin(layout)
            in_head = layout.labels if layout and session.is_new else ()
            self._announced = set(map(label_key, [*in_head, *session.state.model.labels]))
        if layout and layout is not session.state.layout:
            session.state.layout = layout
            if (line := layout.describe()) != self._shown:
                log.info(f"Layout: {line}.")
                self._shown = line

    def cuts(self, done: int, rows: int) -> Iterator[tuple[int, int, bool]]:
        """Where to cut `rows` rows that follow `done`, and whether a checkpoint is due there."""
        every, start = self.pipeline.checkpoint.every_rows, 0
        while True:
            trace_at = next_trace(done + start)
            save_at = ((done + start) // every + 1) * every if every else trace_at + 1
            end = min(rows, trace_at - done, save_at - done)
            yield start, end, done + end == save_at
            if (start := end) == rows:
                return

    def _announce_classes(self) -> None:
        labels = self.session.state.model.labels
        if len(labels) <= MOST_ANNOUNCED or len(labels) > len(self._announced):
            new = [label for label in labels if label_key(label) not in self._announced]
            self._announced.update(map(label_key, new))
            if new:
                shown = ", ".join(map(quoted, new[:MOST_ANNOUNCED]))
                log.warning(f"New class{'es' if len(new) > 1 else ''}: {shown}.")
