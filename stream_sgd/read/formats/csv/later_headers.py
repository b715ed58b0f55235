"""Finds a line, among the rows, that is a header other than the current one.

Files are joined end to end, and a writer may start again with its columns in another order.
"""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from stream_sgd.data import arrow
from stream_sgd.data.values import is_plain, is_value, name_key
from stream_sgd.jit.compile import compiled, inlined
from stream_sgd.jit.intrinsics import CHUNK, bytes_between, lowest_bit, unsigned
from stream_sgd.jit.types import Bytes, Flags
from stream_sgd.read.formats.csv.columns import BOM
from stream_sgd.read.formats.csv.header import cells_of
from stream_sgd.read.layout.layout import Layout

HASHES = 1 << 16

_LF, _CR, _HASH, _DELETE = b"\n\r#\x7f"
_ZERO, _NINE = b"09"
_ANY_WORD = ord("~")  # A header may start with it only if it may start with any word.
_LOWER_CASE = 0x20
_LINE = re.compile(rb"[^\r\n]*")


def find(data: bytes, stop: int, layout: Layout, start: int = 0) -> int | None:
    """The offset of the first such line from `start` to `stop`, which are starts of lines."""
    first = layout.columns.get(layout.names[0])
    keys, first_bytes, hashes = _signs_of(layout.names, bool(first and first.kind == "numeric"))
    text, delimiter = arrow.as_bytes(data)[:stop], ord(layout.framing.delimiter)
    while len(keys) > 1 and (at := _next_suspect(text, start, delimiter, first_bytes, hashes)) >= 0:
        line = _LINE.match(data, at)
        assert line
        cells = cells_of(line[0].decode(errors="replace").lstrip("\ufeff# "), layout.framing)
        is_other = b"".join(line[0].removeprefix(BOM).split()) != b"".join(
            layout.header.encode().split()
        )
        if is_other and _is_header(cells, keys, layout):
            return at
        start = line.end() + 1
    return None


def _is_header(cells: list[str], keys: set[str], layout: Layout) -> bool:
    """It has the target's name, and most of the others; and so cannot be a row."""
    own = set(map(name_key, cells))
    needed = {c.key for c in layout.columns.values() if c.role == "target"} & keys or keys
    has_number = any(is_plain(cell) and cell not in layout.names for cell in cells)
    # Among words alone, a row such as "y,a" could have the values y and a.
    could_be_row = len("".join(own)) <= 2 and all(
        c.kind == "categorical" for c in layout.columns.values()
    )
    is_known = 2 * len(own & keys) > len(keys) or _moves_the_target(cells, layout)
    return needed <= own and is_known and not (has_number or could_be_row)


def _moves_the_target(cells: list[str], layout: Layout) -> bool:
    """Whether its name stands in another column, in a line that has words where numbers belong."""
    pairs = [
        (layout.columns.get(name), cell) for name, cell in zip(layout.names, cells, strict=False)
    ]
    targets = [(column, cell) for column, cell in pairs if column and column.role == "target"]
    has_word = any(column and column.kind == "numeric" and is_value(cell) for column, cell in pairs)
    return has_word and any(
        name_key(cell) != column.key and is_value(cell) for column, cell in targets
    )


@lru_cache(maxsize=4)
def _signs_of(names: tuple[str, ...], starts_with_number: bool) -> tuple[set[str], Flags, Flags]:
    """The names that are words; and tables of how a header may start, and of their hashes."""
    words = [name for name in names if name and not is_plain(name)]
    first_bytes, hashes = np.zeros(256, np.bool_), np.zeros(HASHES, np.bool_)
    first_bytes[: _HASH + 1] = first_bytes[_DELETE:] = True
    first_bytes[[_LF, _CR]] = False
    first_bytes[ord("A") :] |= starts_with_number
    for word in words:
        spelt = arrow.as_bytes(word.encode(errors="replace"))
        first_bytes[[spelt[0], spelt[0] ^ _LOWER_CASE * word[0].isalpha()]] = True
        hashes[_hash_of_name(spelt)] = True
    return set(map(name_key, words)), first_bytes, hashes


@inlined
def _hash_of_field(text: Bytes, at: int, delimiter: int) -> tuple[Any, int]:
    """A hash that spaces, quotes, letter case and accents do not change; and the field's end."""
    key = 0
    while at < len(text):
        byte = text[unsigned(at)]
        if byte == delimiter or byte == _LF or byte == _CR:
            break
        if _HASH < byte < _DELETE:
            key = (key * 131 + (byte | _LOWER_CASE)) & (HASHES - 1)
        at += 1
    return unsigned(key), at


@compiled
def _hash_of_name(name: Bytes) -> int:
    return int(_hash_of_field(name, 0, -1)[0])


@inlined
def _is_suspect(text: Bytes, at: int, delimiter: int, first_bytes: Flags, hashes: Flags) -> bool:
    """Whether a line has a name, and no number that is not one."""
    if at >= len(text) or not first_bytes[text[unsigned(at)]]:
        return False
    while at < len(text) - 1 and text[unsigned(at)] <= _HASH and text[unsigned(at)] != _LF:
        at += 1
    key, end = _hash_of_field(text, at, delimiter)
    has_name = hashes[key]
    if not (has_name or first_bytes[_ANY_WORD]) or (not has_name and text[at] <= _NINE):
        return False
    while end + 1 < len(text) and text[end] == delimiter:
        first = text[end + 1]
        key, end = _hash_of_field(text, end + 1, delimiter)
        if _ZERO <= first <= _NINE and not hashes[key]:
            return False
        has_name |= hashes[key]
    return bool(has_name)


@compiled
def _next_suspect(
    text: Bytes, start: int, delimiter: int, first_bytes: Flags, hashes: Flags
) -> int:
    line, at, ends = start, start - CHUNK, np.uint64(0)
    while line < len(text):
        if _is_suspect(text, line, delimiter, first_bytes, hashes):
            return line
        while not ends and at + 2 * CHUNK <= len(text):
            at += CHUNK
            ends = bytes_between(text, (at,), _LF, _CR)
        if ends:
            line, ends = at + lowest_bit(ends) + 1, ends & (ends - np.uint64(1))
            continue
        line = max(line, at + CHUNK) + 1
        while line < len(text) and not _LF <= text[line - 1] <= _CR:
            line += 1
    return -1
