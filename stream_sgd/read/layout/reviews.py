"""A reader's provisional columns: counts their values, and says at which rows they change.

The tallies are entries of the cursor, so a checkpoint has them as they were at its own row.
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from stream_sgd.data import arrow, column_groups
from stream_sgd.data.column import Column
from stream_sgd.data.provisional import MOST_PROVISIONAL, Tally, announce, settle
from stream_sgd.data.values import is_value, name_key
from stream_sgd.read.layout.infer import Inference
from stream_sgd.read.layout.layout import Layout, Raw
from stream_sgd.read.sources.source import Cursor

ENTRY = "column "


@dataclass
class Review:
    """What one piece's rows come to."""

    changes: defaultdict[int, dict[str, Column]] = field(default_factory=lambda: defaultdict(dict))
    excused: dict[str, range] = field(default_factory=dict)
    # By key: the tally before the piece, and the rows and texts of its values there.
    values: dict[str, tuple[Tally, list[int], list[str]]] = field(default_factory=dict)

    def cursor_before(self, row: int) -> Cursor:
        return {
            ENTRY + key: tally.plus(texts[: bisect_left(rows, row)]).snapshot()
            for key, (tally, rows, texts) in self.values.items()
        }


class Reviewer:
    def __init__(self, cursor: Cursor) -> None:
        entries = {key: entry for key, entry in cursor.items() if key.startswith(ENTRY)}
        self._tallies = {k.removeprefix(ENTRY): Tally.from_snapshot(e) for k, e in entries.items()}
        self._open = {key for key, tally in self._tallies.items() if tally.wanted}

    def watch(self, name: str, rests_on: int) -> None:
        if (key := name_key(name)) not in self._tallies and len(self._open) < MOST_PROVISIONAL:
            self._tallies[key] = Tally(rests_on)
            self._open.add(key)

    def review(self, raw: Raw, layout: Layout, inference: Inference) -> Review:
        review, source = Review(), inference.source
        for name, column in layout.columns.items() if self._open else ():
            if (key := name_key(name)) not in self._open or inference.roles.features.kind_of(name):
                continue
            tally = self._tallies[key]
            rows, texts = _values(_cells_of(name, raw, layout), tally.wanted, inference)
            review.values[key], self._tallies[key] = (tally, rows, texts), tally.plus(texts)
            if not self._tallies[key].wanted:
                self._open.remove(key)
            if unseen := rows[max(tally.rests_on - tally.values.total(), 0) :]:
                review.excused[column.name] = range(unseen[0], unseen[-1] + 1)
            for place, values in tally.reviews(texts):
                blank = Column(column.name, missing=tuple(source.na_values))
                styles = [layout.style, *inference.styles]
                settled = settle(inference.file, blank, values, styles, source.day_first)
                if settled.kind != column.kind or (
                    settled.kind != "categorical" and settled != column
                ):
                    announce(column, settled, values)
                    review.changes[rows[place]][name] = column = settled
        return review


def _cells_of(name: str, raw: Raw, layout: Layout) -> arrow.Array:
    if name in raw.columns:
        return raw.columns[name].cast(pa.string())
    group = next(key for key, group in layout.groups.items() if name in group.spellings)
    members = layout.groups[group].spellings
    places = np.arange(len(raw.lines)) * len(members) + members.index(name)
    return column_groups.cells_of(raw.columns[group]).take(arrow.from_numpy(places))


def _values(cells: arrow.Array, most: int, inference: Inference) -> tuple[list[int], list[str]]:
    """The rows and the texts of the first values."""
    texts, codes = arrow.distinct(cells)
    texts = [text.strip() for text in texts]
    are_values = np.array([*(is_value(text, inference.source.na_values) for text in texts), False])
    rows = np.flatnonzero(are_values[codes])[:most].tolist()
    return rows, [texts[code] for code in codes[rows].tolist()]
