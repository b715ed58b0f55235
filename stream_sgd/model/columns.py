"""The columns that a model knows, in the order of their names, and the fields that they make."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from stream_sgd.errors import LimitError, quoted
from stream_sgd.features import Features, Kind, matches
from stream_sgd.model.kinds import parts_of
from stream_sgd.model.vocabulary import Field
from stream_sgd.values import LONGEST_NAME, MOST_COLUMNS, name_key

SPARSE_NUMBERS = Field(column="", identity="", prefix="")  # Its cells are the features' names.


class Column(NamedTuple):
    key: str
    name: str
    kind: Kind


class Columns:
    """An unchanging set of columns. Sparse numbers are not among them: they are vocabulary."""

    def __init__(self, columns: Iterable[Column], features: Features, sparse: bool) -> None:
        self.features, self.sparse = features, sparse
        self.by_key = {column.key: column for column in sorted(columns)}
        self.numeric = [column for column in self.by_key.values() if column.kind == "numeric"]
        self.marked = [column for column in self.by_key.values() if column.kind != "numeric"]
        self.numeric_keys = tuple(column.key for column in self.numeric)
        self.marked_keys = {column.key for column in self.marked}
        self.categorical_keys = {key for key, _, kind in self.marked if kind == "categorical"}
        self.fields, self.pairs = self._fields()
        self.seeds = np.array([field.seed for field in self.fields], np.uint64)

    def plus(self, kinds: Mapping[str, Kind]) -> "Columns":
        """These columns and some new ones."""
        for name in kinds:
            if len(name) > LONGEST_NAME:
                raise LimitError(
                    f"The name {quoted(name)} is over {LONGEST_NAME:,} characters. Shorten it."
                )
        if len(self.by_key) + len(kinds) > MOST_COLUMNS:
            raise LimitError(
                f"A model has at most {MOST_COLUMNS:,} columns. If an absent key means 0, "
                "set sparse to true."
            )
        new = (Column(name_key(name), name.strip(), kind) for name, kind in kinds.items())
        return Columns([*self.by_key.values(), *new], self.features, self.sparse)

    def _fields(self) -> tuple[list[Field], list[tuple[int, int]]]:
        """The fields, those with cells first, and the pairs of them that interact."""
        fields = [
            Field(name, key + part, name + part, trusted=kind != "categorical" or declared)
            for key, name, kind in self.marked
            for declared in [self.features.kind_of(name) is not None]
            for part in parts_of(kind)
        ]
        if self.sparse:
            fields.append(SPARSE_NUMBERS)
        if not self.features.interactions:
            return fields, []
        fields += [Field(name, key, name, j) for j, (key, name, _) in enumerate(self.numeric, 1)]
        # One order for all: by name and then by part, whatever the columns' kinds.
        order = sorted(range(len(fields)), key=lambda f: fields[f].identity)
        pairs: set[tuple[int, int]] = set()
        for patterns in self.features.interactions:
            sides = [
                [rank for rank, f in enumerate(order) if matches(fields[f].column, [pattern])]
                for pattern in patterns
            ]
            pairs.update((min(pair), max(pair)) for pair in product(*sides))
        ordered = [(order[a], order[b]) for a, b in sorted(pairs)]
        return fields, [(f, g) for f, g in ordered if f != g or fields[f].number]
