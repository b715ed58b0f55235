"""The model in the input's own units, by name.

The kernel's weights multiply standardised values, z = (x - mean)/sd, with z = 0 where x is
missing. Written out, z = x/sd - mean/sd + [x is missing]·mean/sd: three terms, which is how a
weight is shared out among a column, the intercept and the column's missing-value flag.
"""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.classes import Classes
from stream_sgd.model.encoding.encoder import Encoder
from stream_sgd.model.kernel.arrays import COUNT, INTERCEPT, MEAN, PER_SD, SD, SEEN, SIZE
from stream_sgd.model.parameters import Parameters

MISSING = "=<missing>"

Terms = dict[str, list[tuple[str, float]]]


@dataclass(frozen=True)
class Coefficients:
    """By feature and vector. An effect is a coefficient times its feature's standard deviation."""

    names: list[str]
    values: Floats
    effects: Floats
    intercept: Floats
    labels: list[Any] = field(default_factory=list)  # The class that each vector points toward.


def coefficients(
    encoder: Encoder, parameters: Parameters, classes: Classes, most: int | None = None
) -> Coefficients:
    """All named coefficients, or the `most` with the largest effects, strongest first."""
    count, sign = parameters.numbers, -1.0 if classes.positive == 0 else 1.0
    labels = [classes.positive_label] if len(classes) == 2 else list(classes.labels)
    named = parameters.slots.first_token + encoder.vocabulary.named
    values, scaled = parameters.voted_weights(named) * sign, parameters.record["scale"]
    scaler, stats = parameters.scaler[:, :count], parameters.stats[:named]
    numbers, flags = parameters.slots.numbers, parameters.slots.flags
    per_sd, mean = scaler[[PER_SD, MEAN]] if scaled else (np.ones(count), np.zeros(count))

    share = stats[:, SEEN] / max(parameters.rows_ever, 1)
    spreads = np.sqrt(np.where(share <= 1, share * (1 - share), share))
    spreads[numbers] = scaler[SD] * per_sd
    effects = values * spreads[:, np.newaxis]

    if encoder.sparse and scaled:
        values /= np.where(stats[:, SIZE] > 0, stats[:, SIZE], 1)[:, np.newaxis]
    values[numbers] *= per_sd[:, np.newaxis]
    at_means = values[numbers] * mean[:, np.newaxis]
    values[flags] += at_means
    intercept = values[INTERCEPT] - [math.fsum(vector) for vector in at_means.T]

    is_named = np.ones(named, np.bool_)
    is_named[INTERCEPT], is_named[numbers] = False, scaler[COUNT] > 0
    is_named[flags] = stats[flags, SEEN] > 0
    is_named[parameters.slots.first_token :] = ~encoder.vocabulary.is_retired
    slots = np.flatnonzero(is_named)
    if not (count and encoder.features.interactions):
        slots = slots[_strongest(effects[slots], most)]
        names = ["*".join(parts) for parts in _names(encoder, slots)]
        return Coefficients(names, values[slots], effects[slots], intercept, labels)

    terms: Terms = {}
    for j, name in enumerate(column.name for column in encoder.columns.numeric):
        flag = [(name + MISSING, mean[j] * per_sd[j])] if is_named[flags][j] else []
        terms[name] = [(name, per_sd[j]), ("", -mean[j] * per_sd[j]), *flag]
    found = _multiplied_out(_names(encoder, slots), values[slots], effects[slots], intercept, terms)
    order = _strongest(found.effects, most)
    return Coefficients(
        [found.names[n] for n in order],
        found.values[order],
        found.effects[order],
        found.intercept,
        labels,
    )


def _strongest(effects: Floats, most: int | None) -> Integers:
    strengths = np.abs(effects).max(axis=1)
    places = np.arange(len(strengths))
    if most is not None and most < len(places):
        places = np.flatnonzero(strengths >= np.partition(strengths, -most - 1)[-most - 1])
    return places[np.argsort(-strengths[places], kind="stable")][:most]


def _names(encoder: Encoder, slots: Integers) -> list[list[str]]:
    """Each slot's name: in one part, or two for an interaction."""
    layout, numeric = encoder.parameters.slots, encoder.columns.numeric
    first, columns = layout.first_token, [""] * layout.first_token
    columns[layout.numbers] = [column.name for column in numeric]
    columns[layout.flags] = [column.name + MISSING for column in numeric]
    tokens = iter(encoder.vocabulary.names(slots[slots >= first] - first))
    return [next(tokens) if slot >= first else [columns[slot]] for slot in slots.tolist()]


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
