"""The columns that a model knows, in the order of their names, and the fields that they make."""

from collections.abc import Iterable
from itertools import product

import numpy as np

from stream_sgd.data.column import Column
from stream_sgd.data.feature_settings import FeatureSettings, matches
from stream_sgd.data.values import LONGEST_NAME, MOST_COLUMNS
from stream_sgd.errors import LimitError, quoted
from stream_sgd.model.encoding.tokens import parts_of
from stream_sgd.model.encoding.vocabulary import Field

SPARSE_NUMBERS = Field(column="", identity="", prefix="")  # Its cells are the features' names.


class Columns:
    """An immutable set of columns. A sparse model's numbers are tokens, so they are not here."""

    def __init__(self, columns: Iterable[Column], features: FeatureSettings, sparse: bool) -> None:
        self.features, self.sparse = features, sparse
        self.by_key = dict(sorted({column.key: column for column in columns}.items()))
        self.numeric = [column for column in self.by_key.values() if column.kind == "numeric"]
        self.tokenized = [column for column in self.by_key.values() if column.kind != "numeric"]
        self.numeric_keys = tuple(column.key for column in self.numeric)
        self.tokenized_keys = {column.key for column in self.tokenized}
        categorical = {c.key: c.spelling for c in self.tokenized if c.kind == "categorical"}
        exact = {key for key, spelling in categorical.items() if spelling == "exact"}
        self.categorical_keys = exact, categorical.keys() - exact  # Those that are tidied alike.
        self.has_twins = any(column.is_twin for column in self.by_key.values())
        self.fields, self.pairs = self._fields()
        self.seeds = np.array([(f.seed, f.folds) for f in self.fields], np.uint64).reshape(-1, 2)

    def plus(self, columns: Iterable[Column]) -> "Columns":
        """These columns and some more. A known one keeps its name and its `spelling`."""
        by_key = dict(self.by_key)
        for column in columns:
            name = (known := by_key.get(column.key, column)).name.strip()
            by_key[column.key] = column._replace(name=name, spelling=known.spelling)
            if len(name) > LONGEST_NAME:
                limit = f"{LONGEST_NAME:,} characters"
                raise LimitError(f"The name {quoted(name)} is over {limit}. Shorten it.")
        if len(by_key) > MOST_COLUMNS:
            raise LimitError(
                f"A model has at most {MOST_COLUMNS:,} columns. If an absent key means 0, "
                "set sparse to true."
            )
        return Columns(by_key.values(), self.features, self.sparse)

    def _fields(self) -> tuple[list[Field], list[tuple[int, int]]]:
        """The fields, those with cells first, and the pairs of them that interact."""
        fields = []
        for c in self.tokenized:
            trusted = self.features.kind_of(c.name) is not None or c.kind in ("text", "datetime")
            folds = c.kind in ("categorical", "tags") and c.spelling == "word"
            for part in parts_of(c.kind):
                fields.append(
                    Field(c.name, c.key + part, c.name + part, trusted=trusted, folds=folds)
                )
        if self.sparse:
            fields.append(SPARSE_NUMBERS)
        if not self.features.interactions:
            return fields, []
        fields += [Field(c.name, c.key, c.name, j) for j, c in enumerate(self.numeric, 1)]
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
