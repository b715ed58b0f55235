"""`source.max_bad_rows`: when bad rows have become a fault in the input, and not stray ones."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from stream_sgd.errors import StreamSGDError, quoted
from stream_sgd.read.block import Block

WINDOW = 1_000


class Fault(NamedTuple):
    start: int  # The block's first bad row that counts toward it. Nothing from there may be learnt.
    stop: int
    error: StreamSGDError


def find_fault(
    block: Block, rows_before: int, bad_before: Iterable[int], share: float
) -> Fault | None:
    """Whether the block takes bad rows past their share. `bad_before` are recent ones' numbers."""
    recent = deque(bad_before)
    for row in block.bad:
        recent.append(number := rows_before + row)
        while recent[0] <= number - WINDOW:
            recent.popleft()
        if len(recent) > share * WINDOW:
            start = next(n for n in recent if n >= rows_before) - rows_before
            bad = block.bad[start]
            count = f"{len(recent)} of the last {min(number + 1, WINDOW):,} rows are bad"
            error = StreamSGDError(
                f"{bad.file}, line {bad.line}: {bad.reason}: {quoted(bad.text)}\n"
                f"{count if share else 'No bad row is allowed'}, so the run has stopped at that "
                "line. Mend the input or the settings, or raise source.max_bad_rows, and run again."
            )
            return Fault(start, row + 1, error)
    return None


def recent_bad_rows(block: Block, rows_before: int, bad_before: Iterable[int]) -> list[int]:
    """The numbers of the bad rows that still count once the block has been read."""
    numbers = [*bad_before, *(rows_before + row for row in block.bad)]
    return [number for number in numbers if number > rows_before + len(block) - WINDOW]


class Guard:
    """Both of the above, for a reader that starts at the first row and saves nothing."""

    def __init__(self, share: float) -> None:
        self._share, self._recent = share, list[int]()
        self.rows = 0  # In the blocks that have been checked.

    def check(self, block: Block) -> Fault | None:
        fault = find_fault(block, self.rows, self._recent, self._share)
        self._recent = recent_bad_rows(block, self.rows, self._recent)
        self.rows += len(block)
        return fault
