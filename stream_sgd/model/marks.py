"""The compiled half of the vocabulary: cells' keys go in, and the kernel's marks come out.

Names get slots row by row, from learnt rows only, so the slots never depend on how the rows were
cut into blocks.
"""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stream_sgd.compiled import between, compiled, inlined
from stream_sgd.machine import lowest_bit, prefetch, unsigned, words_equal
from stream_sgd.model.kernel.state import FACTOR_BASE, FACTORS, SLOT, VALUE
from stream_sgd.model.keys import AHEAD, MIXER, Cells, cells_of, mix
from stream_sgd.values import Bounds, Bytes, Flags, Floats, Integers, Keys

LONGEST_TEXT = 200  # Bytes of a value that its name keeps. The hash covers them all.
# Bytes that UTF-8 never uses: between an interaction's two names, and after a shortened value.
JOIN, CUT = 0xFF, 0xFE
MISSING = tuple(b"<missing>")

# A field whose values are nearly all new, such as an id, is on probation: a value gets a slot only
# when it comes again while its hash is still among the sightings.
PROBATION_FROM, PROBATION_SHARE, SIGHTINGS = 256, 0.95, 1 << 16

# A field is a source of marks: a column, or one part of a date.
FIELD = np.dtype(
    [
        ("seed", "u8"),
        ("prefix", "i8", (2,)),  # Where its names' first part lies in `prefixes`.
        ("number", "i8"),  # For a numeric column in an interaction: its number, from 1.
        ("trusted", "i8"),  # Never on probation.
        ("novel", "i8"),  # Values that were new when learnt. At 0 the field is not yet in use.
        ("since", "i8"),  # The row, from 1, that brought it into use.
    ]
)
# Places in `sizes`.
NAMED, LIMIT, OVERFLOWED, ROWS, FIRST_SLOT, SPARSE, ROOM_WANTED = range(7)

BUCKET = 8
NOT_YET, NEVER = -1, -2  # What a look ahead finds for a key that has no word.

_NONE, _ONE = np.uint64(0), np.uint64(1)
_KEYS = Path(__file__).with_name("keys.py")


class Store(NamedTuple):
    table: Keys  # By bucket, which is a cache line: BUCKET keys, with 0 for none.
    words: Bounds  # Laid out like `table`: each key's place in `keys`, from 1.
    keys: Keys
    names: Bytes
    name_bounds: Integers
    sightings: Keys
    sizes: Integers


class Fields(NamedTuple):
    fields: Any
    prefixes: Bytes
    pairs: Integers  # The two fields of each interaction.


@inlined
def is_gap(cells: Cells, cell: int) -> bool:
    empty: bool = cells.bounds[cell] == cells.bounds[cell + 1]
    return empty


@inlined
def key_of(field: Any, cells: Cells, cell: int) -> Any:
    """A numeric field has no cell."""
    return field.seed if field.number else cells.keys[cell]


@inlined
def bucket_of(store: Store, key: Any) -> Any:
    return key & np.uint64(len(store.table) - 1)


@inlined
def look_up(store: Store, key: Any) -> int:
    """A key's word, or -1. It is in its own bucket, or in the first after that which had room."""
    bucket = bucket_of(store, key)
    while True:
        found = words_equal(store.table, (bucket, 0), key)
        if found:
            return int(store.words[bucket, unsigned(lowest_bit(found))]) - 1
        if not store.table[bucket, BUCKET - 1]:
            return -1
        bucket = bucket_of(store, bucket + _ONE)


@compiled(calls_into=[_KEYS])
def look_ahead(store: Store, cells: Cells, is_full: bool) -> None:
    """Look each cell up, while another thread may be adding words.

    A word never changes, and one that is half entered reads as none, to be looked for again.
    """
    for cell in range(len(cells.words)):
        soon = bucket_of(store, cells.keys[cell + AHEAD])
        prefetch(store.table, (soon, 0))
        prefetch(store.words, (soon, 0))
        word = look_up(store, cells.keys[cell])
        cells.words[cell] = NEVER if word < 0 and is_full else word


