"""The compiled half of the vocabulary: cells' hashes go in, and sparse features come out.

A *token* is an entry of the vocabulary: a category, a word, a part of a date, or an interaction.
Tokens get slots row by row, from learnt rows only, so the slots never depend on how the rows were
cut into blocks.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_sgd.jit.compile import between, compiled, inlined
from stream_sgd.jit.intrinsics import lowest_bit, prefetch, unsigned, words_equal
from stream_sgd.jit.types import Bounds, Bytes, Flags, Floats, Integers, Keys
from stream_sgd.model.encoding.hashing import AHEAD, MIXER, Cells, cells_of, mix
from stream_sgd.model.kernel.arrays import FACTOR_BASE, FACTORS, SLOT, VALUE

LONGEST_TEXT = 200  # Bytes of a value that its name keeps. The hash covers them all.
# Bytes that UTF-8 never uses: between an interaction's two names, and after a shortened value.
JOIN, CUT = 0xFF, 0xFE
MISSING = tuple(b"<missing>")

# A field whose values are nearly all new, such as an id, is on probation: a value gets a slot only
# if it comes again while its hash is still in `sightings`, a small cache of recent hashes.
PROBATION_FROM, PROBATION_SHARE, SIGHTINGS = 256, 0.95, 1 << 16

# A field is a source of tokens: a column, or one part of a date.
FIELD = np.dtype(
    [
        ("seed", "u8"),
        ("prefix", "i8", (2,)),  # Where the start of its tokens' names lies in `prefixes`.
        ("number", "i8"),  # For a numeric column in an interaction: its number, from 1.
        ("trusted", "i8"),  # Never on probation.
        ("novel", "i8"),  # Values that were new when learnt. At 0 the field is not yet in use.
        ("since", "i8"),  # The row, from 1, that brought it into use.
    ]
)
_SIZES = "named", "limit", "overflowed", "rows", "first_slot", "sparse", "room_wanted"
SIZES = np.dtype([(name, "i8") for name in _SIZES])

BUCKET = 8
RETIRED = 0  # In place of the key of a token whose column has gone.
NOT_YET, NEVER = -1, -2  # From `look_ahead`, for a key with no token. NEVER: the table is full.

_NONE, _ONE = np.uint64(0), np.uint64(1)


class HashTable(NamedTuple):
    buckets: Keys  # By bucket, which is a cache line: BUCKET keys, with 0 for none.
    tokens: Bounds  # Laid out like `buckets`: each key's place in `keys`, from 1.
    keys: Keys
    names: Bytes
    name_bounds: Integers
    sightings: Keys
    sizes: Any  # One record of the type SIZES.


class FieldPlan(NamedTuple):
    fields: Any
    prefixes: Bytes
    pairs: Integers  # The two fields of each interaction.


@inlined
def is_empty(cells: Cells, cell: int) -> bool:
    return bool(cells.bounds[cell] == cells.bounds[cell + 1])


@inlined
def key_of(field: Any, cells: Cells, cell: int) -> Any:
    """A cell's key. A numeric field has no cells, so its seed is its key."""
    return field.seed if field.number else cells.keys[cell]


@inlined
def bucket_of(table: HashTable, key: Any) -> Any:
    return key & np.uint64(len(table.buckets) - 1)


@inlined
def look_up(table: HashTable, key: Any) -> int:
    """A key's token, or -1. A full bucket overflows into the next (linear probing)."""
    bucket = bucket_of(table, key)
    while True:
        found = words_equal(table.buckets, (bucket, 0), key)
        if found:
            return int(table.tokens[bucket, unsigned(lowest_bit(found))]) - 1
        if not table.buckets[bucket, BUCKET - 1]:
            return -1
        bucket = bucket_of(table, bucket + _ONE)


@compiled
def look_ahead(table: HashTable, cells: Cells, is_full: bool) -> None:
    """Look each cell up, while another thread may be adding tokens.

    That is safe: a token never changes, and a half-written one reads as absent and is sought again.
    """
    for cell in range(len(cells.tokens)):
        soon = bucket_of(table, cells.keys[cell + AHEAD])
        prefetch(table.buckets, (soon, 0))
        prefetch(table.tokens, (soon, 0))
        token = look_up(table, cells.keys[cell])
        cells.tokens[cell] = NEVER if token < 0 and is_full else token


