"""CSV records to columns of strings. The scanner steps in where a block's lines are not plain."""

import numpy as np
import pyarrow.compute as pc

from stream_sgd.data import arrow, column_groups
from stream_sgd.read.formats import scanner
from stream_sgd.read.formats.csv import fields
from stream_sgd.read.formats.csv.fields import Fields
from stream_sgd.read.formats.scanner import GOOD, LINE, STATUS, Records
from stream_sgd.read.layout.convert import invalid_utf8
from stream_sgd.read.layout.layout import Layout, Raw

BOM = "\ufeff".encode()


def parse(data: bytes, scanned: Records | None, layout: Layout) -> Raw:
    """Parse whole records. If they have not been `scanned`, they hold no quote."""
    if scanned is None and (found := fields.of_plain_lines(data, layout)):
        plain, is_ascii = found
        if is_ascii or _is_bare_utf8(data):
            lines = np.arange(len(plain.firsts))
            return Raw(_columns(plain, layout), lines, {}, scanner.text_by_line(data))

    framing = layout.framing
    scanned = scanned or scanner.scan(data, framing)
    tidy = scanned.as_array()
    problems = scanned.problems(framing.width) | invalid_utf8(tidy)
    firsts = (np.cumsum(scanned.table[:, STATUS] == GOOD) - 1) * framing.width
    firsts[list(problems)] = -1
    is_row = (firsts < 0) | ~arrow.to_flags(pc.equal(tidy, arrow.text(layout.header)))
    rows, places = np.flatnonzero(is_row), np.cumsum(is_row) - 1
    text = arrow.as_bytes(scanned.tidy)
    columns = _columns(Fields(text, scanned.field_ends, firsts[rows], framing.quoting), layout)
    problems = {int(places[record]): problem for record, problem in problems.items()}
    return Raw(columns, scanned.table[rows, LINE], problems, lambda row: scanned.text(rows[row]))


def _columns(found: Fields, layout: Layout) -> dict[str, arrow.Array]:
    columns = found.copy_out(layout.places)
    for name, group in layout.groups.items():
        columns[name] = column_groups.of(columns[name], len(group.spellings))
    return columns


def _is_bare_utf8(data: bytes) -> bool:
    """Whether it decodes, and has no byte order mark or NUL, which need the scanner."""
    whole = arrow.from_bytes(data, np.array([0, len(data)]))
    return BOM not in data and b"\0" not in data and not invalid_utf8(whole)