@inlined
def enter(store: Store, word: int) -> None:
    bucket = bucket_of(store, store.keys[word])
    while store.table[bucket, BUCKET - 1]:
        bucket = bucket_of(store, bucket + _ONE)
    place = bucket, lowest_bit(words_equal(store.table, (bucket, 0), _NONE))
    store.table[place], store.words[place] = store.keys[word], word + 1


@compiled()
def index_keys(store: Store) -> None:
    for word in range(store.sizes[NAMED]):
        enter(store, word)


@inlined
def admit(store: Store, key: Any, learning: bool) -> int:
    """The word for a key that has none: a new one, a shared one once names run out, or -1."""
    named, limit = store.sizes[NAMED], store.sizes[LIMIT]
    if named == limit:
        store.sizes[OVERFLOWED] |= learning
        return int(limit + np.int64(key % np.uint64(limit))) if store.sizes[OVERFLOWED] else -1
    if not learning:
        return -1
    store.keys[named] = key
    enter(store, named)
    store.name_bounds[named + 1] = store.name_bounds[named]
    store.sizes[NAMED] += 1
    return int(named)


@inlined
def spell(store: Store, byte: int) -> None:
    """Add a byte to the newest word's name."""
    store.names[store.name_bounds[store.sizes[NAMED]]] = byte
    store.name_bounds[store.sizes[NAMED]] += 1


@inlined
def spell_name(store: Store, plan: Fields, f: int, cells: Cells, cell: int) -> None:
    field = plan.fields[f]
    for at in range(field.prefix[0], field.prefix[1]):
        spell(store, plan.prefixes[at])
    if field.number:
        return
    start, stop = cells.bounds[cell], cells.bounds[cell + 1]
    for at in range(start, min(stop, start + LONGEST_TEXT)):
        spell(store, cells.text[at])
    if stop - start > LONGEST_TEXT:
        spell(store, CUT)
    if is_gap(cells, cell):
        for byte in MISSING:
            spell(store, byte)


@inlined
def in_use(store: Store, field: Any) -> bool:
    """A prediction passes over a new field, so its first row must not reach a shared slot."""
    is_new = field.since > store.sizes[ROWS]
    return bool(field.novel > 0 and not (is_new and store.sizes[OVERFLOWED]))


@inlined
def screen(store: Store, field: Any, key: Any, learning: bool) -> bool:
    """Count a value that has no word, and say whether it may have one."""
    rows, full = store.sizes[ROWS], store.sizes[NAMED] == store.sizes[LIMIT]
    if field.novel == 0 and learning:
        field.since = rows + 1
    suspect = field.novel >= max(PROBATION_FROM, PROBATION_SHARE * rows) and not field.trusted
    if suspect and not full and learning:
        sighting = key % np.uint64(SIGHTINGS)
        suspect, store.sightings[sighting] = store.sightings[sighting] != key, key
        field.novel += suspect
    else:
        field.novel += learning
    return in_use(store, field) and not suspect


@inlined
def word_of_cell(
    store: Store, plan: Fields, f: int, cells: Cells, cell: int, learning: bool
) -> int:
    field, key = plan.fields[f], cells.keys[unsigned(cell)]
    word = int(cells.words[unsigned(cell)]) if len(cells.words) else NOT_YET
    if word == NOT_YET:
        word = look_up(store, key)
    if word >= 0:
        return word
    if is_gap(cells, cell):
        if field.novel == 0 or store.sizes[SPARSE]:
            return -1  # No flag before the first value, nor where absent means 0.
    elif not screen(store, field, key, learning):
        return -1
    word = admit(store, key, learning)
    if 0 <= word < store.sizes[LIMIT]:
        spell_name(store, plan, f, cells, cell)
    return word


