"""The one scanner that frames records and counts their lines.

A quote opens only at a field's start, and closes only before a separator or a line end. A record
that breaks this rule or is too long has its first line rejected. The scan goes on from the next.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from stream_sgd.data import arrow
from stream_sgd.jit.byte_scan import copy_span, next_of
from stream_sgd.jit.compile import compiled, inlined
from stream_sgd.jit.intrinsics import CHUNK, COPIED, bytes_between, count_bits, unsigned
from stream_sgd.jit.types import Bounds, Bytes, Integers

LONGEST_RECORD = 4 << 20
MOST_BREAKS = 1_000  # Line breaks in a quoted field. It limits the wait after a stray quote.
SHOWN_BYTES = 10_000  # Of a bad row's text.

GOOD, BLANK, RAGGED, STRAY_QUOTE, OVERLONG, ORPHANED, CUT_OFF, TORN, UNFINISHED = range(9)
COLUMNS = 6
START, END, LINE, FIELDS, STATUS, TIDY_END = range(COLUMNS)

_LF, _CR, _QUOTE, _SPACE, _TAB, _BACKSLASH, _POINT = b'\n\r" \t\\.'
_N, _R, _T, _NULL = b"nrtN"
_ESCAPE = re.compile(r'\\([",;|\t]|$)')
_BOM = tuple("\ufeff".encode())

# A framing's delimiter and quote (-1 for none), its width and widest, `aligned` and `escapes`.
Shape = tuple[int, int, int, int, bool, bool]


class Framing(NamedTuple):
    """How records are laid out. With no delimiter, each line is a record of one field."""

    delimiter: str = ""
    quoting: bool = False
    width: int = 0  # The fields that a record must have; 0 for any number.
    widest: int = 0  # Fields past `width` are dropped, and those past `widest` must be empty.
    aligned: bool = False  # The delimiter is any number of spaces.
    escapes: bool = False  # A backslash escapes the next character, as in a database's dump.

    def needs_scan(self, data: bytes) -> bool:
        """Whether more than separators and line ends may bear on where its fields are."""
        return self.aligned or (self.quoting and b'"' in data) or (self.escapes and b"\\" in data)


class Records(NamedTuple):
    """The complete records at the start of `data`."""

    data: bytes
    table: Integers  # A row for each record that is not blank. LINE counts from 0.
    tidy: Bytes  # The good records, each with one LF, `width` fields and no space before a quote.
    length: int  # The bytes that were framed.
    field_ends: Bounds  # If there is a width: -1, and then where each field of `tidy` ends.

    def text(self, record: int) -> str:
        start, end = self.table[record, [START, END]]
        return _shown(self.data[start:end])

    def as_array(self) -> arrow.Array:
        """Each record's tidy bytes: none for a bad one. They may not be valid UTF-8."""
        return arrow.from_bytes(self.tidy, np.append(0, self.table[:, TIDY_END]))

    def problems(self, width: int) -> dict[int, str]:
        reasons = {
            STRAY_QUOTE: "a quote opens a field and does not close it",
            OVERLONG: f"the line is longer than {LONGEST_RECORD >> 20} MB",
            ORPHANED: "this is the rest of a line that was read before it was complete",
            CUT_OFF: "the run was stopped before the rest of this line came",
            TORN: "the file ends in the middle of this line",
        }
        bad = np.flatnonzero(self.table[:, STATUS] != GOOD)
        found = zip(bad.tolist(), *self.table[bad].T[[FIELDS, STATUS]].tolist(), strict=True)
        hint = "; if a backslash is an escape, set source.escapes to true"
        return {
            record: reasons.get(status, f"{fields} fields where {width} are expected")
            + hint * (status <= STRAY_QUOTE and bool(_ESCAPE.search(self.text(record))))
            for record, fields, status in found
        }


def one_bad_line(start: bytes, status: int) -> Records:
    """A line that was passed over without being held in memory."""
    start = start[:SHOWN_BYTES]
    table = np.array([[0, len(start), 0, 0, status, 0]])
    return Records(start, table, np.zeros(0, np.uint8), len(start), np.zeros(0, np.int32))


def count_lines(data: bytes) -> int:
    """The count of line ends: LF, CRLF or CR."""
    return _count_inner_ends(np.frombuffer(data, np.uint8)) + data.endswith((b"\n", b"\r"))


def line_starts(data: bytes) -> Integers:
    """0, and then the offset after each line end."""
    codes = np.frombuffer(data, np.uint8)
    ends = codes == _LF
    if b"\r" in data:
        returns = codes == _CR
        returns[:-1] &= ~ends[1:]
        ends |= returns
    return np.append(0, np.flatnonzero(ends) + 1)


def text_by_line(data: bytes) -> Callable[[int], str]:
    """Gives a line's text as `Records.text` would, without a scan."""
    starts = cache(lambda: line_starts(data))
    return lambda line: _shown(data[starts()[line] : starts()[line + 1]].rstrip(b"\r\n"))


