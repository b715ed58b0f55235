"""`source.max_bad_rows`: stops the reading when too many of the latest rows are bad."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from stream_sgd.data.batch import BadRow
from stream_sgd.errors import StreamSGDError, quoted
from stream_sgd.read.block import Block

WINDOW = 1_000

log = logging.getLogger(__name__)


class TooManyBadRows(StreamSGDError):
    """`rows` are the bad rows that passed the limit and were not yielded."""

    rows: Sequence[BadRow] = ()


def within_limit(
    blocks: Iterable[Block | None], share: float, rows_before: int = 0, recent: Iterable[int] = ()
) -> Iterator[Block | None]:
    """The blocks, until bad rows pass their share of the last WINDOW rows.

    That block is cut before its first bad row in the window, and then TooManyBadRows is raised.
    To resume, give the count of `rows_before`, and in `recent` the numbers of its last bad rows.
    """
    bad_numbers = deque(recent)
    for block in blocks:
        for row in block.bad if block else ():
            bad_numbers.append(number := rows_before + row)
            while bad_numbers[0] <= number - WINDOW:
                bad_numbers.popleft()
            if block and len(bad_numbers) > share * WINDOW:
                rows = [n - rows_before for n in bad_numbers if n >= rows_before]
                yield block.rows(0, rows[0])
                count = f"{len(bad_numbers)} of the last {min(number + 1, WINDOW):,} rows are bad"
                cause = count if share else "No bad row is allowed"
                raise _too_many([block.bad[n] for n in rows], cause)
        yield block
        rows_before += len(block or ())


def warn(bad: BadRow) -> None:
    log.warning(f"Skipping {bad.file}, line {bad.line}: {bad.reason}.")


def _too_many(rows: list[BadRow], cause: str) -> TooManyBadRows:
    file, line, reason, text = rows[0]
    advice = "Mend the input or the settings"
    if reason.endswith(("is not a number", "is not a date")):
        advice = (
            "List the column under features.categorical if it holds codes or words; or put the "
            "value in source.na_values if it means missing; or mend the input"
        )
    error = TooManyBadRows(
        f"{file}, line {line}: {reason}: {quoted(text)}\n{cause}, so the run has stopped at that "
        f"line. {advice}, or raise source.max_bad_rows, and run again."
    )
    error.rows = rows
    return error