@inlined
def word_of_pair(
    store: Store, plan: Fields, pair: int, cells: Cells, a: int, b: int, learning: bool
) -> int:
    f, g = plan.pairs[pair, 0], plan.pairs[pair, 1]
    key = mix(key_of(plan.fields[f], cells, a) * MIXER + key_of(plan.fields[g], cells, b))
    word = look_up(store, key)
    if word >= 0:
        return word
    word = admit(store, key, learning)
    if 0 <= word < store.sizes[LIMIT]:
        spell_name(store, plan, f, cells, a)
        spell(store, JOIN)
        spell_name(store, plan, g, cells, b)
    return word


@inlined
def operands(store: Store, plan: Fields, f: int, cells: Cells, numbers: Floats, i: int) -> range:
    """The cells that field f brings to an interaction in row i; for a number, a stand-in."""
    field = plan.fields[f]
    if field.number:
        return range(0, 0 if math.isnan(numbers[i, field.number - 1]) else 1)
    start, stop = cells_of(cells, f, i)
    return range(start, stop if in_use(store, field) else 0)


@inlined
def count_of_cells(cells: Cells, f: int, i: int) -> int:
    start, stop = cells_of(cells, f, i)
    return stop - start


@inlined
def most_marks(plan: Fields, cells: Cells, i: int) -> int:
    count: int = len(cells.places) - len(cells.spans)
    for span in range(len(cells.spans)):
        count += cells.spans[span, i + 1] - cells.spans[span, i]
    for pair in range(len(plan.pairs)):
        product = 1
        for f in plan.pairs[pair, 0], plan.pairs[pair, 1]:
            product *= 1 if plan.fields[f].number else count_of_cells(cells, f, i)
        count += product
    return count


@compiled(calls_into=[_KEYS])
def find_marks(
    store: Store,
    plan: Fields,
    cells: Cells,
    numbers: Floats,
    learnt: Flags,
    start: int,
    longest_name: int,
    offsets: Integers,
    marks: Floats,
) -> int:
    """Write the marks of the rows from `start` on. Stops at, and returns, one that needs room."""
    first_slot, is_sparse = store.sizes[FIRST_SLOT], store.sizes[SPARSE]
    for i in range(start, len(learnt)):
        end, learning, named = offsets[i], learnt[i], store.sizes[NAMED]
        store.sizes[ROOM_WANTED] = most = most_marks(plan, cells, i)
        new = min(most, store.sizes[LIMIT] - named) if learning else 0
        if (
            end + most > marks.shape[1]
            or named + new > len(store.keys)
            or store.name_bounds[named] + new * longest_name > len(store.names)
        ):
            return i
        for f in range(len(cells.places)):
            for cell in between(*cells_of(cells, f, i)):
                word = word_of_cell(store, plan, f, cells, cell, learning)
                if word >= 0:
                    marks[SLOT, unsigned(end)] = first_slot + word
                    if is_sparse:
                        marks[VALUE, end] = cells.values[cell] if len(cells.values) else 1.0
                    end += 1
        marks[FACTORS, offsets[i] : end] = 0.0
        for pair in range(len(plan.pairs)):
            f, g = plan.pairs[pair, 0], plan.pairs[pair, 1]
            first, second = plan.fields[f].number, plan.fields[g].number
            factors = first * FACTOR_BASE + second if second else first
            for a in operands(store, plan, f, cells, numbers, i):
                for b in operands(store, plan, g, cells, numbers, i):
                    word = word_of_pair(store, plan, pair, cells, a, b, learning)
                    if word >= 0:
                        marks[FACTORS, end] = factors
                        marks[SLOT, end] = first_slot + word
                        end += 1
        offsets[i + 1] = end
        store.sizes[ROWS] += learning
    return len(learnt)


@compiled()
def copy_words(store: Store, other: Store, numbers: Integers) -> None:
    """Find or add each of another vocabulary's named words."""
    for word in range(len(numbers)):
        numbers[word] = look_up(store, other.keys[word])
        if numbers[word] >= 0:
            continue
        numbers[word] = admit(store, other.keys[word], True)
        if numbers[word] < store.sizes[LIMIT]:
            for at in range(other.name_bounds[word], other.name_bounds[word + 1]):
                spell(store, other.names[at])
