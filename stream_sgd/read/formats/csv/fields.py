"""Where each field of some CSV records ends, and chosen fields copied out as Arrow strings."""

from typing import NamedTuple

import numpy as np

from stream_sgd.data import arrow
from stream_sgd.jit.byte_scan import copy_span, next_of
from stream_sgd.jit.compile import between, compiled, inlined
from stream_sgd.jit.intrinsics import CHUNK, COPIED, bytes_between, count_bits, lowest_bit, unsigned
from stream_sgd.jit.types import Bounds, Bytes, Integers
from stream_sgd.read.formats.scanner import count_lines
from stream_sgd.read.layout.layout import Layout

AT_ONCE = 12  # Field ends are written this many at a time, used or not, to avoid a branch.

_LF, _CR, _QUOTE, _SPACE, _DELETE = b'\n\r" \x7f'
_ONE = np.uint64(1)


class Fields(NamedTuple):
    """Field f of row i lies between `ends[firsts[i] + f]` and the next end."""

    text: Bytes
    ends: Bounds
    firsts: Integers  # -1 for a bad row, whose cells are all empty.
    quoted: bool = False  # Whether a field that starts with a quote is in quotes.

    def copy_out(self, wanted: dict[str, Integers]) -> dict[str, arrow.Array]:
        """For each column or group, the cells at its places in the records, row by row."""
        text, written, columns = np.empty(len(self.text) + COPIED, np.uint8), 0, {}
        for name, places in wanted.items():
            bounds = np.empty(len(self.firsts) * len(places) + 1, np.int32)
            _copy_out(*self, places, text[written:], bounds)
            columns[name] = arrow.from_bytes(text[written:], bounds)
            written += bounds[-1]
        return columns


def of_plain_lines(data: bytes, layout: Layout) -> tuple[Fields, bool] | None:
    """The fields of lines that have no quotes, and whether the text is all ASCII.

    None if the scanner is needed: for a blank or ragged line, a repeated header or mixed line ends.
    """
    framing, rows, is_crlf = layout.framing, count_lines(data), data.endswith(b"\r\n")
    stride = framing.widest + is_crlf  # CR and LF each end a field, so CRLF adds an empty one.
    if not 0 < rows * stride <= len(data):
        return None
    text, ends = arrow.as_bytes(data), np.empty(rows * stride + 1 + CHUNK + AT_ONCE, np.int32)
    delimiter = ord(framing.delimiter)
    count, returns, is_ascii = _find_ends(text, delimiter, ends)
    header = arrow.as_bytes(layout.header.encode())
    is_regular = count == rows * stride and returns == rows * is_crlf
    if is_regular and _are_rows(text, ends[: count + 1], stride, framing.width, delimiter, header):
        return Fields(text, ends, np.arange(0, count, stride)), is_ascii
    return None


@compiled
def _find_ends(text: Bytes, delimiter: int, ends: Bounds) -> tuple[int, int, bool]:
    """Returns the count of ends (-1 if too many), that of CRs, and whether bytes are all 1-127."""
    count, returns, others, ends[0] = 0, 0, np.uint64(0), -1
    whole = len(text) - len(text) % CHUNK
    for at in range(0, whole, CHUNK):
        if count + CHUNK + AT_ONCE >= len(ends):
            return -1, 0, False
        crs = bytes_between(text, (at,), _CR, _CR)
        found = bytes_between(text, (at,), delimiter, delimiter) | crs
        found |= bytes_between(text, (at,), _LF, _LF)
        others |= ~bytes_between(text, (at,), 1, _DELETE)
        place, count, returns = count + 1, count + count_bits(found), returns + count_bits(crs)
        while found:
            for k in range(AT_ONCE):
                ends[unsigned(place + k)] = at + lowest_bit(found)
                found &= found - _ONE
            place += AT_ONCE
    if count + CHUNK >= len(ends):
        return -1, 0, False
    for at in between(whole, len(text)):
        ends[count + 1], byte = at, text[at]
        count += byte == delimiter or byte == _LF or byte == _CR
        returns += byte == _CR
        others |= np.uint64(not 0 < byte <= _DELETE)
    return count, returns, not others


@compiled
def _are_rows(
    text: Bytes, ends: Bounds, stride: int, width: int, delimiter: int, header: Bytes
) -> bool:
    for first in range(0, len(ends) - 1, stride):
        if text[ends[first + stride]] != _LF:
            return False
        if _could_be_header(text[ends[first] + 1 : ends[first + width]], header, delimiter):
            return False
    return True


@inlined
def _could_be_header(line: Bytes, header: Bytes, delimiter: int) -> bool:
    """Whether a line is blank or is the header, if spaces and separators do not count."""
    at = 0
    for byte in line:
        if byte > _SPACE and byte != delimiter:
            at = _past_filler(header, at, delimiter)
            if at == len(header) or header[at] != byte:
                return False
            at += 1
    return at == 0 or _past_filler(header, at, delimiter) == len(header)


@inlined
def _past_filler(text: Bytes, at: int, delimiter: int) -> int:
    while at < len(text) and (text[at] <= _SPACE or text[at] == delimiter):
        at += 1
    return at


@compiled
def _copy_out(
    text: Bytes,
    ends: Bounds,
    firsts: Integers,
    quoted: bool,
    places: Integers,
    cells: Bytes,
    bounds: Bounds,
) -> None:
    written, cell, bounds[0] = 0, 1, 0
    for first in firsts:
        if first < 0:
            bounds[cell : cell + len(places)] = written
            cell += len(places)
            continue
        for k in range(len(places)):
            field = first + places[k]
            start, stop = ends[unsigned(field)] + 1, ends[unsigned(field + 1)]
            while start < stop and text[unsigned(start)] == _SPACE:
                start += 1
            if quoted and text[unsigned(start)] == _QUOTE:
                written = _copy_unquoted(text, start + 1, stop - 1, cells, written)
            else:
                written = copy_span(text, start, stop, cells, written)
            bounds[unsigned(cell + k)] = written
        cell += len(places)


@inlined
def _copy_unquoted(text: Bytes, start: int, stop: int, cells: Bytes, written: int) -> int:
    """Each quote inside quotes is written twice."""
    while start < stop:
        quote = next_of(text, start, stop, _QUOTE, _QUOTE, _QUOTE)
        written, start = copy_span(text, start, min(quote + 1, stop), cells, written), quote + 2
    return written
