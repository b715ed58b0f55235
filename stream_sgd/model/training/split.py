"""Which labelled rows are learnt, in what order, and which are kept aside."""

import math
import random
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from stream_sgd.errors import SettingError
from stream_sgd.jit.compile import compiled
from stream_sgd.jit.intrinsics import unsigned
from stream_sgd.jit.types import Bounds, Integers
from stream_sgd.model.settings import Training

DRAWS_AT_ONCE = 1 << 16


class Split(NamedTuple):
    """`order` lists the labelled rows: those to learn, those to validate on, the holdout."""

    order: Integers
    learning: int
    validation: int


def split(rows: int, training: Training, classes: Integers | None) -> Split:
    """Split `rows` labelled rows. Given their `classes`, validation takes a share of each."""
    kept = math.ceil((1 - Fraction(str(training.holdout))) * rows)
    if training.holdout and rows and kept == rows:
        problem = f"keeps none of the {rows} labelled rows aside. Raise it."
        raise SettingError("training.holdout", problem)
    generator = np.random.default_rng(training.seed)
    is_random = training.split == "random"
    is_drawn = is_random and training.holdout > 0
    order = draw(rows, kept, training.seed) if is_drawn else np.arange(rows)
    aside = np.zeros(kept, np.bool_)
    if training.early_stopping:
        strata = classes[order[:kept]] if classes is not None and is_random else np.zeros(kept)
        for stratum in np.unique(strata):
            members = np.flatnonzero(strata == stratum)
            if is_random:
                generator.shuffle(members)
            count = round(training.validation_fraction * len(members))
            aside[members[len(members) - count :]] = True
        if rows and not 0 < aside.sum() < kept:
            problem = f"cannot split {kept} rows. Change it."
            raise SettingError("training.validation_fraction", problem)
        order[:kept] = np.concatenate([order[:kept][~aside], order[:kept][aside]])
    learning = kept - int(aside.sum())
    if training.shuffle and not is_drawn:
        generator.shuffle(order[:learning])
    return Split(order, learning, kept - learning)


def draw(rows: int, count: int, seed: int) -> Integers:
    """`count` rows, each `rest.pop(Random(seed).randrange(len(rest)))`; then the rest."""
    rng, order, drawn = random.Random(seed), np.empty(rows, np.int64), 0
    taken = np.zeros(1 << rows.bit_length(), np.int32)
    while drawn < count:
        words = np.frombuffer(rng.randbytes(4 * DRAWS_AT_ONCE), "<u4").astype(np.int64)
        drawn = _draw(words, taken, order[:count], drawn, rows)
    order[:count] -= len(taken)  # From a leaf's number to its row's.
    is_left = np.ones(rows, np.bool_)
    is_left[order[:count]] = False
    order[count:] = np.flatnonzero(is_left)
    return order


@compiled
def _draw(words: Integers, taken: Bounds, order: Integers, first: int, rows: int) -> int:
    """`pop` would take linear time, so a binary tree counts the rows taken left of each node."""
    bits, drawn, ranks = 32, first, words
    for word in words:  # randrange(n) takes a word's top bits, as many as n has, until below n.
        while bits > 1 and (rows - drawn) >> (bits - 1) == 0:
            bits -= 1
        if drawn < len(order) and word >> (32 - bits) < rows - drawn:
            ranks[drawn - first], order[drawn], drawn = word >> (32 - bits), 1, drawn + 1
    span, nodes = len(taken) // 2, order[first:drawn]
    while span:  # All draws go down a level together, so their cache misses overlap.
        for n in range(len(nodes)):
            on_the_left = span - taken[unsigned(nodes[n])]
            goes_right = int(ranks[n] >= on_the_left)
            taken[unsigned(nodes[n])] += 1 - goes_right
            ranks[n], nodes[n] = ranks[n] - goes_right * on_the_left, 2 * nodes[n] + goes_right
        span //= 2
    return drawn
