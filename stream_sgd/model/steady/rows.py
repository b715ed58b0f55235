"""Reading the sample: the rows of any stretch of the stream, each with its weight."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.kernel.arrays import ENTRY_FIELDS, Encoded, Learner
from stream_sgd.model.steady.pools import (
    DRAW,
    RING_RATES,
    RINGS,
    ROW_COUNT,
    TARGET,
    TOKENS,
    WEIGHT,
    find_starts,
    unpack,
)

CHUNK_FLOATS = 1 << 16  # Rows are unpacked so many at a time, which stay in the cache.


def strata_of(targets: Floats, s: Learner) -> Integers:
    return (targets != 0 if s["regression"] else targets).astype(np.int64)


class Rows(NamedTuple):
    """Some sampled rows. Each weight allows for how densely the row's stratum was sampled."""

    starts: Integers
    counts: Floats
    targets: Floats
    weights: Floats
    tokens: Floats

    def take(self, which: Any) -> "Rows":
        return Rows(*(array[which] for array in self))


@dataclass(frozen=True, eq=False)
class SampledRows:
    state: Any
    order: Integers
    reservoir: Floats
    rings: Floats
    learner: Any

    def between(self, first: int, stop: int) -> Rows:
        """As many as it has of the rows with those counts, in order, at an even rate over them."""
        p, s = self.state, self.learner[0]
        starts = self._starts
        counts, draws, targets = (self.field(starts, name) for name in (ROW_COUNT, DRAW, TARGET))
        lacking = np.flatnonzero((p["page_since"].min(axis=1) > first) | (self.rings.size == 0))
        ring_rate = (*RING_RATES, 0.0)[lacking.max(initial=-1) + 1]
        own_rates = p["rates"][strata_of(targets, s)]
        rates = np.maximum(own_rates, ring_rate)
        is_copy = (starts >= len(self.reservoir)) & (draws < own_rates)
        chosen = np.flatnonzero((first <= counts) & (counts < stop) & (draws < rates) & ~is_copy)
        chosen = chosen[np.argsort(counts[chosen], kind="stable")]
        weights = self.field(starts[chosen], WEIGHT) / rates[chosen]
        return Rows(
            starts[chosen],
            counts[chosen],
            targets[chosen],
            weights,
            self.field(starts[chosen], TOKENS),
        )

    def field(self, starts: Integers, name: int) -> Floats:
        """One field of the headers."""
        values, is_early = np.empty(len(starts)), starts < len(self.reservoir)
        values[is_early] = self.reservoir[starts[is_early] + name]
        values[~is_early] = self.rings.reshape(-1)[starts[~is_early] - len(self.reservoir) + name]
        return values

    def chunks(self, rows: Rows, slots: Integers) -> Iterator[tuple[Rows, Encoded]]:
        """The rows as the encoder gave them, but with token t in the slot `slots[t]`."""
        columns = self.order.shape[1]
        floats = (
            self.state["columns"] + ENTRY_FIELDS * rows.tokens.mean() if len(rows.starts) else 0
        )
        size = max(int(CHUNK_FLOATS / (floats + 1)), 1)
        for first in range(0, len(rows.starts), size):
            part = rows.take(np.s_[first : first + size])
            length = len(part.starts)
            encoded = Encoded(
                np.full((length, columns), np.nan),
                np.empty(length + 1, np.int64),
                np.empty((ENTRY_FIELDS, int(part.tokens.sum()) + 1)),
            )
            unpack(
                self.reservoir,
                self.rings.reshape(-1),
                self.order,
                self.learner,
                slots,
                part.starts,
                *encoded,
            )
            yield part, encoded

    @cached_property
    def _starts(self) -> Integers:
        def starts_of(pool: Floats, rows: int) -> Integers:
            find_starts(pool, self.learner, starts := np.empty(rows + 1, np.int64))
            return starts[:-1]

        found = [starts_of(self.reservoir, self.state["kept"])]
        for number, page in enumerate(self.rings.reshape(2 * RINGS, -1) if self.rings.size else ()):
            first = len(self.reservoir) + number * len(page)
            found.append(first + starts_of(page, self.state["page_kept"].flat[number]))
        return np.concatenate(found)
