"""CSV records to columns. pyarrow parses; the scanner steps in where a block is not plain."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stream_sgd import arrow
from stream_sgd.read import numbers, records
from stream_sgd.read.cells import invalid_utf8, spread
from stream_sgd.read.header import read_head
from stream_sgd.read.layout import Layout, Raw
from stream_sgd.read.records import LINE, Records
from stream_sgd.values import Bytes

__all__ = ["parse", "read_head"]

_FLOAT, _STRING = pa.float64(), pa.string()
BOM = "\ufeff".encode()


def parse(data: bytes, scanned: Records | None, layout: Layout) -> Raw:
    """Parse whole records. If they have not been `scanned`, they hold no quote."""
    if scanned is None and (columns := _parse_plain(data, layout)):
        lines = np.arange(len(next(iter(columns.values()))))
        return Raw(columns, lines, {}, records.text_by_line(data))

    scanned = scanned or records.scan(data, layout.framing)
    tidy = scanned.as_array()
    problems = scanned.problems(layout.framing.width) | invalid_utf8(tidy)
    good = np.ones(len(tidy), np.bool_)
    good[list(problems)] = False
    is_row = ~(good & arrow.to_flags(pc.equal(tidy, arrow.text(layout.header))))
    good &= is_row
    text = scanned.tidy if good.all() else arrow.to_bytes(tidy.filter(arrow.from_numpy(good)))[0]
    width, quoting = layout.framing.width, layout.framing.quoting and b'"' in scanned.data
    columns = _read(text, layout, width, quoting)
    assert columns is not None, "the scanner lets through only what pyarrow can split"

    rows, places = np.flatnonzero(is_row), np.cumsum(is_row) - 1
    return Raw(
        spread(columns, good[rows]),
        scanned.table[rows, LINE],
        {int(places[record]): problem for record, problem in problems.items()},
        lambda row: scanned.text(rows[row]),
    )


def _parse_plain(data: bytes, layout: Layout) -> dict[str, arrow.Array] | None:
    """The columns, if each line is a row of the right width, and each number is a plain one."""
    if b"\0" in data or not (data.isascii() or _is_utf8_without_bom(data)):
        return None
    columns = _read(data, layout, layout.framing.widest, quoting=False)
    if not columns:
        return None
    # A blank line is empty in every column, and a repeated header has each column's own name.
    odd = None
    for name, column in columns.items():
        if column.type != pa.float64():
            own = pc.is_in(pc.ascii_trim_whitespace(column), arrow.from_strings(["", name]))
        elif column.null_count:
            own = column.is_null()
        else:
            return columns
        odd = own if odd is None else pc.and_(odd, own)
        if not pc.any(odd).as_py():
            return columns
    return None


def _is_utf8_without_bom(data: bytes) -> bool:
    with suppress(pa.ArrowInvalid):
        arrow.from_bytes(data, np.array([0, len(data)])).validate(full=True)
        return BOM not in data
    return False


def _read(
    text: bytes | Bytes, layout: Layout, fields: int, quoting: bool
) -> dict[str, arrow.Array] | None:
    """The columns that are read: as floats where all are plain numbers. None if a row is ragged."""
    numeric = {name for name, c in layout.columns.items() if c.kind == "numeric" and not c.unit}
    places = {
        name: str(place)
        for place, name in enumerate(layout.names)
        if name in layout.columns or name == layout.totals_in
    }
    if not len(text) or not places:
        return {name: pa.nulls(0, pa.string()) for name in places}
    reading = pyarrow.csv.ReadOptions(
        column_names=list(map(str, range(fields))), use_threads=False, block_size=len(text) + 1
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=layout.framing.delimiter,
        quote_char='"' if quoting else False,
        newlines_in_values=quoting,
        ignore_empty_lines=False,
    )
    for floats in (numeric, set()) if numeric else (set(),):
        converting = pyarrow.csv.ConvertOptions(
            column_types={p: _FLOAT if name in floats else _STRING for name, p in places.items()},
            include_columns=list(places.values()),
            null_values=["", *layout.gaps],
            decimal_point=layout.style.decimal,
            check_utf8=False,
        )
        try:
            table = pyarrow.csv.read_csv(pa.py_buffer(text), reading, parsing, converting)
        except pa.ArrowInvalid as error:
            if "conversion error" in str(error):
                continue
            return None
        columns = dict(zip(places, table.combine_chunks().to_batches()[0].columns, strict=True))
        if numbers.in_range([columns[name] for name in floats]):
            return columns
    return None
