"""Batches to the kernel's arrays: a matrix of numbers, and each row's sparse features."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data.batch import Batch
from stream_sgd.data.column import Column
from stream_sgd.data.feature_settings import MOST_NAMED_FEATURES, FeatureSettings
from stream_sgd.data.provisional import MOST_PROVISIONAL, Tally
from stream_sgd.data.values import name_key, twin_key
from stream_sgd.errors import StreamSGDError, quoted
from stream_sgd.jit.types import Flags, Floats, Integers
from stream_sgd.model.encoding.columns import Columns
from stream_sgd.model.encoding.from_arrow import Prepared, prepare
from stream_sgd.model.encoding.hashing import Cells
from stream_sgd.model.encoding.vocabulary import Vocabulary
from stream_sgd.model.kernel.arrays import ENTRY_FIELDS, Encoded
from stream_sgd.model.parameters import Parameters

MOST_CATEGORIES = 1 << 18


def by_name_key(names: Collection[object], known: Columns) -> dict[str, object]:
    """Letter case does not count, unless two names differ only by it, as one-hot columns can."""
    keys = {name_key(name): name for name in names}
    if len(keys) == len(names) and not known.has_twins:
        return keys
    keys, spellings = {}, {column.name for column in known.by_key.values()}
    for name in sorted(names, key=lambda name: (str(name).strip() not in spellings, str(name))):
        is_twin = twin_key(name) in known.by_key or name_key(name) in keys
        other = keys.get(twin_key(name), keys.get(name_key(name)))
        if other is not None and str(other).strip() == str(name).strip():
            raise ValueError(f"{quoted(other)} and {quoted(name)} name one column. Rename one.")
        keys[twin_key(name) if is_twin else name_key(name)] = name
    return keys


class Encoder:
    """A model's columns and vocabulary. It keeps `parameters` large enough for them."""

    def __init__(self, features: FeatureSettings, sparse: bool, parameters: Parameters) -> None:
        self.features, self.sparse, self.parameters = features, sparse, parameters
        most = MOST_NAMED_FEATURES if sparse else MOST_CATEGORIES
        self.vocabulary = Vocabulary(features.max_categories or most, sparse)
        self._last_columns: Mapping[str, Column] = {}  # Of the last batch that was learnt from.
        self.tallies: dict[str, Tally] = {}  # By key, for provisional columns from Python.
        self.revision = 0  # Grows whenever something is forgotten.
        self.set_columns(Columns([], features, sparse))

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
        self.set_columns(columns)

    def with_other_kinds(self, given: Mapping[str, Column]) -> set[str]:
        """The keys of the known columns that now come with another kind."""
        known = {} if given == self._last_columns else self.columns.by_key
        return {c.key for c in given.values() if known and known.get(c.key, c).kind != c.kind}

    def note_tallies(self, tallies: Mapping[str, Tally | None]) -> None:
        for key, tally in tallies.items():
            self.tallies.pop(key, None)
            if tally and tally.wanted and len(self.tallies) < MOST_PROVISIONAL:
                self.tallies[key] = tally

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
        tallies = [[key, tally.snapshot()] for key, tally in self.tallies.items()]
        return {"columns": columns, "vocabulary": self.vocabulary.snapshot(), "tallies": tallies}

    def restore(self, saved: Tree) -> None:
        self.vocabulary.restore(saved["vocabulary"])
        self.tallies = {key: Tally.from_snapshot(own) for key, own in saved.get("tallies", ())}
        columns = map(Column.from_snapshot, saved["columns"])
        self.set_columns(Columns(columns, self.features, self.sparse))

    def set_columns(self, columns: Columns) -> None:
        self.columns = columns
        self.vocabulary.set_fields(columns.fields, columns.pairs)
        self._last_columns = {}
