"""A spreadsheet's rows of totals, told from the rows of a brand named Total by their numbers."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_sgd.data import arrow, column_groups
from stream_sgd.data.cells.trimming import trimmed
from stream_sgd.data.feature_settings import FeatureSettings
from stream_sgd.errors import UsageError
from stream_sgd.jit.types import Flags, Floats
from stream_sgd.read.layout.layout import Layout, Raw

MOST_COMPARED = 32  # Numeric columns.
BEYOND = 2.0  # A sum is at least this many times the largest number in the head.
TOTALS = frozenset(
    spelling + colon
    for word in ("Total", "Totals", "Grand Total", "Grand total", "Summe", "Gesamt")
    for spelling in (word, word.lower(), word.upper())
    for colon in ("", ":")
)


def watch_for_totals(
    layout: Layout, head: Raw, is_whole: bool, features: FeatureSettings, file: str
) -> Layout:
    """Say how to know a row of totals, and refuse a short file that ends in an unmarked one."""
    first = next((name for name in layout.names if name), "")
    numeric = [(name, c) for name, c in layout.columns.items() if c.kind == "numeric"]
    values = {
        c.key: arrow.to_floats(c.parse(head.columns[n])[0]) for n, c in numeric[:MOST_COMPARED]
    }
    is_marked = _is_marked(head.columns[first])
    ends_in_sum = {key: is_whole and _ends_in_sum(column) for key, column in values.items()}
    if len(values) > 1 and all(ends_in_sum.values()) and not is_marked.any():
        raise UsageError(f"{file}: the last row is the totals of the others. Remove it.")
    # Among numbers or dates, the word "Total" makes a bad row anyway.
    column = layout.columns.get(first)
    if (column and column.kind in ("numeric", "datetime")) or features.kind_of(first):
        return layout
    limits = {}
    for key, numbers in values.items():
        usual = numbers[~is_marked & ~np.isnan(numbers)]
        if ends_in_sum[key] and is_marked[-1]:
            limits[key] = float(np.nextafter(abs(numbers[-1]), 0))
        elif (np.diff(usual) < 0).any():  # A counter outgrows its head.
            limits[key] = BEYOND * float(np.abs(usual).max())
    return replace(layout, totals_in=first if limits else None, totals_from=limits)


def rows_of_totals(
    cells: arrow.Array, table: arrow.Table, targets: Floats, layout: Layout
) -> dict[int, str]:
    """The rows that start with a word such as "Total", and whose numbers could be sums."""
    if not len(rows := np.flatnonzero(_is_marked(cells))):
        return {}
    keys = tuple(layout.totals_from)
    sizes = column_groups.matrix(column_groups.of_table(table), keys, len(targets))[rows]
    sizes[:, [layout.by_key[key].role == "target" for key in keys]] = targets[rows, np.newaxis]
    large = (np.abs(sizes) > list(layout.totals_from.values())).sum(axis=1)
    is_totals = (large > 0) & (2 * large >= np.count_nonzero(sizes == sizes, axis=1))
    why = "this looks like a row of totals; if not, list its first column in features.categorical"
    return dict.fromkeys(rows[is_totals].tolist(), why)


def _is_marked(cells: arrow.Array) -> Flags:
    if not pa.types.is_string(cells.type) or (marked := trimmed(cells, TOTALS, "\0")) is cells:
        return np.zeros(len(cells), np.bool_)
    return arrow.to_flags(pc.equal(marked, arrow.text("\0")))


def _ends_in_sum(numbers: Floats) -> bool:
    is_long = np.count_nonzero(np.nan_to_num(numbers[:-1])) >= 3
    return bool(is_long and np.isclose(np.nansum(numbers[:-1]), numbers[-1], rtol=1e-6, atol=0))
