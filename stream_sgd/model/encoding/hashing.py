"""Cells of text to keys. A token is known by a 64-bit hash of its field and its text."""

from array import array
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from stream_sgd.jit.compile import compiled, inlined
from stream_sgd.jit.intrinsics import eight_bytes, unsigned
from stream_sgd.jit.types import Bounds, Bytes, Floats, Integers, Keys
from stream_sgd.model.encoding.folding import LONGEST_WORD, fold

PADDING = 8
SPARE = 2 * LONGEST_WORD + 2 * PADDING  # Bytes after the cells' text, in which a word is folded.
MEMO = 1 << 10
AHEAD = 48  # A key's bucket is prefetched this many cells before it is needed.
TILE = 32  # Rows that are hashed field by field: few enough that their cells stay in the cache.
MIXER = np.uint64(0x9E3779B97F4A7C15)

_ALL, _HALF, _ONE = np.uint64(2**64 - 1), np.uint64(32), np.uint64(1)


class Cells(NamedTuple):
    """Some rows' text. `cells_of` says which cells a field has in a row."""

    text: Bytes  # With SPARE bytes at its end.
    bounds: Integers  # Cell c is text[bounds[c] : bounds[c + 1]].
    places: Integers  # By field: (first cell, step between rows), or (index into `spans`, 0).
    spans: Integers  # For fields with any number of cells in a row: where each row's begin.
    values: Floats  # By cell, for sparse numbers. If empty, all are 1.
    keys: Keys  # Each cell's hash. `look_ahead` needs AHEAD spare entries at the end.
    tokens: Bounds  # Each cell's token, from `look_ahead`. Empty if that is not used.


def new_memo() -> Keys:
    """For the latest words: the key of each as it is spelt, and its key once it is folded."""
    return np.zeros((MEMO, 2), np.uint64)


class RowCells:
    """Cells for one row at a time. The arrays are reused, as making one takes a microsecond."""

    def __init__(self) -> None:
        self._make(0, 0, 0)
        self._memo = new_memo()

    def _make(self, fields: int, room: int, text_room: int) -> None:
        self._fields, self._room, self._text_room, self._counts = fields, room, text_room, [-1]
        self._cells = Cells(
            np.zeros(text_room + SPARE, np.uint8),
            np.zeros(room + 1, np.int64),
            np.column_stack([np.arange(fields), np.zeros(fields, np.int64)]),
            np.zeros((fields, 2), np.int64),
            np.zeros(0),
            np.zeros(room, np.uint64),
            np.zeros(0, np.int32),
        )
        self._text = self._cells.text.data
        self._bounds = self._cells.bounds.data.cast("B").cast("q")

    def hashed(self, fields: list[list[bytes]], values: list[float], seeds: Keys) -> Cells:
        """`values` are those of the last cells; the others are 1."""
        cells = list(chain.from_iterable(fields))
        text, count = b"".join(cells), len(cells)
        if len(fields) != self._fields or count >= self._room or len(text) > self._text_room:
            self._make(len(fields), 2 * count + 1, 2 * len(text))
        self._text[: len(text)] = text
        self._bounds[1 : count + 1] = array("q", accumulate(map(len, cells)))
        if fields and (counts := list(map(len, fields))) != self._counts:
            self._counts = counts
            self._cells.spans[:] = list(pairwise(accumulate(counts, initial=0)))
        found = self._cells
        if values:
            found = found._replace(values=np.array([1.0] * (count - len(values)) + values))
        hash_cells(seeds, found, 1, self._memo)
        return found


@inlined
def cells_of(cells: Cells, f: int, i: int) -> tuple[int, int]:
    """The first of field f's cells in row i, and the one after the last."""
    first, step = cells.places[unsigned(f), 0], cells.places[unsigned(f), 1]
    if step:
        return first + i * step, first + i * step + 1
    return cells.spans[first, i], cells.spans[first, i + 1]


@inlined
def mix(key: Any) -> Any:
    """Spread a hash over all its bits. It is never 0, which marks a free place."""
    key = (key ^ (key >> _HALF)) * MIXER
    key = (key ^ (key >> _HALF)) * MIXER
    return max(key ^ (key >> _HALF), _ONE)


@inlined
def key_of_text(seed: Any, text: Bytes, at: int, stop: int) -> Any:
    """Hash some text, eight bytes at a time, starting from its field's seed."""
    key = seed + np.uint64(stop - at) * MIXER
    while stop - at > PADDING:
        key, at = mix(key ^ eight_bytes(text, (at,))), at + PADDING
    half = np.uint64(4 * (stop - at))  # Two shifts, as one of 64 bits is undefined.
    return mix(key ^ (eight_bytes(text, (at,)) & ~(_ALL << half << half)))


@compiled
def hash_cells(seeds: Keys, cells: Cells, rows: int, memo: Keys) -> None:
    """`seeds` has each field's seed, and whether it folds its words."""
    text, spare = cells.text, len(cells.text) - SPARE
    for top in range(0, rows, TILE):
        last = min(top + TILE, rows) - 1
        for f in range(len(cells.places)):
            seed, folds, step = seeds[f, 0], seeds[f, 1], max(cells.places[f, 1], 1)
            cell, stop = cells_of(cells, f, top)[0], cells_of(cells, f, last)[1]
            while cell < stop:
                start, end = cells.bounds[unsigned(cell)], cells.bounds[unsigned(cell + 1)]
                key = key_of_text(seed, text, start, end)
                if folds:
                    place = key & np.uint64(MEMO - 1)
                    if memo[place, 0] != key:
                        end, memo[place, 0] = fold(text, start, end, spare), key
                        memo[place, 1] = key_of_text(seed, text, spare, end) if end else key
                    key = memo[place, 1]
                cells.keys[unsigned(cell)] = key
                cell += step
