"""Finds a line, among the rows, that is a header other than the current one.

Files are joined end to end, and a writer may start again with its columns in another order.
"""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from stream_sgd.data import arrow
from stream_sgd.data.values import is_plain, name_key
from stream_sgd.jit.compile import compiled, inlined
from stream_sgd.jit.intrinsics import CHUNK, bytes_between, lowest_bit, unsigned
from stream_sgd.jit.types import Bytes, Flags
from stream_sgd.read.formats.csv.columns import BOM
from stream_sgd.read.formats.csv.header import cells_of
from stream_sgd.read.layout.layout import Layout

HASHES = 1 << 16

_LF, _CR, _HASH, _DELETE = b"\n\r#\x7f"
_LOWER_CASE = 0x20
_LINE = re.compile(rb"[^\r\n]*")


def find(data: bytes, stop: int, layout: Layout, start: int = 0) -> int | None:
    """The offset of the first such line from `start` to `stop`, which are starts of lines."""
    keys, first_bytes, hashes = _signs_of(layout.names)
    text, delimiter = arrow.as_bytes(data)[:stop], ord(layout.framing.delimiter)
    while len(keys) > 1 and (at := _next_suspect(text, start, delimiter, first_bytes, hashes)) >= 0:
        line = _LINE.match(data, at)
        assert line
        cells = cells_of(line[0].decode(errors="replace").lstrip("\ufeff# "), layout.framing)
        named = keys.intersection(map(name_key, cells))
        # Among words alone, a row such as "y,a" could have the values y and a.
        is_sure = len("".join(named)) > 2 or re.search(rb"[0-9]", data)
        is_other = b"".join(line[0].removeprefix(BOM).split()) != b"".join(
            layout.header.encode().split()
        )
        if 2 * len(named) > len(keys) and is_sure and is_other:
            return at
        start = line.end() + 1
    return None


@lru_cache(maxsize=4)
def _signs_of(names: tuple[str, ...]) -> tuple[set[str], Flags, Flags]:
    """The names that are words; and tables of how a header may start, and of their hashes."""
    words = [name for name in names if name and not is_plain(name)]
    first_bytes, hashes = np.zeros(256, np.bool_), np.zeros(HASHES, np.bool_)
    first_bytes[: _HASH + 1] = first_bytes[_DELETE:] = True
    first_bytes[[_LF, _CR]] = False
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
    """Whether a line starts with a name, and has another."""
    if at >= len(text) or not first_bytes[text[unsigned(at)]]:
        return False
    while at < len(text) - 1 and text[unsigned(at)] <= _HASH and text[unsigned(at)] != _LF:
        at += 1
    key, at = _hash_of_field(text, at, delimiter)
    is_name = hashes[key]
    while is_name and at < len(text) and text[at] == delimiter:
        key, at = _hash_of_field(text, at + 1, delimiter)
        if hashes[key]:
            return True
    return False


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