def _shown(text: bytes) -> str:
    return text[:SHOWN_BYTES].decode(errors="backslashreplace")


def scan(data: bytes, framing: Framing, final: bool = True) -> Records:
    """Frame `data`. Unless it is `final`, a record that more bytes could change is left out."""
    table = np.empty((count_lines(data) + 1, COLUMNS), np.int64)
    tidy = np.empty(len(data) + 1 + COPIED, np.uint8)
    delimiter = ord(framing.delimiter) if framing.delimiter else -1
    shape = delimiter, _QUOTE if framing.quoting else -1, *framing[2:]
    ends = np.empty(min(len(table) * framing.width, len(data) + 1) + 2, np.int32)
    count, length = _scan(np.frombuffer(data, np.uint8), shape, final, table, tidy, ends)
    tidy = tidy[: table[count - 1, TIDY_END] if count else 0]
    return Records(data, table[:count], tidy, length, ends)


@compiled
def _count_inner_ends(data: Bytes) -> int:
    count, whole = 0, max(len(data) - 1, 0) // CHUNK * CHUNK
    for at in range(0, whole, CHUNK):
        lone = bytes_between(data, (at,), _CR, _CR) & ~bytes_between(data, (at + 1,), _LF, _LF)
        count += count_bits(bytes_between(data, (at,), _LF, _LF) | lone)
    for at in range(whole, len(data) - 1):
        count += data[at] == _LF or (data[at] == _CR and data[at + 1] != _LF)
    return count


@compiled
def _scan(
    data: Bytes, shape: Shape, final: bool, table: Integers, tidy: Bytes, ends: Bounds
) -> tuple[int, int]:
    count = start = line = written = kept_fields = 0
    ends[0] = -1
    while start < len(data):
        first = _past_padding(data, start)
        status, end, fields, tidy_end, has_breaks = _record(
            data, first, shape, tidy, written, ends[kept_fields:]
        )
        is_one_line = status <= RAGGED and not has_breaks and end - first <= LONGEST_RECORD
        first_end = end if is_one_line else _line_end(data, first, len(data))
        if first_end - first > LONGEST_RECORD:
            status = OVERLONG
        elif end - first > LONGEST_RECORD or (status == UNFINISHED and final):
            status = STRAY_QUOTE
        elif status == RAGGED and end > first_end:
            status = STRAY_QUOTE if end < len(data) or final else UNFINISHED
        if status == STRAY_QUOTE or status == OVERLONG:
            end = first_end
        # At the very end, even a CR may be only half of a line end.
        is_open = end == len(data) or (end == len(data) - 1 and data[end] == _CR)
        if status == UNFINISHED or (is_open and not final):
            break
        if status != BLANK:
            if status == GOOD:
                written, kept_fields = tidy_end, kept_fields + shape[2]
            table[count, START], table[count, END], table[count, LINE] = first, end, line
            table[count, FIELDS], table[count, STATUS] = fields, status
            table[count, TIDY_END] = written
            count += 1
        while first_end < end:
            line += 1
            first_end = _line_end(data, _next_line(data, first_end), end)
        start, line = _next_line(data, end), line + 1
    return count, start


@inlined
def _record(
    data: Bytes, at: int, shape: Shape, tidy: Bytes, written: int, ends: Bounds
) -> tuple[int, int, int, int, bool]:
    """Copy one record. Returns (status, end, field count, the copy's end, spans lines)."""
    delimiter, quote, width, widest, aligned, escapes = shape
    stop = min(len(data), at + LONGEST_RECORD + 1)
    if delimiter < 0:  # Only lines are wanted, and no copy.
        end = _line_end(data, at, stop)
        return BLANK if _is_blank(data, at, end) else GOOD, end, 1, written, False
    is_dot = at + 1 < stop and data[at] == _BACKSLASH and data[at + 1] == _POINT
    if is_dot and _line_end(data, at, stop) == at + 2:  # It ends PostgreSQL's dump.
        return BLANK, at + 2, 1, written, False
    fields = filled = 0  # `filled` is the last field, from 1, that holds something.
    kept, is_blank, has_breaks = written, True, False
    while True:
        fields += 1
        while at < stop and data[unsigned(at)] == _SPACE and (aligned or delimiter != _SPACE):
            at += 1
        if escapes:
            before = written
            status, at, written, breaks = _escaped_field(data, at, stop, shape, tidy, written)
            if status != GOOD:
                return status, at, fields, written, has_breaks
            has_breaks, filled = has_breaks or breaks, fields if written > before else filled
        elif at < stop and data[unsigned(at)] == quote:
            opening = at
            at, breaks = _closing_quote(data, at + 1, stop)
            if at == stop:
                return UNFINISHED, at, fields, written, has_breaks
            if data[at] != _QUOTE:
                return STRAY_QUOTE, at, fields, written, has_breaks
            written = copy_span(data, opening, at + 1, tidy, written)
            has_breaks |= breaks
            filled = fields if at > opening + 1 else filled
            at += 1
            while at < stop and data[unsigned(at)] == _SPACE and delimiter != _SPACE:
                at += 1
            if at < stop and not _ends_field(data[at], delimiter):
                return STRAY_QUOTE, at, fields, written, has_breaks
        else:
            end = _field_end(data, at, stop, delimiter)
            filled = filled if _is_blank(data, at, end) else fields
            at, written = end, copy_span(data, at, end, tidy, written)
        if fields <= width or not width:
            kept, is_blank = written, filled == 0
            ends[fields if width else 1] = written
        if width and filled > widest and has_breaks:
            # Do not follow a stray quote through the file.
            return RAGGED, at, fields, written, has_breaks
        if at == stop or data[unsigned(at)] != delimiter:
            break
        tidy[unsigned(written)] = delimiter
        at, written = at + 1, written + 1
    tidy[kept] = _LF
    is_ragged = width > 0 and (fields < width or filled > widest)
    status = BLANK if is_blank and filled <= widest else RAGGED if is_ragged else GOOD
    return status, at, fields, kept + 1, has_breaks


