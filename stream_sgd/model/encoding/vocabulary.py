"""Names to slots: the arrays that `lookup` works in, and the names that they hold."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_sgd.checkpoint.parts import Tree
from stream_sgd.errors import LimitError, quoted
from stream_sgd.jit.compile import specialised
from stream_sgd.jit.memory import aligned_zeros, lengthened
from stream_sgd.jit.types import Bounds, Flags, Floats, Integers, Keys
from stream_sgd.model.encoding import lookup
from stream_sgd.model.encoding.hashing import Cells
from stream_sgd.model.encoding.lookup import FieldPlan, HashTable

MOST_FEATURES_IN_A_ROW = 1 << 22

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Field:
    """A source of tokens. `identity` is hashed with each value, and `prefix` is shown before it."""

    column: str
    identity: str
    prefix: str
    number: int = 0
    trusted: bool = True
    folds: bool = False  # Whether its ordinary words are the same in any letter case.

    @cached_property
    def seed(self) -> int:
        digest = hashlib.blake2b(self.identity.encode(errors="replace"), digest_size=8).digest()
        return int.from_bytes(digest)


def _empty_table(keys: int) -> tuple[Keys, Bounds]:
    """One that so many keys fill at most half of."""
    shape = 1 << (max(2 * keys - 1, 0) // lookup.BUCKET).bit_length(), lookup.BUCKET
    return aligned_zeros(*shape).view(np.uint64), np.zeros(shape, np.int32)


class Vocabulary:
    """Tokens are numbered as they come, up to `limit`; later ones share as many hashed numbers."""

    def __init__(self, limit: int, is_sparse: bool) -> None:
        self.limit = limit
        sizes = np.zeros(1, lookup.SIZES)
        self._sizes = sizes[0]
        self._sizes["limit"], self._sizes["sparse"] = limit, is_sparse
        no_keys = np.zeros(0, np.uint64)
        no_names = np.zeros(0, np.uint8), np.zeros(1, np.int64)
        self.table = HashTable(*_empty_table(0), no_keys, *no_names, no_keys, sizes)
        self._novel: dict[int, int] = {}
        self._announced: set[str | None] = set()
        self._find: Callable[..., int] | None = None
        self.fields: list[Field] = []
        self.plan = FieldPlan(np.zeros(0, lookup.FIELD), no_names[0], np.zeros((0, 2), np.int64))
        self._longest_name, self._is_full = 0, False

    @property
    def named(self) -> int:
        return int(self._sizes["named"])

    @property
    def size(self) -> int:
        """The slots that it needs."""
        return 2 * self.limit if self._sizes["overflowed"] else self.named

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
        self.plan = FieldPlan(
            np.array(rows, lookup.FIELD),
            np.frombuffer(bytearray().join(prefixes), np.uint8),
            np.array(pairs, np.int64).reshape(-1, 2),
        )
        longest_part = max(map(len, prefixes), default=0) + lookup.LONGEST_TEXT + 2
        self._longest_name = longest_part * (2 if pairs else 1)
        if not all(field.trusted for field in fields):
            sightings = lengthened(self.table.sightings, lookup.SIGHTINGS)
            self.table = self.table._replace(sightings=sightings)

    def stand_at(self, rows: int, first_slot: int) -> None:
        """Say how many rows the model has learnt, and where its tokens' slots now begin."""
        self._sizes["rows"], self._sizes["first_slot"] = rows, first_slot

    def look_ahead(self, cells: Cells) -> None:
        """Fill in the tokens that `cells` have so far. Any thread may call this."""
        is_full = self._is_full  # Read first: once it is set, `table` is never replaced.
        lookup.look_ahead(self.table, cells, is_full)

    def find(
        self, cells: Cells, numbers: Floats, learnt: Flags, offsets: Integers, sparse: Floats
    ) -> Floats:
        """Fill in `offsets` and `sparse` from `offsets[0]` on. Returns `sparse`, perhaps wider."""
        row = 0
        while True:
            arguments = self.table, self.plan, cells, numbers, learnt, row, self._longest_name
            self._find = self._find or specialised(lookup.find_tokens, *arguments, offsets, sparse)
            row = self._find(*arguments, offsets, sparse)
            if row == len(learnt):
                self._is_full = self.named == self.limit
                return sparse
            wanted = int(self._sizes["room_wanted"])
            if wanted > MOST_FEATURES_IN_A_ROW:
                raise LimitError(
                    f"One row has {wanted:,} features, and the most is {MOST_FEATURES_IN_A_ROW:,}. "
                    "Drop an interaction between text columns."
                )
            if learnt[row]:
                self._make_room(wanted)
            if offsets[row] + wanted > sparse.shape[1]:
                sparse = np.pad(sparse, ((0, 0), (0, sparse.shape[1] + wanted)))

    def announce(self) -> None:
        """Say, once each, that the names have run out and that a column looks like an id."""
        if self._sizes["overflowed"] and None not in self._announced:
            self._announced.add(None)
            log.warning(
                f"Reached the limit of {self.limit:,} named categories. Later values share hashed "
                "slots; features.max_categories raises the limit."
            )
        rows, records = self._sizes["rows"], self.plan.fields
        least = max(lookup.PROBATION_FROM, lookup.PROBATION_SHARE * rows)
        for f in np.flatnonzero((records["novel"] >= least) & (records["trusted"] == 0)):
            if (column := self.fields[f].column) not in self._announced:
                self._announced.add(column)
                log.warning(
                    f"Column {quoted(column)} differs in nearly every row, like an id, so a value "
                    "is learnt only once it repeats. If it is prose, list it under features.text."
                )

    def names(self, tokens: Integers) -> list[list[str]]:
        """Each token's name: in one part, or two for an interaction."""
        text, bounds = self.table.names.data, self.table.name_bounds
        join, cut = bytes([lookup.JOIN]), bytes([lookup.CUT])
        spans = zip(
            tokens.tolist(), bounds[tokens].tolist(), bounds[tokens + 1].tolist(), strict=True
        )
        return [
            [
                part.replace(cut, b"...#%d" % token).decode(errors="ignore")
                for part in bytes(text[start:stop]).split(join)
            ]
            for token, start, stop in spans
        ]

    def retire(self, tokens: Integers, fields: Iterable[Field]) -> None:
        """Make some tokens and fields unknown again. The tokens' numbers are not reused."""
        self.table = self.table._replace(keys=self.table.keys.copy())
        self.table.keys[tokens] = lookup.RETIRED
        self._index()
        self._note_novelty()
        for seed in (field.seed for field in fields):
            self._novel.pop(seed, None)
            self.plan.fields["novel"][self.plan.fields["seed"] == seed] = 0

    @property
    def is_retired(self) -> Flags:
        """By named token."""
        is_retired: Flags = self.table.keys[: self.named] == lookup.RETIRED
        return is_retired

    def merge(self, shards: Sequence["Vocabulary"]) -> list[Integers]:
        """Add the shards' tokens. Returns, for each shard, the number here of each of its slots."""
        for vocabulary in self, *shards:
            vocabulary._note_novelty()
        before = Counter(self._novel)
        gains = sum((Counter(shard._novel) - before for shard in shards), before)
        self.plan.fields["novel"] = [gains[field.seed] for field in self.fields]
        return [self._take_tokens(shard) for shard in shards]

    def snapshot(self) -> Tree:
        self._note_novelty()
        table, named = self.table, self.named
        return {
            "keys": table.keys[:named],
            "names": table.names[: table.name_bounds[named]],
            "name_bounds": table.name_bounds[: named + 1],
            "sightings": table.sightings,
            "novel": sorted(self._novel.items()),
            "overflowed": int(self._sizes["overflowed"]),
        }

    def restore(self, saved: Tree) -> None:
        """Take over a saved vocabulary. Call `set_fields` afterwards."""
        names = "keys", "names", "name_bounds", "sightings"
        self.table = self.table._replace(**{name: saved[name].copy() for name in names})
        self._sizes["named"], self._sizes["overflowed"] = len(saved["keys"]), saved["overflowed"]
        self._novel, self._is_full = dict(saved["novel"]), False
        self._index()

    def _take_tokens(self, other: "Vocabulary") -> Integers:
        theirs, count = other.table, other.named
        self._make_room(count, name_bytes=int(theirs.name_bounds[count]))
        numbers = np.arange(other.size)
        lookup.copy_tokens(self.table, theirs, numbers[:count])
        self._sizes["overflowed"] |= other._sizes["overflowed"]
        return numbers

    def _note_novelty(self) -> None:
        counts = self.plan.fields[["seed", "novel"]].tolist()
        self._novel.update((seed, novel) for seed, novel in counts if novel)

    def _make_room(self, tokens: int, name_bytes: int | None = None) -> None:
        table, tokens = self.table, min(tokens, self.limit - self.named)
        name_bytes = int(table.name_bounds[self.named]) + (
            name_bytes or tokens * self._longest_name
        )
        if name_bytes > len(table.names):
            self.table = table = table._replace(names=lengthened(table.names, 2 * name_bytes))
        if self.named + tokens > len(table.keys):
            room = min(2 * (self.named + tokens), self.limit)
            self.table = table._replace(
                keys=lengthened(table.keys, room),
                name_bounds=lengthened(table.name_bounds, room + 1),
            )
            self._index()

    def _index(self) -> None:
        buckets, tokens = _empty_table(len(self.table.keys))
        self.table = self.table._replace(buckets=buckets, tokens=tokens)
        if self.named:
            lookup.index_keys(self.table)
