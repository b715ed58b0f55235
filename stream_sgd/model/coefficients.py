"""The model in the input's own units, by name.

The kernel's weights multiply standardised values, z = (x - mean)/sd, with z = 0 where x is
missing. Written out, z = x/sd - mean/sd + [x is missing]·mean/sd: three terms, which is how a
weight is shared out among a column, the intercept and the column's missing-value flag.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from stream_sgd.model.encode import Encoder
from stream_sgd.model.kernel.state import (
    COUNT,
    INTERCEPT,
    MARK_SIZE,
    MARK_SQUARES,
    MEAN,
    PER_SD,
    SD,
)
from stream_sgd.values import Floats, Integers

MISSING = "=<missing>"

Terms = dict[str, list[tuple[str, float]]]


@dataclass(frozen=True)
class Coefficients:
    """By feature and vector. An effect is a coefficient times its feature's standard deviation."""

    names: list[str]
    values: Floats
    effects: Floats
    intercept: Floats


def coefficients(encoder: Encoder, sign: float, most: int | None = None) -> Coefficients:
    """All named coefficients, or the `most` with the largest effects, strongest first."""
    memory, count = encoder.memory, encoder.memory.numbers
    named = memory.first_word_slot + encoder.vocabulary.named
    values, scaled = memory.voted_weights(named) * sign, memory.record["scale"]
    scaler, tallies = memory.scaler[:, :count], memory.tallies[:named]
    numbers, flags = slice(1, 1 + count), slice(1 + count, 1 + 2 * count)
    per_sd, mean = scaler[[PER_SD, MEAN]] if scaled else (np.ones(count), np.zeros(count))

    share = tallies[:, MARK_SQUARES] / max(memory.rows_ever, 1)
    spreads = np.sqrt(np.where(share <= 1, share * (1 - share), share))
    spreads[numbers] = scaler[SD] * per_sd
    effects = values * spreads[:, np.newaxis]

    if encoder.sparse and scaled:
        values /= np.where(tallies[:, MARK_SIZE] > 0, tallies[:, MARK_SIZE], 1)[:, np.newaxis]
    values[numbers] *= per_sd[:, np.newaxis]
    at_means = values[numbers] * mean[:, np.newaxis]
    values[flags] += at_means
    intercept = values[INTERCEPT] - [math.fsum(vector) for vector in at_means.T]

    is_named = np.ones(named, np.bool_)
    is_named[INTERCEPT], is_named[numbers] = False, scaler[COUNT] > 0
    is_named[flags] = tallies[flags, MARK_SQUARES] > 0
    slots = np.flatnonzero(is_named)
    if not (count and encoder.features.interactions):
        slots = slots[_strongest(effects[slots], most)]
        names = ["*".join(parts) for parts in _names(encoder, slots)]
        return Coefficients(names, values[slots], effects[slots], intercept)

    terms: Terms = {}
    for j, (_, name, _) in enumerate(encoder.columns.numeric):
        gap = [(name + MISSING, mean[j] * per_sd[j])] if is_named[1 + count + j] else []
        terms[name] = [(name, per_sd[j]), ("", -mean[j] * per_sd[j]), *gap]
    found = _multiplied_out(_names(encoder, slots), values[slots], effects[slots], intercept, terms)
    order = _strongest(found.effects, most)
    return Coefficients(
        [found.names[n] for n in order], found.values[order], found.effects[order], found.intercept
    )


def _strongest(effects: Floats, most: int | None) -> Integers:
    strengths = np.abs(effects).max(axis=1)
    places = np.arange(len(strengths))
    if most is not None and most < len(places):
        places = np.flatnonzero(strengths >= np.partition(strengths, -most - 1)[-most - 1])
    return places[np.argsort(-strengths[places], kind="stable")][:most]


def _names(encoder: Encoder, slots: Integers) -> list[list[str]]:
    """Each slot's name: in one part, or two for an interaction."""
    numeric, first = encoder.columns.numeric, encoder.memory.first_word_slot
    words = iter(encoder.vocabulary.names(slots[slots >= first] - first))
    return [
        next(words)
        if slot >= first
        else [numeric[(slot - 1) % len(numeric)].name + MISSING * (slot > len(numeric))]
        for slot in slots.tolist()
    ]


def _multiplied_out(
    names: list[list[str]], values: Floats, effects: Floats, intercept: Floats, terms: Terms
) -> Coefficients:
    """Share each interaction's weight out among the products of its numbers' terms."""
    places, shares = {"": 0}, []
    for source, parts in enumerate(names):
        choices = [terms.get(part, [(part, 1.0)]) if parts[1:] else [(part, 1.0)] for part in parts]
        for number, choice in enumerate(product(*choices)):
            place = places.setdefault("*".join(part for part, _ in choice if part), len(places))
            shares.append((place, source, math.prod(factor for _, factor in choice), number == 0))
    table = np.array(shares).reshape(-1, 4)
    to, sources = table[:, :2].astype(np.intp).T
    summed, own_effects = np.zeros((2, len(places), values.shape[1]))
    np.add.at(summed, to, values[sources] * table[:, 2:3])
    np.add.at(own_effects, to, effects[sources] * table[:, 3:])
    return Coefficients(list(places)[1:], summed[1:], own_effects[1:], intercept + summed[0])
