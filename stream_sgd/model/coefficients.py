"""The model in the input's own units, by name.

The kernel's weights multiply standardised values, z = (x - mean)/sd, with z = 0 where x is
missing. Written out, z = x/sd - mean/sd + [x is missing]·mean/sd: three terms, which is how a
weight is shared out among a column, the intercept and the column's missing-value flag.
"""

from dataclasses import dataclass
from itertools import product
from math import prod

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
from stream_sgd.values import Floats

INTERCEPT_NAME = ""


@dataclass(frozen=True)
class Coefficients:
    """By feature and vector. An effect is a coefficient times its feature's standard deviation."""

    names: list[str]
    values: Floats
    effects: Floats
    intercept: Floats

    def strongest_first(self) -> "Coefficients":
        order = np.argsort(-np.abs(self.effects).max(axis=1, initial=0), kind="stable")
        names = [self.names[place] for place in order]
        return Coefficients(names, self.values[order], self.effects[order], self.intercept)

    def head(self, count: int | None) -> "Coefficients":
        parts = self.names[:count], self.values[:count], self.effects[:count]
        return Coefficients(*parts, self.intercept)


def coefficients(encoder: Encoder, sign: float, most: int | None = None) -> Coefficients:
    """All named coefficients, or the `most` with the largest effects, strongest first."""
    memory, columns = encoder.memory, encoder.columns
    weights, count = memory.voted_weights() * sign, memory.numbers
    scaled, scaler = memory.record["scale"], memory.scaler[:, :count]
    tallies = memory.tallies[: len(weights)]

    rows = max(tallies[INTERCEPT, MARK_SQUARES], 1)
    share = tallies[:, MARK_SQUARES] / rows
    spreads = np.sqrt(np.where(share <= 1, share * (1 - share), share))
    spreads[1 : 1 + count] = scaler[SD] * (scaler[PER_SD] if scaled else 1)
    effects = weights * spreads[:, np.newaxis]
    if encoder.sparse and scaled:
        sizes = tallies[:, MARK_SIZE, np.newaxis]
        weights = weights / np.where(sizes > 0, sizes, 1)

    # What each named slot multiplies, and the terms that a standardised number stands for.
    slots: dict[int, list[str]] = {INTERCEPT: []}
    terms: dict[str, list[tuple[str, float]]] = {}
    for j, column in enumerate(columns.numeric):
        if scaler[COUNT, j]:
            per_sd, mean = (scaler[PER_SD, j], scaler[MEAN, j]) if scaled else (1.0, 0.0)
            slots[1 + j] = [column.name]
            terms[column.name] = [(column.name, per_sd), (INTERCEPT_NAME, -mean * per_sd)]
            if tallies[1 + count + j, MARK_SQUARES]:
                slots[1 + count + j] = [flag := f"{column.name}=<missing>"]
                terms[column.name].append((flag, mean * per_sd))
    first = memory.first_word_slot
    words = np.arange(encoder.vocabulary.named)
    if most is not None and len(words) > most and not (count and columns.features.interactions):
        strengths = np.abs(effects[first + words]).max(axis=1)
        words = np.sort(np.argsort(-strengths, kind="stable")[:most])
    slots.update(zip((first + words).tolist(), encoder.vocabulary.names(words), strict=True))

    places: dict[str, int] = {}
    shares: list[tuple[int, int, float, bool]] = []
    for slot, parts in slots.items():
        if len(parts) == 1 and parts[0] not in terms:
            shares.append((places.setdefault(parts[0], len(places)), slot, 1.0, True))
            continue
        choices = product(*(terms.get(part, [(part, 1.0)]) for part in parts))
        for number, choice in enumerate(choices):
            name = "*".join(part for part, _ in choice if part != INTERCEPT_NAME)
            factor = prod(factor for _, factor in choice)
            shares.append((places.setdefault(name, len(places)), slot, factor, number == 0))

    to, source, factors, is_own = map(np.array, zip(*shares, strict=True))
    values, own_effects = np.zeros((2, len(places), weights.shape[1]))
    np.add.at(values, to, weights[source] * factors[:, np.newaxis])
    np.add.at(own_effects, to[is_own], effects[source[is_own]])
    found = Coefficients(list(places)[1:], values[1:], own_effects[1:], values[0])
    return found.strongest_first().head(most)
