"""A bounded sample of the rows that have been learnt, in which their order plays no part.

The *reservoir* holds rows from the whole stream. When it is full, it lowers the sampling rates of
its largest strata, so a rare class is kept whole. From then on the *rings* hold the latest rows
too, more densely, for `order: time`.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data.values import MOST_CLASSES
from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.kernel.arrays import NUMBERS, OUTPUT, Encoded
from stream_sgd.model.metrics.accumulators import Scored
from stream_sgd.model.steady.pools import (
    ARRIVAL,
    CHANCE,
    POSITION,
    RINGS,
    SAMPLE_STATE,
    drop_rows_over_rates,
    offer_rows,
)
from stream_sgd.model.steady.rewriting import Rewrite, rewritten
from stream_sgd.model.steady.rows import SampledRows

RESERVOIR_FLOATS, PAGE_FLOATS = 3_200_000, 72_000  # 25.6 MB, and 5.8 MB in all the rings.
RESERVOIR_SHARE = 0.8  # Of `sample_rows`.
THINNED_TO = 0.75
_NOT_GIVEN = np.zeros((0, 0))


class Sample:
    """`learner` is the live model's record. With `most_rows`, bytes are not limited."""

    def __init__(self, learner: Any, most_rows: int | None) -> None:
        self._learner, self._state = learner, np.zeros(1, SAMPLE_STATE)
        self._p, self._most_rows = self._state[0], most_rows
        self._p["rates"] = 1.0
        self._order = np.zeros((2, 0), np.int64)
        self._reservoir, self._rings = np.zeros(0), np.zeros((RINGS, 2, 0))
        self._readers: WeakSet[SampledRows] = WeakSet()  # While it has any, no row may move.
        self._set_limits()

    @property
    def is_on(self) -> bool:
        return self._most_rows != 0

    @property
    def rows(self) -> int:
        """How many have been offered."""
        return int(self._p["rows"])

    @property
    def arrays(self) -> tuple[Any, Integers, Floats, Floats]:
        return self._state, self._order, self._reservoir, self._rings

    def add_numbers(self, places: list[int]) -> None:
        """As `Parameters.add_numbers`."""
        self._set_arrivals(np.insert(self._order[ARRIVAL], places, 0))

    def add(self, encoded: Encoded, scored: Scored, given: Floats = _NOT_GIVEN) -> None:
        """Offer the rows whose `actual` is not NaN."""
        inputs: tuple[Any, ...] = self._learner, *encoded, given, *scored
        done = 0
        while self.is_on and (done := offer_rows(done, *self.arrays, *inputs)) < len(scored.actual):
            self._make_room()

    def add_refused(self, row: Floats, tokens: int, target: float, weight: float) -> float:
        """Offer again the row that `learn_and_offer` had no room for. Returns its prediction."""
        columns, prediction = len(self._order[0]), float(self._p["refused_prediction"])
        self._p["refused_prediction"] = 0.0
        encoded = Encoded(row[NUMBERS : NUMBERS + 1], np.array([columns, columns + tokens]), row)
        header = (np.full(1, value) for value in (target, weight, prediction))
        self.add(encoded, Scored._make([*header, row[OUTPUT : OUTPUT + 1]]))
        return prediction

    def read(self, with_rings: bool = False) -> SampledRows:
        """The rows as they are now. Another thread may read them while more are added."""
        reservoir = self._reservoir[: self._p["used"]]
        rings = self._rings[:, :, : None if with_rings else 0].copy()
        rows = SampledRows(
            self._state.copy()[0], self._order.copy(), reservoir, rings, self._learner.copy()
        )
        self._readers.add(rows)
        return rows

    def rewrite(self, change: Rewrite) -> None:
        """Call this before the learner's record is changed."""
        p, record = self._p, self._learner[0]
        keeps_arrival = change.keeps_number[self._order[POSITION, : p["columns"]] - 1]
        width = 2 if record["sparse"] or record["interactions"] else 1
        rows = rewritten(self._reservoir[: p["used"]], width, keeps_arrival, change)
        self._reservoir, self._readers = np.concatenate([np.zeros(0), *rows]), WeakSet()
        p["used"], p["kept"], p["columns"] = len(self._reservoir), len(rows), keeps_arrival.sum()
        for page in zip(*p["page_used"].nonzero(), strict=True):
            rows = rewritten(
                self._rings[page][: p["page_used"][page]], width, keeps_arrival, change
            )
            rows = rows[: np.searchsorted(np.cumsum(list(map(len, rows))), PAGE_FLOATS, "right")]
            p["page_used"][page], p["page_kept"][page] = sum(map(len, rows)), len(rows)
            self._rings[page][: p["page_used"][page]] = np.concatenate([np.zeros(0), *rows])
        if change.classes is not None:
            kept = np.flatnonzero(change.classes >= 0)
            for name, unused in ("rates", 1), ("sizes", 0):
                p[name][: len(kept)], p[name][len(kept) :] = p[name][kept], unused
        arrivals = np.append(0, np.cumsum(keeps_arrival))
        self._set_arrivals(arrivals[self._order[ARRIVAL, change.keeps_number]])

    def keep_within_limits(self) -> None:
        """For when the limits have been lowered, or the rows have grown."""
        while self._p["kept"] > self._p["most_kept"] or self._p["used"] > self._most_floats:
            self._thin()
        self._move_reservoir(self._p["used"])
        self._start_rings()

    def empty_for_shard(self) -> None:
        """Keep only the rates, so that a shard sends back no row that would be dropped."""
        self._reservoir, self._p["used"], self._p["kept"] = np.zeros(0), 0, 0
        self._p["sizes"] = 0
        self._drop_rings()

    def begin_shard(self, seed: int) -> None:
        """Each shard counts its rows from the same number, so it needs draws of its own."""
        self._p["seed"] = seed
        self._drop_rings()

    def merge(
        self, shards: Sequence["Sample"], slots: list[Integers], classes: list[Integers]
    ) -> None:
        """Add each shard's rows, after the last one's. Its tokens and classes are renumbered."""
        before = rows = self.rows
        self._drop_rings()
        for shard, own_slots, numbers in zip(shards, slots, classes, strict=True):
            strata = numbers if len(numbers) else np.arange(2)
            rates = np.minimum(self._p["rates"][strata], shard._p["rates"][: len(strata)])
            if (rates < self._p["rates"][strata]).any():
                self._p["rates"][strata] = rates
                self._drop_rows_over_rates()
            theirs = shard.read()
            for part, encoded in theirs.chunks(theirs.between(0, shard.rows), own_slots):
                count, draw, target, weight, prediction, chance = (
                    theirs.field(part.starts, n) for n in range(CHANCE + 1)
                )
                if len(numbers):
                    target, prediction = numbers[np.array([target, prediction], np.intp)].astype(
                        float
                    )
                given = np.array([count + rows - before, draw, chance])
                self.add(encoded, Scored(target, weight, prediction, _NOT_GIVEN), given)
            rows += shard.rows - before
        self._p["rows"] = rows
        self._set_limits()
        self._start_rings()

    def snapshot(self) -> Tree:
        used = self._p["page_used"]
        pages = {
            f"{ring} {page}": self._rings[ring, page, : used[ring, page]]
            for ring, page in zip(*used.nonzero(), strict=True)
        }
        return {
            "state": self._state,
            "most_rows": self._most_rows,
            "arrivals": self._order[ARRIVAL],
            "reservoir": self._reservoir[: self._p["used"]],
            "pages": pages,
            "has_rings": bool(self._rings.size),
        }

    def restore(self, saved: Tree) -> None:
        """It may have been saved under another `most_rows`."""
        for name in saved["state"].dtype.names:
            self._state[name] = saved["state"][name]
        self._set_arrivals(saved["arrivals"])
        self._reservoir = saved["reservoir"].copy()
        if saved["most_rows"] != self._most_rows:
            self._drop_rings()
            self._set_limits()
            self.keep_within_limits()
        elif saved["has_rings"]:
            self._rings = np.zeros((RINGS, 2, PAGE_FLOATS))
            for key, rows in saved["pages"].items():
                ring, page = map(int, key.split())
                self._rings[ring, page, : len(rows)] = rows

    def _set_limits(self) -> None:
        self._most_floats = self._p["most_kept"] = self._p["most_in_page"] = sys.maxsize
        if self._most_rows is None:
            self._most_floats = RESERVOIR_FLOATS
        else:
            self._p["most_kept"] = math.ceil(RESERVOIR_SHARE * self._most_rows)
            self._p["most_in_page"] = (self._most_rows - self._p["most_kept"]) // (2 * RINGS)

    def _set_arrivals(self, arrivals: Integers) -> None:
        self._order = np.array([np.zeros_like(arrivals), arrivals])
        self._order[POSITION, arrivals[arrivals > 0] - 1] = np.flatnonzero(arrivals) + 1

    def _make_room(self) -> None:
        size = len(self._reservoir)
        if self._p["kept"] < self._p["most_kept"] and size < self._most_floats:
            # Pages cost nothing until they are written, so grow in long strides and copy little.
            room = min(max(40 * size, 2_000), 2 * size + RESERVOIR_FLOATS, self._most_floats)
            self._move_reservoir(room)
        else:
            self._thin()
            self._start_rings()

    def _move_reservoir(self, room: int) -> None:
        rows = self._reservoir[: self._p["used"]]
        self._reservoir, self._readers = np.empty(room), WeakSet()
        self._reservoir[: len(rows)] = rows

    def _start_rings(self) -> None:
        if not self._rings.size and self._p["most_in_page"] and self._p["rates"].min() < 1:
            self._rings, self._p["page_since"] = np.zeros((RINGS, 2, PAGE_FLOATS)), self._p["rows"]

    def _drop_rings(self) -> None:
        self._rings = np.zeros((RINGS, 2, 0))
        for name in "page", "page_used", "page_kept", "page_since", "most_in_page":
            self._p[name] = 0

    def _thin(self) -> None:
        """Cut the largest strata to one size, such that THINNED_TO of the rows are left."""
        ascending = np.sort(sizes := self._p["sizes"])
        left = THINNED_TO * sizes.sum() - ascending.cumsum() + ascending
        largest = (left / np.arange(MOST_CLASSES, 0, -1)).max()
        self._p["rates"][sizes > largest] *= largest / sizes[sizes > largest]
        self._drop_rows_over_rates()

    def _drop_rows_over_rates(self) -> None:
        if self._readers:
            self._move_reservoir(len(self._reservoir))
        drop_rows_over_rates(self._state, self._reservoir, self._learner)
