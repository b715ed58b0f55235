"""The loop: take a Block, feed the model, write."""

import logging
import math
import threading
import time
from collections.abc import Iterator

import numpy as np

from stream_sgd import arrow
from stream_sgd.errors import quoted
from stream_sgd.model.tallies import Scored
from stream_sgd.pipeline import outputs
from stream_sgd.pipeline.blocks import process
from stream_sgd.pipeline.session import Session
from stream_sgd.read.block import BadRow, Block
from stream_sgd.read.guard import find_fault, recent_bad_rows
from stream_sgd.read.layout import Layout
from stream_sgd.values import Integers, label_key

FIRST_TRACE, TRACES_PER_DOUBLING = 64, 2
MOST_ANNOUNCED = 20

log = logging.getLogger(__name__)


def next_trace(rows: int) -> int:
    """The next count of rows at which the coefficients are noted for the report."""
    step = math.floor(TRACES_PER_DOUBLING * math.log2(max(rows, 1) / FIRST_TRACE))
    counts = (
        round(FIRST_TRACE * 2 ** (n / TRACES_PER_DOUBLING))
        for n in range(max(step, 0), max(step, 0) + 3)
    )
    return next(count for count in counts if count > rows)


class Loop:
    def __init__(self, session: Session) -> None:
        self.session, self.pipeline = session, session.pipeline
        self.lock = threading.RLock()  # Held while the state is between two consistent forms.
        self.last_row_at: float | None = None
        self._shown = session.state.layout and session.state.layout.describe()
        self._announced: set[object] = set()

    def feed(self, block: Block, is_labels: bool = False) -> None:
        session = self.session
        if not is_labels:
            self.take_layout(block.layout)
        elif not session.has_begun:
            self.take_layout(session.state.layout)
        state, notes = session.state, session.state.notes
        before_last_line = None
        if block.provisional and not is_labels:
            before_last_line = session.save()
        fault = find_fault(
            block, state.rows.read, notes.recent_bad, self.pipeline.source.max_bad_rows
        )
        stop = fault.start if fault else len(block)
        for start, end, is_checkpoint in self.cuts(state.rows.read, stop):
            part = block if end - start == len(block) else block.rows(start, end)
            with self.lock:
                self._step(part, is_labels)
                if len(part):
                    notes.before_last_line = before_last_line
            if is_checkpoint:
                session.save()
        if fault:
            session.save()
            # Past the checkpoint, so that these are there to look at, and go when the run resumes.
            self.write_rejects(
                [bad for row, bad in block.bad.items() if fault.start <= row < fault.stop]
            )
            raise fault.error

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
        """Parts of so many more rows, cut where something is due, and whether a save is."""
        every, start = self.pipeline.checkpoint.every_rows, 0
        while True:
            trace_at = next_trace(done + start)
            save_at = ((done + start) // every + 1) * every if every else trace_at + 1
            end = min(rows, trace_at - done, save_at - done)
            yield start, end, done + end == save_at
            if (start := end) == rows:
                return

    def record(
        self, scored: Scored, rows: Integers, ids: arrow.Array | None, bad: list[int]
    ) -> None:
        """Write some rows' predictions."""
        if self.session.predictions and len(rows):
            lines = self.session.format.lines(self.session.state.model, rows, ids, scored, bad)
            self.session.predictions.write(lines)

    def count(self, rows: int) -> None:
        """Count rows as read, once all else about them is in the state."""
        state = self.session.state
        is_trace = rows > 0 and state.rows.read + rows == next_trace(state.rows.read)
        state.rows.read += rows
        if is_trace:
            state.trace_coefficients()
        if rows:
            self.last_row_at = time.monotonic()

    def write_rejects(self, rows: list[BadRow]) -> None:
        if rows:
            self.session.rejects.write(outputs.reject_lines(rows))

    def _step(self, block: Block, is_labels: bool) -> None:
        session, state = self.session, self.session.state
        notes, ledger = state.notes, state.label_ledger if is_labels else state.ledger
        if block.position and block.position != ledger.positions.get(block.position.number):
            ledger.note(block.position)
            session.is_unsaved = True
        if not len(block):
            return
        notes.recent_bad = recent_bad_rows(block, state.rows.read, notes.recent_bad)
        numbers = notes.source_rows + 1 + np.arange(len(block))
        if self.pipeline.id:
            block, scored, is_label = state.waiting.process(
                state.model, block, self.pipeline.labels.max_pending
            )
        else:
            scored, is_label = process(state.model, block), None
        if not is_labels:
            self._record_rows(block, scored, numbers, is_label)
            notes.source_rows += len(block)
        self.write_rejects(list(block.bad.values()))
        state.scoreboard.add(scored)
        labelled = ~np.isnan(block.targets)
        labelled[list(block.bad)] = False
        state.count_bad(block.bad.values())
        state.rows.learned += (learned := int(np.count_nonzero(labelled)))
        state.rows.unlabelled += len(block) - learned - len(block.bad)
        self.count(len(block))
        session.is_unsaved = True
        self._announce_classes()

    def _record_rows(
        self, block: Block, scored: Scored, numbers: Integers, is_label: np.ndarray | None
    ) -> None:
        if is_label is None or not is_label.any():
            self.record(scored, numbers, block.ids, list(block.bad))
        elif self.session.predictions and block.ids is not None:
            # A late label is no row to predict, so it has no line.
            rows = np.flatnonzero(~is_label)
            bad = np.flatnonzero(np.isin(rows, list(block.bad))).tolist()
            self.record(
                scored.rows(rows), numbers[rows], block.ids.take(arrow.from_numpy(rows)), bad
            )

    def _announce_classes(self) -> None:
        labels = self.session.state.model.labels
        if len(labels) <= MOST_ANNOUNCED or len(labels) > len(self._announced):
            new = [label for label in labels if label_key(label) not in self._announced]
            self._announced.update(map(label_key, new))
            if new:
                shown = ", ".join(map(quoted, new[:MOST_ANNOUNCED]))
                log.warning(f"New class{'es' if len(new) > 1 else ''}: {shown}.")
