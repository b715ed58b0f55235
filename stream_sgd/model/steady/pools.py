"""The compiled half of the sample: encoded rows, packed end to end in arrays of floats.

A row is its header, then its numbers, then its sparse features. It takes the same room however the
stream was cut into blocks, since it has numbers only for the columns that have had a value so far,
in the order that they first did. Each row has a *draw* from 0 to 1, which is a hash of its count.
"""

import math
from typing import Any

import numpy as np

from stream_sgd.data.values import MOST_CLASSES
from stream_sgd.jit.compile import between, compiled, compiled_for_one_row, inlined
from stream_sgd.jit.intrinsics import prefetch, unsigned
from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.encoding.hashing import MIXER, mix
from stream_sgd.model.kernel.arrays import (
    FACTOR_BASE,
    FACTORS,
    NUMBERS,
    OK,
    OUTPUT,
    SLOT,
    VALUE,
    Learner,
)
from stream_sgd.model.kernel.step import row_step

# A row's header. PREDICTION and CHANCE (that of the actual class) are the live model's, on arrival.
HEADER = 8
ROW_COUNT, DRAW, TARGET, WEIGHT, PREDICTION, CHANCE, WIDTH_THEN, TOKENS = range(HEADER)

# Ring r holds the latest rows whose draw is under RING_RATES[r], but not under the next rate, so it
# reaches four times as far back as ring r - 1. It has two pages, which are filled by turns.
RINGS = 5
RING_RATES = tuple(0.25 ** (ring + 1) for ring in range(RINGS))
LARGEST_ROW = 1 << 18  # Floats. Making room for a larger one would cost many others.

SAMPLE_STATE = np.dtype(
    [
        ("rows", "i8"),  # Offered so far.
        ("seed", "u8"),
        ("columns", "i8"),  # Those that have had a value.
        ("used", "i8"),  # Floats in the reservoir,
        ("kept", "i8"),  # and rows.
        ("most_kept", "i8"),
        ("rates", "f8", (MOST_CLASSES,)),  # By stratum: the reservoir takes draws below this.
        ("sizes", "i8", (MOST_CLASSES,)),  # By stratum: its rows in the reservoir.
        ("page", "i8", (RINGS,)),  # The one that is being filled.
        ("page_used", "i8", (RINGS, 2)),
        ("page_kept", "i8", (RINGS, 2)),
        ("page_since", "i8", (RINGS, 2)),  # The count of rows when it was last emptied.
        ("most_in_page", "i8"),
        ("refused_prediction", "f8"),
    ]
)
Header = tuple[float, float, float, float, float, float]  # From ROW_COUNT to CHANCE.
POSITION, ARRIVAL = range(2)  # Of `order`: each maps to the other, from 1.


@inlined
def stratum_of(s: Learner, target: float) -> int:
    """A class; or for a regression, whether the target is other than 0."""
    return int(target != 0.0) if s.regression else int(target)


@inlined
def floats_per_token(s: Learner) -> int:
    return 2 if s.sparse or s.interactions else 1


@inlined
def _size_of(row: Floats, s: Learner) -> int:
    return HEADER + int(row[WIDTH_THEN] + floats_per_token(s) * row[TOKENS])


@inlined
def _factors(order: Integers, to: int, factors: float) -> float:
    """An interaction's two columns, each by its POSITION or its ARRIVAL."""
    first, second = int(factors) // FACTOR_BASE, int(factors) % FACTOR_BASE
    first = order[to, first - 1] if first else 0
    return float(first * FACTOR_BASE + (order[to, second - 1] if second else 0))


@inlined
def _count_and_draw(p: Any) -> tuple[float, float]:
    return float(p.rows), (mix(np.uint64(p.rows + 1) * MIXER + p.seed) >> np.uint64(11)) * 2.0**-53


@inlined
def offer(
    state: Any,
    order: Integers,
    reservoir: Floats,
    rings: Floats,
    s: Learner,
    x: Floats,
    sparse: Floats,
    tokens: range,
    header: Header,
) -> bool:
    """Keep a row where its draw says. False if the reservoir needs room first."""
    p, draw, stratum = state[0], header[DRAW], stratum_of(s, header[TARGET])
    for j in range(s.numbers if p.columns < s.numbers else 0):
        if not (order[ARRIVAL, j] or math.isnan(x[j])):
            order[POSITION, p.columns], order[ARRIVAL, j] = j + 1, p.columns + 1
            p.columns += 1
    size = HEADER + p.columns + len(tokens) * floats_per_token(s)

    if draw < p.rates[stratum] and size <= LARGEST_ROW:
        if p.used + size > len(reservoir) or p.kept == p.most_kept:
            return False
        _pack(reservoir[p.used :], p, order, s, x, sparse, tokens, header)
        p.used, p.kept, p.sizes[stratum] = p.used + size, p.kept + 1, p.sizes[stratum] + 1
    if draw < RING_RATES[0] and size <= rings.shape[2]:
        ring = -1
        for rate in RING_RATES:
            ring += draw < rate
        page = p.page[ring]
        if (
            p.page_used[ring, page] + size > rings.shape[2]
            or p.page_kept[ring, page] == p.most_in_page
        ):
            p.page[ring] = page = 1 - page
            p.page_used[ring, page] = p.page_kept[ring, page] = 0
            p.page_since[ring, page] = p.rows
        _pack(rings[ring, page, p.page_used[ring, page] :], p, order, s, x, sparse, tokens, header)
        p.page_used[ring, page] += size
        p.page_kept[ring, page] += 1
    p.rows += 1
    return True