@inlined
def insert(table: HashTable, token: int) -> None:
    bucket = bucket_of(table, table.keys[token])
    while table.buckets[bucket, BUCKET - 1]:
        bucket = bucket_of(table, bucket + _ONE)
    place = bucket, lowest_bit(words_equal(table.buckets, (bucket, 0), _NONE))
    table.buckets[place], table.tokens[place] = table.keys[token], token + 1


@compiled
def index_keys(table: HashTable) -> None:
    for token in range(table.sizes[0].named):
        if table.keys[token] != RETIRED:
            insert(table, token)


@inlined
def admit(table: HashTable, key: Any, learning: bool) -> int:
    """Give a new key a token: its own, or a shared one once the vocabulary is full. -1 for none."""
    named, limit = table.sizes[0].named, table.sizes[0].limit
    if named == limit:
        table.sizes[0].overflowed |= learning
        return int(limit + np.int64(key % np.uint64(limit))) if table.sizes[0].overflowed else -1
    if not learning:
        return -1
    table.keys[named] = key
    insert(table, named)
    table.name_bounds[named + 1] = table.name_bounds[named]
    table.sizes[0].named += 1
    return int(named)


@inlined
def write_byte(table: HashTable, byte: int) -> None:
    """Add a byte to the newest token's name."""
    table.names[table.name_bounds[table.sizes[0].named]] = byte
    table.name_bounds[table.sizes[0].named] += 1


@inlined
def write_name(table: HashTable, plan: FieldPlan, f: int, cells: Cells, cell: int) -> None:
    field = plan.fields[f]
    for at in range(field.prefix[0], field.prefix[1]):
        write_byte(table, plan.prefixes[at])
    if field.number:
        return
    start, stop = cells.bounds[cell], cells.bounds[cell + 1]
    for at in range(start, min(stop, start + LONGEST_TEXT)):
        write_byte(table, cells.text[at])
    if stop - start > LONGEST_TEXT:
        write_byte(table, CUT)
    if is_empty(cells, cell):
        for byte in MISSING:
            write_byte(table, byte)


@inlined
def in_use(table: HashTable, field: Any) -> bool:
    """Whether a field has had a value. Its first row gets no shared slot, as in a prediction."""
    is_new = field.since > table.sizes[0].rows
    return bool(field.novel > 0 and not (is_new and table.sizes[0].overflowed))


@inlined
def may_admit(table: HashTable, field: Any, key: Any, learning: bool) -> bool:
    """Count an unknown value, and say whether it may become a token."""
    rows, full = table.sizes[0].rows, table.sizes[0].named == table.sizes[0].limit
    if field.novel == 0 and learning:
        field.since = rows + 1
    suspect = field.novel >= max(PROBATION_FROM, PROBATION_SHARE * rows) and not field.trusted
    if suspect and not full and learning:
        sighting = key % np.uint64(SIGHTINGS)
        suspect, table.sightings[sighting] = table.sightings[sighting] != key, key
        field.novel += suspect
    else:
        field.novel += learning
    return in_use(table, field) and not suspect


@inlined
def token_of_cell(
    table: HashTable, plan: FieldPlan, f: int, cells: Cells, cell: int, learning: bool
) -> int:
    field, key = plan.fields[f], cells.keys[unsigned(cell)]
    token = int(cells.tokens[unsigned(cell)]) if len(cells.tokens) else NOT_YET
    if token == NOT_YET:
        token = look_up(table, key)
    if token >= 0:
        return token
    if is_empty(cells, cell):
        if field.novel == 0 or table.sizes[0].sparse:
            return -1  # No <missing> token before a field's first value, or in a sparse model.
    elif not may_admit(table, field, key, learning):
        return -1
    token = admit(table, key, learning)
    if 0 <= token < table.sizes[0].limit:
        write_name(table, plan, f, cells, cell)
    return token


