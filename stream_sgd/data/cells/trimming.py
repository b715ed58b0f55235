"""Cells without their outer spaces, and without the words that mean a missing value."""

from collections.abc import Collection
from functools import cache

import numpy as np
import pyarrow.compute as pc

from stream_sgd.data import arrow
from stream_sgd.jit.compile import compiled
from stream_sgd.jit.intrinsics import unsigned
from stream_sgd.jit.types import Bounds, Bytes, Flags

LAST_LENGTH = 15  # Cells of this length or more share a row of `_suspect_starts`.

_SPACE, _DELETE = 0x20, 0x7F


def trimmed(cells: arrow.Array, missing: Collection[str], mark: str = "") -> arrow.Array:
    """Strings, trimmed, with "" for null and `mark` for each of `missing`."""
    cells, suspects = arrow.without_nulls(cells), np.empty(len(cells), np.bool_)
    if not _mark_suspects(*arrow.to_bytes(cells), _suspect_starts(tuple(missing)), suspects):
        return cells

    def trim(some: arrow.Array) -> arrow.Array:
        some = pc.utf8_trim_whitespace(some)
        return pc.if_else(pc.is_in(some, arrow.from_strings(missing)), arrow.text(mark), some)

    return arrow.apply_where(cells, suspects, trim)


@cache
def _suspect_starts(missing: tuple[str, ...]) -> Flags:
    """A table[length, first byte] of whether a cell may start with a space or be in `missing`."""
    could_be = np.ones((LAST_LENGTH + 1, 256), np.bool_)
    could_be[:, _SPACE + 1 : _DELETE + 1] = False
    for word in filter(None, map(str.encode, missing)):
        could_be[min(len(word), LAST_LENGTH), word[0]] = True
    return could_be


@compiled
def _mark_suspects(text: Bytes, bounds: Bounds, starts: Flags, suspects: Flags) -> int:
    count = 0
    for cell in range(len(suspects)):
        start, stop, suspects[cell] = bounds[cell], bounds[cell + 1], False
        if start < stop:
            length, last = min(stop - start, LAST_LENGTH), text[unsigned(stop - 1)]
            suspects[cell] = starts[unsigned(length), text[unsigned(start)]] | starts[0, last]
        count += suspects[cell]
    return count
