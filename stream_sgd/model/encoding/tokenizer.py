"""Free text to a bag of words, in any script.

A word is a run of letters, marks and digits, in lower case. A currency sign or an emoji is a word
by itself. Scripts that are written without spaces give each character and each pair of neighbours.
"""

import unicodedata
from functools import cache
from typing import Any

import numpy as np

from stream_sgd.jit.compile import compiled, inlined
from stream_sgd.jit.types import Bounds, Bytes, Integers

SEPARATOR, LETTER, UNSPACED, SYMBOL = range(4)
KIND_SHIFT = 24  # An entry of the alphabet is `kind << KIND_SHIFT | lower-case code point`.
ASCII, ALPHABET_SIZE, LAST_IDEOGRAPH = 0x80, 0x20000, 0x3FFFF
# Thai and Lao, Myanmar, Khmer, kana, and the Han ideographs.
UNSPACED_RANGES = [(0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF)]
UNSPACED_RANGES += (0x3400, 0x9FFF), (0xF900, 0xFAFF)
LONG_NUMBER = 5  # From this many digits, as in a phone number, only the length is kept.

_ZERO, _NINE = ord("0"), ord("9")


@cache
def alphabet(size: int) -> Integers:
    entries = np.zeros(size, np.int64)
    for point in range(size):
        category = unicodedata.category(character := chr(point))
        if category[0] in "LMN":
            entries[point] = LETTER << KIND_SHIFT | ord(character.casefold()[0])
        elif category in ("Sc", "So"):
            entries[point] = SYMBOL << KIND_SHIFT | point
    for first, last in UNSPACED_RANGES:
        letters = entries[first : last + 1]
        letters[letters >> KIND_SHIFT == LETTER] += (UNSPACED - LETTER) << KIND_SHIFT
    return entries


def split(text: Bytes, bounds: Bounds) -> tuple[Bytes, Integers, Integers]:
    """The different words of each cell of UTF-8: their bytes, their bounds and each cell's span.

    An empty cell gives one empty word, which stands for a missing value.
    """
    letters = alphabet(ASCII if text.max(initial=0) < ASCII else ALPHABET_SIZE)
    longest = int((bounds[1:] - bounds[:-1]).max(initial=0))
    words = np.empty(4 * len(text) + 4, np.uint8)
    word_bounds = np.empty(len(text) + len(bounds) + 1, np.int64)
    spans, seen = np.empty(len(bounds), np.int64), np.zeros(4 << longest.bit_length(), np.int64)
    count = _split(text, bounds, letters, seen, words, word_bounds, spans)
    return words[: word_bounds[count]], word_bounds[: count + 1], spans


@compiled
def _split(
    text: Bytes,
    bounds: Bounds,
    letters: Integers,
    seen: Integers,
    words: Bytes,
    word_bounds: Integers,
    spans: Integers,
) -> int:
    count = word_bounds[0] = spans[0] = 0
    for cell in range(len(bounds) - 1):
        at, stop, first = int(bounds[cell]), int(bounds[cell + 1]), count
        end, neighbour = word_bounds[count], 0
        while at < stop:
            point, at = decode(text, at)
            entry = letters[point] if point < len(letters) else _beyond_alphabet(point)
            kind, point = entry >> KIND_SHIFT, entry & ((1 << KIND_SHIFT) - 1)
            if kind == LETTER:
                end = encode(words, end, point)
            else:
                count = _keep(words, word_bounds, seen, first, count, end)
                if kind == UNSPACED and neighbour:
                    end = encode(words, encode(words, word_bounds[count], neighbour), point)
                    count = _keep(words, word_bounds, seen, first, count, end)
                if kind != SEPARATOR:
                    end = encode(words, word_bounds[count], point)
                    count = _keep(words, word_bounds, seen, first, count, end)
                end = word_bounds[count]
            neighbour = point if kind == UNSPACED else 0
        count = _keep(words, word_bounds, seen, first, count, end)
        if bounds[cell] == stop:
            count += 1
            word_bounds[count] = end
        spans[cell + 1] = count
    return count


@inlined
def _beyond_alphabet(point: int) -> int:
    return UNSPACED << KIND_SHIFT | point if point <= LAST_IDEOGRAPH else SEPARATOR


@inlined
def _keep(words: Bytes, bounds: Integers, seen: Integers, first: int, count: int, end: int) -> int:
    """Keep the word that ends at `end`, unless it is empty or its cell has it already."""
    start, digits = bounds[count], 0
    if start == end:
        return count
    word, place = words[start:end], 0
    while digits < len(word) and _ZERO <= word[digits] <= _NINE:
        digits += 1
    if digits == len(word) >= LONG_NUMBER:
        word[:] = ord("#")
    for byte in word:
        place = place * 31 + byte
    place &= len(seen) - 1
    while seen[place] > first:  # Words of earlier cells count as free places.
        if _same(words, bounds[seen[place] - 1], bounds[seen[place]], start, end):
            return count
        place = (place + 1) & (len(seen) - 1)
    seen[place], bounds[count + 1] = count + 1, end
    return count + 1


@inlined
def _same(words: Bytes, start: int, end: int, other_start: int, other_end: int) -> bool:
    length = 0
    while start + length < end and words[start + length] == words[other_start + length]:
        length += 1
    return length == end - start == other_end - other_start


@inlined
def decode(text: Bytes, at: int) -> tuple[Any, int]:
    lead = np.int64(text[at])
    if lead < ASCII:
        return lead, at + 1
    length = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    point = lead & (0xFF >> (length + 1))
    for follower in range(at + 1, at + length):
        point = point << 6 | text[follower] & 0x3F
    return point, at + length


@inlined
def encode(words: Bytes, at: int, point: int) -> int:
    if point < ASCII:
        words[at] = point
        return at + 1
    length = 2 if point < 0x800 else 3 if point < 0x10000 else 4
    for follower in range(at + length - 1, at, -1):
        words[follower], point = 0x80 | point & 0x3F, point >> 6
    words[at] = (0xFF00 >> length) & 0xFF | point
    return at + length