@inlined
def token_of_pair(
    table: HashTable, plan: FieldPlan, pair: int, cells: Cells, a: int, b: int, learning: bool
) -> int:
    f, g = plan.pairs[pair, 0], plan.pairs[pair, 1]
    key = mix(key_of(plan.fields[f], cells, a) * MIXER + key_of(plan.fields[g], cells, b))
    token = look_up(table, key)
    if token >= 0:
        return token
    token = admit(table, key, learning)
    if 0 <= token < table.sizes[0].limit:
        write_name(table, plan, f, cells, a)
        write_byte(table, JOIN)
        write_name(table, plan, g, cells, b)
    return token


@inlined
def operands(
    table: HashTable, plan: FieldPlan, f: int, cells: Cells, numbers: Floats, i: int
) -> range:
    """Field f's cells in row i, for an interaction. A number counts as one cell, unless NaN."""
    field = plan.fields[f]
    if field.number:
        return range(0, 0 if math.isnan(numbers[i, field.number - 1]) else 1)
    start, stop = cells_of(cells, f, i)
    return range(start, stop if in_use(table, field) else 0)


@inlined
def most_features(plan: FieldPlan, cells: Cells, i: int) -> int:
    count: int = len(cells.places) - len(cells.spans)
    for span in range(len(cells.spans)):
        count += cells.spans[span, i + 1] - cells.spans[span, i]
    for pair in range(len(plan.pairs)):
        product = 1
        for f in plan.pairs[pair, 0], plan.pairs[pair, 1]:
            start, stop = (0, 1) if plan.fields[f].number else cells_of(cells, f, i)
            product *= stop - start
        count += product
    return count


@compiled
def find_tokens(
    table: HashTable,
    plan: FieldPlan,
    cells: Cells,
    numbers: Floats,
    learnt: Flags,
    start: int,
    longest_name: int,
    offsets: Integers,
    sparse: Floats,
) -> int:
    """Encode the rows from `start` on. Returns the first that needs more room, if any does."""
    first_slot, is_sparse = table.sizes[0].first_slot, table.sizes[0].sparse
    for i in range(start, len(learnt)):
        end, learning, named = offsets[i], learnt[i], table.sizes[0].named
        table.sizes[0].room_wanted = most = most_features(plan, cells, i)
        new = min(most, table.sizes[0].limit - named) if learning else 0
        if (
            end + most > sparse.shape[1]
            or named + new > len(table.keys)
            or table.name_bounds[named] + new * longest_name > len(table.names)
        ):
            return i
        for f in range(len(cells.places)):
            for cell in between(*cells_of(cells, f, i)):
                token = token_of_cell(table, plan, f, cells, cell, learning)
                if token >= 0:
                    sparse[SLOT, unsigned(end)] = first_slot + token
                    if is_sparse:
                        sparse[VALUE, end] = cells.values[cell] if len(cells.values) else 1.0
                    end += 1
        sparse[FACTORS, offsets[i] : end] = 0.0
        for pair in range(len(plan.pairs)):
            f, g = plan.pairs[pair, 0], plan.pairs[pair, 1]
            first, second = plan.fields[f].number, plan.fields[g].number
            factors = first * FACTOR_BASE + second if second else first
            for a in operands(table, plan, f, cells, numbers, i):
                for b in operands(table, plan, g, cells, numbers, i):
                    token = token_of_pair(table, plan, pair, cells, a, b, learning)
                    if token >= 0:
                        sparse[FACTORS, end] = factors
                        sparse[SLOT, end] = first_slot + token
                        end += 1
        offsets[i + 1] = end
        table.sizes[0].rows += learning
    return len(learnt)


@compiled
def copy_tokens(table: HashTable, other: HashTable, numbers: Integers) -> None:
    """Find or add each of another vocabulary's named tokens."""
    for token in range(len(numbers)):
        is_retired = other.keys[token] == RETIRED  # Then it was so before the shard began.
        numbers[token] = token if is_retired else look_up(table, other.keys[token])
        if numbers[token] >= 0:
            continue
        numbers[token] = admit(table, other.keys[token], True)
        if numbers[token] < table.sizes[0].limit:
            for at in range(other.name_bounds[token], other.name_bounds[token + 1]):
                write_byte(table, other.names[at])
