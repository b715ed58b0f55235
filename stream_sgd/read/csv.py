"""CSV records to columns. pyarrow parses; the scanner steps in where a block is not plain."""

from contextlib import suppress
from functools import cache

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

__all__ = ["parse", "read_head"]

BOM = "\ufeff".encode()


def parse(data: bytes, scanned: Records | None, layout: Layout) -> Raw:
    """Parse whole records. If they have not been `scanned`, they hold no quote."""
    if scanned is None and (columns := _parse_plain(data, layout)):
        lines = np.arange(len(next(iter(columns.values()))))
        scan = cache(lambda: records.scan(data, layout.framing))
        return Raw(columns, lines, {}, lambda row: scan().text(row))

    scanned = scanned or records.scan(data, layout.framing)
    tidy = scanned.as_array()
    problems = scanned.problems(layout.framing.width) | invalid_utf8(tidy)
    good = np.ones(len(tidy), np.bool_)
    good[list(problems)] = False
    is_row = ~(good & arrow.to_flags(pc.equal(tidy, arrow.text(layout.header))))
    good &= is_row
    text = scanned.tidy if good.all() else arrow.to_bytes(tidy.filter(arrow.from_numpy(good)))[0]
    width, quoting = layout.framing.width, layout.framing.quoting and b'"' in scanned.data
    typed = _read(text, layout, width, quoting, typed=True)
    columns = typed or _read(text, layout, width, quoting, typed=False)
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
    columns = _read(data, layout, layout.framing.widest, quoting=False, typed=True)
    if not columns:
        return None
    blank = None
    for column in columns.values():
        if column.type == pa.float64():
            if not column.null_count:
                return columns  # So no line is blank, and none is the header again.
            empty = column.is_null()
        else:
            empty = pc.equal(pc.ascii_trim_whitespace(column), arrow.text(""))
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            is_typed = any(column.type == pa.float64() for column in columns.values())
            return columns if is_typed else None
    return None


def _is_utf8_without_bom(data: bytes) -> bool:
    with suppress(pa.ArrowInvalid):
        arrow.from_bytes(data, np.array([0, len(data)])).validate(full=True)
        return BOM not in data
    return False


def _read(
    text: bytes | np.ndarray, layout: Layout, fields: int, quoting: bool, typed: bool
) -> dict[str, arrow.Array] | None:
    """The columns that are read, with the numeric ones as floats if `typed`; None if it fails."""
    places = {
        name: str(place)
        for place, name in enumerate(layout.names)
        if name in layout.columns or name == layout.totals_in
    }
    types = {
        place: pa.float64()
        if typed and column and column.kind == "numeric" and not column.unit
        else pa.string()
        for name, place in places.items()
        for column in [layout.columns.get(name)]
    }
    if not len(text) or not places:
        return {name: pa.nulls(0, types[place]) for name, place in places.items()}
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(fields))),
                use_threads=False,
                block_size=len(text) + 1,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.framing.delimiter,
                quote_char='"' if quoting else False,
                newlines_in_values=quoting,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=["", *layout.gaps],
                decimal_point=layout.style.decimal,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = dict(zip(places, table.combine_chunks().to_batches()[0].columns, strict=True))
    return (
        columns if numbers.in_range(c for c in columns.values() if c.type == pa.float64()) else None
    )
