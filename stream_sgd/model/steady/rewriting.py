"""Sampled rows without some of their columns, tokens or classes. This is rare, and not compiled."""

from typing import NamedTuple

import numpy as np

from stream_sgd.jit.types import Flags, Floats, Integers
from stream_sgd.model.kernel.arrays import FACTOR_BASE
from stream_sgd.model.steady.pools import HEADER, PREDICTION, TARGET, TOKENS, WIDTH_THEN


class Rewrite(NamedTuple):
    keeps_number: Flags  # By numeric column.
    tokens: Integers  # Those to drop.
    classes: Integers | None  # Each one's new number, or -1 to drop its rows.
    has_values: bool  # Whether each token is to take a second float.


def rewritten(pool: Floats, width: int, keeps_arrival: Flags, change: Rewrite) -> list[Floats]:
    """A pool's rows. Each token takes `width` floats there; numbers are in the order they came."""
    arrivals, gone = np.append(0, np.cumsum(keeps_arrival)), set(change.tokens.tolist())
    rows, at = [], 0
    while at < len(pool):
        header, at = pool[at : at + HEADER].copy(), at + HEADER
        numbers = pool[at : (at := at + int(header[WIDTH_THEN]))]
        tokens = pool[at : (at := at + width * int(header[TOKENS]))].reshape(-1, width)
        numbers = numbers[keeps_arrival[: len(numbers)]]
        tokens = tokens[[token not in gone for token in tokens[:, 0].tolist()]]
        if width > 1 and not keeps_arrival.all():  # Then the second floats name numeric columns.
            first, second = np.divmod(tokens[:, 1].astype(np.intp), FACTOR_BASE)
            tokens[:, 1] = arrivals[first] * FACTOR_BASE + arrivals[second]
        if change.has_values and width == 1:
            tokens = np.column_stack([tokens, np.zeros(len(tokens))])
        elif not change.has_values:
            tokens = tokens[:, :1]
        header[WIDTH_THEN], header[TOKENS] = len(numbers), len(tokens)
        if change.classes is not None:
            target, prediction = change.classes[header[[TARGET, PREDICTION]].astype(np.intp)]
            header[TARGET], header[PREDICTION] = target, prediction if prediction >= 0 else target
        if change.classes is None or header[TARGET] >= 0:
            rows.append(np.concatenate([header, numbers, tokens.ravel()]))
    return rows
