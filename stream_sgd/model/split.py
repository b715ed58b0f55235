"""Which labelled rows are learnt, in what order, and which are kept aside."""

import math
import random
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from stream_sgd.compiled import compiled
from stream_sgd.errors import SettingError
from stream_sgd.model.settings import Training
from stream_sgd.values import Flags, Integers

DRAWS_AT_ONCE = 1 << 16
FAN_OUT = 64


class Split(NamedTuple):
    """`order` lists the labelled rows: those to learn, those to validate on, the holdout."""

    order: Integers
    learning: int
    validation: int


def split(rows: int, training: Training, classes: Integers | None) -> Split:
    """Split so many labelled rows. Given their `classes`, validation takes a share of each."""
    kept = math.ceil((1 - Fraction(str(training.holdout))) * rows)
    if training.holdout and rows and kept == rows:
        raise SettingError(
            "training.holdout", f"keeps none of the {rows} labelled rows aside. Raise it."
        )
    generator = np.random.default_rng(training.seed)
    if training.holdout and training.split == "random":
        order = draw(rows, kept, training.seed)
    else:
        order = np.arange(rows)
    aside = np.zeros(kept, np.bool_)
    if training.early_stopping:
        groups = (
            np.zeros(kept) if classes is None or training.split == "last" else classes[order[:kept]]
        )
        for group in np.unique(groups):
            members = np.flatnonzero(groups == group)
            if training.split == "random":
                generator.shuffle(members)
            aside[members[len(members) - round(training.validation_fraction * len(members)) :]] = (
                True
            )
        if rows and not 0 < aside.sum() < kept:
            raise SettingError(
                "training.validation_fraction", f"cannot split {kept} rows. Change it."
            )
        order[:kept] = np.concatenate([order[:kept][~aside], order[:kept][aside]])
    learning = kept - int(aside.sum())
    if training.shuffle and not (training.holdout and training.split == "random"):
        generator.shuffle(order[:learning])
    return Split(order, learning, kept - learning)


def draw(rows: int, count: int, seed: int) -> Integers:
    """`count` rows, each `rest.pop(randrange(len(rest)))` by `random.Random(seed)`; then the rest.

    numpy's MT19937 gives Python's own stream of words, and a tree of counts stands in for the list.
    """
    *key, place = random.Random(seed).getstate()[1]
    words = np.random.MT19937()
    words.state = {
        "bit_generator": "MT19937",
        "state": {"key": np.array(key, np.uint32), "pos": place},
    }
    depth = max(1, math.ceil(math.log(max(rows, 2), FAN_OUT)))
    depth += FAN_OUT**depth < rows
    spans = FAN_OUT ** np.arange(depth - 1, -1, -1)
    levels = [
        np.clip(rows - np.arange(0, rows + span * FAN_OUT, span), 0, span) for span in spans[:-1]
    ]
    starts = np.cumsum([0, *map(len, levels)])
    counts = np.concatenate([np.zeros(0, np.int64), *levels])
    left = np.zeros(rows + FAN_OUT, np.bool_)
    left[:rows] = True
    order, drawn = np.empty(rows, np.int64), 0
    while drawn < count:
        stream = words.random_raw(DRAWS_AT_ONCE).view(np.int64)
        drawn = _draw(stream, counts, starts, left, order[:count], drawn, rows)
    order[count:] = np.flatnonzero(left)
    return order


@compiled()
def _draw(
    words: Integers,
    counts: Integers,
    starts: Integers,
    left: Flags,
    order: Integers,
    drawn: int,
    rows: int,
) -> int:
    bits = 32
    for word in words:
        while bits > 1 and (rows - drawn) >> (bits - 1) == 0:
            bits -= 1
        # randrange(n) takes a word's top bits, as many as n has, until they are below n.
        rank, node = word >> (32 - bits), 0
        if drawn == len(order) or rank >= rows - drawn:
            continue
        for level in range(len(starts) - 1):
            while rank >= counts[starts[level] + node]:
                rank -= counts[starts[level] + node]
                node += 1
            counts[starts[level] + node] -= 1
            node *= FAN_OUT
        while rank >= left[node]:
            rank -= left[node]
            node += 1
        left[node], order[drawn] = False, node
        drawn += 1
    return drawn
