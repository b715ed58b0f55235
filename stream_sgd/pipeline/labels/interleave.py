"""The order in which a source's rows and the labels of `labels.path` are taken.

Rows go first, so a label waits for all rows that were written before it. But when there is little
room left for rows to wait in, labels go first. That is decided only at fixed counts of rows, so the
size of a block changes nothing.
"""

import time
from collections.abc import Callable, Iterator

from stream_sgd.pipeline.store.state import State
from stream_sgd.read.block import Block
from stream_sgd.read.reader import TICK_SECONDS, Reader
from stream_sgd.read.sources.streams import is_pipe

TURNS = 4  # One turn takes this share of `max_pending`.
LONGEST_WAIT = 5.0  # Seconds, for labels on a pipe, or followed ones that cannot be opened.


def rows_then_labels(
    rows: Reader, labels: Reader, state: Callable[[], State], most: int
) -> Iterator[Block | None]:
    """The blocks of both. Each must have been learnt before the next is asked for."""
    turn, row_block, label_block = max(most // TURNS, 1), None, None
    are_labels_live = labels.source.settings.follow or is_pipe(str(labels.source.settings.path))
    while row_block is not None or label_block is not None or not (rows.ended and labels.ended):
        rows.wake.clear()
        # These are noted first: what was read by then is in the queues.
        rows_read_at = rows.source.caught_up_at if rows.source.settings.follow else 0.0
        labels_read_at = labels.source.caught_up_at
        if are_labels_live:
            labels_read_at = max(labels_read_at, time.monotonic() - LONGEST_WAIT)
        if label_block is None and not labels.ended:
            label_block = labels.take(0)
        if row_block is None and not rows.ended:
            row_block = rows.take(0)
        counts = state().rows
        rows_left, labels_left = (turn - n % turn for n in (counts.source_rows, counts.label_rows))

        if row_block is not None:
            wants_labels = _is_labels_turn(state(), turn, most)
            may_come = not labels.ended and labels_read_at < row_block.piece.read_at
            if wants_labels and label_block is not None:
                part, label_block = _split(label_block, labels_left)
                yield part
            elif not (wants_labels and may_come):
                part, row_block = _split(row_block, rows_left)
                yield part
            elif not rows.wake.wait(TICK_SECONDS / 10):
                yield None
        elif not rows.source.going():
            if rows.ended:
                return
            rows.wake.wait(TICK_SECONDS)
        elif label_block is not None and (rows.ended or rows_read_at > label_block.piece.read_at):
            yield label_block
            label_block = None
        elif not (rows.ended and labels.ended) and not rows.wake.wait(TICK_SECONDS / 10):
            yield None


def _is_labels_turn(state: State, turn: int, most: int) -> bool:
    counts, waiting = state.rows, state.waiting
    if counts.source_rows % turn or counts.source_rows + turn <= most:
        return False
    is_mid_turn = counts.label_rows % turn > 0
    return is_mid_turn or (len(waiting) + turn > most and waiting.labels_ahead + turn <= most)


def _split(block: Block, rows: int) -> tuple[Block, Block | None]:
    if len(block) <= rows:
        return block, None
    return block.rows(0, rows), block.rows(rows, len(block))
