"""Tables to the kernel's arrays: a matrix of numbers, and each row's marks."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_sgd import arrow
from stream_sgd.checkpoint import Tree
from stream_sgd.errors import quoted
from stream_sgd.features import MOST_NAMED_FEATURES, Features, Kind
from stream_sgd.model import kinds
from stream_sgd.model.columns import Column, Columns
from stream_sgd.model.kernel.state import MARK_FIELDS
from stream_sgd.model.kinds import Strings
from stream_sgd.model.marks import AHEAD, PADDING, Cells
from stream_sgd.model.memory import Memory
from stream_sgd.model.vocabulary import Vocabulary
from stream_sgd.values import Flags, Floats, Integers, name_key

MOST_CATEGORIES = 1 << 18
NO_VALUES = np.zeros(0)


class Encoded(NamedTuple):
    numbers: Floats
    offsets: Integers
    marks: Floats


@contextmanager
def in_column(name: object) -> Iterator[None]:
    """Name the column in a complaint about one of its values."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Column {quoted(name)}: {error}.") from None


def by_name_key(names: Iterable[object]) -> dict[str, object]:
    keys: dict[str, object] = {}
    for name in names:
        if (other := keys.setdefault(name_key(name), name)) is not name:
            raise ValueError(
                f"{quoted(other)} and {quoted(name)} name one column, as letter case and outer "
                "spaces do not count. Rename one."
            )
    return keys


def sparse_order(name: str) -> tuple[int, str]:
    """Shorter names first, which puts libsvm's indices in the order of their numbers."""
    return len(name), name


class Encoder:
    """A model's columns and vocabulary. It keeps `memory` large enough for them."""

    def __init__(self, features: Features, sparse: bool, memory: Memory) -> None:
        self.features, self.sparse, self.memory = features, sparse, memory
        most = MOST_NAMED_FEATURES if sparse else MOST_CATEGORIES
        self.vocabulary = Vocabulary(features.max_categories or most, sparse)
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

    def encode(
        self, table: arrow.Table, kinds_by_name: Mapping[str, Kind], learnt: Flags
    ) -> Encoded:
        """Encode the columns that `kinds_by_name` lists. Rows that are `learnt` may add words."""
        names = self._match(kinds_by_name, learning=bool(learnt.any()))
        rows = len(learnt)
        numbers = _matrix(table, [names.get(column.key) for column in self.columns.numeric], rows)
        fields: list[Strings] = []
        for key, name, kind in self.columns.marked:
            with in_column(name):
                column = table[names[key]] if key in names else pa.nulls(rows)
                fields += kinds.cells_of_column(kind, column)
        values = NO_VALUES
        if self.sparse:
            numeric = [name for name, kind in kinds_by_name.items() if kind == "numeric"]
            strings, values = _sparse_numbers(table, numeric, rows)
            values = np.concatenate([np.ones(sum(len(f.bounds) - 1 for f in fields)), values])
            fields.append(strings)
        cells = _join(fields, values, rows)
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
        self.vocabulary.set_fields(*columns.fields())
        self._matched: tuple[Mapping[str, Kind], dict[str, str]] | None = None

    def _match(self, kinds_by_name: Mapping[str, Kind], learning: bool) -> dict[str, str]:
        """The table's names by key, once its new columns have been added."""
        if self._matched and self._matched[0] == kinds_by_name:
            return self._matched[1]
        names = {name_key(name): name for name in kinds_by_name}
        if learning:
            known = self.columns.by_key
            self.add_columns({n: kinds_by_name[n] for key, n in names.items() if key not in known})
            self._matched = dict(kinds_by_name), names
        return names


def _matrix(table: arrow.Table, names: list[str | None], rows: int) -> Floats:
    """The named columns as numbers[row, column]; one that is None is missing."""
    if not names:
        return np.empty((rows, 0))
    if None not in names and set((chosen := table.select(names)).schema.types) == {pa.float64()}:
        return arrow.to_matrix(chosen)
    columns = []
    for name in names:
        with in_column(name):
            column = pa.nulls(rows, pa.float64()) if name is None else table[name]
            columns.append(kinds.numbers_of_column(column))
    return arrow.to_matrix(pa.RecordBatch.from_arrays(columns, [""] * len(columns)))


def _sparse_numbers(table: arrow.Table, names: list[str], rows: int) -> tuple[Strings, Floats]:
    """The names and values of the numbers that are not 0, from columns or from one of maps."""
    if len(names) == 1 and pa.types.is_map(table[names[0]].type):
        column = table[names[0]]
        spans = arrow.to_integers(column.offsets)
        entries = slice(spans[0], spans[-1])
        strings = Strings(*arrow.to_bytes(column.keys[entries]), spans - spans[0])
        return strings, arrow.to_floats(column.items[entries])
    names = sorted(names, key=sparse_order)
    matrix = _matrix(table, [*names], rows)
    row, place = np.nonzero(np.nan_to_num(matrix, posinf=np.inf))
    cells = arrow.to_bytes(arrow.from_strings(names).take(arrow.from_numpy(place)))
    return Strings(*cells, np.searchsorted(row, np.arange(rows + 1))), matrix[row, place]


def _join(fields: list[Strings], values: Floats, rows: int) -> Cells:
    bounds = np.zeros(1 + sum(len(field.bounds) - 1 for field in fields), np.int64)
    spans, cell = np.empty((len(fields), rows + 1), np.int64), 0
    for f, field in enumerate(fields):
        np.add(field.spans, cell, out=spans[f])
        np.add(field.bounds, bounds[cell], out=bounds[cell : cell + len(field.bounds)])
        cell += len(field.bounds) - 1
    text = np.concatenate([*(field.text for field in fields), np.zeros(PADDING, np.uint8)])
    return Cells(text, bounds, spans, values, np.empty(len(bounds) + AHEAD, np.uint64))
