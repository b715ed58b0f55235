"""Names to slots: the arrays that `marks` works in, and the names that they hold."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_sgd.checkpoint import Tree
from stream_sgd.compiled import specialised
from stream_sgd.errors import LimitError, quoted
from stream_sgd.model import marks as compiled
from stream_sgd.model.keys import Cells
from stream_sgd.model.marks import (
    FIRST_SLOT,
    LIMIT,
    NAMED,
    OVERFLOWED,
    ROOM_WANTED,
    ROWS,
    SPARSE,
    Fields,
    Store,
)
from stream_sgd.model.memory import aligned_zeros
from stream_sgd.values import Bounds, Flags, Floats, Integers, Keys

MOST_MARKS_IN_A_ROW = 1 << 22

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Field:
    """A source of marks. `identity` is hashed with each value, and `prefix` is shown before it."""

    column: str
    identity: str
    prefix: str
    number: int = 0
    trusted: bool = True

    @cached_property
    def seed(self) -> int:
        digest = hashlib.blake2b(self.identity.encode(errors="replace"), digest_size=8).digest()
        return int.from_bytes(digest)


def lengthened(array: NDArray[Any], length: int) -> NDArray[Any]:
    longer = np.zeros(max(length, len(array)), array.dtype)
    longer[: len(array)] = array
    return longer


def _empty_table(keys: int) -> tuple[Keys, Bounds]:
    """One that so many keys fill at most half of."""
    shape = 1 << (max(2 * keys - 1, 0) // compiled.BUCKET).bit_length(), compiled.BUCKET
    return aligned_zeros(*shape).view(np.uint64), np.zeros(shape, np.int32)


class Vocabulary:
    """Words are numbered as they come, up to `limit`; later ones share as many hashed numbers."""

    def __init__(self, limit: int, sparse: bool) -> None:
        self.limit = limit
        sizes = np.zeros(ROOM_WANTED + 1, np.int64)
        sizes[LIMIT], sizes[SPARSE] = limit, sparse
        no_keys = np.zeros(0, np.uint64)
        no_names = np.zeros(0, np.uint8), np.zeros(1, np.int64)
        self.store = Store(*_empty_table(0), no_keys, *no_names, no_keys, sizes)
        self._novel: dict[int, int] = {}
        self._announced: set[str | None] = set()
        self._find: Callable[..., int] | None = None
        self.fields: list[Field] = []
        self.plan = Fields(np.zeros(0, compiled.FIELD), no_names[0], np.zeros((0, 2), np.int64))
        self._longest_name, self._is_full = 0, False

    @property
    def named(self) -> int:
        return int(self.store.sizes[NAMED])

    @property
    def size(self) -> int:
        """The slots that it needs."""
        return 2 * self.limit if self.store.sizes[OVERFLOWED] else self.named

    def set_fields(self, fields: Sequence[Field], pairs: Sequence[tuple[int, int]]) -> None:
        """Say what fields the cells will have, and which pairs of them interact."""
        self._note_novelty()
        prefixes = [field.prefix.encode(errors="replace") for field in fields]
        ends = np.cumsum([0, *map(len, prefixes)])
        rows = [
            (f.seed, ends[i : i + 2], f.number, f.trusted, self._novel.get(f.seed, 0), 0)
            for i, f in enumerate(fields)
        ]
        self.fields = list(fields)
        self.plan = Fields(
            np.array(rows, compiled.FIELD),
            np.frombuffer(bytearray().join(prefixes), np.uint8),
            np.array(pairs, np.int64).reshape(-1, 2),
        )
        longest_part = max(map(len, prefixes), default=0) + compiled.LONGEST_TEXT + 2
        self._longest_name = longest_part * (2 if pairs else 1)
        if not all(field.trusted for field in fields):
            sightings = lengthened(self.store.sightings, compiled.SIGHTINGS)
            self.store = self.store._replace(sightings=sightings)

    def stand_at(self, rows: int, first_slot: int) -> None:
        """Say how many rows the model has learnt, and where its words' slots now begin."""
        self.store.sizes[ROWS], self.store.sizes[FIRST_SLOT] = rows, first_slot

    def look_ahead(self, cells: Cells) -> None:
        """Fill in the words that `cells` have so far. Any thread may call this."""
        is_full = self._is_full  # Before the store, which is then the last one.
        compiled.look_ahead(self.store, cells, is_full)

    def find(
        self,
        cells: Cells,
        numbers: Floats,
        learnt: Flags,
        offsets: Integers,
        marks: Floats,
    ) -> Floats:
        """Fill in `offsets` and `marks` from `offsets[0]` on. Returns `marks`, or a wider copy."""
        row = 0
        while True:
            arguments = self.store, self.plan, cells, numbers, learnt, row, self._longest_name
            self._find = self._find or specialised(compiled.find_marks, *arguments, offsets, marks)
            row = self._find(*arguments, offsets, marks)
            if row == len(learnt):
                self._is_full = self.named == self.limit
                return marks
            wanted = int(self.store.sizes[ROOM_WANTED])
            if wanted > MOST_MARKS_IN_A_ROW:
                raise LimitError(
                    f"One row has {wanted:,} features, and the most is {MOST_MARKS_IN_A_ROW:,}. "
                    "Drop an interaction between text columns."
                )
            if learnt[row]:
                self._make_room(wanted)
            if offsets[row] + wanted > marks.shape[1]:
                marks = np.pad(marks, ((0, 0), (0, marks.shape[1] + wanted)))

    def announce(self) -> None:
        """Say, once each, that the names have run out and that a column looks like an id."""
        if self.store.sizes[OVERFLOWED] and None not in self._announced:
            self._announced.add(None)
            log.warning(
                f"Reached the limit of {self.limit:,} named categories. Later values share hashed "
                "slots; features.max_categories raises the limit."
            )
        rows, records = self.store.sizes[ROWS], self.plan.fields
        least = max(compiled.PROBATION_FROM, compiled.PROBATION_SHARE * rows)
        for f in np.flatnonzero((records["novel"] >= least) & (records["trusted"] == 0)):
            if (column := self.fields[f].column) not in self._announced:
                self._announced.add(column)
                log.warning(
                    f"Column {quoted(column)} differs in nearly every row, like an id, so a value "
                    "is learnt only once it repeats. If it is prose, list it under features.text."
                )

    def names(self, words: Integers) -> list[list[str]]:
        """Each word's name: in one part, or two for an interaction."""
        text, bounds = self.store.names.data, self.store.name_bounds
        join, cut = bytes([compiled.JOIN]), bytes([compiled.CUT])
        spans = zip(words.tolist(), bounds[words].tolist(), bounds[words + 1].tolist(), strict=True)
        return [
            [
                part.replace(cut, b"...#%d" % word).decode(errors="ignore")
                for part in bytes(text[start:stop]).split(join)
            ]
            for word, start, stop in spans
        ]

    def take_words(self, other: "Vocabulary") -> Integers:
        """Add another's words. Returns the number here of each of its slots, or -1 for none."""
        theirs, count = other.store, other.named
        self._make_room(count, name_bytes=int(theirs.name_bounds[count]))
        numbers = np.empty(other.size, np.int64)
        compiled.copy_words(self.store, theirs, numbers[:count])
        numbers[count:] = np.arange(count, other.size)
        self.store.sizes[OVERFLOWED] |= theirs.sizes[OVERFLOWED]
        return numbers

    def novelty(self) -> dict[int, int]:
        """For each field, by seed, how many of its values were new."""
        self._note_novelty()
        return dict(self._novel)

    def set_novelty(self, counts: dict[int, int]) -> None:
        self.plan.fields["novel"] = [counts.get(field.seed, 0) for field in self.fields]

    def snapshot(self) -> Tree:
        self._note_novelty()
        store, named = self.store, self.named
        return {
            "keys": store.keys[:named],
            "names": store.names[: store.name_bounds[named]],
            "name_bounds": store.name_bounds[: named + 1],
            "sightings": store.sightings,
            "novel": sorted(self._novel.items()),
            "overflowed": int(store.sizes[OVERFLOWED]),
        }

    def restore(self, saved: Tree) -> None:
        """Take over a saved vocabulary. Call `set_fields` afterwards."""
        arrays = {
            name: saved[name].copy() for name in ("keys", "names", "name_bounds", "sightings")
        }
        self.store = self.store._replace(**arrays)
        self.store.sizes[[NAMED, OVERFLOWED]] = len(saved["keys"]), saved["overflowed"]
        self._novel, self._is_full = dict(saved["novel"]), False
        self._index()

    def _note_novelty(self) -> None:
        counts = self.plan.fields[["seed", "novel"]].tolist()
        self._novel.update((seed, novel) for seed, novel in counts if novel)

    def _make_room(self, words: int, name_bytes: int | None = None) -> None:
        store, words = self.store, min(words, self.limit - self.named)
        name_bytes = int(store.name_bounds[self.named]) + (name_bytes or words * self._longest_name)
        if name_bytes > len(store.names):
            self.store = store = store._replace(names=lengthened(store.names, 2 * name_bytes))
        if self.named + words > len(store.keys):
            room = min(2 * (self.named + words), self.limit)
            self.store = store._replace(
                keys=lengthened(store.keys, room),
                name_bounds=lengthened(store.name_bounds, room + 1),
            )
            self._index()

    def _index(self) -> None:
        table, words = _empty_table(len(self.store.keys))
        self.store = self.store._replace(table=table, words=words)
        if self.named:
            compiled.index_keys(self.store)
