"""Batches to the kernel's arrays: a matrix of numbers, and each row's sparse features."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data.batch import Batch
from stream_sgd.data.column import Column
from stream_sgd.data.feature_settings import MOST_NAMED_FEATURES, FeatureSettings
from stream_sgd.data.values import name_key
from stream_sgd.errors import StreamSGDError, quoted
from stream_sgd.jit.types import Flags, Floats, Integers
from stream_sgd.model.encoding.columns import Columns
from stream_sgd.model.encoding.from_arrow import Prepared, prepare
from stream_sgd.model.encoding.hashing import Cells
from stream_sgd.model.encoding.vocabulary import Vocabulary
from stream_sgd.model.kernel.arrays import ENTRY_FIELDS, Encoded
from stream_sgd.model.parameters import Parameters

MOST_CATEGORIES = 1 << 18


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
    """A model's columns and vocabulary. It keeps `parameters` large enough for them."""

    def __init__(self, features: FeatureSettings, sparse: bool, parameters: Parameters) -> None:
        self.features, self.sparse, self.parameters = features, sparse, parameters
        most = MOST_NAMED_FEATURES if sparse else MOST_CATEGORIES
        self.vocabulary = Vocabulary(features.max_categories or most, sparse)
        self._last_columns: Mapping[str, Column] = {}  # Of the last batch that was learnt from.
        self._set_columns(Columns([], features, sparse))

    def add_columns(self, given: Iterable[Column]) -> None:
        """Add those that are new, and note how the known ones are now read."""
        known = self.columns.by_key
        changed = [
            column
            for column in given
            if (before := known.get(column.key)) or not (self.sparse and column.kind == "numeric")
            if not before or (before.kind == column.kind and before[1:] != column[1:])
        ]
        if not changed:
            return
        columns = self.columns.plus(changed)
        self.parameters.add_numbers(self.columns.numeric_keys, columns.numeric_keys)
        self._set_columns(columns)

    def prepare(self, batch: Batch) -> Prepared:
        prepared = prepare(self.columns, batch)
        if len(prepared.cells.tokens):
            self.vocabulary.look_ahead(prepared.cells)
        return prepared

    def encode(self, batch: Batch, learnt: Flags) -> Encoded:
        """Rows that are `learnt` may add columns and tokens."""
        if batch.columns != self._last_columns and learnt.any():
            self.add_columns(batch.columns.values())
            self._last_columns = dict(batch.columns)
        rows, prepared = len(batch), batch.prepared
        if prepared is None or prepared.columns is not self.columns:
            prepared = self.prepare(batch)
        _, numbers, cells = prepared
        offsets, sparse = np.zeros(rows + 1, np.int64), np.empty((ENTRY_FIELDS, len(cells.bounds)))
        if self.vocabulary.fields:
            sparse = self.find(cells, numbers, learnt, offsets, sparse)
            self.vocabulary.announce()
        return Encoded(numbers, offsets, sparse)

    def find(
        self, cells: Cells, numbers: Floats, learnt: Flags, offsets: Integers, sparse: Floats
    ) -> Floats:
        """`Vocabulary.find`, and room in the weights for the tokens that it adds."""
        parameters, vocabulary = self.parameters, self.vocabulary
        vocabulary.stand_at(parameters.rows_ever, parameters.slots.first_token)
        sparse = vocabulary.find(cells, numbers, learnt, offsets, sparse)
        parameters.fit_vocabulary(vocabulary.size, 2 * vocabulary.limit)
        return sparse

    def merge(self, shards: Sequence["Encoder"]) -> list[Integers]:
        """Give this and the shards the same columns. Returns what `Vocabulary.merge` does."""
        for shard in shards:
            for key, column in shard.columns.by_key.items():
                if (kind := self.columns.by_key.get(key, column).kind) != column.kind:
                    raise StreamSGDError(
                        f"Column {quoted(column.name)} is {kind} in one shard and {column.kind} "
                        "in another. List it under its kind in `features`."
                    )
            self.add_columns(shard.columns.by_key.values())
        for shard in shards:
            shard.add_columns(self.columns.by_key.values())
        tokens = self.vocabulary.merge([shard.vocabulary for shard in shards])
        self.parameters.fit_vocabulary(self.vocabulary.size, self.vocabulary.size)
        return tokens

    def snapshot(self) -> Tree:
        columns = [column.snapshot() for column in self.columns.by_key.values()]
        return {"columns": columns, "vocabulary": self.vocabulary.snapshot()}

    def restore(self, saved: Tree) -> None:
        self.vocabulary.restore(saved["vocabulary"])
        columns = map(Column.from_snapshot, saved["columns"])
        self._set_columns(Columns(columns, self.features, self.sparse))

    def _set_columns(self, columns: Columns) -> None:
        self.columns = columns
        self.vocabulary.set_fields(columns.fields, columns.pairs)
        self._last_columns = {}
