"""Tables to the kernel's arrays: a matrix of numbers, and each row's marks."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from stream_sgd import arrow
from stream_sgd.checkpoint import Tree
from stream_sgd.errors import quoted
from stream_sgd.features import MOST_NAMED_FEATURES, Features, Kind
from stream_sgd.model.columns import Column, Columns
from stream_sgd.model.kernel.state import MARK_FIELDS
from stream_sgd.model.keys import Cells
from stream_sgd.model.memory import Memory
from stream_sgd.model.tables import Prepared, prepare
from stream_sgd.model.vocabulary import Vocabulary
from stream_sgd.values import Flags, Floats, Integers, name_key

MOST_CATEGORIES = 1 << 18


class Encoded(NamedTuple):
    numbers: Floats
    offsets: Integers
    marks: Floats


def by_name_key(names: Iterable[object]) -> dict[str, object]:
    keys: dict[str, object] = {}
    for name in names:
        if (other := keys.setdefault(name_key(name), name)) is not name:
            raise ValueError(
                f"{quoted(other)} and {quoted(name)} name one column, as letter case and outer "
                "spaces do not count. Rename one."
            )
    return keys


class Encoder:
    """A model's columns and vocabulary. It keeps `memory` large enough for them."""

    def __init__(self, features: Features, sparse: bool, memory: Memory) -> None:
        self.features, self.sparse, self.memory = features, sparse, memory
        most = MOST_NAMED_FEATURES if sparse else MOST_CATEGORIES
        self.vocabulary = Vocabulary(features.max_categories or most, sparse)
        self._known_kinds: Mapping[str, Kind] = {}  # Of the last table that was learnt from.
        self._set_columns(Columns([], features, sparse))

    def add_columns(self, new: Mapping[str, Kind]) -> None:
        if self.sparse:
            new = {name: kind for name, kind in new.items() if kind != "numeric"}
        if not new:
            return
        columns, known = self.columns.plus(new), self.columns.by_key
        places = [j for j, column in enumerate(columns.numeric) if column.key not in known]
        if places:
            self.memory.add_numbers([place - earlier for earlier, place in enumerate(places)])
        self._set_columns(columns)

    def prepare(self, table: arrow.Table, kinds: Mapping[str, Kind], rows: int) -> Prepared:
        prepared = prepare(self.columns, table, kinds, rows)
        if len(prepared.cells.words):
            self.vocabulary.look_ahead(prepared.cells)
        return prepared

    def encode(
        self,
        table: arrow.Table,
        kinds: Mapping[str, Kind],
        learnt: Flags,
        prepared: Prepared | None = None,
    ) -> Encoded:
        """Encode the columns that `kinds` lists. Rows that are `learnt` may add them, and words."""
        if kinds != self._known_kinds and learnt.any():
            known = self.columns.by_key
            self.add_columns({n: kind for n, kind in kinds.items() if name_key(n) not in known})
            self._known_kinds = dict(kinds)
        rows = len(learnt)
        if prepared is None or prepared.columns is not self.columns:
            prepared = self.prepare(table, kinds, rows)
        _, numbers, cells = prepared
        offsets, marks = np.zeros(rows + 1, np.int64), np.empty((MARK_FIELDS, len(cells.bounds)))
        if self.vocabulary.fields:
            marks = self.find(cells, numbers, learnt, offsets, marks)
            self.memory.fit_row(int(np.diff(offsets).max(initial=0)))
            self.vocabulary.announce()
        return Encoded(numbers, offsets, marks)

    def find(
        self, cells: Cells, numbers: Floats, learnt: Flags, offsets: Integers, marks: Floats
    ) -> Floats:
        """`Vocabulary.find`, and room in the weights for the words that it adds."""
        memory, vocabulary = self.memory, self.vocabulary
        vocabulary.stand_at(memory.rows_ever, memory.first_word_slot)
        marks = vocabulary.find(cells, numbers, learnt, offsets, marks)
        memory.fit_vocabulary(vocabulary.size, 2 * vocabulary.limit)
        return marks

    def snapshot(self) -> Tree:
        columns = [[name, kind] for _, name, kind in self.columns.by_key.values()]
        return {"columns": columns, "vocabulary": self.vocabulary.snapshot()}

    def restore(self, saved: Tree) -> None:
        self.vocabulary.restore(saved["vocabulary"])
        columns = (Column(name_key(name), name, kind) for name, kind in saved["columns"])
        self._set_columns(Columns(columns, self.features, self.sparse))

    def _set_columns(self, columns: Columns) -> None:
        self.columns = columns
        self.vocabulary.set_fields(columns.fields, columns.pairs)
        self._known_kinds = {}