@inlined
def _escaped_field(
    data: Bytes, at: int, stop: int, shape: Shape, tidy: Bytes, written: int
) -> tuple[int, int, int, bool]:
    """Copy a field without its escapes. Returns (status, end, the copy's end, spans lines)."""
    delimiter, quote, first, lines = shape[0], shape[1], at, 0
    is_quoted = is_open = at < stop and data[at] == quote
    while at < stop and (is_open or not _ends_field(data[at], delimiter)):
        byte, after = int(data[at]), int(data[at + 1]) if at + 1 < stop else -1
        if (is_quoted and not is_open and byte != _SPACE) or lines > MOST_BREAKS:
            return STRAY_QUOTE, at, written, lines > 0
        if is_quoted and not is_open:
            at += 1
            continue
        is_pair = is_open and at > first and byte == _QUOTE and after == _QUOTE
        if is_pair or (byte == _BACKSLASH and after >= 0 and after != _NULL):
            if after == _QUOTE and (is_open or (at == first and quote >= 0)):
                tidy[written], written = _QUOTE if is_open else byte, written + 1
            byte = _LF if after == _N else _CR if after == _R else _TAB if after == _T else after
            at += 1
        elif byte == _QUOTE and at > first:
            is_open = False
        lines += data[at] == _LF or data[at] == _CR
        tidy[written], written, at = byte, written + 1, at + 1
    return UNFINISHED if is_open else GOOD, at, written, lines > 0


@inlined
def _ends_field(byte: int, delimiter: int) -> bool:
    return byte == delimiter or byte == _LF or byte == _CR


@inlined
def _field_end(data: Bytes, at: int, stop: int, delimiter: int) -> int:
    """The next separator or line end. The range from LF to CR also takes in VT and FF."""
    at = next_of(data, at, stop, delimiter, _LF, _CR)
    while at < stop and not _ends_field(data[unsigned(at)], delimiter):
        at = next_of(data, at + 1, stop, delimiter, _LF, _CR)
    return at


@inlined
def _is_blank(data: Bytes, at: int, stop: int) -> bool:
    while at < stop and data[unsigned(at)] <= _SPACE:
        at += 1
    return at >= stop


@inlined
def _closing_quote(data: Bytes, at: int, stop: int) -> tuple[int, bool]:
    """The closing quote's offset, or where the search gave up; and whether it passed a line end."""
    lines, has_breaks = 0, False
    while True:
        at = _field_end(data, at, stop, _QUOTE)
        is_quote = at < stop and data[unsigned(at)] == _QUOTE
        if at == stop or (is_quote and (at + 1 == stop or data[unsigned(at + 1)] != _QUOTE)):
            return at, has_breaks
        lines, has_breaks = lines + (data[at] == _LF), has_breaks or not is_quote
        if lines > MOST_BREAKS:
            return at, has_breaks
        at += 1 + is_quote


@inlined
def _past_padding(data: Bytes, at: int) -> int:
    """Past the NULs that a truncated file can start with, and past a byte order mark."""
    while at < len(data) and data[at] == 0:
        at += 1
    has_mark = at + 2 < len(data) and (data[at], data[at + 1], data[at + 2]) == _BOM
    return at + len(_BOM) if has_mark else at


@inlined
def _line_end(data: Bytes, at: int, stop: int) -> int:
    return max(at, _field_end(data, at, stop, _LF))


@inlined
def _next_line(data: Bytes, end: int) -> int:
    is_crlf = end + 1 < len(data) and data[end] == _CR and data[end + 1] == _LF
    return min(end + 1 + is_crlf, len(data))