@inlined
def _pack(
    to: Floats,
    p: Any,
    order: Integers,
    s: Learner,
    x: Floats,
    sparse: Floats,
    tokens: range,
    header: Header,
) -> None:
    to[ROW_COUNT], to[DRAW], to[TARGET], to[WEIGHT], to[PREDICTION], to[CHANCE] = header
    to[WIDTH_THEN], to[TOKENS] = p.columns, len(tokens)
    for a in between(0, p.columns):
        to[unsigned(HEADER + a)] = x[unsigned(order[POSITION, a] - 1)]
    at = HEADER + p.columns
    for k in tokens:
        to[unsigned(at)] = sparse[SLOT, k] - s.first_token
        if s.sparse or s.interactions:
            to[at + 1] = (
                sparse[VALUE, k] if s.sparse else _factors(order, ARRIVAL, sparse[FACTORS, k])
            )
        at += floats_per_token(s)


@compiled
def offer_rows(
    start: int,
    state: Any,
    order: Integers,
    reservoir: Floats,
    rings: Floats,
    learner: Any,
    numbers: Floats,
    offsets: Integers,
    sparse: Floats,
    given: Floats,
    targets: Floats,
    weights: Floats,
    predictions: Floats,
    scores: Floats,
) -> int:
    """`offer` the labelled rows from `start` on. Returns the first that needs room, if any does.

    Rows from another sample are `given` their ROW_COUNT, DRAW and CHANCE.
    """
    s = learner[0]
    for i in range(start, len(targets)):
        for j in range(0, min(numbers.shape[1], 32), 8):  # Skipped rows defeat the processor's own.
            prefetch(numbers, (i + 16, j))
        if math.isnan(targets[i]):
            continue
        if len(given):
            count, draw, chance = given[0, i], given[1, i], given[2, i]
        else:
            count, draw = _count_and_draw(state[0])
            chance = 0.0 if s.regression else scores[i, int(targets[i])]
        header = count, draw, targets[i], weights[i], predictions[i], chance
        tokens = between(offsets[i], offsets[i + 1])
        if not offer(state, order, reservoir, rings, s, numbers[i], sparse, tokens, header):
            return i
    return len(targets)


@compiled_for_one_row
def learn_and_offer(
    weights: Floats,
    stats: Floats,
    scaler: Floats,
    learner: Any,
    row: Floats,
    state: Any,
    order: Integers,
    reservoir: Floats,
    rings: Floats,
    count: int,
    target: float,
    weight: float,
) -> float:
    """`row_step`, then `offer`, in one call.

    NaN with a status of OK means that the row is learnt, but the reservoir needs room for it.
    """
    prediction, s = (
        row_step(weights, stats, scaler, learner, row, count, target, weight),
        learner[0],
    )
    if s.status != OK:
        return math.nan
    chance = 0.0 if s.regression else row[OUTPUT, int(target)]
    rows, draw = _count_and_draw(state[0])
    header = rows, draw, target, weight, prediction, chance
    tokens = between(s.numbers, s.numbers + count)
    if offer(state, order, reservoir, rings, s, row[NUMBERS], row, tokens, header):
        return prediction
    state[0].refused_prediction = prediction
    return math.nan


@compiled
def find_starts(pool: Floats, learner: Any, starts: Integers) -> None:
    """Where each row starts, and the last one ends."""
    starts[0] = 0
    for i in range(len(starts) - 1):
        prefetch(pool, (starts[i] + 256,))
        starts[i + 1] = starts[i] + _size_of(pool[starts[i] :], learner[0])


@compiled
def drop_rows_over_rates(state: Any, reservoir: Floats, learner: Any) -> None:
    """Move the rows whose draws are still under their rates to the reservoir's front."""
    p, s, at, end = state[0], learner[0], 0, state[0].used
    p.used, p.kept, p.sizes[:] = 0, 0, 0
    while at < end:
        prefetch(reservoir, (at + 256,))
        row, to = reservoir[at:], reservoir[p.used :]
        size, stratum = _size_of(row, s), stratum_of(s, row[TARGET])
        if row[DRAW] < p.rates[stratum]:
            for k in between(0, size):
                to[k] = row[k]
            p.used, p.kept, p.sizes[stratum] = p.used + size, p.kept + 1, p.sizes[stratum] + 1
        at += size


@compiled
def unpack(
    reservoir: Floats,
    rings: Floats,
    order: Integers,
    learner: Any,
    slots: Integers,
    starts: Integers,
    numbers: Floats,
    offsets: Integers,
    sparse: Floats,
) -> None:
    """The rows at `starts`, as the encoder gave them. Past the reservoir's end come the rings.

    Token t gets the slot `slots[t]`, or is left out if that is 0.
    """
    s, end, offsets[0] = learner[0], 0, 0
    for i in range(len(starts)):
        soon = starts[min(i + 6, len(starts) - 1)]
        for ahead in range(0, 32, 8):
            prefetch(reservoir, (soon + ahead,))
        at = starts[i]
        row = reservoir[at:] if at < len(reservoir) else rings[at - len(reservoir) :]
        width = int(row[WIDTH_THEN])
        for a in between(0, width):
            numbers[i, unsigned(order[POSITION, a] - 1)] = row[unsigned(HEADER + a)]
        for k in range(int(row[TOKENS])):
            at = HEADER + width + k * floats_per_token(s)
            sparse[SLOT, unsigned(end)] = slot = slots[unsigned(int(row[unsigned(at)]))]
            if s.sparse or s.interactions:
                sparse[VALUE, end] = row[at + 1]
                sparse[FACTORS, end] = 0.0 if s.sparse else _factors(order, POSITION, row[at + 1])
            end += slot > 0
        offsets[i + 1] = end
