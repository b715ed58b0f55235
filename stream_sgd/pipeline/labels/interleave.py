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

TURNS = 4  # One turn takes this share of `max_pending`.
LONGEST_WAIT = 5.0  # Seconds, for followed labels that cannot be listed or opened.


def rows_then_labels(
    rows: Reader, labels: Reader, state: Callable[[], State], most: int
) -> Iterator[Block | None]:
    """The blocks of both. Each must have been learnt before the next is asked for."""
    turn, follow = max(most // TURNS, 1), rows.source.settings.follow
    row_block = label_block = None
    while row_block is not None or label_block is not None or not (rows.ended and labels.ended):
        rows.wake.clear()
        labels_read_at = max(labels.source.caught_up_at, time.monotonic() - LONGEST_WAIT) * follow
        if label_block is None and not labels.ended:
            label_block = labels.take(0)
        rows_read_at = rows.source.caught_up_at * follow
        if row_block is None and not rows.ended:
            row_block = rows.take(0)
        counts, waiting = state().rows, state().waiting
        rows_in, labels_in = counts.source_rows % turn, (counts.read - counts.source_rows) % turn
        is_crowded = len(waiting) + turn > most >= waiting.early_labels + turn
        wants_labels = not rows_in and (
            is_crowded or (labels_in and counts.source_rows + turn > most)
        )

        if row_block is not None and wants_labels and label_block is not None:
            part, label_block = _split(label_block, turn - labels_in)
            yield part
        elif row_block is not None:
            if wants_labels and not labels.ended and labels_read_at < row_block.piece.read_at:
                rows.wake.wait(TICK_SECONDS / 10)
                continue
            part, row_block = _split(row_block, turn - rows_in)
            yield part
        elif not rows.source.going():
            if rows.ended:
                return
            rows.wake.wait(TICK_SECONDS)
        elif label_block is not None and (rows.ended or rows_read_at > label_block.piece.read_at):
            yield label_block
            label_block = None
        elif not (rows.ended and labels.ended) and not rows.wake.wait(TICK_SECONDS / 10):
            yield None


def _split(block: Block, rows: int) -> tuple[Block, Block | None]:
    if len(block) <= rows:
        return block, None
    return block.rows(0, rows), block.rows(rows, len(block))
